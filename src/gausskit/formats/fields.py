"""A field on a grid as .npy, as a CSV table of cells, or for VTK; and a TIFF stack of voxels.

Each format is a head, then every slab of rows in order, then a tail. So the ranks of an MPI run can
each encode their own slab and write it at its offset in one file.
"""

import html
import io
import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.messages import import_extra
from gausskit.formats.reading import read_source
from gausskit.formats.source import open_source
from gausskit.formats.table import FormatError, Hints
from gausskit.heat.problem.grid import GridAxis

_NAME = "temperature"
_CELLS_AT_ONCE = 1 << 16


class Lattice(NamedTuple):
    """A grid, and the rows at which it is cut into slabs."""

    axes: Sequence[GridAxis]
    cuts: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)


class Encoded(NamedTuple):
    head: bytes
    slab: Sequence[bytes | memoryview]
    tail: bytes


def _npy(slab: NDArray[Any], first_row: int, lattice: Lattice) -> Encoded:
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        head, {"descr": slab.dtype.str, "fortran_order": False, "shape": lattice.shape}
    )
    return Encoded(head.getvalue(), [np.ascontiguousarray(slab).data.cast("B")], b"")


def _csv_head(ndim: int) -> str:
    return ",".join([*"xyz"[:ndim], _NAME])


def _csv(slab: NDArray[Any], first_row: int, lattice: Lattice) -> Encoded:
    firsts = (first_row, 0, 0)
    centres = (
        axis.centres(first + np.arange(count))
        for axis, first, count in zip(lattice.axes, firsts, slab.shape, strict=False)
    )
    coordinates = [[f"{x:.12g}," for x in along.tolist()] for along in centres]
    places = map("".join, itertools.product(*coordinates))
    chunks = []
    for start in range(0, slab.size, _CELLS_AT_ONCE):
        # NumPy's strings are the shortest that read back exactly in the field's own type.
        values = slab.flat[start : start + _CELLS_AT_ONCE].astype(str)
        lines = (f"{place}{value}\n" for value, place in zip(values, places, strict=False))
        chunks.append("".join(lines).encode())
    return Encoded(f"{_csv_head(slab.ndim)}\n".encode(), chunks, b"")


def _vtk(slab: NDArray[Any], first_row: int, lattice: Lattice, kind: str) -> Encoded:
    """Image data has a corner and a spacing. A rectilinear grid lists its cells' edges."""
    missing = 3 - slab.ndim
    across = "".join(f" 0 {count}" for count in (*lattice.shape[1:], *[0] * missing))
    row_bytes = math.prod(lattice.shape[1:]) * slab.itemsize
    attributes, pieces = f'WholeExtent="0 {lattice.shape[0]}{across}"', []
    if kind == "ImageData":
        corner = [float(axis.edges(0)) for axis in lattice.axes] + [0] * missing
        spacing = [axis.spacing for axis in lattice.axes] + [1] * missing
        attributes += f' Origin="{_spelt(corner)}" Spacing="{_spelt(spacing)}"'
    for index, (start, stop) in enumerate(itertools.pairwise(lattice.cuts)):
        piece = (
            f'<CellData Scalars="{_NAME}">'
            f'<DataArray type="Float{8 * slab.itemsize}" Name="{_NAME}" format="appended" '
            f'offset="{8 * index + start * row_bytes}"/></CellData>'
        )
        if kind != "ImageData":
            cells = [np.arange(start, stop + 1), *(np.arange(n + 1) for n in lattice.shape[1:])]
            edges = [axis.edges(c).tolist() for axis, c in zip(lattice.axes, cells, strict=True)]
            lists = (
                f'<DataArray type="Float64" Name="{name}" format="ascii">'
                f"{_spelt(along)}</DataArray>"
                for name, along in zip("xyz", edges + [[0]] * missing, strict=True)
            )
            piece += f"<Coordinates>{''.join(lists)}</Coordinates>"
        pieces.append(f'<Piece Extent="{start} {stop}{across}">{piece}</Piece>')
    head = [
        '<?xml version="1.0"?>',
        f'<VTKFile type="{kind}" version="1.0" byte_order="LittleEndian" header_type="UInt64">',
        f"<{kind} {attributes}>",
        *pieces,
        f"</{kind}>",
        '<AppendedData encoding="raw">_',
    ]
    # VTK's first axis varies fastest.
    values = np.ascontiguousarray(slab.T, slab.dtype.newbyteorder("<"))
    return Encoded(
        "\n".join(head).encode(),
        [values.nbytes.to_bytes(8, "little"), values.data.cast("B")],
        b"\n</AppendedData>\n</VTKFile>\n",
    )


