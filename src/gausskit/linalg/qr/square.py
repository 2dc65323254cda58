"""Householder QR on the host. Nothing grows in it, so it takes the matrices that LU cannot."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from gausskit.linalg.blas import host
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Operation
from gausskit.linalg.places import Place
from gausskit.linalg.qr.geqrf import HostReflections
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Status


class QR(Factorisation):
    flops: ClassVar[float] = 4 / 3
    reads_triangle: ClassVar[bool] = False
    failure: ClassVar[Status] = Status.SINGULAR

    @classmethod
    def at(cls, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        return QR(place, dtype, n, operation)

    def factor(self, a: Stack, progress: Progress | None, *, estimate: bool = True) -> Factors:
        with np.errstate(all="ignore"):
            return _SquareFactors(self.place, a, estimate)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        return count * self.n * (self.n + 2 * sides) * np.promote_types(self.dtype, float).itemsize


class _SquareFactors(Factors):
    """Of finite matrices, in double precision."""

    def __init__(self, place: Place, a: Stack, estimate: bool) -> None:
        super().__init__(place, len(a), a.dtype)
        n = a.shape[-1]
        self._factors = HostReflections(a)
        norm = np.array([np.abs(matrix).sum(axis=0, dtype=float).max() for matrix in a])
        self.status[:] = Status.SINGULAR * (self.pivots()[0] == 0).any(axis=1)
        self.rcond[:] = 1
        if estimate:
            self.rcond[:] = host.estimate_rcond(norm, n, self._divide, self._divide_transposed)
        host.grade(self.status, self.rcond)

    def solve(self, b: Stack, out: Stack, *, adjoint: bool = False) -> None:
        b = b.transpose(1, 2, 0)
        with np.errstate(all="ignore"):
            x = self._divide_transposed(b.conj()).conj() if adjoint else self._divide(b)
            out.reshape(-1, *b.shape[:2])[...] = x.transpose(2, 0, 1)

    def pivots(self) -> Pivots:
        # A reflection's determinant is -τ / conj(τ), unless it is the identity.
        tau, r = self._factors.tau, self._factors.packed
        signs = np.where(tau == 0, 1, -(np.sign(tau) ** 2))
        return Pivots(np.diagonal(r, axis1=1, axis2=2), signs.prod(axis=1))

    def _divide(self, b: Stack) -> Stack:
        """``b`` is (n, k, count)."""
        reflected = self._factors.times_q(b.transpose(2, 0, 1), adjoint=True)
        return self._factors.divide(reflected).transpose(1, 2, 0)

    def _divide_transposed(self, b: Stack) -> Stack:
        divided = self._factors.divide(b.transpose(2, 0, 1).conj(), adjoint=True)
        return self._factors.times_q(divided).transpose(1, 2, 0).conj()
