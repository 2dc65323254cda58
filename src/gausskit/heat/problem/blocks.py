"""A field's heat balance, summed over the blocks of a coarse grid in one pass where it lives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gausskit.heat.problem.device_network import DeviceDiscretisation
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import (
    DeviceArray,
    Field,
    HostArray,
    layers,
    on_device,
    on_host,
    quotient,
)
from gausskit.heat.problem.statement import Problem

_MOST_BLOCKS = (16384, 1024, 2048)
# A smaller field is fetched, which is quicker than compiling a kernel for it.
_SUMMED_ON_DEVICE_FROM = 1 << 16
_LANES_PER_BLOCK = 32
_CELLS_PER_LAUNCH = 1 << 26
_CELLS_PER_HOST_PIECE = 1 << 16


class History(NamedTuple):
    """How a field came about: by `steps` explicit steps of `dt` from `start`."""

    start: Field
    dt: float
    steps: int


class BlockSums(NamedTuple):
    """An array over the blocks for each entry, in the user's units."""

    local_error: HostArray
    """The most that one cell would have to change, its neighbours staying, to be in balance."""
    inflow: HostArray
    gross: HostArray
    """The magnitudes of the sources and fluxes."""
    ground: HostArray
    capacity: HostArray
    rounding: HostArray
    """The inflow that the rounding of each step amounts to, as far as it lasts."""
    change: HostArray
    """The capacities times the magnitudes of the changes since the start."""
    links: HostArray
    """For each axis: the links to the block below, and the block's lines of cells end to end.

    That lets no heat pass between lines, so it errs low. Perfect insulators count as absent.
    """


def block_edges(problem: Problem) -> list[HostArray]:
    """Cut each axis into blocks that are near cubes. The layers at a face are blocks apart."""
    most, cells = _MOST_BLOCKS[problem.ndim - 1], problem.shape
    counts = list(cells) if math.prod(cells) <= most else [1] * problem.ndim
    while divisible := [axis for axis, count in enumerate(counts) if count < cells[axis]]:
        axis = max(divisible, key=lambda a: cells[a] * problem.axes[a].typical_width / counts[a])
        room = most * counts[axis] // math.prod(counts)
        if room == counts[axis]:
            break
        counts[axis] = min(2 * counts[axis], cells[axis], room)
    edges = []
    for size, count, free, faces in zip(cells, counts, problem.free, problem.faces, strict=True):
        ends = zip(faces, ([free.start, free.start + 1], [free.stop - 1, free.stop]), strict=True)
        outer = [cut for f, cuts in ends for cut in cuts if f not in ("insulated", "periodic")]
        edges.append(np.unique(np.clip([*np.arange(count + 1) * size // count, *outer], 0, size)))
    return edges


def sum_blocks(
    problem: Problem, u: Field, edges: Sequence[HostArray], history: History | None = None
) -> BlockSums:
    """`u` is packed. Without a `history`, the sums that concern one mean nothing."""
    start, dt, steps = history or (u, 1.0, 1)
    if isinstance(u, DeviceArray) and math.prod(u.shape) >= _SUMMED_ON_DEVICE_FROM:
        discretisation = Discretisation.tangent_at(problem, u)
        sums = _on_device(discretisation, u, edges, History(start, dt, steps))
    else:
        u, history = on_host(u), History(on_host(start), dt, steps)
        discretisation = Discretisation.tangent_at(problem.mapped(on_host), u)
        height = max(1, _CELLS_PER_HOST_PIECE * len(u) // u.size)
        picks = [*np.flatnonzero(np.diff(edges[0][:-1] // height, prepend=-1)), len(edges[0]) - 1]
        pieces = ([edges[0][a : b + 1], *edges[1:]] for a, b in itertools.pairwise(picks))
        sums = np.concatenate([_on_host(discretisation, u, piece, history) for piece in pieces])
    sums[..., 1:] *= discretisation.conductance_unit
    return BlockSums._make([*np.moveaxis(sums[..., :7], -1, 0), sums[..., 7:]])


@np.errstate(over="ignore", invalid="ignore")
def _on_host(
    discretisation: Discretisation, u: HostArray, edges: Sequence[HostArray], history: History
) -> HostArray:
    rows, every_axis = range(edges[0][0], edges[0][-1]), range(u.ndim)
    firsts = [cuts[:-1] - cuts[0] for cuts in edges]

    def reduced(values: HostArray, axes: Sequence[int], by: np.ufunc = np.add) -> HostArray:
        for axis in axes:
            values = by.reduceat(values, firsts[axis], axis, np.float64)
        return values

    terms, own = discretisation.terms(rows), u[rows.start : rows.stop]
    inflow, change = terms.inflow(u, rows), own - on_host(history.start)[rows.start : rows.stop]
    wanted = history.dt * quotient(inflow, terms.capacity)
    applied = (own + wanted) - own
    # The rounding of an increment that has varied by many units in the last place averages out.
    variation = 2 * np.abs(wanted - change / history.steps) / np.spacing(np.abs(own))
    lasting = (applied - wanted) / np.where(applied != 0, np.maximum(variation, 1), 1)
    gross = np.abs(discretisation.terms(rows, ambient=False).source)
    summed = [inflow, gross, terms.ground, terms.capacity]
    summed += [terms.capacity * lasting / history.dt, terms.capacity * np.abs(change)]
    sums = [reduced(quotient(np.abs(inflow), terms.total()), every_axis, np.maximum)]
    sums += [reduced(values, every_axis) for values in summed]
    for axis, links in enumerate(terms.links):
        links, others = links[: len(rows)], [a for a in every_axis if a != axis]
        resistance = quotient(1, links)
        resistance[(*layers(axis, 0, 0)[:axis], firsts[axis])] = 0
        lines = quotient(1, reduced(resistance, [axis]))
        sums += [reduced(links.take(firsts[axis], axis), others), reduced(lines, others)]
    return np.stack(sums, axis=-1, dtype=np.float64)


def _on_device(
    discretisation: Discretisation, u: DeviceArray, edges: Sequence[HostArray], history: History
) -> HostArray:
    firsts = np.meshgrid(*(cuts[:-1] for cuts in edges), indexing="ij")
    sizes = np.meshgrid(*map(np.diff, edges), indexing="ij")
    corners = np.stack([*firsts, *sizes], axis=-1).reshape(-1, 2 * len(edges)).astype(np.int64)
    device, real = u.device, u.dtype.type
    lanes = 1 if len(edges) == 1 or device.limits.cpu_kernels else _LANES_PER_BLOCK
    at_once = math.ceil(len(corners) * _CELLS_PER_LAUNCH / u.array.size)
    with device.session(u.queue):
        on = DeviceDiscretisation(discretisation, device)
        table, out = device.to_device(corners), on.kernels.empty((len(corners), lanes, 13))
        past = (on_device(history.start, device, u.dtype), real(history.dt), real(history.steps))
        for first in range(0, len(corners), at_once):
            count = min(at_once, len(corners) - first)
            arguments = (count, lanes, table[first:], out[first:], u.array, *past)
            on.launch("sum_blocks", count * lanes * on.kernels.run, *arguments)
        found = device.to_host(out).reshape(*firsts[0].shape, lanes, -1)[..., : 7 + 2 * len(edges)]
    sums: HostArray = found.sum(axis=-2, dtype=np.float64)
    sums[..., 0] = found[..., 0].max(axis=-1)
    return sums
