"""Ever coarser networks, by merging nodes along their strong links, on the host.

kernels/aggregates.cl does the same on a device. An aggregate is a star: a root, and the neighbours
that follow it. A node follows only along a link that is strong beside its others, so a smooth error
differs little within a star. If any such link is not negligible at its other end either, only
those count: a grain that swallowed the poor conductor round it would take five times the
iterations.

The roots are elected in rounds, the best connected first. The links between two stars add up. A
node with no links has no place on the next level, so each connected piece ends as a single node.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.network import HostLevel, HostNetwork

# A strong link has these shares of its node's strongest, and of their sum; or is the strongest.
SHARE_OF_STRONGEST, SHARE_OF_SUM = 0.4, 0.1
SHARE_AT_OTHER_END = 0.05
# Later rounds go by lot alone, since down a slope of conductances each node waits for the next.
ROUNDS, RANKED_ROUNDS = 9, 5
_UNDECIDED, _ROOT, _FOLLOWER = range(3)


class HostGraph(HostLevel):
    """Each of its `links` joins a node in `low` to one in `high`."""

    def __init__(
        self, low: HostArray, high: HostArray, links: HostArray, ground: HostArray
    ) -> None:
        from scipy import sparse

        self.joins, self.ground = (low, high, links), ground
        ends, signs = np.stack([low, high], 1).ravel(), np.tile([1, -1], len(low))
        starts = np.arange(0, len(ends) + 1, 2)
        self._drops = sparse.csr_array(
            (signs.astype(ground.dtype), ends, starts), (len(low), len(ground))
        )
        self._gains = (self._drops.T * -links.astype(ground.dtype)).tocsr()

    def inflow(self, x: HostArray) -> HostArray:
        return np.asarray(self._gains @ (self._drops @ x) - self.ground * x)

    def total(self) -> HostArray:
        return np.asarray(self.ground + abs(self._gains).sum(axis=1))


class HostStars:
    def __init__(self, parents: HostArray, count: int, dtype: np.dtype[Any]) -> None:
        from scipy import sparse

        nodes = np.flatnonzero(parents >= 0)
        entries = np.ones(len(nodes), dtype), (nodes, parents[nodes])
        self._members = sparse.csr_array(entries, (len(parents), count))

    def restrict(self, fine: HostArray, coarse: HostArray) -> None:
        coarse[...] = fine.ravel() @ self._members

    def interpolate(self, coarse: HostArray, fine: HostArray, *, add: bool) -> None:
        fine[...] = (self._members @ coarse).reshape(fine.shape) + (fine if add else 0)


def host_aggregates(network: HostNetwork) -> Iterator[tuple[HostGraph, HostStars]]:
    from scipy import sparse

    (low, high, links), ground, lots = network.joins(), network.ground, np.random.default_rng(0)
    while len(links):
        both = np.append(low, high), np.append(high, low), np.append(links, links)
        parents = _elect(*both, lots.random(ground.size))
        count = int(parents.max()) + 1
        stars, fine, ground = (
            HostStars(parents, count, ground.dtype),
            ground,
            np.empty(count, ground.dtype),
        )
        stars.restrict(fine, ground)
        ends = np.sort([parents[low], parents[high]], axis=0)
        apart = ends[0] != ends[1]
        merged = sparse.csr_array((links[apart], tuple(ends[:, apart])), (count, count)).tocoo()
        low, high, links = merged.row, merged.col, merged.data
        yield HostGraph(low, high, links, ground), stars


def _elect(node: HostArray, other: HostArray, links: HostArray, lots: HostArray) -> HostArray:
    """The number of each node's star, or -1. Each link is listed from both of its ends."""
    count = len(lots)

    def has_any(chosen: HostArray) -> HostArray:
        return np.bincount(node[chosen], minlength=count) > 0

    strongest, sums = np.zeros(count), np.bincount(node, links, count)
    np.maximum.at(strongest, node, links)
    least = np.clip(SHARE_OF_SUM * sums, SHARE_OF_STRONGEST * strongest, strongest)
    strong = links >= least[node]
    mutual = strong & (links >= SHARE_AT_OTHER_END * strongest[other])
    chosen = np.flatnonzero(np.where(has_any(mutual)[node], mutual, strong))
    chosen = chosen[np.argsort(links[chosen])]
    node, other = node[chosen], other[chosen]

    states = np.where(sums > 0, _UNDECIDED, _FOLLOWER)
    for turn in range(1, ROUNDS + 1):
        rank = lots + np.frexp(sums)[1] * (turn <= RANKED_ROUNDS)
        waits = has_any(
            (states[other] == _UNDECIDED) & (rank[other] > rank[node]) & (turn < ROUNDS)
        )
        choices = [states != _UNDECIDED, has_any(states[other] == _ROOT), waits]
        states = np.select(choices, [states, _FOLLOWER, _UNDECIDED], _ROOT)
    parents = np.where(states == _ROOT, np.cumsum(states == _ROOT) - 1, -1)
    follows = (states[node] == _FOLLOWER) & (states[other] == _ROOT)
    # The strongest link comes last, and wins.
    parents[node[follows]] = parents[other[follows]]
    return parents
