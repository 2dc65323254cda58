"""The parts of a network that are cut off, or nearly so.

An *island* has no path to ground. It has a steady state only if its sources cancel, and then keeps
the heat that it started with. With every face insulated the whole grid is one; perfect insulators
can make more. A *cluster* has such a path, but so weak a one that the rounding of its inner flows
hides it from an iteration.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from gausskit.heat.elliptic.multigrid import V
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import HostArray, quotient
from gausskit.heat.problem.grid import volumes
from gausskit.heat.problem.network import HostNetwork, laplacian
from gausskit.heat.problem.surfaces import Surface

# Clusters are sought at thresholds this far apart, so one falls in any gap that could hide a link.
_THRESHOLD_RATIO = 1e3
# A weak pin looks much the same on every level of a multigrid.
PIN_SHARE = 1 / 8
_MOST_FACTORED = 30_000


def components(network: HostNetwork, above: float = 0.0) -> tuple[HostArray, int]:
    """The pieces that links stronger than `above` hold together: each cell's, and their count."""
    from scipy import sparse

    # Runs along the last axis come first, which leaves a far smaller graph.
    starts = network.links[-1] <= above
    starts[..., 0] = True
    runs = np.cumsum(starts, dtype=np.intp).reshape(network.shape) - 1
    pairs = []
    for axis, link in enumerate(network.links):
        below, joined = np.roll(runs, 1, axis), link > above
        repeats = np.roll(joined, 1, -1) & ~starts & ~np.roll(starts, 1, axis)
        new = joined & (starts if axis == runs.ndim - 1 else ~repeats)
        pairs.append((below[new], runs[new]))
    low, high = map(np.concatenate, zip(*pairs, strict=True))
    graph = sparse.coo_array((np.ones(len(low)), (low, high)), (runs.flat[-1] + 1,) * 2)
    count, pieces = sparse.csgraph.connected_components(graph, directed=False)
    return pieces[runs], count


class Islands:
    def __init__(self, network: HostNetwork) -> None:
        self._labels, self._count = components(network)
        self._closed = self._sums(network.ground) == 0
        total, best = network.total(), np.zeros(self._count, network.ground.dtype)
        np.maximum.at(best, self._labels.ravel(), total.ravel())
        cells = np.zeros(self._count, np.intp)
        candidates = np.flatnonzero(total == best[self._labels])
        cells[self._labels.flat[candidates]] = candidates
        self.pins = np.zeros_like(total)
        """A conductance to ground at one cell of each island, which makes the network regular.

        No heat crosses it when the island's sources cancel, so it only settles the island's level.
        """
        self.pins.flat[cells[self._closed]] = PIN_SHARE * best[self._closed]

    def net_source(self, heat: HostArray, gross: HostArray, tolerance: float) -> float:
        """The largest total of `heat` in an island, unless it is only the rounding of `gross`."""
        net, total = self._sums(heat), self._sums(gross)
        net = net[self._closed & (np.abs(net) > tolerance * total) & (total > 0)]
        return float(net[np.abs(net).argmax()]) if net.size else 0.0

    def mean(self, values: HostArray, weights: HostArray) -> HostArray:
        """In each island's cells the sum of `values` over that of `weights`, and zero elsewhere."""
        means = quotient(self._sums(values) * self._closed, self._sums(weights))
        return np.asarray(means[self._labels])

    def isothermal(self, surfaces: Sequence[Surface]) -> HostArray:
        """In each piece whose surroundings have one temperature and no flux, that; else NaN."""
        lowest, highest = np.full(self._count, np.inf), np.full(self._count, -np.inf)
        for s in surfaces:
            pieces, is_met = self._labels.flat[s.cells], np.less(s.film, np.inf)
            np.minimum.at(
                lowest, pieces, np.where(s.inflow, -np.inf, np.where(is_met, s.ambient, np.inf))
            )
            np.maximum.at(
                highest, pieces, np.where(s.inflow, np.inf, np.where(is_met, s.ambient, -np.inf))
            )
        return np.asarray(np.where(lowest == highest, lowest, np.nan)[self._labels])

    def _sums(self, values: HostArray) -> HostArray:
        return np.bincount(self._labels.ravel(), values.ravel(), self._count)


@dataclass
class Pinned(Generic[V]):
    """What is left to know once a network and its sources have been made regular."""

    u: V
    """The first guess, which is exact in the pieces that need no solving."""
    excess: float = 0.0
    """The largest net source that was taken out of an island, unless it was only rounding."""
    finish: Callable[[V], V] | None = None
    """Gives each island of the solved field the heat that it started with."""


def pin_islands(
    discretisation: Discretisation,
    network: HostNetwork,
    source: HostArray,
    u: HostArray,
    rounding: float,
) -> Pinned[HostArray]:
    """This changes `network` and `source`. A net source up to `rounding` of the gross is none."""
    problem, islands, gross = discretisation.problem, Islands(network), np.abs(source)
    excess, known = islands.net_source(source, gross, rounding), np.full(1, np.nan)
    if isinstance(problem.source, float) and not problem.source:
        # These need no solving, and no flow through a blocked sample is left by rounding.
        known = islands.isothermal(discretisation.surfaces)
    start = network.from_host(np.where(np.isnan(known), u, known))
    source += islands.pins * start - islands.mean(source, gross) * gross
    network.ground += islands.pins

    def finish(u: HostArray) -> HostArray:
        capacity = volumes(problem.axes, list(map(range, u.shape))) * np.asarray(problem.capacity)
        gained = islands.mean((u - start.astype(np.float64)) * capacity, capacity)
        return network.from_host(np.where(np.isnan(known), u - gained, known))

    return Pinned(start.copy(), excess, finish)


def cluster_thresholds(network: HostNetwork) -> Iterator[float]:
    """Conductances that lie in a wide gap above some of the network's, the weakest first."""
    arrays = [*network.links, network.ground]
    threshold, strongest = network.link_range()[0], max(float(a.max()) for a in network.links)
    while (threshold := threshold * _THRESHOLD_RATIO) * _THRESHOLD_RATIO < strongest:
        if any(((a > threshold / _THRESHOLD_RATIO**2) & (a <= threshold)).any() for a in arrays):
            yield threshold


def cluster_errors(network: HostNetwork, source: HostArray, u: HostArray, weak: float) -> HostArray:
    """What each cell lacks for the clusters that are joined by links up to `weak` to be in balance.

    Only those links enter the sums, so the flows within a cluster cost no digits.
    """
    from scipy.sparse.linalg import spsolve

    labels, count = components(network, weak)
    labels, u = labels.ravel(), u.ravel().astype(np.float64)
    low, high, links = network.joins(weak)
    flows = links * (u[low] - u[high]) * (labels[low] != labels[high])
    low, high, ground = labels[low], labels[high], network.ground.ravel()
    heat = np.bincount(labels, source.ravel() - ground * u, count)
    heat += np.bincount(high, flows, count) - np.bincount(low, flows, count)
    matrix = laplacian(low, high, links, np.bincount(labels, ground, count))
    # The margin keeps a pivot from vanishing where the clusters themselves form clusters.
    matrix.setdiag(diagonal := matrix.diagonal() * (1 + 1e-13))
    errors = spsolve(matrix, heat) if count <= _MOST_FACTORED else heat / diagonal
    return np.asarray(errors[labels].reshape(network.shape))
