"""Blocked Cholesky, in place in the upper triangle of a padded working matrix [A | B].

A block of rows is factored left-looking, a band to a launch, and then updates the triangle beyond
it in one large product. It carries B along. Each band also leaves L = U' below the diagonal, so
that no product needs a transpose.

For an inverse, V = inv(U) takes the place of U by back substitution, with true triangular solves.
Then each block of V's columns gives way to its share of -V V'.
That is n³ operations in all.
"""

from itertools import groupby
from operator import itemgetter

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies, forms
from gausskit.linalg.blas.blocks import BlockSteps, in_scratch, scratch_rows
from gausskit.linalg.blas.launching import cpu_vector_reals, groups_for, stack
from gausskit.linalg.blas.trsm import UPPER
from gausskit.linalg.cholesky.layout import KERNELS

WIDEST_BAND = 128
_CPU_SHARE = 1024


class CholeskyBlocks(BlockSteps):
    def __init__(
        self, device: Device, work: Array, flags: Array, *, invert: bool, tensor: bool
    ) -> None:
        count, size, _ = work.shape
        super().__init__(device, work, "cholesky", invert=False, tensor=tensor)
        self._flags, self._band = flags, min(self._sizes["band"], len(self._blocks[0]))
        # Each band's diagonal block, until the others have read what it replaces.
        self._diagonals = device.empty((count, size, self._band), work.dtype)
        self._scratch = (
            device.empty((2, count, scratch_rows(size) * size), work.dtype) if invert else None
        )

    def forward(self) -> None:
        super().forward()
        self._restore_diagonals()
        if self._scratch is not None:
            size = self._work.shape[1]
            width = scratch_rows(size)
            blocks = [range(top, min(top + width, size)) for top in range(0, size, width)]
            for block in reversed(blocks):
                self._invert_rows(block, self._scratch)
            for block in blocks:
                self._add_columns(block, self._scratch)

    def _factor(self, block: range) -> None:
        work = self._work
        for top in block[:: self._band]:
            rows, done = slice(top, min(top + self._band, block.stop)), slice(block.start, top)
            self.products.subtract(work[:, rows, top:], work[:, rows, done], work[:, done, top:])
            self._factor_band(work[:, rows, top:], self._diagonals[:, rows], work.shape[1] - top)

    def _factor_band(self, band: Array, diagonal: Array, square: int) -> None:
        device, sizes, (count, rows, columns) = self._device, self._sizes, band.shape
        if device.limits.cpu_kernels:
            source, group, share = KERNELS / "panel_cpu.cl", 1, _CPU_SHARE
            defines = {"VECTOR_REALS": cpu_vector_reals(device, band.dtype), "SHARE": share}
        else:
            side = sizes["band_side"] if device.limits.max_group >= 256 else 8
            source, group, share = KERNELS / "panel.cl", side * side, sizes["band_columns"]
            defines = {"N": self._band, "SIDE": side, "EXTRA": share // side}
        kernel = device.kernel(source, "factor_band", dtype=band.dtype, group=group, **defines)
        groups = max(groups_for(columns - rows, share), 1), 1, count
        kernel(groups, *stack(band), rows, square, columns, *stack(diagonal), self._flags)

    def _update(self, block: range, later: range, room: Array | None) -> None:
        # Nothing happens on the left, so its room is free for the urgent queue.
        work, top, room = self._work, later.start, room or self._rooms[1]
        rows, done = slice(top, later.stop), slice(block.start, block.stop)
        self.products.subtract_upper(
            work[:, rows, top:], work[:, rows, done], work[:, done, top:], room
        )

    def _take_columns(self, block: range, scratch: Array) -> Array:
        """Move a block's columns, down to the diagonal block's end, and leave zeros."""
        columns = self._work[:, : block.stop, block.start : block.stop]
        taken = in_scratch(scratch, *columns.shape[1:])
        copies.lift(self._device, taken, columns, upper_only=False, reset=False)
        forms.on_device(self._device, columns, taken, forms.NOTHING)
        return taken

    def _invert_rows(self, block: range, scratch: Array) -> None:
        work, top, columns = self._work, block.start, self._take_columns(block, scratch[0])
        rows, size = work[:, top : block.stop], work.shape[1]
        forms.on_device(
            self._device, rows[:, :, top : block.stop], columns[:, top:], forms.IDENTITY
        )
        self.triangles.solve(columns[:, top:], rows[:, :, top:size], UPPER)
        above = work[:, :top, top:size]
        self.products.subtract(above, columns[:, :top], rows[:, :, top:size], self._rooms[0])

    def _add_columns(self, block: range, scratch: Array) -> None:
        columns, bottom = self._take_columns(block, scratch[0]), block.stop
        rows = in_scratch(scratch[1], len(block), bottom)
        forms.on_device(self._device, rows, columns.transpose(0, 2, 1), forms.CONJUGATED)
        self.products.subtract_upper(self._work[:, :bottom, :bottom], columns, rows, self._rooms[0])

    def _restore_diagonals(self) -> None:
        """Copy the bands' diagonal blocks into place: in one launch for each run of equal ones."""
        work, stored, band, blocks = self._work, self._diagonals, self._band, self._blocks
        bands = [(top, min(band, block.stop - top)) for block in blocks for top in block[::band]]
        for rows, run in groupby(bands, key=itemgetter(1)):
            tops = [top for top, _ in run]
            step = tops[1] - tops[0] if tops[1:] else 0
            shape = work.shape[0], len(tops), rows, rows
            views = []
            for corner, across in ((work[:, tops[0] :, tops[0] :], 1), (stored[:, tops[0] :], 0)):
                matrix, pitch, _ = corner.strides
                strides = matrix, step * (pitch + across), pitch, 1
                views.append(Array(corner.buffer, corner.dtype, shape, strides, corner.offset))
            copying.copy(self._device, *views)
