"""The run loop for ``accuracy=``: leaps from each corner of the inputs to the next.

Conduction never enlarges the greatest difference between two fields. So the errors that leaps make
add up at worst, and an error in a temperature of the surroundings never costs more than itself. The
estimate is the sum of such bounds, each of which has a share of the accuracy:

- the tail of each leap's series;
- how far a function lies from the polynomial that stands for it;
- how far radiation lies from its tangent at the leap's start;
- what is skipped once a field has come to rest. It can move no more in any later span than in the
  last one of that length. Rounding hides a slow change, so if that could matter the field must
  also be near its steady state.

Rounding is estimated beside those. Every choice follows from the saved state, so a resumed run is
the same to the bit.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np

from gausskit.heat.arguments import Arguments
from gausskit.heat.problem.statement import check_values
from gausskit.heat.results import Run, Snapshot
from gausskit.heat.transient.diagnosis import distance, resolution
from gausskit.heat.transient.leaps.chebyshev import Leap, Leaper, make_plan
from gausskit.heat.transient.leaps.forcing import Forcing, Misfit
from gausskit.heat.transient.loop import report
from gausskit.heat.transient.schedule import Schedule, check_limit
from gausskit.heat.transient.stepper import Stepper, Survey
from gausskit.resume import Session

# Shares of the accuracy: for each kind of error that adds up, and each that does not.
_SUMMED_SHARE = 0.1
_PEAK_SHARE = 0.2
# However short a leap is, it may use this much of a share. That lets it cross a function's jump.
# While leap after leap needs that, a function is noisy, and the share is raised until they get on.
_LEAST_SHARE = 1e-6
# Waves may focus, so later velocities are taken to be this much above the last.
_FOCUS = 10
_MOST_DECADES = 30
# In explicit steps. The first leap is no longer, since the field may soon come to rest.
_FIRST_STEPS = 4e5
# Seeing it at rest takes a second, longer one. Up to so many times that length, one is cheaper.
_FIRST_LEEWAY = 8
# A wave never dies down, so the rounding of a rough field's velocities adds up over a long leap.
# Where that may matter, this share of the leap goes first, and smooths the field.
_SMOOTHING = 1 / 256
# Measured on stiff grids in float32.
_STUCK = 0.12
# A leap must end, to be saved, within about so many sweeps, and cells times sweeps.
_MOST_SWEEPS = 1 << 18
_MOST_WORK = 1 << 35
# Functions are looked at over this share of the run, at most, at a time.
_LONGEST_UNSEEN = 1 / 16


@dataclass
class _Ledger:
    """What a checkpoint holds beside the arrays, under these very names."""

    reach: float
    """The longest that the next leap may be."""
    velocity: float
    """A guess at the next leap's last velocity."""
    least_share: float = _LEAST_SHARE
    time: float = 0.0
    steps: int = 0
    dt: float = 0.0
    max_change: float = 0.0
    summed: float = 0.0
    inputs_peak: float = 0.0
    radiation_peak: float = 0.0
    rounding: float = 0.0
    variance: float = 0.0


