"""Solves with factors that were made earlier."""

from collections.abc import Callable

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies as moves
from gausskit.linalg.blas.gemm import Pacer, Products
from gausskit.linalg.blas.padding import round_up
from gausskit.linalg.blas.trsm import Triangles
from gausskit.linalg.factorisation import Factors


class Substitution:
    """For right-hand sides of one shape. With no pacer, a second call records its launches."""

    def __init__(self, device: Device, factors: Factors, sides: int, pacer: Pacer | None) -> None:
        lu = factors.lu
        count, size = lu.shape[0], round_up(lu.shape[1])
        self._device, self._status, self._sides = device, factors.status, sides
        self._lu = Array(lu.buffer, lu.dtype, (count, size, size), lu.strides, lu.offset)
        self._products = Products(device, lu.dtype)
        self._products.pacer = pacer
        self._triangles = Triangles(device, lu.dtype, self._products)
        self._x = device.empty((count, size, round_up(sides)), lu.dtype)
        self._ignored_flags = device.empty((count,), np.uint32)
        self._position = device.empty((count, size), np.int32)
        moves.find_positions(device, self._position, factors.pivots)
        self._has_run = False
        self._replay: Callable[[], None] | None = None

    def __call__(self, b: Array, out: Array) -> None:
        device = self._device
        if self._has_run and self._replay is None and self._products.pacer is None:
            self._replay = device.record(self._launch)
        moves.load_sides(device, self._x, b, self._ignored_flags, self._position)
        (self._replay or self._launch)()
        moves.store_sides(device, out, self._x, self._status, self._ignored_flags)
        self._has_run = True

    def _launch(self) -> None:
        for upper in (False, True):
            self._triangles.solve_sides(self._lu, self._x, self._sides, upper=upper)
