"""Read the matrices, linear systems and fields that the commands work on, and say what was read."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.arrays import rodinia
from gausskit.formats.messages import option, quote, spell_shape
from gausskit.formats.reading import read_source
from gausskit.formats.source import Source, open_source, spell_path, split_name
from gausskit.formats.table import Contents, FormatError, Hints, Labels, Table
from gausskit.formats.tables.builder import is_total
from gausskit.labels import row_order

_LOG = logging.getLogger("gausskit.formats")
_Read = TypeVar("_Read")


class Equations(NamedTuple):
    a: Table
    b: Table  # a vector or with as many axes as a matrix, and with its rows in A's order
    solution: NDArray[Any] | None = None  # as the file states it


def read_square(path: str, hints: Hints) -> Table:
    """A square matrix, or a stack of them. A .npy file is mapped, not read."""
    with open_source(path) as source:
        return _announce(path, _read_square(source, hints)).table


def read_field(path: str | os.PathLike[str], hints: Hints, shape: Sequence[int] | None) -> Table:
    """A value for each cell of a grid, whose `shape` settles doubts if it is known."""
    hints = replace(hints, doubt_zero=True, doubt_commas=shape is None or len(shape) == 1)
    if shape is not None:
        hints = replace(hints, fits=lambda *found: found == (*shape, 1)[:2])
    with open_source(path) as source:
        return _announce(os.fspath(path), read_source(source, hints)).table


def read_system(
    a_path: str, b_path: str | None, hints: Hints, *, transposed: bool = False, square: bool = True
) -> Equations:
    """With `transposed` the equations are A's columns, and a stated solution does not apply."""
    if b_path is None:
        with open_source(a_path) as source:
            system = (_read_single_file if square else _read_observations)(source, hints)
        if not transposed:
            return system
        return Equations(
            system.a, _in_order(system.a.columns, system.b._replace(rows=system.a.rows))
        )
    if split_name(a_path)[0] == split_name(b_path)[0] == "-":
        raise FormatError("standard input can supply A or B, but not both; pipe in [A | b] instead")
    # Options are given once for both files, so those that do not suit one are for the other.
    plain = Hints(empty_as_zero=hints.empty_as_zero, output=hints.output)
    attempts = list(dict.fromkeys([hints, replace(plain, decimal=hints.decimal), plain]))
    with open_source(a_path) as source:
        used, a = _first_success(
            attempts, partial(_read_square if square else _read_rectangle, source)
        )
    with open_source(b_path) as source:
        b_attempts = attempts if used is hints else [hints]
        b_used, b = _first_success(b_attempts, partial(_read_right_side, source, a))
    if used is not b_used:
        _LOG.info(
            "the reading options suit only %s", spell_path(a_path if used is hints else b_path)
        )
    table, right = _announce(a_path, a).table, _announce(b_path, b).table
    return Equations(table, _in_order(table.columns if transposed else table.rows, right))


def holds_several(path: str, hints: Hints) -> bool:
    """Whether a file may have more than the one array that it gives without a name."""
    with suppress(FormatError), open_source(path) as source:
        return read_source(source, hints).right_side is not None
    return True


def _in_order(equations: Labels, b: Table) -> Table:
    order = row_order(equations, b.rows)
    return Table(b.values[order], equations, b.columns) if order else b


def _announce(path: str, contents: Contents) -> Contents:
    """Say what was set aside, so that a spoilt value which passed for a name is noticed."""
    notes = [f"below line {contents.below_line}"] if contents.below_line else []
    for kind, names in (("column", contents.columns), ("row", contents.rows)):
        if names:
            shown = ", ".join([*map(quote, names[:3]), *["..."] * (len(names) > 3)])
            notes.append(f"{kind} label{'s' * (len(names) > 1)} {shown}")
    if notes:
        shape = spell_shape(contents.values.shape)
        _LOG.info("read %s as %s values: %s", spell_path(path), shape, "; ".join(notes))
    return contents


def _first_success(attempts: list[Hints], read: Callable[[Hints], _Read]) -> tuple[Hints, _Read]:
    try:
        return attempts[0], read(attempts[0])
    except FormatError:
        for hints in attempts[1:]:
            with suppress(FormatError):
                return hints, read(hints)
        raise


def _read_square(source: Source, hints: Hints) -> Contents:
    return _require_square(_read_matrix(source, replace(hints, fits=int.__eq__)))


def _read_rectangle(source: Source, hints: Hints) -> Contents:
    contents = read_source(source, replace(hints, mmap=True, doubt_counts=True))
    shape = contents.values.shape
    if contents.from_matlab and len(shape) > 2:
        raise _matlab_stack(shape)
    return replace(contents, values=contents.values.reshape(-1, 1)) if len(shape) < 2 else contents


def _matlab_stack(shape: tuple[int, ...]) -> FormatError:
    return FormatError(
        f"a {spell_shape(shape)} array from MATLAB counts its matrices on the last "
        "axis, but a stack counts them on the first; move that axis and save it as .npy"
    )


def _read_matrix(source: Source, hints: Hints) -> Contents:
    contents = read_source(source, replace(hints, mmap=True))
    shape = contents.values.shape
    if contents.from_matlab and len(shape) > 2 and shape[0] == shape[1]:
        raise _matlab_stack(shape)
    if contents.values.size == 1 and len(shape) < 2:
        return replace(contents, values=contents.values.reshape(1, 1))
    is_column = len(shape) == 1 and contents.delimiter and not (contents.rows or contents.columns)
    if is_column and (system := rodinia.from_column(contents.values)):
        _LOG.info("reading %s as the size, and then the matrix by rows", spell_path(source.shown))
        return system
    return contents


