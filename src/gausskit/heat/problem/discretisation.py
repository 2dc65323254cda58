"""The one discretisation: a problem as a network of cells.

The equation ``capacity * du/dt = div(conductivity * grad u) + source`` is taken by finite volumes.
Each cell i has a heat capacity C, a source S and a conductance G to ground, and each face between
two cells a link g, so that

    C[i] du[i]/dt = S[i] - G[i] u[i] + Σ g (u[j] - u[i])

A link is its face's area over the resistances of the two half cells, ``width / (2 k)`` each.
Where a cell face meets the surroundings, half a cell and the film in series add to G, and add G
times the ambient temperature to S; a flux adds to S alone. The cells of a fixed face have no C, S,
G or links. To their neighbours they are surroundings, whose film is their own half cell.
The cells of a region have none of them either, and a perfect insulator has no surface.

Radiation enters by its tangent at the surface's temperature. For explicit steps it enters instead
as a surface that is held at that temperature, which each step works out anew; G is then constant.

An explicit step is stable while ``dt <= C / (G + Σ g)`` in every cell. Each new value is then a
weighted mean of old ones, plus the source, so no step overshoots.

Lengths and conductivities are divided by powers of two, which keeps any units in the range of
float32 and changes no digit. Capacities are then in units of time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from gausskit.heat.problem.conditions import Convective, Fixed
from gausskit.heat.problem.fields import Field, HostArray, layers, quotient, take
from gausskit.heat.problem.network import HostNetwork, difference
from gausskit.heat.problem.statement import Problem
from gausskit.heat.problem.surfaces import (
    Surface,
    find_surfaces,
)

# In these units, a conductance that float32 is sure to hold.
_LEAST_GROUND = 1e-15


class Terms(NamedTuple):
    """The network in some rows, on the host."""

    links: list[HostArray]
    """As in `network`, but the first axis has one more: those above the last row."""
    ground: HostArray
    source: HostArray
    capacity: HostArray

    def inflow(self, u: HostArray, rows: range) -> HostArray:
        """The net inflow to each cell, given the whole field."""
        own = u[rows.start : rows.stop]
        flux = np.concatenate([u[rows.start - 1][None], own, u[rows.stop % len(u)][None]])
        flux = (flux[1:] - flux[:-1]) * self.links[0]
        flow: HostArray = flux[1:] - flux[:-1]
        for axis in range(1, u.ndim):
            flow += difference(difference(own, axis) * self.links[axis], axis, forward=True)
        flow += self.source - self.ground * own
        return flow

    def total(self) -> HostArray:
        """The sum of each cell's conductances."""
        first, *others = self.links
        total: HostArray = self.ground + first[:-1] + first[1:]
        for axis, link in enumerate(others, 1):
            total += link + np.roll(link, -1, axis)
        return total


