"""What PyTorch and JAX share: one step of work on plain arrays, and its derivatives.

A step's operands are a matrix, its right-hand sides or None, and perhaps the matrix's factors as
arrays. Those only save work: derivatives flow through the matrix. Each derivative is made of such
steps and of the framework's own operations, so it has derivatives too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gausskit.device import selection
from gausskit.linalg import gradients
from gausskit.linalg.cholesky import Cholesky, Triangular
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.keywords import substituting
from gausskit.linalg.lu import LU
from gausskit.linalg.results import Status
from gausskit.linalg.run import call
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.reuse import Reusable
from gausskit.linalg.run.work import work_with
from gausskit.linalg.shapes import Shape, real_type, working_type

# How many of an operation's outputs have derivatives.
_VALUES = {"solve": 1, "inv": 1, "det": 1, "slogdet": 2, "cholesky": 1, "factor": 0, "lstsq": 2}
# Up to this order one kernel factors and solves in less time than factors take to store and read.
_LARGEST_REFACTORED = 32
PLAIN_SOLVE = Operation("solve", LU)


@dataclass(frozen=True)
class StepRequest:
    operation: Operation
    options: Options
    # The matrix's factors. With them, the matrix may be None: a constant.
    kept: Reusable | None = None
    # Nobody will hear of an unstable matrix, so it gets NaN.
    masks: bool = False
    # "arrays" adds the factors to the outputs. "push" and "pull" are the forward and reverse
    # derivatives. They take pairs of a constant and a change, and are linear in the changes:
    #   cholesky   push(factor, da) -> dfactor    pull(factor, g) -> of a
    #   solve      push(a, db, x, da) -> dx       pull(a, g, x) -> of b, of a
    # "keep" is a small solve that always masks. Its two more outputs may follow those operands.
    step: Literal["plain", "arrays", "keep", "push", "pull"] = "plain"

    @property
    def values(self) -> int:
        return _VALUES[self.operation.name]

    def quiet(self) -> StepRequest:
        """For where nothing can be raised, or read back."""
        return replace(self, options=Options(False, self.options.device), masks=True)

    def inner(self, name: Any = None) -> StepRequest:
        """For a step of a derivative, which never raises: a gradient may well hold NaN."""
        operation, options = self.operation, self.options
        stabilises = (options.strict or options.stabilises) and operation.method is LU
        options = Options(False, options.device, stabilises=stabilises)
        operation = operation._replace(name=name or operation.name)
        return StepRequest(operation, options, self.kept, not stabilises)

    def transposed(self) -> StepRequest:
        operation = self.operation
        trans: Any = "T" if operation.trans == "N" else "N"
        return replace(self, operation=operation._replace(trans=trans, lower=not operation.lower))

    def by_triangle(self, lower: bool, trans: Any = "N") -> StepRequest:
        operation = substituting("triangular", lower, trans, False)
        return StepRequest(operation, Options(False, self.options.device))

    def is_worth_keeping(self, a: Any) -> bool:
        """Whether derivatives should have the factors of the first call."""
        operation = self.operation
        return (
            not (self.kept or operation.precision)
            and operation.name in ("solve", "det", "slogdet")
            and operation.method is not Triangular
            and operation.trans == "N"
            and a.shape[-1] > _LARGEST_REFACTORED
        )

    def has_one_kernel(self, a: Any, x: Any) -> bool:
        """Whether a GPU has a "pull" for this call, which gave ``x``."""
        if not 0 < x.shape[-2] <= gradients.LARGEST_ORDER:
            return False
        return self.operation.name == "cholesky" or (
            self.operation == PLAIN_SOLVE
            and not self.kept
            and x.shape[-1] == 1
            and a.shape[:-1] == x.shape[:-1]
        )

    def compute(self, a: Any, b: Any = None, *arrays: Any) -> list[Any]:
        """The outputs. The operands are ``Viewed``."""
        operation, options, kept, home = self.operation, self.options, self.kept, (b or a).home
        if self.step == "pull" and operation.name == "solve":
            return gradients.of_solve(a, b, *arrays, device=options.device, masks=self.masks)
        if self.step == "keep":
            return gradients.solve_and_keep(a, b, device=options.device)
        if self.step == "pull":
            return [gradients.of_cholesky(a, b, lower=operation.lower, device=options.device)]
        if self.step == "arrays":
            kept = Reusable.of(operation, a, options)
            return [kept.status, kept.rcond, *kept.as_arrays(home)]
        if arrays:
            kept = Reusable.from_arrays(operation, arrays, options.device)
        if kept:
            return kept.run(
                operation.name, home, [b.operand] if b else [], operation.trans, options
            )
        return call.run(operation, [a, b] if b else [a], options)[0]

    def results(
        self, a: Shape | None, b: Shape | None, dtype: Any, broadcast: Callable[..., Shape]
    ) -> list[tuple[Shape, np.dtype[Any]]]:
        """What ``compute`` gives when it is quiet, from shapes whose sizes may be symbols."""
        a, name, real = self.shape_of(a), self.operation.name, real_type(dtype)
        batch = a[:-2] if b is None else tuple(broadcast(a[:-2], b[:-2]))
        verdicts = [(batch, np.dtype("i1")), (batch, real)]
        value = (*batch, a[-1], (b or a)[-1]), dtype
        if self.step == "arrays":
            swaps = [(a[:-1], np.dtype("i4"))] * (self.operation.method is LU)
            return [*verdicts, value, *swaps]
        if self.step == "keep":
            return [value, *verdicts, (a, dtype), (value[0], np.dtype("i4"))]
        if self.step == "pull" and name == "solve":
            return [value, ((*batch, *a[-2:]), dtype)]
        if self.step != "plain":
            return [value]
        if "det" in name:
            return [(batch, dtype), (batch, real)][: self.values] + verdicts[:1]
        if name == "lstsq":
            return [value, ((*batch, value[0][-1]), real), (batch, np.dtype("i4")), *verdicts]
        return [value] * self.values + verdicts

    def unstable(self, outputs: Sequence[Any]) -> Any:
        """Which systems are, or None if none can be."""
        if self.operation.method is not LU or not self.values or self.step != "plain":
            return None
        return outputs[self.values] == int(Status.UNSTABLE)

    def masked(self, outputs: Sequence[Any], where: Callable[..., Any]) -> list[Any]:
        outputs = list(outputs)
        if self.masks and self.operation.name == "lstsq":
            # Only the SVD would know the residuals and the rank.
            is_lost = outputs[3] >= int(Status.SINGULAR)
            outputs[1] = where(is_lost[..., None], np.nan, outputs[1])
            outputs[2] = where(is_lost, -1, outputs[2])
        if self.masks and (is_unstable := self.unstable(outputs)) is not None:
            for index, value in enumerate(outputs[: self.values]):
                core = (None,) * (value.ndim - is_unstable.ndim)
                outputs[index] = where(is_unstable[(..., *core)], np.nan, value)
        return outputs

    def shape_of(self, a: Shape | None) -> Shape:
        shape = self.kept.shape if self.kept else a
        assert shape is not None
        return tuple(shape)

    def aligned(self, operands: Sequence[Any], is_mapped: Sequence[bool]) -> list[Any]:
        """Make the leading axis of the mapped operands a batch axis, before all the others."""
        pairs = list(zip(operands, is_mapped, strict=True))
        rank = max(x.ndim - mapped for x, mapped in pairs if x is not None)
        rank = max(rank, len(self.kept.shape) if self.kept else 0)
        return [
            x[(slice(None), *(None,) * (rank + 1 - x.ndim))] if mapped else x for x, mapped in pairs
        ]


def adjoint(a: Any) -> Any:
    return a.mT.conj()


class Framework(ABC):
    # Its module of array functions.
    xp: Any

    @abstractmethod
    def dtype_of(self, value: Any) -> np.dtype[Any]:
        """Of one of its arrays, or of anything that NumPy can read."""

    @abstractmethod
    def converted(self, value: Any, dtype: np.dtype[Any], among: Sequence[Any]) -> Any:
        """As its own array of that type, where its arrays ``among`` those lie."""

    @abstractmethod
    def apply(self, request: StepRequest, a: Any, b: Any = None, *arrays: Any) -> Sequence[Any]:
        """A step's outputs, in a way that every transform can follow."""

    @abstractmethod
    def start(self, request: StepRequest, a: Any, b: Any, *arrays: Any) -> Sequence[Any]:
        """``apply``, for the step that the caller asked for."""

    @abstractmethod
    def constant(self, a: Any) -> Any:
        """Without its derivatives."""

    @abstractmethod
    def ones(self, like: Any) -> Any:
        """One matrix of a stack's shape and type."""

    @abstractmethod
    def matmul(self, a: Any, b: Any) -> Any: ...

    def conjugate(self, a: Any) -> Any:
        """As an array like any other."""
        return a.conj()

    def keep(self, request: StepRequest, a: Any, *, warned: bool = True) -> Reusable | None:
        """The matrix's factors, if its values can be had now."""
        return None

    def check(self, request: StepRequest, shapes: Sequence[Shape], dtype: np.dtype[Any]) -> None:
        """Raise over bad shapes and options, while the caller can still hear of it."""
        for option in ("out", "progress", "checkpoint"):
            if getattr(request.options, option) is not None:
                raise TypeError(
                    f"{option}= does not apply to a call that is differentiated, mapped, compiled "
                    "or captured. Leave it out."
                )
        if shapes:
            work_with(request.operation, *[(shape, dtype) for shape in shapes])

    def follow(
        self,
        request: StepRequest,
        values: Sequence[Any],
        arrays: Sequence[Any] = (),
        trans: str = "N",
    ) -> list[Any]:
        """As ``call.run``'s outputs. ``trans`` is that of a solve with kept factors."""
        operation, kept = request.operation, request.kept
        dtypes = [self.dtype_of(x) for x in values if x is not None]
        dtype = working_type(*dtypes, *([kept.dtype] if kept else []))
        operands: Any = [x if x is None else self.converted(x, dtype, values) for x in values]
        a: Any = operands[0]
        b: Any = operands[1] if operands[1:] else None
        shapes = [
            request.shape_of(None if a is None else a.shape),
            *([] if b is None else [tuple(b.shape)]),
        ]
        self.check(request, shapes, dtype)
        if arrays and self.dtype_of(arrays[2]) != dtype:
            arrays = ()
        if operation.trans != "N":
            trans, request = operation.trans, request.transposed()
            # LU's verdict is on the matrix that it is given.
            if operation.method is LU:
                trans, a = "N", a.mT
                request = replace(request, operation=operation._replace(trans="N"))
        is_vector = b is not None and b.ndim == 1
        b = b[:, None] if is_vector else b
        if operation.method is Triangular and operation.structure == "hermitian":
            request = replace(request.by_triangle(operation.lower), options=request.options)
            first, trans = "NC" if operation.lower else "CN"
            b = self.solve(request, a, b, (), first, self.start)[0]
        outputs = self.solve(request, a, b, arrays, trans, self.start)
        if is_vector:
            outputs[0] = outputs[0][..., 0]
        return (
            outputs[: request.values + (operation.name == "lstsq")]
            if request.options.strict
            else outputs
        )

    def solve(
        self,
        request: StepRequest,
        a: Any,
        b: Any,
        arrays: Sequence[Any] = (),
        trans: str = "N",
        apply: Callable[..., Sequence[Any]] | None = None,
    ) -> list[Any]:
        """With the matrix, its transpose or its adjoint. Only ``b`` is ever conjugated."""
        is_hermitian = request.operation.method is Cholesky
        if trans != "N" and request.operation.name == "lstsq":
            a = a.mT
        elif trans != "N" and not is_hermitian:
            request = request.transposed()
        conjugates = trans == ("T" if is_hermitian else "C")
        x, *rest = (apply or self.apply)(request, a, b.conj() if conjugates else b, *arrays)
        return [self.conjugate(x) if conjugates else x, *rest]

    def factor(self, request: StepRequest, a: Any) -> tuple[Any, Any, list[Any]]:
        """The verdicts, and the operands that save later steps from factoring again."""
        operation, a = request.operation._replace(name="factor"), self.constant(a)
        # Scales and refinement have no place among LAPACK's arrays.
        step: Any = "plain" if operation.equilibrate or operation.precision else "arrays"
        request = StepRequest(operation, request.options, step=step).quiet()
        status, rcond, *arrays = self.apply(request, a)
        if arrays:
            verdicts = status[..., None, None], rcond[..., None, None]
            arrays = [*verdicts, arrays[0], *(swaps[..., None] for swaps in arrays[1:])]
        return status, rcond, arrays

    def factors_for(self, request: StepRequest, a: Any) -> list[Any]:
        """``factor``'s operands, where they would be of use to a solve and its derivatives."""
        operation = request.operation
        pays = operation.name == "solve" and not operation.equilibrate
        return self.factor(request, a)[2] if pays and request.is_worth_keeping(a) else []

    def tangents(
        self, request: StepRequest, operands: Sequence[Any], values: Sequence[Any], da: Any, db: Any
    ) -> list[Any]:
        """Of the values, from those of the matrix and the right-hand sides. One may be None."""
        (a, b, *arrays), x, times = operands, values[0], self.matmul
        name, inner = request.operation.name, request.inner()
        if name == "cholesky":
            return [self.push(request, x, da)]
        da = da if da is None else self.whole(request.operation, da)
        if name == "inv":
            return [-times(times(x, da), x)]
        if "det" in name:
            trace = (self.inverse(request, a).mT * da).sum((-2, -1))
            return [x * trace] if name == "det" else [x * (trace - trace.real), trace.real]
        change = db if da is None else -times(da, x) if db is None else db - times(da, x)
        if name == "solve":
            return [self.apply(inner, a, change, *arrays)[0]]
        # Golub and Pereyra (1973). With full rank, one of their last two terms is zero.
        residual, extra = b - times(a, x), 0
        squares = 2 * (residual.conj() * change).real.sum(-2)
        if da is not None and a.shape[-2] >= a.shape[-1]:
            change = change + self.solve(inner, a, times(adjoint(da), residual), (), "C")[0]
        elif da is not None:
            extra = times(adjoint(da), self.solve(inner, a, x, (), "C")[0])
            change = change - times(a, extra)
        return [self.apply(inner, a, change)[0] + extra, squares]

    def inverse(self, request: StepRequest, a: Any) -> Any:
        if not request.kept:
            return self.apply(request.inner("inv"), a)[0]
        # Kept factors would send their own identity from the host.
        identity = self.xp.triu(self.xp.tril(self.ones(a)))
        return self.apply(request.inner("solve"), a, identity)[0]

    def push(self, request: StepRequest, factor: Any, change: Any) -> Any:
        """The tangent of a Cholesky factor, from that of its matrix."""
        lower = request.operation.lower
        low, divide = factor if lower else adjoint(factor), request.by_triangle(True)
        half = self.apply(divide, low, self.whole(request.operation, change))[0]
        change = self.matmul(low, self.halved(self.apply(divide, low, adjoint(half))[0]))
        return change if lower else adjoint(change)

    def pull(self, request: StepRequest, factor: Any, given: Any) -> Any:
        """The adjoint of ``push``."""
        lower = request.operation.lower
        up, given = (adjoint(factor), given) if lower else (factor, adjoint(given))
        divide = request.by_triangle(False)
        half = self.apply(divide, up, self.halved(self.matmul(up, self.xp.tril(given))))[0]
        return self.folded(request.operation, self.apply(divide, up, adjoint(half))[0])

    def halved(self, a: Any, lower: bool = True) -> Any:
        """One triangle, with half of the diagonal."""
        ones = self.ones(a)
        weights = (self.xp.tril(ones) + self.xp.tril(ones, -1)) / 2
        return a * (weights if lower else weights.mT)

    def whole(self, operation: Operation, a: Any) -> Any:
        """The matrix that the operation sees in an array, less any unit diagonal."""
        a = a if operation.trans == "N" else a.mT
        if operation.structure not in ("symmetric", "hermitian"):
            return self._band(operation, a)
        return self._mirrored(operation, self.halved(a, operation.lower))

    def folded(self, operation: Operation, g: Any) -> Any:
        """The adjoint of ``whole``: the gradient of the array, from that of the matrix."""
        if operation.structure in ("symmetric", "hermitian"):
            g = self.halved(self._mirrored(operation, g), operation.lower)
        else:
            g = self._band(operation, g)
        return g if operation.trans == "N" else g.mT

    def _mirrored(self, operation: Operation, a: Any) -> Any:
        return a + (a.mT if operation.structure == "symmetric" else adjoint(a))

    def _band(self, operation: Operation, a: Any) -> Any:
        xp, structure, unit = self.xp, operation.structure, int(operation.unit)
        if structure == "general":
            return a
        if structure == "triangular":
            return xp.tril(a, -unit) if operation.lower else xp.triu(a, unit)
        width = int(structure == "tridiagonal")
        return xp.triu(xp.tril(a, width), -width)


def device_name(options: Options) -> str:
    """For work that has yet to run, as for Dask's."""
    device = selection.requested(options.device)
    return device if isinstance(device, str) else device.info.id
