"""The boundary conditions of a problem file and of ``--boundary``."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from gausskit.heat.problem.conditions import Condition, Convective, Flux
from gausskit.problems.grid import AXES
from gausskit.problems.section import Section, suggestion

_SIDES = ("min", "max")
_VALUES = {
    "fixed": ("temperature",),
    "insulated": (),
    "periodic": (),
    "flux": ("inflow",),
    "convective": ("h", "ambient"),
}


class Face(NamedTuple):
    condition: Condition
    temperature: float | None = None
    """What a fixed face is held at, in place of the initial temperature."""


def read_faces(document: Section, flags: Sequence[str], ndim: int) -> list[list[Face]]:
    """The low and high face of each axis. The more exact name wins, and a flag over the file."""
    names = ["all"]
    for axis in AXES[:ndim]:
        names += [axis, *(f"{axis}_{side}" for side in _SIDES)]
    given = Section(dict(map(_parse_flag, flags)), "--boundary", names)
    faces = [[Face("fixed")] * 2 for _ in range(ndim)]
    for table in (document.table("boundary", names), given):
        for pair, axis in zip(faces, AXES, strict=False):
            for index, side in enumerate(_SIDES):
                for name in ("all", axis, f"{axis}_{side}"):
                    if name in table:
                        pair[index] = _face(table.get(name), table.name(name))
    for (low, high), axis in zip(faces, AXES, strict=False):
        if (low.condition == "periodic") != (high.condition == "periodic"):
            raise ValueError(
                f"only one of the faces {axis}_min and {axis}_max is periodic, but each is joined "
                f'to the other; set {axis} = "periodic" for both'
            )
    return faces


def _parse_flag(text: str) -> tuple[str, dict[str, Any]]:
    """``x_max=convective:25,20`` as the entry that the file would have."""
    name, _, condition = text.rpartition("=")
    kind, _, numbers = condition.partition(":")
    keys = _keys(kind, f"--boundary {text}")
    try:
        values = dict(zip(keys, map(float, numbers.split(",")), strict=True)) if numbers else {}
    except ValueError:
        form = f"{kind}:{','.join(keys).upper()}".rstrip(":")
        raise ValueError(f"--boundary {text}: write this condition as {form}") from None
    return name or "all", {"kind": kind, **values}


def _keys(kind: object, where: str) -> tuple[str, ...]:
    if not isinstance(kind, str) or kind not in _VALUES:
        raise ValueError(
            f"{where}: unknown kind of face {kind!r}; {suggestion(str(kind), _VALUES)}"
        )
    return _VALUES[kind]


def _face(entry: object, where: str) -> Face:
    entry = {"kind": entry} if isinstance(entry, str) else entry
    every_key = ["kind", *(key for keys in _VALUES.values() for key in keys)]
    kind = Section(entry, where, every_key).text("kind")
    table = Section(entry, where, ["kind", *_keys(kind, where)])
    if kind == "flux":
        return Face(Flux(table.number("inflow")))
    if kind == "convective":
        if table.number("h") < 0:
            table.refuse("h", "zero or more")
        return Face(Convective(h=table.number("h"), ambient=table.number("ambient")))
    held = table.number("temperature") if "temperature" in table else None
    return Face(cast("Condition", kind), held)
