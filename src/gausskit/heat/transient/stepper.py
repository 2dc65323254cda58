"""What the run loop needs from whoever holds the field, and the search for the stopping step.

A stepper has two copies of the field. A *pass* reads the current one and writes the field some
steps later into the spare one: `sweep` over all rows (indices along axis 0), at once or range by
range, then `swap`. A cell's value never depends on how steps are grouped into passes or rows into
sweeps.

A slab of a larger grid is an ordinary problem whose rows include halos `depth` deep, with any
condition at the cuts. A stepper for slabs wraps a local one: its `sweep` does the owned edge rows,
starts sending them (`read` with ``spare=True``), does the other owned rows, and its `swap` ends by
writing the halos. It overrides `combine`, and leaves `queue_length` at 1.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.elliptic.passage import Passage
from gausskit.heat.flows import Keeper, Readings
from gausskit.heat.problem.blocks import BlockSums, History, block_edges, sum_blocks
from gausskit.heat.problem.fields import Field, HostArray
from gausskit.heat.problem.inputs import Inputs, Signals
from gausskit.heat.problem.statement import Problem

# How long every cell is watched before a sample is tried again, at the risk of one wasted pass.
_PASSES_IN_DOUBT = 64


class Survey(NamedTuple):
    """The field's extremes, and the largest change in the last pass; NaN if any cell is."""

    lowest: float
    highest: float
    change: float


