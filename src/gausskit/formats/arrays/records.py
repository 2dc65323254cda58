"""Lines that hold only real numbers, as in Matrix Market and Rodinia files."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.messages import quote
from gausskit.formats.source import Source
from gausskit.formats.table import FormatError
from gausskit.formats.tables.bulk import parse_block
from gausskit.formats.tables.numerals import parse_number
from gausskit.formats.tables.splitting import is_comment, numbered_lines


def read_records(
    source: Source, first: int, width: int | None, last: int | None = None
) -> Iterator[NDArray[np.float64]]:
    """Yield the numbers from line `first` on, many lines at a time.

    With a `width` each line must have that many and becomes a row. Without, they form one column.
    """
    for number, text in source.blocks(first, last):
        values = parse_block(text if width else "\n".join(text.split()) + "\n", width or 1)
        if values is None:
            numbers = [
                value
                for line_number, line in numbered_lines(number, text)
                if not is_comment(line)
                for value in _convert(line_number, line, width)
            ]
            values = np.array(numbers).reshape(-1, width or 1)
        yield values


def _convert(number: int, line: str, width: int | None) -> Iterator[float]:
    words = line.split()
    if width is not None and len(words) != width:
        raise FormatError(
            f"line {number} has {len(words)} fields where the header calls for {width}; "
            "check that the file is whole and its header right"
        )
    for word in words:
        value = None if "," in word else parse_number(word)
        if not isinstance(value, float):
            raise FormatError(f"line {number}: {quote(word)} is not a real number; correct it")
        yield value
