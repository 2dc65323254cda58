"""What an engineer reads off a field: flows, the temperatures of surfaces, and probes.

The field stays where it is. `tallies` sums it there, and a probe fetches the cells round it.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gausskit.heat.problem.conditions import AXES, Flux, Radiative, check_above_absolute_zero
from gausskit.heat.problem.fields import (
    Field,
    HostArray,
    as_type,
    copied,
    on_host,
    quotient,
    take,
    view,
    without_queue,
)
from gausskit.heat.problem.grid import integral
from gausskit.heat.problem.signals import finite_values
from gausskit.heat.problem.statement import Problem
from gausskit.heat.problem.surfaces import find_surfaces
from gausskit.heat.tallies import Tally, sum_box, sum_surfaces

# In cells. A point this near a cell's side lies on it.
_SLACK = 1e-6
_MOST_CELLS_COPIED = 1 << 20
_SAMPLE = 1 << 12
# Of the largest flow. Flows that may be further off get a warning.
_NOTABLE = 0.01
# So many roundings are a true difference.
_CLEAR = 16


class Temperatures(NamedTuple):
    """The lowest, the mean by area or volume, and the highest temperature of a surface or a box."""

    min: float
    mean: float
    max: float


def temperatures(tallies: Mapping[str, Tally]) -> dict[str, Temperatures]:
    """Of those that have any cells."""
    return {
        # Rounding must not take the mean of equal temperatures away from them.
        name: Temperatures(t.lowest, min(max(t.integral / t.size, t.lowest), t.highest), t.highest)
        for name, t in tallies.items()
        if t.size
    }


def _gap(*values: float) -> float:
    return float(np.spacing(np.float32(max(map(abs, values)))))


class Keeper:
    """Keeps what a result needs of the caller's arrays, whatever becomes of them.

    Copies would slow a large regular grid's steps. So unless told to `copy`, its arrays are only
    watched for changes, by a sample.
    """

    def __init__(self, problem: Problem, *, copy: bool = False) -> None:
        cells = math.prod(problem.shape)
        self._copies = copy or not problem.is_regular or cells <= _MOST_CELLS_COPIED
        self._step, self._watched = cells // _SAMPLE | 1, list[tuple[Field, Field]]()

    def keep(self, field: Field) -> Field:
        if self._copies:
            return without_queue(copied(field))
        field = field if isinstance(field, np.ndarray) else as_type(field, field.dtype)
        self._watched.append((without_queue(field), without_queue(copied(field, self._step))))
        return self._watched[-1][0]

    def field(self, u: Any) -> Field:
        """The caller's array `u`, packed."""
        field = self.checked(view(u))
        return as_type(field, field.dtype)

    def checked(self, field: Field) -> Field:
        for array, sample in self._watched:
            if not np.array_equal(on_host(copied(array, self._step)), on_host(sample)):
                raise RuntimeError(
                    "an array that this run was given has been changed since; read the result's "
                    "flows and temperatures first, or give the run a copy"
                )
        return field


