"""The twin on a device of `aggregates`. Use it in one of the device's sessions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument
from gausskit.heat.elliptic import aggregates
from gausskit.heat.problem.device_network import DeviceNetwork, combine
from gausskit.heat.problem.fields import CellKernels

KERNELS = Path(__file__).with_name("kernels")
_SOURCE = KERNELS / "aggregates.cl"
_STRETCH = 32
_WHOLE_RANK, _LOT = (1 << 32) - 1, (1 << 23) - 1


@dataclass(frozen=True, eq=False)
class _Links:
    """The ``GRAPH`` arguments of the kernels, and the means to launch those."""

    kernels: CellKernels
    count: int
    arrays: tuple[Argument, ...]
    is_grid: bool = False

    def launch(self, name: str, items: int, *arguments: Argument) -> None:
        graph = (self.count, *self.arrays)
        _launch(self.kernels, name, items, *graph, *arguments, is_grid=self.is_grid)


@dataclass(frozen=True, eq=False)
class DeviceGraph:
    links: _Links
    ground: Array

    def vector(self) -> Array:
        return self.links.kernels.empty(self.ground.shape)

    def residual(self, b: Array | None, x: Array, out: Array | None = None) -> Array:
        assert b is not None
        return self.relax(b, x, 0, out or self.vector())

    def relax(self, b: Array, x: Array | None, weight: float, out: Array) -> Array:
        arguments = (self.ground, out, b, x or b, out.dtype.type(weight), int(x is None))
        self.links.launch("sweep", out.size, *arguments)
        return out

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array | None = None) -> Array:
        return combine(self.links.kernels, a, x, b, y, out or self.vector())


class DeviceStars:
    """Each node's star, and each star's members."""

    def __init__(self, fine: _Links, kernels: CellKernels, seed: int) -> None:
        self._kernels, empty = kernels, kernels.device.empty
        self._parents, roots = _elect(fine, kernels, seed)
        count = self.count = roots.size
        firsts = empty((count + 1,), np.int64)
        found = (count, self._parents, roots, firsts)
        fine.launch("find_members", count, *found, roots, 0)
        members = empty((_scan(kernels, firsts),), np.int32)
        fine.launch("find_members", count, *found, members, 1)
        self.arguments = (count, self._parents, firsts, members)

    def restrict(self, fine: Array, coarse: Array, *, greatest: bool = False) -> None:
        _launch(self._kernels, "collect", self.count, *self.arguments, fine, coarse, int(greatest))

    def interpolate(self, coarse: Array, fine: Array, *, add: bool) -> None:
        arguments = (fine.size, self._parents, coarse, fine, int(add))
        _launch(self._kernels, "hand_down", fine.size, *arguments)


def device_aggregates(network: DeviceNetwork) -> Iterator[tuple[DeviceGraph, DeviceStars]]:
    # Without a grid the number of axes means nothing, and one build serves all.
    kernels = CellKernels(network.kernels.device, network.dtype)
    ground, empty = network.links[-1], kernels.device.empty
    fine = _Links(network.kernels, ground.size, (network.cells, network.links), is_grid=True)
    for seed in itertools.count():
        stars = DeviceStars(fine, kernels, seed)
        if not (count := stars.count):
            return
        bounds, rows = (empty((count + 1,), np.int64) for _ in range(2))
        fine.launch("count_outer_links", count, *stars.arguments, bounds)
        slots = empty((_scan(kernels, bounds),), np.int32)
        fine.launch("count_neighbours", count, *stars.arguments, bounds, slots, rows)
        others = empty((_scan(kernels, rows),), np.int32)
        arrays = (rows, others, kernels.empty(others.shape))
        fine.launch("merge_links", count, *stars.arguments, bounds, slots, *arrays)
        del bounds, slots
        fine, above, ground = _Links(kernels, count, arrays), ground, kernels.empty((count,))
        stars.restrict(above, ground)
        yield DeviceGraph(fine, ground), stars


def _elect(fine: _Links, kernels: CellKernels, seed: int) -> tuple[Array, Array]:
    """Each node's star, and each star's root."""
    count, empty, real = fine.count, kernels.device.empty, kernels.dtype.type
    strongest, least, ranks = (empty((count,), t) for t in (real, real, np.uint32))
    states, spare = (empty((count,), np.uint8) for _ in range(2))
    shares = real(aggregates.SHARE_OF_STRONGEST), real(aggregates.SHARE_OF_SUM)
    fine.launch("rank_nodes", count, seed, *shares, strongest, least, ranks, states)
    strengths = (real(aggregates.SHARE_AT_OTHER_END), strongest, least)
    for turn in range(1, aggregates.ROUNDS + 1):
        mask = (
            _WHOLE_RANK if turn <= aggregates.RANKED_ROUNDS else _LOT * (turn < aggregates.ROUNDS)
        )
        fine.launch("elect", count, *strengths, ranks, np.uint32(mask), states, spare)
        states, spare = spare, states
    numbers, parents = empty((count + 1,), np.int64), empty((count,), np.int32)
    _launch(kernels, "mark_roots", count, count, states, numbers)
    roots = empty((_scan(kernels, numbers),), np.int32)
    fine.launch("follow", count, *strengths, states, numbers, parents, roots)
    return parents, roots


def _scan(kernels: CellKernels, values: Array) -> int:
    """Replace each value by the sum of those before it. The last, which is returned, was spare."""
    if values.size == 1:
        return 0
    _queue_scan(kernels, values)
    return int(kernels.device.to_host(values[-1:])[0])


def _queue_scan(kernels: CellKernels, values: Array) -> None:
    count, sums = values.size - 1, values
    if (stretches := -(-count // _STRETCH)) > 1:
        sums = kernels.device.empty((stretches + 1,), np.int64)
        _launch(kernels, "sum_stretches", stretches, count, values, sums)
        _queue_scan(kernels, sums)
    _launch(kernels, "scan_stretches", stretches, count, values, sums)


def _launch(
    kernels: CellKernels, name: str, items: int, *arguments: Argument, is_grid: bool = False
) -> None:
    if items:
        kernels.over_cells(_SOURCE, name, items, *arguments, GRID=is_grid, STRETCH=_STRETCH)
