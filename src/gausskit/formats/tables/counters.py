"""Tell labels that are numbers, with nothing in the corner to mark them, from values.

pandas writes a header of 0, 1, 2 with ``index=False`` and such a first column with
``header=False``, and a named index of years or codes fills the corner. All look like values, so
this waits until the table's shape is known.
"""

import re
import warnings
from dataclasses import dataclass
from itertools import chain

from gausskit.formats.messages import ask, option
from gausskit.formats.table import Hints
from gausskit.formats.tables.layout import TableLayout, all_differ, counts_from
from gausskit.formats.tables.numerals import Quoted, is_integer

_INDEX_NAME = re.compile(r"unnamed: 0|index|id|row|#|no\.?|nr\.?", re.IGNORECASE)
_DATE_NAME = re.compile(r"(date|datum|fecha|date.?time|time.?stamp)\b", re.IGNORECASE)
# A spreadsheet's serial number, the digits run together, or seconds since 1970.
_DATE_NUMBER = re.compile(r"\d{5,}([.,]\d*)?")
_YEARS = range(1800, 2200)
# So many fractions beside a row of whole numbers are not a coincidence.
_MANY_FRACTIONS = 12


def has_counting_header(layout: TableLayout, shape: tuple[int, ...], hints: Hints) -> bool:
    """Whether the first row that was read as values is a header."""
    if layout.header is not None or hints.header is not None or shape[0] < 2:
        return False
    first, *rest = (row.cells[layout.start : layout.stop] for row in layout.rows)
    edge = _Edge(first, rest, shape, (shape[0] - 1, shape[1]), hints)
    years = len(first) > 1 and is_integer(first[0]) and int(first[0]) in _YEARS
    # 1, 2, 3 is too common a row of values to doubt, unless fractions below it make a square.
    numbered = shape[0] - 1 == shape[1] > 2 and edge.beside_fractions
    counts = counts_from(first, int(first[0]) if years else int(numbered and first[0] == "1"))
    verdict = edge.are_labels(shape[1]) if counts else edge.are_codes(layout.label_columns > 0)
    if hints.doubt_counts and counts and (shape[1] == 2 or first[0] == "1"):
        verdict = None  # Any number of observations fits, and a curve may well start at (0, 1).
    doubt = f"line {layout.rows[0].line}, which starts {edge}, may be a header or values"
    is_settled = verdict or (hints.fits and hints.fits(*shape))
    if hints.doubt_zero and first == ["0"] and ["0"] not in rest and not is_settled:
        if edge.beside_fractions:
            verdict = None
        else:  # This is also how anybody would type a rod whose end is at 0.
            advice = f"it was read as values; pass {option('header', True)} if pandas wrote it"
            warnings.warn(f"{doubt}; {advice}", stacklevel=1)
    if verdict is None:
        raise ask(doubt, "header", True, False)
    return verdict


def has_counting_labels(layout: TableLayout, shape: tuple[int, ...], hints: Hints) -> bool:
    """Whether the first column that was read as values holds the rows' labels."""
    if hints.label_columns is not None or shape[1] < 2:
        return False
    rows = [row.cells for row in layout.rows if any(row.cells)]
    first = [row[layout.start] for row in rows]
    rest = [row[layout.start + 1 : layout.stop] for row in rows]
    edge = _Edge(first, rest, shape, (shape[0], shape[1] - 1), hints)
    verdict, depth = edge.are_codes(layout.header is not None), layout.label_columns
    doubt = f"the first column, which starts {edge}, may be labels"
    if depth:
        # "DE, 1" and "Sector 1" are labels whose second part passes for a value.
        names = [tuple(row[: layout.start]) for row in rows]
        tells_apart = not all_differ(names) and all_differ([*zip(names, first, strict=True)])
        if tells_apart and shape[0] != shape[1] and all(map(is_integer, first)):
            verdict = None
        doubt = f"the column after the labels, which starts {edge}, may be part of them"
    elif layout.header and _INDEX_NAME.fullmatch(layout.header[0]):
        return all(map(is_integer, first))
    elif (
        layout.header
        and _DATE_NAME.match(layout.header[0])
        and all(map(_DATE_NUMBER.fullmatch, first))
        # Callers of `load` count on every column of numbers.
        and (hints.fits(*edge.rest) if hints.fits else hints.needs or hints.doubt_counts)
    ):
        return True
    elif counts_from(first, 1) and {*map(type, first)} == {Quoted} - {*map(type, chain(*rest))}:
        return True  # as R writes them
    elif len(first) > 1 and counts_from(first, 0):
        verdict = edge.are_labels(shape[0])
        if verdict and hints.doubt_counts:
            verdict = None
    if verdict is None:
        doubt = f"from line {layout.rows[0].line} {doubt} or values"
        raise ask(doubt, "label_columns", depth + 1, depth)
    return verdict


@dataclass
class _Edge:
    """The start of a first row or column. Its verdicts are None where nobody could tell."""

    cells: list[str]
    others: list[list[str]]
    shape: tuple[int, ...]
    rest: tuple[int, int]  # the table's shape without it
    hints: Hints

    def __str__(self) -> str:
        return ", ".join(self.cells[:3])

    @property
    def beside_fractions(self) -> bool:
        return not any(map(is_integer, chain(*self.others)))

    def are_codes(self, is_named: bool) -> bool | None:
        """Doubt takes two signs of three: a word at the head, counting up, and fractions beside."""
        cells, fits = self.cells, self.hints.fits or int.__eq__
        if len(cells) < 2 or not all_differ(cells) or not all(map(is_integer, cells)):
            return False
        signs = is_named + counts_from(cells, int(cells[0])) + self.beside_fractions
        is_forced = self.hints.fits is not None and not fits(*self.shape)
        return None if signs > 1 and fits(*self.rest) and (len(cells) > 2 or is_forced) else False

    def are_labels(self, count: int) -> bool | None:
        """Whether `count` cells that count up are to be cut off."""
        fits, fractions = self.hints.fits, self.beside_fractions
        if fits and fits(*self.shape):
            if not fits(*self.rest) or not (fractions or count > 2):
                return False
            # Right-hand sides fit with any number of columns.
            return True if fractions and count > 2 else None
        square, leaves_square = int.__eq__(*self.shape), int.__eq__(*self.rest)
        if fractions and fits and fits(*self.rest):
            return True
        if count < 2:
            return False
        if fractions and (leaves_square or sum(map(len, self.others)) >= _MANY_FRACTIONS):
            return True
        return None if leaves_square or (count > 2 and (fractions or not square)) else False
