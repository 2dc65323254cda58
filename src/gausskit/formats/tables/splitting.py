"""Cut text into lines and lines into cells, and find out what separates the cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gausskit.formats.source import LINES_IN_A_CELL
from gausskit.formats.tables.numerals import (
    SPREADSHEET_ERROR,
    Kind,
    Quoted,
    classify,
    is_integer,
    is_number,
)


class Record(NamedTuple):
    line: int
    cells: list[str]


_COMMENT = re.compile(rf"\s*+(?!{SPREADSHEET_ERROR})(?:#(?![,;])|[%!]|//|```|\|[ :]*---)")
_END_COMMENT = re.compile(rf"\s(?!{SPREADSHEET_ERROR})[#!]")
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t ])"(?:[^"]|"")*+$')
_CELL = r'(?: *+("(?:[^"]|"")*+") *+|([^{0}]*+)){0}'
_WORDS = re.compile(r'"((?:[^"]|"")*+)"(?![^ \t])|([^ \t]++)')
_ODD_SPACE = re.compile(r"(?<!\d)[^\S ]|[^\S ](?!\d{3}(?!\d))|[\t\f\v]")
_SPACED_COMPLEX = re.compile(r"(?<=[\d.]) ++([-+−]) ++(?=[\d.]++(?:[eE][-+]?\d++)?[ij])", re.ASCII)
_SIGN_AFTER_DIGIT = re.compile(r"(?<=[\d.])(?=[-+])")
_LAST_FIELD = re.compile(r"\.(\d*+)([EeDd][-+]\d\d)?$")
_PAIR = re.compile(r"\( *+([^\s(),]++) *+, *+([-+]?+)([^\s(),]++) *+\)")
_ONLY_PAIRS = re.compile(rf"(?: *+{_PAIR.pattern})++ *+")
_JUDGED_CHARACTERS = 600


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def numbered_lines(first: int, text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. One whose quoted cell runs on is joined to those after it."""
    lines = text.split("\n")
    taken = 0
    for index, line in enumerate(lines):
        if index < taken or not line or line.isspace():
            continue
        if line.count('"') % 2 and _OPEN_QUOTE.search(line) and not is_comment(line):
            ahead = range(index + 1, min(index + LINES_IN_A_CELL, len(lines)))
            if closing := next((at for at in ahead if lines[at].count('"') % 2), None):
                taken = closing + 1
                line = "\n".join(lines[index:taken])
        yield first + index, line


@dataclass(frozen=True)
class Splitter:
    """Cuts at a delimiter, where a space means any white space, or into fields of one width."""

    delimiter: str
    field_width: int | None = None
    pairs: bool = False  # complex numbers are (real, imaginary), as Fortran and Octave write them
    window: slice | None = None  # the cells to keep

    def __call__(self, line: str) -> list[str]:
        cells = self._all_cells(line)
        return cells[self.window] if self.window else cells

    def _all_cells(self, line: str) -> list[str]:
        if self.pairs:
            line = _PAIR.sub(lambda pair: f" ({pair[1]}{pair[2] or '+'}{pair[3]}j) ", line)
        if ("#" in line or "!" in line) and '"' not in line:
            comment = _END_COMMENT.search(line)
            cells = self._split(line[: comment.start()]) if comment else []
            if cells and is_number(cells[-1]):
                return cells
        return self._split(line)

    def _split(self, line: str) -> list[str]:
        if self.field_width and (fields := _fixed_fields(line, self.field_width)):
            return fields
        if self.delimiter == " ":
            return _split_at_spaces(line)
        if '"' not in line:
            return [*map(str.strip, line.split(self.delimiter))]
        cells = re.findall(_CELL.format(re.escape(self.delimiter)), line + self.delimiter)
        return [_unquote(quoted[1:-1]) if quoted else bare.strip() for quoted, bare in cells]


def _unquote(cell: str) -> Quoted:
    return Quoted(cell.replace('""', '"').strip())


def _split_at_spaces(line: str) -> list[str]:
    if '"' in line:
        return [bare or _unquote(quoted) for quoted, bare in _WORDS.findall(line)]
    if "i" in line or "j" in line:
        line = _SPACED_COMPLEX.sub(r"\1", line)
    # A no-break space before three digits groups thousands.
    words = line.split() if line.isascii() else _ODD_SPACE.sub(" ", line).split(" ")
    cells = []
    for word in words:
        if word not in ("", "|"):  # the bar of [A | b]
            cells += _split_touching(word) if word.count(".") > 1 else [word]
    return cells


