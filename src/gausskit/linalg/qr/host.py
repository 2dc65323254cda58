"""Least squares by LAPACK's QR, in double precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.host_memory import require_host_memory
from gausskit.linalg.blas import host
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.factorisation import Factorisation, Factors, Goal
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.results import Status, has_answer

# Of a and b: the scaled ones, LAPACK's own, and Q or the residuals.
_COPIES = 4


def tolerance(m: int, n: int) -> int:
    """The rcond, in epsilons, under which rank is lost: over what rounding leaves of a column."""
    return 8 + min(max(m, n), 128)


class HostFit(Factorisation):
    """Keeps no factors. ``n`` counts the columns, and ``out`` is x, the residuals and the ranks."""

    def factor(self, a: Any, progress: Progress | None, *, estimate: bool = True) -> Factors:
        raise NotImplementedError

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        """It depends on the rows, so ``solve`` asks for it."""
        return 0

    def solve(self, goal: Goal, operands: Sequence[Any], out: Any, report: Report) -> None:
        a, b = operands
        results = fit(a if a.strides[0] else a[:1], b)
        for target, result in zip((*out, report.status, report.rcond), results, strict=True):
            target[...] = result.reshape(target.shape)


def fit(a: Stack, b: Stack) -> list[Stack]:
    """x, residuals, ranks, statuses and rconds. One matrix may serve all of ``b``."""
    (count, m, k), n, dtype = b.shape, a.shape[2], a.dtype
    wide, limits = np.promote_types(dtype, np.float64), np.finfo(dtype)
    nbytes = _COPIES * (a.size + b.size) * wide.itemsize
    require_host_memory(nbytes, f"least squares of shape {a.shape}", "Split the problem.")
    is_finite = np.asarray(np.isfinite(a).all(axis=(1, 2)))
    with np.errstate(all="ignore"):
        a, b = np.where(is_finite[:, None, None], a, 0).astype(wide), b.astype(wide)
        is_finite = is_finite & np.isfinite(b).all(axis=(1, 2))
        b[~is_finite] = 0
        sides = b.transpose(1, 0, 2).reshape(1, m, count * k) if len(a) < count else b
        x, residuals, rcond = _tall(a, sides) if m >= n else _wide(a, sides)
        if len(a) < count:
            x, residuals = x.reshape(n, count, k).transpose(1, 0, 2), residuals.reshape(count, k)
        # An entry has underflowed if it is under the normal numbers and yet matters to the fit.
        shares = np.abs(a).max(axis=1, initial=0)[:, :, None] * np.abs(x)
        matters = shares > limits.eps * np.abs(b).max(axis=1, initial=0)[:, None]
        x, residuals = x.astype(dtype), residuals.astype(limits.dtype)
        is_lost = ~np.isfinite(x) | (matters & (np.abs(x) < limits.tiny))
        is_lost = is_lost.any(axis=(1, 2)) | _is_subnormal(b, limits.tiny)
        if m >= n:
            is_lost |= _is_subnormal(a, limits.tiny)
    status = np.where(rcond >= tolerance(m, n) * limits.eps, Status.OK, Status.SINGULAR)
    status = np.where(is_finite, status, Status.NOT_FINITE).astype(np.int8)
    rcond = np.where(is_lost, 0, rcond).astype(limits.dtype)
    host.grade(status, rcond)
    x[~has_answer(status)] *= np.nan
    return [x, residuals, np.full(count, min(m, n), np.int32), status, rcond]


def _is_subnormal(stack: Stack, tiny: Any) -> Stack:
    peaks = np.abs(stack).max(axis=1, initial=0)
    return np.asarray(((peaks > 0) & (peaks < tiny)).any(axis=1))


def _tall(a: Stack, b: Stack) -> tuple[Stack, Stack, Stack]:
    q, r, exponents, rcond = _factor(a)
    own = _exponents(b)
    b = host.times_power_of_two(b, -own)
    c = _adjoint(q) @ b
    x = host.times_power_of_two(np.linalg.solve(r, c), own - exponents.swapaxes(1, 2))
    return x, np.ldexp(np.linalg.norm(b - q @ c, axis=1), own[:, 0]) ** 2, rcond


def _wide(a: Stack, b: Stack) -> tuple[Stack, Stack, Stack]:
    q, r, exponents, rcond = _factor(_adjoint(a))
    b = host.times_power_of_two(b, -exponents.swapaxes(1, 2))
    # Reversed, the triangle is an upper one, for which elimination is plain substitution.
    y = np.linalg.solve(_adjoint(r)[:, ::-1, ::-1], b[:, ::-1])[:, ::-1]
    return q @ y, np.zeros((len(b), b.shape[2])), rcond


def _factor(a: Stack) -> tuple[Stack, Stack, Stack, Stack]:
    """Q and R of the scaled columns, their exponents, and rcond. A singular R becomes I."""
    exponents, n = _exponents(a), a.shape[2]
    q, r = np.linalg.qr(host.times_power_of_two(a, -exponents))
    is_singular = (np.abs(np.diagonal(r, axis1=1, axis2=2)) < np.finfo(float).eps).any(axis=1)
    r[is_singular] = np.eye(n)
    rcond = 1 / np.linalg.cond(r / np.linalg.norm(r, axis=1, keepdims=True), 1).real if n else 1
    return q, r, exponents, np.where(is_singular, 0.0, rcond)


def _exponents(stack: Stack) -> Stack:
    peaks = np.maximum(np.abs(stack.real), np.abs(stack.imag)).max(axis=1, keepdims=True, initial=0)
    return host.exponents_of(peaks)


def _adjoint(stack: Stack) -> Stack:
    return stack.conj().swapaxes(1, 2)
