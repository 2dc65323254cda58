"""Find the title, the header and the row labels around the numbers of a table.

The rule throughout: a row or column is set aside only on evidence. Without it the cells count as
values, and one that is no number is an error that names the option to set it aside.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from gausskit.formats.messages import ask, option, quote
from gausskit.formats.table import FormatError, Hints
from gausskit.formats.tables.numerals import Kind, Quoted, classify, is_integer
from gausskit.formats.tables.splitting import Record

# Digits without a word, which are more likely numbers that ran together than a title or a date.
_FIGURES = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=.*\d)[\W\deEdDij]+")


@dataclass(frozen=True)
class TableLayout:
    """Where the values are. Columns count from the first cell of a line."""

    rows: Sequence[Record]  # the first few rows of values
    margin: int  # empty columns on the left
    start: int  # the first column of values; labels lie between the margin and this
    stop: int
    widest_line: int
    header: list[str] | None  # cells from the margin on
    promised_rows: int | None  # from a line that gives the size
    has_remarks: bool = False  # columns of words to the right of the values

    @property
    def label_columns(self) -> int:
        return self.start - self.margin

    def value_cells(self, rows: Iterable[Record]) -> Iterator[tuple[int, str]]:
        """Each cell that should be a number, with its line."""
        return ((line, cell) for line, cells in rows for cell in cells[self.start : self.stop])


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not empty."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def is_remark(cell: str) -> bool:
    return cell[0].isalpha() and classify(cell) is Kind.WORD


def counts_from(cells: Sequence[str], first: int) -> bool:
    return all(cell == str(number).zfill(len(cell)) for number, cell in enumerate(cells, first))


def all_differ(cells: Sequence[object]) -> bool:
    return len(set(cells)) == len(cells)


def join_labels(parts: Iterable[str]) -> str:
    return " ".join(filter(None, parts))


def carry_on(cells: Iterable[str]) -> list[str]:
    """Fill each gap with the cell before it, as a merged cell covers those that follow."""
    last = ""
    return [last := cell or last for cell in cells]


def find_layout(
    sample: Sequence[Record], hints: Hints, *, spaced: bool, whole: bool
) -> TableLayout:
    """Lay out a table from its first rows: all of them if `whole`, cut at spaces if `spaced`."""
    finder = _LayoutFinder(sample, hints, spaced, whole)
    if not spaced and (end := finder.start_of_remarks()):
        cut = [Record(line, cells[:end]) for line, cells in sample]
        layout = _LayoutFinder(cut, hints, spaced, whole).layout()
        if layout.header is not None:
            rows = [row for row in sample if row.line >= layout.rows[0].line]
            return replace(layout, rows=rows, has_remarks=True)
    return finder.layout()


class _LayoutFinder:
    def __init__(self, sample: Sequence[Record], hints: Hints, spaced: bool, whole: bool) -> None:
        self.sample, self.hints, self.spaced = sample, hints, spaced
        self.rows = [row for row in sample if any(row.cells)]
        self.kinds = [[*map(classify, row.cells)] for row in self.rows]
        self.lines = [row.line for row in self.rows]
        self.widths = [filled_width(row.cells) for row in self.rows]
        self.indents = [len(row.cells) - filled_width(row.cells[::-1]) for row in self.rows]
        numeric = [at for at, kinds in enumerate(self.kinds) if Kind.NUMBER in kinds]
        if not numeric:
            raise FormatError(
                f"it holds no row of numbers; line {self.lines[-1]} has "
                f"{quote(self.rows[-1].cells[self.indents[-1]])}; write the numbers plainly, or "
                "name the sign between them with --delimiter (delimiter=)"
                if self.rows
                else "it holds no numbers"
            )
        self.known_labels = hints.label_columns or self._count_code_and_name(numeric)
        clean = [at for at in numeric if Kind.WORD not in self._from_first_value(at)] or numeric
        # The fullest row is surely part of the table, and what is above is judged against it.
        self.anchor = max(clean, key=self._count_values)
        self.body = [at for at in clean if at >= self.anchor]
        self.widest = max(self.body, key=self.widths.__getitem__)
        self.stop = self.widths[self.widest]
        # An empty column may be the start of a column of zeros that is filled further down.
        may_indent = whole or not hints.empty_as_zero
        self.margin = min(self.indents[at] for at in numeric) if may_indent else 0
        self.start = self.margin + self._count_label_columns()

    def layout(self) -> TableLayout:
        headers = self._find_worded_headers()
        below_titles = (at for at in range(self.anchor) if not self._is_title(at))
        top = headers[-1] + 1 if headers else next(below_titles, self.anchor)
        names = [self._align(at) for at in headers]
        size = None if headers else self._size_line(top)
        if size is not None:
            top += 1
        elif self._is_header_of_numbers(top, names):
            if top and not names and self.hints.header is None:
                self._refuse_values_as_names(top)
            names.append(self._align(top))
            top += 1
        if len(names) > 1 and self._names_index(top):
            top += 1
        header = self._merge(names) if names and self.hints.header is not False else None

        if top == len(self.rows):
            raise FormatError(f"it holds no numbers below the header in line {self.lines[-1]}")
        rows = [row for row in self.sample if row.line >= self.lines[top]]
        if header is not None:
            if self.hints.label_columns is None and self._names_labels(header, top):
                self.start = max(self.start, self.margin + 1)
            self.stop = max(self.stop, self.margin + filled_width(header))
        elif self.hints.empty_as_zero:
            self.stop = max(self.stop, min(len(row.cells) for row in rows if any(row.cells)))
        if self.start >= self.stop:
            raise FormatError(f"line {self.lines[top]} has no values to the right of its labels")
        full = headers[-1] if headers and self.widths[self.widest] < self.stop else self.widest
        return TableLayout(rows, self.margin, self.start, self.stop, self.lines[full], header, size)

    def start_of_remarks(self) -> int | None:
        """Where columns start that have words and nothing like a number, if any do."""
        full = self.kinds[self.anchor].count(Kind.NUMBER)
        rows = [at for at, kinds in enumerate(self.kinds) if kinds.count(Kind.NUMBER) >= full]
        end = max(len(self.kinds[at]) - self.kinds[at][::-1].index(Kind.NUMBER) for at in rows)
        beyond = [cell for at in rows for cell in self.rows[at].cells[end:] if cell]
        return end if len(rows) > 1 and beyond and all(map(is_remark, beyond)) else None

    def _from_first_value(self, at: int) -> list[Kind]:
        kinds = self.kinds[at][self.indents[at] + self.known_labels :]
        return kinds[kinds.index(Kind.NUMBER) :] if Kind.NUMBER in kinds else self.kinds[at]

    def _count_code_and_name(self, numeric: list[int]) -> int:
        """2 if the rows start like ``01, Farming``, as statistical offices label them, else 0."""
        indent, width = min(self.indents[at] for at in numeric[-2:]), self.widths[numeric[-1]]
        rows = [at for at in numeric if (self.indents[at], self.widths[at]) == (indent, width)]
        starts = {at: self.kinds[at][indent + 1 : indent + 3] for at in rows}
        rows = [at for at in rows if starts[at][:1] != [Kind.EMPTY]]  # a total may have no name
        if not rows or any(starts[at] != [Kind.WORD, Kind.NUMBER] for at in rows):
            return 0
        codes, names = zip(*(self.rows[at].cells[indent : indent + 2] for at in rows), strict=True)
        # A word that repeats is a unit, and one that starts with a digit a number gone wrong.
        are_names = len(names) > 1 and all_differ(names) and all(map(is_remark, names))
        return 2 if are_names and all_differ(codes) and all(map(_may_be_code, codes)) else 0

    def _count_values(self, at: int) -> int:
        return self.kinds[at].count(Kind.NUMBER) + self.kinds[at].count(Kind.SPOILT)

    def _first_cells(self, top: int, offset: int = 0) -> list[str]:
        column = self.margin + offset
        return [row.cells[column] for row in self.rows[top:] if len(row.cells) > column]

    def _count_label_columns(self) -> int:
        if self.hints.label_columns is not None:
            return self.hints.label_columns
        if self.known_labels:
            return self.known_labels
        # A header that lacks the corner cell is shifted, and says nothing about the columns.
        rows = [self.kinds[at] for at in self.body if len(self.kinds[at]) >= self.stop]
        for column in range(self.margin, self.stop):
            kinds = {row[column] for row in rows}
            if Kind.NUMBER in kinds or Kind.WORD not in kinds:
                break
        return column - self.margin + (column > self.margin and self._lies_in_corner(column))

    def _lies_in_corner(self, column: int) -> bool:
        """Whether a column holds whole numbers, and a header leaves it and the labels unnamed."""
        corner, names = [Kind.EMPTY] * (column + 1), [Kind.WORD] * (self.stop - column - 1)
        cells = [cell for at in self.body for cell in self.rows[at].cells[column : column + 1]]
        if len(names) < 2 or not all(map(is_integer, cells)):
            return False
        above = self.kinds[: self.anchor]
        # If pandas names the label columns in a row of their own, it names the header's rows too.
        first = int(self.anchor > 0 and self.widths[self.anchor - 1] == column + 1)
        return any(kinds[first : self.stop] == corner[first:] + names for kinds in above)

    def _lacks_corner(self, at: int) -> bool:
        """Whether a row is one cell short, as R and pandas print a header."""
        cells = self.rows[at].cells
        is_short = len(cells) < len(self.rows[self.widest].cells)
        has_gaps = not all(cells[self.indents[at] : self.widths[at]])
        return is_short and self.widths[at] == self.stop - 1 and not has_gaps

    def _align(self, at: int) -> list[str]:
        cells = self.rows[at].cells[self.margin :]
        return ["", *cells] if self._lacks_corner(at) else cells

    def _find_worded_headers(self) -> list[int]:
        """The last run of rows above the anchor that have a word for each column of values."""
        above = [at for at in range(self.anchor) if self._is_worded_header(at)]
        headers = above[-1:]
        while headers and headers[0] - 1 in above and self._adjoins(headers[0] - 1):
            headers.insert(0, headers[0] - 1)
        if headers and self._is_under_groups(headers[0]):
            headers.insert(0, headers[0] - 1)
        one_column = self.stop - self.start == 1 and self.start > self.margin
        if len(headers) > 1 and one_column and self.rows[headers[-1]].cells[self.margin]:
            headers = headers[:1]  # "label, word" below a header is a row with a bad value
        for at in range(headers[0] if headers else 0):
            if self.kinds[at].count(Kind.NUMBER) > 1 and Kind.WORD not in self.kinds[at]:
                raise FormatError(
                    f"line {self.lines[at]} has numbers above the header in line "
                    f"{self.lines[headers[0]]}; pass {option('first_line', self.lines[headers[0]])}"
                    " if the table starts there"
                )
        return headers

    def _is_under_groups(self, at: int) -> bool:
        """Whether a header repeats its names below merged cells, which leave gaps in their row."""
        if not at or not self._adjoins(at - 1) or Kind.NUMBER in self.kinds[at - 1]:
            return False
        groups, names = (row.cells[self.start : self.stop] for row in self.rows[at - 1 : at + 1])
        return not self.spaced and sum(map(bool, groups)) > 1 and not all_differ(names)

    def _adjoins(self, at: int) -> bool:
        breaks = "".join(self.rows[at].cells).count("\n")
        return self.lines[at + 1] <= self.lines[at] + breaks + 1

    def _keeps_spacing(self, at: int) -> bool:
        """Python's csv module on Windows may put a blank line after every row, the header too."""
        gap, *below = (b - a for a, b in pairwise(self.lines[at:]))
        return Kind.NUMBER in self.kinds[at + 1] and gap <= min(below, default=1)

    def _is_worded_header(self, at: int) -> bool:
        kinds = self.kinds[at]
        # A long row is a header over missing values, or else a wordy title.
        is_title = self.widths[at] > self.stop and (self.spaced or not self._adjoins(at))
        if Kind.NUMBER in kinds or is_title:
            return False
        is_apart = not (self._adjoins(at) or self._keeps_spacing(at))
        if self.spaced and self.start == self.margin and is_apart:
            return False
        if self._lacks_corner(at):
            kinds = [Kind.EMPTY, *kinds]
        corner = self.start + (self.start == self.margin and self.stop > self.start + 1)
        names = kinds[corner : self.stop]
        if len(kinds) < self.stop or Kind.EMPTY in names or Kind.WORD not in names:
            return False
        return not self._lacks_corner(at) or self._heads_labelled_rows(at)

    def _heads_labelled_rows(self, at: int) -> bool:
        """Whether a row that is one cell short is a header, and not a title of as many words."""
        if self.start > self.margin or self.hints.label_columns is not None:
            return self.start > self.margin
        labels = self._first_cells(at + 1)
        if not self._adjoins(at):
            return False
        if all(isinstance(label, Quoted) for label in labels):
            return True
        if not (counts_from(labels, 0) or counts_from(labels, 1)) or len(labels) < 2:
            if self.spaced or self.widths[at] < 2:
                return False
            raise FormatError(
                f"line {self.lines[at]} has one name fewer than the rows below have cells; pass "
                f"{option('label_columns', 1)} if their first column holds labels, or "
                f"{option('label_columns', 0)} to ignore the line"
            )
        # Counting rows are R's or pandas' unless the numbers make a square with them.
        return len(labels) != self.stop - self.margin or not self.spaced

    def _is_title(self, at: int) -> bool:
        """Whether no single slip could have made this row out of a row of values."""
        cells, kinds, count = self.rows[at].cells, self.kinds[at], self._count_values(at)
        if not count:
            return not _FIGURES.fullmatch("".join(cells))
        is_cornered = self.indents[at] > self.margin and self.widths[at] == self.stop
        if kinds[self.indents[at]] is not Kind.WORD or is_cornered:
            return False
        values = self.stop - self.start
        is_narrow = self.widths[at] < self.stop and self.start == self.margin
        is_prose = self.spaced and count < min(kinds.count(Kind.WORD), values - 1)
        is_apart = not self._adjoins(at) and any(map(self._adjoins, self.body[:-1]))
        is_note = cells[self.indents[at]].endswith(":")
        return is_note or is_prose or is_narrow or (is_apart and count < values)

    def _size_line(self, at: int) -> int | None:
        """The number of rows, from a line ``m n`` or ``n`` above the table."""
        cells, below = self.rows[at].cells, self.rows[at + 1 :]
        if len(cells) > 2 or not all(map(is_integer, cells)):
            return None
        if len(cells) >= self.stop:
            # As wide as the table, it must count the rows and be the only whole numbers.
            fractions = not any(is_integer(cell) for row in below for cell in row.cells)
            if not (fractions and len(below) > 1 and cells == [str(len(below)), "2"]):
                return None
        columns = self.stop - self.start
        matches = int(cells[-1]) == columns or cells == [str(columns - 1)]
        return int(cells[0]) if matches and self.hints.header is None else None

    def _names_index(self, at: int) -> bool:
        """pandas puts the index's name on a row of its own below a stacked header."""
        return at < len(self.rows) and self.widths[at] <= self.start

    def _is_header_of_numbers(self, at: int, above: list[list[str]]) -> bool:
        """Whether the first row with numbers names the columns."""
        if self.hints.header is not None and not above:
            return self.hints.header
        cells, depth = self._align(at), max(self.start - self.margin, 1)
        corner, names = "".join(cells[:depth]), cells[depth : self.stop - self.margin]
        columns = [self._first_cells(at + 1, offset) for offset in range(depth)]
        labels = columns[-1]
        named = [*map(any, zip(*columns, strict=False))]
        if self.start > self.margin and len(named) > 2:
            named.pop()  # a total may have no label
        if not (names and labels and all(names) and all(named)):
            return False
        numbered = all(map(is_integer, names))
        if above:
            repeats_labels = len(labels) > 2 and all(map(str.__eq__, names, labels[1:]))
            is_stacked = repeats_labels and self._names_index(at + 1)
            return numbered and (is_stacked or not (corner or above[-1][0]))
        if corner:
            is_repeated = any(_same_codes(names, column) for column in columns)
            return classify(corner) is not Kind.NUMBER and is_repeated
        quoted = all(isinstance(cell, Quoted) for cell in (*names, *labels))
        if quoted and not isinstance(self.rows[-1].cells[self.widths[-1] - 1], Quoted):
            return True
        if self._lacks_corner(at) and Kind.WORD in self.kinds[at]:
            return False
        if self.start > self.margin or Kind.WORD in map(classify, (*names, *labels)):
            return True
        if counts_from(names, 0) and counts_from(labels, 0):
            return True
        inside = [cell for row in self.rows[at + 1 :] for cell in row.cells[self.margin + 1 :]]
        fractions = len(inside) > 3 and all(inside) and not any(map(is_integer, inside))
        if fractions and numbered and all(map(is_integer, labels)):
            return True
        if len(labels) < 2 or not (_rising(names) and _rising(labels)):
            return False
        if self.hints.empty_as_zero and not self._lacks_corner(at):
            doubt = f"line {self.lines[at]} may be a header or values that start with a zero"
            raise ask(doubt, "header", True, False)
        counted = counts_from(labels, 0) or (counts_from(labels, 1) and counts_from(names, 1))
        return _same_codes(names, labels) or counted or (len(names) > 1 and counts_from(names, 0))

    def _refuse_values_as_names(self, at: int) -> None:
        """Fractions below a header with a gap may be a row whose label is empty."""
        above, names = self.rows[at - 1].cells, self.rows[at].cells[self.start :]
        is_header = self._adjoins(at - 1) and len(above) == self.stop and not above[self.margin]
        if is_header and Kind.WORD not in self.kinds[at] and not any(map(is_integer, names)):
            doubt = f"line {self.lines[at]} may be a header or values without a label"
            raise ask(doubt, "header", True, False)

    def _names_labels(self, header: list[str], top: int) -> bool:
        """Whether the header shows that the first column holds labels, though they are numbers."""
        labels = self._first_cells(top)
        is_cornered = header[:1] == [""]
        return self.stop > self.margin + 1 and (is_cornered or _same_codes(header[1:], labels))

    def _merge(self, rows: list[list[str]]) -> list[str]:
        """One name for each column: not a group's name nor a unit, if another row has better."""
        if self.spaced or self.stop - self.margin == 1:
            return rows[-1]
        depth, width = self.start - self.margin, self.stop - self.margin
        top = rows[0] + [""] * (width - len(rows[0]))
        if len(rows) > 1:
            rows = [[*top[:depth], *carry_on(top[depth:width]), *top[width:]], *rows[1:]]
        for row in rows:
            if all_differ(row[depth:width]):
                return row
        return [*map(join_labels, zip(*rows, strict=False))]


def _rising(cells: Sequence[str]) -> bool:
    return all(map(is_integer, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))


def _same_codes(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the header repeats the first column, as it does in a table of sectors by sectors."""
    shared = min(len(names), len(labels))
    return (
        shared > 1
        and list(names[:shared]) == list(labels[:shared])
        and all_differ(names[:shared])
        and all(map(_may_be_code, names[:shared]))
    )


def _may_be_code(cell: str) -> bool:
    return is_integer(cell) or classify(cell) is Kind.WORD
