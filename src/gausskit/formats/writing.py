"""Write an array in the format that the file's extension names."""

import errno
import gc
import gzip
import io
import math
import os
import re
import shutil
import traceback
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gausskit.atomic import atomic_output, atomic_path, check_writable
from gausskit.errors import format_bytes
from gausskit.formats.guard import printable
from gausskit.formats.messages import import_extra
from gausskit.formats.table import NUMERIC_KINDS, FormatError, Labels, Table
from gausskit.formats.tables import spreadsheet
from gausskit.formats.tables.writing import Progress, write_delimited, write_workbook
from gausskit.labels import split_labels

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " ", ".out": " ", "": " "}
_TWO_DIMENSIONAL = (*_DELIMITERS, ".mtx", ".xlsx")
_HDF5 = (".h5", ".hdf5")
_NAMED = (".npz", ".mat", *_HDF5)
_STREAMED = (*_DELIMITERS, ".mtx", ".npy")
_EXTENSIONS = (*_TWO_DIMENSIONAL, ".npy", *_NAMED)
_LARGEST_MAT_BYTES = 2**31 - 2**10


def save(
    path: str | os.PathLike[str],
    array: ArrayLike,
    *,
    rows: Iterable[object] | None = None,
    columns: Iterable[object] | None = None,
) -> None:
    """Write an array so that `load` reads exactly the same values back.

    The file appears whole or not at all, and replaces any older one.

    Parameters
    ----------
    path
        Its extension names the format: .csv, .tsv, .txt, .dat, .mtx or .npy, each also with .gz
        after it; or .xlsx, .npz, .mat or .h5. The last three call the array ``A``, unless the path
        is ``"FILE:NAME"``.
    array
        Numbers on the host. Text, Matrix Market and .xlsx take at most two dimensions, and write a
        vector as a column.
    rows, columns
        Labels, which text and .xlsx keep. They are written as text, never as formulas. A pandas
        frame or series brings its own, unless they merely count from 0.

    Raises
    ------
    FormatError
        The extension is unknown, or the format cannot hold this array.
    OSError
        The file cannot be written.
    """
    try:
        array, own_rows, own_columns = split_labels(array)
    except ValueError as error:
        raise FormatError(str(error)) from None
    values = np.asarray(array)
    if values.dtype.kind not in NUMERIC_KINDS:
        what = f"an array of {values.dtype}" if values.ndim else f"a {type(array).__name__}"
        raise FormatError(f"only numbers in a dense array can be saved, not {what}")
    if np.ma.is_masked(array) and not np.isnan(values[np.ma.getmaskarray(array)]).all():
        raise FormatError("a file cannot keep the array's mask; save array.filled(numpy.nan)")
    height, width = (*values.shape, 1, 1)[:2]
    rows = _labels(rows, own_rows, height, "row")
    write(path, Table(values, rows, _labels(columns, own_columns, width, "column")))


def _labels(given: Iterable[object] | None, own: Any, count: int, axis: str) -> Labels:
    # pandas counts from 0 where it has no labels, and has a tuple for a label of several levels.
    if given is None and own is not None and own != tuple(range(count)):
        given = [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in own]
    names = None if given is None else tuple(map(str, given))
    if names is not None and len(names) != count:
        raise ValueError(f"there are {len(names)} {axis} labels for {count} {axis}s")
    return names


def check_output(path: str | os.PathLike[str], ndim: int | None = None) -> None:
    """Raise now what saving an array of `ndim` dimensions there would raise after the work."""
    file, _, extension, gzipped = _parse(path)
    if extension not in (_STREAMED if gzipped else _EXTENSIONS):
        raise FormatError(
            f"{file}: the extension names no format that can be written; use one of "
            f"{' '.join(filter(None, _EXTENSIONS))}, with .gz after text, .mtx or .npy if wanted"
        )
    if file.endswith(("/", os.sep)):
        raise FormatError(f"{file} names a folder; name a file in it")
    if ndim is not None and ndim > 2 and extension in _TWO_DIMENSIONAL:
        raise FormatError(
            f"{file}: this format cannot hold an array of {ndim} dimensions; use .npy or .h5"
        )
    if extension == ".xlsx":
        import_extra("openpyxl", "Spreadsheets")
    elif extension in _HDF5:
        import_extra("h5py", "HDF5 files")
    check_writable(file)


