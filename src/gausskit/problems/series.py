"""An input of a problem file that varies in time: a list of values, or a column of a table."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.formats.reading import read
from gausskit.formats.table import Hints
from gausskit.heat.problem.fields import HostArray
from gausskit.heat.problem.signals import Series
from gausskit.problems.section import Section, suggestion

VARYING = ("temperature", "inflow", "ambient", "fluid", "source", "power")
_KEYS = ("file", "column", "time", "times", "values", "interval", "time_scale", "scale", "held")
_UNEVEN = 0.3
# A spreadsheet's number for a day in 1927.
_LEAST_SERIAL = 10_000


def read_series(entry: Any, where: str, locate: Callable[[str], Path], hints: Hints) -> Series:
    table = Section(entry, where, _KEYS)
    table.at_most_one("file", "values")
    table.at_most_one("time", "times", "interval")
    if not isinstance(table.get("held", False), bool):
        table.refuse("held", "true or false")
    if "file" in table:
        column = _columns(table, locate(table.text("file")), hints)
        values = column("column")
    else:
        values = _listed(table, "values")
    if "interval" in table:
        times = table.number("interval") * np.arange(len(values))
    else:
        times = (
            column("time") if "file" in table and "times" not in table else _listed(table, "times")
        )
    time_scale, scale = (table.number(k) if k in table else 1.0 for k in ("time_scale", "scale"))
    try:
        return Series(times * time_scale, values * scale, held=table.get("held", False))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{where}: {error}") from None


def _listed(table: Section, key: str) -> HostArray:
    given = table.get(key)
    if not isinstance(given, list) or not all(type(x) in (int, float) for x in given):
        table.refuse(key, "a list of numbers" + ", or else file and column" * (key == "values"))
    return np.array(given, float)


def _columns(table: Section, path: Path, hints: Hints) -> Callable[[str], HostArray]:
    given = {key: table.text(key) for key in ("column", "time") if key in table or key == "column"}
    has_times = any(key in table for key in ("time", "times", "interval"))

    def needs(number: int, name: str) -> bool:
        return name.casefold() in map(str.casefold, given.values()) or not (number or has_times)

    # Times of 0, 1, 2 would be taken for the rows' labels. Dates are labels, and need an interval.
    labels = hints.label_columns if "interval" in table else 0
    hints = replace(hints, header=True, label_columns=labels, needs=needs)
    try:
        contents = read(path, hints)
    except FileNotFoundError:
        raise ValueError(f"{table.name('file')}: there is no file {path}") from None
    except ValueError as error:
        may_be_dates = "interval" not in table and "is not a plain number" in str(error)
        remedy = ". If its times are dates, give interval" * may_be_dates
        raise ValueError(f"{table.where}: {error}{remedy}") from None
    values, rows, names = contents.table
    headings = [str(name) for name in names or ()]

    def number_of(name: str) -> int:
        alike = [n for n, other in enumerate(headings) if other.casefold() == name.casefold()]
        found = [n for n in alike if headings[n] == name] or alike
        if len(found) > 1:
            raise ValueError(f"{table.where}: {path} has {len(found)} columns {name!r}; rename one")
        if not found:
            raise ValueError(
                f"{table.where}: {path} has no column {name!r}; {suggestion(name, headings)}"
            )
        return found[0]

    wanted = number_of(given["column"])
    values = values.reshape(-1, len(headings))
    if "interval" in table and wanted and not rows:
        rows = _serial_dates(values[:, 0])
    _check_dates(rows or (), f"{table.where}: in {path}")
    # Some programs put a blank line after every row, which leaves them evenly spaced.
    if "interval" in table and not rows and (len(contents.lines) - 1) % max(len(values) - 1, 1):
        warnings.warn(
            f"{table.where}: {path} has blank lines or comments among its values, which take no "
            "time; if a value is missing there, fill it in",
            stacklevel=1,
        )

    def column(key: str) -> HostArray:
        number = number_of(given[key]) if key in given else 0
        if key not in given and wanted == 0:
            raise ValueError(
                f"{table.where}: the first column of {path} holds the values, not their times; "
                "name those with time, or give the interval between the rows"
            )
        found = np.asarray(values[:, number])
        if key not in given and not headings[0] and (found == np.arange(len(found))).all():
            raise ValueError(
                f"{table.where}: the first column of {path} has no name, and only counts the rows; "
                "name the column of times with time, or give the interval between the rows"
            )
        where = f"{table.where}: in the column {headings[number]!r} of {path}"
        if (bad := np.flatnonzero(~np.isfinite(found))).size:
            raise ValueError(f"{where}, value {bad[0] + 1} is {found[bad[0]]}; correct it")
        if key not in given and (np.diff(found) <= 0).any():
            raise ValueError(
                f"{where} the times do not increase; correct them, name another with time, or "
                "give the interval between the rows"
            )
        return found

    return column


def _serial_dates(column: HostArray) -> tuple[str, ...]:
    """Under any heading, large numbers that mostly lie evenly apart are taken for dates."""
    gaps = np.diff(column.real)
    if not (gaps.size and (column.real >= _LEAST_SERIAL).all()):
        return ()
    usual = np.median(gaps)
    are_even = np.mean(np.abs(gaps - usual) < _UNEVEN * abs(usual)) > 0.5
    return tuple(f"{date:.15g}" for date in column) if are_even else ()


def _check_dates(labels: Sequence[str], where: str) -> None:
    """Warn of a gap, or of rows out of order, which an interval would pass over."""
    # 20240131 is a date before it is a number.
    for parse in (_seconds, float):
        with suppress(ValueError):
            gaps = np.diff(list(map(parse, labels)))
            usual = abs(np.median(gaps)) if gaps.size else 0
            # Months differ in length, and serial numbers are rounded.
            odd = np.flatnonzero(~(np.abs(gaps - usual) <= _UNEVEN * usual))
            break
    else:
        return
    # Dates that repeat have their hours in another column.
    if usual and odd.size:
        warnings.warn(
            f"{where}, {labels[odd[0] + 1]!r} follows {labels[odd[0]]!r}, but the rows are taken "
            "to be one interval apart; fill the gaps and sort the rows, or give a column of times",
            stacklevel=1,
        )


def _seconds(date: str) -> float:
    moment = datetime.fromisoformat(date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
