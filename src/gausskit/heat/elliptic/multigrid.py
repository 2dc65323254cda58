"""A multigrid cycle on a network of conductances: the preconditioner of the steady solve.

Each level halves one axis, the most finely spaced, and interpolates along it in proportion to the
conductances (the semi-coarsening of Ashby and Falgout's ParFlow). That keeps every level a
nearest-neighbour network, and copes with uneven spacing and with jumps between materials.

It is written once, against `Network`, which the host and the devices each provide.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, Self, TypeVar

from gausskit.heat.problem.network import HostNetwork

V = TypeVar("V")

# Two Jacobi sweeps with these weights make the Chebyshev polynomial for eigenvalues from 1/2 to 2.
JACOBI_WEIGHTS = (0.56, 1.39)


class Network(Protocol[V]):
    """Cells joined to their neighbours, and at the edges to ground, with vectors of type `V`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def outflow(self, x: V) -> V:
        """The heat that leaves each cell at temperatures `x`: the product ``A x``."""

    def residual(self, b: V, x: V) -> V:
        """``b - A x``."""

    def relax(self, b: V, x: V | None, weight: float) -> V:
        """A weighted Jacobi sweep from `x`, or from zero."""

    def coarsened(self, axis: int) -> Self:
        """The network of the even cells along `axis`."""

    def restrict(self, fine: V, axis: int) -> V:
        """Share each odd cell's heat between its two neighbours along `axis`."""

    def add_interpolated(self, coarse: V, fine: V, axis: int) -> None:
        """Add the transpose of `restrict`, applied to `coarse`, to `fine`."""

    def exact_solver(self) -> Callable[[V], V]:
        """The function from ``b`` to ``x``, for a small network."""

    def on_host(self) -> HostNetwork: ...

    def dot(self, x: V, y: V) -> float: ...

    def extremes(self, x: V) -> tuple[float, float]:
        """The least and the greatest value; not finite if any value is not."""

    def combine(self, a: float, x: V, b: float, y: V) -> V:
        """``a x + b y``."""


class Multigrid(Generic[V]):
    def __init__(
        self, finest: Network[V], spacing: Sequence[float], solved_exactly: int = 128
    ) -> None:
        self._levels, self._axes = [finest], []
        widths = list(spacing)
        while math.prod(shape := self._levels[-1].shape) > solved_exactly:
            axis = min((a for a, count in enumerate(shape) if count > 1), key=widths.__getitem__)
            widths[axis] *= 2
            self._axes.append(axis)
            self._levels.append(self._levels[-1].coarsened(axis))
        self._solve_coarsest = self._levels[-1].exact_solver()

    def cycle(self, b: V, depth: int = 0) -> V:
        if depth == len(self._axes):
            return self._solve_coarsest(b)
        level, axis = self._levels[depth], self._axes[depth]
        x = level.relax(b, level.relax(b, None, JACOBI_WEIGHTS[0]), JACOBI_WEIGHTS[1])
        coarse = self.cycle(level.restrict(level.residual(b, x), axis), depth + 1)
        level.add_interpolated(coarse, x, axis)
        for weight in reversed(JACOBI_WEIGHTS):
            x = level.relax(b, x, weight)
        return x
