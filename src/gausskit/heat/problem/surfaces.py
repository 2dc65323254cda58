"""Where the cells that may change meet their surroundings, cell face by cell face.

These lists are the host's. A device has faces.cl, and needs them only for what radiates or varies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from gausskit.device.array import packed_strides
from gausskit.heat.problem.conditions import (
    Condition,
    Convective,
    Fixed,
    Flux,
    Patched,
    Radiative,
    face_name,
    with_arrays,
)
from gausskit.heat.problem.fields import Field, HostArray, quotient, take
from gausskit.heat.problem.signals import split
from gausskit.heat.problem.statement import Problem

STEFAN_BOLTZMANN = 5.670374419e-8


@dataclass(frozen=True, eq=False)
class Surface:
    """Cell faces that look one way and have one condition, in the user's units and in float64."""

    name: str
    condition: Any
    """Its arrays have a value for each of these cell faces."""
    axis: int
    side: int
    cells: HostArray
    """The number of each face's cell, in C order."""
    area: HostArray
    depth: HostArray
    """The resistance of a unit area from the cell's centre to the face."""
    film: HostArray | float = math.inf
    """The same from the face to the `ambient` temperature."""
    ambient: HostArray | float = 0.0
    inflow: HostArray | float = 0.0
    """This and `ambient` leave out what varies in time."""

    @property
    def radiates(self) -> bool:
        """If so, `film` and `ambient` mean something only once it is `linearised`."""
        return isinstance(self.condition, Radiative)

    def balance(self, inner: HostArray) -> tuple[HostArray, HostArray]:
        """The inflow per unit area and the surface's temperatures, given those of its cells."""
        linear = self.linearised(self.radiating_at(inner)) if self.radiates else self
        return linear.linear_balance(inner)

    def linear_balance(self, inner: HostArray) -> tuple[HostArray, HostArray]:
        flux = (self.ambient - inner) / (self.depth + self.film) + self.inflow
        return flux, np.where(self.film, inner + self.depth * flux, self.ambient)

    def biot(self, at: HostArray) -> HostArray:
        """Half a cell's resistance over the film's, `at` those temperatures; infinite if held."""
        if not self.radiates:
            with np.errstate(divide="ignore"):
                return self.depth / self.film
        c = self.condition
        own, far = at + c.offset, c.ambient + c.offset
        grey = STEFAN_BOLTZMANN * c.emissivity
        return np.asarray(self.depth * (c.h + grey * (own**2 + far**2) * (own + far)))

    def radiating_at(self, inner: HostArray) -> HostArray:
        c = self.condition
        beta, biot = STEFAN_BOLTZMANN * c.emissivity * self.depth, c.h * self.depth
        return radiating_temperatures(inner, c.ambient, c.fluid, biot, beta, c.offset)

    def linearised(self, at: HostArray) -> Surface:
        """With radiation replaced by its tangent `at` those temperatures of the surface."""
        c, kelvin = self.condition, np.maximum(at + self.condition.offset, 1e-3)
        grey = STEFAN_BOLTZMANN * c.emissivity
        h = c.h + 4 * grey * kelvin**3
        gain = grey * ((c.ambient + c.offset) ** 4 - kelvin**4) + c.h * (
            c.fluid + c.offset - kelvin
        )
        with np.errstate(divide="ignore"):
            return replace(self, film=1 / h, ambient=kelvin - c.offset + quotient(gain, h))


def radiating_temperatures(
    inner: HostArray, ambient: Any, fluid: Any, biot: Any, beta: Any, offset: Any
) -> HostArray:
    """Solve ``T - inner + biot (T - fluid) + beta (T⁴ - ambient⁴) = 0``, with powers in kelvin.

    From above, Newton's method falls straight to the root of that convex function.
    """
    surface: HostArray = np.maximum(inner, np.maximum(ambient, fluid))
    received = (ambient + offset) ** 4
    while True:
        kelvin = np.maximum(surface + offset, 0)
        cube = kelvin * kelvin * kelvin
        excess = surface - inner + biot * (surface - fluid) + beta * (cube * kelvin - received)
        better = surface - excess / (1 + biot + 4 * beta * cube)
        if not (better < surface).any():
            return surface
        surface = np.minimum(surface, better)


