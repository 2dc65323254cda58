"""LAPACK's QR of each matrix of a stack, in double precision."""

import numpy as np

from gausskit.linalg.blas import host, lapack
from gausskit.linalg.blas.host import Stack

# Columns of workspace for each of a matrix's own: LAPACK's usual block, with some to spare.
_BLOCK = 96


class HostReflections:
    """Of finite matrices that are not wide. ``packed`` and ``tau`` are as geqrf leaves them."""

    def __init__(self, a: Stack) -> None:
        count, _, n = a.shape
        self.packed = host.column_major(a, np.promote_types(a.dtype, np.float64))
        self.tau = np.empty((count, n), self.packed.dtype)
        geqrf, self._ormqr, self._trtrs = lapack.routines(self.packed, "geqrf", "ormqr", "trtrs")
        for index, matrix in enumerate(self.packed):
            self.tau[index] = geqrf(matrix, lwork=_BLOCK * n, overwrite_a=True)[1]

    @property
    def triangles(self) -> Stack:
        return np.triu(self.packed[:, : self.tau.shape[1]])

    def times_q(self, b: Stack, *, adjoint: bool = False) -> Stack:
        trans = "N" if not adjoint else "C" if self.tau.dtype.kind == "c" else "T"
        room, each = _BLOCK * (b.shape[2] + _BLOCK), zip(self.packed, self.tau, b, strict=True)
        return np.stack([self._ormqr("L", trans, *own, room)[0] for own in each]) if b.size else b

    def divide(self, b: Stack, *, adjoint: bool = False) -> Stack:
        """By R. With a zero on its diagonal, the result is rubbish."""
        each = zip(self.packed[:, : self.tau.shape[1]], b, strict=True)
        return np.stack([self._trtrs(*own, trans=2 * adjoint)[0] for own in each]) if b.size else b
