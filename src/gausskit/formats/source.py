"""Where the bytes come from: a file or standard input, gzipped or not."""

import gzip
import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, cast

from gausskit.formats.encoding import find_encoding
from gausskit.formats.messages import damage_as_error
from gausskit.formats.table import FormatError

LINES_IN_A_CELL = 20
_LONGEST_LINE = 1 << 26
_MOST_CELLS = 1 << 22
_BLOCK = 1 << 17
_PROBE_BYTES = 1 << 26
_PROBE_COMPRESSED_BYTES = 1 << 18


class Source:
    """A file that can be read several times, and the name of the array wanted from it."""

    def __init__(self, path: Path, shown: str, name: str | None, is_copy: bool = False) -> None:
        self.path, self.shown, self.name, self.is_copy = path, shown, name, is_copy
        with path.open("rb") as stream:
            self.gzipped = stream.read(2) == b"\x1f\x8b"
        with self.open() as stream:
            self.head = _read_characters(stream, 4096)

    @contextmanager
    def open(self, kind: str = "") -> Iterator[BinaryIO]:
        """The uncompressed bytes. An error in the block is taken for damage to a `kind` of file."""
        kind = kind or "gzip file" * self.gzipped
        damage = damage_as_error(kind) if kind else nullcontext()
        with (gzip.open if self.gzipped else open)(self.path, "rb") as stream, damage:
            yield cast(BinaryIO, stream)

    def expanded_size(self) -> int:
        """The uncompressed size; of a large gzip file, extrapolated from its start.

        The size that gzip itself records wraps round at 4 GiB.
        """
        size = self.path.stat().st_size
        if not self.gzipped:
            return size
        with self.path.open("rb") as file:
            start, expanded = file.read(_PROBE_COMPRESSED_BYTES), 0
        with damage_as_error("gzip file"), suppress(EOFError), gzip.open(io.BytesIO(start)) as part:
            while block := part.read1(_BLOCK):
                expanded += len(block)
        return expanded * size // len(start)

    @cached_property
    def encoding(self) -> str:
        """Judged from the start and from the first letters beyond ASCII, which may come late."""
        with self.open() as stream:
            blocks = (_read_characters(stream, _BLOCK) for _ in range(_PROBE_BYTES // _BLOCK))
            return find_encoding(self.head + next((b for b in blocks if not b.isascii()), b""))

    @cached_property
    def opening(self) -> str:
        """The head as text."""
        return io.TextIOWrapper(io.BytesIO(self.head), self.encoding, "replace").read()

    def blocks(self, first: int = 1, last: int | None = None) -> Iterator[tuple[int, str]]:
        """Yield whole lines of text, many at a time, each lot with the number of its first line.

        Every line ends in a line feed. Only lines `first` to `last` are given.
        """
        number = 1
        with self.open() as raw, io.TextIOWrapper(raw, self.encoding, "replace") as stream:
            while (last is None or number <= last) and (text := self._read_block(stream)):
                count = text.count("\n")
                if number < first or (last is not None and number + count > last + 1):
                    lines = text.split("\n")[:-1]
                    stop = None if last is None else last + 1 - number
                    text = "".join(line + "\n" for line in lines[max(first - number, 0) : stop])
                if text:
                    yield max(number, first), text
                number += count

    def _read_block(self, stream: io.TextIOWrapper) -> str:
        text = stream.read(_BLOCK)
        for _ in range(LINES_IN_A_CELL):
            rest = stream.readline(_LONGEST_LINE)
            if len(rest) == _LONGEST_LINE or (len(rest) > _MOST_CELLS and _is_crowded(rest)):
                raise FormatError(
                    f"it has a line beyond the limit of {_LONGEST_LINE:,} characters or "
                    f"{_MOST_CELLS:,} values; write a long vector as a column, or as .npy"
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


def _is_crowded(line: str) -> bool:
    """Each cell of a line becomes a Python object, of many times its size."""
    marks = max(map(line.count, ",;\t|:."))
    return marks > _MOST_CELLS or len(line.split(maxsplit=_MOST_CELLS)) > _MOST_CELLS


def _read_characters(stream: BinaryIO, size: int) -> bytes:
    """At least `size` bytes. At a multiple of four, a byte below 128 ends a character."""
    data = bytearray(stream.read(size))
    while not data[-1:].isascii() and len(data) < 2 * size and (more := stream.read(4)):
        data += more
    return bytes(data)


def split_name(spec: str) -> tuple[str, str | None]:
    """Split ``FILE:NAME``. A file whose own name has a colon wins."""
    if not os.path.exists(spec):
        for colon in reversed([at for at, character in enumerate(spec) if character == ":"]):
            if spec[:colon] == "-" or os.path.exists(spec[:colon]):
                return spec[:colon], spec[colon + 1 :]
    return spec, None


def spell_path(path: str) -> str:
    return "standard input" if path == "-" else path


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
            yield Source(stored, path, name, is_copy=stored != Path(path))
        except FormatError as error:
            error.args = (f"{spell_path(path)}: {error}",)
            raise
