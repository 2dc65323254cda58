"""What happens where the solid ends: at the faces of the grid, and round its regions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.signals import (
    Series,
    changed,
    finite_number,
    finite_values,
    spelt,
    split,
    varying_values,
)

NAMES = ("fixed", "insulated", "periodic")
AXES = "xyz"


def face_name(axis: int, side: int) -> str:
    return f"{AXES[axis]}_{('min', 'max')[side]}"


def _check(condition: object, **names: str) -> None:
    for field, name in names.items():
        check = finite_values if field in ("h", "emissivity") else varying_values
        value = getattr(condition, field)
        if check is finite_values and (callable(value) or split(value)[1]):
            raise TypeError(
                f"{name} cannot vary in time; only temperatures, fluxes and sources can"
            )
        object.__setattr__(condition, field, check(name, value))
    if (lowest := np.min(getattr(condition, "h", 0), initial=0)) < 0:
        raise ValueError(f"the heat transfer coefficient h must not be negative, not {lowest}")


@dataclass(frozen=True)
class Fixed:
    """A surface that is held at `temperature`.

    Unlike ``"fixed"``, which holds the outermost cells, this holds the face half a cell beyond.
    """

    temperature: Any

    def __post_init__(self) -> None:
        _check(self, temperature="a fixed temperature")


@dataclass(frozen=True)
class Flux:
    """A surface through which heat enters at the rate `inflow` per unit area (W/m² in SI units).

    A negative value draws heat out. None enters a perfect insulator.
    """

    inflow: Any

    def __post_init__(self) -> None:
        _check(self, inflow="a flux")


@dataclass(frozen=True, kw_only=True)
class Convective:
    """A surface that loses ``h * (surface temperature - ambient)`` per unit area to a fluid.

    `h` is the heat transfer coefficient (W/(m² K) in SI units).
    """

    h: Any
    ambient: Any

    def __post_init__(self) -> None:
        _check(self, h="h", ambient="ambient")


@dataclass(frozen=True, kw_only=True)
class Radiative:
    """A grey surface that loses ``emissivity * σ * (T⁴ - ambient⁴)`` per unit area, in SI units.

    Attributes
    ----------
    emissivity : float or array
        From 0 to 1.
    ambient : float or array
        The temperature of the surroundings that it sees.
    offset : float
        What turns the problem's temperatures into kelvin: 273.15 if they are in °C.
    h, fluid : float or array
        Convection as well, to a fluid at the temperature `fluid`, which is by default `ambient`.
    """

    emissivity: Any
    ambient: Any
    offset: float = 0.0
    h: Any = 0.0
    fluid: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "offset", finite_number("offset", self.offset))
        _check(self, emissivity="emissivity", ambient="ambient", h="h")
        object.__setattr__(self, "fluid", self.ambient if self.fluid is None else self.fluid)
        _check(self, fluid="fluid")
        if np.any(self.emissivity < 0) or np.any(self.emissivity > 1):
            raise ValueError("emissivity must be from 0 to 1")
        for name in ("ambient", "fluid"):
            constant, terms = split(getattr(self, name))
            if len(terms) > 1:
                raise ValueError(
                    f"the {name} of a radiating surface cannot be a sum of several Series"
                )
            if not terms:
                check_above_absolute_zero(name, constant, self.offset)
            elif isinstance(series := terms[0].signal, Series):
                for value in (series.values.min(), series.values.max()):
                    check_above_absolute_zero(name, constant + terms[0].weight * value, self.offset)


def check_above_absolute_zero(what: str, temperatures: Any, offset: float) -> None:
    if (lowest := np.min(temperatures, initial=np.inf)) + offset < 0:
        remedy = "check the sources" if offset else "for °C, give offset = 273.15"
        raise ValueError(
            f"radiation works in kelvin, but {what} is {lowest:.6g}, below absolute zero; {remedy}"
        )


Exchange: TypeAlias = Literal["insulated"] | Fixed | Flux | Convective | Radiative
"""What any surface may have, a region's too."""


class Patch(NamedTuple):
    name: str
    mask: HostArray
    condition: Exchange


@dataclass(frozen=True)
class Patched:
    """A face of a problem file that has `condition` outside its patches, which do not overlap."""

    condition: Exchange
    patches: tuple[Patch, ...]


Condition: TypeAlias = Literal["fixed", "periodic", "halo"] | Exchange | Patched
""" "halo" ends a slab's copy of its neighbour's rows: no cell that matters feels that face."""
Faces: TypeAlias = tuple[tuple[Condition, Condition], ...]
"""The conditions on the low and the high face of each axis."""

