"""LU of matrices of any size, blocked, wholly on the device."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gausskit.device.array import WHOLE, Array
from gausskit.linalg.blas import stacks
from gausskit.linalg.blas.substitution import Substitution
from gausskit.linalg.determinants import Swaps
from gausskit.linalg.factorisation import Factorisation, Factors, Goal
from gausskit.linalg.lu.workspace import Extent, Workspace
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Progress, Report

# Factors up to this size come from a kept workspace and are copied out. Larger ones are made in
# place, by launches that cannot be recorded but are long enough to hide Python's time.
_LARGEST_COPIED_FACTORS = 1 << 32

# The device idles while the sizes are worked out, so that is done once.
_extent = lru_cache(maxsize=256)(Extent)


class BlockedLU(Factorisation):
    place: OnDevice

    def __init__(self, place: OnDevice, dtype: np.dtype[Any], n: int, tensor: bool) -> None:
        super().__init__(place, dtype, n)
        self._device, self._tensor = place.device, tensor

    def factor(self, a: Array, progress: Progress | None, *, estimate: bool = True) -> Factors:
        device = self._device
        whole = _extent("factor", self.dtype, a.shape[0], self.n, 0, estimate, self._tensor)
        factors = _BlockedFactors(self.place, whole)
        report = Report.of_each(factors.status, factors.rcond, progress)
        for part, extent, own in self._parts(whole, report):
            stored, size = factors.stored[part], extent.size
            in_place = extent.nbytes > min(_LARGEST_COPIED_FACTORS, device.info.memory // 16)
            workspace = Workspace(device, extent, stored) if in_place else self._kept(extent)
            workspace.run(a[part], None, None, own)
            self.place.copy(factors.swaps[part], workspace.swaps)
            if not in_place:
                self.place.copy(stored[:, :, :size], workspace.stored[:, :, :size])
        return factors

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        whole = self._whole(goal, count, sides)
        at_once = count if goal == "factor" else min(count, self._at_once(whole))
        return replace(whole, count=at_once).nbytes

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        return True

    def solve(self, a: Array, b: Array, out: Array, report: Report) -> None:
        out = out.reshape(*b.shape)
        for part, extent, own in self._parts(self._whole("solve", *b.shape[::2]), report):
            self._kept(extent).run(a[part], b[part], out[part], own)

    def invert(self, a: Array, out: Array, report: Report) -> None:
        out = out.reshape(*a.shape)
        for part, extent, own in self._parts(self._whole("invert", a.shape[0], 0), report):
            self._kept(extent).run(a[part], None, out[part], own)

    def _whole(self, goal: Goal, count: int, sides: int) -> Extent:
        sides *= goal == "solve"
        return _extent(goal, self.dtype, count, self.n, sides, goal != "invert", self._tensor)

    def _at_once(self, whole: Extent) -> int:
        return stacks.at_once(self._device, replace(whole, count=1).nbytes)

    def _parts(self, whole: Extent, report: Report) -> Iterator[tuple[slice, Extent, Report]]:
        """A batch in as few parts as the device's limits allow."""
        count = whole.count
        step = 1 if count == 1 else self._at_once(whole)
        if step >= count:
            yield WHOLE, whole, report
            return
        for start in range(0, count, step):
            stop = min(start + step, count)
            extent = replace(whole, count=stop - start)
            yield slice(start, stop), extent, report.part(start, stop, count)

    def _kept(self, extent: Extent) -> Workspace:
        device = self._device
        key = extent, device.tuning.revision
        return device.keep(key, extent.nbytes, lambda: Workspace(device, extent))


class _BlockedFactors(Factors):
    """``stored`` holds the padded factors, and ``swaps`` is LAPACK's record."""

    def __init__(self, place: OnDevice, extent: Extent) -> None:
        super().__init__(place, extent.count, extent.dtype)
        self.stored = place.device.empty(extent.stored_shape, extent.dtype)
        self.swaps = place.device.empty((extent.count, extent.size), np.int32)
        self.lu = self.stored[:, : extent.n, : extent.n]
        self._substitution = Substitution(
            place.device, self.stored[:, :, : extent.size], self.swaps
        )

    def solve(self, b: Array, out: Array) -> None:
        self._substitution(b, out.reshape(*b.shape))

    def pivots(self) -> tuple[Any, Any]:
        return stacks.diagonals(self.lu), (Swaps.SEQUENCE, self.swaps)
