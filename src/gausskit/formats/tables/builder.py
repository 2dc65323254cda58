"""Gather the rows of a text table or a worksheet into an array with its labels."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.guard import unguard
from gausskit.formats.memory import require_array, require_memory
from gausskit.formats.messages import option, quote
from gausskit.formats.table import Contents, FormatError, Hints
from gausskit.formats.tables.counters import has_counting_header, has_counting_labels
from gausskit.formats.tables.layout import (
    TableLayout,
    all_differ,
    carry_on,
    filled_width,
    is_remark,
    join_labels,
)
from gausskit.formats.tables.numerals import Kind, Quoted, classify, is_number, parse_number
from gausskit.formats.tables.splitting import Record

_TOTAL = re.compile(r"^$|\b(totaa?l[es]?|sum|summ?[ae]|somme|all|(ins)?gesamt)\b", re.IGNORECASE)


@dataclass
class TableBuilder:
    layout: TableLayout
    hints: Hints
    decimal: str | None
    delimiter: str | None  # None for a worksheet
    expected_rows: int

    def __post_init__(self) -> None:
        self.width = self.layout.stop - self.layout.start
        self._values: NDArray[Any] = np.empty((0, self.width))
        self._count = 0
        self._labels: list[str] = []
        self._label_parts: list[list[str]] = []  # if there are several columns of them
        self._lines = [0, 0]  # of the last two rows
        self._used_width = 0
        self._empty_rows = 0

    def add_block(self, values: NDArray[Any], labels: Sequence[str], last_line: int) -> None:
        """Add consecutive full rows that are already converted."""
        self._store(self._take_empty_rows())
        self._store(values)
        self._labels += labels
        self._used_width = self.width
        self._lines = [last_line - 1, last_line]

    def add_rows(self, rows: Iterable[Record]) -> None:
        converted: list[list[float | complex]] = []
        for row in rows:
            if not any(row.cells) and [*map(type, row.cells)] != [Quoted]:
                self._empty_rows += self.hints.empty_as_zero and not self.layout.label_columns
                continue
            converted += self._take_empty_rows()
            converted.append(self._convert(row))
            if self.layout.label_columns:
                label = row.cells[self.layout.margin : self.layout.start]
                self._labels.append(join_labels(label))
                if len(label) > 1:
                    self._label_parts.append(label)
            self._lines = [self._lines[1], row.line]
        self._store(converted)

    def finish(self, sample: Sequence[Record]) -> Contents:
        layout, hints = self.layout, self.hints
        values = self._values
        values.resize((self._count, self.width), refcheck=False)
        if layout.promised_rows not in (None, len(values)):
            raise FormatError(
                f"the line above line {layout.rows[0].line} promises {layout.promised_rows} rows, "
                f"but there are {len(values)}; the file is cut short, or that line lacks values"
            )
        rows = self._row_labels() if self.layout.label_columns else None
        columns = layout.header and layout.header[layout.label_columns :][: self.width]
        if columns is None:
            values = values[:, : max(self._used_width, 1)]
        elif len(columns) < self.width:
            raise FormatError(
                f"the header has {len(columns)} names for {self.width} columns of values; pass "
                f"{option('first_line', layout.rows[0].line)} to leave it out"
            )
        self._refuse_totals(values)
        width = values.shape[1]
        above = [row.line for row in sample if row.line < layout.rows[0].line and any(row.cells)]
        below_line = max(above, default=0)
        if has_counting_header(layout, values.shape, hints):
            below_line = layout.rows[0].line
            columns, values, rows = _spell(values[0]), values[1:], rows and rows[1:]
        elif has_counting_labels(layout, values.shape, hints):
            rows, values, columns = _spell(values[:, 0]), values[:, 1:], columns and columns[1:]
        if values.shape[1] == 1 and len(values) > 1:
            values = values[:, 0]
        return Contents(
            np.ascontiguousarray(values),
            None if rows is None else tuple(map(self._plain, rows)),
            None if columns is None else tuple(map(self._plain, columns)),
            delimiter=self.delimiter,
            decimal=self.decimal,
            below_line=below_line or None,
            last_column=hints.skipped_columns + layout.start + width,
            lines=range(layout.rows[0].line, self._lines[1] + 1),
        )

    def _row_labels(self) -> list[str]:
        """Labels that repeat take in the name of their group, which may stand on its first row."""
        if not self._label_parts or all_differ(self._labels):
            return self._labels
        *groups, names = zip(*self._label_parts, strict=True)
        return [*map(join_labels, zip(*map(carry_on, groups), names, strict=True))]

    def _plain(self, label: str) -> str:
        """A worksheet's cells have types, so only an empty label needs a guard there."""
        return unguard(label) if self.delimiter or not label.strip("'") else str(label)

    def _take_empty_rows(self) -> list[list[float | complex]]:
        """Rows of bare separators are zeros only when values follow them."""
        count, self._empty_rows = self._empty_rows, 0
        require_memory(16 * count * self.width, f"{count} empty rows")
        return [[0.0] * self.width] * count

    def _store(self, values: NDArray[Any] | list[list[float | complex]]) -> None:
        if not len(values):
            return
        block, stop = np.asarray(values), self._count + len(values)
        dtype = np.promote_types(block.dtype, self._values.dtype)
        if stop > len(self._values) or dtype != self._values.dtype:
            shape = (max(stop, self.expected_rows, self._count * 3 // 2), self.width)
            require_array(shape, dtype.itemsize)
            stored, self._values = self._values[: self._count], np.empty(shape, dtype)
            self._values[: self._count] = stored
        self._values[self._count : stop] = block
        self._count = stop

    def _convert(self, row: Record) -> list[float | complex]:
        layout, cells = self.layout, row.cells
        if layout.has_remarks and all(map(is_remark, filter(None, cells[layout.stop :]))):
            cells = cells[: layout.stop]
        filled = filled_width(cells)
        if self.delimiter is None:
            cells = cells + [""] * (layout.stop - len(cells))
        if len(cells) < layout.stop or filled > layout.stop or any(cells[: layout.margin]):
            raise self._ragged(row)
        self._used_width = max(self._used_width, filled - layout.start)
        decimal = self.decimal or "."
        values = []
        for column in range(layout.start, layout.stop):
            value = parse_number(cells[column], decimal) if cells[column] else None
            if value is None and (cells[column] or not self.hints.empty_as_zero):
                if self._is_needed(column):
                    raise self._bad_cell(Record(row.line, cells), column)
                value = math.nan
            values.append(0.0 if value is None else value)
        return values

    def _is_needed(self, column: int) -> bool:
        layout, needs = self.layout, self.hints.needs
        names = (layout.header or [])[column - layout.margin :]
        return not (needs and names) or needs(column - layout.start, self._plain(names[0]))

    def _ragged(self, row: Record) -> FormatError:
        layout = self.layout
        cells = row.cells[: filled_width(row.cells)]
        count = len(cells) - (0 if any(cells[: layout.margin]) else layout.margin)
        message = (
            f"line {row.line} has {count} cell{'s' * (count != 1)} where line "
            f"{layout.widest_line} has {layout.stop - layout.margin}"
        )
        if words := [cell for cell in cells[layout.start :] if cell and not is_number(cell)]:
            message += f", and {quote(words[0])} is not a number"
        advice = "check that the file is whole and no value is missing"
        if more := self._advice_on_row(row):
            advice += f"; {more}"
        if self.delimiter == " " and self.layout.label_columns:
            advice += "; a label that has spaces needs double quotes"
        if self.delimiter == "," and not words:
            advice += f"; if its commas are decimal marks, pass {option('decimal', ',')}"
            advice += f", or if they group thousands, {option('delimiter', 'space')}"
        return FormatError(f"{message}; {advice}")

    def _bad_cell(self, row: Record, column: int) -> FormatError:
        layout, cell = self.layout, row.cells[column]
        number = self.hints.skipped_columns + column + 1
        place = f"line {row.line}, column {number}"
        if self.delimiter is None:
            from openpyxl.utils import get_column_letter

            place = f"cell {get_column_letter(number)}{row.line}"
        if layout.header and (name := layout.header[column - layout.margin :][:1]):
            place += f" ({quote(name[0])})"
        if is_number(cell):
            other = "," if self.decimal != "," else "."
            return FormatError(
                f"{place}: {quote(cell)} does not have the decimal mark '{self.decimal or '.'}' of "
                f"the other numbers; correct it, or pass {option('decimal', other)}"
            )
        remedies = [
            "correct it" if cell else f"fill it in, or pass {option('empty_as_zero', True)}"
        ]
        if not cell and self.delimiter == "\t":
            remedies.append(f"if tabs only align the columns, pass {option('delimiter', 'space')}")
        is_word = classify(cell) is Kind.WORD
        if re.fullmatch(r"\(.*\d\)|.*\d-", cell):
            remedies.append("a negative number needs its minus sign in front")
        follows_code = column == layout.start + 1 and row.line == layout.rows[0].line
        has_no_number = not any(
            is_number(c) for _, r in layout.rows for c in r[column : column + 1]
        )
        may_be_label = column == layout.start and (is_word or (cell and has_no_number))
        if may_be_label or (is_word and follows_code and self.width > 2):
            labels = option("label_columns", column - layout.margin + 1)
            remedies.append(f"if this column holds labels, pass {labels}")
        # One bad cell among good ones is just that, unless it is in a first row that may be names.
        bad = sum(not is_number(other) for other in row.cells[layout.start : layout.stop])
        doubtful = bad > 1 or self.width == 1 or layout.header is None
        if doubtful and (advice := self._advice_on_row(row)):
            remedies.append(advice)
        problem = f": {quote(cell)} is not a plain number" if cell else " is empty"
        return FormatError(f"{place}{problem}; {'; '.join(remedies)}")

    def _advice_on_row(self, row: Record) -> str | None:
        """How to leave out a row that may be a header, a title or a footnote."""
        if row.line == self.layout.rows[0].line:
            skip = option("first_line", row.line + 1)
            if self.layout.header is None:
                return f"if the line is a header, pass {option('header', True)}, or a title, {skip}"
            return f"if the values start below it, pass {skip}"
        if classify(next(filter(None, row.cells), "")) is Kind.WORD:
            return f"if the table ends above it, pass {option('last_line', self._lines[1])}"
        return None

    def _refuse_totals(self, values: NDArray[Any]) -> None:
        if self.hints.needs:
            values = values[:, np.isfinite(values).all(axis=0)]
        if not self.hints.last_line and self._labels and is_total(self._labels[-1], values):
            above, last = self._lines
            raise FormatError(
                f"line {last}, {quote(self._labels[-1])}, adds up the rows above it; pass "
                f"{option('last_line', above)} to leave it out, or "
                f"{option('last_line', last)} to keep it"
            )


def is_total(label: str, rows: NDArray[Any]) -> bool:
    """Whether the last row, which has this label, adds up the others."""
    if len(rows) < 3 or not _TOTAL.search(label):
        return False
    with np.errstate(all="ignore"):
        return np.allclose(rows[:-1].sum(0), rows[-1], rtol=0.01, atol=0)


def _spell(counts: NDArray[Any]) -> list[str]:
    return [f"{count:.15g}" if count % 1 else f"{count:.0f}" for count in counts.real]
