"""The host engine: SciPy's LAPACK and NumPy, with the device engines' verdicts.

Operands have any batch axes, strides and types. Answers have one batch axis and are packed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.host_memory import require_host_memory
from gausskit.linalg import lapack
from gausskit.linalg.results import Status
from gausskit.linalg.shapes import Systems, real_type

Stack = NDArray[Any]
# The value, the status and rcond.
Answer = tuple[Stack, Stack, Stack]

# Up to this order NumPy's compiled loop over a batch beats calling LAPACK for each matrix.
SMALL = 32

# Columns that are transposed at a time, so that both sides of the copy stay in cache.
_STRIP = 64

_REMEDY = "Use a smaller type, or a machine with more memory."


def as_stack(array: Stack, dtype: np.dtype[Any]) -> Stack:
    return array.astype(dtype, copy=False).reshape(prod(array.shape[:-2]), *array.shape[-2:])


@dataclass(slots=True)
class HostFactors:
    """P A = L U for each matrix of a stack. ``lu[i].T`` is in LAPACK's layout."""

    lu: Stack
    pivots: Stack
    status: Stack
    rcond: Stack

    def solve(self, b: Stack) -> Answer:
        """Columns are independent, and the verdicts are those of the matrices alone."""
        (getrs,) = lapack.routines(self.lu, "getrs")
        x = np.full(b.shape, np.nan, self.lu.dtype)
        for index in np.flatnonzero(self.status < Status.SINGULAR) if b.size else ():
            # SciPy renumbers the pivots in place while it solves, which other threads would see.
            x[index] = getrs(self.lu[index].T, self.pivots[index].copy(), b[index])[0]
        return x, self.status, self.rcond

    def diagonal(self, matrix: int) -> Stack:
        return np.diagonal(self.lu[matrix])

    def slogdet(self) -> tuple[Stack, Stack]:
        diagonal = np.diagonal(self.lu, axis1=1, axis2=2)
        swaps = np.count_nonzero(self.pivots != np.arange(diagonal.shape[1]), axis=1)
        with np.errstate(all="ignore"):
            sign = np.prod(np.sign(diagonal), axis=1) * np.where(swaps % 2, -1, 1)
            return sign, np.log(np.abs(diagonal), dtype=np.float64).sum(axis=1)


def factor(a: Stack, dtype: np.dtype[Any], *, estimate: bool = True) -> HostFactors:
    """Without ``estimate``, rcond is 1 / ‖A‖₁ and no matrix is called ill-conditioned."""
    a = a.reshape(prod(a.shape[:-2]), *a.shape[-2:])
    count, n, _ = a.shape
    require_host_memory(a.size * dtype.itemsize, f"factoring an array of shape {a.shape}", _REMEDY)
    lu = np.empty(a.shape, dtype)
    pivots = np.zeros((count, n), np.int32)
    status = np.zeros(count, np.int8)
    rcond = np.ones(count, real_type(dtype))
    lange, getrf, gecon = lapack.routines(lu, "lange", "getrf", "gecon")
    with np.errstate(all="ignore"):
        _transpose(lu, a)
        for index in range(count):
            matrix = lu[index].T
            norm = np.float64(lange("1", matrix))
            if not norm < np.inf and not np.isfinite(matrix).all():
                status[index] = Status.NOT_FINITE
                continue
            _, pivots[index], zero_column = getrf(matrix, overwrite_a=True)
            if zero_column:
                status[index] = Status.SINGULAR
            else:
                rcond[index] = gecon(matrix, norm)[0] if estimate and norm < np.inf else 1 / norm
    if estimate:
        _grade(status, rcond)
    return HostFactors(lu, pivots, status, rcond)


def invert(a: Stack, dtype: np.dtype[Any]) -> Answer:
    if a.shape[-1] <= SMALL:
        return _solve_small(as_stack(a, dtype), None)
    require_host_memory(
        2 * a.size * dtype.itemsize, f"inverting an array of shape {a.shape}", _REMEDY
    )
    factors = factor(a, dtype, estimate=False)
    inverse, status, rcond = factors.lu, factors.status, factors.rcond
    lange, getri, getri_lwork = lapack.routines(inverse, "lange", "getri", "getri_lwork")
    workspace = int(getri_lwork(a.shape[-1])[0].real)
    with np.errstate(all="ignore"):
        for index in np.flatnonzero(status == Status.OK):
            getri(inverse[index].T, factors.pivots[index], workspace, overwrite_lu=True)
            rcond[index] /= lange("1", inverse[index].T)
    value = np.empty_like(inverse)
    _transpose(value, inverse)
    value[status != Status.OK] = np.nan
    _grade(status, rcond)
    return value, status, rcond


def solve_columns(a: Stack, b: Stack) -> Answer:
    """As ``HostFactors.solve``, for matrices that are not yet factored."""
    if a.shape[-1] <= SMALL:
        return _solve_small(as_stack(a, b.dtype), b)
    return factor(a, b.dtype).solve(b)


