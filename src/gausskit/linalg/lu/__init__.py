"""LU with partial pivoting: on the host, on chip for small matrices, and blocked for large ones."""

from typing import Any

import numpy as np

from gausskit.linalg.factorisation import Factorisation, Method, Operation
from gausskit.linalg.lu.batched import BatchedLU
from gausskit.linalg.lu.blocked import BlockedLU
from gausskit.linalg.lu.host import HostLU
from gausskit.linalg.lu.layout import fits_on_chip
from gausskit.linalg.places import Place
from gausskit.linalg.results import Status


class LU(Method):
    flops = 2 / 3
    reads_triangle = False
    failure = Status.SINGULAR

    @classmethod
    def at(cls, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        if place.device is None:
            return HostLU(place, dtype, n, operation)
        form = BatchedLU if fits_on_chip(place.device, dtype, n) else BlockedLU
        return form(place, dtype, n, operation)
