"""One call's work: its shapes and types, and how the host and a device each do it.

A task's methods take the operands, or the same chunk of each. They return packed stacks, with one
batch axis, in the order of ``outputs``.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop import Operand
from gausskit.linalg import on_device, stacks
from gausskit.linalg import refine as mixed
from gausskit.linalg import verdicts as complaints
from gausskit.linalg.lu import host
from gausskit.linalg.lu.host import Stack
from gausskit.linalg.on_device import Options, Progress
from gausskit.linalg.shapes import Shape, order_of, real_type, systems_of, working_type
from gausskit.linalg.verdicts import Culprits, Index

Factored = TypeVar("Factored")

_STATUS = np.dtype(np.int8)


class Task(ABC):
    name: str
    batch: Shape
    # The axes that follow the batch's, and the type, for each output.
    outputs: dict[str, tuple[Shape, np.dtype[Any]]]
    k = 0

    def __init__(self, operands: Sequence[Operand], precision: str | None) -> None:
        self.operands = operands
        self.precision = precision
        self.n = order_of(operands[0].shape)
        self.batch = operands[0].shape[:-2]
        self.dtype = working_type(*[operand.dtype for operand in operands])
        if precision is not None:
            _check_precision(precision, self.dtype)

    @property
    def is_empty(self) -> bool:
        return not self.n or 0 in self.batch

    def options(self, summary: Array | None = None, progress: Progress | None = None) -> Options:
        return Options(summary, self.precision == "tensor", progress)

    def output_shapes(self) -> list[Shape]:
        return [(*self.batch, *shape) for shape, _ in self.outputs.values()]

    def empty_outputs(self) -> list[Stack]:
        """A 0 x 0 matrix is OK, with a determinant and an rcond of 1."""
        return [
            np.full((*self.batch, *shape), name in ("value", "rcond"), dtype)
            for name, (shape, dtype) in self.outputs.items()
        ]

    @abstractmethod
    def on_host(self, operands: Sequence[Stack], helper: Device | None = None) -> Sequence[Stack]:
        """``helper`` is a device with no float64, which does the single half of mixed precision."""

    @abstractmethod
    def on_device(
        self, device: Device, operands: Sequence[Array], options: Options
    ) -> Sequence[Array]: ...

    def complain(self, device: Device | None, culprits: Culprits) -> None:
        """Raise or warn."""
        complaints.complain_of_answers(
            culprits,
            real_type(self.dtype),
            with_b=self.name == "solve",
            zero_pivot=partial(self._zero_pivot, device),
        )

    def _zero_pivot(self, device: Device | None, index: Index) -> int:
        """Factor that one matrix again, where it was found singular."""
        a = self.operands[0]
        axes = len(a.shape) - 2
        places = zip(index[len(index) - axes :], a.shape, strict=False)
        matrix = a[tuple(min(place, extent - 1) for place, extent in places)]
        if device is None:
            return host.smallest_pivot(host.factor(cast(Stack, matrix), self.dtype).diagonal(0))
        matrix = stacks.on_device(device, matrix, self.dtype)
        factored = on_device.factor(device, matrix, self.dtype, Options(), estimate=False)
        return host.smallest_pivot(device.to_host(factored.diagonal(0)))

    def _answer(self, shape: Shape) -> dict[str, tuple[Shape, np.dtype[Any]]]:
        rcond = (), real_type(self.dtype)
        return {"value": (shape, self.dtype), "status": ((), _STATUS), "rcond": rcond}


class Solution(Task):
    name = "solve"

    def __init__(self, operands: Sequence[Operand], precision: str | None) -> None:
        a, b = operands
        systems = systems_of(a.shape, b.shape)
        super().__init__((a, stacks.as_columns(b)), precision)
        self.batch, self.k = systems.batch, systems.shape[-1]
        self.outputs = self._answer(systems.answer_shape[len(self.batch) :])
        self._is_shared = systems.is_shared
        self._kept: tuple[Operand, object] | None = None

    def on_host(self, operands: Sequence[Stack], helper: Device | None = None) -> Sequence[Stack]:
        a, b = operands

        def solve_columns(b: Stack) -> host.Answer:
            if b.size and (helper or (self._refines(b) and self.n > host.SMALL)):
                return mixed.refine_on_host(helper, host.as_stack(a, self.dtype), b)
            if self._is_shared and self.n > host.SMALL:
                return self._once(a, lambda: host.factor(a, self.dtype)).solve(b)
            return host.solve_columns(a, b)

        return host.solve_systems(systems_of(a.shape, b.shape), b, self.dtype, solve_columns)

    def on_device(
        self, device: Device, operands: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        a, b = operands
        systems = systems_of(a.shape, b.shape)
        if self.k and not self._is_shared and not self._refines(b):
            return on_device.solve(
                device, a, stacks.broadcast(b, systems.shape), self.dtype, options
            )
        unread = self.options(progress=options.progress)

        def solve_columns(b: Array) -> on_device.Answer:
            if self._refines(b):
                stack = stacks.as_stack(device, a, self.dtype)
                return mixed.refine_on_device(device, stack, unread, b)
            return self._once(a, lambda: on_device.factor(device, a, self.dtype, unread)).solve(b)

        return on_device.solve_systems(device, systems, b, self.dtype, options, solve_columns)

    def _refines(self, b: Operand) -> bool:
        return self.precision == "mixed" and mixed.pays(self.n, b.shape[-1])

    def _once(self, a: Operand, factor: Callable[[], Factored]) -> Factored:
        """Chunks that share their matrices are given the same object, and share the factors."""
        if self._kept is None or self._kept[0] is not a:
            self._kept = None
            self._kept = a, factor()
        return cast(Factored, self._kept[1])


class Inverse(Task):
    name = "inv"

    def __init__(self, operands: Sequence[Operand], precision: str | None) -> None:
        super().__init__(operands, precision)
        self.outputs = self._answer((self.n, self.n))

    def on_host(self, operands: Sequence[Stack], helper: Device | None = None) -> Sequence[Stack]:
        (a,) = operands
        # Refining an inverse takes products in double that cost more than inverting in double.
        if helper is None:
            return host.invert(a, self.dtype)
        ones = np.broadcast_to(np.eye(self.n), a.shape)
        return Solution((a, ones), self.precision).on_host((a, ones), helper)

    def on_device(
        self, device: Device, operands: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        return on_device.invert(device, operands[0], self.dtype, options)


class Determinant(Task):
    name = "det"
    # Factors that were made earlier, to be used in place of an operand.
    factored: Any = None

    def __init__(self, operands: Sequence[Operand], precision: str | None) -> None:
        super().__init__(operands, precision)
        self._logarithm = self.name == "slogdet"
        size = {"logabsdet": ((), real_type(self.dtype))} if self._logarithm else {}
        self.outputs = {"value": ((), self.dtype), **size, "status": ((), _STATUS)}

    def on_host(self, operands: Sequence[Stack], helper: Device | None = None) -> Sequence[Stack]:
        return host.determinant(self.factored or operands[0], self.dtype, logarithm=self._logarithm)

    def on_device(
        self, device: Device, operands: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        unread = self.options(progress=options.progress)
        factored = self.factored or on_device.factor(
            device, operands[0], self.dtype, unread, estimate=False
        )
        return on_device.determinant(factored, options, logarithm=self._logarithm)

    def complain(self, device: Device | None, culprits: Culprits) -> None:
        complaints.complain_of_determinants(culprits)


class LogDeterminant(Determinant):
    name = "slogdet"


def _check_precision(precision: str, dtype: np.dtype[Any]) -> None:
    if precision not in ("mixed", "tensor"):
        raise ValueError(f"precision must be None, 'mixed' or 'tensor', not {precision!r}")
    if precision == "mixed" and dtype.char not in "dD":
        raise ValueError(
            f"precision='mixed' refines to double precision, but the input is {dtype}. Convert it "
            "to float64 or complex128, or leave precision out."
        )
    if precision == "tensor" and dtype != np.float32:
        raise ValueError(
            f"precision='tensor' is for float32, but the input is {dtype}. Convert it to float32, "
            "or leave precision out."
        )
