"""Solves with padded triangles that were made earlier."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies, forms, stacks
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.blas.launching import round_up
from gausskit.linalg.blas.recording import Recording
from gausskit.linalg.blas.trsm import MOST_SWEPT_SIDES, Triangle, Triangles

_LARGEST_KEPT_BYTES = 1 << 24


def needs_adjoint(steps: Sequence[Triangle], sides: int) -> bool:
    """Products take no adjoints, so those are copied out for them."""
    return sides > MOST_SWEPT_SIDES and any(step.is_adjoint for step in steps)


class Divisions:
    """Divides the first ``sides`` columns of a padded array by each triangle in turn."""

    def __init__(
        self, device: Device, triangles: Triangles, lu: Array, steps: Sequence[Triangle], sides: int
    ) -> None:
        self._device, self._triangles, self._sides = device, triangles, sides
        self._lu, self._steps = lu, steps
        self._adjoint = device.empty(lu.shape, lu.dtype) if needs_adjoint(steps, sides) else None

    def __call__(self, x: Array) -> None:
        if self._adjoint:
            origin = self._lu.transpose(0, 2, 1)
            forms.on_device(self._device, self._adjoint, origin, forms.CONJUGATED)
        for step in self._steps if self._sides else ():
            lu = self._lu
            if step.is_adjoint and self._adjoint:
                lu, step = self._adjoint, Triangle(not step.is_upper, step.is_unit)
            self._triangles.solve_sides(lu, x, self._sides, step)


class Substitution:
    """Swaps rows by LAPACK's record, if there is one, and divides by each triangle in turn."""

    def __init__(
        self, device: Device, lu: Array, steps: Sequence[Triangle], swaps: Array | None = None
    ) -> None:
        self._device, self._lu, self._steps, self._swaps = device, lu, steps, swaps
        # The latest one alone, by its number of right-hand sides and its direction.
        self._kept: dict[tuple[int, bool], _Sides] = {}

    def __call__(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        device, (count, size, _), sides = self._device, self._lu.shape, b.shape[2]
        out = out.reshape(*b.shape)
        if (sides, adjoint) in self._kept:
            self._kept[sides, adjoint].solve(b, out)
            return
        steps = [step.adjoint() for step in self._steps[::-1]] if adjoint else self._steps
        each = size * (round_up(sides) + size * needs_adjoint(steps, sides)) * b.dtype.itemsize
        at_once = stacks.at_once(device, each)
        for start in range(0, count, at_once):
            part = slice(start, start + at_once)
            swaps = self._swaps and self._swaps[part]
            workspace = _Sides(device, self._lu[part], steps, swaps, sides, adjoint)
            workspace.solve(b[part], out[part])
        # The workspace stays with the factors, so it must be small, and small beside them.
        if (
            at_once >= count
            and count * each <= _LARGEST_KEPT_BYTES
            and 4 * each <= size * size * b.dtype.itemsize
        ):
            self._kept = {(sides, adjoint): workspace}


class _Sides:
    def __init__(
        self,
        device: Device,
        lu: Array,
        steps: Sequence[Triangle],
        swaps: Array | None,
        sides: int,
        swaps_last: bool,
    ) -> None:
        count, size, _ = lu.shape
        self._device, self._swaps_last = device, swaps_last
        products = Products(device, lu.dtype)
        self._divide = Divisions(device, Triangles(device, lu.dtype, products), lu, steps, sides)
        self._recording = Recording(device, products, count * size**2 * sides * len(steps) / 2)
        self._x = device.empty((count, size, round_up(sides)), lu.dtype)
        self._position = swaps and device.empty((count, size), np.int32)
        if swaps and self._position:
            copies.find_positions(device, self._position, swaps)

    def solve(self, b: Array, out: Array) -> None:
        device, (_, n, sides) = self._device, b.shape
        copies.load_sides(device, self._x, b, None if self._swaps_last else self._position)
        self._recording.run(partial(self._divide, self._x), None)
        if self._swaps_last and self._position:
            copies.store_sides(device, out, self._x, self._position)
        else:
            copying.copy(device, out, self._x[:, :n, :sides])
