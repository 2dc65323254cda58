"""Matrices in brackets, as JSON holds them and as people type and print them.

``[[1, 2], [3, 4]]``, NumPy's ``[[1. 2.] [3. 4.]]`` and ``array(...)``, Mathematica's
``{{1, 2}, {3, 4}}`` and MATLAB's ``A = [1 2; 3 4];``. Nothing is ever evaluated.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.memory import require_memory
from gausskit.formats.messages import choose, quote
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints
from gausskit.formats.tables.numerals import SPREADSHEET_ERROR, parse_number

_MOST_CHARACTERS = 1 << 25
_DEEPEST = 32
_JUDGED = 1 << 14
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*+(?://|```|[#%] ).*")
_COMMENT = re.compile(rf"{_COMMENT_LINE.pattern}|(?<![^\s;,\]])(?!{SPREADSHEET_ERROR})[#%].*")
# What may stand before an array, and after it: a name, and a call with its keywords.
_NAME = r"\s*+(?:(?P<name>[A-Za-z_]\w*+) *+=\s*+)?"
# Any other call, such as transpose, may change the values.
_CONSTRUCTOR = r"(?:(?:\w++\.)*+(?i:\w*array|\w*tensor|matrix|constant)\(\s*+)?"
_AFTER = r"""(?:(?:,\s*+\w++ *+= *+(?:\([\d, ]*+\)|[\w.:'"<>]++))*+\s*+\))?[\s;,]*+"""
_GAP = re.compile(_AFTER + _NAME + _CONSTRUCTOR)
# An interval such as [0, 10) is a label.
_START = re.compile(
    _NAME + r"(?:[\w.]++\(\s*+)?[\[{][\s\[{]*+(?![^\[\]{}()]*+\))(?:[-+−.\d(]|(?i:nan|inf|I\b))"
)
_BARE_NUMBER = re.compile(r'(?<![-+*/^=] )(?<![^\s,;"])[-+.]*+\d')
# A sign between spaces, or between the padded parts that NumPy prints, is inside a number.
_INNER_SIGN = re.compile(r"(?<=[\d.]) ++([-+]) ++|(?<=[\d.]) ++([-+])(?=\d++\.[-+\de]*+j)")
# NumPy wraps a long vector at 75 columns.
_WRAPPED = range(50, 76)


def read(source: Source, hints: Hints) -> Contents | None:
    """The array, or None if the text is not of this kind."""
    blocks = source.blocks(hints.first_line or 1, hints.last_line)
    first, text = next(blocks, (1, ""))
    is_object = re.match(r'[\s\[]*+\{\s*+"', _COMMENT_LINE.sub("", text[:_JUDGED]))
    if not (is_object or (hints.decimal != "," and _is_typed(text[:_JUDGED]))):
        return None
    for _, more in blocks:
        if len(text) > _MOST_CHARACTERS:
            break
        text += more
    if len(text) > _MOST_CHARACTERS:
        raise FormatError(
            f"a matrix in brackets is limited to {_MOST_CHARACTERS:,} characters; "
            "save it as .npy or CSV"
        )
    require_memory(40 * len(text), "its text")
    arrays = _read_object(text) if is_object else _read_typed(text, first)
    name = choose(source.shown, source.name, {key: array.shape for key, array in arrays.items()})
    if is_object:
        for cell in arrays[name].ravel():
            if not isinstance(cell, float):
                what = (
                    "rows of different lengths"
                    if isinstance(cell, list)
                    else quote(json.dumps(cell))
                )
                raise FormatError(f"{quote(name)} has {what} where numbers should be; correct it")
        return Contents(arrays[name].astype(float))
    return Contents(arrays[name])


def _is_typed(text: str) -> bool:
    """Brackets around a title or labels, as R prints them, leave numbers outside."""
    text = _COMMENT.sub("", text)
    if not _START.match(text):
        return False
    outside = " ".join(piece for _, depth, piece, _ in _pieces(text, 1) if not depth)
    return not _BARE_NUMBER.search(re.sub(r"\([\d, ]*+\)", "", outside))


def _pieces(text: str, line: int) -> Iterator[tuple[int, int, str, str]]:
    """The text between brackets, each piece with its line, its depth and the bracket after it."""
    depth = 0
    for found in re.finditer(r"([^\[\]{}]*+)(.|\Z)", text):
        yield line, depth, found[1], found[2]
        if not found[2]:
            return
        line, depth = line + found[1].count("\n"), depth + (1 if found[2] in "[{" else -1)


def _read_object(text: str) -> dict[str, NDArray[Any]]:
    """The members that look like arrays of numbers. A spoilt one counts, lest another stand in."""
    try:
        members = json.loads(_COMMENT_LINE.sub("", text), parse_int=float)
        items = members.items() if isinstance(members, dict) else ()
        lists = {key: np.array(item, object) for key, item in items if type(item) is list}
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not sound JSON ({error}); correct it") from None
    arrays = {
        key: cells
        for key, cells in lists.items()
        if cells.ndim > 1 or any(isinstance(cell, float | list) for cell in cells)
    }
    if not arrays:
        raise FormatError(
            "it is JSON with no list of numbers; save the table as CSV, or as a list of rows "
            'with pandas\' orient="values"'
        )
    return arrays


def _read_typed(text: str, first: int) -> dict[str, NDArray[Any]]:
    found: dict[str, list[Any]] = {}
    lists: list[list[Any]] = []
    name = ""
    for line, depth, piece, bracket in _pieces(_COMMENT.sub("", text), first):
        opens = bracket in ("[", "{")
        if not depth:
            gap = _GAP.fullmatch(piece)
            if not gap or (bracket and not opens):
                what = quote(piece.strip() or bracket)
                raise FormatError(f"line {line}: {what} is no part of a plain matrix; remove it")
            if opens and gap["name"] in found:
                raise FormatError(f"it gives {gap['name']} twice; leave one")
            name = gap["name"] or name
            lists = [found.setdefault(name, [])] if opens else []
        elif not bracket or depth > _DEEPEST:
            problem = f"brackets nest deeper than the limit of {_DEEPEST}"
            raise FormatError(problem if bracket else "it ends inside a bracket; it is cut short")
        elif not (opens or lists[-1]):
            lists[-1] += _read_innermost(piece, line, depth, bool(name))
        elif extra := piece.strip(" \t\n,;"):
            line += piece[: piece.index(extra)].count("\n")
            _read_row(extra, line)
            raise FormatError(f"line {line}: {quote(extra)} lies between rows; check the brackets")
        if opens:
            lists[-1].append([])
            lists.append(lists[-1][-1])
        elif depth:
            lists.pop()
    # Lists that follow one another are rows.
    return {key or "A": _array(rows if len(rows) > 1 else rows[0]) for key, rows in found.items()}


def _read_innermost(text: str, line: int, depth: int, is_named: bool) -> list[Any]:
    """A row of a nested list, or all that stands in MATLAB's one pair of brackets."""
    if depth > 1:
        if ";" in text:
            raise FormatError(f"line {line}: it is put together from blocks; write out its rows")
        return [x for at, part in enumerate(text.split("\n"), line) for x in _read_row(part, at)]
    # MATLAB's "..." continues a line, and so does the comma of a list.
    is_matlab = is_named or ";" in text
    rows: list[list[Any]] = [[]]
    for at, part in enumerate(text.split("\n"), line):
        whole = part.rstrip().removesuffix("...") if is_matlab else part
        for index, cells in enumerate(whole.split(";")):
            if index:
                rows.append([])
            rows[-1] += _read_row(cells, at)
        if not part.rstrip().endswith((",", "...")):
            rows.append([])
    rows = [row for row in rows if row]
    values = [value for row in rows for value in row]
    if len(rows) in (0, 1, len(values)):
        return values
    if not is_matlab and all(len(part) + 1 in _WRAPPED for part in text.split("\n")[:-1]):
        if len(rows[-1]) >= len(rows[0]):
            raise FormatError(
                f"from line {line} it may be a matrix or a vector that was wrapped; "
                "put semicolons between its rows, or join its lines"
            )
        return values
    return rows


def _read_row(text: str, line: int) -> list[float | complex]:
    text = _INNER_SIGN.sub(r"\1\2", text).strip().removesuffix(",").rstrip()
    text = re.sub(r"(?<=[\d.]) I\b", "I", text)  # Mathematica's 2 I
    if re.search(r"\d,\d++\s++[-+]?\d++,\d", text):
        raise FormatError(
            f"line {line}: the commas in {quote(text)} may lie inside numbers or between them; "
            "write decimal points, or put a space after each comma"
        )
    values = []
    for cell in re.split(r"\s*+,\s*+|\s++", text) if text else ():
        if (value := parse_number("+I" if cell == "I" else cell)) is None:
            if re.fullmatch(r"\.\.\.|[…⋮⋯⋱]|<<\d+>>", cell):
                raise FormatError(
                    f"line {line}: {quote(cell)} shows a matrix that was shortened for printing; "
                    "save all of it, as with numpy.save"
                )
            raise FormatError(f"line {line}: {quote(cell)} is not a plain number; correct it")
        values.append(value)
    return values


def _array(rows: list[Any]) -> NDArray[Any]:
    try:
        array = np.array(rows)
    except ValueError:
        raise FormatError("its rows differ in length; check that no value is missing") from None
    if not array.size:
        raise FormatError("it holds no numbers")
    return array
