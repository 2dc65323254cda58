"""A field on a regular grid as .npy, as a CSV table of cells, or as VTK image data.

Each format is a head, then every slab of rows in order, then a tail. So the ranks of an MPI run can
each encode their own slab and write it at its offset in one file.
"""

import html
import io
import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NAME = "temperature"
_CELLS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Lattice:
    """A grid, by the centre of its first cell, and the rows at which it is cut into slabs."""

    shape: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    cuts: tuple[int, ...]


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
    coordinates = [
        [f"{origin + (first + cell) * step:.12g}," for cell in range(count)]
        for origin, step, first, count in zip(
            lattice.origin, lattice.spacing, firsts, slab.shape, strict=False
        )
    ]
    places = map("".join, itertools.product(*coordinates))
    chunks = []
    for start in range(0, slab.size, _CELLS_AT_ONCE):
        # NumPy's strings are the shortest that read back exactly in the field's own type.
        values = slab.flat[start : start + _CELLS_AT_ONCE].astype(str)
        lines = (f"{place}{value}\n" for value, place in zip(values, places, strict=False))
        chunks.append("".join(lines).encode())
    return Encoded(f"{_csv_head(slab.ndim)}\n".encode(), chunks, b"")


def _vti(slab: NDArray[Any], first_row: int, lattice: Lattice) -> Encoded:
    missing = 3 - slab.ndim
    corner = [x - step / 2 for x, step in zip(lattice.origin, lattice.spacing, strict=True)]
    across = "".join(f" 0 {count}" for count in (*lattice.shape[1:], *[0] * missing))
    row_bytes = math.prod(lattice.shape[1:]) * slab.itemsize
    pieces = [
        f'<Piece Extent="{start} {stop}{across}"><CellData Scalars="{_NAME}">'
        f'<DataArray type="Float{8 * slab.itemsize}" Name="{_NAME}" format="appended" '
        f'offset="{8 * index + start * row_bytes}"/></CellData></Piece>'
        for index, (start, stop) in enumerate(itertools.pairwise(lattice.cuts))
    ]
    head = [
        '<?xml version="1.0"?>',
        '<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">',
        f'<ImageData WholeExtent="0 {lattice.shape[0]}{across}" '
        f'Origin="{" ".join(map(str, corner + [0] * missing))}" '
        f'Spacing="{" ".join(map(str, lattice.spacing + (1,) * missing))}">',
        *pieces,
        "</ImageData>",
        '<AppendedData encoding="raw">_',
    ]
    # VTK's first axis varies fastest.
    values = np.ascontiguousarray(slab.T, slab.dtype.newbyteorder("<"))
    return Encoded(
        "\n".join(head).encode(),
        [values.nbytes.to_bytes(8, "little"), values.data.cast("B")],
        b"\n</AppendedData>\n</VTKFile>\n",
    )


ENCODERS: dict[str, Callable[[NDArray[Any], int, Lattice], Encoded]] = {
    ".npy": _npy,
    ".csv": _csv,
    ".vti": _vti,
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


def read_cell_table(path: Path) -> NDArray[np.float64] | None:
    """The field in a CSV table of cells, or None if the file is not headed as one."""
    with path.open("rb") as file:
        head = file.readline(100).strip()
    if head not in [_csv_head(ndim).encode() for ndim in (1, 2, 3)]:
        return None
    try:
        *coordinates, values = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2, unpack=True)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    axes = [np.unique(column, return_inverse=True) for column in coordinates]
    shape = tuple(len(centres) for centres, _ in axes)
    if len(axes) != head.count(b",") or math.prod(shape) != len(values):
        raise ValueError(f"{path}: its {len(values)} rows do not fill a grid, one row to a cell")
    field = np.full(shape, np.nan)
    field[tuple(cells for _, cells in axes)] = values
    return field
