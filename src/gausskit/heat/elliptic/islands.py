"""The parts of a grid from which no heat can leave for a fixed face or a fluid.

Such an island has a steady state only if its sources cancel, and then keeps the heat that it
started with. With every face insulated the whole grid is one; perfect insulators can make more.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gausskit.heat.problem.conditions import Condition, Convective, Faces
from gausskit.heat.problem.network import HostArray, layers


def drains(face: Condition) -> bool:
    return face == "fixed" or (isinstance(face, Convective) and face.h > 0)


def fluid_temperatures(faces: Faces) -> list[float]:
    return [
        face.ambient for pair in faces for face in pair if isinstance(face, Convective) and face.h
    ]


def free_box(shape: tuple[int, ...], faces: Faces) -> tuple[slice, ...]:
    """The index of the cells that are in no fixed face."""
    return tuple(
        slice(int(low == "fixed"), count - (high == "fixed"))
        for count, (low, high) in zip(shape, faces, strict=True)
    )


class Islands:
    """Sums over each island, and the reverse. Arrays cover the free box."""

    def __init__(
        self, shape: tuple[int, ...], faces: Faces, conductivity: HostArray | float
    ) -> None:
        box = free_box(shape, faces)
        self._shape = tuple(part.stop - part.start for part in box)
        conducts = np.broadcast_to(conductivity, shape)
        self._labels: HostArray | None = None
        if np.min(conductivity) > 0:
            self.count = 0 if any(drains(face) for pair in faces for face in pair) else 1
        else:
            labels, self.count = _label(conducts > 0, faces)
            self._labels = labels[box]
        self._conductivity = conducts[box]

    def sums(self, values: HostArray | float) -> HostArray:
        if not self.count:
            return np.zeros(0)
        values = np.broadcast_to(values, self._shape)
        if self._labels is None:
            return np.full(self.count, values.sum(dtype=np.float64))
        return np.bincount(self._labels.ravel(), values.ravel(), self.count + 1)[1:]

    def spread(self, values: HostArray) -> Any:
        """Each island's value in all of its cells, and zero elsewhere."""
        return values.sum() if self._labels is None else np.append(0.0, values)[self._labels]

    def net_source(self, heat: HostArray, gross: HostArray, tolerance: float) -> float:
        """The largest total of `heat` in an island, unless it is only the rounding of `gross`."""
        if self._labels is not None:
            # A perfect insulator with a source warms for ever, too.
            trapped = heat[(self._conductivity == 0) & (gross > 0)]
            if trapped.any():
                return float(trapped[np.abs(trapped).argmax()])
        net, total = self.sums(heat), self.sums(gross)
        net = net[(np.abs(net) > tolerance * total) & (total > 0)]
        return float(net[np.abs(net).argmax()]) if net.size else 0.0

    def balanced(self, heat: HostArray) -> HostArray:
        """`heat` with each island's total, which rounding left, taken out where it shows least."""
        surplus = self.spread(self.sums(heat) / self.sums(self._conductivity))
        return np.asarray(heat - surplus * self._conductivity, heat.dtype)

    def mean(self, values: HostArray, capacity: HostArray | float) -> Any:
        """In each island's cells its mean by capacity, and zero where heat can drain.

        A perfect insulator is an island to itself.
        """
        heat = self.sums(np.multiply(values, capacity, dtype=np.float64))
        means = self.spread(heat / self.sums(capacity))
        return means if self._labels is None else np.where(self._conductivity > 0, means, values)


def _label(conducts: HostArray, faces: Faces) -> tuple[HostArray, int]:
    """Number the islands from 1. Insulators, and cells that can drain, get 0."""
    from scipy import ndimage, sparse

    pieces, count = ndimage.label(conducts)
    # Join pieces across periodic faces, and those on a draining face to number 0.
    pairs = [np.zeros((2, 1), pieces.dtype)]
    for axis, pair in enumerate(faces):
        ends = np.stack(
            [pieces[layers(axis, 0, 1)].ravel(), pieces[layers(axis, -1, None)].ravel()]
        )
        if pair[0] == "periodic":
            pairs.append(ends[:, ends.all(axis=0)])
        for face, end in zip(pair, ends, strict=True):
            if drains(face):
                pairs.append(np.stack([end, np.zeros_like(end)]))
    first, second = np.concatenate(pairs, axis=1)
    joins = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(count + 1, count + 1))
    _, island_of_piece = sparse.csgraph.connected_components(joins, directed=False)
    island_of_piece[island_of_piece == island_of_piece[0]] = -1
    names, numbers = np.unique(island_of_piece, return_inverse=True)
    return numbers.astype(pieces.dtype)[pieces], len(names) - 1
