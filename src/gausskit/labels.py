"""The labels of rows and columns, as files and pandas give them."""

import logging
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from gausskit.errors import warn_caller

_LOG = logging.getLogger("gausskit")
_Axis = Sequence[Hashable] | None


def row_order(a_rows: _Axis, b_rows: _Axis) -> list[int] | None:
    """The rows of b to take so that its labels are in A's order; None to take them as they are."""
    if a_rows is None or b_rows is None or tuple(a_rows) == tuple(b_rows):
        return None
    places = {label: place for place, label in enumerate(b_rows)}
    if not len(places) == len(b_rows) == len(a_rows) or places.keys() != set(a_rows):
        _LOG.info("the row labels of A and B differ, so their rows are matched by position")
        _warn_of_crossed_labels(a_rows, b_rows)
        return None
    _LOG.info("the rows of B were put in the order of A's labels")
    if tuple(range(len(places))) in (tuple(a_rows), tuple(b_rows)):
        warn_caller(
            "the rows of A and B are matched by label, though one has only pandas' default index. "
            "Pass B.to_numpy() to match them by position, or B.reindex(A.index) to keep this.",
            UserWarning,
        )
    return [places[label] for label in a_rows]


def _warn_of_crossed_labels(a_rows: Sequence[Hashable], b_rows: Sequence[Hashable]) -> None:
    """One misspelt label is enough to undo the matching, which the others then give away."""
    known = {str(label).casefold() for label in a_rows}
    for ours, theirs in zip(a_rows, b_rows, strict=False):
        if (label := str(theirs).casefold()) in known and label != str(ours).casefold():
            warn_caller(
                f"B's row {theirs!r:.40} is paired with A's {ours!r:.40}, though A has that label "
                "too. To pair rows by label, give both the same labels, each once.",
                UserWarning,
            )
            return


def split_labels(array: Any) -> tuple[Any, _Axis, _Axis]:
    """The values, rows and columns of a pandas frame or series. Anything else has no labels."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(array, pandas.DataFrame | pandas.Series):
        return array, None, None
    values, frame = np.asarray(array), pandas.DataFrame(array)
    # NumPy makes objects of nullable columns, and of truth values beside numbers.
    types = [getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes]
    if values.dtype == object and all(isinstance(t, np.dtype) and t.kind in "biufc" for t in types):
        for row, column in np.argwhere(frame.isna().to_numpy()):
            if frame.iat[row, column] is pandas.NA:
                raise ValueError(
                    f"row {frame.index[row]!r} has no value in column {frame.columns[column]!r}; "
                    "fill it in, as with fillna(0)"
                )
        values = array.to_numpy(np.result_type(*types))
    return values, tuple(frame.index), tuple(frame.columns)
