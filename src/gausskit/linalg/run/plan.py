"""Some work at a place, with every decision made. All work reaches a factorisation through here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.linalg import refine
from gausskit.linalg.blas import forms, host, stacks
from gausskit.linalg.factorisation import FIT_WORKSPACE, Factorisation, Factors, Launch
from gausskit.linalg.places import Place
from gausskit.linalg.preprocess import Equilibrated, Filled, UnitDiagonal
from gausskit.linalg.report import Progress, Report, Summaries, summaries_of
from gausskit.linalg.run.work import Work
from gausskit.linalg.shapes import runs_of, single_type

_LIGHT_BYTES = 1 << 30


def plan_for(place: Place, work: Work) -> Plan:
    plan: Plan = place.cached(work, lambda: Plan(place, work))
    return plan


class Plan:
    """Used in the place's session. The first operand may be factors that were made earlier."""

    def __init__(self, place: Place, work: Work) -> None:
        self.place, self.work = place, work
        count, _, sides = work.systems.folded
        self._engine = engine = _engine_for(place, work)
        self._is_determinant = "rcond" not in work.outputs
        self._is_fused = work.is_fit or bool(
            count
            and (sides or work.goal == "triangle")
            and not work.systems.is_shared
            and engine.fuses(work.goal, count, sides)
        )
        # A shared matrix has its right-hand sides copied together, and their answers apart.
        answer = prod(work.systems.shape) * work.dtype.itemsize
        self._largest = prod(work.results[0][0]) * work.dtype.itemsize
        # Outputs to allocate. The first may be flat and too long: see ``trimmed``.
        self.results = list(work.results)
        if room := self._is_fused and engine.room(work.goal, count):
            self.results[0] = (room,), work.dtype
        self._nbytes = work.count * work.output_bytes + 2 * answer * work.systems.is_shared
        goal = work.goal if self._is_fused else "factor"
        self._workspace = 0 if work.is_empty else engine.workspace_bytes(goal, count, sides)
        self._description = f"work on a {work.dtype} array of shape {work.operands[0][0]}"
        # Allocations of this size report for themselves.
        self._is_light = self._nbytes + self._workspace < _LIGHT_BYTES
        stacked = [((count, work.m, k), work.dtype) for k in (work.n, sides)]
        self._takes_stacks = list(work.operands) == stacked[: len(work.operands)]
        # The latest launch, by the layout of operands that it can take as they are.
        self._kept: dict[object, Launch] = {}

    @cached_property
    def summaries(self) -> Summaries | None:
        """A summary counts in 32 bits. Only kernels write it, and none takes an empty fit."""
        device, work = self.place.device, self.work
        is_empty_fit = work.is_fit and not (work.m and work.n and work.systems.shape[-1])
        return summaries_of(device) if device and work.count < 2**32 and not is_empty_fit else None

    def trimmed(self, value: Any) -> Any:
        """The first output, without the room behind it."""
        shape = self.work.results[0][0]
        if value.shape is shape or value.size <= prod(shape):
            return value
        return value[: prod(shape)].reshape(*shape)

    def upload(self, operands: Sequence[Any]) -> Sequence[Any]:
        """The operands at the place. Work that cannot fit is refused before a long upload."""
        if self._is_light and np.ndarray not in map(type, operands):
            return operands
        place, dtype, largest = self.place, self.work.dtype, self._largest
        nbytes = self._nbytes + (0 if isinstance(operands[0], Factors) else self._workspace)
        uploads = place.device and [x.size for x in operands if isinstance(x, np.ndarray)]
        if uploads:
            nbytes += sum(uploads) * dtype.itemsize
            largest = max(largest, max(uploads) * dtype.itemsize)
        place.require(nbytes, self._description, largest=largest)
        return [place.upload(operand, dtype) for operand in operands] if uploads else operands

    def factor(self, a: Any, progress: Progress | None) -> Factors:
        if isinstance(a, Factors):
            return a
        stack, estimate = self.place.stack(a, self.work.dtype), not self._is_determinant
        factors = self._engine.factor(stack, progress, estimate=estimate)
        factors.shape = a.shape
        return factors

    def kept_launch(self, a: Any, b: Any, first: int, wants: int) -> Launch | None:
        """The one launch to which all of ``run`` led last time, if it would again."""
        if not (self._kept and type(a) is type(b) is Array):
            return None
        return self._kept.get((a.dtype, a.strides, b.dtype, b.strides, first, wants))

    def run(self, operands: Sequence[Any], values: Sequence[Any], report: Report) -> Factors | None:
        """Fill the work's values, in the caller's memory. Returns the factors, if there are any."""
        a, b = operands[0], operands[-1]
        if not report.progress and (launch := self.kept_launch(a, b, report.first, report.wants)):
            launch(a, b, values[0], values[-1], *report[:3])
            return None
        place, work = self.place, self.work
        dtype, shape = work.dtype, work.systems.shape
        if work.is_fit:
            if self._takes_stacks:
                self._engine.solve(work.goal, operands, values, report)
            else:
                self._fit(operands, values, report)
            return None
        if (self._is_fused or self._is_determinant) and not isinstance(a, Factors):
            if not self._takes_stacks:
                sides = [place.stack(place.broadcast(b, shape), dtype)] if operands[1:] else []
                operands = place.stack(a, dtype), *sides
            if self._is_determinant:
                launch = self._engine.determinants(operands[0], values, report)
            else:
                launch = self._engine.solve(work.goal, operands, values[0], report)
            if launch and operands[0].buffer is a.buffer and operands[-1].buffer is b.buffer:
                self._kept = {(a.dtype, a.strides, b.dtype, b.strides, *report[3:5]): launch}
            return None
        factors = self.factor(a, report.progress)
        if self._is_determinant:
            place.determinants(factors.pivots(), factors.status, values, report)
        elif work.goal in ("factor", "triangle"):
            if work.goal == "triangle":
                factors.store_triangle(self.trimmed(values[0]))
            nothing = place.empty((work.count, work.n, 0), dtype)
            place.judge(
                nothing, nothing, factors.status, factors.rcond, report, is_warned=factors.is_kept
            )
        else:
            b = operands[1] if operands[1:] else stacks.identity(place.device, work.n, dtype)
            self._substitute(factors, place.broadcast(b, shape), values[0], report)
        return factors

    def _fit(self, operands: Sequence[Any], values: Sequence[Any], report: Report) -> None:
        place, work, shape = self.place, self.work, self.work.systems.shape
        a, b = map(place.broadcast, operands, ((*shape[:-1], work.n), shape))
        size = count = work.count
        # A stack has one batch axis, so what is broadcast along only some is copied, in pieces.
        if any(1 < prod(given[:-2]) < count for given, _ in work.operands):
            each = work.m * (work.n * (work.matrices > 1) + shape[-1]) * work.dtype.itemsize
            size = max(FIT_WORKSPACE // max(each, 1), 1)
        for start, stop, index in runs_of(work.batch or (1,), size):
            parts = [x[tuple(index)] if size < count else x for x in (a, b)]
            out = [x.reshape(count, x.size // count)[start:stop] for x in values]
            parts = [place.stack(x, work.dtype) for x in parts]
            self._engine.solve(work.goal, parts, out, report.part(start, stop, count))

    def _substitute(self, factors: Factors, b: Any, out: Any, report: Report) -> None:
        place, systems, dtype = self.place, self.work.systems, self.work.dtype
        sides = place.stack(b, dtype)
        x = out.reshape(*sides.shape)
        verdicts = [factors.status, factors.rcond]
        if not systems.is_shared:
            self._solve_columns(factors, sides, x)
        else:
            folded = place.merged(b.transpose(*systems.order), systems.groups, dtype)
            solved = place.empty(systems.folded, dtype)
            self._solve_columns(factors, folded, solved)
            solved = solved.reshape(*systems.transposed).transpose(*systems.restoring_order)
            place.copy(out.reshape(*systems.shape), solved)
            for index, verdict in enumerate(verdicts):
                spread = place.broadcast(verdict.reshape(*systems.matrices), systems.batch)
                verdicts[index] = place.merged(spread, (len(systems.batch),), verdict.dtype)
        place.judge(x, sides, *verdicts, report, is_warned=factors.is_kept)

    def _solve_columns(self, factors: Factors, b: Any, x: Any) -> None:
        if not b.size:
            return
        place, trans = self.place, self.work.operation.trans if factors.is_kept else "N"
        # To real factors, a complex column is two real ones.
        if factors.dtype != b.dtype:
            b, x = place.as_reals(b), place.as_reals(x)
        # Factors know their adjoint, of which the transpose is the conjugate.
        conjugates = trans == "T" and b.dtype.kind == "c"
        if conjugates:
            given, b = b, place.empty(b.shape, b.dtype)
            place.transform(b, given, forms.CONJUGATED)
        factors.solve(b, x, adjoint=trans != "N")
        if conjugates:
            place.transform(x, x, forms.CONJUGATED)


def _engine_for(place: Place, work: Work) -> Factorisation:
    operation, n, sides = work.operation, work.n, work.systems.folded[2]
    engine = operation.method.at(place, work.dtype, n, operation)
    # Refining an inverse takes products in double that cost more than inverting in double.
    pays = work.goal == "solve" and refine.pays(n, sides) and (place.device or n > host.SMALL)
    is_mixed = operation.precision == "mixed" and sides and (pays or place.single is not place)
    if is_mixed:
        single = operation.method.at(place.single, single_type(work.dtype), n, operation)
        engine = refine.MixedPrecision(engine, single)
    if operation.equilibrate:
        engine = Equilibrated(engine)
    if operation.method.reads_triangle:
        return UnitDiagonal(engine) if is_mixed else engine
    return engine if operation.structure == "general" else Filled(engine)
