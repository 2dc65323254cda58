"""Reading a problem file, and the flags that add to it or replace parts of it.

docs/problem-file.md defines the format. A file is data: nothing in it is evaluated.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.arrays.tiff import is_tiff, read_tiff_stack
from gausskit.formats.cell_table import read_cell_table
from gausskit.formats.systems import read_field
from gausskit.formats.table import Hints
from gausskit.formats.toml import read_toml
from gausskit.heat.problem.conditions import Fixed, face_name, parse_condition, with_arrays
from gausskit.heat.problem.signals import Series
from gausskit.heat.problem.statement import Anisotropic, field_dtype
from gausskit.problems.axes import grid_shape, read_axes, require_room
from gausskit.problems.boxes import (
    DEFAULTS,
    Box,
    box_corners,
    cells_of,
    check,
    check_layering,
    check_powers,
    paint,
    regions_in,
)
from gausskit.problems.case import Case
from gausskit.problems.faces import Face, Reader, add_patches, check_radiation_units, read_exchange
from gausskit.problems.grid import Grid, common
from gausskit.problems.legend import read_legend
from gausskit.problems.section import Section, is_whole
from gausskit.problems.series import VARYING, read_series
from gausskit.problems.voxels import check_labels

VERSION = 1

_SECTIONS = (
    *("version", "title", "units", "grid", "material", "label", "box", "boundary", "patch"),
    *("run", "probe", "plot"),
)
_GRID_KEYS = ("shape", "size", "dx", "origin", "smallest", "largest", "growth", "dtype")
_PAINT_KEYS = ("name", *DEFAULTS, "power", "condition")


def load_problem(path: str | os.PathLike[str]) -> Case:
    """Read a problem file, as ``gausskit heat`` does.

    Returns
    -------
    Case
        Its ``run(**options)`` gives what `steady` or `evolve` gives, and takes their options, such
        as `device`. Its result also has ``probes`` and ``boxes``, by the file's names.

    Raises
    ------
    ValueError
        If the file is not a sound problem. The message names the entry.
    """
    return read_case(Path(path))


def read_case(
    path: Path | None,
    flags: Mapping[str, Any] | None = None,
    own_rows: Callable[[int], range] = range,
    *,
    hints: Hints | None = None,
    locate: Callable[[str], Path] | None = None,
) -> Case:
    """Build the part of a problem that `own_rows` picks, given the number of all rows.

    `locate` finds the file for an array's name, which is otherwise looked for beside the problem.
    """
    document, flags = _read_document(path), defaultdict(lambda: None, flags or {})
    sizes = document.table("grid", _GRID_KEYS)
    material = document.table("material", (*DEFAULTS, "labels"))
    boxes = document.tables("box", ("from", "to", *_PAINT_KEYS))
    labels = document.tables("label", ("value", *_PAINT_KEYS))
    patches = document.tables("patch", ("name", "face", "from", "to", "condition"))
    sizes.override("shape", flags["shape"], dropping=["smallest", "largest", "growth"])
    sizes.override("dx", flags["dx"], dropping=["size"])
    sizes.override("dtype", flags["dtype"])
    steady, stopping = _read_run(document, flags)

    seen: dict[str, Series] = {}
    files: set[Path] = set()
    beside = locate or (path.parent if path else Path()).joinpath
    reader = partial(
        _number_or_array, locate=beside, hints=hints or Hints(), seen=seen, files=files
    )
    cells = partial(reader, shape=grid_shape(sizes, {}) if "shape" in sizes else None)
    values = {}
    for name, default in DEFAULTS.items():
        material.override(name, flags[name])
        finder = beside if flags[name] is None else locate or Path
        values[name] = _material(material, name, partial(cells, locate=finder)) or [default]
    everywhere = values["source"][0] if isinstance(values["source"][0], Series) else None
    if everywhere:
        values["source"] = [0.0]
    voxels = cells(material, "labels") if "labels" in material else None
    arrays = {
        material.name(n): a
        for n, each in {**values, "labels": [voxels]}.items()
        for a in each
        if np.ndim(a)
    }
    axes, faces = read_axes(
        document, sizes, arrays, flags["boundary"] or (), reader, boxes, patches
    )
    grid = Grid(axes, own_rows(axes[0].count))
    (level,) = values["initial"]
    dtype = _dtype(sizes, level)

    # A field given by --initial is a state to go on from, which the boxes must not paint over.
    names = [name for name in DEFAULTS if name != "initial" or flags["initial"] is None]
    painted = {name for name in names for box in (*labels, *boxes) if name in box}
    painted |= {"source" for box in (*labels, *boxes) if "power" in box}
    listed = [box.get("conductivity") for box in (material, *labels, *boxes)]
    if grid.ndim > 1 and any(isinstance(k, list) for k in listed):
        if len(values["conductivity"]) not in (1, grid.ndim):
            material.refuse("conductivity", f"one value, or one for each of the {grid.ndim} axes")
        values["conductivity"] = (values["conductivity"] * 3)[: grid.ndim]
    per_cell = {"initial", *painted, *(n for n, each in values.items() if any(map(np.ndim, each)))}
    require_room(
        list(map(len, grid.own)),
        sum(len(values[name]) for name in per_cell) * dtype.itemsize,
        grid.shape,
    )
    rows = slice(grid.rows.start, grid.rows.stop)
    for name, each in values.items():
        own = [value[rows] if np.ndim(value) else value for value in each]
        for value in own:
            check(material.name(name), name, value, dtype)
        values[name] = (
            [np.full(list(map(len, grid.own)), v, dtype) for v in own] if name in per_cell else own
        )
    conditions: dict[str, Any] = {}
    painters = [
        _box(box, grid, conditions, reader, voxels) for box in _labels(material, labels, voxels)
    ]
    painters += [_box(box, grid, conditions, reader, None) for box in boxes]
    if painters:
        check_layering(painters, grid)
    traces = [(np.ones(list(map(len, grid.own))), everywhere)] if everywhere else []
    paint(painters, grid, {name: values[name] for name in painted}, traces, reader)
    (initial,), (capacity,), (source,), k = (
        values[n] for n in ("initial", "capacity", "source", "conductivity")
    )
    check_powers(painters, grid, k)

    boundary = _boundary(faces, initial, grid, level, painters if "initial" in painted else ())
    add_patches(boundary, patches, painters, grid, reader)
    for axis, side in np.ndindex(grid.ndim, 2):
        across = grid.shape[:axis] + grid.shape[axis + 1 :]
        whole = parse_condition(boundary[axis][side], face_name(axis, side), across)
        boundary[axis][side] = with_arrays(whole, lambda array: array[rows]) if axis else whole
    numbers = regions_in(painters, grid.own) if conditions else None
    physics = {
        "dx": [
            axis.widths(rows) if a == 0 and axis.is_graded else axis.spacing
            for a, axis in enumerate(axes)
        ],
        "origin": [axis.start for axis in axes],
        "conductivity": Anisotropic(*k) if len(k) > 1 else k[0],
        "capacity": capacity,
        "source": sum((pattern * series for pattern, series in traces), source),
        "boundary": boundary,
        "regions": {name: (numbers == n, c) for n, (name, c) in enumerate(conditions.items(), 1)},
    }
    legend = read_legend(document, grid, painters, list(conditions), k)
    check_radiation_units(boundary, conditions, legend.length, legend.temperature)
    return Case(grid, initial, physics, steady, stopping, painters, legend, bool(seen), files)


def _read_document(path: Path | None) -> Section:
    if path is None:
        return Section({}, "", _SECTIONS)
    try:
        entries = read_toml(path)
    except ValueError as error:
        hint = "" if path.suffix == ".toml" else ". To start from a field in a file, use --initial"
        raise ValueError(f"{path} is not a TOML problem file: {error}{hint}") from None
    version = entries.get("version")
    if is_whole(version, VERSION + 1):
        raise ValueError(
            f"{path} is a problem file of version {version}, but this gausskit reads version "
            f"{VERSION}; upgrade gausskit"
        )
    document = Section(entries, f"{path}:", _SECTIONS)
    if not is_whole(version, VERSION):
        raise ValueError(f"{path} must begin with the line: version = {VERSION}")
    return document


def _read_run(document: Section, flags: Mapping[str, Any]) -> tuple[bool, dict[str, Any]]:
    run = document.table("run", ("steady", "steps", "time", "dt", "tol", "accuracy"))
    if not isinstance(run.get("steady", False), bool):
        run.refuse("steady", "true or false")
    # The file's tol means one thing to a steady solve and another to steps.
    was_steady = run.get("steady", False)
    if flags["steady"]:
        of_steps = ["steps", "time", "dt", "tol", "accuracy"]
        run.override("steady", True, dropping=[] if was_steady else of_steps)
    for name in ("steps", "time"):
        rivals = ["steps", "time", "steady", *(["tol"] if was_steady else [])]
        run.override(name, flags[name], dropping=rivals + ["accuracy"] * (name == "steps"))
    for name in ("dt", "tol"):
        run.override(name, flags[name], dropping=["accuracy"])
    run.override("accuracy", flags["accuracy"], dropping=["dt", "tol"])
    for name in ("steady", "steps", "dt", "tol"):
        if run.get(name) is not False:
            run.at_most_one("accuracy", name)

    steady = run.get("steady", False)
    run.at_most_one("steps", "time")
    for name in ("steps", "time", "dt") if steady else ():
        run.at_most_one("steady", name)
    numbers = filter(run.__contains__, ("time", "dt", "tol", "accuracy"))
    stopping: dict[str, Any] = {name: run.number(name) for name in numbers}
    if "steps" in run:
        if not is_whole(run.get("steps"), 0):
            run.refuse("steps", "a whole number, zero or more")
        stopping["steps"] = int(run.get("steps"))
    if not steady and not stopping.keys() - {"dt", "accuracy"}:
        raise ValueError(
            "say when to stop: give --steps, --time, --tol or --steady, or one of them under [run]"
        )
    return steady, stopping


def _material(material: Section, name: str, read: Reader) -> list[Any]:
    """No value if the key is missing, or one, or for a conductivity one for each axis."""
    given = material.get(name)
    if name == "conductivity" and isinstance(given, list) and given:
        return [read(Section({name: entry}, material.where, [name]), name) for entry in given]
    return [read(material, name)] if name in material else []


def _number_or_array(
    section: Section,
    name: str,
    locate: Callable[[str], Path],
    hints: Hints,
    seen: dict[str, Series],
    files: set[Path],
    shape: Sequence[int] | None = None,
) -> Any:
    value = section.get(name)
    if isinstance(value, dict):
        if name not in VARYING:
            raise ValueError(
                f"{section.name(name)} cannot vary in time; only {', '.join(VARYING)} can"
            )
        # Entries that are written alike are one signal.
        if (key := repr(sorted(value.items()))) not in seen:
            seen[key] = read_series(value, section.name(name), locate, hints)
            if "file" in value:
                files.add(locate(value["file"]).resolve())
        return seen[key]
    if not isinstance(value, str):
        return section.number(name)
    path = locate(value)
    if name != "initial":
        files.add(path.resolve())
    try:
        array: NDArray[Any] | None = None
        if value.lower().endswith(".csv") or is_tiff(Path(value)):
            array = read_tiff_stack(path) if is_tiff(Path(value)) else read_cell_table(path, hints)
        # Mapped, so that each rank of an MPI run reads only its own rows.
        array = (
            read_field(path, replace(hints, mmap=True), shape).values if array is None else array
        )
    except FileNotFoundError:
        raise ValueError(
            f"{section.name(name)} must be a number or a file, but there is no file {path}"
        ) from None
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 3 or not array.size:
        raise ValueError(
            f"{section.name(name)}: {path} must hold real numbers in 1, 2 or 3 dimensions, "
            f"but holds {array.dtype} of shape {array.shape}"
        )
    # One line of text is a rod. So is one row or column from a format that has only matrices.
    is_rod = array.ndim == 2 and 1 in array.shape and not value.lower().endswith(".npy")
    return array.ravel() if is_rod else array


def _dtype(sizes: Section, initial: Any) -> np.dtype[Any]:
    if "dtype" not in sizes:
        return np.dtype(np.float32 if _is_single(initial) else np.float64)
    if sizes.get("dtype") not in ("float32", "float64"):
        sizes.refuse("dtype", "float32 or float64")
    return np.dtype(str(sizes.get("dtype")))


def _is_single(initial: Any) -> bool:
    return np.ndim(initial) > 0 and initial.itemsize <= 4 and field_dtype(initial.dtype) == "f4"


def _labels(material: Section, labels: list[Section], voxels: Any) -> list[Section]:
    if (labels or voxels is not None) and not np.ndim(voxels):
        material.refuse(
            "labels", "the name of a TIFF stack or an array file, for the [[label]] tables"
        )
    if voxels is not None:
        values = [label.number("value") for label in labels]
        check_labels(voxels, values, material.name("labels"))
        for number, (label, value) in enumerate(zip(labels, values, strict=True)):
            if value in values[:number]:
                raise ValueError(f"{label.where} has the value of an earlier label, {value:g}")
    return labels


def _box(section: Section, grid: Grid, regions: dict[str, Any], read: Reader, voxels: Any) -> Box:
    """Boxes of one name make one of the `regions`."""
    if voxels is None and not any(key in section for key in _PAINT_KEYS):
        raise ValueError(
            f"{section.where} sets nothing; give it {', '.join(DEFAULTS)}, power or a condition"
        )
    cells = tuple(map(range, grid.shape))
    if voxels is None:
        spans = enumerate(box_corners(section, grid.ndim))
        cells = tuple(cells_of(section, grid, axis, *span) for axis, span in spans)
    if "condition" not in section:
        return Box(section, cells, 0, voxels)
    for key in ("conductivity", "capacity", "source", "power"):
        section.at_most_one("condition", key)
    name, condition = section.text("name"), read_exchange(section, read)
    with_arrays(
        condition, lambda _: section.refuse("condition", "one of numbers, without array files")
    )
    if regions.setdefault(name, condition) != condition:
        raise ValueError(
            f"{section.where} has the name of a region with another condition; rename one"
        )
    return Box(section, cells, list(regions).index(name) + 1, voxels)


def _boundary(
    faces: list[list[Face]], initial: NDArray[Any], grid: Grid, level: Any, boxes: Sequence[Box]
) -> list[list[Any]]:
    """The conditions, with the temperatures of the "fixed" faces put where they belong.

    `level` is the initial temperature before those `boxes` painted over it.
    """
    boundary = [[face.condition for face in pair] for pair in faces]
    for axis, side in np.ndindex(grid.ndim, 2):
        held = faces[axis][side].temperature
        where, layer = f"the face {face_name(axis, side)}", list(map(range, grid.shape))
        layer[axis] = layer[axis][-1:] if side else layer[axis][:1]
        if held is not None:
            check(where, "temperature", held, initial.dtype)
        if grid.is_graded and boundary[axis][side] == "fixed":
            # A fitted grid has no layer of cells on its faces.
            on_it = (box.section for box in boxes if all(common(box.cells, layer)))
            if held is None and (
                np.ndim(level) or any(s.get("initial", level) != level for s in on_it)
            ):
                raise ValueError(
                    f"{where} is fixed at the initial temperature, which on a fitted grid must be "
                    "one number; give that face a temperature, or another condition"
                )
            boundary[axis][side] = Fixed(level if held is None else held)
        elif held is not None:
            initial[grid.local(layer)] = held
    return boundary
