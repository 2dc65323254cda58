"""The problem file, and the flags that add to it or replace parts of it.

docs/heat.md defines the format. A file is data: nothing in it is evaluated.
"""

from __future__ import annotations

import math
import os
import tomllib
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.encoding import read_text
from gausskit.formats.fields import read_cell_table
from gausskit.formats.reading import read
from gausskit.formats.table import Hints
from gausskit.heat.api import evolve, steady
from gausskit.heat.problem.statement import check_values, field_dtype
from gausskit.heat.results import Run, SteadyState
from gausskit.host_memory import require_host_memory
from gausskit.problems.faces import Face, read_faces
from gausskit.problems.grid import AXES, Grid, cells_across
from gausskit.problems.plot import Labels
from gausskit.problems.section import Section, is_whole

VERSION = 1

_SECTIONS = ("version", "title", "units", "grid", "material", "box", "boundary", "run", "probe")
_DEFAULTS = {"initial": 0.0, "conductivity": 1.0, "capacity": 1.0, "source": 0.0}
# A box whose cells are this much thicker or thinner than it is gets a warning.
_NOTABLE_MISFIT = 0.1


@dataclass(frozen=True)
class Case:
    """A problem ready to run. Its arrays hold ``grid.rows`` only."""

    grid: Grid
    initial: NDArray[Any]
    physics: dict[str, Any]
    """The arguments that `evolve` and `steady` share."""
    steady: bool
    stopping: dict[str, Any]
    """The arguments that say when the one or the other ends."""
    probes: dict[str, tuple[float, ...]]
    labels: Labels

    def run(self, **options: Any) -> Run | SteadyState:
        """Call `steady` or `evolve`, as the file says, with `options` such as ``device=``.

        An option replaces the file's entry of the same name.
        """
        solve: Any = steady if self.steady else evolve
        stopping = dict(self.stopping)
        for name in ("steps", "time") if options.keys() & {"steps", "time"} else ():
            stopping.pop(name, None)
        result: Run | SteadyState = solve(self.initial, **self.physics | stopping | options)
        return result


