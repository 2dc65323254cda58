"""More work with factors that were made earlier."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.device.interop import Home, Viewed
from gausskit.linalg.cholesky import Cholesky, Triangular
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.lu import arrays
from gausskit.linalg.places import Place
from gausskit.linalg.run import call, cost
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.plan import plan_for
from gausskit.linalg.run.work import work_of


class Reusable:
    # The verdicts, as the caller's kind of array, if the factors were made here.
    status: Any
    rcond: Any

    def __init__(self, operation: Operation, place: Place, factors: Any) -> None:
        self._operation, self.place, self._factors = operation, place, factors
        self.shape, self.dtype = factors.shape, factors.dtype

    @classmethod
    def of(cls, operation: Operation, a: Any, options: Options, *, warned: bool = True) -> Reusable:
        """Unless the caller was ``warned``, later verdicts still tell of poor conditioning."""
        verdicts, plan, factors = call.run(operation._replace(name="factor"), [a], options)
        if factors:
            factors.is_kept = warned
        # An empty array has no factors, and stands for itself.
        shape, dtype = plan.work.operands[0][0], plan.work.dtype
        kept = cls(operation, plan.place, factors or np.empty(shape, dtype))
        kept.status, kept.rcond = verdicts
        return kept

    @classmethod
    def from_arrays(cls, operation: Operation, given: Sequence[Viewed], device: Any) -> Reusable:
        """``given`` is a status, an rcond and what ``as_arrays`` gave, each as matrices."""
        home, operands = given[0].home, [x.operand for x in given]
        shape, dtype = operands[2].shape, operands[2].dtype
        work = work_of(operation._replace(name="factor"), operands[2:3])
        place = cost.choose(home.choose(device), work, from_host=home.device is None)
        if work.is_empty:
            return cls(operation, place, np.empty(shape, dtype))
        with place.session(home.queue):
            status, rcond, factor, *swaps = (
                place.stack(place.upload(x, x.dtype), x.dtype) for x in operands
            )
            if operation.method is Cholesky:
                held = Operation("solve", Triangular, None, "hermitian", operation.lower)
                factors = Triangular.at(place, dtype, work.n, held).factor(factor, None)
                place.copy(factors.status, status[:, 0, 0])
            else:
                factors = arrays.load(place, factor, swaps[0], status[:, 0, 0])
            place.copy(factors.rcond, rcond[:, 0, 0])
        factors.shape = shape
        return cls(operation, place, factors)

    def as_arrays(self, home: Home, *, transposed: bool = False) -> list[Any]:
        """Cholesky's triangle, or LU and its swaps as LAPACK has them. LU may be ``transposed``."""
        if self._operation.method is Cholesky:
            return self.run("cholesky", home, [], "N", Options(False))[:1]
        place, shapes = self.place, ((self.shape, self.dtype), (self.shape[:-1], np.dtype("i4")))
        with place.session(home.queue):
            device = place.device
            lu, swaps = (home.empty(device, *x) if device else np.empty(*x) for x in shapes)
            if lu.size:
                arrays.store(self._factors, lu, swaps, transposed=transposed)
            return [home.give(device, lu), home.give(device, swaps)]

    def run(
        self, name: Any, home: Home, sides: Sequence[Any], trans: Any, options: Options
    ) -> list[Any]:
        """``sides`` holds the right-hand side, as ``home`` views it, or nothing."""
        operands = [self._factors, *sides]
        if trans != "N" and not getattr(self._factors, "is_kept", True):
            # A plan transposes only factors that are kept.
            operands[0] = copy.copy(self._factors)
            operands[0].is_kept = True
        work = work_of(self._operation._replace(name=name, trans=trans), operands)
        if work.dtype.char.lower() != self.dtype.char.lower():
            raise TypeError(
                f"the factors are {self.dtype}, too coarse for a right-hand side of "
                f"{sides[0].dtype}. Convert that to single precision, or factor in double."
            )
        device = self.place.device
        if home.device is not None and home.device is not device:
            if device and type(device) is not type(home.device) and device.info == home.device.info:
                raise TypeError(
                    "kept factors cannot be used both in a CUDA graph and outside it. Factor the "
                    "matrix inside the capture, or use solve."
                )
            home.choose(device or "host")
        return call.run_plan(plan_for(self.place, work), home, operands, options)[0]
