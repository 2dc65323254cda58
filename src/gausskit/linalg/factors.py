"""LU factors that are kept for further use."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.device.interop import NUMPY, Home, Operand, home_of
from gausskit.device.selection import DeviceChoice
from gausskit.linalg import on_device, stacks
from gausskit.linalg.lu import host
from gausskit.linalg.lu.host import Stack
from gausskit.linalg.on_device import Options, Progress
from gausskit.linalg.results import SlogdetResult
from gausskit.linalg.run import call as dispatch
from gausskit.linalg.run.call import Call
from gausskit.linalg.run.tasks import Determinant, LogDeterminant, Solution, Task
from gausskit.linalg.shapes import Shape, real_type, systems_of
from gausskit.linalg.shortcut import FactoredShortcut

_STRICT = Call(strict=True, device=None)


class LUFactors:
    """The pivoted LU factors of a matrix or a batch, from :func:`lu_factor`.

    They stay on their device, and do not depend on the input any more. Results are the kind of
    array that was factored, unless ``b`` is a device array.

    Attributes
    ----------
    shape, dtype
        Those of the matrices, after promotion.
    rcond
        An estimate of each matrix's reciprocal condition number in the 1-norm.
    device
        Where the factors are, as ``device=`` would name it.
    """

    shape: Shape
    dtype: np.dtype[Any]
    rcond: Any
    device: str

    def __init__(self, a: Any, device: DeviceChoice, progress: Progress | None) -> None:
        if dispatch.is_lazy(a):
            raise TypeError("factors cannot be kept for a Dask array. Use solve, or .compute() it.")
        self._home = home = home_of(a)
        task = _Factoring([home.view(a)], None)
        call = Call(strict=True, device=device, progress=progress)
        (self.rcond,), self._device = dispatch.place_and_run(dispatch.run_whole, home, task, call)
        self._factored = task.factored
        self.shape, self.dtype = task.operands[0].shape, task.dtype
        self.device = dispatch.name_of(self._device)
        self._shortcut = None
        if isinstance(self._factored, on_device.DeviceFactors):
            self._shortcut = FactoredShortcut(self._factored, self.shape)

    def solve(self, b: Any) -> Any:
        """Solve ``a @ x = b``, with the shapes and broadcasting of :func:`gausskit.solve`.

        ``b`` may be complex for real factors, but not of a higher precision than theirs.
        """
        if dispatch.is_lazy(b):
            raise TypeError("kept factors cannot take a Dask array. Use solve, or .compute() it.")
        home = home_of(b)
        if home is NUMPY:
            home = self._home
        elif home.device is not None:
            home.choose(self._device or "host")
        operand = home.view(b)
        answer = self._shortcut(home, operand) if self._shortcut else None
        return self._solve(home, operand) if answer is None else answer

    def inv(self) -> Any:
        """The inverse. :func:`gausskit.inv` is quicker if nothing else is wanted of the factors."""
        with dispatch.session_of(self._device, self._home):
            return self._solve(
                self._home, stacks.identity(self._device, self.shape[-1], self.dtype)
            )

    def slogdet(self) -> SlogdetResult:
        """As :func:`gausskit.slogdet`."""
        return SlogdetResult(*self._determinant(LogDeterminant))

    def det(self) -> Any:
        """As :func:`gausskit.det`."""
        return self._determinant(Determinant)[0]

    def __repr__(self) -> str:
        return f"<LUFactors of {self.dtype} {self.shape} on {self.device}>"

    @cached_property
    def _stand_in(self) -> Stack:
        """Tasks take their shapes and types from operands, and this one holds no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def _solve(self, home: Home, b: Operand) -> Any:
        task = _Substitution((self._stand_in, b), self._factored)
        return dispatch.run_whole(home, task, self._device, _STRICT)[0]

    def _determinant(self, kind: type[Determinant]) -> list[Any]:
        task = kind([self._stand_in], None)
        task.operands, task.factored = [], self._factored
        return dispatch.run_whole(self._home, task, self._device, _STRICT)


class _Factoring(Task):
    """Gives rcond as its value, and keeps the factors."""

    name = "lu_factor"
    factored: Any = None

    def __init__(self, operands: Sequence[Operand], precision: None) -> None:
        super().__init__(operands, precision)
        verdicts = self._answer(())
        self.outputs = {**verdicts, "value": verdicts["rcond"]}

    def on_host(self, operands: Sequence[Stack], helper: Device | None = None) -> Sequence[Stack]:
        self.factored = factored = host.factor(operands[0], self.dtype)
        status = factored.status.copy()
        # One warning is enough, so later solves start from a clean verdict.
        factored.status[:] = 0
        return factored.rcond.copy(), status, factored.rcond

    def on_device(
        self, device: Device, operands: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        self.factored = factored = on_device.factor(device, operands[0], self.dtype, options)
        status = factored.status
        factored.factors.status = device.empty(status.shape, status.dtype)
        device.zero(factored.status)
        return factored.rcond, status, factored.rcond


class _Substitution(Solution):
    def __init__(self, operands: tuple[Stack, Operand], factored: Any) -> None:
        super().__init__(operands, None)
        a, b = self.operands
        if real_type(self.dtype) != real_type(a.dtype):
            raise TypeError(
                f"the factors are {a.dtype}, too coarse for a right-hand side of {b.dtype}. "
                "Convert that to single precision, or factor in double."
            )
        self.operands = (b,)
        self._systems = systems_of(a.shape, b.shape)
        self._factored, self._factor_type = factored, a.dtype

    def on_host(self, operands: Sequence[Stack], helper: Device | None = None) -> Sequence[Stack]:
        def solve_columns(b: Stack) -> host.Answer:
            # To real factors, a complex column is two real ones.
            x, status, rcond = self._factored.solve(np.ascontiguousarray(b).view(self._factor_type))
            return x.view(self.dtype), status, rcond

        return host.solve_systems(self._systems, operands[0], self.dtype, solve_columns)

    def on_device(
        self, device: Device, operands: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        def solve_columns(b: Array) -> on_device.Answer:
            if b.dtype != self._factor_type:
                b = _retyped(packed(device, b), self._factor_type)
            x, status, rcond = self._factored.solve(b)
            return _retyped(x, self.dtype), status, rcond

        arguments = self._systems, operands[0], self.dtype, options, solve_columns
        return on_device.solve_systems(device, *arguments)


def _retyped(stack: Array, dtype: np.dtype[Any]) -> Array:
    """The bytes of a packed stack as another type, which changes its number of columns."""
    count, n, k = stack.shape
    k, offset = (size * stack.dtype.itemsize // dtype.itemsize for size in (k, stack.offset))
    return Array(stack.buffer, dtype, (count, n, k), (n * k, k, 1), offset)
