"""Prepared calls: plain `inv` or `solve` of packed device arrays, and solves with kept factors.

A gigabyte of small matrices takes a third of a millisecond, as does one of order 256, so the
general path's decisions would be a good part of the call. They depend only on the operands'
layout, and are made once here.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop import Home, Operand
from gausskit.linalg import stacks
from gausskit.linalg.factorisation import Prepared
from gausskit.linalg.on_device import DeviceFactors, engine_for
from gausskit.linalg.shapes import Shape
from gausskit.linalg.summary import Trouble, summaries_of, trouble_in_summary

# An array's type, shape and strides.
Layout = tuple[np.dtype[Any], Shape, Shape]


class Shortcut:
    def __init__(self, device: Device, launch: Prepared, answer: Shape) -> None:
        self.device, self._launch, self._shape = device, launch, answer
        self._summaries = summaries_of(device)

    def __call__(self, home: Home, a: Array, b: Array) -> tuple[Any, Trouble | None]:
        """The answer as the caller's kind of array. For an inverse ``b`` is ``a``."""
        device, dtype = self.device, a.dtype
        with device.session(home.queue):
            summary = self._summaries.take()
            out = device.empty(self._shape, dtype)
            self._launch(a, b, out, summary)
            answer = home.give(device, out)
            return answer, trouble_in_summary(self._summaries.redeem(summary), dtype)


class FactoredShortcut:
    """Solves with kept factors, for right-hand sides that pair one to one with their matrices."""

    def __init__(self, factored: DeviceFactors, shape: Shape) -> None:
        self._factored, self._shape = factored, shape
        # The latest one alone, by its number of columns.
        self._solvers: dict[int, Callable[[Array, Array], Array] | None] = {}

    def __call__(self, home: Home, b: Operand) -> Any:
        """The answer. None sends the call down the general path, which also explains trouble."""
        device, lu = self._factored.device, self._factored.factors.lu
        if b.dtype != lu.dtype or not _is_paired(self._shape, b.shape):
            return None
        count, n, _ = lu.shape
        sides = b.size // (count * n)
        with device.session(home.queue):
            if sides not in self._solvers:
                self._solvers = {sides: self._factored.repeated_solver(sides)}
            solver = self._solvers[sides]
            if solver is None:
                return None
            stack = stacks.on_device(device, stacks.as_columns(b), lu.dtype)
            summaries = summaries_of(device)
            summary = summaries.take()
            x = solver(stacks.as_stack(device, stack, lu.dtype), summary)
            answer = home.give(device, x.reshape(*b.shape))
            return None if any(summaries.redeem(summary)) else answer


def find(device: Device, operands: Sequence[Operand]) -> Shortcut | None:
    """For an inverse's one operand or a solve's two. None sends the call down the general path."""
    layouts = []
    for operand in operands:
        if type(operand) is not Array:
            return None
        layouts.append((operand.dtype, operand.shape, operand.strides))
    return _prepare(device, device.tuning.revision, *layouts)


@lru_cache(maxsize=256)
def _prepare(device: Device, revision: int, *layouts: Layout) -> Shortcut | None:
    """``revision`` is there to be part of the key."""
    dtype, a, _ = layouts[0]
    b = layouts[-1][1]
    is_regular = dtype.char in "fdFD" and dtype.isnative and len(a) >= 2 and a[-1] == a[-2]
    if not (is_regular and _is_paired(a, b)):
        return None
    if any(layout[0] != dtype or not Array(None, *layout).is_packed for layout in layouts):
        return None
    count, n = prod(a[:-2]), a[-1]
    sides = prod(b) // (count * n) if layouts[1:] else 0
    with device.session():
        launch = engine_for(device, dtype, n).prepare(device, dtype, count, n, sides)
        return None if launch is None else Shortcut(device, launch, b)


def _is_paired(a: Shape, b: Shape) -> bool:
    return (b[:-1] == a[:-1] or (len(a) == 2 and b == a[:1])) and 0 not in b
