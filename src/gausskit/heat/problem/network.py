"""A grid of cells as a network of conductances, in NumPy. `multigrid.Network` describes it.

Along its own axis an array of links is one longer than the grid: link ``i`` joins cells ``i - 1``
and ``i``. The first and the last lead to ground, or on a periodic axis are one and the same link.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.transient.host import along

HostArray: TypeAlias = NDArray[Any]


def layers(axis: int, start: int | None, stop: int | None, step: int = 1) -> tuple[slice, ...]:
    """The index of a range along one axis."""
    return along(axis, slice(start, stop, step))


def quotient(a: HostArray | float, b: HostArray) -> HostArray:
    """``a / b``, or zero where nothing conducts."""
    result: HostArray = np.divide(a, b, out=np.zeros(b.shape, b.dtype), where=b > 0)
    return result


def in_series(a: HostArray | float, b: HostArray) -> HostArray:
    result: HostArray = a * quotient(b, a + b)
    return result


def grounded_inverse(joined: HostArray) -> HostArray:
    """The dense inverse of a network, with one cell of each ungrounded part held at zero.

    `joined` has the links above its diagonal and those to ground in a last column, and is spoilt.
    Each pivot is summed from the links that remain, never found by subtraction. So it is accurate
    at any contrast, and exactly zero at the end of an ungrounded part.
    """
    count = len(joined)
    pivots, eliminator = np.zeros(count), np.eye(count)
    for cell in range(count):
        remaining = joined[cell, cell + 1 :]
        pivots[cell] = remaining.sum()
        if pivots[cell] > 0:
            shares = remaining[:-1, None] / pivots[cell]
            joined[cell + 1 :, cell + 1 :] += shares * remaining
            eliminator[cell + 1 :, : cell + 1] += shares * eliminator[cell, : cell + 1]
    return np.asarray(eliminator.T @ (quotient(1, pivots)[:, None] * eliminator))


class HostNetwork:
    def __init__(self, links: Sequence[HostArray], periodic: Sequence[bool]) -> None:
        self.links, self.periodic = list(links), tuple(periodic)
        self.shape = tuple(link.shape[axis] - 1 for axis, link in enumerate(links))
        for axis, count in enumerate(self.shape):
            if periodic[axis] and count == 1:
                self.links[axis] = np.zeros_like(links[axis])
        self._weights: dict[int, tuple[HostArray, HostArray]] = {}

    def outflow(self, x: HostArray) -> HostArray:
        # Differences come first, so that a large common temperature costs no digits.
        total = np.zeros_like(x)
        for axis, link in enumerate(self.links):
            first, last = x[layers(axis, 0, 1)], x[layers(axis, -1, None)]
            flow = np.empty(link.shape, x.dtype)
            np.subtract(x[layers(axis, 0, -1)], x[layers(axis, 1, None)], flow[layers(axis, 1, -1)])
            flow[layers(axis, 0, 1)] = last - first if self.periodic[axis] else -first
            flow[layers(axis, -1, None)] = last - first if self.periodic[axis] else last
            flow *= link
            total += np.diff(flow, axis=axis)
        return total

    def residual(self, b: HostArray, x: HostArray) -> HostArray:
        flow = self.outflow(x)
        return np.subtract(b, flow, out=flow)

    def relax(self, b: HostArray, x: HostArray | None, weight: float) -> HostArray:
        result: HostArray = self._resistance * (b if x is None else self.residual(b, x))
        result *= weight
        if x is not None:
            result += x
        return result

    def coarsened(self, axis: int) -> Self:
        below, above = self._odd_weights(axis)
        links = []
        for other, link in enumerate(self.links):
            if other == axis:
                # An odd cell's two links, in series, become one.
                parts = [link[layers(axis, 1, -1, 2)] * above]
                if self.shape[axis] % 2:
                    parts.append(link[layers(axis, -1, None)])
                first = parts[-1][layers(axis, -1, None)] if self.periodic[axis] else link
                links.append(np.concatenate([first[layers(axis, 0, 1)], *parts], axis))
            else:
                shares = (self._at_links(weight, other) for weight in (below, above))
                links.append(self._share_out(link, axis, *shares))
        return type(self)(links, self.periodic)

    def restrict(self, fine: HostArray, axis: int) -> HostArray:
        return self._share_out(fine, axis, *self._odd_weights(axis))

    def add_interpolated(self, coarse: HostArray, fine: HostArray, axis: int) -> None:
        below, above = self._odd_weights(axis)
        following = np.roll(coarse, -1, axis)
        if not self.periodic[axis]:
            following[layers(axis, -1, None)] = 0
        odd = layers(axis, 0, self.shape[axis] // 2)
        fine[layers(axis, 0, None, 2)] += coarse
        fine[layers(axis, 1, None, 2)] += below * coarse[odd] + above * following[odd]

    def exact_solver(self) -> Callable[[HostArray], HostArray]:
        inverse = self.inverse().astype(self.links[0].dtype)
        return lambda b: (inverse @ b.ravel()).reshape(b.shape)

    def inverse(self) -> HostArray:
        low, high, links = self.joins()
        count = int(np.prod(self.shape))
        joined = np.zeros((count, count + 1))
        np.add.at(joined, (low, high), links)
        return grounded_inverse(joined)

    def joins(self) -> tuple[HostArray, HostArray, HostArray]:
        """Each link's lower and higher cell, by number, and its conductance. Ground comes last."""
        cells = np.arange(np.prod(self.shape)).reshape(self.shape)
        found = []
        for axis, link in enumerate(self.links):
            ends = self._beyond_ends(cells, axis, otherwise=np.broadcast_to(cells.size, self.shape))
            once = layers(axis, int(self.periodic[axis]), None)
            pair = (
                ends[layers(axis, 0, -1)][once].ravel(),
                ends[layers(axis, 1, None)][once].ravel(),
            )
            found.append((np.minimum(*pair), np.maximum(*pair), link[once].ravel()))
        low, high, links = map(np.concatenate, zip(*found, strict=True))
        return low, high, links.astype(np.float64)

    def on_host(self) -> Self:
        return self

    def dot(self, x: HostArray, y: HostArray) -> float:
        return float(np.sum(x * y))

    def extremes(self, x: HostArray) -> tuple[float, float]:
        return float(x.min()), float(x.max())

    def combine(self, a: float, x: HostArray, b: float, y: HostArray) -> HostArray:
        return a * x + b * y

    @cached_property
    def _resistance(self) -> HostArray:
        total = np.zeros(self.shape, self.links[0].dtype)
        for axis, link in enumerate(self.links):
            total += link[layers(axis, 0, -1)] + link[layers(axis, 1, None)]
        return quotient(1, total)

    def _odd_weights(self, axis: int) -> tuple[HostArray, HostArray]:
        """How much each odd cell follows its neighbour below, and its neighbour above."""
        if axis not in self._weights:
            link = self.links[axis]
            below, above = link[layers(axis, 1, -1, 2)], link[layers(axis, 2, None, 2)]
            self._weights[axis] = quotient(below, below + above), quotient(above, below + above)
        return self._weights[axis]

    def _share_out(
        self, fine: HostArray, axis: int, below: HostArray, above: HostArray
    ) -> HostArray:
        coarse, odd = fine[layers(axis, 0, None, 2)].copy(), fine[layers(axis, 1, None, 2)]
        coarse[layers(axis, 0, odd.shape[axis])] += below * odd
        upward = above * odd
        coarse[layers(axis, 1, None)] += upward[layers(axis, 0, coarse.shape[axis] - 1)]
        if self.periodic[axis] and self.shape[axis] % 2 == 0:
            coarse[layers(axis, 0, 1)] += upward[layers(axis, -1, None)]
        return coarse

    def _at_links(self, values: HostArray, axis: int) -> HostArray:
        """The mean of the values at each link's two ends."""
        ends = self._beyond_ends(values, axis, otherwise=values)
        means: HostArray = (ends[layers(axis, 0, -1)] + ends[layers(axis, 1, None)]) / 2
        return means

    def _beyond_ends(self, values: HostArray, axis: int, *, otherwise: HostArray) -> HostArray:
        """`values` with a layer added at each end: wrapped round, or else `otherwise`'s own end."""
        first, last = layers(axis, 0, 1), layers(axis, -1, None)
        if self.periodic[axis]:
            return np.concatenate([values[last], values, values[first]], axis)
        return np.concatenate([otherwise[first], values, otherwise[last]], axis)
