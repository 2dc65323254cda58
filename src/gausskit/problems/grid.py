"""Where the cells of a heat problem lie in space."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

AXES = "xyz"

# In cells. It keeps a centre that lies on a box's side from falling either way by rounding.
_SLACK = 1e-6


@dataclass(frozen=True)
class Grid:
    """A box from the origin to `size`, and the rows of it that this process holds.

    The boundary passes through the centres of a fixed face's cells, which hold its temperature,
    and along the outer side of any other face's cells.
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    fixed: tuple[tuple[bool, bool], ...]
    rows: range

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def local_shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.shape[1:])

    @property
    def size(self) -> tuple[float, ...]:
        return tuple(
            cells_across(count, fixed) * step
            for count, fixed, step in zip(self.shape, self.fixed, self.spacing, strict=True)
        )

    @property
    def origin(self) -> tuple[float, ...]:
        """The centre of the first cell."""
        return tuple(
            0.0 if low else step / 2
            for (low, _), step in zip(self.fixed, self.spacing, strict=True)
        )

    def centres(self, axis: int, cells: range) -> NDArray[np.float64]:
        return self.origin[axis] + self.spacing[axis] * np.arange(
            cells.start, cells.stop, cells.step, dtype=np.float64
        )

    def position(self, axis: int, coordinate: float) -> float:
        """A coordinate in units of cells, whole at their centres."""
        return (coordinate - self.origin[axis]) / self.spacing[axis]

    def cells_between(self, axis: int, start: float, stop: float) -> range:
        """The cells with a centre from `start` up to `stop`, which counts only on the boundary."""
        count = self.shape[axis]
        first, last = (int(np.ceil(self.position(axis, x) - _SLACK)) for x in (start, stop))
        if stop >= self.size[axis] - _SLACK * self.spacing[axis]:
            last = count
        return range(max(first, 0), min(last, count))

    def free_cells(self, axis: int, cells: range) -> range:
        """Those of `cells` that are not in a fixed face."""
        low, high = self.fixed[axis]
        return range(max(cells.start, int(low)), min(cells.stop, self.shape[axis] - high))

    def local(self, box: tuple[range, ...]) -> tuple[slice, ...]:
        """The index of this process's part of a box of cells."""
        rows = box[0][max(0, -((box[0].start - self.rows.start) // box[0].step)) :]
        start = rows.start - self.rows.start if rows else 0
        stop = max(min(rows.stop, self.rows.stop) - self.rows.start, 0) if rows else 0
        others = (slice(cells.start, cells.stop, cells.step) for cells in box[1:])
        return (slice(start, stop, rows.step), *others)

    def interpolate(self, slab: NDArray[Any], point: tuple[float, ...]) -> float:
        """This process's share of the value at a point, linear between cell centres."""
        box, weights = [], []
        for axis, coordinate in enumerate(point):
            position = min(max(self.position(axis, coordinate), 0), self.shape[axis] - 1)
            cells = range(int(position), min(int(position) + 2, self.shape[axis]))
            held = [cell for cell in cells if axis or cell in self.rows]
            box.append(cells)
            weights.append(np.array([1 - abs(cell - position) for cell in held]))
        return float(np.sum(reduce(np.multiply.outer, weights) * slab[self.local(tuple(box))]))


def cells_across(count: int, fixed: tuple[bool, bool]) -> float:
    """How many cell widths lie between an axis's two faces."""
    return count - sum(fixed) / 2
