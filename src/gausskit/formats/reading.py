"""Read an array from any supported file. The content, not the extension, tells the format."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.arrays import harwell_boeing, hdf5, literals, market, matlab, npy, rodinia
from gausskit.formats.memory import require_memory
from gausskit.formats.source import Source, open_source
from gausskit.formats.table import Contents, FormatError, Hints, Table
from gausskit.formats.tables import spreadsheet, text

Reader = Callable[[Source, Hints], Contents]

_FOR_COMMANDS: dict[str, Any] = dict.fromkeys(
    ("output", "fits", "doubt_commas", "doubt_zero", "doubt_counts", "needs")
)
_UNSUPPORTED = {
    b"Octave-1-": "in Octave's own binary format; save it with save -v7",
    b"PAR1\x15": "a Parquet file; save it as CSV, or its values with numpy.save",
    b"ARROW1\0": "a Feather file; save it as CSV, or its values with numpy.save",
    b"CDF\x01": "a classic NetCDF file; save it as NetCDF-4, as with nccopy -k nc4",
    b"CDF\x02": "a classic NetCDF file; save it as NetCDF-4, as with nccopy -k nc4",
    b"X\n\0\0\0": "in R's own binary format; save it with write.csv",
    b"\0\x12\x7b\x50": "a PETSc matrix; save it as Matrix Market",
    b"%PDF-1.": "a PDF; copy its table into a spreadsheet, and save that as .xlsx or CSV",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as a plain .xlsx or CSV",
    b"mimetypeapplication/vnd.oasis": "an OpenDocument file; save it as .xlsx or CSV",
    b"1AY&SY": "compressed with bzip2; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\x80\x04\x95": "a pickle, which is never loaded; save the array with numpy.save",
    b"\x80\x05\x95": "a pickle, which is never loaded; save the array with numpy.save",
}


def load(
    path: str | os.PathLike[str],
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    label_columns: int | None = None,
    first_line: int | None = None,
    last_line: int | None = None,
    first_column: int | None = None,
    last_column: int | None = None,
    empty_as_zero: bool = False,
    mmap: bool = False,
) -> NDArray[Any]:
    """Read an array from text, Matrix Market, .npy, .npz, .mat, HDF5 or .xlsx, gzipped or not.

    Text is a table, JSON, a matrix typed or printed in brackets, or a Harwell-Boeing file.
    The layout of text and worksheets is worked out from the file. Where it cannot be, the error
    names the line and the option below that settles it.

    Parameters
    ----------
    path
        A file, ``"FILE:NAME"`` for one of several arrays or sheets, or ``"-"`` for standard input.
    delimiter
        What separates cells: one character, ``"tab"``, or ``"space"`` for any white space.
    decimal
        The decimal mark, ``"."`` or ``","``. The other one may then group thousands.
    header
        Whether the first row of the table names the columns.
    label_columns
        How many columns on the left hold the rows' labels.
    first_line, last_line
        The lines, counted from 1, between which the table lies with its header.
    first_column, last_column
        The same for its columns, with those of labels, counted from 1 as in a spreadsheet.
    empty_as_zero
        Read an empty cell as 0. Otherwise it is an error.
    mmap
        Map a .npy file read-only instead of reading it. Other formats are read as usual.

    Returns
    -------
    numpy.ndarray
        float64 or complex128 from text and worksheets, where a single column is a vector. Binary
        formats keep their type and shape. Sparse matrices are made dense.

    Raises
    ------
    FormatError
        The file is damaged, ambiguous, or larger than the free memory.
    OSError
        The file cannot be opened.
    """
    hints = Hints(delimiter, decimal, header, label_columns, first_line, last_line, empty_as_zero)
    hints = replace(hints, mmap=mmap, first_column=first_column, last_column=last_column)
    return read(path, hints).values


def load_table(path: str | os.PathLike[str], **options: Any) -> Table:
    """Like `load`, with the same options, but return ``(values, rows, columns)`` with the labels.

    Only text and worksheets have labels. A set that the file lacks is None.
    """
    return read(path, Hints(**options, **_FOR_COMMANDS)).table


def read(path: str | os.PathLike[str], hints: Hints) -> Contents:
    with open_source(path) as source:
        return read_source(source, hints)


def read_source(source: Source, hints: Hints) -> Contents:
    reader = _find_reader(source)
    if source.name is not None and reader in (npy.read, market.read, harwell_boeing.read):
        raise FormatError(f"it holds one array without a name; leave out ':{source.name}'")
    contents = reader(source, hints)
    if hints.window and contents.last_column is None:
        raise FormatError(
            "columns can be picked only from a table in text or a worksheet; leave out "
            "--first-column and --last-column (first_column=, last_column=)"
        )
    values = contents.values
    if not values.dtype.isnative and not isinstance(values, np.memmap):
        return replace(contents, values=values.astype(values.dtype.newbyteorder("=")))
    return contents


def _find_reader(source: Source) -> Reader:
    if not source.head:
        raise FormatError("it is empty")
    if source.head.startswith(npy.MAGIC):
        return npy.read
    for signature, what in _UNSUPPORTED.items():
        if any(source.head.startswith(signature, offset) for offset in (0, 4, 5, 30)):
            raise FormatError(f"it is {what}")
    is_zip = source.head.startswith((b"PK\3\4", b"PK\5\6"))
    if source.gzipped and (is_zip or hdf5.recognise(source) or matlab.recognise(source)):
        require_memory(source.expanded_size(), "unpacking it")
    if is_zip:
        return spreadsheet.read if spreadsheet.recognise(source) else npy.read_archive
    if hdf5.recognise(source):
        return hdf5.read
    if matlab.recognise(source):
        return matlab.read
    if harwell_boeing.recognise(source):
        return harwell_boeing.read
    # Without its banner, a coordinate file would pass for a table of three columns.
    if market.recognise(source) or source.shown.lower().removesuffix(".gz").endswith(".mtx"):
        return market.read
    return _read_text


def _read_text(source: Source, hints: Hints) -> Contents:
    if typed := literals.read(source, hints):
        return typed
    sample = text.take_sample(source, hints)
    if rodinia.recognise(sample, source.name):
        return rodinia.read(source, sample.rows[0].line, hints.last_line)
    return text.read(source, hints, sample)
