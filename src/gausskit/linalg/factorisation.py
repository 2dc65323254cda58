"""What a plan asks of a factorisation. Each has a folder, with a form for every kind of place.

Methods run in the place's session. On a device they queue their work and return without waiting.
They never change their inputs. ``a`` is (count, n, n) and ``b`` is (count, n, k), of the working
type and with any strides, zero included; none of count, n and k is zero. ``out`` is packed, in any
shape of the right size.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gausskit.linalg.determinants import Pivots
from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.results import Status
from gausskit.linalg.shapes import Shape, real_type

# A "triangle" is a factor as an array, and "factor" keeps it for more work.
Goal = Literal["solve", "invert", "triangle", "factor"]
Structure = Literal["general", "diagonal", "tridiagonal", "triangular", "symmetric", "hermitian"]
Precision = Literal["mixed", "tensor"] | None
# A prepared launch, which takes the arrays of job.cl: a, b, out, order and a report's three.
# The last of the work's values stands for order.
Launch = Callable[..., None]
# The most bytes that a batch of fits takes for each of its two needs: blocking and broadcasting.
FIT_WORKSPACE = 1 << 27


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

    def solve(self, b: Any, out: Any, *, adjoint: bool = False) -> None:
        """Each column by itself. Nothing is checked, and a matrix with no answer gives rubbish.

        Only factors that a caller can keep are asked for the adjoint.
        """
        raise NotImplementedError

    def pivots(self) -> Pivots:
        raise NotImplementedError

    def store_triangle(self, out: Any) -> None:
        """Cholesky's factor, or NaN where there is none."""
        raise NotImplementedError

    def breakdown(self) -> int:
        """The 1-based column of the first matrix's first pivot that is zero, or NaN, or least."""
        sizes = np.abs(self.place.download(self.pivots().diagonal[0]))
        return int(np.argmin(sizes) if sizes.all() else np.argmax(sizes == 0)) + 1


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

    def room(self, goal: Goal, count: int) -> int:
        """The elements of a flat ``out`` that ``solve`` can work in, behind its result, or 0."""
        return 0

    def solve(self, goal: Goal, operands: Sequence[Any], out: Any, report: Report) -> Launch | None:
        """Reach the goal from a, or a and b, with verdicts. What has no answer gets NaN.

        If one prepared launch did it all, that may be returned, for other arrays of this layout.
        """
        raise NotImplementedError

    def determinants(self, a: Any, values: Sequence[Any], report: Report) -> Launch | None:
        """Fill the outputs of determinants.py. The result is as that of ``solve``."""
        factors = self.factor(a, report.progress, estimate=False)
        self.place.determinants(factors.pivots(), factors.status, values, report)
        return None


class Operation(NamedTuple):
    """What a call asks for, apart from its arrays. Equal ones share their plans."""

    # Checkpoints hold these names.
    name: Literal["solve", "inv", "det", "slogdet", "cholesky", "factor", "lstsq"]
    method: type[Method]
    precision: Precision = None
    structure: Structure = "general"
    # Which triangle is read, if only one is. With ``trans``, it is that of the transpose.
    lower: bool = True
    unit: bool = False
    # Of the matrix: as it is, transposed, or the conjugate of that.
    trans: Literal["N", "T", "C"] = "N"
    equilibrate: bool = False


class Method(Protocol):
    """A way to factor. The class itself stands for it."""

    # The operations that it takes, in units of n³.
    flops: ClassVar[float]
    reads_triangle: ClassVar[bool]
    # What it calls a matrix that it cannot factor.
    failure: ClassVar[Status]

    @classmethod
    def at(cls, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        """The form that suits."""
