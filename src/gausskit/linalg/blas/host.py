"""What the host's factorisations share.

A loop over LAPACK costs microseconds for each matrix. So a large batch of small ones is
*interleaved*: the batch is its last axis, and each of NumPy's operations is one step for them all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.linalg.report import Report
from gausskit.linalg.results import Status, has_answer

Stack = NDArray[Any]

# Up to this order a batch is worth interleaving, and double precision costs no more than single.
SMALL = 32
_MATRICES_PER_ORDER = 4
# Columns that are transposed at a time, so that both sides of the copy stay in cache.
_STRIP = 64


def interleaves(count: int, n: int) -> bool:
    return n <= SMALL and count >= _MATRICES_PER_ORDER * n


def inner_type(dtype: np.dtype[Any], n: int) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float64) if n <= SMALL else dtype


def interleaved_norms(work: Stack) -> Stack:
    """Row by row, since a second array of that size would cost as much again in page faults."""
    norms: Stack = sum(map(np.abs, work[1:]), np.abs(work[0])).max(axis=0)
    return norms


def copy_in_strips(target: Stack, origin: Stack) -> None:
    """Between stacks of which one is column-major."""
    for start in range(0, origin.shape[1], _STRIP):
        target[:, start : start + _STRIP] = origin[:, start : start + _STRIP]


def column_major(stack: Stack, dtype: np.dtype[Any]) -> Stack:
    """A copy whose matrices LAPACK can overwrite."""
    copy = np.empty((len(stack), *stack.shape[:0:-1]), dtype).transpose(0, 2, 1)
    copy_in_strips(copy, stack)
    return copy


def substitute(triangle: Stack, x: Stack, *, lower: bool, unit: bool) -> None:
    """Divide ``x``, (n, k, count), by interleaved triangles, in place."""
    n = len(x)
    for i in range(n) if lower else reversed(range(n)):
        known = slice(i) if lower else slice(i + 1, n)
        if len(x[known]):
            x[i] -= np.einsum("jb,jkb->kb", triangle[i, known], x[known])
        if not unit:
            x[i] /= triangle[i, i]


def probe(n: int) -> Stack:
    """Irregular, since real problems often have null vectors orthogonal to a regular one."""
    steps = np.arange(1.0, n + 1)
    return np.asarray(np.copysign(1 + steps * 0.618 % 1, np.sin(steps**2)))


def estimate_rcond(
    norm: Stack, n: int, solve: Callable[[Stack], Stack], solve_transposed: Callable[[Stack], Stack]
) -> Stack:
    """One round of Hager's method, as in batched/kernels/job.cl, on arrays of (n, 1, count)."""
    size = np.sqrt(norm)
    x = solve(probe(n)[:, None, None] * size)
    z = solve_transposed(np.where(x == 0, 1, np.sign(x).conj()) * size)
    rcond: Stack = 1 / (size * np.abs(z).max(axis=0)[0])
    # A matrix that lies wholly below the normal numbers has lost digits in every product.
    rcond[norm < np.finfo(norm.dtype).tiny] = 0
    return rcond


def grade(status: Stack, rcond: Stack) -> None:
    """Add ILL_CONDITIONED to the statuses, and give rcond its agreed value where it has none."""
    trusted = (rcond >= np.finfo(rcond.dtype).eps) & (rcond < np.inf)
    if status.any() or not trusted.all():
        status[(status == Status.OK) & ~trusted] = Status.ILL_CONDITIONED
        rcond[~has_answer(status) | ~np.isfinite(rcond)] = 0
        rcond[status == Status.NOT_FINITE] = np.nan
    np.minimum(rcond, 1, out=rcond)


def invert(factors: Any, out: Stack, report: Report) -> None:
    """Factors with a ``norm``, whose ``invert`` gives the inverse's, need no estimate of rcond."""
    status, rcond = report.status.reshape(-1), report.rcond.reshape(-1)
    with np.errstate(all="ignore"):
        rcond[:] = 1 / factors.norm / factors.invert(out)
    status[:] = factors.status
    out[~has_answer(status)] = np.nan
    grade(status, rcond)


def exponents_of(values: Stack) -> NDArray[np.int32]:
    """Without its power of two, a number's largest part lies in [1/2, 1)."""
    is_complex = values.dtype.kind == "c"
    largest = np.maximum(np.abs(values.real), np.abs(values.imag)) if is_complex else values
    exponents: NDArray[np.int32] = np.frexp(largest)[1]
    return exponents


def times_power_of_two(values: Stack, exponents: NDArray[np.int32]) -> Stack:
    result: Stack = np.ldexp(values.real, exponents).astype(values.dtype, copy=False)
    if values.dtype.kind == "c":
        result.imag = np.ldexp(values.imag, exponents)
    return result
