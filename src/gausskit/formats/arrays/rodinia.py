"""The systems of the Rodinia benchmark: n, then A by rows, then b, then perhaps the solution x."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.memory import require_array
from gausskit.formats.messages import choose, option
from gausskit.formats.source import Source, open_source
from gausskit.formats.table import Contents, FormatError
from gausskit.formats.tables.layout import filled_width
from gausskit.formats.tables.numerals import is_integer, is_number
from gausskit.formats.tables.plain import read_numbers
from gausskit.formats.tables.text import Sample

Floats = NDArray[np.float64]


def recognise(sample: Sample, name: str | None) -> bool:
    """Whether a file starts with a size alone, over a row of numbers that is not ``[A | b]``.

    With one number to a line it is a vector, unless an array is asked for by `name`.
    """
    rows = sample.rows if sample.split.delimiter in " \t" else []
    if len(rows) < 2 or filled_width(rows[0].cells) != 1 or not is_integer(rows[0].cells[0]):
        return False
    size, width = int(rows[0].cells[0]), filled_width(rows[1].cells)
    is_table = not width or (width in (1, size + 1) and name is None)
    return size > 1 and not is_table and is_number(rows[1].cells[0])


def read(source: Source, first: int, last: int | None) -> Contents:
    arrays = _read_arrays(source, first, last)
    shapes = {name: array.shape for name, array in arrays.items()}
    name = choose(source.shown, source.name or "A", shapes)
    return _as_system(arrays) if name == "A" else Contents(arrays[name])


def from_column(values: NDArray[Any]) -> Contents | None:
    """The system in a column of numbers, if the first is the size that the others call for."""
    size = int(values[0]) if values[0] in range(2, math.isqrt(len(values)) + 1) else 0
    if not size or len(values) - 1 not in (size * size, size * (size + 1), size * (size + 2)):
        return None
    return _as_system(_split(values[1:], size))


def _as_system(arrays: dict[str, Floats]) -> Contents:
    return Contents(arrays["A"], right_side=arrays.get("b"), solution=arrays.get("x"))


def read_system(path: str | os.PathLike[str]) -> tuple[Floats, Floats, Floats | None]:
    """A, b and the stated solution, from a file known to be in this format however it is spaced."""
    with open_source(path) as source:
        arrays = _read_arrays(source, 1, None)
        if "b" not in arrays:
            raise FormatError("it ends after A; add the right-hand side b")
        return arrays["A"], arrays["b"], arrays.get("x")


def _read_arrays(source: Source, first: int, last: int | None) -> dict[str, Floats]:
    size, count, numbers = 0, 0, np.empty(0)
    for values in map(np.ravel, read_numbers(source, first, None, last)):
        if not size and len(values):
            if not (1 <= values[0] < 2**53 and values[0].is_integer()):
                raise FormatError(f"it must start with the size n, not with {values[0]:g}")
            size, values = int(values[0]), values[1:]
            require_array((size, size), 8)
            numbers = np.empty(size * (size + 2))
        if count + len(values) <= len(numbers):
            numbers[count : count + len(values)] = values
        count += len(values)
    if not size:
        raise FormatError("it holds no numbers")
    vectors, remainder = divmod(count - size * size, size)
    if remainder or not 0 <= vectors <= 2:
        raise FormatError(
            f"line {first} gives the size {size}, which calls for {size * size} numbers of A, "
            f"{size} of b and perhaps {size} of x, but {count} follow; check that the file is "
            f"whole, or pass {option('first_line', first + 1)} if that line is a title"
        )
    return _split(numbers[:count], size)


def _split(numbers: Floats, size: int) -> dict[str, Floats]:
    rows = numbers.reshape(-1, size)
    return {"A": rows[:size], **dict(zip("bx", rows[size:], strict=False))}
