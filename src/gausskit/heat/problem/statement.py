"""A conduction problem as its user stated it, checked. `discretisation` gives it a meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from gausskit.heat.problem.conditions import (
    AXES,
    Boundary,
    Condition,
    Convective,
    Faces,
    Flux,
    Patched,
    Radiative,
    face_name,
    numbers,
    parse_boundary,
    parse_condition,
    with_arrays,
    with_numbers,
)
from gausskit.heat.problem.fields import (
    DeviceArray,
    Field,
    HostArray,
    as_type,
    extremes,
    fetch,
    on_host,
)
from gausskit.heat.problem.grid import GridAxis, make_axes
from gausskit.heat.problem.signals import (
    Series,
    Signal,
    Term,
    Varying,
    changed,
    finite_number,
    frozen,
    split,
    varying_values,
)

Coefficient: TypeAlias = float | Field
"""An array is in C order and of the problem's type."""
COEFFICIENTS = ("conductivity", "capacity", "source")


class Anisotropic:
    """A conductivity for each axis of the grid: each a number, or one value per cell."""

    def __init__(self, *along: Any) -> None:
        self.along = along

    def __repr__(self) -> str:
        return f"Anisotropic({', '.join(map(repr, self.along))})"


@dataclass(frozen=True, eq=False)
class Problem:
    """The grid, its materials and its faces. `make_problem` builds one from a user's arguments."""

    axes: tuple[GridAxis, ...]
    dtype: np.dtype[Any]
    faces: Faces
    conductivity: tuple[Coefficient, ...]
    """One for all axes, or one for each."""
    capacity: Coefficient
    source: Coefficient
    varying_source: Varying | None
    """Added to `source`. Its arrays are on the host."""
    conductivity_range: tuple[float, float]
    regions: Mapping[str, Condition]
    labels: HostArray | None
    """For each cell 0 if it is solid, or else the number of its region, from 1."""
    is_regular: bool
    """Whether `scheme`'s few constants describe it, beside coefficients per cell."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def periodic(self) -> list[bool]:
        return [low == "periodic" for low, _ in self.faces]

    @property
    def free(self) -> list[range]:
        """Along each axis, the cells that are in no fixed face."""
        return [range(axis.fixed[0], axis.count - axis.fixed[1]) for axis in self.axes]

    @property
    def radiates(self) -> bool:
        return any(isinstance(condition, Radiative) for _, condition in self.conditions())

    def conductivity_along(self, axis: int) -> Coefficient:
        return self.conductivity[axis % len(self.conductivity)]

    def conditions(self) -> Iterator[tuple[str, Condition]]:
        """Those of every face, patch and region, by name."""
        for axis, pair in enumerate(self.faces):
            for side, face in enumerate(pair):
                yield face_name(axis, side), face.condition if isinstance(face, Patched) else face
                if isinstance(face, Patched):
                    yield from ((patch.name, patch.condition) for patch in face.patches)
        yield from self.regions.items()

    def surface_names(self) -> list[str]:
        return [name for name, _ in self.conditions()]

    def ambients(self) -> list[float]:
        """The lowest and the highest temperature of each of the surroundings."""
        found = []
        for _, condition in self.conditions():
            for name, value in numbers(condition):
                is_met = not isinstance(condition, Convective) or np.any(condition.h)
                if name in ("temperature", "ambient", "fluid") and is_met:
                    constant, terms = split(value)
                    every = [
                        s.values if isinstance(s, Series) else s(np.zeros(1)) for s, _, _ in terms
                    ]
                    for extreme in (np.min, np.max):
                        parts = (t.weight * extreme(v) for t, v in zip(terms, every, strict=True))
                        found.append(float(extreme(sum(parts, constant))))
        return found

    @cached_property
    def terms(self) -> list[tuple[str, Term]]:
        """All that varies in time, with what it is."""
        if self.is_regular:
            return []
        found = [("the source", term) for term in split(self.varying_source)[1]]
        for where, condition in self.conditions():
            for name, value in numbers(condition):
                found += [(f"the {name} on {where}", term) for term in split(value)[1]]
        return found

    def frozen(self, signals: Mapping[Signal, HostArray], *, source: bool = True) -> Problem:
        """The constant problem in which the signals have those values, if need be in `source`."""
        change, total = partial(frozen, signals=signals), self.source
        if source and self.varying_source is not None:
            total = change(self.varying_source) + (
                total if isinstance(total, float) else on_host(total)
            )
        return replace(
            self,
            faces=tuple(
                (with_numbers(low, change), with_numbers(high, change)) for low, high in self.faces
            ),
            regions={name: with_numbers(c, change) for name, c in self.regions.items()},
            source=total if isinstance(total, float) else as_type(total, self.dtype),
            varying_source=None,
        )

    def per_cell(self) -> dict[str, Field]:
        """The coefficients that are arrays, by name."""
        if len(self.conductivity) == 1:
            values = {"conductivity": self.conductivity[0]}
        else:
            values = {
                f"conductivity along {a}": k for a, k in zip(AXES, self.conductivity, strict=False)
            }
        values |= {"capacity": self.capacity, "source": self.source}
        return {name: value for name, value in values.items() if not isinstance(value, float)}

    def mapped(self, change: Callable[[Any], Field], **others: Any) -> Problem:
        """This problem with each of those arrays changed."""
        if not (others or self.per_cell()):
            return self
        *k, capacity, source = (
            value if isinstance(value, float) else change(value)
            for value in (*self.conductivity, self.capacity, self.source)
        )
        return replace(self, conductivity=tuple(k), capacity=capacity, source=source, **others)

    def with_rows(
        self, change: Callable[[Any], HostArray], first: GridAxis, ends: tuple[Condition, Condition]
    ) -> Problem:
        """With another `first` axis and its `ends`, and all the arrays along it changed."""
        faces = [[with_arrays(face, change) for face in pair] for pair in self.faces[1:]]
        return self.mapped(
            change,
            axes=(first, *self.axes[1:]),
            faces=(ends, *map(tuple, faces)),
            regions={name: with_arrays(c, change) for name, c in self.regions.items()},
            varying_source=changed(self.varying_source, change),
            labels=None if self.labels is None else change(self.labels),
        )


def make_problem(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    *,
    dx: Any = 1.0,
    origin: Any = 0.0,
    conductivity: Any = 1.0,
    capacity: Any = 1.0,
    source: Any = 0.0,
    boundary: Boundary = "fixed",
    regions: Any = None,
) -> Problem:
    """Check a user's arguments for a field of `shape` and of `dtype`, as `field_dtype` gives it."""
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"u must have 1, 2 or 3 dimensions, but its shape is {shape}")
    if 0 in shape:
        raise ValueError(f"u must have at least one cell along each axis, but its shape is {shape}")
    faces = parse_boundary(boundary, shape)
    axes = make_axes(shape, dx, origin, faces)
    along = conductivity.along if isinstance(conductivity, Anisotropic) else [conductivity]
    if isinstance(conductivity, Anisotropic) and len(along) != len(shape):
        raise ValueError(
            f"Anisotropic has {len(along)} conductivities but the grid has {len(shape)} axes; "
            "give one for each"
        )
    k, ranges = zip(*(_coefficient("conductivity", v, shape, dtype) for v in along), strict=True)
    lows, highs = zip(*ranges, strict=True)
    widths = [
        w
        for a in axes
        for w in (extremes(a.widths(slice(None))) if a.is_graded else [a.typical_width])
    ]
    rate = (max(highs) or 1.0) / widths[0] / widths[0]
    if not (0 < rate < math.inf and max(widths) < 1e15 * min(widths)):
        raise ValueError(
            f"conductivity / dx² is out of range with dx from {min(widths):g} to {max(widths):g}; "
            "change units"
        )
    conditions, labels = ({}, None) if regions is None else _regions(regions, shape)
    # The fused kernels would let a flux into a perfect insulator.
    kinds = (str, Convective, Flux) if min(lows) else (str, Convective)
    has_plain_faces = all(
        isinstance(face, kinds) and all(isinstance(value, float) for _, value in numbers(face))
        for pair in faces
        for face in pair
    )
    varying = None
    if isinstance(source, Varying) or callable(source):
        source, terms = split(varying_values("the source", source))
        varying = changed(Varying(0.0, terms), partial(_of_shape, "source", shape))
    is_special = varying or conditions or len(k) > 1 or any(axis.is_graded for axis in axes)
    return Problem(
        axes=axes,
        dtype=dtype,
        faces=faces,
        conductivity=k,
        capacity=_coefficient("capacity", capacity, shape, dtype)[0],
        source=_coefficient("source", source, shape, dtype)[0],
        varying_source=varying,
        conductivity_range=(min(lows), max(highs)),
        regions=conditions,
        labels=labels,
        is_regular=has_plain_faces and not is_special,
    )


