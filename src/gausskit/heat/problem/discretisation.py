"""Each cell's heat balance, which is zero in the steady state, in the units of `scheme`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gausskit.heat.elliptic.islands import free_box
from gausskit.heat.elliptic.multigrid import Network, V
from gausskit.heat.problem.network import HostArray, HostNetwork, layers, quotient
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.host import Material, with_ghosts


class Blocks(NamedTuple):
    """Sums over each block of a coarse grid, and how well the block conducts."""

    heat: HostArray
    """The net inflow."""
    gross: HostArray
    """The magnitudes of the sources."""
    capacity: HostArray
    lowest: HostArray
    highest: HostArray
    local_error: HostArray
    """The most that one cell would have to change, its neighbours staying, to be in balance."""
    conductance: HostArray
    """For each axis, the sum of the conductances of the block's lines of cells, end to end.

    That lets no heat pass between lines, so it errs low. Perfect insulators count as absent.
    """


class Balance(Protocol[V]):
    """A problem on the host or on a device. Fields cover the grid, and vectors its free box."""

    @property
    def arrays(self) -> Mapping[str, V]:
        """The coefficients that are given per cell."""

    def network(self) -> Network[V]:
        """The conductances between the free cells."""

    def imbalance(self, field: V) -> V:
        """The net inflow to each free cell."""

    def correct(self, field: V, scale: float, x: V) -> None:
        """Add ``scale * x`` to the free cells."""

    def blocks(self, field: V, edges: Sequence[HostArray]) -> Blocks:
        """Sum over the blocks between the `edges` given for each axis."""

    def to_host(self, values: V) -> HostArray: ...

    def from_host(self, values: HostArray) -> V: ...


class HostBalance:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem.on_host()
        self._material = Material(self._problem)
        self.arrays = {name: np.asarray(a) for name, a in self._problem.per_cell().items()}
        self._free = free_box(problem.shape, problem.faces)

    def network(self) -> HostNetwork:
        problem, links = self._problem, []
        for axis, free in enumerate(self._free):
            shape, box = list(problem.shape), list(self._free)
            shape[axis] += 1
            box[axis] = slice(free.start, free.stop + 1)
            conductances = self._material.conductances(range(problem.shape[0]), axis)
            links.append(np.broadcast_to(conductances, shape)[tuple(box)])
        return HostNetwork(links, [axis.periodic for axis in self._material.scheme.axes])

    def sources(self) -> HostArray:
        return self._material.sources(range(self._problem.shape[0]))[self._free]

    def imbalance(self, field: HostArray) -> HostArray:
        flows = [self._inflow(field, rows) for rows in self._material.blocks()]
        return np.concatenate(flows)[self._free]

    def correct(self, field: HostArray, scale: float, x: HostArray) -> None:
        field[self._free] += scale * x

    def blocks(self, field: HostArray, edges: Sequence[HostArray]) -> Blocks:
        # In some dozens of pieces, so that no temporary is as large as the field.
        height = max(1, (1 << 16) * self._problem.shape[0] // field.size)
        picks = np.flatnonzero(np.diff(edges[0][:-1] // height, prepend=-1))
        parts = [
            self._blocks_of_rows(field, [edges[0][first : last + 1], *edges[1:]])
            for first, last in itertools.pairwise([*picks, len(edges[0]) - 1])
        ]
        return join_blocks(parts)

    def to_host(self, values: HostArray) -> HostArray:
        return values

    def from_host(self, values: HostArray) -> HostArray:
        return values

    def _inflow(self, field: HostArray, rows: range) -> HostArray:
        flow = self._material.sources(rows)
        for axis, links in enumerate(self._material.scheme.axes):
            u = with_ghosts(
                field, rows, axis, links.periodic, links.low.ambient, links.high.ambient
            )
            flux = np.diff(u, axis=axis) * self._material.conductances(rows, axis)
            flow += np.diff(flux, axis=axis)
        return flow

    def _blocks_of_rows(self, field: HostArray, edges: Sequence[HostArray]) -> Blocks:
        problem, rows = self._problem, range(edges[0][0], edges[0][-1])
        shape, every_axis = (len(rows), *problem.shape[1:]), range(problem.ndim)

        def own(values: object) -> HostArray:
            whole = np.broadcast_to(np.asarray(values), problem.shape)
            return whole[rows.start : rows.stop]

        def reduced(
            values: HostArray, axes: Sequence[int] = every_axis, by: np.ufunc = np.add
        ) -> HostArray:
            for axis in (a for a in axes if len(edges[a]) <= values.shape[a]):
                values = by.reduceat(values, edges[axis][:-1] - edges[axis][0], axis, np.float64)
            return values.astype(np.float64, copy=False)

        uniform = isinstance(problem.conductivity, float)
        resistivity = np.ones(shape) if uniform else quotient(2, own(problem.conductivity))
        conductances, around = [], np.zeros(shape)
        for axis, links in enumerate(self._material.scheme.axes):
            lines = quotient(links.weight, reduced(resistivity, [axis]))
            conductances.append(reduced(lines, [a for a in every_axis if a != axis]))
            between = self._material.conductances(rows, axis)
            around += between[layers(axis, 0, -1)] + between[layers(axis, 1, None)]
        inflow = self._inflow(field, rows)
        return Blocks(
            heat=reduced(inflow),
            gross=reduced(np.abs(self._material.sources(rows))),
            capacity=reduced(own(problem.capacity)),
            lowest=reduced(own(field), by=np.minimum),
            highest=reduced(own(field), by=np.maximum),
            local_error=reduced(quotient(np.abs(inflow), around), by=np.maximum),
            conductance=np.stack(conductances, axis=-1),
        )


def join_blocks(parts: Sequence[Blocks]) -> Blocks:
    """Put consecutive slabs of blocks together."""
    return Blocks(*map(np.concatenate, zip(*parts, strict=True)))
