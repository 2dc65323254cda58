"""Row swaps and triangular solves."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.blas.launching import (
    KERNELS,
    UNIT,
    cpu_vector_reals,
    fills,
    groups_for,
    power_of_two_within,
    round_up,
    stack,
)

_BAND_SOURCES = KERNELS / "trsm.cl", KERNELS / "trsm_cpu.cl"
_SWEEP_SOURCES = KERNELS / "trsv.cl", KERNELS / "trsv_cpu.cl"

# With more right-hand sides than this, products beat sweeps.
MOST_SWEPT_SIDES = 16
# LU's probes and one more.
_MOST_SIDES_AT_ONCE = 5


class Triangle(NamedTuple):
    """One triangle of a stored matrix, or its adjoint."""

    is_upper: bool
    is_unit: bool = False
    is_adjoint: bool = False

    def adjoint(self) -> "Triangle":
        return self._replace(is_adjoint=not self.is_adjoint)


LOWER, UNIT_LOWER, UPPER = Triangle(False), Triangle(False, True), Triangle(True)


class Triangles:
    def __init__(self, device: Device, dtype: np.dtype[Any], products: Products) -> None:
        self._device = device
        self._dtype = dtype
        self._products = products
        sizes = device.tuning("blocked", dtype)
        most = power_of_two_within(device.limits.max_group)
        self._on_cpu = device.limits.cpu_kernels
        self._sweep_group = min(sizes["sweep_group"], most)
        self._sweep_sides = sizes["sweep_sides"]
        # A relay's groups wait for each other, so it pays only while most of them fit on the card.
        can_relay = device.limits.shuffles and self._sweep_sides == 1
        self._most_relayed = can_relay * sizes["relayed_groups"] * device.limits.compute_units
        self._chains: dict[tuple[int, int], Array] = {}
        self.band = UNIT if self._on_cpu else min(sizes["band"], most // 2)

    def swap_and_solve(
        self,
        x: Array,
        triangle: Array,
        pivots: Array,
        top: int,
        *,
        unswapped: range = range(0),
        solved: range = range(0),
    ) -> None:
        """Apply ``pivots`` to ``x``, whose first row is row ``top``, then divide by unit lower L.

        The columns in ``unswapped`` get no swaps, and only those in ``solved`` are divided.
        """
        rows = pivots.shape[1]
        if rows <= self.band:
            self._launch(x, triangle, rows, pivots, top, unswapped, UNIT_LOWER, solved)
            return
        for first in range(0, rows, self.band):
            part = pivots[:, first : first + self.band]
            below = x[:, first:]
            self._launch(
                below, triangle, part.shape[1], part, top + first, unswapped, UNIT_LOWER, range(0)
            )
        self.solve(triangle, x[:, :rows, solved.start : solved.stop], UNIT_LOWER)

    def solve(self, triangle: Array, x: Array, which: Triangle) -> None:
        """Divide ``x`` by a triangle that is no adjoint, halving it down to one band."""
        _, rows, columns = x.shape
        if rows <= self.band or not columns:
            everything = range(columns)
            self._launch(x, triangle, rows, x, 0, everything, which, everything)
            return
        cut = round_up(rows // 2, self.band)
        first, second = slice(cut), slice(cut, rows)
        if which.is_upper:
            first, second = second, first
        self.solve(triangle[:, first, first], x[:, first], which)
        self._products.subtract(x[:, second], triangle[:, second, first], x[:, first])
        self.solve(triangle[:, second, second], x[:, second], which)

    def solve_sides(self, lu: Array, x: Array, sides: int, which: Triangle) -> None:
        """``solve`` with a whole factor, for the first ``sides`` columns of a padded ``x``."""
        if sides <= MOST_SWEPT_SIDES:
            self.sweep(lu, x, sides, which)
        else:
            self.solve(lu, x, which)

    def sweep(self, lu: Array, x: Array, sides: int, which: Triangle) -> None:
        count, size, _ = x.shape
        step = size if self._on_cpu else self._sweep_group
        each = self._sweep_sides
        relayed = size > step and groups_for(size, step) * sides * count <= self._most_relayed
        if self._most_relayed and not relayed and fills(self._device, count):
            # With groups to spare, each reads the triangle once for several sides.
            each = sides if sides <= _MOST_SIDES_AT_ONCE else 4
        kernel = self._kernel(
            _SWEEP_SOURCES, "sweep", self._sweep_group, SIDES=each, RELAYED=relayed
        )
        chains = [self._chains_for(count * sides, size)] if relayed else []
        for start in range(0, size, size if relayed else step):
            groups = groups_for(size - start, step), groups_for(sides, each), count
            kernel(groups, *stack(x), *stack(lu), size, *which, start, *chains)

    def _chains_for(self, count: int, size: int) -> Array:
        """relay.cl's memory. A plan's first run, which is never recorded, allocates it."""
        if (count, size) not in self._chains:
            chains = self._device.empty((count, 1 + size * self._dtype.itemsize // 4), np.uint64)
            self._device.zero(chains)
            self._chains[count, size] = chains
        return self._chains[count, size]

    def _launch(
        self,
        x: Array,
        triangle: Array,
        rows: int,
        pivots: Array,
        top: int,
        unswapped: range,
        which: Triangle,
        solved: range,
    ) -> None:
        count, _, columns = x.shape
        if len(unswapped) == columns and not solved:
            return
        height = UNIT if rows <= UNIT else self.band
        self._kernel(_BAND_SOURCES, "substitute", 2 * height, HEIGHT=height)(
            (groups_for(columns, UNIT), 1, count),
            *(*stack(x), rows, columns),
            *(pivots, pivots.strides[0], top, unswapped.start, unswapped.stop),
            *(*stack(triangle), *which[:2], solved.start, solved.stop),
        )

    def _kernel(self, sources: tuple[Path, Path], name: str, group: int, **defines: Any) -> Kernel:
        if self._on_cpu:
            group, defines["VECTOR_REALS"] = 1, cpu_vector_reals(self._device, self._dtype)
        source = sources[self._on_cpu]
        return self._device.kernel(source, name, dtype=self._dtype, group=group, **defines)