class Discretisation:
    """The units, and what the surfaces add. The rest is worked out for the rows that are asked for.

    Those methods need the problem on the host; `device_network` has their twins.
    """

    def __init__(
        self, problem: Problem, surfaces: Sequence[Surface], u: Field | None = None
    ) -> None:
        """Radiating surfaces count as they were linearised.

        With the packed field `u`, which gives the fixed faces, `surfaces` are just the radiating
        ones. A device finds the others for itself, so they are listed only if the host asks.
        """
        self.problem, self.listed, self.u = problem, surfaces, u
        typical = [axis.typical_width for axis in problem.axes]
        self.length = length = 2.0 ** round(sum(map(math.log2, typical)) / problem.ndim)
        self.conductivity_unit = 2.0 ** math.frexp(problem.conductivity_range[1] or 1.0)[1] / 2
        self.conductance_unit = self.conductivity_unit * length ** (problem.ndim - 2)
        self.per_volume = length / self.conductivity_unit * length
        """What turns a source or a capacity, times the widths, into these units."""

    @cached_property
    def surfaces(self) -> Sequence[Surface]:
        if self.u is None:
            return self.listed
        return [*find_surfaces(self.problem, self.u, radiating=False), *self.listed]

    @property
    def cells(self) -> HostArray:
        """The numbers of the cells that have a surface, rising."""
        return self._by_cell[0]

    @property
    def surface(self) -> HostArray:
        """For each of those its conductance to ground, the ambient temperature and the inflow."""
        return self._by_cell[1]

    @property
    def is_grounded(self) -> bool:
        """Whether any cell has a conductance to ground. The faces' conditions often tell."""
        problem = self.problem
        least_h = _LEAST_GROUND * self.conductivity_unit / self.length
        if problem.conductivity_range[0] and problem.labels is None and all(problem.free):
            for c in (face for pair in problem.faces for face in pair):
                is_cooled = isinstance(c, Convective) and np.min(c.h) > least_h
                if is_cooled or c == "fixed" or isinstance(c, Fixed):
                    return True
        return bool(self.surface[0].any())

    @cached_property
    def _by_cell(self) -> tuple[HostArray, HostArray]:
        return self.by_cell(self.surfaces)

    def by_cell(self, surfaces: Sequence[Surface]) -> tuple[HostArray, HostArray]:
        """`cells` and `surface` for some surfaces."""
        numbers = np.concatenate([np.zeros(0, np.intp), *(surface.cells for surface in surfaces)])
        order = np.argsort(numbers, kind="stable")
        is_new = np.diff(rising := numbers[order], prepend=-1) > 0
        cells = rising[is_new]
        owners, first = np.empty_like(order), 0
        owners[order] = np.cumsum(is_new) - 1
        ground, heat, inflow = np.zeros((3, len(cells)))
        for s in surfaces:
            # No surface has a cell twice.
            own, area = (
                owners[first : (first := first + len(s.cells))],
                s.area / self.conductance_unit,
            )
            conductance = area / (s.depth + s.film)
            for total, factor, part in (
                (ground, 1, conductance),
                (heat, s.ambient, conductance),
                (inflow, s.inflow, area),
            ):
                if np.any(factor):
                    total[own] += factor * part
        with np.errstate(over="ignore"):
            return cells, np.array([ground, quotient(heat, ground), inflow], self.problem.dtype)

    @classmethod
    def tangent_at(cls, problem: Problem, u: Field) -> Discretisation:
        """With the flows that the packed field `u` has."""
        surfaces = find_surfaces(problem, u, radiating=True)
        return cls(problem, [s.linearised(s.radiating_at(take(u, s.cells))) for s in surfaces], u)

    @classmethod
    def for_steps(cls, problem: Problem, u: Field) -> Discretisation:
        """Radiating surfaces are held at zero; `inputs` adds their temperatures in each step."""
        surfaces = find_surfaces(problem, u, radiating=True)
        return cls(problem, [replace(s, film=0.0) for s in surfaces], u)

    def terms(self, rows: range, *, ambient: bool = True) -> Terms:
        """Without `ambient`, the sources are those of a problem whose surroundings are at zero."""
        problem, real = self.problem, self.problem.dtype.type
        around = np.arange(rows.start - 1, rows.stop + 1) % problem.shape[0]
        widths = [self._widths(axis, around) for axis in range(problem.ndim)]
        own = [widths[0][1:-1], *widths[1:]]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            labels = problem.labels
            solid = np.ones([1] * problem.ndim, real) if labels is None else labels[around] == 0
            links = []
            for axis in range(problem.ndim):
                k = np.abs(_rows_of(problem.conductivity_along(axis), around))
                k = (k / self.conductivity_unit).astype(real) * solid
                links.append(self._links(axis, rows, widths, k))
            volume = reduce(np.multiply, own) * real(self.per_volume)
            volume *= 1 if labels is None else solid[1:-1]
            source, capacity = (
                volume * _rows_of(values, slice(rows.start, rows.stop)).astype(real)
                for values in (problem.source, problem.capacity)
            )
            ground, row = np.zeros_like(source), math.prod(problem.shape[1:])
            first, end = np.searchsorted(self.cells, [rows.start * row, rows.stop * row])
            cells = self.cells[first:end] - rows.start * row
            conductance, temperature, inflow = self.surface[:, first:end]
            ground.flat[cells] = conductance
            source.flat[cells] += inflow + ambient * conductance * temperature
        return Terms(links, ground, source, capacity)

    def network(self) -> tuple[HostNetwork, HostArray]:
        """The whole network, and its sources."""
        (first, *others), ground, source, _ = self.terms(range(self.problem.shape[0]))
        return HostNetwork([first[:-1], *others], ground), source

    def _widths(self, axis: int, rows: HostArray) -> HostArray:
        """Along that axis of an array; zero in a fixed face."""
        problem, free = self.problem, self.problem.free[axis]
        cells = np.arange(problem.shape[axis]) if axis else rows
        widths = ((cells >= free.start) & (cells < free.stop)) * problem.axes[axis].widths(cells)
        return np.asarray(widths / self.length, problem.dtype).reshape(
            -1, *[1] * (problem.ndim - 1 - axis)
        )

    def _links(self, axis: int, rows: range, widths: list[HostArray], k: HostArray) -> HostArray:
        """`widths` and `k` cover one more row at each end."""
        area = reduce(np.multiply, widths[:axis] + widths[axis + 1 :], k.dtype.type(2))
        width = widths[axis].reshape((1,) * axis + widths[axis].shape)
        halves = np.where(width > 0, width / k, np.inf)
        links: HostArray = area / (halves + np.roll(halves, 1, axis))
        if not self.problem.periodic[axis]:
            outer = np.arange(rows.start - 1, rows.stop + 1) % self.problem.shape[0] == 0
            links[layers(axis, 0, 1) if axis else outer] = 0
        return links[1:-1] if axis else links[1:]


def _rows_of(values: Any, rows: HostArray | slice) -> HostArray:
    return np.asarray(values if isinstance(values, float) else values[rows])
