"""A second preconditioner, for materials that defeat `multigrid`.

Thousands of good conductors in a poor one, or a winding path, get lost on a regular coarse grid.
Here a coarse cell is instead a cluster of cells that are strongly linked, wherever they lie. That
takes sparse matrices on the host and many times the memory, so it is only a fallback.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gausskit.heat.elliptic.multigrid import JACOBI_WEIGHTS
from gausskit.heat.problem.network import HostArray, HostNetwork, grounded_inverse, quotient

_SOLVED_EXACTLY = 200
_MATCHING_ROUNDS = 3
# Two cells are matched only by a link of this share of the strongest that either has.
_STRONG = 1 / 4
# Two clusters merge only if their link has this share of what the weaker holds inside it. Sweeps
# see cells rather than clusters, and could not even out a difference across a weaker link.
_FIRM = 1 / 16
# Clusters correct too little. Two cycles with these weights make up for it (the Chebyshev
# polynomial for eigenvalues from 1/4 to 1), where the level is small enough to afford them.
_CYCLE_WEIGHTS = (1.123, 2.779)
_CYCLE_OVERSHOOT = 1.22
_AFFORDABLE_SHRINKAGE = 2.5


class _Level(NamedTuple):
    matrix: Any
    resistance: HostArray
    clusters: Any
    """A one for each cell (row) in the column of its cluster."""


class Aggregation:
    def __init__(self, network: HostNetwork) -> None:
        low, high, links = network.joins()
        count = int(np.prod(network.shape))
        inside = high < count
        ground = np.bincount(low[~inside], links[~inside], count)
        between = sparse.csr_array((links[inside], (low[inside], high[inside])), (count, count))
        between = _without_loops(between + between.T)
        # Chance breaks ties between equal links; the seed keeps results reproducible.
        random = np.random.default_rng(0)
        self._levels: list[_Level] = []
        while len(ground) > _SOLVED_EXACTLY:
            total = between.sum(axis=1) + ground
            matrix = (sparse.diags_array(total) - between).tocsr()
            # Sweeps alone settle a cell with no neighbours.
            pairs = _match(between, np.zeros_like(total), random, np.diff(between.indptr) > 0)
            between = _without_loops(pairs.T @ between @ pairs)
            fours = _match(between, _FIRM * (total @ pairs), random, np.ones(pairs.shape[1], bool))
            between = _without_loops(fours.T @ between @ fours)
            self._levels.append(_Level(matrix, quotient(1, total), pairs @ fours))
            ground = ground @ self._levels[-1].clusters
        self._inverse = grounded_inverse(np.column_stack([between.toarray(), ground]))

    def cycle(self, b: HostArray, depth: int = 0) -> HostArray:
        if depth == len(self._levels):
            return np.asarray(self._inverse @ b)
        matrix, resistance, clusters = self._levels[depth]
        x: HostArray = JACOBI_WEIGHTS[0] * resistance * b
        x += JACOBI_WEIGHTS[1] * resistance * (b - matrix @ x)
        heat = clusters.T @ (b - matrix @ x)
        coarse = self.cycle(heat, depth + 1)
        if depth + 1 < len(self._levels) and len(heat) * _AFFORDABLE_SHRINKAGE < len(b):
            coarse *= _CYCLE_WEIGHTS[0]
            heat -= self._levels[depth + 1].matrix @ coarse
            coarse = (coarse + _CYCLE_WEIGHTS[1] * self.cycle(heat, depth + 1)) / _CYCLE_OVERSHOOT
        x += clusters @ coarse
        for weight in reversed(JACOBI_WEIGHTS):
            x += weight * resistance * (b - matrix @ x)
        return x


def _without_loops(links: Any) -> Any:
    links = (links - sparse.diags_array(links.diagonal())).tocsr()
    links.eliminate_zeros()
    return links


def _match(links: Any, least: HostArray, random: np.random.Generator, kept: HostArray) -> Any:
    """Pair cells that are each other's best link; a cell left over joins its best neighbour's pair.

    A link counts if it reaches the `least` of one of its ends. Only `kept` cells get a cluster.
    """
    cells, degrees = np.arange(len(least)), np.diff(links.indptr)
    near, far = np.repeat(cells, degrees), links.indices
    chance = random.random(len(cells))
    strength = links.data * (1 + 0.2 * ((chance[near] + chance[far]) % 1))
    strength[links.data < np.minimum(least[near], least[far])] = 0

    def best_links() -> tuple[HostArray, HostArray]:
        strongest, partner = np.zeros(len(cells)), cells.copy()
        strongest[degrees > 0] = np.maximum.reduceat(strength, links.indptr[:-1][degrees > 0])
        chosen = (strength == strongest[near]) & (strength > 0)
        partner[near[chosen]] = far[chosen]
        return strongest, partner

    strongest, favourite = best_links()
    strength[strength < _STRONG * np.maximum(strongest[near], strongest[far])] = 0
    leader = np.full(len(cells), -1)
    for _ in range(_MATCHING_ROUNDS):
        _, partner = best_links()
        mutual = (partner[partner] == cells) & (partner != cells)
        leader[mutual] = np.minimum(cells, partner)[mutual]
        strength[mutual[near] | mutual[far]] = 0
    leader = np.where(
        leader >= 0, leader, np.where(leader[favourite] >= 0, leader[favourite], cells)
    )
    leaders, cluster = np.unique(leader[kept], return_inverse=True)
    entries = np.ones(len(cluster)), (cells[kept], cluster)
    return sparse.csr_array(entries, (len(cells), len(leaders)))
