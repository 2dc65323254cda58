"""Where the bytes come from: a file or standard input, gzipped or not, and their decoding."""

import codecs
import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, cast

import numpy as np

from gausskit.errors import format_bytes
from gausskit.formats.messages import damage_as_error
from gausskit.formats.table import FormatError

BLOCK_CHARACTERS = 1 << 19
LONGEST_LINE = 1 << 26
_LINES_IN_A_CELL = 20
_PROBE_BYTES = 1 << 26
_PROBE_COMPRESSED_BYTES = 1 << 21
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("gausskit-cp1252", _as_windows_1252)


class Source:
    """A file that can be read several times, and the name of the array wanted from it."""

    def __init__(self, path: Path, shown: str, name: str | None) -> None:
        self.path, self.shown, self.name = path, shown, name
        with path.open("rb") as stream:
            self.gzipped = stream.read(2) == b"\x1f\x8b"
        with self.open() as stream:
            self.head = self._unpack(stream, 4096)

    def open(self) -> BinaryIO:
        """The uncompressed bytes."""
        return cast(BinaryIO, gzip.open(self.path)) if self.gzipped else self.path.open("rb")

    def expanded_size(self) -> int:
        """The uncompressed size; of a large gzip file, extrapolated from its start.

        The size that gzip itself records wraps round at 4 GiB.
        """
        size = self.path.stat().st_size
        if not self.gzipped:
            return size
        # Not through the gzip module, which reads too far ahead to tell how much it has used.
        with self.path.open("rb") as packed, self._unpacking():
            member, expanded, waiting = zlib.decompressobj(_GZIP_WINDOW), 0, b""
            while expanded < _PROBE_BYTES and packed.tell() < _PROBE_COMPRESSED_BYTES:
                if not (waiting := waiting or packed.read(4096)):
                    return expanded
                if member.eof:
                    # Zeros may pad a member.
                    if not (waiting := waiting.lstrip(b"\0")):
                        continue
                    member = zlib.decompressobj(_GZIP_WINDOW)
                expanded += len(member.decompress(waiting))
                waiting = member.unused_data
            return expanded * size // (packed.tell() - len(waiting))

    @property
    def encoding(self) -> str:
        if self.head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if self.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if self.head[:2].count(0) == 1:
            return "utf-16-le" if self.head[0] else "utf-16-be"
        return "utf-8-sig"

    def blocks(self, first: int = 1, last: int | None = None) -> Iterator[tuple[int, str]]:
        """Yield whole lines of text, many at a time, each lot with the number of its first line.

        Every line ends in a line feed. Only lines `first` to `last` are given.
        """
        errors = "gausskit-cp1252" if self.encoding == "utf-8-sig" else "replace"
        _keep_scratch_memory()
        number = 1
        with io.TextIOWrapper(self.open(), self.encoding, errors) as stream:
            while last is None or number <= last:
                with self._unpacking():
                    text = self._read_block(stream)
                if not text:
                    return
                count = _count_lines(text)
                if number < first or (last is not None and number + count > last + 1):
                    lines = text.split("\n")[:-1]
                    stop = None if last is None else last + 1 - number
                    text = "".join(line + "\n" for line in lines[max(first - number, 0) : stop])
                if text:
                    yield max(number, first), text
                number += count

    def _read_block(self, stream: io.TextIOWrapper) -> str:
        text = stream.read(BLOCK_CHARACTERS)
        for _ in range(_LINES_IN_A_CELL):
            rest = stream.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                raise FormatError(
                    f"its {format_bytes(self.expanded_size())} have a line longer than the "
                    f"limit of {LONGEST_LINE:,} characters; write a long vector as a column"
                )
            text += rest
            # A quoted label may hold line breaks, and must not be cut between two blocks.
            if '"' not in text or text.count('"') % 2 == 0:
                break
        if "\0" in text:
            raise FormatError(
                "it is damaged, or neither text nor one of .npy, .npz, .mat, HDF5 and .xlsx"
            )
        text = text.removesuffix("\x1a")  # the end-of-file mark of DOS programs
        return text if not text or text.endswith("\n") else text + "\n"

    def _unpack(self, stream: BinaryIO, size: int) -> bytes:
        with self._unpacking():
            return stream.read(size)

    def _unpacking(self) -> ExitStack:
        stack = ExitStack()
        if self.gzipped:
            stack.enter_context(damage_as_error("gzip file"))
        return stack


def _keep_scratch_memory() -> None:
    """Have glibc keep each block's temporary arrays, whose page faults would double the time.

    It returns no free memory to the system below twice the largest allocation that it has freed.
    """
    np.empty(1 << 24, np.uint8)


def _count_lines(text: str) -> int:
    """Several times faster than `str.count`."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))


def split_name(spec: str) -> tuple[str, str | None]:
    """Split ``FILE:NAME``. A file whose own name has a colon wins."""
    if not os.path.exists(spec):
        for colon in reversed([at for at, character in enumerate(spec) if character == ":"]):
            if spec[:colon] == "-" or os.path.exists(spec[:colon]):
                return spec[:colon], spec[colon + 1 :]
    return spec, None


@contextmanager
def open_source(spec: str | os.PathLike[str]) -> Iterator[Source]:
    """Open ``FILE``, ``FILE:NAME`` or ``-``, and put its name before any `FormatError`."""
    path, name = split_name(os.fspath(spec))
    with ExitStack() as stack:
        stored = Path(path)
        if path == "-" and sys.stdin is None:
            raise FormatError("standard input is closed; pipe the table in, or name its file")
        if path == "-" or not stored.is_file():
            # A pipe can be read only once, and readers look ahead and seek.
            pipe = sys.stdin.buffer if path == "-" else stack.enter_context(stored.open("rb"))
            folder = TemporaryDirectory(prefix="gausskit-", ignore_cleanup_errors=True)
            stored = Path(stack.enter_context(folder), "input")
            with stored.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        try:
            yield Source(stored, path, name)
        except FormatError as error:
            error.args = (f"{'standard input' if path == '-' else path}: {error}",)
            raise
