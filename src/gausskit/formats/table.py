"""What every reader takes, returns and raises."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # The commands import this for their --help, which must not wait for NumPy.
    from numpy.typing import NDArray

Labels = tuple[str, ...] | None

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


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
    # The shapes that a command can use, which tell a header of 0, 1, 2 from a row of values.
    fits: Callable[[int, int], bool] | None = None
    # Whether lines such as "1,5" may be one column. For a right-hand side, both readings fit.
    doubt_commas: bool = False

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
        for line in (self.first_line, self.last_line):
            if line is not None and line < 1:
                raise ValueError(f"lines count from 1, so there is no line {line}")
        if self.first_line and self.last_line and self.first_line > self.last_line:
            raise ValueError(f"the first line cannot be below the last, line {self.last_line}")

    @property
    def separator(self) -> str | None:
        """The delimiter as one character, where a space stands for any run of white space."""
        return self.delimiter and DELIMITER_NAMES.get(self.delimiter, self.delimiter)


@dataclass(frozen=True)
class Contents:
    """A table, and what else its file tells a command."""

    values: NDArray[Any]
    rows: Labels = None
    columns: Labels = None
    right_side: NDArray[Any] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    from_matlab: bool = False


def option(name: str, value: object) -> str:
    """Spell a reading option for a message, as both the command and the library take it."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{flag} ({name}={value})"
    return f"--{flag} {value!r} ({name}={value!r})"


def quote(text: str) -> str:
    """Show a piece of a file in a message, shortened and with control characters escaped."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def spell_shape(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape)) or "a scalar"


def choose(path: str, name: str | None, arrays: Mapping[str, tuple[int, ...]]) -> str:
    """Return the array that ``FILE:NAME`` means, or the only one; else list them all."""
    if name is not None and name in arrays:
        return name
    if name is None and len(arrays) == 1:
        return next(iter(arrays))
    if not arrays:
        raise FormatError("it holds no array of numbers")
    listed = [f"{key} ({spell_shape(shape)})" for key, shape in arrays.items()]
    problem = "it holds several arrays" if name is None else f"it has no array of numbers {name!r}"
    raise FormatError(
        f"{problem}; pick one as in {path}:{next(iter(arrays))} from "
        + ", ".join(listed[:50] + ["..."] * (len(listed) > 50))
    )


def import_extra(module: str, purpose: str) -> Any:
    """Import a package of the ``formats`` extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} need {module}: pip install 'gausskit[formats]'") from error


@contextmanager
def damage_as_error(kind: str) -> Iterator[None]:
    """Report as one error the many that other people's readers raise on a damaged file."""
    try:
        yield
    except (FormatError, ImportError):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise FormatError(
            f"this {kind} is damaged or cut short ({cause}); save it again"
        ) from error
