"""The boxes and the labels of a problem file, which paint materials and regions on its cells."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gausskit.heat.problem.conditions import AXES
from gausskit.heat.problem.fields import Field, HostArray
from gausskit.heat.problem.grid import integral
from gausskit.heat.problem.statement import check_values
from gausskit.heat.tallies import Tally, joined, sum_box
from gausskit.problems.grid import SLACK, Grid, common, within
from gausskit.problems.section import Section

DEFAULTS = {"initial": 0.0, "conductivity": 1.0, "capacity": 1.0, "source": 0.0}

# A box whose cells are this much thicker or thinner than it is gets a warning. So does a material
# whose side misses the cells' sides by a notable share of its thickness, and of a cell.
_NOTABLE_MISFIT = 0.1
_NOTABLE_SHIFT = 0.01


@dataclass(frozen=True, eq=False)
class Box:
    """A box, or the voxels of one label."""

    section: Section
    cells: tuple[range, ...]
    region: int
    """Its number, or 0 if it is solid."""
    voxels: HostArray | None = None
    """For a label, those of the whole grid."""

    @property
    def is_material(self) -> bool:
        """Whether it takes its cells from the boxes before it."""
        return bool(self.region) or "conductivity" in self.section

    def fill(self, array: HostArray, frame: Sequence[range], value: Any) -> None:
        """Set its cells in an array that covers `frame`."""
        if self.voxels is None:
            array[within(self.cells, frame)] = value
        else:
            array[self.voxels[within(frame, self.cells)] == self.section.number("value")] = value


def box_corners(box: Section, ndim: int) -> list[tuple[float, float]]:
    return list(zip(box.numbers("from", ndim), box.numbers("to", ndim), strict=True))


def cells_of(box: Section, grid: Grid, axis: int, start: float, stop: float) -> range:
    """Along one axis, the cells of a box or a patch."""
    along = grid.axes[axis]
    step = float(np.max(along.spacing))
    span = f"{box.where} runs from {AXES[axis]} = {start:g} to {stop:g}"
    if start >= stop:
        raise ValueError(f"{span}, but 'from' must be below 'to'")
    is_beyond = start > along.stop - SLACK * step or stop < along.start + SLACK * step
    is_beyond &= not any(along.fixed)
    if is_beyond or start < along.start - step or stop > along.stop + step:
        raise ValueError(
            f"{span}, but the grid runs from {along.start:g} to {along.stop:g}; check the units"
        )
    cells = grid.cells_between(axis, start, stop)
    if not cells:
        raise ValueError(f"{span}, which takes in no cell {step:.3g} wide; use a finer grid")
    low, high = np.clip(along.edges([cells.start, cells.stop]), along.start, along.stop)
    shift = max(abs(np.clip([start, stop], along.start, along.stop) - (low, high)))
    is_shifted = shift > max(_NOTABLE_SHIFT * (stop - start), 0.05 * step)
    remedy = "use a grid that fits it, as smallest and largest under [grid] do"
    if start < along.start - step / 2 or stop > along.stop + step / 2:
        remedy = f"the grid runs only from {along.start:g} to {along.stop:g}"
    if abs(high - low - (stop - start)) > _NOTABLE_MISFIT * (stop - start):
        warnings.warn(f"{span}, but its cells are {high - low:.3g} across; {remedy}", stacklevel=1)
    elif is_shifted and ("conductivity" in box or "condition" in box):
        warnings.warn(f"{span}, but its cells run from {low:g} to {high:g}; {remedy}", stacklevel=1)
    return cells


def regions_in(boxes: Sequence[Box], frame: Sequence[range]) -> HostArray:
    """For each cell of `frame`, the number of its region or 0."""
    numbers = np.zeros(list(map(len, frame)), np.min_scalar_type(len(boxes)))
    for box in boxes if any(box.region for box in boxes) else ():
        if box.is_material:
            box.fill(numbers, frame, box.region)
    return numbers


def check_layering(boxes: Sequence[Box], grid: Grid) -> None:
    """Refuse regions that overlap, and warn of a box that is left with nothing to act on."""
    owners = np.zeros(list(map(len, grid.own)), np.min_scalar_type(len(boxes)))
    regions = np.array([0, *(box.region for box in boxes)], owners.dtype)
    for number, box in enumerate(boxes, 1):
        if box.region and box.voxels is None:
            before = owners[within(box.cells, grid.own)]
            if (taken := ((regions != 0) & (regions != box.region))[before]).any():
                raise ValueError(
                    f"{box.section.where} overlaps the region "
                    f"{boxes[before[taken][0] - 1].section.text('name')!r}; end one where the "
                    "other begins, or first fill the place with a box that has a conductivity"
                )
        if box.is_material:
            box.fill(owners, grid.own, number)
    for number, box in enumerate(boxes, 1) if len(grid.rows) == grid.shape[0] else ():
        now = owners[within(box.cells, grid.own)]
        if box.voxels is None and box.is_material and not (now == number).any():
            fault = "is wholly covered by later boxes, which win; put it after them"
        elif "source" in box.section and regions.any() and regions[now].all():
            fault = "lies wholly in a region, which its source cannot heat"
        else:
            continue
        warnings.warn(f"{box.section.where} {fault}", stacklevel=1)


def check(where: str, name: str, values: Any, dtype: np.dtype[Any]) -> None:
    try:
        check_values(name, float(np.min(values)), float(np.max(values)), dtype)
    except ValueError as error:
        raise ValueError(f"{where.removesuffix(f' {name}')}: {error}") from None


def paint(
    boxes: Sequence[Box],
    grid: Grid,
    arrays: Mapping[str, Sequence[HostArray]],
    traces: list[tuple[HostArray, Any]],
    read: Callable[[Section, str], Any],
) -> None:
    """Each of `arrays` is one array, or for an anisotropic conductivity one for each axis.

    Sources that vary go to `traces`, each as a pattern and its Series.
    """
    for box in boxes:
        section = box.section
        section.at_most_one("source", "power")
        varying = [key for key in ("source", "power") if isinstance(section.get(key), dict)]
        for name in filter(section.__contains__, arrays):
            if (count := len(arrays[name])) > 1:
                values = section.numbers(name, count)
            else:
                values = (0.0 if name in varying else section.number(name),)
            for array, value in zip(arrays[name], values, strict=True):
                check(section.where, name, value, array.dtype)
                box.fill(array, grid.own, value)
        for pattern, _ in traces if "source" in section else ():
            box.fill(pattern, grid.own, 0)
        traces += [(np.zeros(arrays["source"][0].shape), read(section, key)) for key in varying]
        if "power" in section:
            index, warms, volume = heated_cells(box, boxes, grid)
            heated, power = (
                (traces[-1][0], 1.0) if varying else (arrays["source"][0], section.number("power"))
            )
            heated[index][warms] += power / volume
        elif varying:
            box.fill(traces[-1][0], grid.own, 1)


def heated_cells(box: Box, boxes: Sequence[Box], grid: Grid) -> tuple[Any, HostArray, float]:
    """The cells of `box` that can warm: an index and a mask of those here, and the volume of all.

    Spread over those, a power is exact on any grid.
    """
    free = tuple(grid.free_cells(axis, cells) for axis, cells in enumerate(box.cells))
    warms = np.zeros(list(map(len, free)), bool)
    box.fill(warms, free, True)
    warms &= regions_in(boxes, free) == 0
    if not warms.any():
        raise ValueError(
            f"{box.section.where} lies wholly in a fixed face or a region, which its power "
            "cannot heat"
        )
    return within(free, grid.own), warms[within(grid.own, free)], integral(warms, grid.axes, free)


def check_powers(boxes: Sequence[Box], grid: Grid, conductivity: Sequence[Any]) -> None:
    """Warn of power that is spread into voids, where no result would show it."""
    for box in (box for box in boxes if "power" in box.section):
        index, warms, _ = heated_cells(box, boxes, grid)
        conducts = sum((k[index] if np.ndim(k) else k) > 0 for k in conductivity)
        if (warms & (conducts == 0)).any():
            warnings.warn(
                f"{box.section.where} takes in a perfect insulator, which keeps its share of the "
                'power; make that a region, with condition = "insulated"',
                stacklevel=1,
            )


def box_tallies(
    boxes: Sequence[Box], grid: Grid, u: Field, solid: Callable[[], HostArray]
) -> dict[str, Tally]:
    """Of the solid cells here of each named box."""
    found: dict[str, Tally] = {}
    for number, box in enumerate(boxes):
        frame = common(box.cells, grid.own)
        if box.region or "name" not in box.section:
            continue
        name, inside = box.section.text("name"), np.zeros(list(map(len, frame)), bool)
        box.fill(inside, frame, True)
        for later in boxes[number + 1 :] if box.is_material else ():
            if later.is_material:
                later.fill(inside, frame, False)
        index = within(frame, grid.own)
        inside &= solid()[index]
        tally = sum_box(u, index, grid.axes, frame, inside)
        found[name] = joined([found.get(name, Tally()), tally])
    return found
