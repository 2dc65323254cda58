"""Several bands of a large Cholesky factor in one launch, where each would wait for the last."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.launching import UNIT, groups_for, stack
from gausskit.linalg.cholesky.layout import KERNELS

# Taller bands would not stay in registers.
TALLEST_BAND = 64

_SOURCE = KERNELS / "chain.cl"
# The work-items of chain.cl that are no dividers.
_HELPERS = 128 + 32
# With more columns than this there are groups to spare, so each takes twice as many.
_MANY_COLUMNS = 4096


class Chains:
    """``diagonals`` gets each band's diagonal block, and is as wide as a band is tall."""

    def __init__(
        self, device: Device, sizes: Mapping[str, int], work: Array, diagonals: Array, flags: Array
    ) -> None:
        count, _, columns = work.shape
        self._device, self._sizes, self._work = device, sizes, work
        self._band = diagonals.shape[2]
        # Tickets, and finished rows.
        self.counters = device.empty((count, 2 * columns // UNIT), np.int32)
        self._arrays = diagonals, self.counters, self.counters[:, columns // UNIT :], flags

    def suits(self, rows: range) -> bool:
        """The groups wait for each other, so a chain pays only while most fit on the card."""
        count, _, columns = self._work.shape
        mean_width = columns - (rows.start + rows.stop) // 2
        groups = count * groups_for(len(rows), self._band) * mean_width // UNIT
        return groups <= self._sizes["chained_groups"] * self._device.limits.compute_units

    def factor(self, rows: range) -> None:
        work, band = self._work, self._band
        count, size, columns = work.shape
        is_wide = count * (columns - rows.start) > _MANY_COLUMNS and work.dtype.itemsize < 16
        has_room = _HELPERS + band + 2 * UNIT <= self._device.limits.max_group
        share, step = UNIT * (1 + (is_wide and has_room)), self._sizes["chain_step"]
        defines: dict[str, Any] = {"N": band, "SHARE": share, "STEP": step}
        kernel = self._device.kernel(
            _SOURCE,
            "factor_chain",
            dtype=work.dtype,
            group=_HELPERS + band + share,
            **defines,
        )
        bottoms = (min(top + band, rows.stop) for top in rows[::band])
        groups = sum(max(groups_for(columns - bottom, share), 1) for bottom in bottoms)
        kernel(
            (groups, 1, count), *stack(work), rows.start, rows.stop, size, columns, *self._arrays
        )
