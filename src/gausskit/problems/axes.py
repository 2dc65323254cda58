"""The ``[grid]`` of a problem file: cells that are regular, or fitted to its boxes."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.problem.conditions import AXES
from gausskit.heat.problem.grid import GridAxis
from gausskit.host_memory import require_host_memory
from gausskit.problems.boxes import box_corners
from gausskit.problems.faces import Face, Reader, patch_corners, read_faces
from gausskit.problems.grid import SAME_EDGE, Grading
from gausskit.problems.section import Section, is_whole

_GROWTH = 1.2
# Of an axis's length. Narrower cells would lose their widths to rounding.
_FINEST = 1e-12
# Of the smallest cell. Edges that are this close, and not one box's, were probably meant to meet.
_SLIVER = 1e-3


def read_axes(
    document: Section,
    sizes: Section,
    arrays: Mapping[str, NDArray[Any]],
    flags: Sequence[str],
    read: Reader,
    boxes: Sequence[Section],
    patches: Sequence[Section],
) -> tuple[tuple[GridAxis, ...], list[list[Face]]]:
    sizes.at_most_one("size", "dx")
    shapes = {name: array.shape for name, array in arrays.items()}
    if not any(key in sizes for key in ("smallest", "largest", "growth")):
        shape = grid_shape(sizes, shapes)
        faces = read_faces(document, flags, len(shape), read)
        return _regular_axes(sizes, shape, faces), faces
    for key in ("smallest", "largest", "growth"):
        sizes.at_most_one("shape", key)
        sizes.at_most_one("dx", key)
    ndim = len(given) if isinstance(given := sizes.get("size"), list) else 1
    if not 1 <= ndim <= 3:
        sizes.refuse("size", "1, 2 or 3 lengths")
    faces = read_faces(document, flags, ndim, read)
    axes = _fitted_axes(sizes, faces, boxes, patches)
    grid_shape(None, {"the graded grid": tuple(axis.count for axis in axes), **shapes})
    return axes, faces


def grid_shape(sizes: Section | None, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    if sizes and "shape" in sizes:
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


def _origin(sizes: Section, ndim: int) -> tuple[float, ...]:
    return sizes.numbers("origin", ndim) if "origin" in sizes else (0.0,) * ndim


def _regular_axes(
    sizes: Section, shape: tuple[int, ...], faces: list[list[Face]]
) -> tuple[GridAxis, ...]:
    fixed = [(low.condition == "fixed", high.condition == "fixed") for low, high in faces]
    widths = [count - sum(ends) / 2 for count, ends in zip(shape, fixed, strict=True)]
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
    return tuple(map(GridAxis, shape, spacing, fixed, _origin(sizes, len(shape))))


def _fitted_axes(
    sizes: Section, faces: list[list[Face]], boxes: Sequence[Section], patches: Sequence[Section]
) -> tuple[GridAxis, ...]:
    ndim = len(faces)
    lengths, largest = (sizes.numbers(key, ndim, positive=True) for key in ("size", "largest"))
    smallest = sizes.numbers("smallest", ndim, positive=True) if "smallest" in sizes else largest
    growth = sizes.number("growth") if "growth" in sizes else _GROWTH
    if not 1 < growth <= 10:
        sizes.refuse("growth", "above 1, and at most 10")
    if np.greater(smallest, largest).any():
        sizes.refuse("smallest", "no more than largest")
    on_faces = [patch_corners(patch, ndim) for patch in patches]
    spans = [dict(enumerate(box_corners(box, ndim))) for box in boxes] + [p[2] for p in on_faces]
    origin, gradings = _origin(sizes, ndim), []
    for axis, start in enumerate(origin):
        edges = [edge for span in spans for edge in span.get(axis, ())]
        # Nothing changes quickly next to a plane of symmetry.
        fine = [
            face.condition not in ("insulated", "periodic")
            or (axis, side) in [p[:2] for p in on_faces]
            for side, face in enumerate(faces[axis])
        ]
        stop = start + lengths[axis]
        own = [span.get(axis) for span in spans]
        for a, b in itertools.pairwise(sorted([start, stop, *edges])):
            if SAME_EDGE * lengths[axis] < b - a < _SLIVER * smallest[axis] and (a, b) not in own:
                warnings.warn(
                    f"two edges at {AXES[axis]} = {a:.12g} and {b:.12g} leave a sliver of cells "
                    "between them; if they should meet, write them alike",
                    stacklevel=1,
                )
        gradings.append(Grading(start, stop, edges, fine, smallest[axis], largest[axis], growth))
    shape = [grading.count for grading in gradings]
    require_room([sum(shape)], 64, shape)
    if np.less(smallest, np.multiply(lengths, _FINEST)).any():
        sizes.refuse("smallest", f"at least {_FINEST:g} of the size")
    return tuple(
        GridAxis(g.count, g.widths(), start=s) for g, s in zip(gradings, origin, strict=True)
    )


def require_room(held: Sequence[int], bytes_per_cell: int, shape: Sequence[int]) -> None:
    require_host_memory(
        math.prod(held) * bytes_per_cell,
        f"a grid of {' × '.join(f'{count:.9g}' for count in shape)} cells",
        "Use float32, a coarser grid, or several machines with --mpi.",
    )
