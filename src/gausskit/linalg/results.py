"""What the public functions return."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple


class Status(IntEnum):
    """The verdict on one matrix. Where several apply, it is the last of these.

    Attributes
    ----------
    OK
        The answer is as good as the condition number allows.
    ILL_CONDITIONED
        There is an answer, but ``rcond`` is under the type's epsilon, so no digit of it is certain.
        So it is for an answer that overflowed or underflowed, with an ``rcond`` of 0.
    SINGULAR
        A pivot is exactly zero, or least squares has lost rank. The answer is NaN and ``rcond``
        is 0.
    NOT_POSITIVE_DEFINITE
        Cholesky's factorisation met a pivot that is not positive. The answer is NaN and ``rcond``
        is 0.
    UNSTABLE
        Elimination grew so much that the answer and ``rcond`` may be wrong, however well
        conditioned the matrix is. `solve` and `inv` give the right answer for it.
    NOT_FINITE
        The matrix or its right-hand side holds NaN or infinity. The answer and ``rcond`` are NaN.
    """

    OK = 0
    ILL_CONDITIONED = 1
    SINGULAR = 2
    NOT_FINITE = 3
    NOT_POSITIVE_DEFINITE = 4
    UNSTABLE = 5


def has_answer(status: Any) -> Any:
    """For an array of statuses: where the value is anything but NaN."""
    return (status < Status.SINGULAR) | (status == Status.UNSTABLE)


@dataclass(frozen=True, slots=True, eq=False)
class Result:
    """An answer with a verdict on each matrix, from `solve_ex`, `inv_ex` and their like.

    The three arrays are of the input's kind, and on its device.

    Attributes
    ----------
    value
        The solutions, inverses or factors.
    status
        A `Status` for each, as int8, in the shape of the batch.
    rcond
        An estimate of each matrix's reciprocal condition number in the 1-norm.
    device
        Where it was computed, as ``device=`` would name it.
    """

    value: Any
    status: Any
    rcond: Any
    device: str


class LstsqResult(NamedTuple):
    """A least-squares fit, with PyTorch's names."""

    solution: Any
    residuals: Any
    rank: Any


class SlogdetResult(NamedTuple):
    """A determinant as ``sign * exp(logabsdet)``, with NumPy's names."""

    sign: Any
    logabsdet: Any
