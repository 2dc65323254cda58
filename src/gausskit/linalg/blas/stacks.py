"""Views and copies of device arrays, as stacks with one batch axis."""

from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.device.interop import Operand
from gausskit.linalg.blas.launching import groups_for
from gausskit.linalg.shapes import Shape

_GATHER_SOURCE = Path(__file__).parent.with_name("kernels") / "gather.cl"
_TYPES_BY_SIZE = {1: "char", 2: "short", 4: "uint", 8: "u64", 16: "uint4"}
# Matrices go along a launch's last axis, which CUDA limits to this.
_MOST_AT_ONCE = 65535


def room_on(device: Device) -> int:
    """The bytes that a batch's workspace may take."""
    return min(device.limits.max_allocation, device.info.memory // 16)


def at_once(device: Device, nbytes: int) -> int:
    """How many large matrices to work on together, if each needs that much workspace."""
    return max(min(_MOST_AT_ONCE, room_on(device) // nbytes), 1)


def broadcast(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    strides = [
        0 if extent == 1 else step for extent, step in zip(array.shape, array.strides, strict=True)
    ]
    leading = [0] * (len(shape) - len(strides))
    return Array(array.buffer, array.dtype, shape, (*leading, *strides), array.offset)


def merged(device: Device, array: Array, groups: Shape, dtype: np.dtype[Any]) -> Array:
    """Join runs of that many axes into one each: a view where strides and type allow, or a copy."""
    if groups == (1, 1, 1) and array.dtype == dtype:
        return array
    if groups == (0, 1, 1) and array.dtype == dtype:
        rows, columns = array.shape
        layout = (1, rows, columns), (rows * columns, *array.strides), array.offset
        return Array(array.buffer, dtype, *layout)
    shape, strides = [], []
    viewable = array.dtype == dtype
    stop = 0
    for axes in groups:
        start, stop = stop, stop + axes
        shape.append(prod(array.shape[start:stop]))
        run = [axis for axis in range(start, stop) if array.shape[axis] != 1]
        for outer, inner in pairwise(run):
            viewable &= array.strides[outer] == array.shape[inner] * array.strides[inner]
        strides.append(array.strides[run[-1]] if run else prod(array.shape[stop:]))
    if viewable:
        return Array(array.buffer, dtype, tuple(shape), tuple(strides), array.offset)
    return packed(device, array, dtype).reshape(*shape)


def transposed(array: Any) -> Any:
    """With the last two axes swapped. Takes an ndarray too."""
    axes = len(array.shape)
    return array.transpose(*range(axes - 2), axes - 1, axes - 2)


def diagonals(stack: Array) -> Array:
    matrix, down, across = stack.strides
    return Array(stack.buffer, stack.dtype, stack.shape[:2], (matrix, down + across), stack.offset)


def gather(
    device: Device, part: Array, whole: Array, numbers: NDArray[np.intp], *, scatters: bool
) -> None:
    """Copy ``whole[numbers]`` to a packed ``part``, or from it."""
    group, element = min(256, device.limits.max_group), _TYPES_BY_SIZE[part.dtype.itemsize]
    kernel = device.kernel(_GATHER_SOURCE, "gather", group=group, ELEMENT=element)
    chosen = device.to_device(numbers.astype(np.int64))
    groups = groups_for(part.size, group)
    kernel((groups,), part, whole, *whole.strides, chosen, *part.shape, scatters)


def identity(device: Device | None, n: int, dtype: np.dtype[Any]) -> Operand:
    """The n x n identity, as a sliding view of one vector; on the host for a ``device`` of None."""
    ramp = np.zeros(2 * n + 1, dtype)
    ramp[n] = 1
    if device is None:
        return np.ndarray(
            (n, n), dtype, ramp, n * dtype.itemsize, (-dtype.itemsize, dtype.itemsize)
        )
    return Array(device.to_device(ramp).buffer, dtype, (n, n), (-1, 1), n)


def as_columns(b: Operand) -> Operand:
    """A vector as a matrix of one column."""
    if len(b.shape) != 1:
        return b
    if isinstance(b, Array):
        return Array(b.buffer, b.dtype, (*b.shape, 1), (*b.strides, 1), b.offset)
    return b[:, None]
