"""What every reader takes, returns and raises."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # The commands import this for their --help, which must not wait for NumPy.
    from numpy.typing import NDArray

Labels = tuple[str, ...] | None

NUMERIC_KINDS = "biufc"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class FormatError(ValueError):
    """A file is damaged, ambiguous or too large, or its format cannot hold the array."""


class Table(NamedTuple):
    """An array with the labels that its file gave it.

    `rows` and `columns` are tuples of strings, or None where the file has no such labels.
    """

    values: NDArray[Any]
    rows: Labels = None
    columns: Labels = None


@dataclass(frozen=True)
class Hints:
    """What the user says about a file, where None means "work it out". See `gausskit.load`."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    label_columns: int | None = None
    first_line: int | None = None
    last_line: int | None = None
    empty_as_zero: bool = False
    mmap: bool = False
    first_column: int | None = None
    last_column: int | None = None
    # The file that a command will replace, which therefore cannot stay mapped.
    output: str | None = None
    # The shapes that a command can use, which tell a header of 0, 1, 2 from a row of values.
    fits: Callable[[int, int], bool] | None = None
    # Whether lines such as "1,5" may be one column. For a right-hand side, both readings fit.
    doubt_commas: bool = False
    # Whether a 0 above one column may be pandas' header. For a field, both readings fit.
    doubt_zero: bool = False
    # Whether a first row or column that counts may be data. For least squares, both readings fit.
    doubt_counts: bool = False
    # Whether a column of values is used, by its number and name. Bad cells in others become NaN.
    needs: Callable[[int, str], bool] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or mark.isalnum() or mark in '."+-\r\n'):
            raise ValueError(
                f"the delimiter must be 'space', 'tab' or one sign such as ';', not {mark!r}"
            )
        if self.label_columns is not None and self.label_columns < 0:
            raise ValueError(f"the number of label columns cannot be {self.label_columns}")
        lines, columns = (self.first_line, self.last_line), (self.first_column, self.last_column)
        for unit, (first, last) in (("line", lines), ("column", columns)):
            for number in (first, last):
                if number is not None and number < 1:
                    raise ValueError(f"{unit}s count from 1, so there is no {unit} {number}")
            if first and last and first > last:
                raise ValueError(f"the first {unit} cannot be after the last, {unit} {last}")

    @property
    def window(self) -> slice | None:
        """The cells of each line that belong to the table, unless they all do."""
        is_given = self.first_column or self.last_column
        return slice(self.skipped_columns, self.last_column) if is_given else None

    @property
    def skipped_columns(self) -> int:
        return (self.first_column or 1) - 1

    @property
    def separator(self) -> str | None:
        """The delimiter as one character, where a space stands for any run of white space."""
        return self.delimiter and _DELIMITER_NAMES.get(self.delimiter, self.delimiter)


@dataclass(frozen=True)
class Contents:
    """A table, and what else its file tells a command."""

    values: NDArray[Any]
    rows: Labels = None
    columns: Labels = None
    right_side: NDArray[Any] | None = None
    solution: NDArray[Any] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    from_matlab: bool = False
    below_line: int | None = None  # the last line of a title or header above the values
    last_column: int | None = None  # of the values, as the options count it
    lines: range = range(0)  # from the first row of values to the last

    @property
    def table(self) -> Table:
        return Table(self.values, self.rows, self.columns)
