"""LU of matrices of any size, blocked, wholly on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gausskit.device.array import WHOLE, Array
from gausskit.linalg.blas import stacks
from gausskit.linalg.blas.gemm import ARCHS_WITH_FAST_TF32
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

    def factor(self, a: Array, progress: Progress | None, *, estimate: bool = True) -> Factors:
        device = self.place.device
        whole = self._whole("factor", a.shape[0], 0, estimate)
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

    def solve(self, operands: Sequence[Array], out: Array, report: Report) -> None:
        a, b, (count, _, sides) = operands[0], operands[1:], operands[-1].shape
        whole, out = (
            self._whole("solve" if b else "invert", count, sides),
            out.reshape(count, self.n, sides),
        )
        for part, extent, own in self._parts(whole, report):
            self._kept(extent).run(a[part], b[0][part] if b else None, out[part], own)

    def _whole(self, goal: Goal, count: int, sides: int, estimate: bool = True) -> Extent:
        arch, probed = self.place.device.limits.nvidia_arch, estimate and goal != "invert"
        tensor = self.operation.precision == "tensor" and arch in ARCHS_WITH_FAST_TF32
        return _extent(goal, self.dtype, count, self.n, sides * (goal == "solve"), probed, tensor)

    def _at_once(self, whole: Extent) -> int:
        return stacks.at_once(self.place.device, replace(whole, count=1).nbytes)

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
        device = self.place.device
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
