"""The conditions of a problem file and of ``--boundary``: on faces, patches and regions."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gausskit.heat.problem.conditions import (
    AXES,
    Convective,
    Fixed,
    Flux,
    Patch,
    Patched,
    Radiative,
    face_name,
)
from gausskit.problems.boxes import Box, cells_of, regions_in
from gausskit.problems.grid import SLACK, Grid, within
from gausskit.problems.section import Section, suggestion

_KINDS: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
    # What it makes, the keys that it needs, and those that it may have.
    "fixed": ("fixed", (), ("temperature",)),
    "held": (Fixed, ("temperature",), ()),
    "insulated": ("insulated", (), ()),
    "periodic": ("periodic", (), ()),
    "flux": (Flux, ("inflow",), ()),
    "convective": (Convective, ("h", "ambient"), ()),
    "radiative": (Radiative, ("emissivity", "ambient"), ("offset", "h", "fluid")),
}

_DEGREES = r"(°|º|o|deg(rees?)?)?\W*"
_CELSIUS = re.compile(_DEGREES + "C(elsius)?|℃", re.IGNORECASE)
_NOT_SI = re.compile(_DEGREES + "F(ahrenheit)?|℉|[kcmµun]m|in(ch(es)?)?|ft|feet", re.IGNORECASE)

Reader = Callable[[Section, str], Any]
"""Gives an entry's number, or what the file that it names holds."""


class Face(NamedTuple):
    condition: Any
    temperature: float | None = None
    """What a "fixed" face is held at, in place of the initial temperature."""


def read_faces(
    document: Section, flags: Sequence[str], ndim: int, read: Reader
) -> list[list[Face]]:
    """The low and high face of each axis. The more exact name wins, and a flag over the file."""
    names = ["all"]
    for axis in range(ndim):
        names += [AXES[axis], face_name(axis, 0), face_name(axis, 1)]
    given = Section(dict(map(_parse_flag, flags)), "--boundary", names)
    faces = [[Face("fixed")] * 2 for _ in range(ndim)]
    for table in (document.table("boundary", names), given):
        for axis, side in np.ndindex(ndim, 2):
            for name in ("all", AXES[axis], face_name(axis, side)):
                if name in table:
                    faces[axis][side] = _face(table.get(name), table.name(name), read)
    for (low, high), letter in zip(faces, AXES, strict=False):
        if (low.condition == "periodic") != (high.condition == "periodic"):
            raise ValueError(
                f"only one of the faces {letter}_min and {letter}_max is periodic, but each is "
                f'joined to the other; set {letter} = "periodic" for both'
            )
    return faces


def read_exchange(section: Section, read: Reader) -> Any:
    """The ``condition`` of a patch or a region, which has no layer of cells to be "fixed"."""
    if "condition" not in section:
        section.refuse("condition", 'such as { kind = "convective", h = 8, ambient = 20 }')
    face = _face(section.get("condition"), section.name("condition"), read)
    if face.temperature is not None:
        return Fixed(face.temperature)
    if face.condition in ("fixed", "periodic"):
        section.refuse(
            "condition", "held at a temperature, insulated, flux, convective or radiative"
        )
    return face.condition


def patch_corners(patch: Section, ndim: int) -> tuple[int, int, dict[int, tuple[float, float]]]:
    """The axis and side of a patch's face, and where it starts and stops along each other axis."""
    places = {face_name(axis, side): (axis, side) for axis, side in np.ndindex(ndim, 2)}
    if ndim == 1:
        raise ValueError(f"{patch.where}: the end of a rod is a point, and can have no patch")
    if patch.text("face") not in places:
        patch.refuse("face", f"one of {', '.join(places)}")
    axis, side = places[patch.text("face")]
    across = [other for other in range(ndim) if other != axis]
    if not _names_every_axis(patch, ndim):
        corners = zip(patch.numbers("from", ndim - 1), patch.numbers("to", ndim - 1), strict=True)
        return axis, side, dict(zip(across, corners, strict=True))
    start, stop = patch.numbers("from", ndim), patch.numbers("to", ndim)
    return axis, side, {other: (start[other], stop[other]) for other in across}


