"""Preconditioned conjugate gradients on a network, with an estimate of the error that is left."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic

from gausskit.heat.elliptic.multigrid import Network, V


class ConjugateGradients(Generic[V]):
    def __init__(self, network: Network[V], cycle: Callable[[V], V]) -> None:
        self._network, self._cycle = network, cycle
        self.coverage = 1.0
        """The least share of an error that a cycle has been seen to remove.

        A correction divided by this estimates the error that is left.
        """

    def iterates(self, r: V) -> Iterator[tuple[V, float]]:
        """Ever better solutions of ``A x = r``, from zero, until rounding allows no more.

        With each comes its correction: the largest change that one more cycle would make.
        """
        network = self._network
        p = z = self._cycle(r)
        x = network.combine(0, r, 0, r)
        rz = network.dot(r, z)
        steps: list[float] = []
        ratios: list[float] = []
        while True:
            yield x, largest(network, z)
            flow = network.residual(None, p)
            energy = -network.dot(p, flow)
            if not (rz > 0 and energy > 0):
                return
            steps.append(rz / energy)
            self.coverage = _least_ritz_value(steps, ratios, below=self.coverage)
            x = network.combine(1, x, steps[-1], p)
            r = network.combine(1, r, steps[-1], flow)
            del flow, z
            z = self._cycle(r)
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
