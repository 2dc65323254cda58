"""Preconditioned conjugate gradients on a network, with an estimate of the error that is left."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Generic

from gausskit.heat.elliptic.multigrid import Cycle, Network, V


class ConjugateGradients(Generic[V]):
    """While it iterates, it holds two vectors beside the cycle's three."""

    def __init__(self, network: Network[V], cycle: Cycle[V]) -> None:
        self.network, self._cycle, self._run_cycle = network, cycle, network.recorded(cycle.run)
        self.r = cycle.b
        """The sources, which `iterates` turns into the residual."""
        self.coverage = 1.0
        """The least share of an error that a cycle has been seen to remove.

        A correction divided by this estimates the error that is left.
        """

    def iterates(self) -> Iterator[tuple[V | None, float]]:
        """Ever better solutions of ``A x = r``, until rounding allows no more. None is zero.

        With each comes its correction: the largest change that one more cycle would make.
        """
        network, r, z, flow = self.network, self.r, self._cycle.x, self._cycle.spare
        x: V | None = None
        steps: list[float] = []
        ratios: list[float] = []
        before = 0.0
        while True:
            self._run_cycle()
            rz, correction = network.measure(r, z)
            yield x, math.inf if math.isnan(rz) else correction
            if x is None:
                p = network.combine(1, z, 0, z)
            else:
                ratios.append(rz / before)
                network.combine(1, z, ratios[-1], p, p)
            energy = -network.measure(p, network.residual(None, p, flow))[0]
            if not (0 < rz < math.inf and 0 < energy < math.inf):
                return
            steps.append(rz / energy)
            x = network.combine(x is not None, p if x is None else x, steps[-1], p, x)
            network.combine(1, r, steps[-1], flow, r)
            self.coverage, before = _least_ritz_value(steps, ratios, below=self.coverage), rz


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
