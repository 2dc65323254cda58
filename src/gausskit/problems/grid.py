"""A problem file's grid: the cells that a box takes in, and cells that are fitted to the boxes."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.grid import GridAxis

# In cells. It keeps a centre that lies on a box's side from falling either way by rounding.
SLACK = 1e-6
# Of an axis's length. Edges that are closer than this were meant to be one.
SAME_EDGE = 1e-9


@dataclass(frozen=True)
class Grid:
    """The whole grid, and the rows of it that this process holds."""

    axes: tuple[GridAxis, ...]
    rows: range

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def own(self) -> tuple[range, ...]:
        return (self.rows, *map(range, self.shape[1:]))

    @property
    def size(self) -> tuple[float, ...]:
        return tuple(axis.stop - axis.start for axis in self.axes)

    @property
    def is_graded(self) -> bool:
        return any(axis.is_graded for axis in self.axes)

    @property
    def extent(self) -> str:
        starts, stops = [a.start for a in self.axes], [a.stop for a in self.axes]
        near, far = ("[" + ", ".join(f"{x:g}" for x in corner) + "]" for corner in (starts, stops))
        return f"between {near if any(starts) else 'the origin'} and {far}"

    def holds(self, point: Sequence[float]) -> bool:
        return len(point) == self.ndim and all(
            axis.start - SAME_EDGE * size <= x <= axis.stop + SAME_EDGE * size
            for axis, size, x in zip(self.axes, self.size, point, strict=True)
        )

    def cells_between(self, axis: int, start: float, stop: float) -> range:
        """The cells with a centre from `start` up to `stop`, which counts only on the boundary."""
        along = self.axes[axis]
        first, last = (int(np.ceil(along.position(x) - 0.5 - SLACK)) for x in (start, stop))
        if stop >= along.stop - SLACK * along.widths(-1):
            last = along.count
        return range(max(first, 0), min(last, along.count))

    def free_cells(self, axis: int, cells: range) -> range:
        """Those of `cells` that are not in a fixed face."""
        low, high = self.axes[axis].fixed
        return range(max(cells.start, int(low)), min(cells.stop, self.shape[axis] - high))

    def local(self, box: Sequence[range]) -> tuple[slice, ...]:
        """The index of this process's part of a box of cells."""
        rows = box[0][max(0, -((box[0].start - self.rows.start) // box[0].step)) :]
        start = rows.start - self.rows.start if rows else 0
        stop = max(min(rows.stop, self.rows.stop) - self.rows.start, 0) if rows else 0
        others = (slice(cells.start, cells.stop, cells.step) for cells in box[1:])
        return (slice(start, stop, rows.step), *others)


def common(box: Sequence[range], other: Sequence[range]) -> tuple[range, ...]:
    """The cells that two boxes share."""
    starts = [max(a.start, b.start) for a, b in zip(box, other, strict=True)]
    return tuple(
        range(s, max(s, min(a.stop, b.stop))) for s, a, b in zip(starts, box, other, strict=True)
    )


def within(box: Sequence[range], frame: Sequence[range]) -> tuple[slice, ...]:
    """The index of the cells of `box`, in an array that covers `frame`."""
    shared = zip(common(box, frame), frame, strict=True)
    return tuple(slice(cells.start - f.start, cells.stop - f.start) for cells, f in shared)


class Grading:
    """Cells along one axis that meet every edge, are `smallest` there, and grow to `largest`.

    The number of cells within a distance of an edge is a smooth function of it, and each stretch
    between two edges is cut evenly by that measure.
    """

    def __init__(
        self,
        start: float,
        stop: float,
        edges: Iterable[float],
        fine_ends: Sequence[bool],
        smallest: float,
        largest: float,
        growth: float,
    ) -> None:
        near, cuts = SAME_EDGE * (stop - start), [start]
        for edge in sorted(edges):
            if cuts[-1] + near < edge < stop - near:
                cuts.append(edge)
        fine = [fine_ends[0], *[True] * (len(cuts) - 1), fine_ends[1]]
        self._stretches = list(zip(np.diff([*cuts, stop]), itertools.pairwise(fine), strict=True))
        self._smallest, self._largest, self._growth = smallest, largest, growth
        # Where the cells have reached their largest: after so many, at this distance.
        self._ramp = max(math.log(largest * (growth - 1) / smallest / math.log(growth), growth), 0)
        self._reach = smallest * (growth**self._ramp - 1) / (growth - 1)
        self.count = sum(self._cut(length, sum(ends))[1] for length, ends in self._stretches)

    def widths(self) -> HostArray:
        parts = []
        for length, (low, high) in self._stretches:
            measure, count = self._cut(length, low + high)
            cells = np.linspace(0, measure, count + 1)
            if low and high:
                half = self._distance(np.minimum(cells, measure - cells))
                parts.append(np.diff(np.where(2 * cells <= measure, half, length - half)))
            else:
                places = self._distance(cells) if low or high else cells * self._largest
                parts.append(np.diff(places)[:: -1 if high else 1])
        return np.concatenate(parts)

    def _cut(self, length: float, fine_ends: int) -> tuple[float, int]:
        """A stretch's measure in cells, and the whole number that it gets."""
        measure = length / self._largest
        if fine_ends:
            ramp = min(length / fine_ends, self._reach)
            measure = fine_ends * math.log(
                1 + ramp * (self._growth - 1) / self._smallest, self._growth
            )
            measure += (length - fine_ends * ramp) / self._largest
        return measure, max(math.ceil(measure - SLACK), 1)

    def _distance(self, cells: HostArray) -> HostArray:
        ramp = np.minimum(cells, self._ramp)
        grown = self._smallest * (self._growth**ramp - 1) / (self._growth - 1)
        return np.asarray(grown + (cells - ramp) * self._largest)
