"""CuPy's arrays, through which JAX's also come in on a GPU."""

from typing import Any

import cupy

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop.home import ALIGNMENT, Home, in_elements


class CuPyHome(Home):
    """Work goes to CuPy's current stream, as CuPy's own does."""

    kind, _arrays = "CuPy", cupy.ndarray

    def __init__(self, device: Device) -> None:
        self.device = device

    def _view(self, value: Any) -> Array:
        return from_cupy(value)

    def _wrap(self, result: Any, device: Any) -> Any:
        return to_cupy(result)


def cupy_home(value: Any) -> Home:
    device = selection.open_device(f"cuda:{value.data.device_id}")
    return device.cached(CuPyHome, lambda: CuPyHome(device))


def from_cupy(value: Any) -> Array:
    pointer = value.data
    excess = pointer.ptr % ALIGNMENT
    if excess:
        pointer = cupy.cuda.MemoryPointer(pointer.mem, pointer.ptr - pointer.mem.ptr - excess)
    layout = in_elements(value.strides, excess, value.itemsize)
    return Array(pointer, value.dtype, value.shape, *layout)


def from_dlpack(value: Any, ordinal: int) -> Array:
    """The producer orders its pending work before CuPy's current stream."""
    with cupy.cuda.Device(ordinal):
        return from_cupy(cupy.from_dlpack(value))


def to_cupy(array: Array) -> Any:
    pointer = array.buffer + array.offset * array.dtype.itemsize if array.offset else array.buffer
    return cupy.ndarray(array.shape, array.dtype, pointer)