def find_surfaces(
    problem: Problem,
    u: Field,
    *,
    idle: bool = False,
    radiating: bool | None = None,
    among: HostArray | None = None,
    joins: Mapping[int, int] | None = None,
) -> list[Surface]:
    """Those that exchange heat with the surroundings, and with `idle` the others too.

    `u` is packed, and gives the temperatures of the ``"fixed"`` faces. `radiating` picks only the
    surfaces that do or do not radiate, and `among` only the faces of those cells. `joins` has the
    rows of a slab that are periodic faces of the whole grid, by side.
    """
    skipped = ("halo",) if idle else ("halo", "insulated", "periodic")

    def is_wanted(c: Condition) -> bool:
        if isinstance(c, Patched):
            return is_wanted(c.condition) or any(is_wanted(p.condition) for p in c.patches)
        return c not in skipped and radiating in (None, isinstance(c, Radiative))

    found: list[Surface] = []
    for axis, pair in enumerate(problem.faces):
        for side, condition in enumerate(pair):
            if is_wanted(condition):
                found += _on_face(problem, u, axis, side, condition, problem.free, among)
    if any(map(is_wanted, problem.regions.values())):
        found += _round_regions(problem, among)
    for side, row in (joins or {}).items():
        box = [range(row, row + 1), *problem.free[1:]]
        found += _on_face(problem, u, 0, side, "periodic", box, among)
    return [surface for surface in found if is_wanted(surface.condition)]


def _on_face(
    problem: Problem,
    u: Field,
    axis: int,
    side: int,
    condition: Condition,
    box: Sequence[range],
    among: HostArray | None,
) -> Iterator[Surface]:
    """The surfaces on that side of a `box` of cells."""
    strides, name = packed_strides(problem.shape), face_name(axis, side)
    box = [*box[:axis], box[axis][-1:] if side else box[axis][:1], *box[axis + 1 :]]
    places: Sequence[Any] = [slice(r.start, r.stop) for r in box]
    if among is None:
        offsets = [np.arange(r.start, r.stop) * s for r, s in zip(box, strides, strict=True)]
        cells = reduce(np.add.outer, offsets).ravel()
    else:
        cells = among[_in_box(problem, box, among)]
        places = np.unravel_index(cells, problem.shape)
    if not cells.size:
        return
    solid = np.ones(len(cells), bool) if problem.labels is None else problem.labels.flat[cells] == 0
    if condition in ("fixed", "periodic"):
        layer = box[axis].start
        beyond = cells + ((layer + 2 * side - 1) % problem.shape[axis] - layer) * strides[axis]
        film = _half_cells(problem, axis, beyond)
        solid &= film < math.inf
        if problem.labels is not None:
            solid &= problem.labels.flat[beyond] == 0
        surface, kept = _surface(problem, name, condition, axis, side, cells, solid)
        yield replace(surface, film=film[kept], ambient=take(u, beyond[kept]))
        return
    across = (*places[:axis], *places[axis + 1 :])
    condition = with_arrays(condition, lambda values: np.ravel(values[across]))
    if isinstance(condition, Patched):
        for patch, mask, own in condition.patches:
            yield _surface(problem, patch, own, axis, side, cells, solid & mask)[0]
            solid &= ~mask
        condition = condition.condition
    yield _surface(problem, name, condition, axis, side, cells, solid)[0]


def _round_regions(problem: Problem, among: HostArray | None) -> Iterator[Surface]:
    assert problem.labels is not None
    labels = problem.labels.ravel()
    for axis in range(problem.ndim):
        for side, (cells, beyond) in enumerate(_borders(problem, problem.labels, axis, among)):
            solid = (labels[cells] == 0) & _in_box(problem, problem.free, cells)
            met = labels[beyond] * solid
            for number, (name, condition) in enumerate(problem.regions.items(), 1):
                if (own := met == number).any():
                    there = with_arrays(condition, partial(np.take, indices=beyond))
                    yield _surface(problem, name, there, axis, side, cells, own)[0]


