"""LU on the host: LAPACK for each matrix, or NumPy across an interleaved batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.linalg.blas import host, lapack
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Factorisation, Factors, Goal
from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.results import Status, has_answer

# As in kernels/status.cl. docs/accuracy.md has the reasons.
_GROWTH_LIMIT = 16
_ALWAYS_STABLE_ORDER = 8
# A subnormal pivot has no reciprocal, so it and its column are first lifted by this.
_LIFT = 2.0**60


class HostLU(Factorisation):
    def factor(self, a: Stack, progress: Progress | None, *, estimate: bool = True) -> _HostFactors:
        kind = _Interleaved if host.interleaves(len(a), self.n) else _Looped
        with np.errstate(all="ignore"):
            return kind(self.place, a, estimate)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        copies = 2 if host.interleaves(count, self.n) else 1
        return copies * count * self.n**2 * host.inner_type(self.dtype, self.n).itemsize

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        return goal == "invert"

    def solve(self, goal: Goal, operands: Sequence[Stack], out: Stack, report: Report) -> None:
        (a,) = operands
        host.invert(self.factor(a, None, estimate=False), out.reshape(a.shape), report)


class _HostFactors(Factors):
    """``lu`` is (count, n, n), however it lies in memory, and ``swaps`` is LAPACK's record."""

    lu: Stack
    swaps: Stack
    norm: Stack

    def __init__(self, place: Place, a: Stack, estimate: bool) -> None:
        super().__init__(place, len(a), a.dtype)
        n, status = a.shape[-1], self.status
        self._eliminate(a, host.inner_type(a.dtype, n))
        status[:] = Status.SINGULAR * (self._diagonal() == 0).any(axis=1)
        if n > _ALWAYS_STABLE_ORDER:
            status[self._peaks() / _GROWTH_LIMIT > self.norm] = Status.UNSTABLE
        # Finite entries may have a norm that is not.
        for index in np.flatnonzero(~np.isfinite(self.norm)):
            if not np.isfinite(a[index]).all():
                status[index] = Status.NOT_FINITE
        self.rcond[:] = self._estimate() if estimate else 1
        host.grade(status, self.rcond)

    def pivots(self) -> Pivots:
        swapped = np.count_nonzero(self.swaps != np.arange(self.swaps.shape[1]), axis=1)
        return Pivots(self._diagonal(), 1 - 2 * (swapped % 2))

    def invert(self, out: Stack) -> Stack:
        """May use up the factors. Returns the inverses' norms."""
        raise NotImplementedError

    def _diagonal(self) -> Stack:
        return np.diagonal(self.lu, axis1=1, axis2=2)

    def _peaks(self) -> Stack:
        """The largest part of any entry of each U, with NaN as infinity."""
        peaks, width = np.zeros(len(self.lu)), 1 if isinstance(self, _Interleaved) else 64
        for left in range(0, self.lu.shape[1], width):
            columns = self.lu[:, : left + width, left : left + width]
            for block in (columns[:, :left], np.triu(columns[:, left:])):
                for part in (block.real, block.imag)[: 1 + (block.dtype.kind == "c")]:
                    ends = part.max(axis=(1, 2), initial=0), -part.min(axis=(1, 2), initial=0)
                    peaks = np.maximum(peaks, np.maximum(*ends))
        return np.where(np.isnan(peaks), np.inf, peaks)

    def _eliminate(self, a: Stack, dtype: np.dtype[Any]) -> None:
        raise NotImplementedError

    def _estimate(self) -> Stack:
        raise NotImplementedError


class _Looped(_HostFactors):
    def solve(self, b: Stack, out: Stack, *, adjoint: bool = False) -> None:
        (getrs,), x = lapack.routines(self.lu, "getrs"), out.reshape(b.shape)
        with np.errstate(all="ignore"):
            for index in np.flatnonzero(has_answer(self.status)):
                # SciPy renumbers the swaps in place while it solves, which other threads would see.
                x[index] = getrs(self.lu[index], self.swaps[index].copy(), b[index], 2 * adjoint)[0]

    def invert(self, out: Stack) -> Stack:
        lange, getri, getri_lwork = lapack.routines(self.lu, "lange", "getri", "getri_lwork")
        workspace, norms = int(getri_lwork(out.shape[-1])[0].real), np.ones(len(out))
        for index in np.flatnonzero(has_answer(self.status)):
            getri(self.lu[index], self.swaps[index], workspace, overwrite_lu=True)
            norms[index] = lange("1", self.lu[index])
        host.copy_in_strips(out.transpose(0, 2, 1), self.lu.transpose(0, 2, 1))
        if out.shape[-1] <= host.SMALL:
            out += 0  # getri leaves negative zeros, and a small inverse is often printed.
        return np.where(norms <= np.finfo(out.dtype).max, norms, np.inf)

    def _eliminate(self, a: Stack, dtype: np.dtype[Any]) -> None:
        self.lu = lu = host.column_major(a, dtype)
        self.swaps, self.norm = np.zeros(a.shape[:2], np.int32), np.empty(len(a))
        lange, getrf = lapack.routines(lu, "lange", "getrf")
        for index, matrix in enumerate(lu):
            self.norm[index] = norm = lange("1", matrix)
            if norm < np.inf or np.isfinite(matrix).all():
                self.swaps[index] = getrf(matrix, overwrite_a=True)[1]
        # OpenBLAS leaves the column of a subnormal pivot undivided.
        sizes = np.abs(self._diagonal())
        wrong = ((sizes > 0) & (sizes < np.finfo(dtype).tiny)).any(axis=1) & (self.norm < np.inf)
        if wrong.any():
            again = np.array(a[wrong].transpose(1, 2, 0), dtype, order="C")
            self.swaps[wrong] = _eliminate_interleaved(again).T
            lu[wrong] = again.transpose(2, 0, 1)

    def _estimate(self) -> Stack:
        (gecon,), rcond = lapack.routines(self.lu, "gecon"), np.zeros(len(self.lu))
        for index in np.flatnonzero(has_answer(self.status) & (self.norm < np.inf)):
            rcond[index] = gecon(self.lu[index], self.norm[index])[0]
        return rcond


