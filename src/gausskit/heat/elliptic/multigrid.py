"""A multigrid cycle on a network of conductances: the preconditioner of the steady solve.

Each level halves one axis, the most finely spaced, and interpolates along it in proportion to the
conductances (the semi-coarsening of Ashby and Falgout's ParFlow). That keeps every level a
nearest-neighbour network, and copes with uneven spacing and with jumps between materials. On a
graded axis only the thinner cells are halved, so that coarser levels become more even.

It is written once, against `Network`, which the host and the devices each provide.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.network import HostNetwork

V = TypeVar("V")

# Two Jacobi sweeps with these weights make the Chebyshev polynomial for eigenvalues from 1/2 to 2.
_JACOBI_WEIGHTS = (0.56, 1.39)
_SOLVED_EXACTLY = 128
_MOST_UNEVEN = 6.0


class Network(Protocol[V]):
    """Cells joined to their neighbours, and to ground, with vectors of type `V`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def residual(self, b: V | None, x: V) -> V:
        """``b - A x``: each cell's net inflow at the temperatures `x`, with sources `b` or none."""

    def relax(self, b: V, x: V | None, weight: float) -> V:
        """A weighted Jacobi sweep from `x`, or from zero."""

    def coarsened(self, axis: int, kept: HostArray) -> Self:
        """The network of the `kept` cells along `axis`, which the next two methods then serve.

        Call those even, and the others odd: each follows an even one, and the first cell is even.
        An odd cell with no link along the axis takes the place of an even one that has none at all.
        """

    def restrict(self, fine: V, axis: int) -> V:
        """Share each odd cell's heat between its two neighbours along `axis`."""

    def add_interpolated(self, coarse: V, fine: V, axis: int) -> None:
        """Add the transpose of `restrict`, applied to `coarse`, to `fine`."""

    def set_ground(self, ground: HostArray) -> None: ...

    def on_host(self) -> HostNetwork: ...

    def to_host(self, x: V) -> HostArray: ...

    def from_host(self, values: HostArray) -> V: ...

    def dot(self, x: V, y: V) -> float: ...

    def extremes(self, x: V) -> tuple[float, float]:
        """The least and the greatest value; not finite if any value is not."""

    def combine(self, a: float, x: V, b: float, y: V) -> V:
        """``a x + b y``."""


class Multigrid(Generic[V]):
    def __init__(self, finest: Network[V], spacing: Sequence[HostArray]) -> None:
        """`spacing` has the cells' widths along each axis."""
        self._levels, self._axes, widths = [finest], [], list(spacing)
        while math.prod(self._levels[-1].shape) > _SOLVED_EXACTLY:
            pairs = [w[0 : len(w) - 1 : 2] + w[1::2] for w in widths]
            # The last pair may be a remnant, and is no guide.
            finest_pairs = [p[: max(len(p) - 1, 1)].min(initial=np.inf) for p in pairs]
            axis = int(np.argmin(finest_pairs))
            is_kept = np.ones(len(widths[axis]), bool)
            is_kept[1::2] = pairs[axis] > _MOST_UNEVEN * finest_pairs[axis]
            kept = np.flatnonzero(is_kept)
            widths[axis] = np.add.reduceat(widths[axis], kept)
            self._axes.append(axis)
            self._levels.append(self._levels[-1].coarsened(axis, kept))
        self._inverse = self._levels[-1].on_host().inverse()

    def cycle(self, b: V, depth: int = 0) -> V:
        level = self._levels[depth]
        if depth == len(self._axes):
            return level.from_host(self._inverse @ level.to_host(b).ravel())
        axis = self._axes[depth]
        x = level.relax(b, level.relax(b, None, _JACOBI_WEIGHTS[0]), _JACOBI_WEIGHTS[1])
        coarse = self.cycle(level.restrict(level.residual(b, x), axis), depth + 1)
        level.add_interpolated(coarse, x, axis)
        for weight in reversed(_JACOBI_WEIGHTS):
            x = level.relax(b, x, weight)
        return x