def _borders(
    problem: Problem, labels: HostArray, axis: int, among: HostArray | None
) -> list[tuple[HostArray, HostArray]]:
    """For each side, cells and their neighbours: all whose labels differ, or those `among`."""
    count, stride = problem.shape[axis], packed_strides(problem.shape)[axis]
    if among is not None:
        at, pairs = among // stride % count, []
        for beside in (at - 1, at + 1):
            exists = (beside == beside % count) | problem.periodic[axis]
            pairs.append((among[exists], (among + (beside % count - at) * stride)[exists]))
        return pairs
    # Neighbours in memory, less the pairs that reach from one line of cells to the next.
    low = np.flatnonzero(labels.ravel()[stride:] != labels.ravel()[:-stride])
    low = low[low // stride % count < count - 1]
    high = low + stride
    if problem.periodic[axis]:
        ends = np.nonzero(labels.take([0], axis) != labels.take([-1], axis))
        first = np.ravel_multi_index(ends, problem.shape)
        low, high = np.append(low, first + (count - 1) * stride), np.append(high, first)
    return [(high, low), (low, high)]


def _in_box(problem: Problem, box: Sequence[range], cells: HostArray) -> HostArray:
    inside = np.ones(len(cells), bool)
    for span, size, stride in zip(box, problem.shape, packed_strides(problem.shape), strict=True):
        if len(span) < size:
            at = cells // stride % size
            inside &= (at >= span.start) & (at < span.stop)
    return inside


def _surface(
    problem: Problem, name: str, condition: Any, axis: int, side: int, cells: HostArray, own: Any
) -> tuple[Surface, HostArray]:
    """The faces of the `own` ones among `cells` that conduct, and which of `cells` those are."""
    kept = np.flatnonzero(own)
    depth = _half_cells(problem, axis, cells[kept])
    kept, depth = kept[depth < math.inf], depth[depth < math.inf]
    cells, c = cells[kept], with_arrays(condition, lambda values: values[kept])
    area = math.prod(_widths(problem, a, cells) for a in range(problem.ndim) if a != axis)
    surface = Surface(name, c, axis, side, cells, np.broadcast_to(area, cells.shape), depth)
    if isinstance(c, Fixed):
        surface = replace(surface, film=0.0, ambient=split(c.temperature)[0])
    elif isinstance(c, Flux):
        surface = replace(surface, inflow=split(c.inflow)[0])
    elif isinstance(c, Convective):
        with np.errstate(divide="ignore", over="ignore"):
            surface = replace(surface, film=np.divide(1, c.h), ambient=split(c.ambient)[0])
    return surface, kept


def cell_volumes(problem: Problem, cells: HostArray) -> HostArray:
    """Of the cells of those numbers; zero for any that cannot change."""
    volumes, places = np.ones(len(cells)), np.unravel_index(cells, problem.shape)
    for axis, free, at in zip(problem.axes, problem.free, places, strict=True):
        volumes *= axis.widths(at) * ((at >= free.start) & (at < free.stop))
    return volumes if problem.labels is None else volumes * (problem.labels.flat[cells] == 0)


def _widths(problem: Problem, axis: int, cells: HostArray) -> Any:
    along = problem.axes[axis]
    if not along.is_graded:
        return along.spacing
    return along.widths(cells // math.prod(problem.shape[axis + 1 :]) % along.count)


def _half_cells(problem: Problem, axis: int, cells: HostArray) -> HostArray:
    with np.errstate(divide="ignore", over="ignore"):
        k = np.abs(take(problem.conductivity_along(axis), cells))
        return np.asarray(_widths(problem, axis, cells) / 2 / k)
