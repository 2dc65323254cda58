"""Device arrays of any batch axes, as the engines' stacks with one."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.device.interop import Operand
from gausskit.linalg.shapes import Shape


def on_device(device: Device, operand: Operand, dtype: np.dtype[Any]) -> Array:
    """Upload a host array as ``dtype``. A device array stays as it is."""
    if isinstance(operand, Array):
        return operand
    nbytes = operand.size * dtype.itemsize
    device.require(nbytes, f"an input of shape {operand.shape}", largest=nbytes)
    if operand.ndim == 2 and operand.flags.f_contiguous:
        # The host is slow at transposing, and the engines take any strides.
        return device.to_device(operand.T.astype(dtype, copy=False)).transpose(1, 0)
    return device.to_device(operand.astype(dtype, order="C", copy=False))


def broadcast(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    strides = [
        0 if extent == 1 else step for extent, step in zip(array.shape, array.strides, strict=True)
    ]
    leading = [0] * (len(shape) - len(strides))
    return Array(array.buffer, array.dtype, shape, (*leading, *strides), array.offset)


def as_stack(device: Device, array: Array, dtype: np.dtype[Any]) -> Array:
    """(..., rows, columns) as (count, rows, columns)."""
    if len(array.shape) == 3 and array.dtype == dtype:
        return array
    return merged(device, array, (len(array.shape) - 2, 1, 1), dtype)


def merged(device: Device, array: Array, groups: Shape, dtype: np.dtype[Any]) -> Array:
    """Join runs of that many axes into one each: a view where strides and type allow, or a copy."""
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