def add_patches(
    boundary: list[list[Any]],
    patches: Sequence[Section],
    boxes: Sequence[Box],
    grid: Grid,
    read: Reader,
) -> None:
    """Put the patches on their faces. A later one wins."""
    for section in patches:
        axis, side, corners = patch_corners(section, grid.ndim)
        face, name = boundary[axis][side], face_name(axis, side)
        if face in ("fixed", "periodic"):
            raise ValueError(
                f"{section.where} lies on {name}, which is {face}; make that face insulated, "
                '"held" at a temperature, or any other kind'
            )
        cells = [cells_of(section, grid, other, *span) for other, span in corners.items()]
        _check_patch(section, axis, side, grid)
        layer = range(grid.shape[axis])[-1:] if side else range(1)
        if regions_in(boxes, [*cells[:axis], layer, *cells[axis:]]).all():
            warnings.warn(
                f"{section.where} touches only a region, and so does nothing; a patch acts where "
                f"the solid reaches {name}",
                stacklevel=1,
            )
        frame = [range(grid.shape[other]) for other in corners]
        mask = np.zeros(list(map(len, frame)), bool)
        mask[within(cells, frame)] = True
        base, earlier = (face.condition, face.patches) if isinstance(face, Patched) else (face, ())
        for patch in earlier:
            if patch.mask.any() and mask[patch.mask].all():
                warnings.warn(
                    f"{section.where} wholly covers what is left of the earlier patch "
                    f"{patch.name!r}; put that one after it",
                    stacklevel=1,
                )
        earlier = tuple(patch._replace(mask=patch.mask & ~mask) for patch in earlier)
        added = Patch(section.text("name", name), mask, read_exchange(section, read))
        boundary[axis][side] = Patched(base, (*earlier, added))


def _names_every_axis(patch: Section, ndim: int) -> bool:
    return any(isinstance(patch.get(k), list) and len(patch.get(k)) == ndim for k in ("from", "to"))


def _check_patch(patch: Section, axis: int, side: int, grid: Grid) -> None:
    face, along = face_name(axis, side), grid.axes[axis]
    others = {face_name(*place) for place in np.ndindex(grid.ndim, 2)} - {face}
    if patch.text("name", face) in others:
        raise ValueError(f"{patch.where} lies on {face}, but has another face's name; rename it")
    if _names_every_axis(patch, grid.ndim):
        ends = [patch.numbers(key, grid.ndim)[axis] for key in ("from", "to")]
        place, slack = along.stop if side else along.start, SLACK * grid.size[axis]
        if not min(ends) - slack <= place <= max(ends) + slack:
            raise ValueError(
                f"{patch.where} has {AXES[axis]} = {ends[0]:g}, but {face} is at {place:g}; "
                "correct the face or the corners"
            )


def check_radiation_units(
    boundary: list[list[Any]], regions: Mapping[str, Any], length: str, unit: str
) -> None:
    """Only radiation has a constant of its own, which is in metres and kelvin."""
    faces = {
        face_name(a, s): face for a, pair in enumerate(boundary) for s, face in enumerate(pair)
    }
    for name, face in {**faces, **regions}.items():
        parts: list[Any] = [face, *face.patches] if isinstance(face, Patched) else []
        for c in [part.condition for part in parts] or [face]:
            if not isinstance(c, Radiative):
                continue
            if _CELSIUS.fullmatch(unit) and not c.offset:
                raise ValueError(
                    f"radiation on {name} works in kelvin, but [units] has temperatures in {unit}; "
                    "give offset = 273.15"
                )
            for other in filter(_NOT_SI.fullmatch, (length, unit)):
                warnings.warn(
                    f"radiation on {name} works in metres and kelvin, but [units] has {other}; "
                    "state the problem in SI units",
                    stacklevel=1,
                )


def _parse_flag(text: str) -> tuple[str, dict[str, Any]]:
    """``x_max=convective:25,20`` as the entry that the file would have."""
    name, _, condition = text.rpartition("=")
    kind, _, numbers = condition.partition(":")
    _, needed, optional = _kind(kind, f"--boundary {text}")
    keys, texts = (*needed, *optional), numbers.split(",") if numbers else []
    try:
        count = max(len(texts), len(needed)) if texts else 0
        values = dict(zip(keys[:count], map(float, texts), strict=True))
    except ValueError:
        form = f"{kind}:{','.join(keys).upper()}".rstrip(":")
        raise ValueError(f"--boundary {text}: write this condition as {form}") from None
    return name or "all", {"kind": kind, **values}


def _kind(kind: object, where: str) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    if not isinstance(kind, str) or kind not in _KINDS:
        raise ValueError(f"{where}: unknown kind of face {kind!r}; {suggestion(str(kind), _KINDS)}")
    return _KINDS[kind]


def _face(entry: object, where: str, read: Reader) -> Face:
    entry = {"kind": entry} if isinstance(entry, str) else entry
    keys = (key for _, needed, optional in _KINDS.values() for key in (*needed, *optional))
    every_key = dict.fromkeys(["kind", *keys])
    make, needed, optional = _kind(Section(entry, where, every_key).text("kind"), where)
    table = Section(entry, where, ["kind", *needed, *optional])
    if isinstance(make, str):
        if isinstance(table.get("temperature"), dict):
            raise ValueError(
                f'{where}: a "fixed" temperature cannot vary in time; use the kind "held"'
            )
        return Face(make, table.number("temperature") if "temperature" in table else None)
    values = {key: read(table, key) for key in (*needed, *filter(table.__contains__, optional))}
    if np.min(values.get("h", 0)) < 0:
        table.refuse("h", "zero or more")
    try:
        return Face(make(**values))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{where}: {error}") from None
