"""The buffers and launches for one shape of large problem, reusable from call to call."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg import judge
from gausskit.linalg.blas import copies
from gausskit.linalg.blas.launching import KERNELS, UNIT, power_of_two_within, round_up, stack
from gausskit.linalg.blas.recording import Recording
from gausskit.linalg.factorisation import Goal
from gausskit.linalg.lu.elimination import Elimination, scratch_rows, tensor_room
from gausskit.linalg.report import Report
from gausskit.linalg.shapes import real_type

_CONDITION_SOURCE = KERNELS / "condition.cl"
_GROWTH_SOURCE = Path(__file__).with_name("kernels") / "growth.cl"

_PROBES = 4  # as in condition.cl


@dataclass(frozen=True)
class Extent:
    goal: Goal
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
            2 * copies.shares_of(self.size) + 3 + scratch_rows(self.size) * (self.goal == "invert")
        )
        elements += self.count * UNIT * UNIT
        elements += prod(tensor_room(self.count, self.size, self.columns)) * self.tensor
        return elements * self.dtype.itemsize

    @property
    def multiply_adds(self) -> float:
        per_entry = self.size if self.goal == "invert" else self.size / 3 + self.sides
        return self.count * self.size**2 * per_entry


class Workspace:
    def __init__(self, device: Device, extent: Extent, stored: Array | None = None) -> None:
        self._device, self._extent = device, extent
        count, size, real = extent.count, extent.size, real_type(extent.dtype)
        inverts = extent.goal == "invert"
        self.stored = device.empty(extent.stored_shape, extent.dtype) if stored is None else stored
        self.swaps = device.empty((count, size), np.int32)
        work = self.stored[:, :, : extent.columns]
        self._square, self._probes = work[:, :, :size], work[:, :, size:]
        self._sides = self._probes[:, :, _PROBES:]
        self._answer = self._sides[:, : extent.n, : extent.sides]
        self._position = device.empty((count, size), np.int32)
        self._findings = device.empty((2, count), np.uint32)
        self._flags, self._peaks = self._findings[0], self._findings[1]
        sums = device.empty((1 + inverts, count, copies.shares_of(size), extent.n), real)
        self._sums, self._inverse_sums = sums[0], sums[-1]
        self._bound = device.empty((count,), real)
        # A solve's verdicts on its matrices alone.
        self._own = Report.of_each(device.empty((count,), np.int8), device.empty((count,), real))
        self._elimination = Elimination(
            device, work, self.swaps, self._flags, invert=inverts, tensor=extent.tensor
        )
        self._recording = Recording(device, self._elimination.products, extent.multiply_adds)
        # By strides, so that an interrupt cannot leave loaders under another layout's name.
        self._loaders: dict[object, list[copies.Loader]] = {}
        # A run that gets as far as its verdicts clears them for the next.
        self._findings_are_clear = False

    def run(self, a: Array, b: Array | None, out: Array | None, report: Report) -> None:
        """Only the first and last launches see the caller's arrays, so the rest can be recorded."""
        device = self._device
        if not self._findings_are_clear:
            device.zero(self._findings)
        self._findings_are_clear = False
        self._load(a, b)
        self._recording.run(self._launch, report.progress)
        if out is not None and b is not None:
            copying.copy(device, out, self._answer)
            judge.on_device(device, out, b, self._own.status, self._own.rcond, report)
        else:
            if out is not None:
                arrays = self._square, self._position, self._inverse_sums, self._flags
                copies.store_inverse(device, out, *arrays)
            self._conclude(report)
        self._findings_are_clear = True

    def _load(self, a: Array, b: Array | None) -> None:
        """The device idles until these launches, so they are packed once for each layout."""
        device, strides = self._device, (a.strides, b and b.strides)
        loaders = self._loaders.get(strides)
        if loaders is None:
            loaders = [copies.matrix_loader(device, self._square, a, self._sums, self._flags)]
            if b is not None:
                loaders.append(copies.sides_loader(device, self._sides, b))
            self._loaders = {strides: loaders}
        loaders[0](a)
        if b is not None:
            loaders[1](b)

    def _launch(self) -> None:
        device, extent, square, probes = self._device, self._extent, self._square, self._probes
        triangles = self._elimination.triangles
        if extent.probed:
            if not extent.sides:
                copies.load_sides(device, probes, probes[:, :0, :0])
            self._per_matrix("plant_probes", *stack(probes), extent.size, extent.n)
        self._elimination.forward()
        measure, groups = copies.walker(device, _GROWTH_SOURCE, "measure_growth", square)
        measure(groups, *stack(square), extent.n, self._peaks)
        if extent.goal == "invert":
            self._elimination.backward()
            copies.find_positions(device, self._position, self.swaps)
        if extent.probed:
            triangles.solve_sides(square, probes, _PROBES + extent.sides, upper=True)
            self._per_matrix("turn_probes", *stack(probes), extent.n, self._bound)
            triangles.sweep(square, probes, _PROBES, upper=True, adjoint=True)
            triangles.sweep(square, probes, _PROBES, upper=False, adjoint=True)
        if extent.goal == "solve":
            self._conclude(self._own)

    def _conclude(self, report: Report) -> None:
        extent = self._extent
        self._per_matrix(
            "conclude",
            *(*report.arguments, self._flags, self._peaks, extent.n, self._sums.shape[1]),
            *(self._sums, extent.goal == "invert", self._inverse_sums),
            *(extent.probed, *stack(self._probes), self._bound),
        )

    def _per_matrix(self, name: str, *arguments: Argument) -> None:
        """Launch one of condition.cl's kernels."""
        limits, extent = self._device.limits, self._extent
        is_alone = limits.shuffles and extent.n > 512 and extent.count < limits.compute_units
        most = min(1024 if is_alone else 256, limits.max_group)
        group = 1 if limits.cpu_kernels else power_of_two_within(most)
        kernel = self._device.kernel(_CONDITION_SOURCE, name, dtype=extent.dtype, group=group)
        kernel((extent.count,), *arguments)
