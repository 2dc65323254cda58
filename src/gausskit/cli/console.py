"""What commands print: results on standard output, everything else on standard error."""

import json
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

from gausskit.formats.guard import printable

_LIBRARY_LOG = logging.getLogger("gausskit")


def note(message: str) -> None:
    """Print one message on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def report(fields: Mapping[str, object], *, quiet: bool = False) -> None:
    """Print aligned ``name: value`` lines on standard error, leaving out values that are None."""
    shown = {name: value for name, value in fields.items() if value is not None}
    if quiet or not shown:
        return
    width = max(map(len, shown)) + 1
    note("\n".join(f"{name + ':':{width}} {value}" for name, value in shown.items()))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, left: int = 1) -> None:
    """Print a table on standard output, its first `left` columns flush left and the rest right.

    It is never wrapped or cut to the terminal's width, so that a script can split its lines.
    """
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print(printable("  ".join(cells).rstrip()))


def print_json(document: object) -> None:
    """Print strict JSON on standard output.

    Arrays become lists, a complex number becomes ``[real, imaginary]``, and NaN and infinity,
    which JSON lacks, become null.
    """
    print(json.dumps(_plain(document), indent=2, allow_nan=False), flush=True)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PathLike) else value


@contextmanager
def progress_bar(label: str, *, quiet: bool = False) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that takes the fraction done, or None where no bar would be seen.

    The bar appears only on a terminal, and is wiped when the block ends.
    """
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Results printed meanwhile must still reach a redirected standard output.
    bar = Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    with bar:
        task = bar.add_task(label, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def library_messages() -> Iterator[None]:
    """Show what the library logs, and its warnings without the source line that Python adds."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        note(f"warning: {message}")

    handler, level = _NoteHandler(), _LIBRARY_LOG.level
    _LIBRARY_LOG.addHandler(handler)
    _LIBRARY_LOG.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        _LIBRARY_LOG.removeHandler(handler)
        _LIBRARY_LOG.setLevel(level)


def hush_library(quiet: bool) -> bool:
    """The callback of --quiet: leave only the library's warnings."""
    if quiet:
        _LIBRARY_LOG.setLevel(logging.WARNING)
    return quiet
