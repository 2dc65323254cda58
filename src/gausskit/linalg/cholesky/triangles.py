"""Solves with the caller's triangles off chip: where they lie, or in a padded workspace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies, forms, stacks, strips
from gausskit.linalg.blas.blocked import Blocked, PaddedFactors
from gausskit.linalg.blas.blocks import BlockSteps
from gausskit.linalg.blas.launching import stack
from gausskit.linalg.blas.substitution import Divisions, Substitution, needs_adjoint
from gausskit.linalg.blas.workspace import Extent, Workspace
from gausskit.linalg.cholesky.batched import in_strips
from gausskit.linalg.cholesky.layout import KERNELS
from gausskit.linalg.cholesky.steps import steps_of
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Goal, Launch, Operation
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Report

_SOURCE = KERNELS / "triangle.cl"


@dataclass(frozen=True)
class _TriangleExtent(Extent):
    operation: Operation = field(kw_only=True)


_extent = lru_cache(maxsize=256)(_TriangleExtent)


class TriangleWorkspace(Workspace):
    probes = flops = 0
    _condition_source = _SOURCE
    _extent: _TriangleExtent

    def __init__(
        self, device: Device, extent: _TriangleExtent, stored: Array | None = None
    ) -> None:
        super().__init__(device, extent, stored)
        self._blocks = BlockSteps(device, self._work, "cholesky", invert=False, tensor=0)
        steps = steps_of(extent.operation)
        self._divide = Divisions(device, self._blocks.triangles, self._square, steps, extent.sides)

    @staticmethod
    def spare_rows(extent: Extent) -> int:
        assert isinstance(extent, _TriangleExtent)
        return extent.size * needs_adjoint(steps_of(extent.operation), extent.sides)

    def _loader(self, a: Array) -> Callable[[Array], None]:
        extent, operation, square = self._extent, self._extent.operation, self._square
        how = forms.CONJUGATE * (operation.trans == "C") | forms.UNIT * operation.unit
        given = None, *forms.triangle(operation.lower, how).arguments(a)[1:], extent.n
        kernel, groups = copies.walker(self._device, _SOURCE, "load", square)
        return kernel.prepare(groups, *stack(square), extent.size, *given, self._flags)

    def _launch(self) -> None:
        self._divide(self._sides)

    def _conclude(self, report: Report) -> None:
        self._per_matrix("conclude", *report.arguments, self._flags)


class _PaddedTriangle(PaddedFactors):
    def __init__(self, place: OnDevice, extent: _TriangleExtent) -> None:
        super().__init__(place, extent)
        square = self.stored[:, :, : extent.size]
        self._substitution = Substitution(place.device, square, steps_of(extent.operation))

    def solve(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        self._substitution(b, out)

    def pivots(self) -> Pivots:
        return Pivots(stacks.diagonals(self.lu))


class BlockedTriangle(Blocked):
    _workspace, _factors = TriangleWorkspace, _PaddedTriangle

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        return goal == "solve"

    def _is_in_place(self, extent: Extent) -> bool:
        return True

    def _whole(self, goal: Goal, count: int, sides: int, estimate: bool = True) -> Extent:
        shape = count, self.n, sides * (goal == "solve")
        return _extent(TriangleWorkspace, goal, self.dtype, *shape, operation=self.operation)

    def _is_in_strips(self, goal: Goal, count: int, sides: int) -> bool:
        device = self.place.device
        return goal == "solve" and strips.suits(device, self.dtype, self.n, sides, count, False)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        is_in_strips = self._is_in_strips(goal, count, sides)
        return 0 if is_in_strips else super().workspace_bytes(goal, count, sides)

    def solve(
        self, goal: Goal, operands: Sequence[Array], out: Array, report: Report
    ) -> Launch | None:
        count, _, sides = operands[-1].shape
        if self._is_in_strips(goal, count, sides):
            return in_strips(self.place.device, self.operation, operands, out, report)
        return super().solve(goal, operands, out, report)
