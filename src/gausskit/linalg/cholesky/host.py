"""Cholesky and triangular solves on the host: LAPACK for each matrix, or NumPy across a batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gausskit.linalg.blas import forms, host, lapack
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.cholesky.steps import steps_of
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Operation
from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.results import Status, has_answer

_STRIP = 64


class HostTriangle(Factorisation):
    def factor(self, a: Stack, progress: Progress | None, *, estimate: bool = True) -> Factors:
        factors = _HostTriangles(self.place, a, self.operation)
        pivots = factors.pivots().diagonal
        factors.status[(pivots == 0).any(axis=1) & (factors.status == 0)] = Status.SINGULAR
        host.grade(factors.status, factors.rcond)
        return factors


class HostCholesky(Factorisation):
    def factor(self, a: Stack, progress: Progress | None, *, estimate: bool = True) -> _HostRoots:
        with np.errstate(all="ignore"):
            return _HostRoots(self.place, a, self.operation, estimate)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        return count * self.n**2 * host.inner_type(self.dtype, self.n).itemsize

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        return goal == "invert"

    def solve(self, goal: Goal, operands: Sequence[Stack], out: Stack, report: Report) -> None:
        (a,) = operands
        host.invert(self.factor(a, None, estimate=False), out.reshape(a.shape), report)


class _HostTriangles(Factors):
    """A copy of the triangles that are read, as lower ones, with zeros above.

    ``lower`` is (count, n, n), however it lies in memory. An upper triangle is kept as its adjoint.
    """

    def __init__(self, place: Place, a: Stack, operation: Operation) -> None:
        super().__init__(place, len(a), a.dtype)
        (count, n, _), dtype = a.shape, host.inner_type(a.dtype, a.shape[-1])
        self._is_interleaved, self._was_lower = host.interleaves(count, n), operation.lower
        axes = (2, 0, 1) if self._is_interleaved else (0, 2, 1)
        shape, width = ((n, n, count), 1) if self._is_interleaved else (a.shape, _STRIP)
        self.lower = lower = np.zeros(shape, dtype).transpose(axes)
        given = a if operation.lower else a.swapaxes(1, 2)
        for top in range(0, n, width):
            rows = slice(top, top + width)
            lower[:, rows, :top] = given[:, rows, :top]
            lower[:, rows, rows] = np.tril(given[:, rows, rows])
        if operation.lower == (operation.trans == "C"):
            np.conjugate(lower, out=lower)
        self.diagonal = np.einsum("bii->bi", lower)
        if operation.unit:
            self.diagonal[...] = 1
        self._adjoints = [step.is_adjoint != step.is_upper for step in steps_of(operation)]
        self.rcond[:] = 1
        self._find_bad_input()

    def solve(self, b: Stack, out: Stack, *, adjoint: bool = False) -> None:
        with np.errstate(all="ignore"):
            out.reshape(b.shape)[...] = self._divide(b)

    def pivots(self) -> Pivots:
        return Pivots(self.diagonal)

    def _find_bad_input(self) -> None:
        self.status[:] = Status.NOT_FINITE * ~np.isfinite(self.lower).all(axis=(1, 2))

    def _divide(self, b: Stack) -> Stack:
        if self._is_interleaved:
            x = np.array(b.transpose(1, 2, 0), self.lower.dtype, order="C")
            lower = self.lower.transpose(1, 2, 0)
            for is_adjoint in self._adjoints:
                if is_adjoint:
                    np.conjugate(x, out=x)
                    host.substitute(lower.swapaxes(0, 1), x, lower=False, unit=False)
                    np.conjugate(x, out=x)
                else:
                    host.substitute(lower, x, lower=True, unit=False)
            return x.transpose(2, 0, 1)
        (trtrs,), x = lapack.routines(self.lower, "trtrs"), b.astype(self.lower.dtype)
        for index in np.flatnonzero(has_answer(self.status)):
            for is_adjoint in self._adjoints:
                x[index] = trtrs(self.lower[index], x[index], lower=True, trans=2 * is_adjoint)[0]
        return x


class _HostRoots(_HostTriangles):
    def __init__(self, place: Place, a: Stack, operation: Operation, estimate: bool) -> None:
        super().__init__(place, a, operation)
        self.roots = np.sqrt(self.diagonal.real)
        self.norm = _scaled_norms(self.lower, 1 / self.roots)
        # Products lose digits below the normal numbers.
        self.norm[(self.diagonal.real < np.finfo(self.lower.dtype).tiny).any(axis=1)] = np.inf
        if self._is_interleaved:
            _factor_interleaved(self.lower.transpose(1, 2, 0))
        else:
            (potrf,) = lapack.routines(self.lower, "potrf")
            for index in np.flatnonzero(self.status == Status.OK):
                if minor := potrf(self.lower[index], lower=True, overwrite_a=True, clean=False)[1]:
                    self.diagonal[index, minor - 1 :] = np.nan
        has_failed = np.isnan(self.diagonal[:, -1]) & (self.status == Status.OK)
        self.status[has_failed] = Status.NOT_POSITIVE_DEFINITE
        if estimate:
            self.rcond[:] = 1 / self.norm / self._estimate()
        host.grade(self.status, self.rcond)

    def pivots(self) -> Pivots:
        return Pivots(self.diagonal, power=2)

    def store_triangle(self, out: Stack) -> None:
        out = out.reshape(self.lower.shape)
        # What a failed factorisation leaves may not fit single precision.
        with np.errstate(over="ignore"):
            if self._was_lower:
                host.copy_in_strips(out.swapaxes(1, 2), self.lower.swapaxes(1, 2))
            else:
                np.conjugate(self.lower.swapaxes(1, 2), out=out, casting="same_kind")
        out[~has_answer(self.status)] = np.nan

    def invert(self, out: Stack) -> Stack:
        """May use up the factors. Returns the norms of the scaled matrices' inverses."""
        inverse = self.lower
        if self._is_interleaved:
            inverse = self._divide(np.broadcast_to(np.eye(out.shape[-1]), out.shape))
        else:
            (potri,) = lapack.routines(inverse, "potri")
            for index in np.flatnonzero(has_answer(self.status)):
                potri(inverse[index], lower=True, overwrite_c=True)
        forms.on_host(out, inverse, forms.triangle(True, forms.MIRRORED | forms.HERMITIAN))
        out += 0  # potri leaves negative zeros.
        return _scaled_norms(np.tril(out), self.roots)

    def _find_bad_input(self) -> None:
        self.diagonal[...] = self.diagonal.real
        super()._find_bad_input()

    def _estimate(self) -> Stack:
        """The norm of the scaled matrix's inverse, as in kernels/conclude.cl."""
        roots, probe = self.roots, host.probe(self.roots.shape[1])
        x = self._divide((roots * probe)[..., None])[..., 0] * roots
        quotients = np.einsum("bi,bi->b", x, x.conj()).real / np.abs(x.real @ probe)
        norms: Stack = np.maximum(quotients, (roots / self.diagonal.real).max(axis=1) ** 2)
        return norms


def _scaled_norms(lower: Stack, scales: Stack) -> Stack:
    """Of the Hermitian matrices that have those lower triangles, with rows and columns scaled."""
    sums = -np.abs(np.diagonal(lower, axis1=1, axis2=2)) * scales
    for left in range(0, lower.shape[1], _STRIP):
        columns = slice(left, left + _STRIP)
        sizes = np.abs(lower[:, left:, columns])
        sums[:, columns] += np.einsum("bij,bi->bj", sizes, scales[:, left:])
        sums[:, left:] += np.einsum("bij,bj->bi", sizes, scales[:, columns])
    norms: Stack = (sums * scales).max(axis=1)
    return norms


def _factor_interleaved(work: Stack) -> None:
    """In place, on (n, n, count). A pivot that is not positive, and all that follows, gets NaN."""
    for k in range(len(work)):
        if k:
            work[k:, k] -= np.einsum("ijb,jb->ib", work[k:, :k], work[k, :k].conj())
        pivot = work[k, k].real
        work[k, k] = root = np.sqrt(np.where(pivot > 0, pivot, np.nan))
        work[k + 1 :, k] /= root
