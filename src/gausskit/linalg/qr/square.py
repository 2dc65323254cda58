"""Householder QR on the host. Nothing grows in it, so it takes the matrices that LU cannot."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from gausskit.linalg.blas import host, lapack
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Operation
from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Status

# Columns of workspace for each of a matrix's own: LAPACK's usual block, with some to spare.
_BLOCK = 96


class QR(Factorisation):
    flops: ClassVar[float] = 4 / 3
    reads_triangle: ClassVar[bool] = False
    failure: ClassVar[Status] = Status.SINGULAR

    @classmethod
    def at(cls, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        return QR(place, dtype, n, operation)

    def factor(self, a: Stack, progress: Progress | None, *, estimate: bool = True) -> Factors:
        with np.errstate(all="ignore"):
            return _Reflections(self.place, a, estimate)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        return count * self.n * (self.n + 2 * sides) * np.promote_types(self.dtype, float).itemsize


class _Reflections(Factors):
    """Of finite matrices, in double precision, as geqrf leaves them."""

    def __init__(self, place: Place, a: Stack, estimate: bool) -> None:
        super().__init__(place, len(a), a.dtype)
        n = a.shape[-1]
        self._qr = host.column_major(a, np.promote_types(a.dtype, np.float64))
        self._tau = np.empty(a.shape[:2], self._qr.dtype)
        lange, geqrf, self._ormqr, self._trtrs = lapack.routines(
            self._qr, "lange", "geqrf", "ormqr", "trtrs"
        )
        norm = np.array([lange("1", matrix) for matrix in self._qr])
        for index, matrix in enumerate(self._qr):
            self._tau[index] = geqrf(matrix, lwork=_BLOCK * n, overwrite_a=True)[1]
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
        signs = np.where(self._tau == 0, 1, -(np.sign(self._tau) ** 2))
        return Pivots(np.diagonal(self._qr, axis1=1, axis2=2), signs.prod(axis=1))

    def _divide(self, b: Stack) -> Stack:
        """``b`` is (n, k, count)."""
        adjoint = "C" if self.dtype.kind == "c" else "T"
        solved = [
            self._trtrs(qr, self._reflect(index, adjoint, b[..., index]))[0]
            for index, qr in enumerate(self._qr)
        ]
        return np.stack(solved, axis=-1)

    def _divide_transposed(self, b: Stack) -> Stack:
        solved = [
            self._reflect(index, "N", self._trtrs(qr, b[..., index].conj(), trans=2)[0])
            for index, qr in enumerate(self._qr)
        ]
        return np.stack(solved, axis=-1).conj()

    def _reflect(self, index: int, trans: str, b: Stack) -> Stack:
        workspace = _BLOCK * (b.shape[1] + _BLOCK)
        reflected: Stack = self._ormqr("L", trans, self._qr[index], self._tau[index], b, workspace)[
            0
        ]
        return reflected
