"""Triangles that stay on chip: each is read once, and its verdict comes in the same launch.

The kernels know only lower triangles. An upper one is the adjoint of its transpose's conjugate.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg import judge
from gausskit.linalg.blas import batched, stacks, strips
from gausskit.linalg.blas.batched import Job, Option, Variant
from gausskit.linalg.cholesky.layout import choose
from gausskit.linalg.cholesky.steps import steps_of
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Launch, Operation
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.shapes import real_type

_JOBS = {"solve": Job.SOLVE, "invert": Job.INVERT, "triangle": Job.FACTOR}


def in_strips(
    device: Device, operation: Operation, operands: Sequence[Array], out: Array, report: Report
) -> Launch | None:
    steps = strips.encode(steps_of(operation), conjugated=operation.trans == "C")
    a, b = operands
    return strips.solve(device, steps, (a, b, out, a), report)


class BatchedCholesky(Factorisation):
    place: OnDevice

    @cached_property
    def _options(self) -> int:
        """For the matrix, and for its factor in the same triangle."""
        return Option.FORWARD | Option.BACKWARD | Option.CONJUGATED * (not self.operation.lower)

    def factor(self, a: Array, progress: Progress | None, *, estimate: bool = True) -> Factors:
        factors = _OnChip(self, self.place.device.empty(a.shape, a.dtype))
        options = self._options | Option.ESTIMATES * estimate
        self.launch(Job.FACTOR, a, a, factors.triangles, factors.report, options)
        return factors

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        is_stored = goal == "factor" or self._is_in_strips(goal, count, sides)
        return super().workspace_bytes(goal, count, sides) if is_stored else 0

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        """Few matrices with many right-hand sides fill the device only if those are dealt out."""
        if goal != "solve" or self._is_in_strips(goal, count, sides):
            return True
        device, n = self.place.device, self.n
        mapped = choose(device, self.dtype, n, Variant(Job.SUBSTITUTE, several_sides=True))
        return batched.shares_of(device, mapped, count, n, sides) == 1

    def solve(
        self, goal: Goal, operands: Sequence[Array], out: Array, report: Report
    ) -> Launch | None:
        count, _, sides = operands[-1].shape
        if self._is_in_strips(goal, count, sides):
            return self._solve_in_strips(operands[0], operands[1], out, report)
        options = self._options | Option.ESTIMATES
        return self.launch(_JOBS[goal], operands[0], operands[-1], out, report, options)

    def _is_in_strips(self, goal: Goal, count: int, sides: int) -> bool:
        """That takes a copy of the batch, and the fused launch takes no memory."""
        device, n = self.place.device, self.n
        is_light = count * n * n * self.dtype.itemsize <= stacks.room_on(device)
        pays = goal == "solve" and strips.beats_fusing(device, self.dtype, n, sides, count)
        return pays and is_light

    def _solve_in_strips(self, a: Array, b: Array, out: Array, report: Report) -> Launch | None:
        """The three launches are short, so later calls go straight from one to the next."""
        device, shape = self.place.device, a.shape
        needs = (shape, self.dtype), (shape[:1], np.int8), (shape[:1], real_type(self.dtype))
        triangles, status, rcond = (device.empty(*need) for need in needs)
        own = Report.of_each(status, rcond)
        factor = self.launch(Job.FACTOR, a, a, triangles, own, self._options | Option.ESTIMATES)
        divide = in_strips(device, self.operation, (triangles, b), out, own._replace(wants=0))
        conclude = judge.on_device(device, out, b, status, rcond, report)
        if not (factor and divide):
            return None

        def launch(a: Array, b: Array, out: Array, order: Array, *verdicts: Array) -> None:
            triangles, status, rcond = [device.empty(*need) for need in needs]
            factor(a, a, triangles, a, status, rcond, status)
            divide(triangles, b, out, b, status, rcond, status)
            conclude(out, b, status, rcond, *verdicts)

        return launch

    def substitute(self, triangles: Array, b: Array, out: Array, report: Report) -> None:
        device, (count, n, sides) = self.place.device, b.shape
        if strips.suits(device, self.dtype, n, sides, count):
            in_strips(device, self.operation, (triangles, b), out, report._replace(wants=0))
        else:
            self.launch(Job.SUBSTITUTE, triangles, b, out, report, self._options | Option.GIVEN)

    def launch(
        self, job: Job, a: Array, b: Array, out: Array, report: Report, options: int
    ) -> Launch | None:
        if not self.operation.lower:
            a = stacks.transposed(a)
        return batched.launch(self.place.device, choose, job, (a, b, out, a), report, options)


class BatchedTriangle(BatchedCholesky):
    @cached_property
    def _options(self) -> int:
        operation = self.operation
        # As the kernel sees it, an upper triangle is an adjoint.
        steps = [step.is_adjoint != step.is_upper for step in steps_of(operation)]
        is_conjugated = operation.lower == (operation.trans == "C")
        options = sum(Option.BACKWARD if is_adjoint else Option.FORWARD for is_adjoint in steps)
        return (
            options
            | Option.GIVEN
            | Option.CONJUGATED * is_conjugated
            | Option.UNIT * operation.unit
        )

    def factor(self, a: Array, progress: Progress | None, *, estimate: bool = True) -> Factors:
        factors = _OnChip(self, a)
        self.launch(Job.FACTOR, a, a, a, factors.report, self._options)
        return factors

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        return 0

    def _is_in_strips(self, goal: Goal, count: int, sides: int) -> bool:
        return goal == "solve" and strips.suits(self.place.device, self.dtype, self.n, sides, count)

    def _solve_in_strips(self, a: Array, b: Array, out: Array, report: Report) -> Launch | None:
        return in_strips(self.place.device, self.operation, (a, b), out, report)


class _OnChip(Factors):
    def __init__(self, engine: BatchedCholesky, triangles: Array) -> None:
        super().__init__(engine.place, triangles.shape[0], triangles.dtype)
        self._engine, self.triangles = engine, triangles
        self.report = Report.of_each(self.status, self.rcond)

    def solve(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        self._engine.substitute(self.triangles, b, out, self.report)

    def pivots(self) -> Pivots:
        return Pivots(stacks.diagonals(self.triangles), power=2)

    def store_triangle(self, out: Array) -> None:
        self.place.copy(out.reshape(*self.triangles.shape), self.triangles)