class Stepper(ABC):
    """A field and the means to advance it. Call `write`, `stable_dt` and `prepare` first."""

    problem: Problem
    whole_shape: tuple[int, ...]
    device_name: str
    depth: int = 1
    """The most steps that one pass can take."""
    queue_length: int = 1
    """The most passes between two calls of `moving`.

    Above 1, a pass must do nothing if the one before had a step in which no cell was seen to move.
    """
    tol: float | None = None
    thorough: bool = False
    """Whether sweeps always watch every cell."""
    first_row = 0
    """Where in the whole grid the rows held here begin."""
    signals: Signals
    inputs: Inputs
    """Only where the problem is not regular."""
    step_number = last_step = 0
    """The steps before the current field, and the most that there will be, for the signals."""
    time = 0.0
    """That of the current field, as the run loop last set it."""
    _steps_in_doubt = 0

    @abstractmethod
    def stable_dt(self) -> float:
        """The longest stable step for the cells held here; infinite if no heat can move."""

    @abstractmethod
    def prepare(self, dt: float, tol: float | None) -> None:
        """Set the length of a step, and the change from which a cell counts as moving."""

    @abstractmethod
    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        """Queue the work that writes exactly `rows` (or all) of the spare field, `steps` later.

        It reads up to `steps` rows beyond them, and notes for `moving` in which steps a cell of
        `rows` moved. Unless `thorough`, it may watch only a sample of the cells.
        """

    @abstractmethod
    def swap(self) -> None:
        """Exchange the current and the spare field: that ends a pass, or undoes the last one."""

    @abstractmethod
    def moving(self, steps: int) -> NDArray[np.bool_]:
        """For each of the `steps` steps swept since the last call, whether a cell was seen to move.

        All but the last of those passes must have been `depth` steps long. Only with a `tol`.
        """

    @abstractmethod
    def forget_moves(self) -> None:
        """Like `moving`, without waiting for an answer."""

    @abstractmethod
    def survey(self, rows: range | None = None) -> Survey:
        """Look at every cell of `rows`; the change is that from the spare to the current field."""

    @abstractmethod
    def read(self, rows: range | None = None, *, spare: bool = False) -> NDArray[Any]:
        """A copy of those rows on the host, once the queued work has ended."""

    @abstractmethod
    def write(self, values: Field, start: int = 0) -> None:
        """Set the rows of the current field from `start` on."""

    @abstractmethod
    def field(self) -> Field:
        """The current field where it lives, in the spare one's memory: valid until a `sweep`."""

    @abstractmethod
    def result(self) -> Field:
        """`field`, when no more steps will follow and the stepper may let go of its memory."""

    def tally(self) -> HostArray | None:
        """For each radiating face of `inputs`, how much warmer than its cell it has been.

        That is summed over the steps to the current field, in two rows that add up. None if there
        is no such face, or it is not known.
        """
        return None

    def set_tally(self, tally: HostArray) -> None:  # noqa: B027
        """For a resumed run."""

    def blocks(self, history: History | None) -> BlockSums:
        """Sum the whole grid's balance over blocks. With a `history`, the run has ended."""
        u = self.result() if history else self.field()
        return sum_blocks(self.problem_now(), u, block_edges(self.problem), history)

    def problem_now(self, *, source: bool = True) -> Problem:
        if not self.signals.places:
            return self.problem
        row = self.signals.before(self.time)
        return self.problem.frozen(self.signals.named(row), source=source)

    def readings(self) -> Readings:
        """Of the current field, until the next sweep. Its `power` means nothing."""
        return Readings(self.problem_now(source=False), cache(self.field))

    def final_readings(self, u: Any, start: Field, radiated: HostArray | None = None) -> Readings:
        """Of `result`, which the caller has as `u`. `radiated` is as for `Passage`."""
        # Writing over the initial field is common, and must spoil nothing but the heat.
        keeper, apart = Keeper(self.problem), Keeper(self.problem)
        now = mean = self.problem_now().mapped(keeper.keep)
        if self.signals.places:
            means = self.signals.named(self.signals.integral / (self.time or 1.0))
            mean = self.problem.frozen(means).mapped(keeper.keep)
        readings = Readings(now, partial(keeper.field, u))
        first = partial(apart.checked, apart.keep(start))
        readings.heat = Passage(mean, first, readings.fetch, self.time, radiated)
        return readings

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the queued work."""

    def combine(self, values: NDArray[Any]) -> NDArray[Any]:
        """The largest of each of `values` over all processes that share the grid. Never NaN."""
        return values

    def advance(self, steps: int) -> int:
        """Take up to `steps` steps, stopping before the first in which no cell moves by `tol`.

        Returns the number taken. Passes are queued without waiting; when one turns out to have
        gone too far, the field that it started from is still there to repeat it from.
        """
        if self.tol is None:
            self._queue(steps)
            return steps
        taken = 0
        while taken < steps:
            count = min(steps - taken, self.depth * self.queue_length)
            thorough = self.thorough or self._steps_in_doubt > 0
            if self._steps_in_doubt:
                count = min(count, self._steps_in_doubt)
                self._steps_in_doubt -= count
            passes = self._queue(count, thorough)
            moved = self.combine(self.moving(count))
            if moved.all():
                taken += count
                continue
            sound_passes, sound_steps = divmod(int(moved.argmin()), self.depth)
            if (passes - sound_passes) % 2:
                self.swap()
            taken += sound_passes * self.depth
            if thorough:
                self._queue(sound_steps)
                self.forget_moves()
                return taken + sound_steps
            # The sample may have missed the cells that moved.
            self._steps_in_doubt = _PASSES_IN_DOUBT * self.depth
        return taken

    def step(self) -> Survey:
        """Take one step, whatever it changes, and survey the whole grid."""
        self._queue(1)
        self.forget_moves()
        return self.survey_all()

    def survey_all(self) -> Survey:
        """`survey` over all processes, with NaN taken as the worst infinity."""
        lowest, highest, change = self.survey()
        worst = [math.inf if math.isnan(value) else value for value in (-lowest, highest, change)]
        minus_lowest, highest, change = self.combine(np.array(worst)).tolist()
        return Survey(-minus_lowest, highest, change)

    def _queue(self, steps: int, thorough: bool = False) -> int:
        starts = range(0, steps, self.depth)
        for start in starts:
            self.sweep(min(self.depth, steps - start), thorough=thorough)
            self.swap()
            self.step_number += min(self.depth, steps - start)
        return len(starts)


def moving_threshold(tol: float | None, dtype: np.dtype[Any]) -> Any:
    """The least number of `dtype` that is not under `tol`, so that comparing with it is exact."""
    if tol is None:
        return dtype.type(0)
    rounded = dtype.type(min(tol, float(np.finfo(dtype).max)))
    return rounded if float(rounded) >= tol else np.nextafter(rounded, dtype.type(np.inf))
