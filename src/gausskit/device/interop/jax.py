"""JAX's arrays, on the CPU or a CUDA card."""

from typing import Any

import jax
import numpy as np

from gausskit.device import selection
from gausskit.device.interop import Home, Operand

_DLPACK_CUDA = 2


class JaxHome(Home):
    """JAX keeps its streams to itself, so a call ends by waiting for its own work."""

    kind = "JAX"

    def __init__(self, array: Any) -> None:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "gausskit cannot run under jax.jit, grad or vmap. Call it outside them, or "
                "through jax.pure_callback."
            )
        self._place, *others = array.devices()
        if others:
            raise TypeError("the array is spread over devices. Gather it with jax.device_put.")
        if self._place.platform == "cpu":
            return
        if self._place.platform != "gpu" or array.__dlpack_device__()[0] != _DLPACK_CUDA:
            raise TypeError(
                f"an array on {self._place} cannot be used in place: only the CPU and NVIDIA's "
                "CUDA can. Pass numpy.asarray(array)."
            )
        self.device = selection.open_device(f"cuda:{self._place.local_hardware_id}")

    def _view(self, value: Any) -> Operand:
        if self.device is None:
            return np.asarray(value)
        if not value.size:
            return np.empty(value.shape, value.dtype)
        from gausskit.device.interop.cupy import from_dlpack

        return from_dlpack(value, self._place.local_hardware_id)

    def _wrap(self, result: Any, device: Any) -> Any:
        if jax.dtypes.canonicalize_dtype(result.dtype) != result.dtype:
            raise TypeError(
                f"the result is {result.dtype}, which JAX would narrow. Convert every input to "
                "single precision, or call jax.config.update('jax_enable_x64', True)."
            )
        if self.device is None:
            return jax.device_put(result, self._place)
        if not result.size:
            return jax.device_put(np.empty(result.shape, result.dtype), self._place)
        from gausskit.device.interop.cupy import to_cupy

        # Once the caller has this, JAX may reuse the inputs' memory on a stream of its own.
        device.finish()
        return jax.dlpack.from_dlpack(to_cupy(result))
