"""What the public functions ask of a device engine.

There are two: ``batched`` keeps a whole matrix on chip, and ``blocked`` takes any size. Each is a
module with the functions of :class:`Engine`. They run inside the caller's session, queue their work
and return without waiting, and never change their inputs.

Every array has one leading batch axis. ``a`` is (count, n, n) and ``b`` is (count, n, k), of one
type and with any strides, zero included. Outputs are packed. None of count, n and k is zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device

# Takes a, b, out and a summary, all packed and of any shape. For an inverse b is a.
Prepared = Callable[[Array, Array, Array, Array], None]
# Takes b and out, as ``solve_factored`` does.
PreparedSubstitution = Callable[[Array, Array], None]


@dataclass(slots=True)
class Verdicts:
    """Where an engine reports on each matrix.

    The status is the first of these that applies. 3, not finite: ``a`` or ``b`` holds NaN or
    infinity, and rcond is NaN. 2, singular: a pivot is exactly zero, and rcond is 0. 1, ill
    conditioned: rcond is not at least the type's epsilon, or the answer overflowed, which gives an
    rcond of 0. Otherwise 0. With status 2 or 3 the matrix's whole answer is NaN.
    """

    status: Array  # (count,) int8
    rcond: Array  # (count,) real: the reciprocal of the 1-norm condition estimate
    # From summary.py. A matrix goes by the offset of its status, which is 0 for a batch's first.
    summary: Array


@dataclass(slots=True)
class Factors:
    """P A = L U for each matrix, as the engine that made it lays it out.

    The factors of a singular matrix are complete, with the zero on U's diagonal.
    """

    lu: Array  # (count, n, n): U, and L below the diagonal. Its rows may be padded.
    pivots: Array  # (count, n) int32: the engine's own record of P
    status: Array  # as in Verdicts


class Engine(Protocol):
    def supports(self, device: Device, dtype: np.dtype[Any], n: int) -> bool:
        """Whether this engine takes such matrices, for all of the functions below."""

    def workspace_bytes(
        self, device: Device, dtype: np.dtype[Any], count: int, n: int, k: int
    ) -> int:
        """Device memory needed besides inputs and outputs; k is 0 for an inverse or factors."""

    def prepare(
        self, device: Device, dtype: np.dtype[Any], count: int, n: int, k: int
    ) -> Prepared | None:
        """``solve``, or ``invert`` if k is 0, with all decisions made and only a summary kept.

        None for work that must be split, or is too long to gain from it.
        """

    def invert(self, device: Device, a: Array, out: Array, verdicts: Verdicts) -> None: ...

    def solve(self, device: Device, a: Array, b: Array, out: Array, verdicts: Verdicts) -> None: ...

    def factor(
        self, device: Device, a: Array, verdicts: Verdicts, *, estimate: bool = True
    ) -> Factors:
        """Without ``estimate`` an engine may skip the condition number, and report 1 for rcond."""

    def solve_factored(self, device: Device, factors: Factors, b: Array, out: Array) -> None:
        """NaN for a matrix whose status is 2 or 3. ``b`` is not checked."""

    def prepare_factored(
        self, device: Device, factors: Factors, k: int
    ) -> PreparedSubstitution | None:
        """``solve_factored`` for repeated use. None for work that is too long to gain from it."""

    def slogdet(self, device: Device, factors: Factors, sign: Array, logarithm: Array) -> None:
        """As NumPy's, with (count,) outputs: (0, -inf) if singular, NaN if not finite."""
