"""Cholesky reads one triangle, so a file is checked for another that says something else."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.cli.matrices.operands import pieces

# In epsilons. Text with a spreadsheet's 15 digits may be off by 45.
_LEAST_ROUNDING = 100


def require_hermitian(path: str, a: NDArray[Any], stored: np.dtype[Any], *, lower: bool) -> None:
    """`stored` is the file's type, and `lower` the triangle that will be read.

    A difference is judged on the matrix scaled to a unit diagonal, so that units do not matter.
    """
    n, batch = a.shape[-1], a.shape[:-2]
    was_single = stored.char in "efF"
    tolerance = max(_LEAST_ROUNDING, n) * np.finfo(np.float32 if was_single else a.dtype).eps
    stack = (a if lower else a.swapaxes(-1, -2)).reshape(math.prod(batch), n, n)
    for part in pieces(stack):
        for rows in pieces(stack[0]):
            for number, row, column in _disagreements(stack[part], rows, float(tolerance))[:1]:
                index = tuple(map(int, np.unravel_index(part.start + number, batch or (1,))))
                index = index[: len(batch)]
                which = f"matrix {list(index)} of the stack" if batch else "the matrix"
                raise ValueError(f"{path}: {which} {_fault(a[index], rows.start + row, column)}")


def _disagreements(stack: NDArray[Any], rows: slice, tolerance: float) -> NDArray[np.intp]:
    """In some rows of the lower triangles. NaN that will be read is left for the verdict."""
    columns = slice(rows.stop)
    read, mirrored = stack[:, rows, columns], stack[:, columns, rows].swapaxes(1, 2).conj()
    differs = read != mirrored
    if differs.any():
        with np.errstate(all="ignore"):
            roots = np.sqrt(np.abs(stack.diagonal(axis1=1, axis2=2)))
            sizes = np.maximum(roots[:, rows, None] * roots[:, None, columns], np.abs(read))
            differs = np.abs(read - mirrored) > tolerance * sizes
        differs = np.tril(differs | (np.isfinite(read) & ~np.isfinite(mirrored)), rows.start)
    return np.argwhere(differs)


def _fault(a: NDArray[Any], row: int, column: int) -> str:
    def entry(i: int, j: int) -> str:
        return f"row {i + 1}, column {j + 1} is {a[i, j]!s}"

    kind, mirror = ("Hermitian", "adjoint") if a.dtype.kind == "c" else ("symmetric", "transpose")
    other = "a diagonal must be real" if row == column else entry(column, row)
    if np.triu(a, 1).any() != np.tril(a, -1).any():
        remedy = "If the file holds only one triangle, fill in the other"
    else:
        remedy = f"Correct it or, if that is only rounding, average the matrix with its {mirror}"
    return (
        f"is not {kind}: {entry(row, column)}, but {other}. {remedy}. For a general matrix, use "
        "solve, inv or det without --assume."
    )