def _spelt(numbers: Sequence[Any]) -> str:
    return " ".join(map(str, numbers))


ENCODERS: dict[str, Callable[[NDArray[Any], int, Lattice], Encoded]] = {
    ".npy": _npy,
    ".csv": _csv,
    ".vti": partial(_vtk, kind="ImageData"),
    ".vtr": partial(_vtk, kind="RectilinearGrid"),
}


def vtk_series(frames: Sequence[tuple[float, str]]) -> bytes:
    """A .pvd file, which lets ParaView play the files named at their times."""
    lines = [
        '<?xml version="1.0"?>',
        '<VTKFile type="Collection" version="1.0">',
        "<Collection>",
        *(f'<DataSet timestep="{time!r}" file="{html.escape(name)}"/>' for time, name in frames),
        "</Collection>",
        "</VTKFile>\n",
    ]
    return "\n".join(lines).encode()


def read_vtk_series(path: Path) -> list[tuple[float, str]]:
    """The frames of a file that `vtk_series` wrote."""
    found = re.findall(r'<DataSet timestep="([-+.e\d]+)" file="(.+)"/>', path.read_text("utf-8"))
    return [(float(time), html.unescape(name)) for time, name in found]


def read_cell_table(path: Path, hints: Hints) -> NDArray[np.float64] | None:
    """The field in a CSV table of cells, or None if the file is not headed as one.

    Its columns are known by the first words of their names, in any case and order.
    """
    with open_source(path) as source:
        lines = source.opening.casefold().splitlines()[(hints.first_line or 1) - 1 :]
        if not any(map(_heads_cells, lines)):
            return None
        table, _, names = read_source(source, replace(hints, header=True, label_columns=0)).table
    words = [re.split(r"\W", name.casefold())[0] for name in names or ()]
    wanted = [*itertools.takewhile(words.__contains__, "xyz"), _NAME]
    if not {"x", _NAME} <= set(words):
        return None
    for word in wanted:
        if words.count(word) > 1:
            raise ValueError(f"{path} is a table of cells with several columns {word}; keep one")
    *coordinates, values = table.reshape(-1, len(words)).T[list(map(words.index, wanted))]
    if not np.isfinite(coordinates).all():
        raise ValueError(f"{path}: a cell's coordinates must be finite, not NaN or infinity")
    axes = [np.unique(column, return_inverse=True) for column in coordinates]
    shape = tuple(len(centres) for centres, _ in axes)
    if math.prod(shape) != len(values):
        raise ValueError(f"{path}: its {len(values)} rows do not fill a grid, one row to a cell")
    field = np.full(shape, np.nan)
    field[tuple(cells for _, cells in axes)] = values
    return field


def _heads_cells(line: str) -> bool:
    """Whether cells start with those words, which a title may merely contain."""
    starts = re.findall(r"""(?:^|[,;\t|])[\s"']*(\w+)""", line)
    words = ",".join(re.findall(r"\w+", line))
    return {"x", _NAME} <= set(starts) or words in map(_csv_head, (1, 2, 3))


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff")


def read_tiff_stack(path: Path) -> NDArray[Any]:
    """The pages, rows and columns of an image with one value to a pixel."""
    tifffile = import_extra("tifffile", "TIFF files")
    try:
        with tifffile.TiffFile(path) as file:
            series = file.series
            is_colour = series[0].keyframe.samplesperpixel > 1 and series[0].axes.endswith("S")
            # Pages that were written one by one are a series each.
            values: NDArray[Any] = (
                np.stack([part.asarray() for part in series])
                if len(series) > 1
                else series[0].asarray()
            )
    except OSError:
        raise
    except Exception as error:
        raise FormatError(f"{path} cannot be read as a TIFF stack: {error}") from None
    if is_colour:
        raise FormatError(f"{path} is a colour image; save it in grey, with one label to a voxel")
    return values
