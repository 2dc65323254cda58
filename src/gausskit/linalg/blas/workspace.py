"""The buffers and launches for one shape of large problem, reusable from call to call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device, Kernel
from gausskit.device.rehearsal import build_ahead
from gausskit.linalg import judge
from gausskit.linalg.blas import copies
from gausskit.linalg.blas.blocks import BlockSteps, tensor_room
from gausskit.linalg.blas.launching import UNIT, pitch_for, power_of_two_within, round_up
from gausskit.linalg.blas.recording import PlacedRecordings, Recording
from gausskit.linalg.factorisation import Goal
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.shapes import real_type

# In work of fewer multiply-adds, the gaps between its first launches would show.
_BRIEF = 3e9


@dataclass(frozen=True)
class Extent:
    """The padded working matrices [A | probes | B]."""

    kind: type["Workspace"]
    goal: Goal
    dtype: np.dtype[Any]
    count: int
    n: int
    sides: int = 0
    # Whether the condition number is estimated, from probe columns.
    probed: bool = False
    # Scratch for each line of a product on tensor cores, if they are used.
    tensor: int = 0
    # Which triangle of the input is read, where only one is.
    lower: bool = True

    @property
    def size(self) -> int:
        return round_up(self.n)

    @property
    def columns(self) -> int:
        return self.size + round_up(self.probed * self.kind.probes + self.sides)

    @cached_property
    def stored_shape(self) -> tuple[int, int, int]:
        return self.count, self.size, pitch_for(self.columns)

    @cached_property
    def nbytes(self) -> int:
        rows = 2 * copies.shares_of(self.size) + 3 + self.kind.spare_rows(self)
        elements = prod(self.stored_shape) + self.count * (self.size * rows + UNIT * UNIT)
        elements += prod(tensor_room(self.count, self.size, self.columns, self.tensor))
        return elements * self.dtype.itemsize

    @property
    def multiply_adds(self) -> float:
        factoring = self.kind.flops * self.size / 2
        per_entry = 3 * factoring if self.goal == "invert" else factoring + self.sides
        return self.count * self.size**2 * per_entry

    @property
    def is_brief(self) -> bool:
        return self.multiply_adds < _BRIEF


class Workspace:
    """A factorisation fills in the steps. ``stored`` is memory of the caller's to work in."""

    probes: ClassVar[int]
    flops: ClassVar[float]
    _condition_source: ClassVar[Path]
    _blocks: BlockSteps
    # LAPACK's record, if rows are swapped.
    swaps: Array | None = None

    def __init__(self, device: Device, extent: Extent, stored: Array | None = None) -> None:
        self._device, self._extent = device, extent
        count, size, real = extent.count, extent.size, real_type(extent.dtype)
        self.stored = device.empty(extent.stored_shape, extent.dtype) if stored is None else stored
        self._work = self.stored[:, :, : extent.columns]
        self._square, self._probes = self._work[:, :, :size], self._work[:, :, size:]
        self._sides = self._probes[:, :, self.probes :]
        self._answer = self._sides[:, : extent.n, : extent.sides]
        self._findings = device.empty((2, count), np.uint32)
        self._flags = self._findings[0]
        shape = 1 + (extent.goal == "invert"), count, copies.shares_of(size), extent.n
        sums = device.empty(shape, real)
        self._sums, self._inverse_sums = sums[0], sums[-1]
        # The verdicts on the matrices alone come first where an answer has yet to be judged, or
        # where the result overwrites the factors.
        self._is_judged = extent.goal == "solve" or (extent.goal == "triangle" and bool(stored))
        self._own = Report.of_each(device.empty((count,), np.int8), device.empty((count,), real))
        # By strides, so that an interrupt cannot leave loaders under another layout's name.
        self._loaders: dict[object, list[copies.Loader]] = {}
        # A run that gets as far as its verdicts clears them for the next.
        self._findings_are_clear = False
        is_placed = device.info.backend == "cuda" and extent.is_brief
        self._placed = PlacedRecordings(device) if is_placed else None

    def run(self, a: Array, b: Array | None, out: Array | None, report: Report) -> None:
        device = self._device
        if not self._findings_are_clear:
            self._build_kernels(a, b, out, report._replace(progress=None))
            device.zero(self._findings)
        self._findings_are_clear = False
        in_parts = partial(self._in_parts, report.progress)
        if self._placed:
            self._placed.run(self._in_one, in_parts, a, b, out)
        else:
            in_parts(a, b, out)
        if self._is_judged:
            nothing = self._answer[:, :, :0]
            x, b = (out, b) if out and b else (nothing, nothing)
            judge.on_device(device, x, b, self._own.status, self._own.rcond, report)
        else:
            self._conclude(report)
        self._findings_are_clear = True

    @staticmethod
    def spare_rows(extent: Extent) -> int:
        """How many rows of other memory it takes."""
        raise NotImplementedError

    @cached_property
    def _recording(self) -> Recording:
        return Recording(self._device, self._blocks.products, self._extent.multiply_adds)

    def _build_kernels(self, *arguments: Any) -> None:
        """Once for each kind of work and range of sizes, which have most kernels in common."""
        device, extent = self._device, self._extent

        def rehearse(stand_in: Device) -> None:
            type(self)(stand_in, extent, self.stored).run(*arguments)

        key: Any = build_ahead, extent.kind, extent.goal, extent.dtype, extent.size.bit_length()
        device.cached(key, lambda: build_ahead(device, rehearse))

    def _in_one(self, a: Array, b: Array | None, out: Array | None) -> None:
        self._load(a, b)
        self._commands()
        self._unload(out)

    def _in_parts(
        self, progress: Progress | None, a: Array, b: Array | None, out: Array | None
    ) -> None:
        """Only the first and last launches see the caller's arrays, so the rest can be recorded."""
        self._load(a, b)
        self._recording.run(self._commands, progress)
        self._unload(out)

    def _load(self, a: Array, b: Array | None) -> None:
        """The device idles until these launches, so they are packed once for each layout."""
        strides = a.strides, b and b.strides
        loaders = self._loaders.get(strides)
        if loaders is None:
            loaders = [self._loader(a)]
            if b is not None:
                loaders.append(copies.sides_loader(self._device, self._sides, b))
            self._loaders = {strides: loaders}
        loaders[0](a)
        if b is not None:
            loaders[1](b)

    def _unload(self, out: Array | None) -> None:
        if out is not None and self._extent.goal == "solve":
            copying.copy(self._device, out, self._answer)
        elif out is not None:
            self._store(out)

    def _commands(self) -> None:
        self._launch()
        if self._is_judged:
            self._conclude(self._own)

    def _per_matrix(self, name: str, *arguments: Argument) -> None:
        """Launch one of the kernels that estimate the condition number."""
        self._condition_kernel(name)((self._extent.count,), *arguments)

    def _condition_kernel(self, name: str) -> Kernel:
        limits, extent = self._device.limits, self._extent
        is_alone = limits.shuffles and extent.n > 512 and extent.count < limits.compute_units
        most = min(1024 if is_alone else 256, limits.max_group)
        group = 1 if limits.cpu_kernels else power_of_two_within(most)
        return self._device.kernel(self._condition_source, name, dtype=extent.dtype, group=group)

    def _loader(self, a: Array) -> Callable[[Array], None]:
        """Loads any matrices of those strides, with their column sums and flags."""
        raise NotImplementedError

    def _launch(self) -> None:
        """Factor, and solve for the probes and the sides, or invert."""
        raise NotImplementedError

    def _store(self, out: Array) -> None:
        """An inverse, or a factor's triangle."""
        raise NotImplementedError

    def _conclude(self, report: Report) -> None:
        """Give the verdicts on the matrices, and clear the findings."""
        raise NotImplementedError
