"""A grid of cells as a network of conductances, in NumPy. `multigrid.Network` describes it.

Along each axis, link ``i`` joins cell ``i`` to the one below. The first link reaches round to the
last cell, and is zero unless the axis is periodic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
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


class HostLevel:
    """What any network can do on the host, given its `inflow` and `total`."""

    ground: HostArray

    def inflow(self, x: HostArray) -> HostArray:
        raise NotImplementedError

    def total(self) -> HostArray:
        """The sum of each cell's conductances."""
        raise NotImplementedError

    def vector(self) -> HostArray:
        return np.empty_like(self.ground)

    def residual(
        self, b: HostArray | None, x: HostArray, out: HostArray | None = None
    ) -> HostArray:
        return np.add(0 if b is None else b, self.inflow(x), out)

    def relax(self, b: HostArray, x: HostArray | None, weight: float, out: HostArray) -> HostArray:
        np.multiply(self._resistance, b if x is None else self.residual(b, x, out), out)
        out *= weight
        if x is not None:
            # A cell that is joined to nothing loses whatever the interpolation gave it.
            out += x
            out *= self._resistance > 0
        return out

    def combine(
        self, a: float, x: HostArray, b: float, y: HostArray, out: HostArray | None = None
    ) -> HostArray:
        return np.add(a * x, np.multiply(b, y, dtype=x.dtype), out)

    @cached_property
    def _resistance(self) -> HostArray:
        return quotient(1, self.total())


class HostNetwork(HostLevel):
    def __init__(self, links: Sequence[HostArray], ground: HostArray) -> None:
        self.links, self.ground, self.shape = list(links), ground, ground.shape
        self.dtype = ground.dtype

    def inflow(self, x: HostArray) -> HostArray:
        # Differences come first, so that a large common temperature costs no digits.
        flow: HostArray = -self.ground * x
        for axis, link in enumerate(self.links):
            flux = difference(x, axis)
            flux *= link
            flow += difference(flux, axis, forward=True)
        return flow

    def coarsened(self, axis: int, kept: HostArray) -> tuple[Self, HostHalving]:
        along, halving = self.links[axis], HostHalving(self, axis, kept)
        below, above = halving.weights
        links = [
            halving.share_out(link, *((w + np.roll(w, 1, other)) / 2 for w in (below, above)))
            for other, link in enumerate(self.links)
        ]
        # An odd cell's two links, in series, become one.
        joined = along[halving.odd] * above
        for other, link in enumerate(self.links):
            if other != axis:
                # Odd neighbours that follow opposite sides join those diagonally. Without a path
                # for that, the coarse grid of a porous solid falls apart. The share is by trial.
                twist = (
                    link[halving.odd]
                    * np.abs(difference(below, other) * difference(above, other))
                    / 3
                )
                joined += twist + np.roll(twist, -1, other)
        series = np.where(
            np.roll(halving.has_odd, 1, 0), np.roll(joined, 1, axis), along[halving.even]
        )
        links[axis] = series * (len(kept) > 1)
        return type(self)(links, halving.share_out(self.ground, below, above)), halving

    def narrowed(self) -> Self:
        narrow = [link.astype(np.float32) for link in (*self.links, self.ground)]
        return type(self)(narrow[:-1], narrow[-1])

    def exact_solver(self) -> Callable[[HostArray, HostArray, HostArray], None]:
        eliminator, resistances = self.factors()

        def solve(b: HostArray, _: HostArray, out: HostArray) -> None:
            out.flat[:] = resistances * (eliminator @ b.ravel()) @ eliminator

        return solve

    def recorded(self, commands: Callable[[], object]) -> Callable[[], object]:
        return commands

    def factors(self) -> tuple[HostArray, HostArray]:
        """E and D of the inverse Eᵀ D E, with one cell of each ungrounded part held at zero.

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
        return eliminator, quotient(1, pivots)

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
        both = (link + np.roll(link, -1, axis) for axis, link in enumerate(self.links))
        return np.asarray(sum(both, self.ground))

    def link_range(self) -> tuple[float, float]:
        arrays = [*self.links, self.ground]
        weakest = min(float(a.min(initial=np.inf, where=a > 0)) for a in arrays)
        return weakest, max(float(a.max()) for a in arrays)

    def on_host(self) -> Self:
        return self

    def to_host(self, x: HostArray) -> HostArray:
        return x

    def from_host(self, values: HostArray) -> HostArray:
        return values.astype(self.ground.dtype, copy=False).reshape(self.shape)

    def measure(self, x: HostArray, y: HostArray) -> tuple[float, float]:
        return float(np.sum(x * y)), float(np.abs(y).max())

    def extremes(self, x: HostArray) -> tuple[float, float]:
        return float(x.min()), float(x.max())


class HostHalving:
    """Moves vectors between a grid and the one of its `kept` cells along an axis."""

    def __init__(self, fine: HostNetwork, axis: int, kept: HostArray) -> None:
        along, count, self._axis = fine.links[axis], fine.shape[axis], axis
        self.even, self.odd = _index(axis, kept), _index(axis, np.minimum(kept + 1, count - 1))
        pairs = np.diff(kept, append=count) == 2
        self.has_odd = has_odd = pairs.reshape(-1, *[1] * (along.ndim - 1 - axis))
        self._dropped = _index(axis, kept[pairs] + 1), _index(axis, np.flatnonzero(pairs))
        low, high = along[self.odd] * has_odd, np.roll(along[self.even], -1, axis) * has_odd
        # Only at the end of a line of cells does the ground lie along this axis.
        through = low + high + fine.ground[self.odd] * ((low == 0) | (high == 0))
        adopted = (low + high == 0) & (fine.total()[self.even] == 0) & has_odd
        self.weights = quotient(low, through) + adopted, quotient(high, through)

    def restrict(self, fine: HostArray, coarse: HostArray) -> None:
        coarse[...] = self.share_out(fine, *self.weights)

    def interpolate(self, coarse: HostArray, fine: HostArray, *, add: bool) -> None:
        below, above = self.weights
        odd = below * coarse + above * np.roll(coarse, -1, self._axis)
        if not add:
            fine[...] = 0
        fine[self.even] += coarse
        fine[self._dropped[0]] += odd[self._dropped[1]]

    def share_out(self, fine: HostArray, below: HostArray, above: HostArray) -> HostArray:
        odd = fine[self.odd]
        return np.asarray(fine[self.even] + below * odd + np.roll(above * odd, 1, self._axis))


def _index(axis: int, cells: HostArray) -> tuple[Any, ...]:
    """By a slice where that will do, since it is quicker."""
    steps = np.unique(np.diff(cells))
    is_even = len(steps) == 1 and steps[0] > 0
    return (*[slice(None)] * axis, slice(cells[0], cells[-1] + 1, steps[0]) if is_even else cells)
