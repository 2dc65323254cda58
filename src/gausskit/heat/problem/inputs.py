"""What is added to a discretisation's sources anew in each step: varying inputs, and radiation.

The values of all signals at one time are one row of numbers. A sparse table, which stays on the
device, says how much of which of them each cell gets.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gausskit.heat.problem.conditions import Flux, Radiative, check_above_absolute_zero, numbers
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.signals import (
    SAMPLED_SHARES,
    Function,
    Series,
    Signal,
    Term,
    frozen,
    split,
)
from gausskit.heat.problem.statement import Problem
from gausskit.heat.problem.surfaces import STEFAN_BOLTZMANN, cell_volumes, radiating_temperatures

# Explicit steps get their rows about so many values at a time.
_WINDOW_VALUES = 1 << 14
_LEEWAY = 1e-9
_ROUNDING = 1e-15
# A cell in the table takes up to ten values. So from this share of the cells, a whole array is
# less.
_DENSE_SHARE = 0.1


class Signals:
    """A problem's signals, side by side in a row. The row's first number is always 0."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.size = problem, 1
        self.places: dict[Signal, slice] = {}
        for signal in dict.fromkeys(term.signal for _, term in problem.terms):
            width = math.prod(signal.shape) if isinstance(signal, Function) else 1
            self.places[signal] = slice(self.size, self.size + width)
            self.size += width
        self.series = [signal for signal in self.places if isinstance(signal, Series)]
        self.functions = [signal for signal in self.places if isinstance(signal, Function)]
        self.integral = np.zeros(self.size)
        """Of the rows, over the time that has been stepped."""
        self._window, self._first = np.zeros((0, self.size)), 0

    def check_cover(self, end: float) -> None:
        for what, (signal, _, _) in self._problem.terms:
            if isinstance(signal, Series):
                first, before, last = signal.times[[0, -2, -1]]
                last += signal.held * (last - before)
                if first > _LEEWAY * end or last < (1 - _LEEWAY) * end:
                    raise ValueError(
                        f"the Series for {what} covers t = {first:g} to {last:g}, but the run goes "
                        f"from 0 to {end:g}; extend it, shorten the run, or check its unit of time"
                    )

    def at(self, times: HostArray) -> HostArray:
        rows = np.zeros((len(times), self.size))
        for signal, place in self.places.items():
            rows[:, place] = signal(times).reshape(len(times), -1)
        for where, c in self._problem.conditions() if self.functions else ():
            if isinstance(c, Radiative):
                for row in rows.min(axis=0), rows.max(axis=0):
                    coldest = min(np.min(frozen(v, self.named(row))) for v in (c.ambient, c.fluid))
                    check_above_absolute_zero(f"the ambient on {where}", coldest, c.offset)
        return rows

    def before(self, time: float) -> HostArray:
        """The row that a field at `time` has felt last, even if a held Series changes just then."""
        row: HostArray = self.at(np.array([time]))[0]
        for series in self.series:
            if series.held:
                row[self.places[series]] = series(time * (1 - _ROUNDING))
        return row

    def fingerprint(self, end: float) -> int:
        return zlib.crc32(self.at(end * SAMPLED_SHARES).tobytes())

    def named(self, row: HostArray) -> dict[Signal, HostArray]:
        return {signal: row[place] for signal, place in self.places.items()}

    def for_steps(self, first: int, count: int, dt: float, last: int) -> tuple[HostArray, int]:
        """Rows for explicit steps, and the number of the one for step `first`. They count as taken.

        A step gets a Series' mean, so no pulse is too short for it, and a function's middle value.
        """
        if not self._first <= first <= self._first + len(self._window) - count:
            ahead = max(count, min(_WINDOW_VALUES // self.size, last - first))
            edges = (first + np.arange(ahead + 1)) * dt
            self._window, self._first = self.at(edges[:-1] + dt / 2), first
            for series in self.series:
                corners = _between(series.times, edges[0], edges[-1])
                for step in np.unique(np.searchsorted(edges, corners) - 1):
                    start, stop = edges[step : step + 2]
                    cuts = np.array([start, *_between(corners, start, stop), stop])
                    if len(cuts) > 2:
                        mean = np.diff(cuts) @ series((cuts[1:] + cuts[:-1]) / 2) / (stop - start)
                        self._window[step, self.places[series]] = mean
        row = first - self._first
        self.integral += dt * self._window[row : row + count].sum(axis=0)
        return self._window, row


class Drive(NamedTuple):
    """What one term adds to the sources: ``coefficients * row[columns]`` in those `cells`."""

    cells: HostArray
    coefficients: HostArray
    columns: HostArray
    degrees: float = math.inf
    """If it is a temperature of the surroundings, the most of that for a unit of the signal."""


class Inputs:
    """Entries and radiating cell faces, each sorted by their cell."""

    def __init__(
        self,
        discretisation: Discretisation,
        signals: Signals,
        *,
        tangents: bool,
        patterns: bool = False,
    ) -> None:
        """With `tangents`, each radiating cell face is instead a signal, after all the others.

        With `patterns`, the sources that are a Series over much of the grid stay out of the table.
        """
        problem, unit = discretisation.problem, discretisation.conductance_unit
        self.drives: list[Drive] = []
        self.width = signals.size
        self.patterns: list[Drive] = []
        radiating: list[list[Any]] = []

        def columns(term: Term) -> Any:
            return signals.places[term.signal].start + term.index

        def parts(value: Any) -> tuple[Any, Any, Any]:
            constant, terms = split(value)
            return (constant, terms[0].weight, columns(terms[0])) if terms else (constant, 0, 0)

        for term in split(problem.varying_source)[1]:
            weight, index = (
                np.broadcast_to(a, problem.shape) for a in (term.weight, columns(term))
            )
            cells = np.flatnonzero(weight)
            heat = weight.flat[cells] * cell_volumes(problem, cells) / unit
            is_dense = len(cells) > _DENSE_SHARE * weight.size and isinstance(term.signal, Series)
            kind = self.patterns if patterns and is_dense else self.drives
            kind.append(Drive(cells, heat, index.flat[cells]))
        # A constant surface adds nothing, and need not be listed.
        for s in discretisation.surfaces if problem.terms else discretisation.listed:
            c, is_flux, count = s.condition, isinstance(s.condition, Flux), len(s.cells)
            gain = s.area / unit / (1 if is_flux else s.depth + s.film)
            if s.radiates and tangents:
                self.drives.append(Drive(s.cells, np.ones(count), self.width + np.arange(count)))
                self.width += count
            elif s.radiates:
                beta = STEFAN_BOLTZMANN * c.emissivity * s.depth
                both = (
                    x for pair in zip(parts(c.ambient), parts(c.fluid), strict=True) for x in pair
                )
                radiating.append([s.cells, gain, c.h * s.depth, beta, c.offset, *both])
            else:
                for term in (t for _, value in numbers(c) for t in split(value)[1]):
                    degrees = math.inf if is_flux else np.max(np.abs(term.weight), initial=0)
                    index = np.broadcast_to(columns(term), count)
                    self.drives.append(Drive(s.cells, gain * term.weight, index, degrees))

        entries, faces = _sorted([drive[:3] for drive in self.drives], 3), _sorted(radiating, 11)
        self.cells = np.union1d(entries[0], faces[0]).astype(np.intp)
        self._owners = [np.searchsorted(self.cells, table[0]) for table in (entries, faces)]
        self.starts = np.array(
            [o.searchsorted(np.arange(len(self.cells) + 1)) for o in self._owners]
        )
        """For entries and for faces: the first of each cell's, and then their count."""
        self.coefficients = entries[1].astype(problem.dtype)
        self.columns, self.face_columns = entries[2].astype(np.intp), faces[9:].astype(np.intp)
        self.faces = faces[1:9].astype(problem.dtype)
        """Rows: conductance, biot, beta and offset; then for ambient and fluid the constants, and
        the weights of the signals in `face_columns`."""
        listed = np.concatenate([np.zeros(0), *(part[0] for part in radiating)])
        self._face_order, self._watts = np.argsort(listed, kind="stable"), unit * faces[1]

    def radiated(self, tally: HostArray, dt: float) -> HostArray:
        """The heat through each radiating cell face, in the order of the surfaces."""
        heat = np.empty(len(self._watts))
        heat[self._face_order] = dt * self._watts * tally.sum(axis=0, dtype=float)
        return heat

    def sources(self, u: HostArray, row: HostArray, tally: HostArray | None = None) -> HostArray:
        """What is added to each of `cells`. It adds this step to a `Stepper`'s `tally`."""
        added = np.bincount(self._owners[0], self.coefficients * row[self.columns], len(self.cells))
        if self.faces.size:
            ambient, fluid = self.faces[4:6] + self.faces[6:8] * row[self.face_columns].astype(
                u.dtype
            )
            inner = u.flat[self.cells[self._owners[1]]]
            held = radiating_temperatures(inner, ambient, fluid, *self.faces[1:4])
            if tally is not None:
                tally[0] += held - inner
            added = added + np.bincount(self._owners[1], self.faces[0] * held, len(self.cells))
        return added


def _between(rising: HostArray, start: float, stop: float) -> HostArray:
    return rising[rising.searchsorted(start, "right") : rising.searchsorted(stop)]


def _sorted(parts: Sequence[Sequence[Any]], height: int) -> HostArray:
    """One table of the parts' columns, in the order of its first row."""
    table = np.hstack([np.zeros((height, 0)), *(np.broadcast_arrays(*part) for part in parts)])
    return table.take(np.argsort(table[0], kind="stable"), axis=1)
