"""Estimates for a whole field, from a solve on the few thousand blocks that `blocks` sums.

What a long run has left to lose is smooth, and so is what rounding has added up.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gausskit.heat.elliptic.islands import Islands
from gausskit.heat.problem.blocks import BlockSums
from gausskit.heat.problem.fields import HostArray, quotient
from gausskit.heat.problem.network import HostNetwork


def distance_from_steady(blocks: BlockSums, span: float, eps: float, *, of_cells: bool) -> float:
    """The largest difference from the steady state, roughly; infinite if there is none.

    `span` is the range of the present temperatures, and `of_cells` says that each block is one.
    """
    islands = Islands(_network(blocks, blocks.ground))
    if islands.net_source(blocks.inflow, blocks.gross, math.sqrt(eps)):
        return math.inf
    solve = _solver(blocks, blocks.ground + islands.pins)
    x = solve(blocks.inflow - islands.mean(blocks.inflow, blocks.capacity) * blocks.capacity)
    distance = float(np.abs(x - islands.mean(x * blocks.capacity, blocks.capacity)).max())
    # A front that is sharper than a block looks like a great flow through the whole block. But no
    # steady temperature lies further outside today's range than the sources alone could drive it.
    if not islands.mean(blocks.gross, blocks.capacity).any():
        distance = min(distance, span + float(solve(blocks.gross).max()))
    # A poor conductor that is thinner than a block can be further off than the block is.
    return distance if of_cells else max(distance, float(blocks.local_error.max()))


def drift(blocks: BlockSums, time: float) -> tuple[HostArray, HostArray]:
    """For each block, the error that rounding has left after `time`, and the change around it.

    One implicit step over the whole run spreads both as far as heat has travelled.
    """
    inertia = blocks.capacity / time
    solve = _solver(blocks, blocks.ground + inertia)
    return np.abs(solve(blocks.rounding)), quotient(solve(blocks.change / time), solve(inertia))


def _network(blocks: BlockSums, ground: HostArray) -> HostNetwork:
    links = []
    for axis in range(ground.ndim):
        across, half = blocks.links[..., 2 * axis], quotient(0.5, blocks.links[..., 2 * axis + 1])
        links.append(across / (1 + across * (half + np.roll(half, 1, axis))))
    return HostNetwork(links, ground)


def _solver(blocks: BlockSums, ground: HostArray) -> Callable[[HostArray], HostArray]:
    from scipy.sparse.linalg import splu

    matrix = _network(blocks, ground).matrix().tocsc()
    # The margin keeps a pivot from vanishing at any contrast.
    matrix.setdiag(matrix.diagonal() * (1 + 4e-16))
    factors = splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    return lambda heat: factors.solve(heat.ravel()).reshape(heat.shape)
