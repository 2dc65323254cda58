"""Matrix products through cuBLAS.

The library is called directly: CuPy's wrappers refuse to run while a graph is being recorded, and
its shared handle follows the user's TF32 setting.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from gausskit.device.array import Array
from gausskit.errors import DeviceError

# From library_types.h and cublas_api.h, by NumPy's type character. H stands for bfloat16.
_DATA_TYPE = {"f": 0, "d": 1, "F": 4, "D": 5, "H": 14}
_COMPUTE_TYPE = {"f": 68, "d": 70, "F": 68, "D": 70}
_DEFAULT_ALGORITHM = -1
_LOWER = 0
_SQUARES = {
    "f": "cublasSsyrk_v2",
    "d": "cublasDsyrk_v2",
    "F": "cublasCherk_v2",
    "D": "cublasZherk_v2",
}

_WORKSPACE_BYTES = 4 << 20


class Cublas:
    def __init__(self, stream: Callable[[], int], lane: Callable[[], int]) -> None:
        self._stream = stream
        self._lane = lane
        try:
            self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except (RuntimeError, OSError) as error:
            raise DeviceError(
                f"cuBLAS cannot be loaded: {error}. Install the cuda12 or cuda13 extra."
            ) from error
        operand: list[Any] = [c_void_p, c_int, c_int, c_longlong]
        types: list[Any] = [c_void_p, *[c_int] * 5, c_void_p]
        types += [*operand, *operand, c_void_p, *operand, *[c_int] * 3]
        self._library.cublasGemmStridedBatchedEx.argtypes = types
        self._library.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
        self._library.cublasSetWorkspace_v2.argtypes = [c_void_p, c_void_p, c_size_t]
        self._handle = c_void_p()
        self._check(self._library.cublasCreate_v2(ctypes.byref(self._handle)))
        self._bound: tuple[int, int] | None = None
        # Lanes run at the same time, so each has a workspace of its own.
        self._workspaces: dict[int, Any] = {}
        self._factors = {char: np.array([-1, 1], char) for char in _COMPUTE_TYPE}
        self._minus_one = {char: pair.ctypes.data for char, pair in self._factors.items()}

    def subtract_product(self, c: Array, a: Array, b: Array) -> None:
        """``c -= a @ b`` for stacks of row-major matrices. ``b`` may be column-major."""
        self._bind()
        count, rows, columns = c.shape
        char, itemsize = c.dtype.char, c.dtype.itemsize

        def operand(x: Array) -> tuple[int, int, int, int]:
            address = x.buffer.ptr + x.offset * x.dtype.itemsize
            return address, _DATA_TYPE[x.dtype.char], max(x.strides[1:]), x.strides[0]

        # cuBLAS is column-major, so it sees the transposes, and the operands change places.
        status = self._library.cublasGemmStridedBatchedEx(
            *(self._handle, b.strides[2] != 1, 0, columns, rows, a.shape[2], self._minus_one[char]),
            *(*operand(b), *operand(a), self._minus_one[char] + itemsize, *operand(c)),
            *(count, _COMPUTE_TYPE[char], _DEFAULT_ALGORITHM),
        )
        self._check(status)

    def subtract_square(self, c: Array, b: Array) -> None:
        """``c -= b.mH @ b`` on and above the diagonal, for stacks of one row-major matrix."""
        self._bind()
        char, real = c.dtype.char, c.dtype.char.lower()
        minus_one, (_, inner, order) = self._minus_one[real], b.shape
        b_address, c_address = (x.buffer.ptr + x.offset * x.dtype.itemsize for x in (b, c))
        # As cuBLAS sees them, b comes first and it is the lower triangle.
        routine = getattr(self._library, _SQUARES[char])
        routine.argtypes = [c_void_p, *[c_int] * 4, *[c_void_p, c_void_p, c_int] * 2]
        status = routine(
            *(self._handle, _LOWER, 0, order, inner, minus_one, b_address, b.strides[1]),
            *(minus_one + np.dtype(real).itemsize, c_address, c.strides[1]),
        )
        self._check(status)

    def _bind(self) -> None:
        stream, lane = self._stream(), self._lane()
        if (stream, lane) != self._bound:
            if lane not in self._workspaces:
                self._workspaces[lane] = cupy.cuda.Memory(_WORKSPACE_BYTES)
            workspace = self._workspaces[lane].ptr
            library, handle = self._library, self._handle
            # An interrupt below must not leave the handle on one stream and this on another.
            self._bound = None
            self._check(library.cublasSetStream_v2(handle, stream))
            self._check(library.cublasSetWorkspace_v2(handle, workspace, _WORKSPACE_BYTES))
            self._bound = stream, lane

    def _check(self, status: int) -> None:
        if status:
            self._library.cublasGetStatusString.restype = ctypes.c_char_p
            reason = self._library.cublasGetStatusString(status).decode()
            raise DeviceError(
                f"cuBLAS failed: {reason}. Free memory on the device, or use device='opencl'."
            )
