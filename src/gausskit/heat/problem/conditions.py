"""What happens at the faces of the grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Real
from typing import Any, Literal, TypeAlias, cast

NAMES = ("fixed", "insulated", "periodic")


def finite_number(name: str, value: Any) -> float:
    """`value` as a float, or an error that names it."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


@dataclass(frozen=True)
class Flux:
    """A face through which heat enters at the rate `inflow` per unit area (W/m² in SI units).

    A negative value draws heat out.
    """

    inflow: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "inflow", finite_number("a flux", self.inflow))


@dataclass(frozen=True, kw_only=True)
class Convective:
    """A face that loses ``h * (surface temperature - ambient)`` per unit area to a fluid.

    `h` is the heat transfer coefficient (W/(m² K) in SI units).
    """

    h: float
    ambient: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "h", finite_number("h", self.h))
        object.__setattr__(self, "ambient", finite_number("ambient", self.ambient))
        if self.h < 0:
            raise ValueError(f"the heat transfer coefficient h must not be negative, not {self.h}")


Condition: TypeAlias = Literal["fixed", "insulated", "periodic", "halo"] | Flux | Convective
""" "halo" ends a slab's copy of its neighbour's rows: no cell that matters feels that face."""
Faces: TypeAlias = tuple[tuple[Condition, Condition], ...]
"""The conditions on the low and the high face of each axis."""

_Spelled: TypeAlias = str | Flux | Convective
Boundary: TypeAlias = _Spelled | Sequence[_Spelled | Sequence[_Spelled]]
"""One condition for all faces, or an entry per axis: a condition or a (low, high) pair."""


def parse_boundary(boundary: Boundary, ndim: int) -> Faces:
    """Spell out the ``boundary=`` argument face by face."""
    entries: Sequence[Any]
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
    return tuple(_parse_axis(entry, axis) for axis, entry in enumerate(entries))


def ambients(faces: Faces) -> list[float]:
    """The temperatures of the fluids that touch the grid."""
    every = (face for pair in faces for face in pair)
    return [face.ambient for face in every if isinstance(face, Convective) and face.h]


def _is_list(entry: object) -> bool:
    return isinstance(entry, Sequence) and not isinstance(entry, str)


def _parse_axis(entry: Any, axis: int) -> tuple[Condition, Condition]:
    pair = entry if _is_list(entry) else (entry, entry)
    if len(pair) != 2:
        raise ValueError(
            f"boundary gives {len(pair)} conditions for axis {axis}, which has two faces; "
            "give one condition or a (low, high) pair"
        )
    low, high = map(_parse_condition, pair)
    if (low == "periodic") != (high == "periodic"):
        raise ValueError(
            f"axis {axis} has a lone periodic face ({low!r}, {high!r}); a periodic face is joined "
            "to the opposite one, so make both periodic or neither"
        )
    return low, high


def _parse_condition(condition: object) -> Condition:
    if isinstance(condition, Flux | Convective) or (
        isinstance(condition, str) and condition in NAMES
    ):
        return cast("Condition", condition)
    spellings = {name: repr(name) for name in NAMES}
    spellings |= {"flux": "Flux(inflow)", "convective": "Convective(h=..., ambient=...)"}
    choices = f"the choices are {', '.join(spellings.values())}"
    if not isinstance(condition, str):
        raise TypeError(f"a boundary condition cannot be a {type(condition).__name__}; {choices}")
    nearest = get_close_matches(condition.lower(), spellings, n=1)
    hint = f"did you mean {spellings[nearest[0]]}?" if nearest else choices
    raise ValueError(f"unknown boundary condition {condition!r}; {hint}")
