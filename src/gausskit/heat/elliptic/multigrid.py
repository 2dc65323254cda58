"""Multigrid cycles on a network of conductances: the preconditioners of the steady solve.

In `halving_cycle` each level halves one axis, the most finely spaced, and interpolates along it in
proportion to the conductances (the semi-coarsening of Ashby and Falgout's ParFlow). That keeps
every level a nearest-neighbour network, and copes with uneven spacing and with jumps between
materials. On a graded axis only the thinner cells are halved, so that coarser levels become more
even.

Thousands of good conductors in a poor one, or a winding path, get lost on such regular grids.
`aggregation_cycle` follows the strong links wherever they lie, at several times the cost.

Both are written once, against `Network`, which the host and the devices each provide. A cycle
allocates nothing, so a device replays it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.network import HostNetwork

V = TypeVar("V")
V_contra = TypeVar("V_contra", contravariant=True)

# Two Jacobi sweeps with these weights make the Chebyshev polynomial for eigenvalues from 1/2 to 2.
_JACOBI_WEIGHTS = (0.56, 1.39)
# From 1/3 to 2, for a level that smooths for several axes.
_WIDER_JACOBI_WEIGHTS = (0.57, 1.73)
_SOLVED_EXACTLY = 64
_MOST_UNEVEN = 6.0
# The first, dearest coarse levels go unsmoothed, if the cells are this near to cubes.
_MOST_SKIPPED_DEPTH = 2
_NEARLY_EVEN = 1.25
# Constant values on aggregates find too little of a smooth error. So these levels are visited
# twice, each time with a weight. Under 2, that keeps the cycle positive definite.
_REVISITED_DEPTHS = (1, 3, 5, 7, 9)
_REVISIT_WEIGHT = 1.8


class Level(Protocol[V]):
    """Nodes joined to each other and to ground, with vectors of type `V`.

    A method returns `out`, or without one a new vector.
    """

    def vector(self) -> V: ...

    def residual(self, b: V | None, x: V, out: V | None = None) -> V:
        """``b - A x``: each node's net inflow at the temperatures `x`, with sources `b` or none."""

    def relax(self, b: V, x: V | None, weight: float, out: V) -> V:
        """A weighted Jacobi sweep from `x`, or from zero."""

    def combine(self, a: float, x: V, b: float, y: V, out: V | None = None) -> V:
        """``a x + b y``. Either `y` or `out` may belong to the `narrowed` network."""


class Transfer(Protocol[V_contra]):
    def restrict(self, fine: V_contra, coarse: V_contra) -> None:
        """Share out each fine node's heat among the coarse ones."""

    def interpolate(self, coarse: V_contra, fine: V_contra, *, add: bool) -> None:
        """The transpose of that."""


class Network(Level[V], Protocol[V]):
    """A grid of cells, each joined to its neighbours."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def coarsened(self, axis: int, kept: HostArray) -> tuple[Self, Transfer[V]]:
        """The network of the `kept` cells along `axis`.

        Call those even, and the others odd: each follows an even one, and the first cell is even.
        An odd cell with no link along the axis takes the place of an even one that has none at all.
        """

    def narrowed(self) -> Self:
        """A copy in float32."""

    def exact_solver(self) -> Callable[[V, V, V], None]:
        """For a tiny grid. It takes the sources, a spare vector and the result's."""

    def recorded(self, commands: Callable[[], object]) -> Callable[[], object]:
        """A cheaper way to call `commands` again and again."""

    def link_range(self) -> tuple[float, float]:
        """The weakest conductance above zero, and the strongest; those to ground included."""

    def on_host(self) -> HostNetwork: ...

    def to_host(self, x: V) -> HostArray: ...

    def from_host(self, values: HostArray) -> V: ...

    def measure(self, x: V, y: V) -> tuple[float, float]:
        """Their dot product, and the largest magnitude in `y`, which may overlook NaN."""

    def extremes(self, x: V) -> tuple[float, float]:
        """The least and the greatest value; not finite if any value is not."""