def field_dtype(dtype: np.dtype[Any], name: str = "u") -> np.dtype[Any]:
    """The type in which a field given as `dtype` is computed."""
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    if dtype.kind == "f" and dtype.itemsize <= 8:
        return np.promote_types(dtype.newbyteorder("="), np.float32)
    raise TypeError(f"{name} must hold real numbers, float32 or float64, not {dtype}")


def check_values(name: str, lowest: float, highest: float, dtype: np.dtype[Any]) -> None:
    """Refuse the field or coefficient `name` by its extremes, which are NaN if any value is."""
    largest = float(np.finfo(dtype).max)
    if not (-largest <= lowest and highest <= largest):
        raise ValueError(
            f"{name} must be finite in {dtype}, but holds NaN, infinity or a value beyond "
            f"{largest:.3g}"
        )
    if name == "conductivity" and lowest < 0:
        raise ValueError(
            f"conductivity must not be negative, but is {lowest:g}; 0 is a perfect insulator"
        )
    if name == "capacity" and lowest <= 0:
        raise ValueError(
            f"capacity (density times specific heat) must be positive, but is {lowest:g}"
        )


def positive_number(name: str, value: Any) -> float:
    """`value` as a float above zero, or an error that names it."""
    number = finite_number(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be positive, not {number:g}")
    return number


def _regions(regions: Any, shape: tuple[int, ...]) -> tuple[dict[str, Condition], HostArray | None]:
    form = "regions must be a dict like {'room': (mask, condition)}"
    if not isinstance(regions, Mapping):
        raise TypeError(f"{form}, not a {type(regions).__name__}")
    conditions: dict[str, Condition] = {}
    labels = np.zeros(shape, np.min_scalar_type(len(regions)))
    for number, (name, entry) in enumerate(regions.items(), 1):
        if not (isinstance(name, str) and isinstance(entry, tuple | list) and len(entry) == 2):
            raise TypeError(f"{form}, but the entry {name!r} is not")
        where, mask = f"the region {name!r}", fetch(entry[0])
        if name in [face_name(axis, side) for axis in range(3) for side in (0, 1)]:
            raise ValueError(f"{where} has the name of a face; rename it")
        if mask.shape != shape:
            raise ValueError(
                f"the mask of {where} has shape {mask.shape} but u has shape {shape}; give True or "
                "False for each cell"
            )
        if mask.dtype != bool and not np.array_equal(mask, mask := mask.astype(bool)):
            raise ValueError(f"the mask of {where} must hold only True and False, or 1 and 0")
        if number > 1 and (shared := np.logical_and(labels, mask)).any():
            cell = tuple(map(int, np.unravel_index(shared.argmax(), shape)))
            raise ValueError(
                f"the regions {list(conditions)[labels[cell] - 1]!r} and {name!r} overlap, first "
                f"in cell {cell}; a cell can be in one at most"
            )
        np.copyto(labels, labels.dtype.type(number), where=mask)
        conditions[name] = parse_condition(entry[1], where, shape)
        if conditions[name] in ("fixed", "periodic"):
            raise ValueError(f"{where} cannot be {entry[1]!r}; Fixed(T) holds it at a temperature")
    return conditions, labels if conditions else None


def _of_shape(name: str, shape: tuple[int, ...], values: Any) -> Any:
    if values.shape not in ((), shape):
        raise ValueError(
            f"{name} has shape {values.shape} but u has shape {shape}; give one number, or one "
            "value per cell (numpy.broadcast_to repeats an array along other axes)"
        )
    return values


def _coefficient(
    name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[Coefficient, tuple[float, float]]:
    """The coefficient, and its extremes."""
    if type(value) is not float:
        if isinstance(value, Varying) or callable(value):
            raise TypeError(
                f"{name} cannot vary in time; only temperatures, fluxes and sources can"
            )
        value = value if isinstance(value, DeviceArray) else np.asarray(value)
        field_dtype(value.dtype, name)
        _of_shape(name, shape, value)
        value = as_type(value, dtype) if value.shape else float(on_host(value))
    lowest, highest = (value, value) if isinstance(value, float) else extremes(value)
    check_values(name, lowest, highest, dtype)
    return value, (lowest, highest)
