"""An estimate of how far a field is from its steady state, for the price of one pass over it.

What a long run has left to lose is smooth. So the cells' net inflows are summed over a few thousand
blocks, and the temperatures that would carry them away are solved for on that coarse grid.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gausskit.heat.elliptic.conjugate import ConjugateGradients
from gausskit.heat.elliptic.islands import Islands, fluid_temperatures, free_box
from gausskit.heat.elliptic.multigrid import Multigrid
from gausskit.heat.problem.device_discretisation import DeviceBalance
from gausskit.heat.problem.discretisation import Blocks, HostBalance
from gausskit.heat.problem.network import HostArray, HostNetwork, in_series, layers, quotient
from gausskit.heat.problem.statement import Field, Problem
from gausskit.heat.transient.scheme import make_scheme

_MOST_BLOCKS = (16384, 1024, 4096)
_SOLVED_EXACTLY = 16
# A smaller field is fetched, which is quicker than compiling a kernel for it.
_SUMMED_ON_DEVICE_FROM = 1 << 16
_ACCURACY = 0.02
_MOST_ITERATIONS = 50


def distance_from_steady(problem: Problem, field: Field) -> float:
    """The largest difference from the steady state, roughly; infinite if there is none."""
    edges = block_edges(problem)
    return coarse_distance(problem, edges, sum_blocks(problem, field, edges))


def block_edges(problem: Problem) -> list[HostArray]:
    """Cut each axis into blocks that are near cubes. A fixed face is a block of its own."""
    free = free_box(problem.shape, problem.faces)
    cells = [part.stop - part.start for part in free]
    if min(cells) < 1:
        return [np.arange(size + 1) if size < 3 else np.array([0, size]) for size in problem.shape]
    counts = cells if math.prod(cells) <= _MOST_BLOCKS[problem.ndim - 1] else [1] * problem.ndim
    while divisible := [axis for axis, count in enumerate(counts) if count < cells[axis]]:
        axis = max(divisible, key=lambda a: cells[a] * problem.spacing[a] / counts[a])
        room = _MOST_BLOCKS[problem.ndim - 1] * counts[axis] // math.prod(counts)
        if room == counts[axis]:
            break
        counts[axis] = min(2 * counts[axis], cells[axis], room)
    edges = []
    for part, width, count, size in zip(free, cells, counts, problem.shape, strict=True):
        cuts = np.concatenate([[0], part.start + np.arange(count + 1) * width // count, [size]])
        edges.append(cuts[1 - part.start : count + 2 + (part.start + width < size)])
    return edges


def sum_blocks(problem: Problem, field: Field, edges: Sequence[HostArray]) -> Blocks:
    if isinstance(field, np.ndarray):
        return HostBalance(problem).blocks(field, edges)
    if field.size < _SUMMED_ON_DEVICE_FROM:
        return HostBalance(problem).blocks(field.to_host(), edges)
    with field.device.session(field.queue):
        return DeviceBalance(problem, field.device).blocks(field.array, edges)


def coarse_distance(problem: Problem, edges: Sequence[HostArray], blocks: Blocks) -> float:
    """Solve on the blocks. Of `problem`, only the faces and the uniform values are read."""
    free = free_box(blocks.heat.shape, problem.faces)
    heat = blocks.heat[free]
    if not heat.size:
        return 0.0
    islands = Islands(blocks.heat.shape, problem.faces, blocks.conductance[..., 0])
    if islands.net_source(heat, blocks.gross[free], math.sqrt(np.finfo(problem.dtype).eps)):
        return math.inf
    widths = [dx * cuts[-1] / len(cuts) for dx, cuts in zip(problem.spacing, edges, strict=True)]
    solve = _solver(_coarse_network(problem, edges, blocks), widths)
    x = solve(islands.balanced(heat) if islands.count else heat)
    distance = float(np.abs(x - islands.mean(x, blocks.capacity[free])).max())

    # A front that is sharper than a block looks like a great flow through the whole block. But no
    # steady temperature lies further outside today's range than the sources alone could drive it.
    gross = blocks.gross[free]
    present = [blocks.lowest.min(), blocks.highest.max(), *fluid_temperatures(problem.faces)]
    span = float(max(present) - min(present))
    if distance > span and not islands.sums(gross).any():
        distance = min(distance, span + (float(solve(gross).max()) if gross.any() else 0))
    if blocks.heat.shape == problem.shape:
        return distance
    # A poor conductor that is thinner than a block can be further off than the block is.
    return max(distance, float(blocks.local_error[free].max()))


def _solver(network: HostNetwork, widths: Sequence[float]) -> Callable[[HostArray], HostArray]:
    if len(widths) == 1 and network.links[0][1:-1].all():
        return partial(_solve_rod, network.links[0], network.periodic[0])
    solver = ConjugateGradients(network, Multigrid(network, widths, _SOLVED_EXACTLY).cycle)

    def solve(heat: HostArray) -> HostArray:
        scale = float(np.abs(heat).max()) or 1.0
        for x, correction in itertools.islice(solver.iterates(heat / scale), _MOST_ITERATIONS):
            if correction <= _ACCURACY * solver.coverage * np.abs(x).max():
                break
        return np.asarray(scale * x)

    return solve


def _solve_rod(links: HostArray, periodic: bool, heat: HostArray) -> HostArray:
    """Along a rod the flows are sums of the heat, and the temperatures sums of the flows."""
    flow, resistance = np.concatenate([[0], np.cumsum(heat)]), quotient(1, links)
    if periodic:
        resistance[-1] = 0
    if links[0]:
        flow -= flow @ resistance / resistance.sum() if links[-1] else flow[-1]
    fall = np.cumsum(flow * resistance)
    return np.asarray(fall[-1] - fall[:-1] if links[-1] else -fall[:-1])


def _coarse_network(problem: Problem, edges: Sequence[HostArray], blocks: Blocks) -> HostNetwork:
    scheme, links = make_scheme(problem), []
    free = free_box(blocks.heat.shape, problem.faces)
    sides = np.meshgrid(*map(np.diff, edges), indexing="ij")
    for axis, scaled in enumerate(scheme.axes):
        halves = 2 * blocks.conductance[..., axis]
        area = (np.prod(sides, axis=0) / sides[axis])[layers(axis, 0, 1)]
        beyond = [halves[layers(axis, -1, None)], halves[layers(axis, 0, 1)]]
        if not scaled.periodic:
            beyond = [
                area * _film(problem, scaled.weight, f.contact) for f in (scaled.low, scaled.high)
            ]
        halves = np.concatenate([beyond[0], halves, beyond[1]], axis)
        box = list(free)
        box[axis] = slice(free[axis].start, free[axis].stop + 1)
        links.append(
            in_series(halves[layers(axis, 0, -1)], halves[layers(axis, 1, None)])[tuple(box)]
        )
    return HostNetwork(links, [axis.periodic for axis in scheme.axes])


def _film(problem: Problem, weight: float, contact: float) -> float:
    """The conductance of the fluid's film on one cell, from a `scheme.Face`."""
    if not isinstance(problem.conductivity, float):
        return weight / contact
    # Here `contact` has half a cell in series with the film.
    return contact / max(1 - contact / (2 * weight), 1e-12) if contact else 0.0