class _Interleaved(_HostFactors):
    def solve(self, b: Stack, out: Stack, *, adjoint: bool = False) -> None:
        count, n, k = b.shape
        rows, out = self._order + n * np.arange(count), out.reshape(count * n, k)
        with np.errstate(all="ignore"):
            if adjoint:
                x = np.array(b.transpose(1, 2, 0).conj(), self._work.dtype, order="C")
                out[rows] = self._divide_transposed(x).transpose(0, 2, 1).conj()
            else:
                x = b.reshape(count * n, k).take(rows, axis=0).transpose(0, 2, 1)
                out.reshape(b.shape)[...] = self._divide(x).transpose(2, 0, 1)

    def invert(self, out: Stack) -> Stack:
        inverse = self._divide(self._order[:, None] == np.arange(len(self._order))[:, None])
        out[...] = inverse.transpose(2, 0, 1)
        norms = host.interleaved_norms(inverse)
        return np.where(norms <= np.finfo(out.dtype).max, norms, np.inf)

    def _eliminate(self, a: Stack, dtype: np.dtype[Any]) -> None:
        count, n, _ = a.shape
        # A last column carries each row's number through the swaps.
        work = np.empty((n, n + 1, count), dtype)
        work[:, :n], work[:, n] = a.transpose(1, 2, 0), np.arange(n)[:, None]
        self.norm = host.interleaved_norms(work[:, :n])
        self.swaps = _eliminate_interleaved(work).T
        self._work, self._order = work[:, :n], work[:, n].real.astype(np.intp)
        self.lu = self._work.transpose(2, 0, 1)

    def _estimate(self) -> Stack:
        n, diagonal = len(self._work), np.abs(self._diagonal().T)
        rcond = host.estimate_rcond(self.norm, n, self._divide, self._divide_transposed)
        # Against an unlucky probe, as in job.cl.
        bound = (diagonal * np.arange(n, 0, -1)[:, None]).min(axis=0) / self.norm
        return np.where(bound < rcond, bound, rcond)

    def _divide(self, x: Stack) -> Stack:
        x = np.ascontiguousarray(x, self._work.dtype)
        host.substitute(self._work, x, lower=True, unit=True)
        host.substitute(self._work, x, lower=False, unit=False)
        return x

    def _divide_transposed(self, x: Stack) -> Stack:
        host.substitute(self._work.swapaxes(0, 1), x, lower=True, unit=False)
        host.substitute(self._work.swapaxes(0, 1), x, lower=False, unit=True)
        return x


def _eliminate_interleaved(work: Stack) -> Stack:
    """Crout's method in place, on (n, columns, count). Returns the swaps, (n, count)."""
    n, columns, count = work.shape
    flat, first_row = work.reshape(-1), np.arange(columns * count).reshape(columns, count)
    swaps = np.full((n, count), n - 1)
    countdown = np.arange(n, dtype=np.min_scalar_type(n))[::-1, None]
    for k in range(n):
        if k:
            work[k:, k] -= np.einsum("ijb,jb->ib", work[k:, :k], work[:k, k])
        if k == n - 1:
            break
        # An argmax along the first axis would take longer than all the rest.
        sizes = np.abs(work[k:, k])
        largest = sizes.max(axis=0)
        swaps[k] -= ((sizes == largest) * countdown[k:]).max(axis=0)
        chosen = first_row + swaps[k] * (columns * count)
        pivot_row = flat.take(chosen)
        flat[chosen] = work[k]
        work[k] = pivot_row
        if k:
            work[k, k + 1 : n] -= np.einsum("jb,jcb->cb", work[k, :k], work[:k, k + 1 : n])
        pivot = work[k, k]
        if not largest.min() >= np.finfo(work.dtype).tiny:
            lift = np.where(largest < np.finfo(work.dtype).tiny, _LIFT, 1)
            pivot = np.where(largest == 0, 1, pivot * lift)
            work[k + 1 :, k] *= lift
        work[k + 1 :, k] /= pivot
    return swaps
