"""Matrix Market files, in every field and symmetry.

`scipy.io.mmread` is not given the file as it is, because it reads ``2.5D+01`` as 2.5, ignores
extra fields, and doubles a symmetric file that lists both triangles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.arrays.records import read_records
from gausskit.formats.memory import require_array
from gausskit.formats.messages import quote, spell_shape
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints, Table
from gausskit.formats.tables import text
from gausskit.formats.tables.splitting import is_comment, numbered_lines

_FIELDS = {"pattern": 0, "integer": 1, "unsigned-integer": 1, "real": 1, "double": 1, "complex": 2}
_MIRRORS = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}
_BANNER = (("matrix", "vector"), ("array", "coordinate"), tuple(_FIELDS), tuple(_MIRRORS))


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    entries: int
    indices: int  # on each line; 0 in an array file
    parts: int  # of each value
    symmetry: str
    last_line: int


def recognise(source: Source) -> bool:
    start = source.head.decode(source.encoding, "replace").lstrip()
    return start.startswith("%") and start.lstrip("% ").lower().startswith("matrixmarket")


def read(source: Source, hints: Hints) -> Contents:
    header = _read_header(source)
    dtype = np.dtype(complex if header.parts == 2 else float)
    require_array(header.shape, dtype.itemsize * (1 if header.indices else 2))
    with np.errstate(all="ignore"):
        read_values = _read_coordinates if header.indices else _read_array
        matrix = read_values(source, header, dtype)
        _mirror(matrix, header.symmetry)
    return Contents(matrix)


def _read_header(source: Source) -> _Header:
    lines = (line for first, block in source.blocks() for line in numbered_lines(first, block))
    number, banner = next(lines, (1, ""))
    words = banner.lower().lstrip("% ").split()[1:]
    if not banner.lstrip().startswith("%") or len(words) < 4:
        raise FormatError(
            f"line {number} must be a banner such as '%%MatrixMarket matrix array real general'"
        )
    for word, choices in zip(words, _BANNER, strict=False):
        if word not in choices:
            raise FormatError(f"line {number}: {quote(word)} must be one of {', '.join(choices)}")
    kind, storage, field, symmetry = words[:4]
    axes, sparse = 2 if kind == "matrix" else 1, storage == "coordinate"
    if field == "pattern" and not sparse:
        raise FormatError(f"line {number}: an array file cannot be a pattern; correct the banner")

    number, line = next((item for item in lines if not is_comment(item[1])), (number + 1, ""))
    sizes = [int(word) for word in line.split() if word.isdecimal() and len(word) < 19]
    if not len(sizes) == len(line.split()) == axes + sparse:
        wanted = ["rows", "columns"][:axes] + ["entries"] * sparse
        raise FormatError(
            f"line {number} must give the numbers of {', '.join(wanted)}, not {quote(line)}"
        )
    shape = tuple(sizes[:axes])
    entries = sizes[0] * (sizes[1] if axes == 2 else 1)
    if symmetry != "general":
        if shape != (sizes[0], sizes[0]):
            raise FormatError(f"line {number}: a {symmetry} matrix must be square")
        entries = sizes[0] * (sizes[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    entries = sizes[-1] if sparse else entries
    return _Header(shape, entries, axes * sparse, _FIELDS[field], symmetry, number)


def _entries(source: Source, header: _Header) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
    """Yield (entries so far, indices, values), and hold the count to the header's promise."""
    count = 0
    for records in read_records(source, header.last_line + 1, header.indices + header.parts):
        if count + len(records) > header.entries:
            raise FormatError(
                f"line {header.last_line} promises {header.entries} entries, but there are more; "
                "correct the size or the symmetry"
            )
        parts = np.ascontiguousarray(records[:, header.indices :])
        if header.parts == 2:
            parts = parts.view(complex)
        values = parts[:, 0] if header.parts else np.ones(len(records))
        yield count, records[:, : header.indices], values
        count += len(records)
    if count < header.entries:
        raise FormatError(
            f"line {header.last_line} promises {header.entries} entries, but the file ends after "
            f"{count}; it is cut short, so fetch or save it again"
        )


def _read_array(source: Source, header: _Header, dtype: np.dtype[Any]) -> NDArray[Any]:
    stored = np.empty(header.entries, dtype)
    for count, _, values in _entries(source, header):
        stored[count : count + len(values)] = values
    if header.symmetry == "general":
        return np.ascontiguousarray(stored.reshape(header.shape, order="F"))
    matrix = np.zeros(header.shape, dtype)
    skipped = int(header.symmetry == "skew-symmetric")
    for column in range(len(matrix)):
        below = matrix[column + skipped :, column]
        below[:], stored = stored[: len(below)], stored[len(below) :]
    return matrix


def _read_coordinates(source: Source, header: _Header, dtype: np.dtype[Any]) -> NDArray[Any]:
    matrix = np.zeros(header.shape, dtype)
    for count, indices, values in _entries(source, header):
        inside = (indices >= 1) & (indices <= header.shape) & (indices == np.floor(indices))
        if not inside.all():
            entry = int(np.argmin(inside.all(axis=1)))
            raise FormatError(
                f"entry {count + entry + 1} is at ({', '.join(f'{i:g}' for i in indices[entry])}), "
                f"outside the size {spell_shape(header.shape)}; indices count from 1"
            )
        np.add.at(matrix, tuple(indices.T.astype(np.intp) - 1), values)
    return matrix


def _mirror(matrix: NDArray[Any], symmetry: str) -> None:
    """Fill in the half that the file left out, whichever triangle each entry was in."""
    mirror = _MIRRORS[symmetry]
    if mirror is None:
        return
    for at in range(len(matrix)):
        below, beside = matrix[at:, at], matrix[at, at:]
        clash = (below != 0) & (beside != 0) & (np.abs(below - mirror(beside)) > 0)
        if clash.any():
            row = at + int(np.argmax(clash)) + 1
            places = f"({row}, {at + 1})" + (f" and ({at + 1}, {row})" if row > at + 1 else "")
            raise FormatError(
                f"the banner says {symmetry}, but what stands at {places} is not; "
                "correct that, or the banner to 'general'"
            )
        np.copyto(below, mirror(beside), where=(below == 0) & (beside != 0))
        np.copyto(beside[1:], mirror(below[1:]), where=below[1:] != 0)


def write(stream: TextIO, table: Table) -> None:
    values = table.values
    is_complex = values.dtype.kind == "c"
    stream.write(f"%%MatrixMarket matrix array {'complex' if is_complex else 'real'} general\n")
    stream.write(f"{values.shape[0]} {values.shape[1]}\n")
    for column in values.T:
        parts = np.stack([column.real, column.imag], axis=1) if is_complex else column[:, None]
        text.write(stream, Table(parts))
