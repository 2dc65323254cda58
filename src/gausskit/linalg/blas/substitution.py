"""Solves with padded factors that were made earlier."""

import numpy as np

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies, stacks
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.blas.launching import round_up
from gausskit.linalg.blas.recording import Recording
from gausskit.linalg.blas.trsm import Triangles

_LARGEST_KEPT_BYTES = 1 << 24


class Substitution:
    """``lu`` holds both triangles, and ``swaps`` is LAPACK's record."""

    def __init__(self, device: Device, lu: Array, swaps: Array) -> None:
        self._device, self._lu, self._swaps = device, lu, swaps
        # The latest one alone, by its number of right-hand sides.
        self._kept: dict[int, _Sides] = {}

    def __call__(self, b: Array, out: Array) -> None:
        device, (count, size, _), sides = self._device, self._lu.shape, b.shape[2]
        if sides in self._kept:
            self._kept[sides].solve(b, out)
            return
        each = size * round_up(sides) * b.dtype.itemsize
        step = stacks.at_once(device, each)
        for start in range(0, count, step):
            part = slice(start, start + step)
            workspace = _Sides(device, self._lu[part], self._swaps[part], sides)
            workspace.solve(b[part], out[part])
        # The workspace stays with the factors, so it must be small, and small beside them.
        if step >= count and count * each <= _LARGEST_KEPT_BYTES and 4 * round_up(sides) <= size:
            self._kept = {sides: workspace}


class _Sides:
    def __init__(self, device: Device, lu: Array, swaps: Array, sides: int) -> None:
        count, size, _ = lu.shape
        self._device, self._lu, self._sides = device, lu, sides
        products = Products(device, lu.dtype)
        self._triangles = Triangles(device, lu.dtype, products)
        self._recording = Recording(device, products, count * size * size * sides)
        self._x = device.empty((count, size, round_up(sides)), lu.dtype)
        self._position = device.empty((count, size), np.int32)
        copies.find_positions(device, self._position, swaps)

    def solve(self, b: Array, out: Array) -> None:
        copies.load_sides(self._device, self._x, b, self._position)
        self._recording.run(self._launch, None)
        copying.copy(self._device, out, self._x[:, : b.shape[1], : self._sides])

    def _launch(self) -> None:
        for upper in (False, True):
            self._triangles.solve_sides(self._lu, self._x, self._sides, upper=upper)
