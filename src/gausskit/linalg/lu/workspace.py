"""The buffers and launches for one shape of problem, reusable from call to call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from time import perf_counter
from typing import Any, Literal

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg.blas import copies as moves
from gausskit.linalg.blas.gemm import Pacer
from gausskit.linalg.blas.padding import (
    KERNELS,
    UNIT,
    power_of_two_within,
    round_up,
    stack,
)
from gausskit.linalg.factorisation import Verdicts
from gausskit.linalg.lu.elimination import Elimination, scratch_rows, tensor_room
from gausskit.linalg.shapes import real_type

_VERDICT_SOURCE = KERNELS / "condition.cl"

_PROBES = 4  # as in condition.cl
# A recording can neither report progress nor be interrupted, so only short work is recorded.
SURELY_SHORT_MULTIPLY_ADDS = 3e10
_LONGEST_RECORDING_SECONDS = 0.8


@dataclass(frozen=True)
class Task:
    goal: Literal["invert", "solve", "factor"]
    dtype: np.dtype[Any]
    count: int
    n: int
    sides: int = 0
    # Whether the condition number is estimated from probe columns, which come first in B.
    probed: bool = False
    tensor: bool = False

    @property
    def size(self) -> int:
        return round_up(self.n)

    @property
    def columns(self) -> int:
        return self.size + round_up(self.probed * _PROBES + self.sides)

    @cached_property
    def stored_shape(self) -> tuple[int, int, int]:
        # Rows a power of two apart would all compete for the same cache sets.
        return self.count, self.size, self.columns + UNIT * (self.columns % 256 == 0)

    @cached_property
    def nbytes(self) -> int:
        elements = prod(self.stored_shape) + self.count * self.size * (
            2 * moves.shares_of(self.size) + 3 + scratch_rows(self.size) * (self.goal == "invert")
        )
        elements += self.count * UNIT * UNIT
        elements += prod(tensor_room(self.count, self.size, self.columns)) * self.tensor
        return elements * self.dtype.itemsize

    @property
    def multiply_adds(self) -> float:
        per_entry = self.size if self.goal == "invert" else self.size / 3 + self.sides
        return self.count * self.size**2 * per_entry


class Plan:
    def __init__(self, device: Device, task: Task, stored: Array | None = None) -> None:
        self._device = device
        self._task = task
        count, size, real = task.count, task.size, real_type(task.dtype)
        self.stored = device.empty(task.stored_shape, task.dtype) if stored is None else stored
        self.pivots = device.empty((count, size), np.int32)
        work = self.stored[:, :, : task.columns]
        self._square, self._probes = work[:, :, :size], work[:, :, size:]
        self._sides = self._probes[:, :, _PROBES:]
        self._position = device.empty((count, size), np.int32)
        self._flags = device.empty((count,), np.uint32)
        sums = device.empty(
            (1 + (task.goal == "invert"), count, moves.shares_of(size), task.n), real
        )
        self._sums, self._inverse_sums = sums[0], sums[-1]
        self._bound = device.empty((count,), real)
        self._status = device.empty((count,), np.int8)
        self._elimination = Elimination(
            device, work, self.pivots, self._flags, invert=task.goal == "invert", tensor=task.tensor
        )
        # By strides, so that an interrupt cannot leave loaders under another layout's name.
        self._loaders: dict[object, list[moves.Loader]] = {}
        # A run that gets as far as its verdicts clears them for the next.
        self._flags_are_clear = False
        self._is_short = False
        self._replay: Callable[[], None] | None = None

    def run(
        self,
        a: Array,
        b: Array | None,
        out: Array | None,
        verdicts: Verdicts,
        progress: Callable[[float], None] | None,
    ) -> None:
        """Only the first and last launches see the caller's arrays, so the rest can be recorded."""
        device, task, flags = self._device, self._task, self._flags
        if not self._flags_are_clear:
            device.zero(flags)
        self._flags_are_clear = False
        self._load(a, b)
        self._compute(progress)
        if out is not None and b is not None:
            moves.store_sides(device, out, self._sides, self._status, flags)
        elif out is not None:
            moves.store_inverse(
                device, out, self._square, self._position, self._inverse_sums, self._status, flags
            )
        self._per_matrix(
            "judge",
            *(verdicts.status, verdicts.rcond, verdicts.summary, flags),
            *(task.n, self._sums.shape[1], self._sums, task.goal == "invert", self._inverse_sums),
            *(task.probed, *stack(self._probes), self._bound),
        )
        self._flags_are_clear = True

    def _load(self, a: Array, b: Array | None) -> None:
        """The device idles until these launches, so they are packed once for each layout."""
        device, strides = self._device, (a.strides, b and b.strides)
        loaders = self._loaders.get(strides)
        if loaders is None:
            loaders = [moves.matrix_loader(device, self._square, a, self._sums, self._flags)]
            if b is not None:
                loaders.append(moves.sides_loader(device, self._sides, b, self._flags))
            self._loaders = {strides: loaders}
        loaders[0](a)
        if b is not None:
            loaders[1](b)

    def _compute(self, progress: Callable[[float], None] | None) -> None:
        # A shape that comes only once is not worth recording.
        if self._is_short and self._replay is None:
            self._replay = self._device.record(self._launch)
        if self._replay is not None:
            self._replay()
            return
        products, multiply_adds = self._elimination.products, self._task.multiply_adds
        products.pacer = Pacer(self._device, multiply_adds, progress)
        started = perf_counter()
        try:
            self._launch()
        finally:
            products.pacer = None
        self._is_short = (
            multiply_adds < SURELY_SHORT_MULTIPLY_ADDS
            or perf_counter() - started < _LONGEST_RECORDING_SECONDS
        )

    def _launch(self) -> None:
        task, square, probes = self._task, self._square, self._probes
        triangles = self._elimination.triangles
        if task.probed:
            if not task.sides:
                moves.load_sides(self._device, probes, probes[:, :0, :0], self._flags)
            self._per_matrix("plant_probes", *stack(probes), task.size, task.n)
        self._elimination.forward()
        self._per_matrix("find_status", self._status, self._flags)
        if task.goal == "invert":
            self._elimination.backward()
            moves.find_positions(self._device, self._position, self.pivots)
        if task.probed:
            triangles.solve_sides(square, probes, _PROBES + task.sides, upper=True)
            self._per_matrix("turn_probes", *stack(probes), task.n, self._bound)
            triangles.sweep(square, probes, _PROBES, upper=True, adjoint=True)
            triangles.sweep(square, probes, _PROBES, upper=False, adjoint=True)

    def _per_matrix(self, name: str, *arguments: Argument) -> None:
        task = self._task
        per_matrix(self._device, name, task.dtype, task.count, task.n, *arguments)


def per_matrix(
    device: Device, name: str, dtype: np.dtype[Any], count: int, n: int, *arguments: Argument
) -> None:
    """Launch one of condition.cl's kernels."""
    limits = device.limits
    most = 1024 if limits.shuffles and n > 512 and count < limits.compute_units else 256
    group = 1 if limits.cpu_kernels else power_of_two_within(min(most, limits.max_group))
    device.kernel(_VERDICT_SOURCE, name, dtype=dtype, group=group)((count,), *arguments)
