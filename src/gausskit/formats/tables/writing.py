"""Write a table as text or as a worksheet, so that it reads back in one way only."""

import errno
import io
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, TextIO

import numpy as np

from gausskit.formats.guard import guard, printable
from gausskit.formats.messages import import_extra
from gausskit.formats.table import Table
from gausskit.formats.tables.numerals import Kind, classify

Progress = Callable[[float], None] | None
_VALUES_PER_WRITE = 1 << 16


def spell_number(value: float | complex) -> str:
    """The shortest text that reads back as exactly this value."""
    if isinstance(value, complex):
        return f"{value.real!r}{value.imag:+}j"
    return repr(value)


def write_delimited(
    stream: TextIO, table: Table, delimiter: str = " ", progress: Progress = None
) -> None:
    """Write a matrix. Whole numbers get a point, so that no row can pass for a header."""
    labels, columns = _both_labels(table)
    if columns is not None:
        stream.write(
            delimiter.join(['""'] * (labels is not None) + [*map(_quoted, columns)]) + "\n"
        )
    values = table.values
    is_complex = values.dtype.kind == "c"
    spell = spell_number if is_complex else repr
    step = max(_VALUES_PER_WRITE // max(values.shape[1], 1), 1)
    for start in range(0, len(values), step):
        rows = values[start : start + step].astype(np.complex128 if is_complex else np.float64)
        lines = [delimiter.join(map(spell, row)) for row in rows.tolist()]
        if labels is not None:
            lines = [_quoted(labels[at]) + delimiter + line for at, line in enumerate(lines, start)]
        stream.write("\n".join(lines) + "\n")
        if progress:
            progress(min((start + step) / len(values), 1.0))


def _quoted(label: str) -> str:
    return '"' + guard(label).replace('"', '""') + '"'


def write_workbook(stream: BinaryIO, table: Table) -> None:
    openpyxl = import_extra("openpyxl", "Spreadsheets")
    from openpyxl.cell.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def typed(content: str, data_type: str = "s") -> Any:
        cell = WriteOnlyCell(sheet, content)
        cell.data_type = data_type  # openpyxl would make "=..." a formula
        return cell

    def label(name: str) -> Any:
        return typed(printable(name) if name.strip().strip("'") else guard(name.strip()))

    def number(value: float | complex) -> Any:
        # Spelled here because openpyxl rounds to 16 digits. Excel has no other kinds of number.
        is_real = isinstance(value, float) and math.isfinite(value)
        return typed(spell_number(value), "n" if is_real else "s")

    rows, columns = _both_labels(table)
    # openpyxl leaves its files open when a write fails, and they complain as Python collects them.
    packed = io.BytesIO()
    try:
        if columns is not None:
            sheet.append([None] * (rows is not None) + [*map(label, columns)])
        for at, row in enumerate(table.values):
            values = row.astype(complex if row.dtype.kind == "c" else float).tolist()
            sheet.append(([] if rows is None else [label(rows[at])]) + [*map(number, values)])
        sheet.close()
        book.save(packed)
    except BaseException as error:
        with suppress(Exception):
            sheet.close()
        # Where lxml is installed, openpyxl reports a full disk as an XML error, "IO_ENOSPC".
        if isinstance(code := getattr(errno, str(error).removeprefix("IO_"), None), int):
            raise OSError(code, os.strerror(code)) from error
        raise
    stream.write(packed.getbuffer())


def _both_labels(table: Table) -> tuple[Sequence[str] | None, Sequence[str] | None]:
    """Labels that are numbers are told from values by the empty corner, which takes both sets.

    So where the only set has such labels, the other is numbered from 1.
    """
    rows, columns = table.rows, table.columns
    if any(classify(label.strip()) is not Kind.WORD for label in (*(rows or ()), *(columns or ()))):
        height, width = table.values.shape
        rows = rows or tuple(str(number + 1) for number in range(height))
        columns = columns or tuple(str(number + 1) for number in range(width))
    return rows, columns
