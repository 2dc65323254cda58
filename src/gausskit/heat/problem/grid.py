"""Where the cells lie in space."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gausskit.heat.problem.conditions import AXES, Faces
from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.signals import finite_number, finite_values


@dataclass(frozen=True, eq=False)
class GridAxis:
    """The cells along one axis. Those of a regular one take no memory, however many they are.

    The boundary passes through the centres of a ``"fixed"`` face's cells, which hold its
    temperature, and along the outer side of any other face's cells.
    """

    count: int
    spacing: float | HostArray
    """One width, or each cell's."""
    fixed: tuple[bool, bool] = (False, False)
    start: float = 0.0
    """Where the low boundary is."""

    @property
    def is_graded(self) -> bool:
        return not isinstance(self.spacing, float)

    @cached_property
    def typical_width(self) -> float:
        """The geometric mean."""
        graded = not isinstance(self.spacing, float)
        return float(np.exp(np.log(self.spacing).mean()) if graded else self.spacing)

    @property
    def stop(self) -> float:
        """Where the high boundary is."""
        return float(self.centres(self.count - 1) if self.fixed[1] else self.edges(self.count))

    def widths(self, cells: Any) -> HostArray:
        return np.asarray(np.broadcast_to(self.spacing, self.count)[cells])

    def edges(self, cells: Any) -> HostArray:
        """The low side of each of those cells; that of cell `count` is the last one's high side."""
        if isinstance(self.spacing, float):
            return np.asarray(self.start + (np.asarray(cells) - self.fixed[0] / 2) * self.spacing)
        return np.asarray(self._edges[cells])

    def centres(self, cells: Any) -> HostArray:
        if isinstance(self.spacing, float):
            return self.edges(np.asarray(cells) + 0.5)
        return np.asarray(self._edges[cells] + self.spacing[cells] / 2)

    def position(self, coordinates: Any) -> HostArray:
        """In cells: whole at their low sides."""
        if isinstance(self.spacing, float):
            return np.asarray((coordinates - self.edges(0)) / self.spacing)
        return np.asarray(np.interp(coordinates, self._edges, np.arange(self.count + 1)))

    @cached_property
    def _edges(self) -> HostArray:
        widths = self.widths(slice(None))
        return np.asarray(
            self.start - self.fixed[0] * widths[0] / 2 + np.append(0, widths.cumsum())
        )


def make_axes(shape: tuple[int, ...], dx: Any, origin: Any, faces: Faces) -> tuple[GridAxis, ...]:
    """Check the ``dx=`` and ``origin=`` arguments."""
    ndim = len(shape)
    entries, starts = (list(v) if _has_entries(v) else [v] * ndim for v in (dx, origin))
    if ndim == 1 and len(entries) == shape[0] > 1:
        entries = [dx]
    for name, values in (("dx", entries), ("origin", starts)):
        if len(values) != ndim:
            raise ValueError(
                f"{name} has {len(values)} entries but the grid has {ndim} axes; "
                "give one number, or one entry per axis"
            )
    axes = []
    for letter, count, entry, start, pair in zip(AXES, shape, entries, starts, faces, strict=False):
        spacing = finite_values("dx", entry)
        if isinstance(spacing, float):
            if spacing <= 0:
                raise ValueError(f"dx must be positive, not {spacing:g}")
        elif spacing.shape != (count,):
            raise ValueError(
                f"dx gives widths of shape {spacing.shape} for the {count} cells along {letter}; "
                "give one number, or each cell's width"
            )
        elif spacing.min() <= 0:
            raise ValueError(
                f"dx must be positive, but cell {spacing.argmin()} along {letter} is "
                f"{spacing.min():g} wide"
            )
        fixed = (pair[0] == "fixed", pair[1] == "fixed")
        axes.append(GridAxis(count, spacing, fixed, finite_number("origin", start)))
    return tuple(axes)


def volumes(axes: Sequence[GridAxis], box: Sequence[range]) -> HostArray:
    """Of the cells of a box."""
    widths = (axis.widths(slice(r.start, r.stop)) for axis, r in zip(axes, box, strict=True))
    return np.asarray(reduce(np.multiply.outer, widths))


def integral(values: HostArray, axes: Sequence[GridAxis], box: Sequence[range]) -> float:
    """Over the volume of a box, whose cells have those values."""
    for axis, cells in zip(axes[::-1], box[::-1], strict=True):
        values = np.einsum("...i,i", values, axis.widths(slice(cells.start, cells.stop)))
    return float(values)


def _has_entries(value: Any) -> bool:
    return (isinstance(value, Sequence) and not isinstance(value, str)) or bool(
        getattr(value, "shape", ())
    )
