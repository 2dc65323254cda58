"""What a plan asks of a factorisation. Each has a folder, with a form for every kind of place.

Methods run in the place's session. On a device they queue their work and return without waiting.
They never change their inputs. ``a`` is (count, n, n) and ``b`` is (count, n, k), of the working
type and with any strides, zero included; none of count, n and k is zero. ``out`` is packed, in any
shape of the right size.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.shapes import Shape, real_type

Goal = Literal["solve", "invert", "factor"]
Precision = Literal["mixed", "tensor"] | None


class Factors:
    """A stack's factors, with each matrix's status and rcond. A plan takes them as an operand."""

    # Of the array that was factored, with all of its batch axes.
    shape: Shape
    # Whether the caller holds them, and so has heard of poor conditioning already.
    is_kept = False
    # Of kept factors: the matrices that were UNSTABLE, by number.
    unstable: dict[int, NDArray[Any]]

    def __init__(self, place: Place, count: int, dtype: np.dtype[Any]) -> None:
        self.place, self.dtype = place, dtype
        self.status = place.empty((count,), np.dtype(np.int8))
        self.rcond = place.empty((count,), real_type(dtype))

    def solve(self, b: Any, out: Any) -> None:
        """Each column by itself. Nothing is checked, and a matrix with no answer gives rubbish."""
        raise NotImplementedError

    def pivots(self) -> tuple[Any, Any]:
        """Numbers whose product is the determinant, (count, n), and a record of the row swaps."""
        raise NotImplementedError

    def breakdown(self) -> int:
        """The column, counted from 1, at which the first matrix's factorisation broke down."""
        return int(np.nanargmin(np.abs(self.place.download(self.pivots()[0][0])))) + 1


class Factorisation(ABC):
    """One way to factor matrices of one type and order, at one place."""

    def __init__(self, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> None:
        self.place, self.dtype, self.n, self.operation = place, dtype, n, operation

    @abstractmethod
    def factor(self, a: Any, progress: Progress | None, *, estimate: bool = True) -> Factors:
        """Without ``estimate``, rcond means nothing and no matrix need be ill-conditioned."""

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        """The memory that is needed besides the inputs and ``out``."""
        return count * self.n**2 * self.dtype.itemsize

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        """Whether ``solve`` does this better than factors would."""
        return False

    def solve(self, operands: Sequence[Any], out: Any, report: Report) -> None:
        """Solve with a and b, or invert a alone, with verdicts. What has no answer gets NaN."""
        raise NotImplementedError


class Operation(NamedTuple):
    """What a call asks for, apart from its arrays. Equal ones share their plans."""

    # Checkpoints hold these names.
    name: Literal["solve", "inv", "det", "slogdet", "factor"]
    method: type[Method]
    precision: Precision = None


class Method(Protocol):
    """A way to factor. The class itself stands for it."""

    # The operations that it takes, in units of n³.
    flops: ClassVar[float]

    @staticmethod
    def at(place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        """The form that suits."""
