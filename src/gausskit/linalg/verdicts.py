"""Turn verdicts into errors and warnings."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gausskit.errors import warn_caller
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.report import Trouble, trouble_in
from gausskit.linalg.results import Status
from gausskit.linalg.shapes import Shape, real_type


class Remedies(NamedTuple):
    """How a program's users ask for what a message suggests. What is empty is not suggested."""

    equilibrate: str = ""
    # For the answers of the other matrices of a batch.
    keep_going: str = ""


class Subject:
    """The matrices that a message is about.

    ``origin`` is the index of this batch's first matrix in a larger one.
    """

    def __init__(self, trouble: Trouble, batch: Shape, origin: Shape = ()) -> None:
        self.trouble = trouble
        self._origin = origin
        self.total = prod(batch)
        self._named = _unravel(trouble.first, batch)
        self.first = tuple(self._named[0])
        self.many = trouble.matrices > 1
        self.verb = "are" if self.many else "is"

    def not_finite(self, with_b: bool) -> str:
        where = f"{self} or the right-hand side" if with_b else self
        return f"there is NaN or infinity in {where}. Remove or replace those values."

    def __str__(self) -> str:
        if not self.first:
            return "the matrix"
        named = np.add(self._named, self._origin).tolist() if self._origin else self._named
        names = str(named)[1:-1]
        if not self.many:
            return f"matrix {names} of the batch"
        count = self.trouble.matrices
        among = "in one chunk" if self._origin else f"of {self.total:,}"
        return f"{count:,} matrices {among} ({names}{', ...' * (count > len(self._named))})"


def announce_worst(status: ArrayLike, rcond: ArrayLike, operation: Operation) -> None:
    """Raise or warn over the worst status of a batch, for users who have no option to pass."""
    if trouble := trouble_in(status, rcond):
        subject = Subject(trouble, np.shape(status))
        announce(subject, np.asarray(rcond).dtype, operation, remedies=Remedies())


def announce(
    subject: Subject,
    dtype: np.dtype[Any],
    operation: Operation,
    breakdown: Callable[[Shape], int] | None = None,
    remedies: Remedies | None = None,
) -> None:
    """Raise or warn. ``breakdown`` finds the 1-based column at which a matrix failed.

    The remedies are Python's unless others are given.
    """
    worst, is_fit = subject.trouble.status, operation.name == "lstsq"
    if is_fit and worst == Status.SINGULAR:
        warn_caller(
            f"{subject} {subject.verb} rank-deficient to the precision of {real_type(dtype)}, so "
            "the data do not determine the solution. It is the one of least norm, with the rank, "
            "from numpy.linalg.lstsq. Look for columns or rows that are zero or depend on others.",
            _linalg_warning(),
        )
        return
    if worst != Status.ILL_CONDITIONED:
        raise _error(subject, operation, breakdown, remedies)
    lowest = subject.trouble.lowest_rcond
    category, rest = _conditioning(dtype, operation, remedies, lowest == 0)
    figure = f"{'the lowest ' * subject.many}rcond = {lowest:.3g} " if lowest else ""
    warn_caller(f"{subject} {subject.verb} ill-conditioned: {figure}{rest}", category)


@cache
def _conditioning(
    dtype: np.dtype[Any], operation: Operation, remedies: Remedies | None, is_out_of_range: bool
) -> tuple[type[Warning], str]:
    """Cached because millions of random matrices always warn, in a call of microseconds."""
    real = real_type(dtype)
    cause = f"is under {real}'s epsilon of {np.finfo(real).eps:.3g}"
    if is_out_of_range:
        cause = f"{real} overflowed or underflowed in the answer or the condition number"
    remedy = "Use double precision, or rescale" if real.itemsize == 4 else "Rescale or regularise"
    is_scaled = operation.equilibrate or operation.method.reads_triangle or is_out_of_range
    scaling = "" if is_scaled else remedies.equilibrate if remedies else "equilibrate=True"
    units = f" If its rows or columns are in different units, try {scaling}." * bool(scaling)
    rest = f"{cause}, so the result may have no correct digit. {remedy} the problem.{units}"
    return _linalg_warning(), rest


def _error(
    subject: Subject,
    operation: Operation,
    breakdown: Callable[[Shape], int] | None,
    remedies: Remedies | None,
) -> Exception:
    method, first = operation.method, "the first has " * subject.many
    is_definite = method.failure == Status.NOT_POSITIVE_DEFINITE
    kept = "cho_factor_ex gives" if is_definite else "lu_factor_ex gives"
    forms = {"cholesky": "cholesky_ex gives", "factor": kept, "lstsq": "lstsq_ex gives"}
    others = forms.get(operation.name, "inv_ex and solve_ex give")
    if remedies:
        others = remedies.keep_going and f"{remedies.keep_going} gives"
    carry_on = f" {others} the others' answers." * bool(
        others and subject.total > 1 and method.flops
    )
    if subject.trouble.status == Status.NOT_FINITE:
        return ValueError(subject.not_finite(operation.name in ("solve", "lstsq")) + carry_on)
    column = breakdown and breakdown(subject.first)
    where = f" in column {column}" * bool(column)
    if is_definite:
        minor = f": {first}a leading minor of order {column} that is not positive" * bool(column)
        side = "lower" if operation.lower == (operation.trans == "N") else "upper"
        fault = f"not positive definite{minor}"
        remedy = (
            f"Check its {side} triangle, which alone is read. If it is semidefinite, add a little "
            "to its diagonal; if it is indefinite, solve without assuming it definite."
        )
    elif not method.flops:
        fault = f"singular: {first}a zero on the diagonal{where}"
        remedy = "If the diagonal is meant to be ones, pass unit_diagonal=True."
        if operation.structure == "hermitian":
            remedy = "Pass the factor that cholesky gave."
    else:
        fault = f"singular: {first}a zero pivot{where}"
        remedy = "Look for rows or columns that are zero or that depend on others."
    return np.linalg.LinAlgError(f"{subject} {subject.verb} {fault}. {remedy}{carry_on}")


def warn_of_growth(numbers: NDArray[np.intp], batch: Shape) -> None:
    """For the matrices of kept factors that are UNSTABLE."""
    subject = Subject(Trouble(Status.UNSTABLE, len(numbers), numbers[:5].tolist(), 0), batch)
    warn_caller(
        f"elimination is unstable for {subject}: the LU factors grew too much to be trusted. Each "
        "use of them falls back on QR on the host, which is right but slow.",
        _linalg_warning(),
    )


def announce_determinants(subject: Subject) -> None:
    """Here ILL_CONDITIONED stands for a determinant that left the range of its type."""
    if subject.trouble.status == Status.NOT_FINITE:
        raise ValueError(subject.not_finite(False))
    warn_caller(
        f"the determinant of {subject} overflowed or underflowed. "
        "Use slogdet in place of det, or rescale the matrix.",
        RuntimeWarning,
    )


def _linalg_warning() -> type[Warning]:
    from scipy.linalg import LinAlgWarning

    category: type[Warning] = LinAlgWarning
    return category


def _unravel(places: list[int], shape: Shape) -> list[list[int]]:
    if len(shape) == 1:
        return [[place] for place in places]
    return [list(map(int, np.unravel_index(place, shape))) for place in places]
