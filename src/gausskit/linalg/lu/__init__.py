"""LU with partial pivoting: on the host, on chip for small matrices, and blocked for large ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gausskit.linalg.factorisation import Factorisation, Method
from gausskit.linalg.lu.batched import BatchedLU
from gausskit.linalg.lu.blocked import BlockedLU
from gausskit.linalg.lu.host import HostLU
from gausskit.linalg.lu.layout import fits_on_chip
from gausskit.linalg.places import OnDevice, Place


@dataclass(frozen=True)
class LU(Method):
    flops = 2 / 3

    def at(self, place: Place, dtype: np.dtype[Any], n: int, *, tensor: bool) -> Factorisation:
        if not isinstance(place, OnDevice):
            return HostLU(place, dtype, n)
        if fits_on_chip(place.device, dtype, n):
            return BatchedLU(place, dtype, n)
        return BlockedLU(place, dtype, n, tensor)
