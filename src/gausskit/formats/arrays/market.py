"""Matrix Market files, in every field and symmetry.

`scipy.io.mmread` is not given the file as it is, because it reads ``2.5D+01`` as 2.5, ignores
extra fields, and doubles a symmetric file that lists both triangles.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.memory import require_array
from gausskit.formats.messages import quote, spell_shape
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints
from gausskit.formats.tables.plain import read_numbers
from gausskit.formats.tables.splitting import is_comment, numbered_lines

_FIELDS = {"pattern": 0, "integer": 1, "unsigned-integer": 1, "real": 1, "double": 1, "complex": 2}
_MIRRORS = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}
_ABAQUS_ENTRY = re.compile(r"(?: *-?\d+ *,){4} *[-+.\d][^,]*")
_BANNER = (("matrix", "vector"), ("array", "coordinate"), tuple(_FIELDS), tuple(_MIRRORS))


class _Header(NamedTuple):
    shape: tuple[int, ...]
    entries: int
    indices: int  # on each line; 0 in an array file
    parts: int  # of each value
    symmetry: str
    last_line: int


def recognise(source: Source) -> bool:
    start = source.opening.lstrip()
    return start.startswith("%") and start.lstrip("% ").lower().startswith("matrixmarket")


def read(source: Source, hints: Hints) -> Contents:
    header = _read_header(source)
    dtype = np.dtype(complex if header.parts == 2 else float)
    require_array(header.shape, dtype.itemsize * (1 if header.indices else 2))
    with np.errstate(all="ignore"):
        matrix = _read_entries(source, header, dtype)
        _mirror(matrix, header.symmetry)
    return Contents(matrix)


def _read_header(source: Source) -> _Header:
    lines = (line for first, block in source.blocks() for line in numbered_lines(first, block))
    number, banner = next(lines, (1, ""))
    words = banner.lower().lstrip("% ").split()[1:]
    if _ABAQUS_ENTRY.fullmatch(banner):
        raise FormatError(
            "it is a matrix as Abaqus writes it, by nodes and degrees of freedom; write it with "
            "*MATRIX OUTPUT, FORMAT=COORDINATE, and put Matrix Market's banner and sizes above that"
        )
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


def _read_entries(source: Source, header: _Header, dtype: np.dtype[Any]) -> NDArray[Any]:
    stored, count = np.zeros(header.shape if header.indices else header.entries, dtype), 0
    promise = f"line {header.last_line} promises {header.entries} entries"
    for lines in read_numbers(source, header.last_line + 1, header.indices + header.parts):
        if count + len(lines) > header.entries:
            raise FormatError(f"{promise}, but there are more; correct the size or the symmetry")
        indices, parts = np.hsplit(lines, [header.indices])
        values = np.ascontiguousarray(parts).view(dtype)[:, 0] if header.parts else 1
        if header.indices:
            np.add.at(stored, _places(indices, header.shape, count), values)
        else:
            stored[count : count + len(lines)] = values
        count += len(lines)
    if count < header.entries:
        raise FormatError(
            f"{promise}, but the file ends after {count}; "
            "it is cut short, so fetch or save it again"
        )
    if header.indices:
        return stored
    if header.symmetry == "general":
        return np.ascontiguousarray(stored.reshape(header.shape, order="F"))
    matrix = np.zeros(header.shape, dtype)
    matrix.T[np.tri(len(matrix), k=-(header.symmetry == "skew-symmetric"), dtype=bool).T] = stored
    return matrix


def _places(indices: NDArray[Any], shape: tuple[int, ...], before: int) -> tuple[Any, ...]:
    inside = (indices >= 1) & (indices <= shape) & (indices == np.floor(indices))
    if not inside.all():
        entry = int(np.argmin(inside.all(axis=1)))
        raise FormatError(
            f"entry {before + entry + 1} is at ({', '.join(f'{i:g}' for i in indices[entry])}), "
            f"outside the size {spell_shape(shape)}; indices count from 1"
        )
    return tuple(indices.T.astype(np.intp) - 1)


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