@dataclass
class Spans:
    """One run of `stepper`, which is a `Leaper` and has its initial field."""

    given: Arguments
    stepper: Stepper
    schedule: Schedule
    session: Session | None
    callback: Callable[[Snapshot], object] | None

    def run(self) -> Run:
        stepper, dtype = self.stepper, self.stepper.problem.dtype
        self._end, self._accuracy = self.schedule.time or 0.0, self.schedule.accuracy or 0.0
        first = stepper.survey_all()
        check_values("u", first.lowest, first.highest, dtype)
        stepper.signals.check_cover(self._end)
        temperatures = [first.lowest, first.highest, *stepper.problem.ambients()]
        gap = resolution(Survey(min(temperatures), max(temperatures), 0), dtype)
        remedy = "Use float64, allow" if dtype == np.float32 else "Allow"
        remedy += " more, or subtract a reference temperature"
        if self._accuracy < 8 * gap:
            raise ValueError(
                f"accuracy = {self._accuracy:g} is more than {dtype} can give, whose numbers lie "
                f"{gap:.2g} apart at these temperatures. {remedy}"
            )
        self._begin(max(temperatures) - min(temperatures))
        state, asked = self._state, set(self.schedule.times or ())
        corners = [series.times for series in stepper.signals.series]
        stops = np.unique(np.concatenate([[self._end], list(asked), *corners]))
        going = not (0.0 in asked and state.steps == 0) or self._report()
        while going and state.time < self._end:
            self._advance(float(stops[np.searchsorted(stops, state.time, "right")]))
            if self.schedule.times is None or state.time in asked:
                going = self._report()
            self._poll()
        self._save()

        error = state.summed + state.inputs_peak + state.radiation_peak
        rounding = state.rounding + math.sqrt(state.variance) + 4 * gap * bool(state.steps)
        if error + rounding > self._accuracy:
            cause = "A function is noisy, or jumps too often; give a Series"
            if rounding > error:
                cause = f"That is the rounding of {dtype}. {remedy}"
            message = (
                f"the error may be {error + rounding:.2g}, above accuracy = {self._accuracy:g}"
            )
            warnings.warn(f"{message}. {cause}", RuntimeWarning, stacklevel=4)
        run = Run(
            u=self.given.export(stepper.result()),
            **{name: getattr(state, name) for name in ("steps", "time", "dt", "max_change")},
            converged=False,
            distance=None,
            device=stepper.device_name,
            error=error + rounding,
        )
        return run._with(stepper.final_readings(run.u, self.given.u, self._forcing.radiated))

    def _begin(self, spread: float) -> None:
        stepper, problem, signals = self.stepper, self.stepper.problem, self.stepper.signals
        self._leaper, limit = cast(Leaper, stepper), min(stepper.stable_dt(), self._end or 1.0)
        check_limit(limit, problem.dtype)
        # Gershgorin's bound on the rates of decay, with room for rounding.
        self._rate = 2.002 / limit
        stepper.prepare(limit, None)
        sweeps = min(max(_MOST_WORK // math.prod(problem.shape), 4096), _MOST_SWEEPS)
        self._longest = math.inf if self._leaper.is_exact else (sweeps / 7) ** 2 * limit
        if signals.functions:
            self._longest = min(self._longest, _LONGEST_UNSEEN * self._end)
        self._forcing = Forcing(
            problem, signals, self._leaper, self._rate, self._accuracy, self._end
        )
        self._is_adaptive = bool(problem.radiates or signals.functions)
        reach = limit if problem.radiates else _FIRST_STEPS * limit
        if not self._is_adaptive and self._end <= _FIRST_LEEWAY * reach:
            reach *= _FIRST_LEEWAY
        held = (series.times for series in signals.series if series.held)
        self._jumps, self._spread = {0.0}.union(*held), spread
        self._state = _Ledger(reach, spread or self._accuracy)
        if self.session and (restored := self.session.restored):
            self._state = _Ledger(**restored.values)
            stepper.write(restored.read("u"))
            tallies = restored.read("tallies")
            signals.integral, radiated = np.split(tallies, [signals.size])
            self._forcing.radiated = radiated.reshape(self._forcing.radiated.shape)
        stepper.time = self._state.time

    def _advance(self, stop: float) -> None:
        """Take one leap towards `stop`, shortened until its errors are within their shares."""
        state, stepper, forcing = self._state, self.stepper, self._forcing
        left, velocity = stop - state.time, state.velocity
        span = left / max(math.ceil(left / min(state.reach, self._longest) - 1e-9), 1)
        if (
            state.time in self._jumps
            and self._drift(self._spread, span) > _SUMMED_SHARE * self._accuracy
            and state.time < state.time + _SMOOTHING * span
        ):
            stop = state.time + _SMOOTHING * span
            left = span = stop - state.time
        peak_allowed, done = _PEAK_SHARE * self._accuracy, 0
        while True:
            # Time itself is rounded, and the shortest leap that moves it must do.
            is_shortest = span <= 4 * math.ulp(stop)
            allowed = _SUMMED_SHARE * self._accuracy * max(span / self._end, _LEAST_SHARE)
            lenient = max(allowed, _SUMMED_SHARE * self._accuracy * state.least_share)
            summed, peak = _charge(forcing.fit(state.time, span), span, lenient)
            if (summed > lenient or peak > peak_allowed) and not is_shortest:
                span, done = span / 2, 0
                continue
            decades = int(np.clip(np.ceil(np.log10(_FOCUS * velocity / allowed)), 3, _MOST_DECADES))
            plan, tail = np.zeros(0), 0.0
            if not self._leaper.is_exact:
                plan, tail = make_plan(span, self._rate, decades)
            last = self._leaper.leap(Leap(span, forcing.polynomials(), plan, done), self._poll)
            stepper.swap()
            survey = stepper.survey_all()
            if not all(map(math.isfinite, (last, *survey))):
                raise ValueError(
                    f"the field overflowed {stepper.problem.dtype} by t = {state.time + span:g}; "
                    "check the units of the source, the fluxes and the capacity"
                )
            velocity = max(last + survey.change, allowed)
            bent, bent_peak = _charge(forcing.curvature(), span, allowed)
            excess = max(bent_peak / peak_allowed, 1e-9)
            if excess > 1 and not is_shortest:
                span, done = span * max(0.8 / math.sqrt(excess), 0.1), 0
            elif _FOCUS * velocity * tail > allowed and decades < _MOST_DECADES:
                velocity, done = 2 * velocity, len(plan)
            else:
                break
            stepper.swap()

        time = stop if span >= left else state.time + span
        is_rough = summed * self._end > _SUMMED_SHARE * self._accuracy * span
        state.least_share = min(max(state.least_share * (2 if is_rough else 0.9), _LEAST_SHARE), 1)
        summed += bent + _FOCUS * velocity * tail
        dtype = stepper.problem.dtype
        gap = resolution(survey, dtype) + float(np.finfo(dtype).eps) * survey.change
        leaps, share = math.ceil((stop - time) / span), _SUMMED_SHARE * self._accuracy
        skipped, share = (survey.change + summed + bent_peak) * leaps, share * left / self._end
        if forcing.is_constant and skipped <= share:
            if (hidden := gap * leaps) > share:
                stepper.time = stop
                hidden = min(hidden, 2 * distance(stepper, math.inf))
            # If leaps can grow no longer, none will see the change, and the run ends in a warning.
            if hidden <= share + 8 * gap or state.reach >= self._longest:
                summed, time, state.rounding = summed + skipped, stop, state.rounding + hidden
        forcing.accept(time - state.time)
        state.rounding += gap / 2
        state.variance += len(plan) * gap**2 + self._drift(min(last, survey.change), span) ** 2
        if self._leaper.is_exact:
            # Rates are known only to the rounding of the greatest.
            state.rounding += min(math.ulp(1.0) * self._rate * span, 1) * survey.change
        else:
            # A slow cell's wave sticks while its velocity is under a rounding.
            state.variance += min(_STUCK * gap * math.sqrt(self._rate * span), survey.change) ** 2
        growth = min(0.9 / math.sqrt(excess), 2.0 if self._is_adaptive else 4.0)
        state.reach = max(growth * span, state.reach * (span >= left and growth >= 1))
        state.summed += summed
        state.inputs_peak = max(state.inputs_peak, peak)
        state.radiation_peak = max(state.radiation_peak, bent_peak)
        state.steps, state.dt, state.velocity = state.steps + 1, time - state.time, velocity
        state.time = stepper.time = time
        state.max_change = survey.change

    def _drift(self, velocity: float, span: float) -> float:
        """What the rounding of velocities of that size may add up to in a leap."""
        eps = 0.0 if self._leaper.is_exact else float(np.finfo(self.stepper.problem.dtype).eps)
        return float(eps * velocity * (self._rate * span / 2) ** 0.75 / 2)

    def _report(self) -> bool:
        if self.callback is None:
            return True
        now: dict[str, Any] = {n: getattr(self._state, n) for n in ("steps", "time", "max_change")}
        return report(self.given, self.stepper, self.callback, **now, total_steps=None)

    def _poll(self) -> None:
        """In the middle of a leap, this saves the field that it started from."""
        if self.session and self.session.due():
            self._save()

    def _save(self) -> None:
        if self.session:
            tallies = np.append(self.stepper.signals.integral, self._forcing.radiated)
            arrays = {"u": self.stepper.read(), "tallies": tallies}
            note = f"t = {self._state.time:g} of {self._end:g}"
            self.session.save(asdict(self._state), arrays, note=note)


def _charge(misfits: list[Misfit], span: float, allowed: float) -> tuple[float, float]:
    """What they add to the error: summed, and at its peak."""
    if (summed := span * sum(misfit.rate for misfit in misfits)) <= allowed:
        return float(summed), 0.0
    peak = sum(misfit.degrees for misfit in misfits if misfit.degrees < math.inf)
    return float(span * sum(m.rate for m in misfits if m.degrees == math.inf)), float(peak)