def _require_square(contents: Contents) -> Contents:
    shape = contents.values.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        advice = "check that the file is whole"
        if len(shape) == 2 and shape[0] == shape[1] + 1 and contents.columns is None:
            advice = f"if its first row is a header, pass {option('header', True)}"
        elif len(shape) == 2 and shape[0] + 1 == shape[1] and contents.rows is None:
            advice = f"if its first column holds labels, pass {option('label_columns', 1)}"
        elif len(shape) == 2 and shape[0] < shape[1] and contents.last_column:
            last = option("last_column", contents.last_column - shape[1] + shape[0])
            advice = f"if it is the first block of a wider table, pass {last}"
        if len(shape) > 1:
            advice += ". For least squares, use `gausskit lstsq`"
        what = f"a vector of {shape[0]}" if len(shape) == 1 else spell_shape(shape)
        raise FormatError(f"the matrix must be square, but it is {what}; {advice}")
    return contents


def _read_single_file(source: Source, hints: Hints) -> Equations:
    contents = _read_matrix(source, replace(hints, fits=lambda rows, columns: columns == rows + 1))
    values = contents.values
    if contents.right_side is not None:
        _require_square(contents)
        right = _as_right_side(Contents(contents.right_side), values.shape)
        return Equations(Table(values), right.table, contents.solution)
    if values.ndim < 2 or values.shape[-1] <= values.shape[-2]:
        _require_square(contents)
    return _split(source, contents, hints, values.shape[-2])


def _read_observations(source: Source, hints: Hints) -> Equations:
    contents = _read_rectangle(source, hints)
    shape = contents.values.shape
    if contents.right_side is not None:
        return Equations(contents.table, _as_right_side(Contents(contents.right_side), shape).table)
    return _split(source, contents, hints, max(shape[-1] - 1, 1))


def _split(source: Source, contents: Contents, hints: Hints, n: int) -> Equations:
    """[A | B], where A has n columns."""
    values, names, k = contents.values, contents.columns, contents.values.shape[-1] - n
    if k < 1:
        raise FormatError(
            f"it is {spell_shape(values.shape)}, so it has no right-hand side; name the file that "
            "holds b after it, or add b as a last column"
        )
    if names and contents.last_column and not hints.last_column and is_total(names[-1], values.T):
        raise FormatError(
            f"its last column, {quote(names[-1])}, adds up the others, so it may be no right-hand "
            f"side; pass {option('last_column', contents.last_column)} if it is one, or else "
            f"{option('last_column', contents.last_column - 1)} to leave it out"
        )
    _announce(source.shown, contents)
    last = f"{k} columns" if k > 1 else "column"
    _LOG.info("reading %s as [A | b], with b in its last %s", spell_path(source.shown), last)
    b = values[..., n] if values.ndim == 2 and k == 1 else values[..., n:]
    a = Table(values[..., :n], contents.rows, names and names[:n])
    return Equations(a, Table(b, None, names and names[n:]))


def _read_right_side(source: Source, a: Contents, hints: Hints) -> Contents:
    """One column of decimal commas has no semicolon to give it away, so A's spelling is asked."""
    n = a.values.shape[-2]
    hints = replace(
        hints,
        mmap=True,
        fits=lambda rows, columns: rows == n or (rows, columns) == (1, n),
        doubt_commas=a.decimal != "." and a.delimiter != ",",
    )
    european = None
    may_be_european = a.decimal == "," or (a.decimal is None and a.delimiter == ";")
    if may_be_european and hints.decimal is None:
        with suppress(FormatError):
            contents = read_source(source, replace(hints, decimal=","))
            european = _as_right_side(contents, a.values.shape)
    try:
        b = _as_right_side(read_source(source, hints), a.values.shape)
    except FormatError:
        if european is None:
            raise
        return european
    if european is not None and european.values.shape != b.values.shape:
        return european
    if european is not None and not np.array_equal(european.values, b.values, equal_nan=True):
        raise FormatError(
            "A has decimal commas or semicolons, so the points here may group thousands; pass "
            f"{option('decimal', ',')} if they do, or else {option('decimal', '.')}"
        )
    return b


def _as_right_side(contents: Contents, a_shape: tuple[int, ...]) -> Contents:
    *batch, n, _ = a_shape
    b = replace(contents, values=np.atleast_1d(contents.values))
    shape = b.values.shape
    if shape == (1, n) and n != 1:
        return replace(b, values=b.values[0], rows=b.columns, columns=b.rows)
    if batch and shape == (*batch, n):
        if shape[-2] == n and n > 1:
            raise FormatError(
                f"with {spell_shape(a_shape)} matrices, {spell_shape(shape)} may be a "
                f"vector for each or one matrix for all; save it as {spell_shape((*shape, 1))} or "
                f"{spell_shape((1, *shape))}"
            )
        return Contents(b.values[..., np.newaxis])
    if shape[-2:][0] != n:
        advice = "transpose it" if shape[-1] == n else "check that they belong together"
        if shape[0] == n + 1 and b.delimiter and not b.columns:
            advice += f", or if its first row is a header, pass {option('header', True)}"
        raise FormatError(
            f"the right-hand side has {shape[-2:][0]} rows, but the matrix has {n}; {advice}"
        )
    return b
