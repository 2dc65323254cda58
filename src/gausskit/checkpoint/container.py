"""One checkpoint file: a JSON header and raw arrays under a checksum (see docs/long-runs.md).

The magic, the version and the final checksum have the same places in every version, which is how a
newer file is told from a damaged one.
"""

import json
import math
import os
import struct
import threading
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gausskit.errors import CheckpointError
from gausskit.resume import Rows

VERSION = 1
_MAGIC = b"GAUSSKIT"
_PREFIX = struct.Struct("<8sII")
_CHECKSUM = struct.Struct("<I")
# Small enough to stay in cache between the checksum and the write.
_CHUNK_BYTES = 1 << 20
_MOST_CACHED_BYTES = 32 << 20


class DamagedCheckpointError(CheckpointError):
    """A checkpoint is not as it was written, or is no checkpoint at all."""


@dataclass(frozen=True)
class StoredRows:
    """Where in a file some rows of an array lie."""

    path: Path
    offset: int
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.shape[0]

    def read_into(self, out: NDArray[Any], start: int) -> None:
        """Fill the contiguous array `out` with the whole array's rows from `start` on."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self.path.open("rb") as file:
            file.seek(self.offset + (start - self.start) * row_bytes)
            if file.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
                raise DamagedCheckpointError(f"{self.path} was cut short while in use")


@dataclass(frozen=True)
class Manifest:
    """What a sound file holds."""

    header: dict[str, Any]
    arrays: list[StoredRows]
    checksum: int


def stored_type(array: NDArray[Any]) -> np.dtype[Any]:
    """The little-endian type in which `array` is written."""
    if array.dtype.kind not in "biufc":
        raise TypeError(f"a checkpoint holds arrays of numbers only, not of {array.dtype}")
    return array.dtype.newbyteorder("<")


def chunks(array: NDArray[Any], cancel: threading.Event) -> Iterator[memoryview]:
    """The bytes of `array` as they are stored, in bounded memory whatever its strides."""
    if cancel.is_set():
        raise CancelledError
    dtype = stored_type(array)
    if array.nbytes <= _CHUNK_BYTES:
        yield np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from chunks(array[0], cancel)
    else:
        step = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from chunks(array[start : start + step], cancel)


def write(
    path: Path, header: Mapping[str, Any], arrays: Mapping[str, Rows], cancel: threading.Event
) -> int:
    """Write a file, and return its checksum."""
    for name, rows in arrays.items():
        if rows.array.ndim == 0:
            raise ValueError(f"{name!r} has no axes; save it among the values, not the arrays")
    listing = [
        {"name": name, "dtype": stored_type(array).str, "shape": array.shape, "start": int(start)}
        for name, (array, start) in arrays.items()
    ]
    text = json.dumps({**header, "arrays": listing}, default=_plain_number).encode()
    opening = _PREFIX.pack(_MAGIC, VERSION, len(text)) + text
    checksum = zlib.crc32(opening)
    with path.open("wb") as file:
        cached = file.write(opening)
        for rows in arrays.values():
            for chunk in chunks(rows.array, cancel):
                checksum = zlib.crc32(chunk, checksum)
                cached += file.write(chunk)
                if cached >= _MOST_CACHED_BYTES:
                    _drop_from_cache(file)
                    cached = 0
        file.write(_CHECKSUM.pack(checksum))
    return checksum


def _drop_from_cache(file: BinaryIO) -> None:
    """Reusing the same few pages takes a third of the processor time of filling fresh ones."""
    if hasattr(os, "posix_fadvise"):
        file.flush()
        os.fsync(file.fileno())
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _plain_number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a checkpoint's values are what JSON can hold, not {type(value).__name__}")


def verify(path: Path) -> Manifest:
    """Check a whole file, and say what it holds without keeping its arrays in memory."""
    size = path.stat().st_size - _CHECKSUM.size
    if size < _PREFIX.size:
        raise DamagedCheckpointError(f"{path} is empty or cut short")
    with path.open("rb") as file:
        magic, version, header_bytes = _PREFIX.unpack(file.read(_PREFIX.size))
        if magic != _MAGIC:
            raise DamagedCheckpointError(f"{path} does not begin as a checkpoint does")
        file.seek(0)
        checksum = 0
        for done in range(0, size, _CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, size - done)), checksum)
        if file.read() != _CHECKSUM.pack(checksum):
            raise DamagedCheckpointError(f"{path} is damaged: its checksum is wrong")
        if version != VERSION:
            raise CheckpointError(
                f"{path} has checkpoint format {version}, and this gausskit reads format "
                f"{VERSION}; resume it with a newer gausskit"
            )
        file.seek(_PREFIX.size)
        text = file.read(min(header_bytes, size))
    try:
        header = json.loads(text)
        arrays = _locate(path, header.pop("arrays"), _PREFIX.size + header_bytes, size)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpointError(f"{path} has a malformed header ({error})") from error
    return Manifest(header, arrays, checksum)


def _locate(path: Path, listing: list[dict[str, Any]], offset: int, end: int) -> list[StoredRows]:
    arrays = []
    for entry in listing:
        dtype, shape = stored_type(np.empty(0, entry["dtype"])), tuple(entry["shape"])
        arrays.append(StoredRows(path, offset, entry["name"], dtype, shape, entry["start"]))
        offset += math.prod(shape) * dtype.itemsize
    if offset != end:
        raise ValueError("its arrays do not fill the file")
    return arrays
