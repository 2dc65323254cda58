"""Least squares by LAPACK's QR, in double precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.host_memory import require_host_memory
from gausskit.linalg.blas import host, lapack
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.factorisation import Factorisation, Factors, Goal
from gausskit.linalg.qr.geqrf import HostReflections
from gausskit.linalg.qr.verdicts import tolerance
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.results import Status, has_answer

# Of a and b: the scaled ones, LAPACK's own, and Q or the residuals.
_COPIES = 3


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
    with np.errstate(all="ignore"):
        tall = a if m >= n else _adjoint(a)
        columns, sides = _peaks(tall), _peaks(b)
        is_finite = np.isfinite(columns).all(axis=(1, 2)) & np.isfinite(sides).all(axis=(1, 2))
        exponents, own = host.exponents_of(columns), host.exponents_of(sides)
        if m >= n:
            scaled, residuals, rcond = _tall(_scaled(a, -exponents), _scaled(b, -own))
            x = host.times_power_of_two(scaled, own - exponents.swapaxes(1, 2)).astype(dtype)
            residuals = np.ldexp(residuals, own[:, 0]) ** 2
            has_vanished = (np.abs(x) < limits.tiny) & (np.abs(scaled) > limits.eps)
        else:
            x, rcond = _wide(_scaled(tall, -exponents), _scaled(b, -exponents.swapaxes(1, 2)))
            x, residuals = x.astype(dtype), np.zeros((count, k))
            has_vanished = (_peaks(x) < limits.tiny) & (sides > 0)
        residuals = residuals.astype(limits.dtype)
    is_lost = has_vanished.any(axis=(1, 2)) | ~np.isfinite(x).all(axis=(1, 2))
    for peaks in (columns, sides):
        is_lost |= ((peaks > 0) & (peaks < limits.tiny)).any(axis=(1, 2))
    status = np.where(rcond >= tolerance(m, n) * limits.eps, Status.OK, Status.SINGULAR)
    status = np.where(is_finite, status, Status.NOT_FINITE).astype(np.int8)
    rcond = np.where(is_lost, 0, rcond).astype(limits.dtype)
    host.grade(status, rcond)
    x[~has_answer(status)] = np.nan
    return [x, residuals, np.full(count, min(m, n), np.int32), status, rcond]


def _tall(a: Stack, b: Stack) -> tuple[Stack, Stack, Stack]:
    """With the norms of the residuals, and rcond."""
    (count, _, k), n = b.shape, a.shape[2]
    if n > host.SMALL:
        factors = HostReflections(a)
        c = factors.times_q(as_columns_of(len(a), b), adjoint=True)
        x, left, rcond = factors.divide(c[:, :n]), c[:, n:], _estimate(factors)
    else:
        q, r, rcond = _factor_small(a)
        b = as_columns_of(len(a), b)
        c = _adjoint(q) @ b
        x, left = np.linalg.solve(r, c), b - q @ c
    return as_systems(x, count, k), np.linalg.norm(left, axis=1).reshape(count, k), rcond


def _wide(adjoint: Stack, b: Stack) -> tuple[Stack, Stack]:
    (count, m, k), b = b.shape, as_columns_of(len(adjoint), b)
    if m > host.SMALL:
        factors = HostReflections(adjoint)
        y = np.pad(factors.divide(b, adjoint=True), [(0, 0), (0, adjoint.shape[1] - m), (0, 0)])
        return as_systems(factors.times_q(y), count, k), _estimate(factors)
    q, r, rcond = _factor_small(adjoint)
    # Reversed, the triangle is an upper one, for which elimination is plain substitution.
    y = np.linalg.solve(_adjoint(r)[:, ::-1, ::-1], b[:, ::-1])[:, ::-1]
    return as_systems(q @ y, count, k), rcond


def _factor_small(a: Stack) -> tuple[Stack, Stack, Stack]:
    """Q, R and rcond. A singular R becomes I."""
    (q, r), n = np.linalg.qr(a), a.shape[2]
    is_singular = (np.abs(np.diagonal(r, axis1=1, axis2=2)) < np.finfo(float).eps).any(axis=1)
    r[is_singular] = np.eye(n)
    rcond = 1 / np.linalg.cond(r / np.linalg.norm(r, axis=1, keepdims=True), 1).real if n else 1
    return q, r, np.where(is_singular, 0.0, rcond)


def _estimate(factors: HostReflections) -> Stack:
    r = factors.triangles
    (gecon,) = lapack.routines(r, "gecon")
    units = (triangle / np.fmax(np.linalg.norm(triangle, axis=0), 1e-300) for triangle in r)
    return np.array([gecon(unit, np.linalg.norm(unit, 1))[0] for unit in units])


def as_columns_of(matrices: int, b: Stack) -> Stack:
    """Right-hand sides that share one matrix become its columns."""
    count, m, k = b.shape
    return b if matrices == count else b.transpose(1, 0, 2).reshape(1, m, count * k)


def as_systems(x: Stack, count: int, k: int) -> Stack:
    return x if len(x) == count else x.reshape(x.shape[1], count, k).transpose(1, 0, 2)


def _peaks(stack: Stack) -> Stack:
    """Of each column. NaN where there is one."""
    parts = (stack.real, stack.imag) if stack.dtype.kind == "c" else (stack,)
    peaks: Stack = np.max([np.abs(part).max(axis=1, keepdims=True, initial=0) for part in parts], 0)
    return peaks


def _scaled(stack: Stack, exponents: Stack) -> Stack:
    """In double precision, with zeros for what is not finite."""
    wide = stack.astype(np.promote_types(stack.dtype, np.float64))
    wide[~np.isfinite(wide)] = 0
    return host.times_power_of_two(wide, exponents)


def _adjoint(stack: Stack) -> Stack:
    return stack.conj().swapaxes(1, 2)
