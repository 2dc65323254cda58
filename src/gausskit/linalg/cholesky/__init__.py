"""Cholesky's factorisation, and solves with the caller's triangles, which share its kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.linalg.cholesky.batched import BatchedCholesky, BatchedTriangle
from gausskit.linalg.cholesky.blocked import BlockedCholesky
from gausskit.linalg.cholesky.host import HostCholesky, HostTriangle
from gausskit.linalg.cholesky.layout import fits_on_chip
from gausskit.linalg.cholesky.triangles import BlockedTriangle
from gausskit.linalg.factorisation import Factorisation, Method, Operation
from gausskit.linalg.places import Place
from gausskit.linalg.results import Status


class Cholesky(Method):
    """Reads one triangle. Its verdict is that of the matrix scaled to a unit diagonal."""

    flops = 1 / 3
    reads_triangle = True
    failure = Status.NOT_POSITIVE_DEFINITE
    _forms: Sequence[type[Factorisation]] = HostCholesky, BatchedCholesky, BlockedCholesky

    @classmethod
    def at(cls, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        on_host, on_chip, blocked = cls._forms
        if place.device is None:
            return on_host(place, dtype, n, operation)
        form = on_chip if fits_on_chip(place.device, dtype, n) else blocked
        return form(place, dtype, n, operation)


class Triangular(Cholesky):
    """A triangle, which with a Hermitian structure stands for its product with its adjoint.

    Substitution is backward stable whatever the condition number, which is not estimated.
    """

    flops = 0
    failure = Status.SINGULAR
    _forms = HostTriangle, BatchedTriangle, BlockedTriangle
