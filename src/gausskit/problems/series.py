"""An input of a problem file that varies in time: a list of values, or a column of a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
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
    # Times of 0, 1, 2 would be taken for the rows' labels. Dates are labels, and need an interval.
    labels = hints.label_columns if "interval" in table else 0
    try:
        values, _, names = read(path, replace(hints, header=True, label_columns=labels)).table
    except FileNotFoundError:
        raise ValueError(f"{table.name('file')}: there is no file {path}") from None
    except ValueError as error:
        remedy = "" if "interval" in table else ". If its first column has dates, give interval"
        raise ValueError(f"{table.where}: {error}{remedy}") from None
    headings = [str(name) for name in names or ()]

    def column(key: str) -> HostArray:
        if key == "time" and key not in table and len(headings) > 1:
            return np.asarray(values[:, 0])
        if key == "time" and key not in table:
            table.refuse("interval", f"the time between the rows of {path}, which has one column")
        if (name := table.text(key)) not in headings:
            raise ValueError(
                f"{table.where}: {path} has no column {name!r}; {suggestion(name, headings)}"
            )
        return np.asarray(values.reshape(-1, len(headings))[:, headings.index(name)])

    return column
