"""Turn verdicts into errors and warnings."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gausskit.linalg.results import Status

Index = tuple[int, ...]

_MOST_NAMED = 5


def complain(
    status: ArrayLike,
    rcond: ArrayLike,
    *,
    zero_pivot: Callable[[Index], int] | None = None,
    with_b: bool = False,
    origin: Index = (),
) -> None:
    """Raise or warn over the worst status of a batch.

    ``zero_pivot`` finds the 1-based column for a singular matrix. ``origin`` is the index of this
    batch's first matrix in a larger one.
    """
    status, rcond = np.asarray(status), np.asarray(rcond)
    worst = status.max(initial=Status.OK)
    if worst == Status.OK:
        return
    culprits = _Culprits(status == worst, origin)
    carry_on = " inv_ex and solve_ex give the others' answers." * (status.size > 1)
    if worst == Status.NOT_FINITE:
        raise ValueError(culprits.not_finite(with_b) + carry_on)
    if worst == Status.SINGULAR:
        column = f" in column {zero_pivot(culprits.first)}" if zero_pivot else ""
        raise np.linalg.LinAlgError(
            f"{culprits} {culprits.verb} singular: {'the first has ' * culprits.many}a zero "
            f"pivot{column}. Look for rows or columns that are zero or that depend on "
            f"others.{carry_on}"
        )
    from scipy.linalg import LinAlgWarning

    lowest = rcond[status == worst].min()
    if lowest == 0:
        cause = f"{rcond.dtype} overflowed in the answer or the condition number"
    else:
        cause = (
            f"{'the lowest ' * culprits.many}rcond = {lowest:.3g} is under {rcond.dtype}'s "
            f"epsilon of {np.finfo(rcond.dtype).eps:.3g}"
        )
    remedy = "Use double precision, or rescale" if rcond.itemsize == 4 else "Rescale or regularise"
    _warn(
        f"{culprits} {culprits.verb} ill-conditioned: {cause}, so the result may have no correct "
        f"digit. {remedy} the problem.",
        LinAlgWarning,
    )


def complain_of_determinants(status: NDArray[Any], *, origin: Index = ()) -> None:
    """Here ILL_CONDITIONED stands for a determinant that left the range of its type."""
    worst = status.max(initial=Status.OK)
    if worst == Status.NOT_FINITE:
        raise ValueError(_Culprits(status == worst, origin).not_finite(False))
    if worst != Status.OK:
        _warn(
            f"the determinant of {_Culprits(status == worst, origin)} overflowed or underflowed. "
            "Use slogdet in place of det, or rescale the matrix.",
            RuntimeWarning,
        )


class _Culprits:
    """The matrices that a message is about."""

    def __init__(self, chosen: NDArray[np.bool_], origin: Index) -> None:
        places = np.flatnonzero(chosen)
        self._count = len(places)
        self._origin = origin or (0,) * chosen.ndim
        self._total = f"of {chosen.size:,}" if not origin else "in one chunk"
        self._named = [
            tuple(map(int, np.unravel_index(place, chosen.shape))) for place in places[:_MOST_NAMED]
        ]
        self.first = self._named[0]
        self.many = self._count > 1
        self.verb = "are" if self.many else "is"

    def not_finite(self, with_b: bool) -> str:
        where = f"{self} or the right-hand side" if with_b else self
        return f"there is NaN or infinity in {where}. Remove or replace those values."

    def __str__(self) -> str:
        if not self.first:
            return "the matrix"
        names = ", ".join(
            str([start + step for start, step in zip(self._origin, index, strict=True)])
            for index in self._named
        )
        if not self.many:
            return f"matrix {names} of the batch"
        more = ", ..." * (self._count > _MOST_NAMED)
        return f"{self._count:,} matrices {self._total} ({names}{more})"


def _warn(message: str, category: type[Warning]) -> None:
    """Point at the caller's line, however deep in this package the verdict was reached."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("gausskit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
