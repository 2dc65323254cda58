"""Tell labels that are numbers, with nothing in the corner to mark them, from values.

pandas writes a header of 0, 1, 2 with ``index=False`` and such a first column with
``header=False``, and a named index of years or codes fills the corner. All look like values, so
this waits until the table's shape is known.
"""

import re
from collections.abc import Sequence

from gausskit.formats.messages import option
from gausskit.formats.table import FormatError, Hints
from gausskit.formats.tables.layout import Layout, all_differ, counts_from
from gausskit.formats.tables.numerals import Quoted, is_integer

_INDEX_NAME = re.compile(r"unnamed: 0|index|id|row|#|no\.?|nr\.?", re.IGNORECASE)
_YEARS = range(1800, 2200)
# So many fractions beside a row of whole numbers are not a coincidence.
_MANY_FRACTIONS = 12


def has_counting_header(layout: Layout, shape: tuple[int, int], hints: Hints) -> bool:
    """Whether the first row that was read as values is a header."""
    if layout.header is not None or hints.header is not None or shape[0] < 2:
        return False
    first, *rest = (row.cells[layout.start : layout.stop] for row in layout.rows)
    years = len(first) > 1 and is_integer(first[0]) and int(first[0]) in _YEARS
    others = [cell for row in rest for cell in row]
    # 1, 2, 3 is too common a row of values to doubt, unless fractions below it make a square.
    numbered = shape[0] - 1 == shape[1] > 2 and not any(map(is_integer, others))
    if counts_from(first, int(first[0]) if years else int(numbered and first[0] == "1")):
        verdict = _are_labels(others, shape, (1, 0), hints)
    else:
        is_labelled = layout.start > layout.margin
        verdict = None if _may_be_codes(first, others, shape, (1, 0), hints, is_labelled) else False
    if verdict is None:
        raise FormatError(
            f"line {layout.rows[0].line}, which starts {', '.join(first[:3])}, may be a header or "
            f"values; pass {option('header', True)} or {option('header', False)}"
        )
    return verdict


def has_counting_labels(layout: Layout, shape: tuple[int, int], hints: Hints) -> bool:
    """Whether the first column that was read as values holds the rows' labels."""
    if hints.label_columns is not None or shape[1] < 2:
        return False
    rows = [row.cells[layout.start : layout.stop] for row in layout.rows if any(row.cells)]
    first, rest = [row[0] for row in rows], [cell for row in rows for cell in row[1:]]
    if layout.start > layout.margin:
        _refuse_codes_beside_names(layout, first, rest, shape, hints)
        return False
    if layout.header and _INDEX_NAME.fullmatch(layout.header[0]):
        return all(map(is_integer, first))
    is_r = counts_from(first, 1) and all(isinstance(cell, Quoted) for cell in first)
    if is_r and not any(isinstance(cell, Quoted) for cell in rest):
        return True
    if len(first) > 1 and counts_from(first, 0):
        verdict = _are_labels(rest, shape, (0, 1), hints)
    else:
        is_named = layout.header is not None
        verdict = None if _may_be_codes(first, rest, shape, (0, 1), hints, is_named) else False
    if verdict is None:
        raise FormatError(
            f"from line {layout.rows[0].line} the first column, which starts "
            f"{', '.join(first[:3])}, may be labels or values; pass "
            f"{option('label_columns', 1)} or {option('label_columns', 0)}"
        )
    return verdict


def _refuse_codes_beside_names(
    layout: Layout, first: list[str], rest: list[str], shape: tuple[int, int], hints: Hints
) -> None:
    """``DE, 1`` and ``Sector 1`` are labels whose second part passes for a value."""
    names = [tuple(row.cells[: layout.start]) for row in layout.rows if any(row.cells)]
    tells_apart = not all_differ(names) and all_differ([*zip(names, first, strict=True)])
    if (tells_apart and shape[0] != shape[1] and all(map(is_integer, first))) or _may_be_codes(
        first, rest, shape, (0, 1), hints, layout.header is not None
    ):
        depth = layout.start - layout.margin
        raise FormatError(
            f"from line {layout.rows[0].line} the column after the labels, which starts "
            f"{', '.join(first[:3])}, may be part of them or values; pass "
            f"{option('label_columns', depth + 1)} or {option('label_columns', depth)}"
        )


def _may_be_codes(
    cells: Sequence[str],
    others: Sequence[str],
    shape: tuple[int, int],
    cut: tuple[int, int],
    hints: Hints,
    is_named: bool,
) -> bool:
    """Whether a first row or column, with a word at its head if `is_named`, must be asked about.

    It takes two signs of three: that word, counting up, and fractions in all the other cells.
    """
    if len(cells) < 2 or not all_differ(cells) or not all(map(is_integer, cells)):
        return False
    signs = is_named + counts_from(cells, int(cells[0])) + (not any(map(is_integer, others)))
    rest = (shape[0] - cut[0], shape[1] - cut[1])
    fits = hints.fits or int.__eq__
    is_forced = hints.fits is not None and not fits(*shape)
    return signs > 1 and fits(*rest) and (len(cells) > 2 or is_forced)


def _are_labels(
    others: Sequence[str], shape: tuple[int, int], cut: tuple[int, int], hints: Hints
) -> bool | None:
    """Whether to `cut` a counting row (1, 0) or column (0, 1) off; None if nobody could tell."""
    rest = (shape[0] - cut[0], shape[1] - cut[1])
    count = shape[cut[0]]
    fractions = not any(map(is_integer, others))
    if hints.fits and hints.fits(*shape):
        if not hints.fits(*rest) or not (fractions or count > 2):
            return False
        # Right-hand sides fit with any number of columns.
        return True if fractions and count > 2 else None
    square, leaves_square = shape[0] == shape[1], rest[0] == rest[1]
    if fractions and hints.fits and hints.fits(*rest):
        return True
    if count < 2:
        return False
    if fractions and (leaves_square or len(others) >= _MANY_FRACTIONS):
        return True
    return None if leaves_square or (count > 2 and (fractions or not square)) else False
