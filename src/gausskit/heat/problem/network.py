"""A grid of cells as a network of conductances, in NumPy. `multigrid.Network` describes it.

Along each axis, link ``i`` joins cell ``i`` to the one below. The first link reaches round to the
last cell, and is zero unless the axis is periodic.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from gausskit.heat.problem.fields import HostArray, layers, quotient


def difference(x: HostArray, axis: int, *, forward: bool = False) -> HostArray:
    """Each value less the one below it, or the one above less each, round the ends."""
    result = np.empty_like(x)
    low, high = layers(axis, 0, -1), layers(axis, 1, None)
    first, last = layers(axis, 0, 1), layers(axis, -1, None)
    np.subtract(x[high], x[low], result[low if forward else high])
    np.subtract(x[first], x[last], result[last if forward else first])
    return result


def laplacian(low: HostArray, high: HostArray, links: HostArray, ground: HostArray) -> Any:
    """The sparse matrix of any nodes that `links` join. One that is joined to nothing gets a 1."""
    from scipy import sparse

    kept, count = low != high, len(ground)
    between = sparse.coo_array((links[kept], (low[kept], high[kept])), (count, count))
    total = between.sum(axis=0) + between.sum(axis=1) + ground
    return (sparse.diags_array(np.where(total > 0, total, 1)) - between - between.T).tocsr()


class HostNetwork:
    def __init__(self, links: Sequence[HostArray], ground: HostArray) -> None:
        self.links, self.ground, self.shape = list(links), ground, ground.shape
        self._weights: tuple[HostArray, HostArray]

    def residual(self, b: HostArray | None, x: HostArray) -> HostArray:
        # Differences come first, so that a large common temperature costs no digits.
        flow: HostArray = -self.ground * x if b is None else b - self.ground * x
        for axis, link in enumerate(self.links):
            flux = difference(x, axis)
            flux *= link
            flow += difference(flux, axis, forward=True)
        return flow

    def relax(self, b: HostArray, x: HostArray | None, weight: float) -> HostArray:
        result: HostArray = self._resistance * (b if x is None else self.residual(b, x))
        result *= weight
        if x is not None:
            result += x
        return result

    def coarsened(self, axis: int, kept: HostArray) -> Self:
        along, count = self.links[axis], self.shape[axis]
        self._even, self._odd = (
            _index(axis, cells) for cells in (kept, np.minimum(kept + 1, count - 1))
        )
        has_odd = (np.diff(kept, append=count) == 2).reshape(-1, *[1] * (along.ndim - 1 - axis))
        self._dropped = (
            _index(axis, kept[has_odd.ravel()] + 1),
            _index(axis, np.flatnonzero(has_odd)),
        )
        low, high = along[self._odd] * has_odd, np.roll(along[self._even], -1, axis) * has_odd
        # Only at the end of a line of cells does the ground lie along this axis.
        through = low + high + self.ground[self._odd] * ((low == 0) | (high == 0))
        adopted = (low + high == 0) & (self.total()[self._even] == 0) & has_odd
        below, above = self._weights = quotient(low, through) + adopted, quotient(high, through)
        links = [
            self._share_out(link, axis, *((w + np.roll(w, 1, other)) / 2 for w in (below, above)))
            for other, link in enumerate(self.links)
        ]
        # An odd cell's two links, in series, become one.
        joined = low * above
        for other, link in enumerate(self.links):
            if other != axis:
                # Odd neighbours that follow opposite sides join those diagonally. Without a path
                # for that, the coarse grid of a porous solid falls apart. The share is by trial.
                twist = (
                    link[self._odd]
                    * np.abs(difference(below, other) * difference(above, other))
                    / 3
                )
                joined += twist + np.roll(twist, -1, other)
        series = np.where(np.roll(has_odd, 1, 0), np.roll(joined, 1, axis), along[self._even])
        links[axis] = series * (len(kept) > 1)
        return type(self)(links, self.restrict(self.ground, axis))

    def restrict(self, fine: HostArray, axis: int) -> HostArray:
        return self._share_out(fine, axis, *self._weights)

    def add_interpolated(self, coarse: HostArray, fine: HostArray, axis: int) -> None:
        below, above = self._weights
        odd = below * coarse + above * np.roll(coarse, -1, axis)
        fine[self._even] += coarse
        fine[self._dropped[0]] += odd[self._dropped[1]]
        fine *= self._resistance > 0

    def _share_out(
        self, fine: HostArray, axis: int, below: HostArray, above: HostArray
    ) -> HostArray:
        odd = fine[self._odd]
        return np.asarray(fine[self._even] + below * odd + np.roll(above * odd, 1, axis))

    def inverse(self) -> HostArray:
        """The dense inverse, with one cell of each ungrounded part held at zero.

        Each pivot is summed from the links that remain, never found by subtraction. So it is
        accurate at any contrast, and exactly zero at the end of an ungrounded part.
        """
        count = self.ground.size
        low, high, links = self.joins()
        joined = np.zeros((count, count + 1))
        np.add.at(joined, (np.minimum(low, high), np.maximum(low, high)), links)
        joined[:, -1] = self.ground.ravel()
        pivots, eliminator = np.zeros(count), np.eye(count)
        for cell in range(count):
            remaining = joined[cell, cell + 1 :]
            pivots[cell] = remaining.sum()
            if pivots[cell] > 0:
                shares = remaining[:-1, None] / pivots[cell]
                joined[cell + 1 :, cell + 1 :] += shares * remaining
                eliminator[cell + 1 :, : cell + 1] += shares * eliminator[cell, : cell + 1]
        return np.asarray(eliminator.T @ (quotient(1, pivots)[:, None] * eliminator))

    def joins(self, up_to: float = np.inf) -> tuple[HostArray, HostArray, HostArray]:
        """The numbers of the two cells, and the conductance, of each link `up_to` that strong."""
        cells, found = np.arange(self.ground.size).reshape(self.shape), []
        for axis, link in enumerate(self.links):
            kept = (link > 0) & (link <= up_to)
            found.append((np.roll(cells, 1, axis)[kept], cells[kept], link[kept]))
        low, high, links = map(np.concatenate, zip(*found, strict=True))
        return low, high, links.astype(np.float64)

    def matrix(self) -> Any:
        return laplacian(*self.joins(), self.ground.ravel().astype(np.float64))

    def total(self) -> HostArray:
        """The sum of each cell's conductances."""
        both = (link + np.roll(link, -1, axis) for axis, link in enumerate(self.links))
        return np.asarray(sum(both, self.ground))

    def set_ground(self, ground: HostArray) -> None:
        self.ground = ground

    def on_host(self) -> Self:
        return self

    def to_host(self, x: HostArray) -> HostArray:
        return x

    def from_host(self, values: HostArray) -> HostArray:
        return values.astype(self.ground.dtype, copy=False).reshape(self.shape)

    def dot(self, x: HostArray, y: HostArray) -> float:
        return float(np.sum(x * y))

    def extremes(self, x: HostArray) -> tuple[float, float]:
        return float(x.min()), float(x.max())

    def combine(self, a: float, x: HostArray, b: float, y: HostArray) -> HostArray:
        return a * x + b * y

    @cached_property
    def _resistance(self) -> HostArray:
        return quotient(1, self.total())


def _index(axis: int, cells: HostArray) -> tuple[Any, ...]:
    """By a slice where that will do, since it is quicker."""
    steps = np.unique(np.diff(cells))
    is_even = len(steps) == 1 and steps[0] > 0
    return (*[slice(None)] * axis, slice(cells[0], cells[-1] + 1, steps[0]) if is_even else cells)