def solve_systems(
    systems: Systems, b: Stack, dtype: np.dtype[Any], solve: Callable[[Stack], Answer]
) -> Answer:
    """Fold the right-hand sides for ``solve``, and give each system a verdict of its own."""
    if b.shape != systems.shape:
        b = np.broadcast_to(b, systems.shape)
    folded = b.transpose(systems.order).astype(dtype, copy=False).reshape(systems.folded)
    x, *verdicts = solve(folded)
    x = np.ascontiguousarray(x.reshape(systems.transposed).transpose(systems.restoring_order))
    status, rcond = (np.empty(systems.batch, verdict.dtype) for verdict in verdicts)
    status[...], rcond[...] = (verdict.reshape(systems.matrices) for verdict in verdicts)
    # Whatever is not finite in b shows in x.
    if not np.isfinite(x).all():
        overflowed = ~np.isfinite(x).all(axis=(-2, -1)) & (status < Status.SINGULAR)
        status[overflowed], rcond[overflowed] = Status.ILL_CONDITIONED, 0
        spoilt = ~np.isfinite(b).all(axis=(-2, -1))
        status[spoilt], rcond[spoilt], x[spoilt] = Status.NOT_FINITE, np.nan, np.nan
    return as_stack(x, dtype), status.ravel(), rcond.ravel()


def determinant(a: Stack | HostFactors, dtype: np.dtype[Any], *, logarithm: bool) -> list[Stack]:
    """The determinants, or their signs and logarithms; then ILL_CONDITIONED where out of range."""
    with np.errstate(all="ignore"):
        if isinstance(a, np.ndarray) and a.shape[-1] <= SMALL:
            a = as_stack(a, dtype)
            sign, size = np.linalg.slogdet(a.astype(np.result_type(dtype, np.float64), copy=False))
            spoilt = ~np.isfinite(size)
            spoilt[spoilt] = ~np.isfinite(a[spoilt]).all(axis=(1, 2))
        else:
            factors = a if isinstance(a, HostFactors) else factor(a, dtype, estimate=False)
            sign, size = factors.slogdet()
            spoilt = factors.status == Status.NOT_FINITE
        if logarithm:
            values = [sign.astype(dtype), size.astype(real_type(dtype))]
            in_range = np.isfinite(size)
        else:
            values = [(sign * np.exp(size)).astype(dtype)]
            in_range = np.isfinite(values[0]) & (values[0] != 0)
    status = np.where(spoilt, Status.NOT_FINITE, ~in_range & (sign != 0))
    return [*values, status.astype(np.int8)]


def smallest_pivot(diagonal: Stack) -> int:
    """The 1-based column of the first zero on U's diagonal, or else of what comes nearest."""
    return int(np.nanargmin(np.abs(diagonal))) + 1


def _solve_small(a: Stack, b: Stack | None) -> Answer:
    """The inverse, which gives rcond exactly, or the solution if there is a ``b``."""
    count, n, _ = a.shape
    status = np.zeros(count, np.int8)
    columns = None
    if b is not None:
        columns = np.empty((count, n, n + b.shape[2]), a.dtype)
        columns[:, :, :n], columns[:, :, n:] = np.eye(n), b

    def attempt(matrices: Stack) -> Stack:
        return np.linalg.inv(matrices) if columns is None else np.linalg.solve(matrices, columns)

    with np.errstate(all="ignore"):
        norm = _norms(a)
        try:
            solved = attempt(a) if np.isfinite(norm).all() else None
        except np.linalg.LinAlgError:
            solved = None
        if solved is None:
            # NumPy gives up a whole batch over one matrix, so the identity stands in for those.
            status[np.linalg.slogdet(a).sign == 0] = Status.SINGULAR
            status[~np.isfinite(a).all(axis=(1, 2))] = Status.NOT_FINITE
            solved = attempt(np.where(status[:, None, None], np.eye(n, dtype=a.dtype), a))
            solved[status != Status.OK] = np.nan
        rcond = 1 / norm / _norms(solved[:, :, :n])
    _grade(status, rcond)
    return solved if b is None else solved[:, :, n:], status, rcond


def _norms(stack: Stack) -> Stack:
    # Both reductions run along the batch: NumPy is slow along a short last axis.
    sums = np.ascontiguousarray(np.einsum("bij->bj", np.abs(stack)).T)
    norms: Stack = sums.max(axis=0, initial=0)
    return norms


def _grade(status: Stack, rcond: Stack) -> None:
    """Add ILL_CONDITIONED to the statuses, and give rcond its agreed value where it has none."""
    trusted = (rcond >= np.finfo(rcond.dtype).eps) & (rcond < np.inf)
    if status.any() or not trusted.all():
        status[(status == 0) & ~trusted] = Status.ILL_CONDITIONED
        rcond[(status == Status.SINGULAR) | ~np.isfinite(rcond)] = 0
        rcond[status == Status.NOT_FINITE] = np.nan


def _transpose(target: Stack, origin: Stack) -> None:
    for start in range(0, origin.shape[1], _STRIP):
        target[:, :, start : start + _STRIP] = origin[:, start : start + _STRIP].transpose(0, 2, 1)
