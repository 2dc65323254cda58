"""The words and the points that go with a problem: its title, units and probes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gausskit.problems.boxes import Box, regions_in
from gausskit.problems.grid import SLACK, Grid, within
from gausskit.problems.section import Section

# The unit to show in place of metres or seconds: up to what magnitude, its factor, and its name.
_HANDY_UNITS = {
    "m": ((1e-3, 1e6, "µm"), (1.0, 1e3, "mm")),
    "s": (
        (1e-3, 1e6, "µs"),
        (1.0, 1e3, "ms"),
        (1e4, 1.0, "s"),
        (1e6, 1 / 3600, "h"),
        (math.inf, 1 / 86400, "days"),
    ),
}


@dataclass(frozen=True)
class Legend:
    """A picture's words, the points that it marks, and the one that its slices pass through."""

    title: str = ""
    length: str = ""
    time: str = ""
    temperature: str = ""
    probes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    through: Sequence[float] | None = None


def read_legend(
    document: Section,
    grid: Grid,
    boxes: Sequence[Box],
    regions: Sequence[str],
    conductivity: Sequence[Any],
) -> Legend:
    probes: dict[str, tuple[float, ...]] = {}
    for probe in document.tables("probe", ("name", "at")):
        name, point = probe.text("name"), _point(probe, "at", grid)
        if name in probes:
            raise ValueError(f"{probe.where} has the name of an earlier probe; rename one")
        places = [axis.position(x) for axis, x in zip(grid.axes, point, strict=True)]
        sides = zip(places, grid.shape, strict=True)
        touched = [
            range(max(math.floor(p - SLACK), 0), min(math.floor(p + SLACK) + 1, n))
            for p, n in sides
        ]
        if (numbers := regions_in(boxes, touched)).all():
            air = regions[numbers.flat[0] - 1]
            raise ValueError(
                f"{probe.where} is in the region {air!r}, which is not solid; move it into the "
                "solid, or onto its surface"
            )
        index = within(touched, grid.own)
        is_void = not any(np.any(k[index] if np.ndim(k) else k) for k in conductivity)
        if is_void and all(row in grid.rows for row in touched[0]):
            warnings.warn(
                f"{probe.where} is in a perfect insulator, where conduction sets no temperature",
                stacklevel=1,
            )
        probes[name] = point
    units = document.table("units", ("length", "time", "temperature"))
    plot = document.table("plot", ["through"])
    return Legend(
        title=document.text("title", ""),
        length=units.text("length", ""),
        time=units.text("time", ""),
        temperature=units.text("temperature", ""),
        probes=probes,
        through=_point(plot, "through", grid) if "through" in plot else None,
    )


def _point(section: Section, key: str, grid: Grid) -> tuple[float, ...]:
    point = section.numbers(key, grid.ndim)
    if not grid.holds(point):
        section.refuse(key, f"in the grid, {grid.extent}")
    return point


def as_written() -> Any:
    """A dollar sign in a title or a name is not the start of a formula."""
    from matplotlib import rc_context

    return rc_context({"text.parse_math": False})


def handy_unit(unit: str, magnitude: float) -> tuple[float, str]:
    fitting = (entry[1:] for entry in _HANDY_UNITS.get(unit, ()) if magnitude < entry[0])
    return next(fitting, (1.0, unit))


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name
