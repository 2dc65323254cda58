"""Tables in plain text: CSV and its relatives."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gausskit.formats.memory import require_memory
from gausskit.formats.messages import option, quote
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints
from gausskit.formats.tables.builder import TableBuilder
from gausskit.formats.tables.layout import TableLayout, filled_width, find_layout
from gausskit.formats.tables.numerals import Quoted, find_decimal, is_number
from gausskit.formats.tables.plain import parse_block
from gausskit.formats.tables.splitting import (
    Record,
    Splitter,
    find_splitter,
    is_comment,
    numbered_lines,
)

# The layout is judged from this much of the file: enough rows of a narrow table to get past a
# long title, and few enough of a wide one to cost nothing.
_FEWEST_LINES, _ENOUGH_CHARACTERS = 5, 10_000
_MOST_LINES, _MOST_CHARACTERS = 500, 10_000_000
_OCTAVE_NOTE = re.compile(r"# (name|type|ndims): (.*)")
# What MATLAB and Octave print above a matrix whose digits are not its values, or not its rows.
_DISPLAY_NOTE = re.compile(
    r"\s*(1\.0*e[-+]\d+ +\*|Common scale factor is .*|Columns \d+ (through|and) \d+:?)\s*"
)
# Lines that two columns of whole numbers would not have, and those that they might.
_CUT_NUMBER = re.compile(r"-?\d+,0\d+(\.\d+)?|-0,\d+|-?[1-9]\d{0,2}([.\s']\d{3})+,\d+")
_COMMA_NUMBER = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
_LEADING_LABEL = r'(?: *"([^"\n]*)"|([^"#%!/`\s{0}][^"{0}\n]*)){0}'


class Sample(NamedTuple):
    rows: list[Record]  # the first few, or all of them if `whole`
    whole: bool
    split: Splitter


def take_sample(source: Source, hints: Hints) -> Sample:
    lines, whole = _first_lines(source, hints)
    delimiter = hints.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0][1], re.IGNORECASE)):
        delimiter, lines = delimiter or declared[1], lines[1:]
    split = find_splitter([line for _, line in lines], delimiter, hints.decimal)
    rows = [Record(number, split(line)) for number, line in lines]
    if hints.window:
        _refuse_shifted_header(rows)
        rows = [Record(line, cells[hints.window]) for line, cells in rows]
    return Sample(rows, whole, replace(split, window=hints.window))


def _refuse_shifted_header(rows: list[Record]) -> None:
    """R and pandas may leave out the corner, and then the names stand over the wrong columns."""
    width = len(rows[-1].cells) if rows else 0
    top = next((at for at, row in enumerate(rows) if len(row.cells) >= width), 0)
    if top and len(rows[top - 1].cells) == width - 1 > 1:
        raise FormatError(
            f"line {rows[top - 1].line} has one cell fewer than the rows below, so its columns "
            f"cannot be counted; pass {option('first_line', rows[top].line)} to leave it out"
        )


def read(source: Source, hints: Hints, start: Sample) -> Contents:
    sample, whole, split = start
    if source.name is not None:
        raise FormatError(f"a text file has no named arrays; leave out ':{source.name}'")

    layout = find_layout(sample, hints, spaced=split.delimiter == " ", whole=whole)
    expected_rows = len(layout.rows) if whole else _estimate_rows(source, hints, layout)
    if split.delimiter == "," and not (hints.separator or hints.decimal or hints.window):
        _refuse_cut_numbers(sample, layout, hints)
    marked = layout.value_cells(_rows_with_marks(source, hints, layout, split))
    decimal = hints.decimal or find_decimal(marked, split.delimiter)
    table = TableBuilder(layout, hints, decimal, split.delimiter, expected_rows)
    for first, text in source.blocks(sample[0].line, layout.rows[0].line - 1):
        list(_rows(first, text, split, layout))  # refuses a first row that looks like a comment
    for first, text in source.blocks(layout.rows[0].line, hints.last_line):
        if not _add_plain_block(table, first, text, split):
            table.add_rows(_rows(first, text, split, layout))
    return table.finish(sample)


def _first_lines(source: Source, hints: Hints) -> tuple[list[tuple[int, str]], bool]:
    """The first lines that are not comments, and whether there are no more."""
    lines: list[tuple[int, str]] = []
    size = 0
    sizes: list[int] = []  # of the lines that end in a number
    for first, text in source.blocks(hints.first_line or 1, hints.last_line):
        if text.isspace():
            continue
        for number, line in numbered_lines(first, text):
            if is_comment(line):
                _refuse_octave(number, line, bool(lines))
                continue
            if _DISPLAY_NOTE.fullmatch(line):
                raise FormatError(
                    f"line {number}: {quote(line.strip())} shows a matrix as MATLAB or Octave "
                    "displays it, scaled or in parts; write it with save or writematrix"
                )
            enough = len(sizes) >= _FEWEST_LINES and sum(sizes) >= _ENOUGH_CHARACTERS
            if enough or len(lines) == _MOST_LINES or size > _MOST_CHARACTERS:
                return lines, False
            lines.append((number, line))
            size += len(line)
            if is_number(re.split(r'[\s,;"]', line.rstrip(' \t,;"')[-80:])[-1]):
                sizes.append(len(line))
    return lines, True


def _refuse_octave(number: int, comment: str, after_values: bool) -> None:
    """Octave's text files say in comments that their rows are not simply one matrix."""
    if note := _OCTAVE_NOTE.fullmatch(comment):
        several = note[1] == "name" and after_values
        if several or note[1] == "ndims" or re.search("sparse|diagonal|permutation|range", note[2]):
            raise FormatError(
                f"line {number}: {quote(comment)} shows an Octave file that is not one full "
                "matrix; save it with -v7"
            )


