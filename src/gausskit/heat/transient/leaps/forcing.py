"""Over one leap: the inputs as polynomials in time, and radiation as its tangent."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gausskit.heat.problem.conditions import check_above_absolute_zero, with_numbers
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import HostArray, quotient, take
from gausskit.heat.problem.inputs import Signals
from gausskit.heat.problem.signals import frozen
from gausskit.heat.problem.statement import Problem
from gausskit.heat.problem.surfaces import STEFAN_BOLTZMANN, Surface, cell_volumes
from gausskit.heat.transient.leaps.chebyshev import MOST_POWERS, Leaper

# Functions are also checked at so many even times over a run, and for about so many values in all.
# A prime keeps those times out of step with a train of pulses.
_MARKS = 2039
_MARKED_VALUES = 1 << 21


class Misfit(NamedTuple):
    """An error as a temperature of the surroundings, and as a rate of warming. Either bounds it."""

    degrees: float
    rate: float


class Forcing:
    """For each try at a leap: `fit`, `polynomials`, the leap, `curvature` and perhaps `accept`."""

    def __init__(
        self,
        problem: Problem,
        signals: Signals,
        leaper: Leaper,
        rate: float,
        accuracy: float,
        end: float,
    ) -> None:
        self._problem, self._signals, self._leaper = problem, signals, leaper
        self._rate, self._accuracy = rate, accuracy
        surfaces, unit = leaper.discretisation.surfaces, leaper.discretisation.conductance_unit
        self._linear = [s for s in surfaces if not s.radiates]
        self._radiating = [s for s in surfaces if s.radiates and len(s.cells)]
        self.radiated = np.zeros((2, sum(len(s.cells) for s in self._radiating)))
        """As for `Passage`."""
        self._behind = [self._capacities(s.cells) for s in self._radiating]
        self._warming = [
            quotient(unit * np.abs(drive.coefficients), self._capacities(drive.cells))
            for drive in (leaper.inputs.drives if signals.functions else ())
        ]
        # Between its corners a Series is linear, but radiation takes its fourth power.
        powers = MOST_POWERS if signals.functions or (signals.series and self._radiating) else 2
        self._nodes = (1 - np.cos((np.arange(powers) + 0.5) * np.pi / powers)) / 2
        self._checks = (1 - np.cos(np.arange(powers + 1) * np.pi / powers)) / 2
        self._marks = np.linspace(0, end, min(_MARKS, _MARKED_VALUES // signals.size) + 1)
        self._inverse = np.linalg.inv(np.vander(self._nodes, increasing=True))

    @property
    def is_constant(self) -> bool:
        """Up to the next corner."""
        return not self._signals.functions and bool((self._rows == self._rows[0]).all())

    def fit(self, start: float, span: float) -> list[Misfit]:
        """Take the leap's times. Returns how far the functions lie from their polynomials."""
        signals, found, self._span = self._signals, [], span
        self._rows = signals.at(start + span * self._nodes)
        self._coefficients = self._through(self._rows)
        if not signals.functions:
            return []
        marks = self._marks[(self._marks > start) & (self._marks < start + span)]
        checks = np.append(self._checks, (marks - start) / span)
        rows = signals.at(start + span * checks)
        fitted = np.vander(checks, len(self._nodes), increasing=True) @ self._coefficients
        misfit = np.zeros(self._leaper.inputs.width)
        for function in signals.functions:
            # Twice what is seen, for what lies between; less the rounding of the function and fit.
            own, noise = signals.places[function], 4 * function.eps + 1e-12
            seen = np.abs(rows[:, own] - fitted[:, own]).max(axis=0)
            misfit[own] = 2 * np.maximum(seen - noise * np.abs(rows[:, own]).max(axis=0), 0)
        for drive, warming in zip(self._leaper.inputs.drives, self._warming, strict=True):
            if (errors := misfit[drive.columns]).any():
                found.append(Misfit(drive.degrees * errors.max(), (warming * errors).max()))
        for s in self._radiating:
            # Each of its temperatures has one term at most.
            a, b = self._conditions(s, np.outer([0, 1], misfit[: signals.size]))
            worst = float(max(np.max(abs(b.ambient - a.ambient)), np.max(abs(b.fluid - a.fluid))))
            found.append(Misfit(worst, worst * self._rate))
        return found

    def polynomials(self) -> HostArray:
        """A `Leap`'s coefficients. This gives the leaper the tangents' conductances as well."""
        if not self._radiating:
            return self._coefficients
        self._before = self._balances(self._coefficients[0])
        tangents = self._tangents = [
            [replace(s, condition=c).linearised(at) for c in self._conditions(s, self._rows)]
            for s, (_, at) in zip(self._radiating, self._before, strict=True)
        ]
        both = Discretisation(self._problem, [*self._linear, *(own[0] for own in tangents)])
        self._leaper.set_ground(both)
        sources = [[t.area / (t.depth + t.film) * t.ambient for t in own] for own in tangents]
        radiated = self._through(np.hstack(sources) / both.conductance_unit)
        return np.hstack([self._coefficients, radiated])

    def curvature(self) -> list[Misfit]:
        """How far radiation has come to lie from its tangent."""
        if not self._radiating:
            return []
        self._after, degrees, rate = self._balances(self._coefficients.sum(axis=0)), 0.0, 0.0
        for s, behind, (_, before), (_, after) in zip(
            self._radiating, self._behind, self._before, self._after, strict=True
        ):
            c, rise = s.condition, after - before
            kelvin, grey = np.maximum(before + c.offset, 1e-3), STEFAN_BOLTZMANN * c.emissivity
            flux = grey * rise**2 * np.abs(6 * kelvin**2 + 4 * kelvin * rise + rise**2)
            degrees = max(degrees, quotient(flux, c.h + 4 * grey * kelvin**3).max())
            rate += (flux * s.area / behind).max()
        return [Misfit(degrees, rate)]

    def accept(self, duration: float) -> None:
        """Tally the leap. Beyond its span, the field was at rest."""
        self._signals.integral += duration * self._mean(self._coefficients)
        tallies = [np.zeros((2, 0))]
        for number, s in enumerate(self._radiating):
            (before, _), (after, at) = self._before[number], self._after[number]
            what = f"the temperature on {s.name}"
            check_above_absolute_zero(what, at + self._accuracy, s.condition.offset)
            # The cells are taken to change evenly, which `Passage` corrects.
            timed = zip(self._tangents[number], self._nodes, strict=True)
            fluxes = np.array(
                [t.linear_balance(before + x * (after - before))[0] for t, x in timed]
            )
            at_rest = (duration - self._span) * (at - after) / s.depth
            heat = s.area * (self._span * self._mean(self._through(fluxes)) + at_rest)
            tallies.append(np.array([heat, duration * after - self._span * (after - before) / 2]))
        self.radiated += np.hstack(tallies)

    def _mean(self, coefficients: HostArray) -> HostArray:
        return np.asarray(1 / np.arange(1, len(self._nodes) + 1) @ coefficients)

    def _through(self, rows: HostArray) -> HostArray:
        """The polynomials that take those values at the nodes; exact for a constant."""
        coefficients: HostArray = self._inverse @ (rows - rows[0])
        coefficients[0] += rows[0]
        return coefficients

    def _conditions(self, surface: Surface, rows: HostArray) -> list[Any]:
        changes = (partial(frozen, signals=self._signals.named(row)) for row in rows)
        if not self._signals.places:
            return [surface.condition] * len(rows)
        return [with_numbers(surface.condition, change) for change in changes]

    def _balances(self, row: HostArray) -> list[tuple[HostArray, HostArray]]:
        """For each radiating surface, the temperatures of its cells and its own."""
        found = []
        for s in self._radiating:
            inner, (now,) = take(self._leaper.current(), s.cells), self._conditions(s, row[None])
            found.append((inner, replace(s, condition=now).radiating_at(inner)))
        return found

    def _capacities(self, cells: HostArray) -> HostArray:
        return np.asarray(cell_volumes(self._problem, cells) * take(self._problem.capacity, cells))
