"""CuPy's arrays."""

from functools import cache
from typing import Any

import cupy

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.interop.home import ALIGNMENT, Home, Operand, in_elements


class CuPyHome(Home):
    """Work goes to CuPy's current stream, as CuPy's own does."""

    kind = "CuPy"

    def __init__(self, ordinal: int) -> None:
        self.device = selection.open_device(f"cuda:{ordinal}")

    def view(self, value: Any) -> Operand:
        if not isinstance(value, cupy.ndarray):
            return super().view(value)
        pointer = value.data
        if excess := pointer.ptr % ALIGNMENT:
            pointer = cupy.cuda.MemoryPointer(pointer.mem, pointer.ptr - pointer.mem.ptr - excess)
        layout = in_elements(value.strides, excess, value.itemsize)
        return Array(pointer, value.dtype, value.shape, *layout)

    def _wrap(self, result: Any, device: Any) -> Any:
        return to_cupy(result)


_home_on = cache(CuPyHome)


def cupy_home(array: Any) -> Home:
    return _home_on(array.data.device_id)


def to_cupy(array: Array) -> Any:
    pointer = array.buffer + array.offset * array.dtype.itemsize if array.offset else array.buffer
    return cupy.ndarray(array.shape, array.dtype, pointer)
