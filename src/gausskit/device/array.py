"""A strided view of device memory."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

# Indexing by this very object costs nothing.
WHOLE = slice(None)


@lru_cache(maxsize=256)
def packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides, in elements, of a row-major array with no gaps."""
    strides = []
    step = 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return tuple(reversed(strides))


class Array:
    """Elements of one type in a device buffer. Offsets and strides count elements, not bytes.

    ``buffer`` belongs to the backend: a CuPy ``MemoryPointer`` or a PyOpenCL memory object. Memory
    returns to the pool with its last view. As a kernel argument an array becomes the pointer and
    offset that the prelude's ``ARRAY`` declares; strides are passed separately.
    """

    __slots__ = ("buffer", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        buffer: Any,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int = 0,
    ) -> None:
        self.buffer = buffer
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.offset = offset

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_packed(self) -> bool:
        """Whether the elements lie in row-major order with no gaps."""
        if self.strides == packed_strides(self.shape):
            return True
        step = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent != 1 and stride != step:
                return 0 in self.shape
            step *= extent
        return True

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Array:
        """A view, by NumPy's rules for integers and slices."""
        if key is WHOLE:
            return self
        keys = key if isinstance(key, tuple) else (key,)
        shape, strides, offset = [], [], self.offset
        for axis, part in enumerate(keys):
            chosen = range(self.shape[axis])[part]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(chosen.step * self.strides[axis])
                offset += chosen.start * self.strides[axis]
            else:
                offset += chosen * self.strides[axis]
        rest = len(keys)
        return Array(
            self.buffer,
            self.dtype,
            (*shape, *self.shape[rest:]),
            (*strides, *self.strides[rest:]),
            offset,
        )

    def reshape(self, *shape: int) -> Array:
        """The same packed elements in another shape."""
        if not self.is_packed or prod(shape) != self.size:
            raise ValueError(f"cannot view {self} as {shape}")
        return Array(self.buffer, self.dtype, shape, packed_strides(shape), self.offset)

    def transpose(self, *axes: int) -> Array:
        shape = tuple(self.shape[axis] for axis in axes)
        strides = tuple(self.strides[axis] for axis in axes)
        return Array(self.buffer, self.dtype, shape, strides, self.offset)

    def __repr__(self) -> str:
        return f"Array({self.dtype}, shape={self.shape}, strides={self.strides})"