class Cycle(Generic[V]):
    """A level and all below it. `run` takes the sources in `b` to a rough solution in `x`."""

    def __init__(self, level: Level[V], *, smooths: bool = True, revisited: bool = False) -> None:
        # A level that is only passed through lets go of its links, and needs one vector.
        self._level, self.b = level if smooths else None, level.vector()
        self.x, self.spare = (level.vector() if smooths else self.b for _ in range(2))
        self._sum = level.vector() if revisited else self.x
        self.weights = _JACOBI_WEIGHTS
        self.below: tuple[Transfer[V], Cycle[V]] | None = None
        self.solve_exactly: Callable[[V, V, V], None] | None = None

    def run(self) -> V:
        level, b, x, spare = self._level, self.b, self.x, self.spare
        if self.solve_exactly:
            self.solve_exactly(b, spare, x)
        elif level is None:
            self._correct(b, add=False)
        else:
            first, second = self.weights
            level.relax(b, level.relax(b, None, first, spare), second, x)
            if self.below:
                self._correct(level.residual(b, x, spare), add=True)
            level.relax(b, level.relax(b, x, second, spare), first, x)
        return x

    def _correct(self, heat: V, *, add: bool) -> None:
        assert self.below
        transfer, coarse = self.below
        transfer.restrict(heat, coarse.b)
        x, level, total = coarse.run(), coarse._level, coarse._sum
        if level and total is not x:
            level.residual(coarse.b, level.combine(_REVISIT_WEIGHT, x, 0, x, total), coarse.b)
            level.combine(1, total, _REVISIT_WEIGHT, coarse.run(), total)
        transfer.interpolate(total, self.x, add=add)


def halving_cycle(network: Network[V], spacing: Sequence[HostArray]) -> Cycle[V]:
    """`spacing` has the cells' widths along each axis."""
    widths, is_graded = list(spacing), any(np.ptp(w) for w in spacing)
    top = cycle = smoothed = Cycle(network)
    covered: list[int] = []
    depth, smoothed_width = 0, 0.0
    axis, kept, width = _next_halving(widths)
    while math.prod(network.shape) > _SOLVED_EXACTLY:
        if cycle is smoothed:
            covered, smoothed_width = [], width
        covered.append(axis)
        widths[axis] = np.add.reduceat(widths[axis], kept)
        network, transfer = network.coarsened(axis, kept)
        (axis, kept, width), depth = _next_halving(widths), depth + 1
        is_even = not is_graded and axis not in covered and width <= _NEARLY_EVEN * smoothed_width
        if is_even and depth <= _MOST_SKIPPED_DEPTH and math.prod(network.shape) > _SOLVED_EXACTLY:
            coarse, smoothed.weights = Cycle(network, smooths=False), _WIDER_JACOBI_WEIGHTS
        else:
            coarse = smoothed = Cycle(network)
        cycle.below, cycle = (transfer, coarse), coarse
    cycle.solve_exactly = network.exact_solver()
    return top


def aggregation_cycle(
    network: Level[V], coarser: Iterable[tuple[Level[V], Transfer[V]]]
) -> Cycle[V]:
    """The last of the `coarser` levels has no links, so its sweeps all but solve it."""
    # The levels come first, since making one takes memory that its vectors can then have.
    levels = list(coarser)
    top = cycle = Cycle(network)
    for depth, (level, transfer) in enumerate(levels, 1):
        coarse = Cycle(level, revisited=depth in _REVISITED_DEPTHS and depth < len(levels) - 2)
        cycle.below, cycle = (transfer, coarse), coarse
    return top


def _next_halving(widths: Sequence[HostArray]) -> tuple[int, HostArray, float]:
    """The axis, the cells that it keeps, and the least width of a pair."""
    pairs = [w[0 : len(w) - 1 : 2] + w[1::2] for w in widths]
    # The last pair may be a remnant, and is no guide.
    finest_pairs = [p[: max(len(p) - 1, 1)].min(initial=np.inf) for p in pairs]
    axis = int(np.argmin(finest_pairs))
    is_kept = np.ones(len(widths[axis]), bool)
    is_kept[1::2] = pairs[axis] > _MOST_UNEVEN * finest_pairs[axis]
    return axis, np.flatnonzero(is_kept), finest_pairs[axis]