class Readings:
    """Of the packed field that `fetch` gives. For a slab, both it and `problem` include halos."""

    def __init__(
        self, problem: Problem, fetch: Callable[[], Field], own: range | None = None
    ) -> None:
        self.problem, self.fetch = problem, fetch
        self.own = range(problem.shape[0]) if own is None else own
        self.joins: dict[int, int] = {}
        """Those of a slab's own rows that are periodic faces of the whole grid, by side."""
        self.named: dict[str, Any] = {"probes": {}, "boxes": {}, "history": {}}
        """What a problem file adds."""
        self.heat: Callable[[], dict[str, float]] | None = None

    @cached_property
    def totals(self) -> dict[str, Tally]:
        """Of each face, patch and region."""
        return self.sum_surfaces(self.fetch())

    def sum_surfaces(self, u: Field) -> dict[str, Tally]:
        return sum_surfaces(self.problem, u, self.own, self.joins)

    @cached_property
    def power(self) -> float:
        """The sum of the sources."""
        problem, source = self.problem, self.problem.source
        if isinstance(source, float) and not source:
            return 0.0
        rows, *others = problem.free
        box = [range(max(rows.start, self.own.start), min(rows.stop, self.own.stop)), *others]
        index = tuple(slice(cells.start, cells.stop) for cells in box)
        solid = None if problem.labels is None else problem.labels[index] == 0
        if not isinstance(source, float):
            return sum_box(source, index, problem.axes, box, solid).integral
        heated = np.broadcast_to(True, list(map(len, box))) if solid is None else solid
        return source * integral(heated, problem.axes, box)

    @cached_property
    def blur(self) -> dict[str, float]:
        """How far float32's rounding of the cells may move each flow. Empty if it cannot matter."""
        problem, tallies = self.problem, {n: t for n, t in self.totals.items() if t.size}
        if problem.dtype != np.float32:
            return {}
        errors = {n: _gap(t.lowest, t.highest) / 2 for n, t in tallies.items()}
        most = 2 * problem.conductivity_range[1] / min(np.min(a.spacing) for a in problem.axes)
        if all(most * t.size * errors[n] <= self._allowed for n, t in tallies.items()):
            return {}
        blur, width = dict.fromkeys(tallies, 0.0), math.prod(problem.shape[1:])
        for s in find_surfaces(problem, self.fetch(), idle=True, joins=self.joins):
            if (
                own := (s.cells >= self.own.start * width) & (s.cells < self.own.stop * width)
            ).any():
                blur[s.name] += errors[s.name] * float((s.area / (s.depth + s.film))[own].sum())
        return blur

    @property
    def _allowed(self) -> float:
        return _NOTABLE * max(abs(self.power), *(abs(t.flow) for t in self.totals.values()))

    @property
    def _has_one_temperature(self) -> bool:
        """Whether all the surroundings have, and give no flux."""
        met = set(self.problem.ambients())
        for name, c in self.problem.conditions():
            if isinstance(c, Flux) and np.any(c.inflow):
                return False
            if c == "fixed" and (t := self.totals[name]).size:
                met |= {t.lowest, t.highest}
        return len(met) < 2

    def check_flows(self, *, steady: bool) -> None:
        """A flow is a difference over half a cell, which rounding may hide."""
        problem, totals, blur = self.problem, self.totals, self.blur
        if problem.dtype != np.float32 or (blur and not any(blur.values())):
            return
        missed = sum(t.flow for t in totals.values()) + self.power
        if steady and abs(missed) > self._allowed:
            fault = f"the flows miss their balance by {missed:.3g}"
        elif (worst := max(blur.values(), default=0)) > self._allowed:
            fault = f"the flow at {max(blur, key=blur.__getitem__)} may be off by {worst:.2g}"
        else:
            return
        # With nothing to drive heat, or no way for it, zero is as good as any rounding.
        is_driven = any(abs(t.flow) > _CLEAR * blur.get(n, 0) for n, t in totals.items())
        means = [t.mean for n, t in temperatures(totals).items() if blur.get(n)]
        if means and problem.conductivity_range[0] and not problem.regions:
            is_driven |= np.ptp(means) > _CLEAR * _gap(*means)
        if self.power or (is_driven and not (steady and self._has_one_temperature)):
            warnings.warn(
                f"{fault}, as float32 cannot resolve the temperatures at a surface. Use float64, "
                "or subtract a reference temperature",
                RuntimeWarning,
                stacklevel=3,
            )

    def check_radiation(self) -> None:
        for name, c in self.problem.conditions():
            if isinstance(c, Radiative):
                coldest = self.totals[name].lowest
                check_above_absolute_zero(f"the temperature on {name}", coldest, c.offset)

    def at(self, points: Any) -> Any:
        """See `SteadyState.at`."""
        points, ndim = np.asarray(finite_values("a point", points)), self.problem.ndim
        if ndim == 1 and points.shape[-1:] != (1,):
            points = points[..., None]
        if points.shape[-1:] != (ndim,):
            raise ValueError(f"a point needs {ndim} coordinates, one for each axis of the grid")
        values = self._interpolate(points.reshape(-1, ndim)).reshape(points.shape[:-1])
        return values if values.ndim else float(values)

    def _cell_faces(self, cells: HostArray, u: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        """The rising keys of those cells' surfaces, their temperatures, and their Biot numbers."""
        cells, places = np.unique(cells, return_index=True)
        parts = [(np.array([np.iinfo(np.int64).max]), np.zeros(1), np.zeros(1))]
        for s in find_surfaces(self.problem, self.fetch(), idle=True, among=cells):
            _, temperatures = s.balance(u.flat[places[cells.searchsorted(s.cells)]])
            parts.append((6 * s.cells + 2 * s.axis + s.side, temperatures, s.biot(temperatures)))
        keys, temperatures, biots = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(keys, kind="stable")
        return keys[order], temperatures[order], biots[order]

    def _interpolate(self, points: HostArray) -> HostArray:
        """Multilinear between the centre of a point's cell and its nearest faces and corner.

        Each of those is a mean of the cells that meet there, by their conductances, so the flux is
        continuous across an interface. A cell at a surface counts with the surface's own value.
        Where surfaces meet, each takes its share of what the others leave of the difference from
        the surroundings, so a corner never passes their temperature.
        """
        problem, (at, position) = self.problem, self._locate(points)
        every_axis, size = range(problem.ndim), np.array(problem.shape)[:, None]
        high, share = position - at > 0.5, np.minimum(np.abs(2 * (position - at) - 1), 1)
        beside = at + 2 * high - 1
        exists = (beside >= 0) & (beside < size) | np.array(problem.periodic)[:, None]
        corners = list(itertools.product((0, 1), repeat=problem.ndim))
        places = np.array([np.where(np.array(c)[:, None], beside % size, at) for c in corners])
        cells = np.ravel_multi_index(tuple(places.swapaxes(0, 1)), problem.shape)
        u = take(self.fetch(), cells)
        k = np.abs([take(problem.conductivity_along(axis), cells) for axis in every_axis])
        solid = self._is_solid(cells) & [exists[np.flatnonzero(c)].all(axis=0) for c in corners]
        keys, surface, biots = self._cell_faces(cells, u)
        is_held = np.isinf(biots)
        biots[is_held] = 0

        result = np.zeros(len(points))
        for node in corners:
            axes = np.flatnonzero(node)
            weights, values, holds, held = np.zeros((4, len(points)))
            # A cell that touches the point's own only along an edge is no part of it.
            reached = np.zeros_like(solid)
            for number, corner in enumerate(corners):
                if any(np.greater(corner, node)):
                    continue
                others = [number ^ 1 << problem.ndim - 1 - axis for axis in axes]
                reached[number] = solid[number] & (reached[others].any(axis=0) | (number == 0))
                weight, (rise, total, damping) = reached[number] * 1.0, np.zeros((3, len(points)))
                for axis, other in zip(axes, others, strict=True):
                    width = problem.axes[axis].widths(places[number, axis])
                    weight *= k[axis, number] ** (1 / len(axes)) / width
                    key = 6 * cells[number] + 2 * axis + (high[axis] ^ corner[axis])
                    found = np.searchsorted(keys, key)
                    meets = reached[number] & ~solid[other] & (keys[found] == key)
                    biot = meets * biots[found]
                    rise += meets * (1 + biot) * (surface[found] - u[number])
                    total, damping = total + biot, damping + np.log1p(biot)
                    holds += meets & is_held[found]
                    held += (meets & is_held[found]) * surface[found]
                weights += weight
                rise *= np.where(total > 0, quotient(-np.expm1(-damping), total), 1)
                values += weight * (u[number] + rise)
            mean = np.where(weights > 0, quotient(values, weights), u[0])
            nearness = np.where(np.array(node)[:, None], share, 1 - share).prod(axis=0)
            result += nearness * np.where(holds > 0, quotient(held, holds), mean)
        return result

    def _locate(self, points: HostArray) -> tuple[HostArray, HostArray]:
        """For each axis and point, its cell and its position in cells. Solid cells come first."""
        problem, positions = self.problem, []
        for letter, axis, x in zip(AXES, problem.axes, points.T, strict=False):
            start, stop = axis.start, axis.stop
            if letter == "x" and len(self.own) < axis.count:
                start = max(start, float(axis.edges(self.own.start)))
                stop = min(stop, float(axis.edges(self.own.stop)))
            slack = _SLACK * float(np.min(axis.spacing)) + 1e-9 * (stop - start)
            if (outside := (x < start - slack) | (x > stop + slack)).any():
                held = "this rank's slab" if len(self.own) < problem.shape[0] else "the grid"
                raise ValueError(
                    f"the point {points[outside][0].tolist()} is outside {held}, where {letter} "
                    f"runs from {start:g} to {stop:g}"
                )
            positions.append(axis.position(np.clip(x, start, stop)))
        position, last = np.array(positions), np.array(problem.shape)[:, None] - 1
        shifts = np.array(list(itertools.product((_SLACK, -_SLACK), repeat=problem.ndim)))
        options = np.clip(np.floor(position + shifts[..., None]), 0, last).astype(np.intp)
        cells = np.ravel_multi_index(tuple(options.swapaxes(0, 1)), problem.shape)
        labels = np.zeros_like(cells) if problem.labels is None else problem.labels.flat[cells]
        if (in_air := labels.all(axis=0)).any():
            raise ValueError(
                f"the point {points[in_air][0].tolist()} is in the region "
                f"{list(problem.regions)[labels[0][in_air][0] - 1]!r}, which is not solid; move it "
                "into the solid, or onto its surface"
            )
        best = np.argmax(self._is_solid(cells) * 1 + (labels == 0), axis=0)
        return options[best, :, np.arange(len(points))].T, position

    def _is_solid(self, cells: HostArray) -> HostArray:
        labels = self.problem.labels
        conducts = np.any([take(k, cells) != 0 for k in self.problem.conductivity], axis=0)
        return np.asarray(conducts if labels is None else conducts & (labels.flat[cells] == 0))
