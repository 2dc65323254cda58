"""Blocked elimination, in place in a padded working matrix [A | B].

The forward sweep is a right-looking LU on three levels: leaves that one launch factors, bands that
one launch can solve with, and blocks whose update is a large product. It carries B along.

For an inverse it also turns L into L⁻¹ where L stood, so the identity's zeros cost nothing, and the
backward sweep then divides by U: 2n³ operations in all, with true triangular solves throughout.
"""

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies
from gausskit.linalg.blas.blocks import BlockSteps, in_scratch, scratch_rows
from gausskit.linalg.blas.trsm import UNIT_LOWER, UPPER
from gausskit.linalg.lu.panels import Panels


class Elimination(BlockSteps):
    def __init__(
        self,
        device: Device,
        work: Array,
        pivots: Array,
        flags: Array,
        *,
        invert: bool,
        tensor: int,
    ) -> None:
        super().__init__(device, work, "blocked", invert=invert, tensor=tensor)
        count, size, _ = work.shape
        self.triangles.band = min(self.triangles.band, self._sizes["band"])
        self._pivots = pivots
        self._panels = Panels(device, work, pivots, flags, self.triangles)
        self._scratch = (
            device.empty((count, scratch_rows(size) * size), work.dtype) if invert else None
        )

    def backward(self) -> None:
        """Turn L⁻¹ below and U above the diagonal into U⁻¹L⁻¹, from the bottom up."""
        work, size = self._work, self._work.shape[1]
        step = scratch_rows(size)
        assert self._scratch
        for top in reversed(range(0, size, step)):
            rows = work[:, top : top + step]
            height = rows.shape[1]
            upper = in_scratch(self._scratch, height, size - top)
            copies.lift(self._device, upper, rows[:, :, top:], upper_only=True, reset=True)
            self.products.subtract(rows, upper[:, :, height:], work[:, top + height :])
            self.triangles.solve(upper, rows, UPPER)

    def _factor(self, block: range) -> None:
        work = self._work
        for start in block[:: self.triangles.band]:
            stop = min(start + self.triangles.band, block.stop)
            top = start
            while top < stop:
                bottom = self._panels.factor(top, block, stop)
                self._eliminate_below(range(top, bottom), range(bottom, stop))
                top = bottom
            band = slice(start, stop)
            self.triangles.solve(work[:, band, band], work[:, band, stop : block.stop], UNIT_LOWER)
            self._eliminate_below(range(start, stop), range(stop, block.stop))

    def _update(self, block: range, later: range) -> None:
        work, top, columns = self._work, block.start, later
        self.triangles.swap_and_solve(
            work[:, top:, columns.start : columns.stop],
            work[:, top:, top:],
            self._pivots[:, top : block.stop],
            top,
            solved=range(len(columns)),
        )
        self._eliminate_below(block, columns)

    def _eliminate_below(self, pivots: range, columns: range) -> None:
        work, below = self._work, pivots.stop
        inner, across = slice(pivots.start, below), slice(columns.start, columns.stop)
        self.products.subtract(
            work[:, below:, across], work[:, below:, inner], work[:, inner, across]
        )

    def _update_left(self, block: range) -> None:
        device, work, top, bottom = self._device, self._work, block.start, block.stop
        pivots, panel = self._pivots[:, top:bottom], work[:, top:, top:bottom]
        if self._scratch is None:
            self.triangles.swap_and_solve(work[:, top:, :top], panel, pivots, top)
            return
        # The block's columns become those of the identity, and are eliminated like the rest of L⁻¹.
        factors = in_scratch(self._scratch, *panel.shape[1:])
        copies.lift(device, factors, panel, upper_only=False, reset=True)
        left, height = work[:, top:, :bottom], len(block)
        self.triangles.swap_and_solve(
            left, factors, pivots, top, unswapped=block, solved=range(bottom)
        )
        self.products.subtract(left[:, height:], factors[:, height:], left[:, :height])
        copies.lift(device, panel, factors[:, :height], upper_only=True, reset=False)
