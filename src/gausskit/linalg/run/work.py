"""What a call asks for, wherever it will run: its operation, shapes and types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gausskit.linalg.factorisation import Goal, Operation
from gausskit.linalg.shapes import Shape, Systems, order_of, real_type, working_type

# An array's shape and type.
Signature = tuple[Shape, np.dtype[Any]]


_GOALS: dict[str, Goal] = {
    "solve": "solve",
    "inv": "invert",
    "cholesky": "triangle",
    "lstsq": "solve",
}


class Work:
    def __init__(self, operation: Operation, *operands: Signature) -> None:
        self.operation, self.operands = operation, operands
        name, a = operation.name, operands[0][0]
        self.goal = _GOALS.get(name, "factor")
        self.is_fit = name == "lstsq"
        # An inverse solves for the identity, and factors alone for no column at all.
        b = operands[1][0] if self.goal == "solve" else (order_of(a), a[-1] * (name == "inv"))
        self.systems = Systems(a, b, square=not self.is_fit)
        self.m, self.n = a[-2:]
        n = self.n
        self.dtype = working_type(*[dtype for _, dtype in operands])
        _check_precision(operation.precision, self.dtype)
        self.has_vector = len(b) == 1
        self.batch = self.systems.batch
        self.count, self.matrices = prod(self.batch), prod(a[:-2])
        self.is_empty = not ((n or self.is_fit) and self.count)

        real, answer = real_type(self.dtype), self.systems.answer_shape[len(self.batch) :]
        core = {"factor": (), "triangle": (n, n)}.get(self.goal, answer)
        values = {"value": (core, self.dtype)}
        if name == "slogdet":
            values["logabsdet"] = (), real
        if self.is_fit:
            values |= {"residuals": (self.systems.shape[-1:], real), "rank": ((), np.dtype("i4"))}
        # The axes that follow the batch's, and the type. Checkpoints hold these names too.
        self.outputs: dict[str, Signature] = {} if name == "factor" else values
        self.values = len(self.outputs)
        self.outputs["status"] = (), np.dtype(np.int8)
        if "det" not in name:
            self.outputs["rcond"] = (), real
        self.results = [((*self.batch, *core), dtype) for core, dtype in self.outputs.values()]
        # Of the outputs, for each system.
        self.output_bytes = sum(prod(core) * kind.itemsize for core, kind in self.outputs.values())


work_with = lru_cache(maxsize=1024)(Work)


def work_of(operation: Operation, operands: Sequence[Any]) -> Work:
    return work_with(operation, *[(operand.shape, operand.dtype) for operand in operands])


def _check_precision(precision: str | None, dtype: np.dtype[Any]) -> None:
    if precision not in (None, "mixed", "tensor"):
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
