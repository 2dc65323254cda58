"""Conjugate gradients on a network of conductances, preconditioned by multigrid.

Each level halves one axis, the most finely spaced, and interpolates along it in proportion to the
conductances (the semi-coarsening of Ashby and Falgout's ParFlow). That keeps every level a
nearest-neighbour network, and copes with uneven spacing and with jumps between materials.

It is written once, against `Network`, which the host and the devices each provide.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

V = TypeVar("V")

_SOLVED_EXACTLY = 128
# Two Jacobi sweeps with these weights make the Chebyshev polynomial for eigenvalues from 1/2 to 2.
_WEIGHTS = (0.56, 1.39)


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

    def dot(self, x: V, y: V) -> float: ...

    def extremes(self, x: V) -> tuple[float, float]:
        """The least and the greatest value; not finite if any value is not."""

    def combine(self, a: float, x: V, b: float, y: V) -> V:
        """``a x + b y``."""


class Iterate(NamedTuple, Generic[V]):
    x: V
    correction: float
    """The largest change that one more multigrid cycle would make to `x`."""


class Multigrid(Generic[V]):
    def __init__(self, finest: Network[V], spacing: Sequence[float]) -> None:
        self._levels, self._axes = [finest], []
        widths = list(spacing)
        while math.prod(shape := self._levels[-1].shape) > _SOLVED_EXACTLY:
            axis = min((a for a, count in enumerate(shape) if count > 1), key=widths.__getitem__)
            widths[axis] *= 2
            self._axes.append(axis)
            self._levels.append(self._levels[-1].coarsened(axis))
        self._solve_coarsest = self._levels[-1].exact_solver()
        self.coverage = 1.0
        """The least share of an error that a cycle has been seen to remove.

        A `correction` divided by this estimates the error that is left.
        """

    def cycle(self, b: V, depth: int = 0) -> V:
        if depth == len(self._axes):
            return self._solve_coarsest(b)
        level, axis = self._levels[depth], self._axes[depth]
        x = level.relax(b, level.relax(b, None, _WEIGHTS[0]), _WEIGHTS[1])
        coarse = self.cycle(level.restrict(level.residual(b, x), axis), depth + 1)
        level.add_interpolated(coarse, x, axis)
        for weight in reversed(_WEIGHTS):
            x = level.relax(b, x, weight)
        return x

    def iterates(self, r: V) -> Iterator[Iterate[V]]:
        """Ever better solutions of ``A x = r``, from zero, until rounding allows no more."""
        network = self._levels[0]
        p = z = self.cycle(r)
        x = network.combine(0, r, 0, r)
        rz = network.dot(r, z)
        steps: list[float] = []
        ratios: list[float] = []
        while True:
            yield Iterate(x, largest(network, z))
            flow = network.outflow(p)
            energy = network.dot(p, flow)
            if not (rz > 0 and energy > 0):
                return
            steps.append(rz / energy)
            self.coverage = _least_ritz_value(steps, ratios, below=self.coverage)
            x = network.combine(1, x, steps[-1], p)
            r = network.combine(1, r, -steps[-1], flow)
            del flow, z
            z = self.cycle(r)
            rz, before = network.dot(r, z), rz
            ratios.append(rz / before)
            p = network.combine(1, z, ratios[-1], p)


def largest(network: Network[V], x: V) -> float:
    low, high = network.extremes(x)
    return max(-low, high) if math.isfinite(high - low) else math.inf


def _least_ritz_value(steps: Sequence[float], ratios: Sequence[float], *, below: float) -> float:
    """Lower `below` until it is under every eigenvalue of the iteration's Lanczos matrix.

    That matrix less a shift is positive definite when the pivots of its factorisation are.
    """
    while True:
        excess = -below
        for step, ratio in zip(steps, [*ratios, 0.0], strict=True):
            pivot = 1 / step + excess
            if pivot <= 0:
                break
            excess = ratio / step * excess / pivot - below
        else:
            return below
        below *= 0.8
