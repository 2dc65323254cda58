"""Write labels so that they stay labels: never formulas, and never read back as values."""

import re
from collections.abc import Sequence

from gausskit.formats.table import Table
from gausskit.formats.tables.numerals import Kind, classify

# Spreadsheets run a CSV cell that starts with one of these, even in quotes.
_FORMULA = re.compile(r"'*\s*[-=+@＝＋－＠]")


def guard(label: str) -> str:
    """A label as a quoted cell of text, behind an apostrophe if it could pass for a formula."""
    prefix = "'" if _FORMULA.match(label) else ""
    return '"' + prefix + label.replace('"', '""') + '"'


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else str(cell)


def label_cells(table: Table) -> tuple[list[str] | None, Sequence[str] | None]:
    """The header row and the first column to write beside a matrix.

    Labels that are numbers are told from values by the empty corner, which takes both sets. So
    where the only set has such labels, the other is numbered from 1.
    """
    rows, columns = table.rows, table.columns
    if any(classify(label) is not Kind.WORD for label in (*(rows or ()), *(columns or ()))):
        height, width = table.values.shape
        rows = rows or tuple(str(number + 1) for number in range(height))
        columns = columns or tuple(str(number + 1) for number in range(width))
    return None if columns is None else [""] * (rows is not None) + list(columns), rows
