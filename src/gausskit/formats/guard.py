"""Users' text stays text: no formula in a spreadsheet, and no command to a terminal."""

import re

# Spreadsheets run a CSV cell that starts with one of these, even in quotes. An empty label gets the
# same apostrophe, or it would pass for the corner of a header.
_NOT_TEXT = re.compile(r"'*\s*(?:[-=+@＝＋－＠]|\Z)")
# Controls but for the tab and the line feed, marks that reorder a line, and what XML cannot hold.
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def guard(label: str) -> str:
    """A label for a cell of CSV, behind an apostrophe if it could pass for anything else."""
    return f"'{label}" if _NOT_TEXT.match(label) else label


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.match(cell) else str(cell)


def printable(text: str) -> str:
    """Text for a terminal or a worksheet, with its control characters spelled out."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)
