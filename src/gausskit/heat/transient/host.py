"""Steps in NumPy: the fallback that is always there, and the reference for the kernels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.problem.discretisation import Discretisation, Terms
from gausskit.heat.problem.fields import Field, HostArray, on_host, quotient
from gausskit.heat.problem.inputs import Inputs, Signals
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.scheme import Scheme
from gausskit.heat.transient.stepper import Stepper, Survey, moving_threshold
from gausskit.host_memory import require_host_memory

# Rows are taken in blocks of about this many cells, so that the temporaries stay in cache.
_BLOCK_CELLS = 3 << 13
_NO_SIGNALS = np.zeros(1)


def row_blocks(problem: Problem, rows: range | None = None) -> Iterator[range]:
    rows = range(problem.shape[0]) if rows is None else rows
    height = max(1, _BLOCK_CELLS // math.prod(problem.shape[1:]))
    return (rows[start : start + height] for start in range(0, len(rows), height))


def stable_dt(discretisation: Discretisation) -> float:
    """The longest stable step of a problem that is on the host."""
    problem, limit = discretisation.problem, math.inf
    if problem.is_regular and problem.per_cell().keys() <= {"source"}:
        return Scheme(problem).uniform_limit()
    for terms in map(discretisation.terms, row_blocks(problem)):
        total = terms.total()
        limit = min(
            limit, float(quotient(terms.capacity, total).min(initial=limit, where=total > 0))
        )
    return limit


class HostStepper(Stepper):
    """One step per pass, block by block."""

    device_name = "host"
    thorough, leaps = True, False

    def __init__(self, problem: Problem) -> None:
        self._is_uniform = problem.is_regular and not problem.per_cell()
        arrays = 2 + (not self._is_uniform) * (problem.ndim + 3) + 3 * self.leaps
        needed = arrays * math.prod(problem.shape) * problem.dtype.itemsize
        what = f"a {problem.dtype} grid of shape {problem.shape}"
        require_host_memory(needed, what, "Use float32, or a coarser grid.")
        self.problem, self.whole_shape = problem.mapped(on_host), problem.shape
        self._current = np.zeros(problem.shape, problem.dtype)
        self._spare = np.zeros(problem.shape, problem.dtype)
        self._moved, self.signals = False, Signals(problem)

    def stable_dt(self) -> float:
        self.discretisation = Discretisation.for_steps(self.problem, self._current)
        self.inputs = Inputs(self.discretisation, self.signals, tangents=self.leaps)
        self._tallies = list(np.zeros((2, 2, self.inputs.faces.shape[1])))
        return stable_dt(self.discretisation)

    def prepare(self, dt: float, tol: float | None) -> None:
        self._dt, self.tol = dt, tol
        self._threshold = moving_threshold(tol, self.problem.dtype)
        self._kept: dict[object, Terms] = {}
        self._alike = range(2, self.problem.shape[0] - 2) if self._is_uniform else range(0)

    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        # An overflow is reported by the run loop, as it is for a device.
        with np.errstate(over="ignore", invalid="ignore"):
            row = _NO_SIGNALS
            if self.signals.places:
                window, at = self.signals.for_steps(self.step_number, 1, self._dt, self.last_step)
                row = window[at]
            self._tallies[1][...] = self._tallies[0]
            for own, change in self._changes(self._current, row, rows):
                old = self._current[own]
                new = np.add(change, old, out=self._spare[own])
                if self.tol is not None and not self._moved:
                    self._moved = not np.abs(new - old).max() < self._threshold

    def _changes(
        self, u: HostArray, signals: HostArray, rows: range | None = None
    ) -> Iterator[tuple[slice, HostArray]]:
        """Those of one step from `u`, block by block."""
        driven, width = self.inputs.cells, u.size // len(u)
        added = self.inputs.sources(u, signals, self._tallies[1]) if driven.size else driven
        for block in row_blocks(self.problem, rows):
            terms = self._terms(block)
            flow = terms.inflow(u, block)
            if driven.size:
                first, end = driven.searchsorted([block.start * width, block.stop * width])
                flow.flat[driven[first:end] - block.start * width] += added[first:end]
            flow *= terms.capacity
            yield slice(block.start, block.stop), flow

    def _terms(self, rows: range) -> Terms:
        """With dt over the capacity in its place. Inner blocks of one material share theirs."""
        key = len(rows) if rows[0] in self._alike and rows[-1] in self._alike else rows
        if key not in self._kept:
            terms = self.discretisation.terms(rows)
            self._kept[key] = terms._replace(capacity=quotient(self._dt, terms.capacity))
        return self._kept[key]

    def swap(self) -> None:
        self._current, self._spare = self._spare, self._current
        self._tallies.reverse()

    def tally(self) -> HostArray | None:
        return self._tallies[0].copy() if self._tallies[0].size else None

    def set_tally(self, tally: HostArray) -> None:
        self._tallies[0][...] = tally

    def moving(self, steps: int) -> NDArray[np.bool_]:
        moved = self._moved
        self.forget_moves()
        return np.array([moved])

    def forget_moves(self) -> None:
        self._moved = False

    def survey(self, rows: range | None = None) -> Survey:
        found = []
        with np.errstate(over="ignore", invalid="ignore"):
            for block in row_blocks(self.problem, rows):
                new, old = (
                    field[block.start : block.stop] for field in (self._current, self._spare)
                )
                found.append((-new.min(), new.max(), np.abs(new - old).max()))
        worst = np.max(found, axis=0)
        return Survey(-float(worst[0]), float(worst[1]), float(worst[2]))

    def read(self, rows: range | None = None, *, spare: bool = False) -> NDArray[Any]:
        field = self._spare if spare else self._current
        return (field if rows is None else field[rows.start : rows.stop]).copy()

    def write(self, values: Field, start: int = 0) -> None:
        self._current[start : start + values.shape[0]] = on_host(values)

    def field(self) -> Field:
        self._spare[...] = self._current
        return self._spare

    def result(self) -> Field:
        return self._current
