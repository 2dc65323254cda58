"""From arrays as they were read to arrays that can be computed on, in bounded memory."""

import warnings
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.memory import require_array, require_memory
from gausskit.formats.messages import spell_shape
from gausskit.linalg.shapes import working_type

# A stack of more bytes than this stays on disk, and so does its result.
LARGE_BYTES = 1 << 28
_PIECE_BYTES = 1 << 24


def choose_type(wanted: str | None, *arrays: NDArray[Any]) -> np.dtype[Any]:
    is_complex = any(array.dtype.kind == "c" for array in arrays)
    if wanted is not None:
        if is_complex and np.dtype(str(wanted)).kind != "c":
            raise ValueError(
                f"the input is complex, and --dtype {wanted} would drop its imaginary parts; "
                "use complex64 or complex128"
            )
        return np.dtype(str(wanted))
    try:
        return working_type(*(array.dtype for array in arrays))
    except TypeError:
        types = " and ".join(dict.fromkeys(array.dtype.name for array in arrays))
        raise ValueError(f"the input is {types}; pass --dtype to choose a type for it") from None


def prepare(path: str, array: NDArray[Any], dtype: np.dtype[Any], keep_going: bool) -> NDArray[Any]:
    """The array in the working type. One matrix must be finite; a stack gets verdicts later."""
    array = np.asarray(array)
    if array.ndim <= 2:
        require_memory(
            array.size * dtype.itemsize, f"{path}: this {spell_shape(array.shape)} array"
        )
        _refuse_non_finite(path, array)
    if array.dtype == dtype:
        return array
    if array.ndim > 2 and array.size * dtype.itemsize > LARGE_BYTES:
        with TemporaryFile() as scratch:
            # Written, not mapped and filled, so that a full disk is an ordinary error.
            for part in pieces(array):
                scratch.write(_convert(path, array[part], dtype, keep_going).data)
            scratch.flush()
            return np.memmap(scratch, dtype, "r", shape=array.shape)
    require_array(array.shape, dtype.itemsize)
    return _convert(path, array, dtype, keep_going)


def pieces(array: NDArray[Any]) -> list[slice]:
    """Cut the first axis into parts that are small enough to copy."""
    step = max(len(array) * _PIECE_BYTES // max(array.nbytes, 1), 1)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def _convert(
    path: str, array: NDArray[Any], dtype: np.dtype[Any], keep_going: bool
) -> NDArray[Any]:
    advice = f"for {dtype}; use a wider --dtype, or rescale it"
    try:
        with np.errstate(over="raise"):
            converted = np.ascontiguousarray(array, dtype)
    except FloatingPointError:
        raise ValueError(f"{path}: it has values too large {advice}") from None
    if not np.can_cast(array.dtype, dtype) and _loses_a_column(array, converted):
        message = f"{path}: it has a column too small {advice}"
        if not keep_going:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
    return converted


def _loses_a_column(array: NDArray[Any], converted: NDArray[Any]) -> bool:
    """A value may underflow beside larger ones, but not the largest of its column."""
    axis = max(array.ndim - 2, 0)
    is_tiny = np.abs(converted).max(axis, initial=0) < np.finfo(converted.dtype).tiny
    return bool(is_tiny.any() and (is_tiny & array.any(axis)).any())


def _refuse_non_finite(path: str, array: NDArray[Any]) -> None:
    for part in pieces(array):
        finite = np.isfinite(array[part])
        if not finite.all():
            row, *column = (int(index) for index in np.argwhere(~finite)[0])
            row += part.start
            place = f"row {row + 1}" + "".join(f", column {index + 1}" for index in column)
            raise ValueError(
                f"{path}: {place} is {array[(row, *column)]}, but every value must be finite; "
                "correct it"
            )