def _split_touching(word: str) -> list[str]:
    """Part numbers that filled their fields, as in ``1.50-2.25`` and ``100.50200.25``."""
    if is_number(word):
        return [word]
    fields: list[str] = []
    for piece in _SIGN_AFTER_DIGIT.split(word):
        last = _LAST_FIELD.search(piece)
        if piece.count(".") > 1 and last and len(last[1]) < 40:
            # One format wrote them all, so each has as many decimals as the last.
            exponent = r"[EeDd][-+]\d\d" if last[2] else ""
            found = re.findall(
                rf"(?:^[-+]?\d*+|\d{{1,40}}+)\.\d{{{len(last[1])}}}{exponent}", piece
            )
            fields += found if "".join(found) == piece else [piece]
        else:
            fields.append(piece)
    return fields if all(field.count(".") == 1 and is_number(field) for field in fields) else [word]


def _fixed_fields(line: str, width: int) -> list[str] | None:
    """The line as right-aligned numbers of this width, if it is just that."""
    line = line.rstrip()
    if len(line) % width:
        return None
    fields = [line[start : start + width].lstrip() for start in range(0, len(line), width)]
    plausible = (" " not in f and is_number(f) and not re.match(r"0\d", f) for f in fields)
    return fields if all(plausible) else None


def find_splitter(lines: Sequence[str], delimiter: str | None, decimal: str | None) -> Splitter:
    """The way of cutting that makes rows of numbers of most of these lines."""
    if delimiter in (None, " ") and decimal != "," and _holds_pairs(lines):
        return Splitter(" ", pairs=True)
    if delimiter is None:
        candidates = [mark for mark in "\t;," if any(mark in line for line in lines)]
        if decimal == "," and not any('",' in line or ',"' in line for line in lines):
            candidates = [mark for mark in candidates if mark != ","]
        scores = {mark: _score(lines, mark) for mark in [*candidates, " "]}
        delimiter = max(scores, key=scores.__getitem__)
    return Splitter(delimiter, _field_width(lines) if delimiter == " " else None)


def _holds_pairs(lines: Sequence[str]) -> bool:
    """Whether there are only pairs. Among plain numbers, ``(1,200)`` is an accountant's -1200."""
    rows = [line for line in lines if not line.lstrip()[0].isalpha()]
    if rows and all(map(is_integer, rows[0].split())) and len(rows[0].split()) == 2:
        rows = rows[1:]  # the size
    return bool(rows) and all(map(_ONLY_PAIRS.fullmatch, rows))


def _score(lines: Sequence[str], delimiter: str) -> tuple[int, int, int, int]:
    splitter = Splitter(delimiter)
    whole_rows = spoilt_rows = numbers = 0
    has_spaced_number = False
    for line in lines:
        cells = splitter(line[:_JUDGED_CHARACTERS])
        if len(line) > _JUDGED_CHARACTERS:
            cells = cells[:-1]
        kinds = [classify(cell) for cell in cells]
        if Kind.NUMBER not in kinds:
            continue
        first = kinds.index(Kind.NUMBER)
        if Kind.WORD in kinds[first:] or any(_hides_numbers(cell) for cell in cells[:first]):
            spoilt_rows += 1
        else:
            whole_rows += len(cells) > 1
            numbers += kinds.count(Kind.NUMBER)
            has_spaced_number |= any(re.search(r"\d \d", cell) for cell in cells[first:])
    # Commas and spaces also occur inside numbers and labels, so they lose a tie. Between the two,
    # "1,5 200,5" is two numbers with decimal commas, not three around a 5200.
    rank = (whole_rows > 0) if delimiter in "\t;" else -has_spaced_number
    return whole_rows, spoilt_rows > 0 and not numbers, rank, numbers


def _hides_numbers(label: str) -> bool:
    """Whether a supposed label is really several numbers, cut at the wrong delimiter."""
    pieces = re.split(r"[\s;]+", label)
    return not isinstance(label, Quoted) and len(pieces) > 1 and all(map(is_number, pieces))


def _field_width(lines: Sequence[str]) -> int | None:
    """The width of fixed fields, if white space alone does not make a table of the lines."""
    lines = [line.rstrip() for line in lines if re.fullmatch(r"[-+\d.EeDd ]+", line)]
    if len({len(line) for line in lines}) != 1:
        return None
    rows = [_split_at_spaces(line) for line in lines]
    if len({len(row) for row in rows}) == 1 and all(is_number(c) for row in rows for c in row):
        return None
    for width in range(min(len(lines[0]) // 2, 40), 2, -1):
        if all(_fixed_fields(line, width) for line in lines):
            return width
    return None
