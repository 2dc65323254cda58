"""Factorisations round another, which hand it a copy of the matrix: filled in, or scaled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.linalg.blas import forms, stacks
from gausskit.linalg.blas.forms import Form
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Operation
from gausskit.linalg.report import Progress, Report


def form_of(operation: Operation) -> Form:
    """What is read of a matrix that has a structure."""
    lower = operation.lower
    return {
        "general": forms.WHOLE,
        "diagonal": Form(0, 0),
        "tridiagonal": Form(1, 1),
        "triangular": forms.triangle(lower),
        "symmetric": forms.triangle(lower, forms.MIRRORED),
        "hermitian": forms.triangle(lower, forms.MIRRORED | forms.HERMITIAN),
    }[operation.structure]


class Wrapper(Factorisation):
    def __init__(self, inner: Factorisation) -> None:
        super().__init__(inner.place, inner.dtype, inner.n, inner.operation)
        self._inner = inner

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        copy = super().workspace_bytes(goal, count, sides)
        return copy + self._inner.workspace_bytes(goal, count, sides)

    def _copy(self, a: Any, form: Form, scales: Any = None) -> Any:
        copy = self.place.empty(a.shape, a.dtype)
        self.place.transform(copy, a, form, scales)
        return copy


class Filled(Wrapper):
    """Makes a general matrix of the part that the operation's structure names."""

    def factor(self, a: Any, progress: Progress | None, *, estimate: bool = True) -> Factors:
        filled = self._copy(a, form_of(self.operation))
        return self._inner.factor(filled, progress, estimate=estimate)

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        return self._inner.fuses(goal, count, sides)

    def solve(self, goal: Goal, operands: Sequence[Any], out: Any, report: Report) -> None:
        filled = self._copy(operands[0], form_of(self.operation))
        self._inner.solve(goal, [filled, *operands[1:]], out, report)


class Equilibrated(Wrapper):
    """Factors R A C, where R and C hold powers of two, as LAPACK's expert drivers do."""

    def factor(self, a: Any, progress: Progress | None, *, estimate: bool = True) -> Factors:
        scales = self.place.find_scales(a)
        scaled = self._copy(a, forms.WHOLE, scales)
        return _Scaled(self._inner.factor(scaled, progress, estimate=estimate), scales)


class UnitDiagonal(Wrapper):
    """Fills a Hermitian matrix in, and scales its diagonal near 1, for which it waits.

    Refinement stops by norms, in which the rows of the largest units would hide the others.
    """

    def factor(self, a: Any, progress: Progress | None, *, estimate: bool = True) -> Factors:
        place = self.place
        diagonal = place.download(stacks.diagonals(a) if place.device else a.diagonal(0, 1, 2))
        halves = -(np.frexp(diagonal.real)[1] // 2)
        scales = place.upload(np.stack([halves, halves], axis=1), halves.dtype)
        scaled = self._copy(a, form_of(self.operation), scales)
        return _Scaled(self._inner.factor(scaled, progress, estimate=estimate), scales)


class _Scaled(Factors):
    def __init__(self, inner: Factors, scales: Any) -> None:
        self._inner, self._scales = inner, scales
        self.place, self.dtype = inner.place, inner.dtype
        self.status, self.rcond = inner.status, inner.rcond

    def solve(self, b: Any, out: Any, *, adjoint: bool = False) -> None:
        place, x = self.place, out.reshape(*b.shape)
        before, after = (
            (self._scales[:, 1:], self._scales) if adjoint else (self._scales, self._scales[:, 1:])
        )
        scaled = place.empty(b.shape, b.dtype)
        place.transform(scaled, b, forms.WHOLE, before, rows_only=True)
        self._inner.solve(scaled, x, adjoint=adjoint)
        place.transform(x, x, forms.WHOLE, after, rows_only=True)

    def pivots(self) -> Pivots:
        return self._inner.pivots()._replace(scales=self._scales)

    def breakdown(self) -> int:
        return self._inner.breakdown()
