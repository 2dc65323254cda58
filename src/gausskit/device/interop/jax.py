"""JAX's arrays, on the CPU or a CUDA card."""

from math import prod
from typing import Any

import jax
import numpy as np

from gausskit.device import selection
from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device
from gausskit.device.interop.home import FrameworkHome, Home, Operand, ResultMemory

_DLPACK_CUDA = 2


class JaxCpuHome(Home):
    kind = "JAX"

    def __init__(self, place: Any) -> None:
        self._place = place

    def _wrap(self, result: Any, device: Any) -> Any:
        _refuse_narrowing(result.dtype)
        with jax.ensure_compile_time_eval():
            return jax.device_put(result, self._place)


class JaxCudaHome(FrameworkHome):
    """JAX keeps its streams to itself, so a call ends by waiting for its own work."""

    kind = "JAX"

    def __init__(self, device: Device, place: Any) -> None:
        self.device, self._place = device, place

    def empty(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        _refuse_narrowing(dtype)
        allocate = device.cached((JaxCudaHome, shape, dtype), lambda: self._allocator(shape, dtype))
        try:
            array = allocate().block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise device.too_large("the result", prod(shape) * dtype.itemsize) from error
        address = array.unsafe_buffer_pointer() if array.size else 0
        return Array(ResultMemory(address, array), dtype, shape, packed_strides(shape))

    def _allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Compiled ahead, so that it gives new memory even while the caller is being traced."""
        sharding = jax.sharding.SingleDeviceSharding(self._place)
        zeros = jax.jit(lambda: jax.numpy.zeros(shape, dtype), out_shardings=sharding)
        return zeros.lower().compile()

    def view(self, value: Any) -> Operand:
        if not isinstance(value, jax.Array):
            return super().view(value)
        if not value.size:
            return np.empty(value.shape, value.dtype)
        import cupy

        from gausskit.device.interop.cupy import CuPyHome

        assert self.device is not None
        # JAX orders its pending work before CuPy's current stream, which is the session's.
        with self.device.session():
            shared = cupy.from_dlpack(value)
        return CuPyHome(shared).view(shared)

    def _wrap(self, result: Any, device: Any) -> Any:
        # Once the caller has this, JAX may read it, and reuse the inputs, on a stream of its own.
        device.finish()
        return result


def jax_home(array: Any) -> Home:
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            "gausskit cannot run under jax.jit, grad or vmap. Call it outside them, or "
            "through jax.pure_callback."
        )
    place, *others = array.devices()
    if others:
        raise TypeError("the array is spread over devices. Gather it with jax.device_put.")
    if place.platform == "cpu":
        return JaxCpuHome(place)
    if place.platform != "gpu" or array.__dlpack_device__()[0] != _DLPACK_CUDA:
        raise TypeError(
            f"an array on {place} cannot be used in place: only the CPU and NVIDIA's "
            "CUDA can. Pass numpy.asarray(array)."
        )
    return JaxCudaHome(selection.open_device(f"cuda:{place.local_hardware_id}"), place)


def _refuse_narrowing(dtype: np.dtype[Any]) -> None:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"the result is {dtype}, which JAX would narrow. Convert every input to "
            "single precision, or call jax.config.update('jax_enable_x64', True)."
        )
