"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import math
import shutil
import zipfile
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from gausskit.formats.memory import densify, require_array, require_memory
from gausskit.formats.messages import choose
from gausskit.formats.source import Source
from gausskit.formats.table import NUMERIC_KINDS, Contents, FormatError, Hints

MAGIC = npy_format.MAGIC_PREFIX


def read(source: Source, hints: Hints) -> Contents:
    with source.open(".npy file") as stream:
        shape, dtype = _read_header(stream)
        if dtype.kind not in NUMERIC_KINDS:
            what = "pickled objects, which are never loaded" if dtype.hasobject else str(dtype)
            raise FormatError(f"it holds {what}; save a plain array of numbers")
        size = math.prod(shape) * dtype.itemsize
        mapped = hints.mmap and size > 0 and not source.gzipped
        if not mapped:
            require_array(shape, dtype.itemsize)
        if not source.gzipped and (stored := source.expanded_size() - stream.tell()) < size:
            raise FormatError(
                f"its header promises {size:,} bytes for the shape {shape}, but {stored:,} follow; "
                "it is cut short, so fetch or save it again"
            )
        if not mapped:
            stream.seek(0)
            return Contents(npy_format.read_array(stream, allow_pickle=False))
        array = np.load(source.path, mmap_mode="r")
    if source.is_copy or (hints.output and Path(hints.output).resolve() == source.path.resolve()):
        # Windows can neither delete nor replace a mapped file, unless it was opened as temporary.
        with TemporaryFile(dir=source.path.parent) as copy, source.open() as stream:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            order: Any = "F" if np.isfortran(array) else "C"
            array = np.memmap(copy, dtype, "r", array.offset, shape, order)
    return Contents(array)


def read_archive(source: Source, hints: Hints) -> Contents:
    with source.open(".npz file") as stream, zipfile.ZipFile(stream) as archive:
        headers = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as entry:
                    headers[member.removesuffix(".npy")] = _read_header(entry)
        if not headers and archive.namelist():
            raise FormatError("it is a zip archive but no .npz or .xlsx; unpack it, or use gzip")
        if source.name is None and {"format", "shape", "data"} <= headers.keys():
            from scipy.sparse import load_npz

            size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers.values())
            require_memory(size, "its sparse matrix")
            stream.seek(0)
            return Contents(densify(load_npz(stream)))
        shapes = {key: head[0] for key, head in headers.items() if head[1].kind in NUMERIC_KINDS}
        name = choose(source.shown, source.name, shapes)
        require_array(shapes[name], headers[name][1].itemsize)
        with archive.open(name + ".npy") as entry:
            return Contents(npy_format.read_array(entry, allow_pickle=False))


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if npy_format.read_magic(stream) == (1, 0):
        shape, _, dtype = npy_format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = npy_format.read_array_header_2_0(stream)
    return shape, dtype
