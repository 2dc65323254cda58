"""Blocked Cholesky, in place in the upper triangle of a padded working matrix [A | B].

A block of rows is factored left-looking, a band or a chain of bands to a launch, and then updates
the triangle beyond it in one large product. A tall block does the same with its halves. It carries
B along. Each band also leaves L = U' below the diagonal, so that no product needs a transpose.

For an inverse, V = inv(U) takes the place of U by back substitution, with true triangular solves.
Then each block of V's columns gives way to its share of -V V'.
That is n³ operations in all.
"""

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies, forms
from gausskit.linalg.blas.blocks import BlockSteps, in_scratch, scratch_rows
from gausskit.linalg.blas.launching import cpu_vector_reals, groups_for, round_up, stack
from gausskit.linalg.blas.trsm import UPPER
from gausskit.linalg.cholesky.chains import TALLEST_BAND, Chains
from gausskit.linalg.cholesky.layout import KERNELS

COPIES = KERNELS / "copies.cl"
WIDEST_BAND = 128
_CPU_SHARE = 1024
# With so few rows in all, a GPU's time goes into launches, and an inverse takes wide blocks.
_FEW_ROWS, _WIDE_INVERSE_BLOCK = 4096, 256


def widest_block(count: int, size: int) -> int:
    """Of an inverse."""
    return max(scratch_rows(size), min(_WIDE_INVERSE_BLOCK, size) * (count * size <= _FEW_ROWS))


class CholeskyBlocks(BlockSteps):
    def __init__(
        self, device: Device, work: Array, flags: Array, *, invert: bool, tensor: int
    ) -> None:
        count, size, _ = work.shape
        super().__init__(device, work, "cholesky", invert=False, tensor=tensor)
        self._flags, self._band = flags, min(self._sizes["band"], len(self._blocks[0]))
        # Each band's diagonal block, until the others have read what it replaces.
        self._diagonals = device.empty((count, size, self._band), work.dtype)
        self._width = scratch_rows(size) if device.limits.cpu_kernels else widest_block(count, size)
        self._scratch = device.empty((2, count, self._width * size), work.dtype) if invert else None
        self._chains = None
        if self._sizes["chain_step"] and self._band <= TALLEST_BAND:
            self._chains = Chains(device, self._sizes, work, self._diagonals, flags)
            self._join_last_blocks(self._chains)

    @property
    def counters(self) -> Array | None:
        """A row for each matrix, which must be cleared before each factorisation."""
        return self._chains.counters if self._chains else None

    def forward(self) -> None:
        super().forward()
        self._restore_diagonals()
        if self._scratch is not None:
            size, width = self._work.shape[1], self._width
            blocks = [range(top, min(top + width, size)) for top in range(0, size, width)]
            for block in reversed(blocks):
                self._invert_rows(block, self._scratch)
            for block in blocks:
                self._add_columns(block, self._scratch)

    def _join_last_blocks(self, chains: Chains) -> None:
        """As many as make one chain, unless that would move the edges of their bands."""
        blocks, size = self._blocks, self._work.shape[1]
        if len(blocks[0]) % self._band:
            return
        while blocks[1:] and chains.suits(last := range(blocks[-2].start, size)):
            blocks[-2:] = [last]
        self._looks_ahead = self._looks_ahead and len(blocks) > 1

    def _factor(self, block: range) -> None:
        if self._chains and self._chains.suits(block):
            self._chains.factor(block)
        elif len(block) > self._sizes["inner_block"]:
            cut = round_up(len(block) // 2, self._band)
            self._factor(block[:cut])
            self._update(block[:cut], block[cut:])
            self._factor(block[cut:])
        else:
            self._factor_by_bands(block)

    def _factor_by_bands(self, block: range) -> None:
        work = self._work
        for top in block[:: self._band]:
            rows, done = slice(top, min(top + self._band, block.stop)), slice(block.start, top)
            self.products.subtract(work[:, rows, top:], work[:, rows, done], work[:, done, top:])
            if self._chains:
                self._chains.factor(range(top, rows.stop))
            else:
                self._factor_band(
                    work[:, rows, top:], self._diagonals[:, rows], work.shape[1] - top
                )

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

    def _update(self, block: range, later: range) -> None:
        work, top = self._work, later.start
        rows, done = slice(top, later.stop), slice(block.start, block.stop)
        self.products.subtract_upper(work[:, rows, top:], work[:, rows, done], work[:, done, top:])

    def _take_columns(self, block: range, scratch: Array, corner: int) -> Array:
        """Move a block's columns, down to its end. Leave zeros, and the identity at a corner."""
        columns = self._work[:, : block.stop, block.start : block.stop]
        taken = in_scratch(scratch, *columns.shape[1:])
        copies.lift(self._device, taken, columns, upper_only=False, reset=True, corner=corner)
        return taken

    def _invert_rows(self, block: range, scratch: Array) -> None:
        work, top = self._work, block.start
        columns = self._take_columns(block, scratch[0], top)
        rows, size = work[:, top : block.stop], work.shape[1]
        self.triangles.solve(columns[:, top:], rows[:, :, top:size], UPPER)
        above = work[:, :top, top:size]
        self.products.subtract(above, columns[:, :top], rows[:, :, top:size])

    def _add_columns(self, block: range, scratch: Array) -> None:
        columns, bottom = self._take_columns(block, scratch[0], block.stop), block.stop
        rows = in_scratch(scratch[1], len(block), bottom)
        forms.on_device(self._device, rows, columns.transpose(0, 2, 1), forms.CONJUGATED)
        self.products.subtract_upper(self._work[:, :bottom, :bottom], columns, rows)

    def _restore_diagonals(self) -> None:
        work, stored, size = self._work, self._diagonals, self._work.shape[1]
        kernel, groups = copies.walker(self._device, COPIES, "restore_diagonals", stored, size // 8)
        kernel(groups, *stack(work), stored, size, len(self._blocks[0]), self._band)
