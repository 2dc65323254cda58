"""JAX's arrays, on the CPU or a CUDA card."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import jax
import numpy as np

from gausskit.device import selection
from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device
from gausskit.device.copying import copy
from gausskit.device.interop.home import (
    ALIGNMENT,
    NUMPY,
    Foreign,
    FrameworkHome,
    Home,
    Operand,
    ResultMemory,
    TransformedError,
    Viewed,
)

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class JaxCpuHome(Home):
    kind = "JAX"

    def __init__(self, place: Any) -> None:
        self._place = place

    def _wrap(self, result: Any, device: Any) -> Any:
        refuse_narrowing(result.dtype)
        with jax.ensure_compile_time_eval():
            return jax.device_put(result, self._place)


class JaxCudaHome(FrameworkHome):
    """JAX keeps its streams to itself, so a call ends by waiting for its own work."""

    kind = "JAX"

    def __init__(self, device: Device, place: Any) -> None:
        self.device, self._place = device, place

    def empty(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        refuse_narrowing(dtype)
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

        from gausskit.device.interop.cupy import cupy_home

        assert self.device is not None
        # Not in the session, which a callback that makes this array would wait for.
        value.block_until_ready()
        # JAX orders its pending work before CuPy's current stream, which is the session's.
        with self.device.session():
            shared = cupy.from_dlpack(value)
        return cupy_home(shared).view(shared)

    def _wrap(self, result: Any, device: Any) -> Any:
        # Once the caller has this, JAX may read it, and reuse the inputs, on a stream of its own.
        device.finish()
        return result


def jax_home(array: Any) -> Home:
    if isinstance(array, jax.core.Tracer):
        raise TransformedError(
            "this gausskit call cannot run under jax.jit, grad or vmap. Call it outside them, or "
            "through jax.pure_callback.",
            "jax",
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


class XlaCudaHome(Home):
    """Inside a callback from XLA, whose stream takes the work and whose buffers the results."""

    kind = "JAX"
    device: Device

    def __init__(self, device: Device, stream: int, targets: Sequence[Any]) -> None:
        self.device, self.queue = device, stream
        self._targets = [*map(self.of_buffer, targets)]
        self._unused = self._targets.copy()

    def of_buffer(self, buffer: Any) -> Array:
        shape, dtype = tuple(buffer.shape), np.dtype(buffer.dtype)
        address = buffer.__cuda_array_interface__["data"][0] if prod(shape) else 0
        excess = address % ALIGNMENT
        memory = Foreign(address - excess, buffer)
        return Array(memory, dtype, shape, packed_strides(shape), excess // dtype.itemsize)

    def empty(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        for target in self._unused:
            if (target.shape, target.dtype) == (shape, dtype):
                self._unused.remove(target)
                return target
        return device.empty(shape, dtype)

    def deliver(self, results: Sequence[Array]) -> None:
        for target, result in zip(self._targets, results, strict=True):
            if target.size and result.buffer is not target.buffer:
                copy(self.device, target, result.reshape(*target.shape))

    def _wrap(self, result: Any, device: Any) -> Any:
        return result


def answer_xla(
    compute: Callable[..., Sequence[Any]], context: Any, targets: Sequence[Any], *buffers: Any
) -> None:
    """As a ``buffer_callback``. ``compute`` takes the buffers, viewed, and returns the results."""
    kind, ordinal = targets[0].__dlpack_device__()
    if kind == _DLPACK_CPU:
        results = compute(*(x if x is None else Viewed(NUMPY, np.asarray(x)) for x in buffers))
        for target, result in zip(targets, results, strict=True):
            np.asarray(target)[...] = result
        return
    home = XlaCudaHome(_card(kind, ordinal), int(context.stream), targets)
    with home.device.session(home.queue):
        home.deliver(
            compute(*(x if x is None else Viewed(home, home.of_buffer(x)) for x in buffers))
        )


def launch_for_xla(
    prepare: Callable[[Device], Callable[..., None]],
    choice: selection.DeviceChoice,
    context: Any,
    targets: Sequence[Any],
    *buffers: Any,
) -> None:
    """As ``answer_xla``, for a card's launch that takes the addresses of buffers and targets."""
    card = _card(*targets[0].__dlpack_device__())
    with card.session(int(context.stream)):
        launch = card.cached(prepare, lambda: prepare(card))
        launch(*[x.__cuda_array_interface__["data"][0] for x in (*buffers, *targets)])
    # Another choice is refused only now, as the card need not wait for that.
    XlaCudaHome(card, 0, ()).choose(choice)


def _card(kind: int, ordinal: int) -> Device:
    if kind != _DLPACK_CUDA:
        raise TypeError("under JAX's transforms, gausskit runs only on the CPU and NVIDIA's CUDA")
    return selection.open_device(f"cuda:{ordinal}")


def refuse_narrowing(dtype: np.dtype[Any]) -> None:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"the result is {dtype}, which JAX would narrow. Convert every input to "
            "single precision, or call jax.config.update('jax_enable_x64', True)."
        )
