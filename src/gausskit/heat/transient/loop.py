"""The run loop: steps in slices of about a tenth of a second, with callbacks and checkpoints.

With several processes every decision here is taken from values that `Stepper.combine` has made
equal, so they all make the same calls.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from gausskit.errors import CheckpointError
from gausskit.heat.arguments import Arguments
from gausskit.heat.problem.blocks import History
from gausskit.heat.problem.conditions import describe
from gausskit.heat.problem.fields import HostArray, as_type, on_host
from gausskit.heat.problem.signals import spelt
from gausskit.heat.problem.statement import check_values
from gausskit.heat.results import Run, Snapshot
from gausskit.heat.transient import diagnosis
from gausskit.heat.transient.schedule import Schedule
from gausskit.heat.transient.stepper import Stepper, Survey
from gausskit.resume import Rows, Session

_SLICE_SECONDS = 0.1
# Cells times steps that any device does well within that.
_FIRST_SLICE_WORK = 1 << 25
_MOST_FIRST_PASSES = 32
# Looking at the whole field costs a pass or two; it may take this share of the time.
_SURVEY_SHARE = 0.05
# A run that only tol can end checks that it is getting there: at this step, then at each doubling.
_FIRST_REVIEW = 1 << 16


def describe_job(given: Arguments, schedule: Schedule, first_row: int) -> dict[str, Any]:
    """All that decides a run's result, for its checkpoint.

    Stored checkpoints hold these keys. Renaming one, or adding one that old runs lack, would refuse
    them all as another job's.
    """
    problem = given.problem.mapped(on_host)

    def rows(value: Any) -> Any:
        return Rows(value, first_row) if isinstance(value, np.ndarray) else value

    end = schedule.time or 0.0
    conductivity = list(map(rows, problem.conductivity))
    job = {
        "kind": "heat",
        "u": rows(on_host(as_type(given.u, problem.dtype))),
        "steps": schedule.steps,
        "time": schedule.time,
        "dt": schedule.dt,
        "tol": schedule.tol,
        "dtype": problem.dtype.name,
        "spacing": [rows(problem.axes[0].spacing), *(axis.spacing for axis in problem.axes[1:])],
        "faces": [
            [describe(face, rows if axis else np.asarray, end) for face in pair]
            for axis, pair in enumerate(problem.faces)
        ],
        "conductivity": conductivity if len(conductivity) > 1 else conductivity[0],
        "capacity": rows(problem.capacity),
        "source": rows(problem.source),
    }
    if problem.regions:
        conditions = [[name, describe(c, rows, end)] for name, c in problem.regions.items()]
        job |= {"regions": conditions, "region cells": rows(problem.labels)}
    if problem.varying_source is not None:
        job["varying source"] = spelt(problem.varying_source, rows, end)
    if schedule.accuracy is not None:
        job["accuracy"] = schedule.accuracy
    return job


def report(
    given: Arguments, stepper: Stepper, callback: Callable[[Snapshot], object], **now: Any
) -> bool:
    """Show the current field to the callback; False if it asks to stop."""
    readings = cache(stepper.readings)
    snapshot = Snapshot(
        **now,
        _fetch=lambda: given.export(stepper.field(), own_memory=True),
        _at=lambda point: readings().at(point),
    )
    stop = False
    try:
        callback(snapshot)
    except StopIteration:
        stop = True
    finally:
        snapshot._fetch = snapshot._at = None
    return not stepper.combine(np.array([float(stop)]))[0]


@dataclass
class _State:
    """What a checkpoint holds beside the field, under these very names."""

    dt: float
    total_steps: int | None
    steps: int = 0
    max_change: float = 0.0
    converged: bool = False
    gave_up: bool = False
    change_at_review: float | None = None
    functions: int | None = None

    @property
    def finished(self) -> bool:
        return self.converged or self.gave_up or self.steps == self.total_steps


@dataclass
class Loop:
    """One run of `stepper`, whose initial field has been written."""

    given: Arguments
    stepper: Stepper
    schedule: Schedule
    session: Session | None
    """The open checkpoint, if there is one."""
    callback: Callable[[Snapshot], object] | None

    def run(self) -> Run:
        stepper, problem = self.stepper, self.stepper.problem
        first = stepper.survey_all()
        check_values("u", first.lowest, first.highest, problem.dtype)
        if problem.radiates:
            stepper.readings().check_radiation()
        ambients = problem.ambients()
        least = (
            stepper.stable_dt(),
            min(ambients, default=np.inf),
            -max(ambients, default=-np.inf),
        )
        limit, lowest, minus_highest = (-stepper.combine(-np.array(least))).tolist()
        self._ambients = list(filter(math.isfinite, (lowest, -minus_highest)))
        state = self._state = _State(*self.schedule.resolve(limit, problem.dtype))
        self._last, stepper.last_step = first, state.total_steps or 0
        for what, _ in problem.terms if self.schedule.tol is not None else ():
            raise ValueError(
                f"{what} varies in time, so a small change means nothing; leave out tol"
            )
        stepper.signals.check_cover(state.dt * stepper.last_step)
        self._has_tally = True
        if self.session and (restored := self.session.restored):
            state = self._state = _State(**restored.values)
            stepper.write(
                restored.read("u", stepper.first_row, stepper.first_row + problem.shape[0])
            )
            if stepper.signals.places:
                stepper.signals.integral = restored.read("inputs")
            if problem.radiates:
                try:
                    stepper.set_tally(restored.read("radiation"))
                except CheckpointError:
                    # It was saved under MPI, which keeps none.
                    self._has_tally = False
            stepper.step_number, stepper.time = state.steps, self._time()
            self._last = stepper.survey_all()._replace(change=state.max_change)
        if self.session and stepper.signals.functions and self.schedule.time is None:
            # The job was described before the run's length was known.
            known = state.functions
            state.functions = stepper.signals.fingerprint(state.dt * stepper.last_step)
            if known not in (None, state.functions):
                raise CheckpointError(
                    "the checkpoint is another job's: a function of time gave other values then; "
                    "remove the file, or name another"
                )
        if not state.finished:
            stepper.prepare(state.dt, self.schedule.tol)
            self._take_steps()
            self._save()

        if problem.radiates:
            stepper.readings().check_radiation()
        distance = self._distance() if state.converged else None
        start = self.given.u
        # The glance at rounding and the result then share one download.
        if math.prod(start.shape) <= diagnosis.GLANCED_AT:
            start = on_host(start)
        history = History(start, state.dt, state.steps)
        span = self._span(first, self._last)
        messages = [
            diagnosis.rounding_warning(stepper, history, self._last, span),
            self._tolerance_warning(distance, span),
        ]
        for message in filter(None, messages):
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        run = Run(
            u=self.given.export(stepper.result()),
            steps=state.steps,
            time=self._time(),
            dt=state.dt,
            max_change=state.max_change,
            converged=state.converged,
            distance=distance,
            device=stepper.device_name,
        )
        tally = self._tally()
        radiated = None if tally is None else stepper.inputs.radiated(tally, state.dt)[None]
        return run._with(stepper.final_readings(run.u, start, radiated))

    def _tally(self) -> HostArray | None:
        return self.stepper.tally() if self._has_tally else None

    def _span(self, *surveys: Survey) -> float:
        """The range of the temperatures seen, with those of the surroundings."""
        values = [value for survey in surveys for value in (survey.lowest, survey.highest)]
        values += self._ambients
        return max(values) - min(values)

    def _distance(self) -> float:
        return diagnosis.distance(self.stepper, self._span(self._last))

    def _take_steps(self) -> None:
        stepper, state = self.stepper, self._state
        pass_work = max(stepper.whole_shape) ** stepper.problem.ndim * stepper.depth
        passes = max(1, min(_MOST_FIRST_PASSES, _FIRST_SLICE_WORK // pass_work))
        unobserved_seconds, patience = 0.0, _SLICE_SECONDS
        while not state.finished:
            # The step before a stop is taken alone, so that its change can be measured.
            remaining = self._next_stop() - state.steps - 1
            wanted = int(min(remaining, passes * stepper.depth))
            started = perf_counter()
            taken = stepper.advance(wanted)
            seconds = self._seconds_since(started)
            state.steps += taken
            unobserved_seconds += seconds
            if wanted < remaining:
                passes = max(1, int(passes * min(16, _SLICE_SECONDS / seconds)))

            if taken < wanted or wanted == remaining or unobserved_seconds >= patience:
                started = perf_counter()
                self._measured_step()
                cost = self._seconds_since(started)
                unobserved_seconds, patience = 0.0, max(_SLICE_SECONDS, cost / _SURVEY_SHARE)
                if not self._report():
                    return
            if self.session and not state.finished and self.session.due():
                self._save()

    def _seconds_since(self, started: float) -> float:
        self.stepper.synchronize()
        return float(self.stepper.combine(np.array([max(perf_counter() - started, 1e-9)]))[0])

    def _next_stop(self) -> float:
        """The next step whose change must be known."""
        state, every = self._state, self.schedule.every
        stop: float = state.total_steps or max(_FIRST_REVIEW, 1 << state.steps.bit_length())
        if every is not None and self.callback is not None:
            stop = min(stop, (state.steps // every + 1) * every)
        return stop

    def _measured_step(self) -> None:
        state, tol = self._state, self.schedule.tol
        self._last = self.stepper.step()
        state.steps += 1
        self.stepper.time = self._time()
        state.max_change = self._last.change
        if not all(map(math.isfinite, self._last)):
            raise ValueError(
                f"the field overflowed {self.stepper.problem.dtype} by step {state.steps}; check "
                "the units of the source, the fluxes and the capacity"
            )
        state.converged = tol is not None and state.max_change < tol
        is_review = state.steps >= _FIRST_REVIEW and state.steps.bit_count() == 1
        if state.total_steps is None and is_review and not state.converged:
            self._review(self._last)

    def _review(self, survey: Survey) -> None:
        """Give up on a change that has stopped falling and never will."""
        state = self._state
        if state.change_at_review is not None and survey.change > 0.99 * state.change_at_review:
            rounding = diagnosis.at_rounding_level(survey, self.stepper.problem.dtype)
            state.gave_up = rounding or math.isinf(self._distance())
        state.change_at_review = survey.change

    def _report(self) -> bool:
        """Call the callback if that is due; False if it asks to stop."""
        state, every = self._state, self.schedule.every
        if self.callback is None or (every and state.steps % every and not state.finished):
            return True
        now = {"steps": state.steps, "time": self._time(), "max_change": state.max_change}
        return report(self.given, self.stepper, self.callback, **now, total_steps=state.total_steps)

    def _time(self) -> float:
        state = self._state
        if self.schedule.time is not None and state.steps == state.total_steps:
            return self.schedule.time
        return state.steps * state.dt

    def _save(self) -> None:
        if self.session:
            state = self._state
            note = f"step {state.steps}" + (f" of {state.total_steps}" if state.total_steps else "")
            field = Rows(self.stepper.read(), self.stepper.first_row)
            signals = self.stepper.signals
            inputs = {"inputs": signals.integral} if signals.places else {}
            if (tally := self._tally()) is not None:
                inputs["radiation"] = tally
            self.session.save(asdict(state), {"u": field, **inputs}, note=note)

    def _tolerance_warning(self, distance: float | None, span: float) -> str | None:
        state, tol = self._state, self.schedule.tol
        if tol is not None and distance is not None:
            return diagnosis.distance_warning(distance, span, tol)
        if state.gave_up:
            rounding = diagnosis.at_rounding_level(self._last, self.stepper.problem.dtype)
            cause = "that is the size of rounding" if rounding else "no steady state exists"
            return (
                f"stopped after {state.steps} steps without reaching tol = {tol:g}: the change per "
                f"step stays at {state.max_change:.3g}, as {cause}. Give a larger tol, or steps"
            )
        return None
