"""CuPy's arrays, through which PyTorch's and JAX's also pass on a GPU."""

from functools import cache
from typing import Any

import cupy
import numpy as np

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.interop import Home, in_elements

# Kernels judge alignment by an array's offset, so a buffer must start on such a boundary.
_ALIGNMENT = 256


class CuPyHome(Home):
    """Work goes to CuPy's current stream, as CuPy's own does."""

    kind = "CuPy"

    def __init__(self, ordinal: int) -> None:
        self.device = selection.open_device(f"cuda:{ordinal}")

    def _view(self, value: Any) -> Array:
        return from_cupy(value)

    def _wrap(self, result: Any, device: Any) -> Any:
        return to_cupy(result)


_home_on = cache(CuPyHome)


def cupy_home(value: Any) -> Home:
    return _home_on(value.data.device_id)


def from_cupy(value: Any) -> Array:
    pointer = value.data
    excess = pointer.ptr % _ALIGNMENT
    if excess:
        pointer = cupy.cuda.MemoryPointer(pointer.mem, pointer.ptr - pointer.mem.ptr - excess)
    layout = in_elements(value.strides, excess, value.itemsize)
    return Array(pointer, value.dtype, value.shape, *layout)


def from_address(
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    *,
    owner: object,
    ordinal: int,
) -> Array:
    """A view of memory that ``owner`` holds, with strides in elements."""
    excess = address % _ALIGNMENT
    memory = cupy.cuda.UnownedMemory(address - excess, 0, owner, ordinal)
    return Array(
        cupy.cuda.MemoryPointer(memory, 0), dtype, shape, strides, excess // dtype.itemsize
    )


def from_dlpack(value: Any, ordinal: int) -> Array:
    """The producer orders its pending work before CuPy's current stream."""
    with cupy.cuda.Device(ordinal):
        return from_cupy(cupy.from_dlpack(value))


def to_cupy(array: Array) -> Any:
    pointer = array.buffer + array.offset * array.dtype.itemsize if array.offset else array.buffer
    return cupy.ndarray(array.shape, array.dtype, pointer)