def write(path: str | os.PathLike[str], table: Table, progress: Progress = None) -> None:
    check_output(path, table.values.ndim)
    file, name, extension, gzipped = _parse(path)
    if extension in _TWO_DIMENSIONAL:
        table = table._replace(values=_as_matrix(table.values))
    _check_size(file, extension, table)
    with atomic_output(file) as stream, ExitStack() as stack:
        if gzipped:
            packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0)
            stream = cast(BinaryIO, stack.enter_context(packed))
        if extension in _DELIMITERS:
            # Excel takes a CSV file for Windows-1252 unless it starts with a byte-order mark.
            labels = "".join((*(table.rows or ()), *(table.columns or ())))
            encoding = "utf-8-sig" if extension == ".csv" and not labels.isascii() else "utf-8"
            lines = stack.enter_context(io.TextIOWrapper(stream, encoding, newline="\n"))
            write_delimited(lines, table, _DELIMITERS[extension], progress)
        elif extension == ".xlsx":
            write_workbook(stream, table)
        else:
            _write_array(stream, extension, name, table.values)


def write_text(
    stream: TextIO, array: NDArray[Any], rows: Labels = None, columns: Labels = None
) -> None:
    """Print an array with spaces between its values, and a blank line between its matrices."""
    if array.ndim <= 2:
        rows, columns = (names and tuple(map(printable, names)) for names in (rows, columns))
        write_delimited(stream, Table(_as_matrix(array), rows, columns))
        return
    for at, part in enumerate(array):
        stream.write("\n" * (at > 0))
        write_text(stream, part)


@contextmanager
def mapped_output(
    path: str | os.PathLike[str], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Iterator[list[NDArray[Any]]]:
    """Yield a list of one array on disk to fill, which becomes the .npy file `path` on success.

    Windows neither renames nor deletes a mapped file, and a map goes only with its last view. So
    the list is emptied at the end, and the block must keep no other reference.
    """
    with atomic_path(path) as scratch:
        # A full disk under a memory map kills the process instead of raising.
        size, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(scratch.parent).free
        if size > free:
            problem = f"It needs {format_bytes(size)}, but the disk has {format_bytes(free)} free"
            raise OSError(errno.ENOSPC, problem, os.fspath(path))
        mapped: list[Any] = [np.lib.format.open_memmap(scratch, "w+", dtype, shape)]
        try:
            yield mapped
            mapped[0].flush()
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            mapped.clear()
            gc.collect()


def file_of(path: str) -> str:
    """The file that an output ``FILE`` or ``FILE:NAME`` replaces."""
    return _parse(path)[0]


def is_plain_npy(path: str | os.PathLike[str]) -> bool:
    """Whether this output can be filled through a memory map."""
    return _parse(path)[2:] == (".npy", False)


def _parse(path: str | os.PathLike[str]) -> tuple[str, str, str, bool]:
    """The file, the array's name in it, the format's extension, and whether to gzip it."""
    file, name = os.fspath(path), "A"
    if named := re.fullmatch(rf"(.*(?:{'|'.join(map(re.escape, _NAMED))})):(.*)", file, re.I):
        file, name = named.groups()
        pattern = r"/?\w+(/\w+)*" if file.lower().endswith(_HDF5) else r"[A-Za-z]\w{0,62}"
        if not re.fullmatch(pattern, name, re.ASCII):
            raise FormatError(f"{file}: {name!r} cannot name an array; use letters, digits and _")
    lower = file.lower()
    return file, name, Path(lower.removesuffix(".gz")).suffix, lower.endswith(".gz")


def _as_matrix(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.ndim == 2 else values.reshape(-1, 1)


def _check_size(file: str, extension: str, table: Table) -> None:
    values = table.values
    if extension in _TWO_DIMENSIONAL and extension != ".mtx" and not values.size:
        raise FormatError(f"{file}: a table cannot record the empty shape {values.shape}; use .npy")
    if extension == ".mat" and values.nbytes > _LARGEST_MAT_BYTES:
        raise FormatError(f"{file}: a .mat variable holds at most 2 GiB; use .h5 or .npy")
    if extension == ".xlsx" and np.greater_equal(values.shape, spreadsheet.LARGEST_SHEET).any():
        raise FormatError(f"{file}: a worksheet cannot hold the shape {values.shape}; use .csv")


def _write_array(stream: BinaryIO, extension: str, name: str, values: NDArray[Any]) -> None:
    if extension == ".npy":
        np.save(stream, values, allow_pickle=False)
    elif extension == ".npz":
        # numpy.savez would take the names "file" and "allow_pickle" for its own arguments.
        with (
            zipfile.ZipFile(stream, "w") as archive,
            archive.open(f"{name}.npy", "w", force_zip64=True) as entry,
        ):
            np.lib.format.write_array(entry, values, allow_pickle=False)
    elif extension == ".mtx":
        # In double precision, since the shortest digits of a float32 read back as another float64.
        values = np.asarray(values, complex if values.dtype.kind == "c" else float)
        import_module("scipy.io").mmwrite(stream, values, symmetry="general")
    elif extension == ".mat":
        import_module("scipy.io").savemat(stream, {name: values}, oned_as="column")
    else:
        with import_extra("h5py", "HDF5 files").File(stream, "w") as file:
            file[name] = values
