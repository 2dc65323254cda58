"""Lines that hold only real numbers, which NumPy converts many at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.messages import quote
from gausskit.formats.source import Source
from gausskit.formats.table import FormatError
from gausskit.formats.tables.numerals import parse_number
from gausskit.formats.tables.splitting import is_comment, numbered_lines


def parse_block(
    text: str, width: int, delimiter: str = " ", decimal: str = "."
) -> NDArray[np.float64] | None:
    """A row of `width` values for each line, or None if the text is anything else."""
    if not text.isascii() or delimiter in f"dD{decimal}" or (decimal == "," and "." in text):
        return None
    text = text.replace(decimal, ".").replace("D", "e").replace("d", "e")
    lines = [line.removesuffix(delimiter) for line in text.split("\n")[:-1]]
    if not any(map(str.strip, lines)):
        return None
    try:
        values = np.loadtxt(lines, delimiter=delimiter.strip(" ") or None, comments=None, ndmin=2)
    except ValueError:
        return None
    return values if values.shape == (len(lines), width) else None


def read_numbers(
    source: Source, first: int, width: int | None, last: int | None = None
) -> Iterator[NDArray[np.float64]]:
    """Yield the numbers from line `first` on, as Matrix Market and Rodinia files hold them.

    With a `width` each line must have that many and becomes a row. Without, they form one column.
    """
    for start, text in source.blocks(first, last):
        values = parse_block(text if width else "\n".join(text.split()) + "\n", width or 1)
        if values is None:
            lines = (line for line in numbered_lines(start, text) if not is_comment(line[1]))
            values = np.array([value for line in lines for value in _convert(*line, width)])
        yield values.reshape(-1, width or 1)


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
