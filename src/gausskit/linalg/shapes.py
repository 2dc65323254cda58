"""NumPy 2's rules for types, shapes and broadcasting."""

from collections.abc import Iterator
from functools import cache
from math import prod
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@cache
def working_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The type to compute in. Integers and booleans count as float64."""
    for dtype in dtypes:
        if dtype.kind not in "biu" and dtype.char not in "fdFD":
            raise TypeError(
                f"arrays of type {dtype} are not supported. Convert to float32, float64, "
                "complex64 or complex128."
            )
    return np.result_type(*("d" if dtype.kind in "biu" else dtype.char for dtype in dtypes))


@cache
def real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.char.lower())


def single_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32)


def order_of(a: Shape) -> int:
    """The n of a stack of n x n matrices."""
    if len(a) < 2 or a[-1] != a[-2]:
        raise ValueError(
            f"the matrix must be square, of shape (n, n) or (..., n, n), but its shape is {a}."
            + (" For least squares, use gausskit.lstsq." if len(a) >= 2 else "")
        )
    return a[-1]


class Systems:
    """How matrices pair up with right-hand sides.

    Along a batch axis where one matrix meets many right-hand sides, these are folded into its
    columns, so that it is factored once: ``b``, broadcast to ``shape`` and transposed to ``order``,
    is a stack of shape ``folded`` with one entry for each distinct matrix. Matrices that
    need not be square are never folded, but broadcast.
    """

    def __init__(self, a: Shape, b: Shape, *, square: bool = True) -> None:
        if not square and len(a) < 2:
            raise ValueError(
                f"the matrix must have shape (m, n) or (..., m, n), but its shape is {a}. For a "
                "single column, pass a[:, None]."
            )
        n = order_of(a) if square else a[-2]
        if not b or b[-2:][0] != n:
            hint = " For a batch of vectors, pass b[..., None]." if b[1:] and b[-1] == n else ""
            raise ValueError(
                f"the matrix has shape {a}, so the right-hand side must have shape ({n},) or "
                f"(..., {n}, k), not {b}.{hint}"
            )
        try:
            self.batch: Shape = np.broadcast_shapes(a[:-2], b[:-2])
        except ValueError:
            raise ValueError(
                f"a batch of {a[:-2]} matrices cannot be paired with a batch of {b[:-2]} "
                "right-hand sides. Along each leading axis the sizes must be equal, or one be 1."
            ) from None
        k = b[-1] if b[1:] else 1
        axes = len(self.batch)
        self.shape = (*self.batch, n, k)
        self.answer_shape = (*self.batch, a[-1], *b[1:][-1:])
        self.matrices = (*(1,) * (axes + 2 - len(a)), *a[:-2]) if square else self.batch
        own = [axis for axis in range(axes) if self.matrices[axis] == self.batch[axis]]
        shared = [axis for axis in range(axes) if axis not in own]
        self.is_shared = bool(shared)
        self.order = (*own, axes, *shared, axes + 1)
        self.groups = (len(own), 1, len(shared) + 1)
        self.transposed = tuple(self.shape[axis] for axis in self.order)
        self.restoring_order = tuple(self.order.index(axis) for axis in range(axes + 2))
        self.folded = (prod(self.matrices), a[-1], k * prod(self.batch[axis] for axis in shared))


def runs_of(batch: Shape, size: int, start: int = 0) -> Iterator[tuple[int, int, list[slice]]]:
    """Consecutive systems, ``size`` at most, that one index takes: start, stop and that index."""
    while start < prod(batch):
        for axis in range(len(batch)):
            inner = prod(batch[axis + 1 :])
            if inner <= size and start % inner == 0:
                break
        *outer, first = map(int, np.unravel_index(start, batch)[: axis + 1])
        steps = min(size // inner, batch[axis] - first)
        ranges = [*(slice(place, place + 1) for place in outer), slice(first, first + steps)]
        yield start, start + steps * inner, ranges
        start += steps * inner
