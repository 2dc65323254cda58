"""An estimate of how far a field is from its steady state, for the price of one pass over it.

What a long run has left to lose is smooth. So the cells' net inflows are summed over a few thousand
blocks, and the temperatures that would carry them away are solved for on that coarse grid.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gausskit.heat.balance import Blocks, HostBalance
from gausskit.heat.device_balance import DeviceBalance
from gausskit.heat.islands import Islands, free_box
from gausskit.heat.multigrid import Multigrid
from gausskit.heat.network import Array, HostNetwork, in_series, layers
from gausskit.heat.problem import Field, Problem
from gausskit.heat.scheme import make_scheme

_MOST_BLOCKS = (120, 1024, 4096)
_CELLS_PER_ROD_BLOCK = 4096
_MOST_ROD_BLOCKS = 16384
# A smaller field is fetched, which is quicker than compiling a kernel for it.
_SUMMED_ON_DEVICE_FROM = 1 << 16
_ACCURACY = 0.02
_MOST_ITERATIONS = 50


def distance_from_steady(problem: Problem, field: Field) -> float:
    """The largest difference from the steady state, roughly; infinite if there is none."""
    edges = block_edges(problem)
    return coarse_distance(problem, edges, sum_blocks(problem, field, edges))


def block_edges(problem: Problem) -> list[Array]:
    """Cut each axis into blocks that are near cubes. A fixed face is a block of its own."""
    free = free_box(problem.shape, problem.faces)
    cells = [max(part.stop - part.start, 1) for part in free]
    counts = [1] * problem.ndim
    most = _MOST_BLOCKS[problem.ndim - 1]
    if problem.ndim == 1:
        # A block of a rod is one work-item's, so a long rod needs many.
        most = min(max(most, cells[0] // _CELLS_PER_ROD_BLOCK), _MOST_ROD_BLOCKS)
    while divisible := [axis for axis, count in enumerate(counts) if count < cells[axis]]:
        axis = max(divisible, key=lambda a: cells[a] * problem.spacing[a] / counts[a])
        room = most * counts[axis] // math.prod(counts)
        if room == counts[axis]:
            break
        counts[axis] = min(2 * counts[axis], cells[axis], room)
    return [
        np.unique([0, *np.linspace(part.start, part.stop, count + 1).round().astype(int), size])
        for part, count, size in zip(free, counts, problem.shape, strict=True)
    ]


def sum_blocks(problem: Problem, field: Field, edges: Sequence[Array]) -> Blocks:
    if isinstance(field, np.ndarray):
        return HostBalance(problem).blocks(field, edges)
    if field.size < _SUMMED_ON_DEVICE_FROM:
        return HostBalance(problem).blocks(field.to_host(), edges)
    with field.device.session(field.queue):
        return DeviceBalance(problem, field.device).blocks(field.array, edges)


def coarse_distance(problem: Problem, edges: Sequence[Array], blocks: Blocks) -> float:
    """Solve on the blocks. Of `problem`, only the faces and the uniform values are read."""
    free = free_box(blocks.heat.shape, problem.faces)
    heat = blocks.heat[free]
    if not heat.size:
        return 0.0
    islands = Islands(blocks.heat.shape, problem.faces, blocks.conductance[..., 0])
    if islands.net_source(heat, blocks.gross[free], math.sqrt(np.finfo(problem.dtype).eps)):
        return math.inf
    heat = islands.balanced(heat)
    # A poor conductor thinner than a block can be further off than the block is.
    local_error = float(blocks.local_error[free].max())
    scale = float(np.abs(heat).max())
    if not scale:
        return local_error

    widths = [
        step * cuts[-1] / len(cuts) for step, cuts in zip(problem.spacing, edges, strict=True)
    ]
    multigrid = Multigrid(_coarse_network(problem, edges, blocks), widths)
    for x, correction in itertools.islice(multigrid.iterates(heat / scale), _MOST_ITERATIONS):
        if correction <= _ACCURACY * multigrid.coverage * np.abs(x).max():
            break
    smooth_error = scale * float(np.abs(x - islands.mean(x, blocks.capacity[free])).max())
    return max(smooth_error, local_error)


def _coarse_network(problem: Problem, edges: Sequence[Array], blocks: Blocks) -> HostNetwork:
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
