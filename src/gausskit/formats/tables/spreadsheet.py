"""Excel workbooks (.xlsx). A worksheet is laid out by the same rules as a text table."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from gausskit.formats.memory import require_memory
from gausskit.formats.messages import choose, damage_as_error, import_extra
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints, Table
from gausskit.formats.tables.grid import Grid, value_cells
from gausskit.formats.tables.labels import label_cells
from gausskit.formats.tables.layout import filled_width, find_layout
from gausskit.formats.tables.numerals import Kind, Quoted, Stored, classify, find_decimal
from gausskit.formats.tables.splitting import Row
from gausskit.formats.tables.text import spell_number

LARGEST_SHEET = (1_048_576, 16_384)
# Cells in Python take about this many times the room of their XML.
_GROWTH = 3
_FORMULA_WITHOUT_VALUE = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^<]*+(?:</f>)?+(?!<v>[^<])')


def recognise(source: Source) -> bool:
    with damage_as_error("zip file"), source.open() as stream, zipfile.ZipFile(stream) as archive:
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
    shapes = {title: _extent(rows) for title, rows in sheets.items() if _has_numbers(rows)}
    if not shapes:
        _refuse_uncomputed(source, sheets, hints)
    title = choose(source.shown, source.name, shapes)
    rows = sheets[title]
    _refuse_uncomputed(source, {title: rows}, hints)
    try:
        layout = find_layout(rows, hints, spaced=False, whole=True)
        decimal = hints.decimal or find_decimal(value_cells(layout.rows, layout), None)
        grid = Grid(layout, hints, decimal, None, len(layout.rows))
        grid.add_rows(layout.rows)
        return grid.finish()
    except FormatError as error:
        raise FormatError(f"sheet {title!r}: {error}") from None


@contextmanager
def _open_workbook(source: Source, *, formulas: bool) -> Iterator[Any]:
    openpyxl = import_extra("openpyxl", "Spreadsheets")
    with damage_as_error("workbook"), source.open() as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        book = openpyxl.load_workbook(
            stream, read_only=True, data_only=not formulas, keep_links=False
        )
        with closing(book):
            yield book


def _sheet_rows(sheet: Any, hints: Hints) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # Some writers state too small a size, and openpyxl believes it.
    first = hints.first_line or 1
    cells = 0
    for line, values in enumerate(sheet.iter_rows(first, hints.last_line, values_only=True), first):
        if line > LARGEST_SHEET[0]:
            raise FormatError(f"sheet {sheet.title!r} has more rows than a workbook can hold")
        cells += len(values)
        if line % 1024 == 0:
            require_memory(8 * cells, f"sheet {sheet.title!r} up to row {line}")
        yield line, values


def _read_rows(sheet: Any, hints: Hints) -> list[Row]:
    rows = []
    for line, values in _sheet_rows(sheet, hints):
        cells = [_as_cell(value) for value in values]
        rows.append(Row(line, cells[: filled_width(cells)]))
    return rows


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Stored(repr(value))
    # Dates and truth values become words, never their serial numbers.
    return Quoted(text) if (text := str(value).strip()) else ""


def _has_numbers(rows: list[Row]) -> bool:
    return any(classify(cell) is Kind.NUMBER for row in rows for cell in row.cells)


def _extent(rows: list[Row]) -> tuple[int, int]:
    return sum(bool(row.cells) for row in rows), max(len(row.cells) for row in rows)


def _refuse_uncomputed(source: Source, sheets: dict[str, list[Row]], hints: Hints) -> None:
    """A formula that no spreadsheet program has computed yet reads as an empty cell."""
    with source.open() as stream, zipfile.ZipFile(stream) as archive, damage_as_error("workbook"):
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(_FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in parts):
            return
    with _open_workbook(source, formulas=True) as book:
        for title, rows in sheets.items():
            for row, (_, values) in zip(rows, _sheet_rows(book[title], hints), strict=False):
                for column, value in enumerate(values):
                    is_formula = str(getattr(value, "text", value)).startswith("=")
                    if is_formula and not any(row.cells[column : column + 1]):
                        raise FormatError(
                            f"sheet {title!r}: the formula in row {row.line}, column {column + 1} "
                            "has no saved value; open the workbook in a spreadsheet and save it"
                        )


def write(stream: BinaryIO, table: Table) -> None:
    openpyxl = import_extra("openpyxl", "Spreadsheets")
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def typed(content: str, data_type: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", content))
        cell.data_type = data_type  # openpyxl would make "=..." a formula
        return cell

    def number(value: float | complex) -> Any:
        # Spelled here because openpyxl rounds to 16 digits. Excel has no other kinds of number.
        is_real = isinstance(value, float) and math.isfinite(value)
        return typed(spell_number(value), "n" if is_real else "s")

    header, labels = label_cells(table)
    if header is not None:
        sheet.append([typed(name, "s") if name else None for name in header])
    for at, row in enumerate(table.values):
        values = row.astype(complex if row.dtype.kind == "c" else float).tolist()
        sheet.append(([] if labels is None else [typed(labels[at], "s")]) + [*map(number, values)])
    book.save(stream)
