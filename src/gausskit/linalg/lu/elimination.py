"""Blocked elimination, in place in a padded working matrix [A | B].

The forward sweep is a right-looking LU on three levels: leaves that one launch factors, bands that
one launch can solve with, and blocks whose update is a large product. It carries B along.

For an inverse it also turns L into L⁻¹ where L stood, so the identity's zeros cost nothing, and the
backward sweep then divides by U: 2n³ operations in all, with true triangular solves throughout.

With look-ahead three queues run at once. The urgent one factors the next block, the session's
updates the columns right of it, and a third works on the finished columns to the left.
"""

from typing import Any

from gausskit.device.array import Array
from gausskit.device.contract import URGENT_LANE, Device
from gausskit.linalg.blas import copies
from gausskit.linalg.blas.gemm import TENSOR_DEPTH, Products
from gausskit.linalg.blas.launching import UNIT
from gausskit.linalg.blas.trsm import Triangles
from gausskit.linalg.lu.panels import Panels

_LEFT_LANE = URGENT_LANE + 1
_TALLEST_BACKWARD_STEP = 1024


def scratch_rows(size: int) -> int:
    """Rows of scratch for an inverse: a twelfth of a large matrix keeps it all within 2.2 n²."""
    rows = min(size // 12, _TALLEST_BACKWARD_STEP)
    return max(rows - rows % (128 if rows >= 128 else UNIT), 2 * UNIT)


def tensor_room(count: int, size: int, columns: int) -> tuple[int, int]:
    """The shape of the scratch for split operands: a row for each queue with large products."""
    return 2, count * (size + columns) * 3 * TENSOR_DEPTH


class Elimination:
    def __init__(
        self,
        device: Device,
        work: Array,
        pivots: Array,
        flags: Array,
        *,
        invert: bool,
        tensor: bool,
    ) -> None:
        count, size, columns = work.shape
        self._device = device
        self._work = work
        self._pivots = pivots
        self.products = Products(device, work.dtype)
        self.triangles = Triangles(device, work.dtype, self.products)
        self._panels = Panels(device, work, pivots, flags, self.triangles)
        sizes = device.tuning("blocked", work.dtype)
        block = min(sizes["block"], max(size // sizes["block_fraction"], sizes["least_block"]))
        block = max(block - block % (128 if block >= 128 else UNIT), UNIT)
        self._scratch = None
        if invert:
            block = min(block, scratch_rows(size))
            self._scratch = device.empty((count, scratch_rows(size) * size), work.dtype)
        self._blocks = [range(top, min(top + block, size)) for top in range(0, size, block)]
        # A batch fills the device without it.
        self._looks_ahead = sizes["look_ahead"] and 4 * count < device.limits.compute_units + 4
        self._rooms: Any = [None, None]
        if tensor:
            self._rooms = device.empty(tensor_room(count, size, columns), work.dtype)

    def forward(self) -> None:
        if self._looks_ahead:
            self._forward_looking_ahead()
            return
        for block in self._blocks:
            self._factor(block)
            self._update(block, range(block.stop, self._work.shape[2]), self._rooms[0])
            self._update_left(block)

    def backward(self) -> None:
        """Turn L⁻¹ below and U above the diagonal into U⁻¹L⁻¹, from the bottom up."""
        work, size = self._work, self._work.shape[1]
        step = scratch_rows(size)
        for top in reversed(range(0, size, step)):
            rows = work[:, top : top + step]
            height = rows.shape[1]
            upper = self._in_scratch(height, size - top)
            copies.lift(self._device, upper, rows[:, :, top:], upper_only=True, reset=True)
            self.products.subtract(
                rows, upper[:, :, height:], work[:, top + height :], self._rooms[0]
            )
            self.triangles.solve(upper, rows, upper=True)

    def _forward_looking_ahead(self) -> None:
        device, (_, size, columns) = self._device, self._work.shape
        updated = device.mark()
        with device.lane(URGENT_LANE):
            device.wait(updated)
            self._factor(self._blocks[0])
        for block, following in zip(
            self._blocks, [*self._blocks[1:], range(size, size)], strict=True
        ):
            with device.lane(URGENT_LANE):
                factored = device.mark()
                device.wait(updated)
                self._update(block, following, None)
                passed_on = device.mark()
                self._factor(following)
            device.wait(factored)
            self._update(block, range(following.stop, columns), self._rooms[0])
            updated = device.mark()
            # The left side overwrites the L that both other queues have been reading.
            with device.lane(_LEFT_LANE):
                device.wait(passed_on)
                device.wait(updated)
                self._update_left(block)
                finished = device.mark()
        device.wait(finished)

    def _factor(self, block: range) -> None:
        work = self._work
        for start in block[:: self.triangles.band]:
            stop = min(start + self.triangles.band, block.stop)
            top = start
            while top < stop:
                bottom = self._panels.factor(top, block, stop)
                self._eliminate_below(range(top, bottom), range(bottom, stop), None)
                top = bottom
            band = slice(start, stop)
            self.triangles.solve(work[:, band, band], work[:, band, stop : block.stop], upper=False)
            self._eliminate_below(range(start, stop), range(stop, block.stop), None)

    def _update(self, block: range, columns: range, room: Array | None) -> None:
        """Bring some columns to the right of a factored block up to date with it."""
        work, top = self._work, block.start
        self.triangles.swap_and_solve(
            work[:, top:, columns.start : columns.stop],
            work[:, top:, top:],
            self._pivots[:, top : block.stop],
            top,
            solved=range(len(columns)),
        )
        self._eliminate_below(block, columns, room)

    def _eliminate_below(self, pivots: range, columns: range, room: Array | None) -> None:
        work, below = self._work, pivots.stop
        inner, across = slice(pivots.start, below), slice(columns.start, columns.stop)
        self.products.subtract(
            work[:, below:, across], work[:, below:, inner], work[:, inner, across], room
        )

    def _update_left(self, block: range) -> None:
        device, work, top, bottom = self._device, self._work, block.start, block.stop
        pivots, panel = self._pivots[:, top:bottom], work[:, top:, top:bottom]
        if self._scratch is None:
            self.triangles.swap_and_solve(work[:, top:, :top], panel, pivots, top)
            return
        # The block's columns become those of the identity, and are eliminated like the rest of L⁻¹.
        factors = self._in_scratch(*panel.shape[1:])
        copies.lift(device, factors, panel, upper_only=False, reset=True)
        left, height = work[:, top:, :bottom], len(block)
        self.triangles.swap_and_solve(
            left, factors, pivots, top, unswapped=block, solved=range(bottom)
        )
        self.products.subtract(
            left[:, height:], factors[:, height:], left[:, :height], self._rooms[1]
        )
        copies.lift(device, panel, factors[:, :height], upper_only=True, reset=False)

    def _in_scratch(self, rows: int, columns: int) -> Array:
        scratch = self._scratch
        assert scratch is not None
        shape, strides = (scratch.shape[0], rows, columns), (scratch.strides[0], columns, 1)
        return Array(scratch.buffer, scratch.dtype, shape, strides)
