"""Where the cells that may change meet their surroundings, cell face by cell face."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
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


def find_surfaces(problem: Problem, u: Field, *, idle: bool = False) -> list[Surface]:
    """Those that exchange heat with the surroundings, and with `idle` the others too.

    `u` is packed, and gives the temperatures of the ``"fixed"`` faces.
    """
    found: list[Surface] = []
    skipped = ("halo",) if idle else ("halo", "insulated", "periodic")
    for axis, pair in enumerate(problem.faces):
        for side, condition in enumerate(pair):
            if condition not in skipped:
                found += on_face(problem, u, axis, side, condition, problem.free)
    if idle or any(condition != "insulated" for condition in problem.regions.values()):
        found += (s for s in _round_regions(problem) if s.condition not in skipped)
    return found


def on_face(
    problem: Problem, u: Field, axis: int, side: int, condition: Condition, box: Sequence[range]
) -> Iterator[Surface]:
    """The surfaces on that side of a `box` of cells."""
    strides, name = packed_strides(problem.shape), face_name(axis, side)
    box = [*box[:axis], box[axis][-1:] if side else box[axis][:1], *box[axis + 1 :]]
    offsets = [np.arange(r.start, r.stop) * s for r, s in zip(box, strides, strict=True)]
    cells = reduce(np.add.outer, offsets).ravel()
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
    across = tuple(slice(r.start, r.stop) for a, r in enumerate(box) if a != axis)
    condition = with_arrays(condition, lambda values: np.ravel(values[across]))
    if isinstance(condition, Patched):
        for patch, mask, own in condition.patches:
            yield _surface(problem, patch, own, axis, side, cells, solid & mask)[0]
            solid &= ~mask
        condition = condition.condition
    yield _surface(problem, name, condition, axis, side, cells, solid)[0]


def _round_regions(problem: Problem) -> Iterator[Surface]:
    if problem.labels is None:
        return
    labels, strides = problem.labels.ravel(), packed_strides(problem.shape)
    for axis, (count, stride) in enumerate(zip(problem.shape, strides, strict=True)):
        # Neighbours in memory, less the pairs that reach from one line of cells to the next.
        low = np.flatnonzero(labels[stride:] != labels[:-stride])
        low = low[low // stride % count < count - 1]
        high = low + stride
        if problem.periodic[axis]:
            ends = np.nonzero(problem.labels.take([0], axis) != problem.labels.take([-1], axis))
            first = np.ravel_multi_index(ends, problem.shape)
            low, high = np.append(low, first + (count - 1) * stride), np.append(high, first)
        for side, (cells, beyond) in enumerate([(high, low), (low, high)]):
            solid = labels[cells] == 0
            for free, size, step in zip(problem.free, problem.shape, strides, strict=True):
                if len(free) < size:
                    solid &= (cells // step % size >= free.start) & (
                        cells // step % size < free.stop
                    )
            for number, (name, condition) in enumerate(problem.regions.items(), 1):
                own = solid & (labels[beyond] == number)
                met = with_arrays(condition, partial(np.take, indices=beyond))
                yield _surface(problem, name, met, axis, side, cells, own)[0]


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
