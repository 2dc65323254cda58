"""Read a field from a CSV table with a row for each cell, as `fields` writes one."""

import itertools
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.fields import FIELD_NAME, csv_head
from gausskit.formats.reading import read_source
from gausskit.formats.source import open_source
from gausskit.formats.table import Hints


def read_cell_table(path: Path, hints: Hints) -> NDArray[np.float64] | None:
    """The field in a CSV table of cells, or None if the file is not headed as one.

    Its columns are known by the first words of their names, in any case and order.
    """
    with open_source(path) as source:
        lines = source.opening.casefold().splitlines()[(hints.first_line or 1) - 1 :]
        if not any(map(_heads_cells, lines)):
            return None
        table, _, names = read_source(source, replace(hints, header=True, label_columns=0)).table
    words = [re.split(r"\W", name.casefold())[0] for name in names or ()]
    wanted = [*itertools.takewhile(words.__contains__, "xyz"), FIELD_NAME]
    if not {"x", FIELD_NAME} <= set(words):
        return None
    for word in wanted:
        if words.count(word) > 1:
            raise ValueError(f"{path} is a table of cells with several columns {word}; keep one")
    *coordinates, values = table.reshape(-1, len(words)).T[list(map(words.index, wanted))]
    if not np.isfinite(coordinates).all():
        raise ValueError(f"{path}: a cell's coordinates must be finite, not NaN or infinity")
    axes = [np.unique(column, return_inverse=True) for column in coordinates]
    shape = tuple(len(centres) for centres, _ in axes)
    if math.prod(shape) != len(values):
        raise ValueError(f"{path}: its {len(values)} rows do not fill a grid, one row to a cell")
    field = np.full(shape, np.nan)
    field[tuple(cells for _, cells in axes)] = values
    return field


def _heads_cells(line: str) -> bool:
    """Whether cells start with those words, which a title may merely contain."""
    starts = re.findall(r"""(?:^|[,;\t|])[\s"']*(\w+)""", line)
    words = ",".join(re.findall(r"\w+", line))
    return {"x", FIELD_NAME} <= set(starts) or words in map(csv_head, (1, 2, 3))