def _estimate_rows(source: Source, hints: Hints, layout: TableLayout) -> int:
    """A little more than the file's size suggests; refused at once if beyond the memory."""
    _, text = next(source.blocks(layout.rows[0].line, hints.last_line))
    size, width = source.expanded_size(), layout.stop - layout.start
    rows = size * text.count("\n") // len(text.encode(source.encoding, "replace"))
    rows = min(rows, size // width, hints.last_line or rows)
    require_memory(8 * rows * width, f"a table of about {rows} x {width} numbers")
    return rows + rows // 20


def _refuse_cut_numbers(sample: list[Record], layout: TableLayout, hints: Hints) -> None:
    """One column of ``1,05`` or ``2,000`` must not pass for two columns of integers."""
    above = [row.cells for row in sample if row.line < layout.rows[0].line]
    has_one_name = bool(above) and len(above[-1]) == 1
    if layout.stop != 2 or (layout.header and not has_one_name):
        return
    if any(isinstance(row.cells[0], Quoted) for row in layout.rows):
        return
    cells = {line: ",".join(cells) for line, cells in layout.rows if any(cells)}
    if not all(map(is_number, cells.values())):
        return
    # Two rows make a square, so a word above them may just be its title.
    doubtful = hints.doubt_commas or (has_one_name and (layout.header or len(cells) > 2))
    doubtful = doubtful and all(map(_COMMA_NUMBER.fullmatch, cells.values()))
    for line, cell in cells.items():
        if _CUT_NUMBER.fullmatch(cell) or (doubtful and len(cells) > 1):
            raise FormatError(
                f"line {line}: {quote(cell)} may be one number or two; pass "
                f"{option('delimiter', 'space')} for one or {option('delimiter', ',')} for two"
            )


def _rows_with_marks(
    source: Source, hints: Hints, layout: TableLayout, split: Splitter
) -> Iterator[Record]:
    """The rows, less the blocks that cannot say anything about the decimal mark."""
    marks = '"' if split.delimiter == "," else ".,"
    blocks = partial(source.blocks, layout.rows[0].line, hints.last_line)
    yield from layout.rows
    if split.delimiter == " " and not any("," in text for _, text in blocks()):
        return
    for first, text in blocks():
        if any(mark in text for mark in marks):
            yield from _rows(first, text, split, layout)


def _rows(first: int, text: str, split: Splitter, layout: TableLayout) -> Iterator[Record]:
    for number, line in numbered_lines(first, text):
        if not is_comment(line):
            yield Record(number, split(line))
            continue
        _refuse_octave(number, line, True)
        if layout.label_columns:
            cells = split(line)
            values = cells[layout.start : layout.stop]
            if filled_width(cells) == layout.stop and all(map(is_number, values)):
                raise FormatError(
                    f"line {number} may be a comment or a row labelled {quote(cells[0])}; "
                    "delete the line, or put its label in double quotes"
                )


def _add_plain_block(table: TableBuilder, first: int, text: str, split: Splitter) -> bool:
    """Take the fast road if the block is nothing but full rows of plain numbers."""
    if table.layout.margin or table.layout.start > 1 or split.field_width or split.window:
        return False
    text = text.rstrip("\n") + "\n"
    labels = []
    if table.layout.label_columns:
        pattern = re.compile(_LEADING_LABEL.format(re.escape(split.delimiter)))
        lines = text.split("\n")[:-1]
        for at, line in enumerate(lines):
            match = pattern.match(line)
            if not match or (split.delimiter == " " and match[2] and "\t" in match[2]):
                return False
            labels.append((match[1] or match[2] or "").strip())
            lines[at] = line[match.end() :]
        text = "\n".join(lines) + "\n"
    values = parse_block(text, table.width, split.delimiter, table.decimal or ".")
    if values is not None:
        table.add_block(values, labels, first + len(values) - 1)
    return values is not None