_Spelled: TypeAlias = str | Fixed | Flux | Convective | Radiative | Patched
Boundary: TypeAlias = _Spelled | Sequence[_Spelled | Sequence[_Spelled]]
"""One condition for all faces, or an entry per axis: a condition or a (low, high) pair."""


def with_arrays(condition: Any, change: Callable[[HostArray], HostArray]) -> Any:
    """`condition` with each of its arrays changed."""
    return with_numbers(condition, lambda value: changed(value, change))


def with_numbers(condition: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(condition, Patched):
        patches = (
            Patch(n, change(mask), with_numbers(c, change)) for n, mask, c in condition.patches
        )
        return Patched(with_numbers(condition.condition, change), tuple(patches))
    entries = {name: change(v) for name, v in numbers(condition) if not isinstance(v, float)}
    return dataclasses.replace(condition, **entries) if entries else condition


def without_radiation(condition: Any) -> Any:
    """Insulated wherever it radiates."""
    if isinstance(condition, Patched):
        patches = (p._replace(condition=without_radiation(p.condition)) for p in condition.patches)
        return Patched(without_radiation(condition.condition), tuple(patches))
    return "insulated" if isinstance(condition, Radiative) else condition


def numbers(condition: object) -> Iterator[tuple[str, Any]]:
    """The entries of a condition that is not `Patched`, under the names that checkpoints hold."""
    return iter(() if isinstance(condition, str) else vars(condition).items())


def describe(condition: Any, spell: Callable[[HostArray], Any], end: float = 0.0) -> Any:
    """A condition as plain data, as `signals.spelt` makes its numbers."""
    if isinstance(condition, Patched):
        patches = [
            [name, spell(mask), describe(c, spell, end)] for name, mask, c in condition.patches
        ]
        return {"elsewhere": describe(condition.condition, spell, end), "patches": patches}
    entries = {name: spelt(v, spell, end) for name, v in numbers(condition)}
    return entries or condition


def parse_boundary(boundary: Boundary, shape: tuple[int, ...]) -> Faces:
    """Spell out the ``boundary=`` argument face by face."""
    entries: Sequence[Any]
    ndim = len(shape)
    if not _is_list(boundary):
        entries = [boundary] * ndim
    else:
        entries = cast("Sequence[Any]", boundary)
        if ndim == 1 and len(entries) == 2:
            entries = [entries]
    if len(entries) != ndim:
        raise ValueError(
            f"boundary has {len(entries)} entries but the grid has {ndim} axes; give one condition "
            "for all faces, or for each axis a condition or a (low, high) pair"
        )
    return tuple(_parse_axis(entry, axis, shape) for axis, entry in enumerate(entries))


def parse_condition(condition: object, where: str, shape: tuple[int, ...]) -> Condition:
    """Check a condition, whose arrays must have `shape`."""
    if isinstance(condition, str) and condition in NAMES:
        return cast("Condition", condition)

    def checked(values: HostArray) -> HostArray:
        if values.shape != shape:
            raise ValueError(
                f"the condition on {where} has an array of shape {values.shape}; give one number"
                + (f", or an array of shape {shape}" if shape else "")
            )
        return values

    if isinstance(condition, Fixed | Flux | Convective | Radiative | Patched):
        return cast("Condition", with_arrays(condition, checked))
    spellings = {name: repr(name) for name in NAMES}
    spellings |= {"flux": "Flux(inflow)", "convective": "Convective(h=..., ambient=...)"}
    spellings |= {"held": "Fixed(T)", "radiative": "Radiative(emissivity=..., ambient=...)"}
    choices = f"the choices are {', '.join(spellings.values())}"
    if not isinstance(condition, str):
        raise TypeError(f"a boundary condition cannot be a {type(condition).__name__}; {choices}")
    nearest = get_close_matches(condition.lower(), spellings, n=1)
    hint = f"did you mean {spellings[nearest[0]]}?" if nearest else choices
    raise ValueError(f"unknown boundary condition {condition!r}; {hint}")


def _is_list(entry: object) -> bool:
    return isinstance(entry, Sequence) and not isinstance(entry, str)


def _parse_axis(entry: Any, axis: int, shape: tuple[int, ...]) -> tuple[Condition, Condition]:
    pair = entry if _is_list(entry) else (entry, entry)
    if len(pair) != 2:
        raise ValueError(
            f"boundary gives {len(pair)} conditions for axis {axis}, which has two faces; "
            "give one condition or a (low, high) pair"
        )
    across = shape[:axis] + shape[axis + 1 :]
    low, high = (parse_condition(c, face_name(axis, side), across) for side, c in enumerate(pair))
    if (low == "periodic") != (high == "periodic"):
        raise ValueError(
            f"axis {axis} has a lone periodic face ({low!r}, {high!r}); a periodic face is joined "
            "to the opposite one, so make both periodic or neither"
        )
    return low, high
