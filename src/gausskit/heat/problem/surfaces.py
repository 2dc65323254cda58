"""Where the cells that may change meet their surroundings, cell face by cell face."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from gausskit.device.array import packed_strides
from gausskit.heat.problem.conditions import Convective, Flux
from gausskit.heat.problem.fields import Field, HostArray, take
from gausskit.heat.problem.statement import Problem


class Surface(NamedTuple):
    """Cell faces under one condition, in the user's units and in float64."""

    cells: HostArray
    """The number of each face's cell, in C order."""
    area: HostArray | float
    depth: HostArray
    """The resistance of a unit area from the cell's centre to the face."""
    film: HostArray | float = math.inf
    """The same from the face to the `ambient` temperature."""
    ambient: HostArray | float = 0.0
    inflow: HostArray | float = 0.0


def find_surfaces(problem: Problem, u: Field) -> Iterator[Surface]:
    """Those that pass heat. `u` is packed, and gives the temperatures of the fixed faces."""
    free, strides = problem.free, packed_strides(problem.shape)
    for axis, pair in enumerate(problem.faces if all(free) else ()):
        for side, condition in enumerate(pair):
            if condition in ("insulated", "periodic", "halo"):
                continue
            box = [*free[:axis], free[axis][-1:] if side else free[axis][:1], *free[axis + 1 :]]
            offsets = [np.arange(r.start, r.stop) * s for r, s in zip(box, strides, strict=True)]
            cells = reduce(np.add.outer, offsets).ravel()
            area = math.prod(problem.spacing) / problem.spacing[axis]
            surface = Surface(cells, area, _half_cells(problem, axis, cells))
            if isinstance(condition, Flux):
                yield surface._replace(inflow=condition.inflow)
            elif not isinstance(condition, Convective):
                held = cells + (2 * side - 1) * strides[axis]
                yield surface._replace(film=_half_cells(problem, axis, held), ambient=take(u, held))
            elif condition.h:
                yield surface._replace(film=1 / condition.h, ambient=condition.ambient)


def _half_cells(problem: Problem, axis: int, cells: HostArray) -> HostArray:
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(problem.spacing[axis] / 2 / np.abs(take(problem.conductivity, cells)))
