"""A factorisation of matrices of any size, wholly on the device, in workspaces that it keeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import numpy as np

from gausskit.device.array import WHOLE, Array
from gausskit.linalg.blas import stacks
from gausskit.linalg.blas.tensor import room_per_line
from gausskit.linalg.blas.workspace import Extent, Workspace
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Launch
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Progress, Report

# The device idles while the sizes are worked out, so that is done once.
_extent = lru_cache(maxsize=256)(Extent)


class _Address(NamedTuple):
    ptr: int


def _viewer(model: Array) -> Callable[[Array], Array]:
    """Sees other memory in the model's layout, and holds none of the model's."""
    layout = model.dtype, model.shape, model.strides
    return lambda array: Array(array.buffer, *layout, array.offset)


class PaddedFactors(Factors):
    """``stored`` holds a workspace's factors, of which ``lu`` is the part that is no padding."""

    place: OnDevice

    def __init__(self, place: OnDevice, extent: Extent) -> None:
        super().__init__(place, extent.count, extent.dtype)
        self.stored = place.device.empty(extent.stored_shape, extent.dtype)
        self.swaps = place.device.empty((extent.count, extent.size), np.int32)
        self.lu = self.stored[:, : extent.n, : extent.n]


class Blocked(Factorisation):
    place: OnDevice
    _workspace: ClassVar[type[Workspace]]
    _factors: ClassVar[type[PaddedFactors]]

    def factor(self, a: Array, progress: Progress | None, *, estimate: bool = True) -> Factors:
        whole = self._whole("factor", a.shape[0], 0, estimate)
        factors = self._factors(self.place, whole)
        report = Report.of_each(factors.status, factors.rcond, progress)
        for part, extent, own in self._parts(whole, report):
            stored, size, in_place = factors.stored[part], extent.size, self._is_in_place(extent)
            workspace = self._working_in(stored, extent) if in_place else self._kept(extent)
            workspace.run(a[part], None, None, own)
            if workspace.swaps:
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

    def solve(
        self, goal: Goal, operands: Sequence[Array], out: Array, report: Report
    ) -> Launch | None:
        a, b, (count, _, sides) = operands[0], operands[1:], operands[-1].shape
        out, whole = out.reshape(count, self.n, sides), self._whole(goal, count, sides)
        for part, extent, own in self._parts(whole, report):
            self._kept(extent).run(a[part], b[0][part] if b else None, out[part], own)
        if extent is not whole or not whole.is_brief:
            return None
        return self._launcher(whole, a, b[0] if b else None, out, report)

    def _launcher(
        self, extent: Extent, a: Array, b: Array | None, out: Array, report: Report
    ) -> Launch:
        """The device idles until the first launch, so later calls take this short way to it."""
        device, first, wants = self.place.device, report.first, report.wants
        key, make = (extent, device.tuning.revision), partial(self._workspace, device, extent)
        as_a, as_b, as_out = _viewer(a), b and _viewer(b), _viewer(out)

        def launch(a: Array, b: Array, out: Array, order: Array, *verdicts: Array) -> None:
            status, rcond, summary = verdicts
            workspace = device.keep(key, extent.nbytes, make)
            report = Report(status, rcond, summary, first, wants)
            workspace.run(as_a(a), as_b and as_b(b), as_out(out), report)

        return launch

    def _is_in_place(self, extent: Extent) -> bool:
        """Small factors are copied from a kept workspace. Large ones are made where they stay."""
        return extent.nbytes > min(1 << 32, self.place.device.info.memory // 16)

    def _whole(self, goal: Goal, count: int, sides: int, estimate: bool = True) -> Extent:
        device, operation = self.place.device, self.operation
        # Under "mixed" too, whose refinement makes up for any rounding.
        tensor = room_per_line(device) if operation.precision and self.dtype == np.float32 else 0
        shape = count, self.n, sides * (goal == "solve"), estimate and goal != "invert"
        kind: type = self._workspace
        return _extent(kind, goal, self.dtype, *shape, tensor, operation.lower)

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

    def _working_in(self, stored: Array, extent: Extent) -> Workspace:
        """A workspace round memory of the caller's, which it must not keep alive.

        CUDA's launches hold bare addresses, and pools hand out the same ones again and again. So
        there it is kept, with its recording, for the next result that lies in the same place.
        """
        device = self.place.device
        if device.info.backend != "cuda" or not extent.multiply_adds:
            return self._workspace(device, extent, stored)
        address = _Address(stored.buffer.ptr)
        stored = Array(address, stored.dtype, stored.shape, stored.strides, stored.offset)
        key = extent, device.tuning.revision, address, stored.offset
        nbytes = extent.nbytes - stored.nbytes
        return device.keep(key, nbytes, lambda: self._workspace(device, extent, stored))

    def _kept(self, extent: Extent) -> Workspace:
        device = self.place.device
        key = extent, device.tuning.revision
        return device.keep(key, extent.nbytes, lambda: self._workspace(device, extent))
