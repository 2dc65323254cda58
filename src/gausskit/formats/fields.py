"""Encode a field on a grid as .npy, as a CSV table of cells, or for VTK.

Each format is a head, then every slab of rows in order, then a tail. So the ranks of an MPI run can
each encode their own slab and write it at its offset in one file.
"""

import html
import io
import itertools
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.problem.grid import GridAxis

FIELD_NAME = "temperature"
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


def csv_head(ndim: int) -> str:
    return ",".join([*"xyz"[:ndim], FIELD_NAME])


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
    return Encoded(f"{csv_head(slab.ndim)}\n".encode(), chunks, b"")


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
            f'<CellData Scalars="{FIELD_NAME}">'
            f'<DataArray type="Float{8 * slab.itemsize}" Name="{FIELD_NAME}" format="appended" '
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