def load_problem(path: str | os.PathLike[str]) -> Case:
    """Read a problem file, as ``gausskit heat`` does.

    Returns
    -------
    Case
        Its ``run(**options)`` gives what `steady` or `evolve` gives, and takes their options, such
        as `device`. ``probes`` has the points that the file names.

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
    sizes = document.table("grid", ("shape", "size", "dx", "dtype"))
    material = document.table("material", _DEFAULTS)
    boxes = document.tables("box", ("name", "from", "to", *_DEFAULTS, "power"))
    sizes.override("shape", flags["shape"])
    sizes.override("dx", flags["dx"], dropping=["size"])
    sizes.override("dtype", flags["dtype"])
    steady, stopping = _read_run(document, flags)

    values = {}
    for name in _DEFAULTS:
        material.override(name, flags[name])
        folder = path.parent if path and flags[name] is None else Path()
        values[name] = _number_or_array(material, name, locate or folder.joinpath, hints or Hints())
    shape = _shape(sizes, material, values)
    faces = read_faces(document, flags["boundary"] or (), len(shape))
    grid = _grid(sizes, shape, faces, own_rows(shape[0]))
    dtype = _dtype(sizes, values["initial"])
    probes = _probes(document, grid)

    # A field given by --initial is a state to go on from, which the boxes must not paint over.
    painted = [name for name in _DEFAULTS if name != "initial" or flags["initial"] is None]
    in_boxes = {name for name in painted for box in boxes if name in box}
    in_boxes |= {"source" for box in boxes if "power" in box}
    per_cell = {"initial", *in_boxes, *(name for name in values if np.ndim(values[name]))}
    require_host_memory(
        len(per_cell) * math.prod(grid.local_shape) * dtype.itemsize,
        f"a grid of {' × '.join(map(str, shape))} cells",
        "Use float32, a coarser grid, or several machines with --mpi.",
    )
    for name, value in values.items():
        own = value[grid.rows.start : grid.rows.stop] if np.ndim(value) else value
        _check(material.name(name), name, np.min(own), np.max(own), dtype)
        values[name] = np.full(grid.local_shape, own, dtype) if name in per_cell else value
    for box in boxes:
        _paint(box, grid, {name: values[name] for name in in_boxes})
    initial = values.pop("initial")
    _hold_faces(initial, grid, faces)

    units = document.table("units", ("length", "time", "temperature"))
    labels = Labels(
        title=document.text("title", ""),
        length=units.text("length", ""),
        time=units.text("time", ""),
        temperature=units.text("temperature", ""),
    )
    boundary = [[face.condition for face in pair] for pair in faces]
    physics = {"dx": grid.spacing, "boundary": boundary, **values}
    return Case(grid, initial, physics, steady, stopping, probes, labels)


def _read_document(path: Path | None) -> Section:
    if path is None:
        return Section({}, "", _SECTIONS)
    try:
        entries = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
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
    run = document.table("run", ("steady", "steps", "time", "dt", "tol"))
    if not isinstance(run.get("steady", False), bool):
        run.refuse("steady", "true or false")
    # The file's tol means one thing to a steady solve and another to steps.
    was_steady = run.get("steady", False)
    if flags["steady"]:
        run.override("steady", True, dropping=[] if was_steady else ["steps", "time", "dt", "tol"])
    for name in ("steps", "time"):
        rivals = ["steps", "time", "steady", *(["tol"] if was_steady else [])]
        run.override(name, flags[name], dropping=rivals)
    for name in ("dt", "tol"):
        run.override(name, flags[name])

    steady = run.get("steady", False)
    run.at_most_one("steps", "time")
    for name in ("steps", "time", "dt") if steady else ():
        run.at_most_one("steady", name)
    stopping: dict[str, Any] = {n: run.number(n) for n in ("time", "dt", "tol") if n in run}
    if "steps" in run:
        if not is_whole(run.get("steps"), 0):
            run.refuse("steps", "a whole number, zero or more")
        stopping["steps"] = int(run.get("steps"))
    if not steady and not stopping.keys() - {"dt"}:
        raise ValueError(
            "say when to stop: give --steps, --time, --tol or --steady, or one of them under [run]"
        )
    return steady, stopping


def _number_or_array(
    material: Section, name: str, locate: Callable[[str], Path], hints: Hints
) -> Any:
    value = material.get(name)
    if not isinstance(value, str):
        return material.number(name) if name in material else _DEFAULTS[name]
    path = locate(value)
    try:
        array: NDArray[Any] | None = (
            read_cell_table(path) if value.lower().endswith(".csv") else None
        )
        # Mapped, so that each rank of an MPI run reads only its own rows.
        array = read(path, replace(hints, mmap=True)).values if array is None else array
    except FileNotFoundError:
        raise ValueError(
            f"{material.name(name)} must be a number or a file, but there is no file {path}"
        ) from None
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 3 or not array.size:
        raise ValueError(
            f"{material.name(name)}: {path} must hold real numbers in 1, 2 or 3 dimensions, "
            f"but holds {array.dtype} of shape {array.shape}"
        )
    # One line of text is a rod. So is one row or column from a format that has only matrices.
    is_rod = array.ndim == 2 and 1 in array.shape and not value.lower().endswith(".npy")
    return array.ravel() if is_rod else array


def _shape(sizes: Section, material: Section, values: Mapping[str, Any]) -> tuple[int, ...]:
    shapes = {material.name(name): value.shape for name, value in values.items() if np.ndim(value)}
    if "shape" in sizes:
        given = sizes.get("shape")
        counts = given if isinstance(given, list) else [given]
        if not 1 <= len(counts) <= 3 or not all(is_whole(count, 1) for count in counts):
            sizes.refuse("shape", "1, 2 or 3 whole numbers of cells")
        shapes = {sizes.name("shape"): tuple(map(int, counts)), **shapes}
    if not shapes:
        raise ValueError(
            "the grid has no shape: give a problem file with one under [grid], or --shape, "
            "or a file for --initial"
        )
    (first, shape), *others = shapes.items()
    for name, other in others:
        if other != shape:
            raise ValueError(
                f"{name} has shape {other}, but {first} gives {shape}; "
                "an array needs one value for each cell"
            )
    return tuple(shape)


def _grid(sizes: Section, shape: tuple[int, ...], faces: list[list[Face]], rows: range) -> Grid:
    fixed = tuple((low.condition == "fixed", high.condition == "fixed") for low, high in faces)
    sizes.at_most_one("size", "dx")
    widths = list(map(cells_across, shape, fixed))
    if 0 in widths:
        axis = AXES[widths.index(0)]
        raise ValueError(
            f"the grid has one cell along {axis}, which its two fixed faces cannot share; "
            f"give it more cells, leave that axis out, or make {axis} insulated"
        )
    if "size" in sizes:
        lengths = sizes.numbers("size", len(shape), positive=True)
        spacing = tuple(length / width for length, width in zip(lengths, widths, strict=True))
    elif "dx" in sizes:
        spacing = sizes.numbers("dx", len(shape), positive=True)
    else:
        spacing = (1.0,) * len(shape)
    return Grid(shape, spacing, fixed, rows)


def _dtype(sizes: Section, initial: Any) -> np.dtype[Any]:
    if "dtype" not in sizes:
        return np.dtype(np.float32 if _is_single(initial) else np.float64)
    if sizes.get("dtype") not in ("float32", "float64"):
        sizes.refuse("dtype", "float32 or float64")
    return np.dtype(str(sizes.get("dtype")))


def _is_single(initial: Any) -> bool:
    return np.ndim(initial) > 0 and initial.itemsize <= 4 and field_dtype(initial.dtype) == "f4"


def _check(where: str, name: str, lowest: float, highest: float, dtype: np.dtype[Any]) -> None:
    try:
        check_values(name, float(lowest), float(highest), dtype)
    except ValueError as error:
        raise ValueError(f"{where.removesuffix(f' {name}')}: {error}") from None


def _paint(box: Section, grid: Grid, arrays: Mapping[str, NDArray[Any]]) -> None:
    cells = _cells_of(box, grid)
    box.at_most_one("source", "power")
    for name, array in arrays.items():
        if name in box:
            _check(box.where, name, box.number(name), box.number(name), array.dtype)
            array[grid.local(cells)] = box.number(name)
    if "power" in box:
        # Spread over the cells that can warm, so that the total is exact on any grid.
        free = tuple(grid.free_cells(axis, along) for axis, along in enumerate(cells))
        if not all(free):
            raise ValueError(
                f"{box.where} lies wholly in a fixed face, which its power cannot heat"
            )
        volume = math.prod(map(len, free)) * math.prod(grid.spacing)
        arrays["source"][grid.local(free)] += box.number("power") / volume


def _cells_of(box: Section, grid: Grid) -> tuple[range, ...]:
    if not any(name in box for name in (*_DEFAULTS, "power")):
        raise ValueError(f"{box.where} sets nothing; give it {', '.join(_DEFAULTS)} or power")
    corners = zip(box.numbers("from", grid.ndim), box.numbers("to", grid.ndim), strict=True)
    box_cells = []
    for axis, (start, stop) in enumerate(corners):
        letter, step, length = AXES[axis], grid.spacing[axis], grid.size[axis]
        span = f"{box.where} runs from {letter} = {start:g} to {stop:g}"
        if start >= stop:
            raise ValueError(f"{span}, but 'from' must be below 'to'")
        if start < -step or stop > length + step:
            raise ValueError(f"{span}, but the grid runs from 0 to {length:g}; check the units")
        cells = grid.cells_between(axis, start, stop)
        if not cells:
            raise ValueError(f"{span}, which takes in no cell {step:.3g} wide; use a finer grid")
        thickness = (len(cells) + len(grid.free_cells(axis, cells))) / 2 * step
        if abs(thickness - (stop - start)) > _NOTABLE_MISFIT * (stop - start):
            warnings.warn(
                f"{span}, but its cells are {thickness:.3g} across; use a grid that fits it",
                stacklevel=1,
            )
        box_cells.append(cells)
    return tuple(box_cells)


def _hold_faces(initial: NDArray[Any], grid: Grid, faces: list[list[Face]]) -> None:
    for axis, pair in enumerate(faces):
        for layer, face in zip((0, grid.shape[axis] - 1), pair, strict=True):
            if face.temperature is not None:
                where = f"the face {AXES[axis]}_{'max' if layer else 'min'}"
                _check(where, "temperature", face.temperature, face.temperature, initial.dtype)
                box = list(map(range, grid.shape))
                box[axis] = range(layer, layer + 1)
                initial[grid.local(tuple(box))] = face.temperature


def _probes(document: Section, grid: Grid) -> dict[str, tuple[float, ...]]:
    probes: dict[str, tuple[float, ...]] = {}
    for probe in document.tables("probe", ("name", "at")):
        name, point = probe.text("name"), probe.numbers("at", grid.ndim)
        if name in probes:
            raise ValueError(f"{probe.where} has the name of an earlier probe; rename one")
        if not all(0 <= x <= end * (1 + 1e-9) for x, end in zip(point, grid.size, strict=True)):
            far_corner = ", ".join(f"{length:g}" for length in grid.size)
            probe.refuse("at", f"in the grid, between the origin and [{far_corner}]")
        probes[name] = point
    return probes
