"""Excel workbooks (.xlsx). A worksheet is laid out by the same rules as a text table."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from gausskit.formats.memory import require_memory
from gausskit.formats.messages import choose, import_extra
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints
from gausskit.formats.tables.builder import TableBuilder
from gausskit.formats.tables.layout import filled_width, find_layout
from gausskit.formats.tables.numerals import Quoted, Stored, find_decimal, is_number
from gausskit.formats.tables.splitting import Record

LARGEST_SHEET = (1_048_576, 16_384)
# Cells in Python take about this many times the room of their XML.
_GROWTH = 3
_FORMULA_WITHOUT_VALUE = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^<]*+(?:</f>)?+(?!<v>[^<])')


def recognise(source: Source) -> bool:
    with source.open("zip file") as stream, zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    if not any(member.filename.startswith("xl/") for member in members):
        return False
    if any(member.filename == "xl/workbook.bin" for member in members):
        raise FormatError("it is a binary Excel workbook; save it as .xlsx or CSV")
    require_memory(_GROWTH * sum(member.file_size for member in members), "unpacking the workbook")
    return True


def read(source: Source, hints: Hints) -> Contents:
    with _open_workbook(source, formulas=False) as book:
        named = [sheet for sheet in book.worksheets if sheet.title == source.name]
        sheets = {sheet.title: _read_rows(sheet, hints) for sheet in named or book.worksheets}
    # A sheet of notes is no candidate, so it needs no FILE:NAME to get past it.
    shapes = {
        title: (sum(bool(row.cells) for row in rows), max(len(row.cells) for row in rows))
        for title, rows in sheets.items()
        if any(is_number(cell) for row in rows for cell in row.cells)
    }
    if not shapes:
        _refuse_uncomputed(source, sheets, hints)
    title = choose(source.shown, source.name, shapes)
    rows = sheets[title]
    _refuse_uncomputed(source, {title: rows}, hints)
    try:
        layout = find_layout(rows, hints, spaced=False, whole=True)
        decimal = hints.decimal or find_decimal(layout.value_cells(layout.rows), None)
        table = TableBuilder(layout, hints, decimal, None, len(layout.rows))
        table.add_rows(layout.rows)
        return table.finish(rows)
    except FormatError as error:
        raise FormatError(f"sheet {title!r}: {error}") from None


@contextmanager
def _open_workbook(source: Source, *, formulas: bool) -> Iterator[Any]:
    openpyxl = import_extra("openpyxl", "Spreadsheets")
    with source.open("workbook") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        book = openpyxl.load_workbook(
            stream, read_only=True, data_only=not formulas, keep_links=False
        )
        with closing(book):
            yield book


def _read_rows(sheet: Any, hints: Hints) -> list[Record]:
    sheet.reset_dimensions()  # Some writers state too small a size, and openpyxl believes it.
    first, rows, count = hints.first_line or 1, [], 0
    for line, values in enumerate(sheet.iter_rows(first, hints.last_line, values_only=True), first):
        if line > LARGEST_SHEET[0]:
            raise FormatError(f"sheet {sheet.title!r} has more rows than a workbook can hold")
        count += len(values)
        if line % 1024 == 0:
            require_memory(8 * count, f"sheet {sheet.title!r} up to row {line}")
        cells = [*map(_as_cell, values[hints.window or slice(None)])]
        rows.append(Record(line, cells[: filled_width(cells)]))
    return rows


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Stored(repr(value))
    # Dates and truth values become words, never their serial numbers. An array formula has a text.
    return Quoted(text) if (text := str(getattr(value, "text", value)).strip()) else ""


def _refuse_uncomputed(source: Source, sheets: dict[str, list[Record]], hints: Hints) -> None:
    """A formula that no spreadsheet program has computed yet reads as an empty cell."""
    with source.open("workbook") as stream, zipfile.ZipFile(stream) as archive:
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(_FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in parts):
            return
    with _open_workbook(source, formulas=True) as book:
        for title, rows in sheets.items():
            for row, typed in zip(rows, _read_rows(book[title], hints), strict=False):
                for at, cell in enumerate(typed.cells):
                    if cell.startswith("=") and not any(row.cells[at : at + 1]):
                        column = hints.skipped_columns + at + 1
                        raise FormatError(
                            f"sheet {title!r}: the formula in row {row.line}, column {column} "
                            "has no saved value; open the workbook in a spreadsheet and save it"
                        )
