"""Steps on a CUDA or OpenCL device, many to a pass."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device, DeviceSession, Kernel
from gausskit.device.copying import copy
from gausskit.heat.problem.statement import COEFFICIENTS, DeviceArray, Field, Problem, check_values
from gausskit.heat.transient.layout import KERNELS, grid_defines, pack_grid
from gausskit.heat.transient.scheme import make_scheme
from gausskit.heat.transient.stepper import Stepper, Survey
from gausskit.heat.transient.tilings import make_plan

_SURVEY = KERNELS / "survey.cl"
_STABILITY = KERNELS / "stability.cl"
_QUEUE_LENGTH = 128
# In bytes. A smaller field stays in the pool, where the next run finds it quickly.
_WORTH_RETURNING = 1 << 25
_LONGEST_AXIS = 2**31 - 2**20


class DeviceStepper(Stepper):
    """Holds both fields, and 1/conductivity, 1/capacity and the source if given per cell.

    Lines of cells are padded as the plan asks, so that 16-byte accesses suit every shape.
    """

    queue_length = _QUEUE_LENGTH

    def __init__(self, problem: Problem, device: Device, queue: Any = None) -> None:
        if problem.ndim > 1 and max(problem.shape) > _LONGEST_AXIS:
            raise ValueError(f"an axis of {max(problem.shape):,} cells is too long for a device")
        self.problem, self.device, self.queue = problem, device, queue
        self.device_name = device.info.id
        self._scheme = make_scheme(problem)
        self._defines = grid_defines(problem, self._scheme)
        plan = self._plan = make_plan(device, problem, self._defines)
        self.depth = plan.depth
        self.thorough = plan.thorough
        self._width = problem.shape[-1] if problem.ndim > 1 else 1
        self._padded_shape = (
            (*problem.shape[:-1], plan.pitch) if problem.ndim > 1 else problem.shape
        )
        self._mark_words = -(-plan.depth // 32)
        self._passes, self._swept = 0, False
        self._has_queued_passes = False
        self._launches: dict[range, tuple[tuple[int], tuple[Argument, ...]]] = {}

        per_cell = problem.per_cell()
        nbytes = math.prod(self._padded_shape) * problem.dtype.itemsize
        with self._session():
            what = f"a {problem.dtype} grid of shape {problem.shape}"
            device.require((2 + len(per_cell)) * nbytes, what, largest=nbytes)
            self._current, self._spare = self._new_field(), self._new_field()
            self._marks = device.empty((self.queue_length * self._mark_words,), np.uint32)
            self._scratch = [device.empty((plan.scratch_cells,), problem.dtype)] * bool(
                plan.scratch_cells
            )
            # A kernel never reads the arrays of a uniform coefficient, so any will do for those.
            self._materials = [
                self._stage(name, per_cell[name]) if name in per_cell else self._marks
                for name in COEFFICIENTS
            ]

    def stable_dt(self) -> float:
        if not (self._defines["PER_CELL_K"] or self._defines["PER_CELL_C"]):
            return self._scheme.uniform_limit(self.problem.shape)
        with self._session():
            grid = pack_grid(self.problem, self._scheme, self._plan.pitch)
            kernel = self._reducing_kernel(_STABILITY, "fastest_rate", **self._defines)
            (fastest,) = self._reduce(kernel, 1, self._current.size, grid, *self._materials[:2])
        return self._scheme.limit(fastest)

    def prepare(self, dt: float, tol: float | None) -> None:
        plan = self._plan
        self.tol = tol
        self._grid = pack_grid(self.problem, self._scheme, plan.pitch, dt, tol)
        with self._session():
            self._kernel = plan.build(self.device.kernel)
        self.forget_moves()

    def advance(self, steps: int) -> int:
        with self._session():
            return super().advance(steps)

    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        rows = self._rows(rows)
        if not rows:
            return
        if rows not in self._launches:
            groups, own = self._plan.launch(rows)
            self._launches[rows] = (groups,), (rows.start, rows.stop, *self._scratch, *own)
        grid_of_groups, trailing = self._launches[rows]
        mark = 0 if self.tol is None else self._passes * self._mark_words
        with self._session():
            if self.tol is not None and not (self._passes or self._swept):
                self.device.zero(self._marks)
            self._kernel(
                grid_of_groups,
                self._grid,
                self._current,
                self._spare,
                *self._materials,
                self._marks,
                np.int32(mark),
                np.int32(steps),
                np.int32(thorough),
                *trailing,
            )
        self._swept = self._has_queued_passes = True

    def swap(self) -> None:
        self._current, self._spare = self._spare, self._current
        self._passes += self._swept
        self._swept = False

    def moving(self, steps: int) -> NDArray[np.bool_]:
        passes = -(-steps // self.depth)
        with self._session():
            words = self._fetch(self._marks[: passes * self._mark_words])
        self.forget_moves()
        bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
        return bits.reshape(passes, -1)[:, : self.depth].ravel()[:steps].view(bool)

    def forget_moves(self) -> None:
        self._passes, self._swept = 0, False

    def survey(self, rows: range | None = None) -> Survey:
        fields = [self._current, self._spare]
        if rows is not None:
            fields = [field[rows.start : rows.stop] for field in fields]
        with self._session():
            return self._survey(*fields)

    def read(self, rows: range | None = None, *, spare: bool = False) -> NDArray[Any]:
        rows = self._rows(rows)
        field = (self._spare if spare else self._current)[rows.start : rows.stop]
        with self._session():
            padded = self._fetch(field)
        return (
            padded if self.problem.ndim == 1 else np.ascontiguousarray(padded[..., : self._width])
        )

    def write(self, values: Field, start: int = 0) -> None:
        with self._session():
            self._fill(self._current[start : start + values.shape[0]], values)

    def field(self) -> Field:
        shape = self.problem.shape
        result = self._spare.reshape(self._spare.size)[: math.prod(shape)].reshape(*shape)
        with self._session():
            copy(self.device, result, self._unpadded(self._current))
        return DeviceArray(self.device, result, self.queue)

    def result(self) -> Field:
        if self._padded_shape != self.problem.shape:
            return self.field()
        del self._spare
        # A CPU's memory is the host's, where the caller's copy is about to be made.
        if not self.device.info.is_gpu and self._current.nbytes >= _WORTH_RETURNING:
            with self._session():
                self.device.release_memory()
        return DeviceArray(self.device, self._current, self.queue)

    def synchronize(self) -> None:
        if self._has_queued_passes:
            with self._session():
                self.device.finish()
            self._has_queued_passes = False

    def _session(self) -> DeviceSession:
        return self.device.session(self.queue)

    def _rows(self, rows: range | None) -> range:
        return range(self.problem.shape[0]) if rows is None else rows

    def _fetch(self, array: Array) -> NDArray[Any]:
        """A copy on the host, which has waited for all queued work."""
        self._has_queued_passes &= not array.size
        return self.device.to_host(array)

    def _new_field(self) -> Array:
        field = self.device.empty(self._padded_shape, self.problem.dtype)
        # Padding is multiplied by zero, so it must not hold NaN.
        if self._padded_shape != self.problem.shape:
            self.device.zero(field)
        return field

    def _unpadded(self, field: Array) -> Array:
        if self.problem.ndim == 1:
            return field
        return field[(*[slice(None)] * (self.problem.ndim - 1), slice(self._width))]

    def _fill(self, target: Array, values: Field) -> None:
        if isinstance(values, DeviceArray):
            copy(self.device, self._unpadded(target), values.array)
        elif values.shape == target.shape:
            self.device.upload(target, np.ascontiguousarray(values, target.dtype))
        else:
            padded = np.zeros(target.shape, target.dtype)
            padded[..., : self._width] = values
            self.device.upload(target, padded)

    def _stage(self, name: str, values: Field) -> Array:
        staged = self._new_field()
        self._fill(staged, values)
        if isinstance(values, DeviceArray):
            lowest, highest, _ = self._survey(staged, staged)
            check_values(name, lowest, highest, staged.dtype)
        if name != "source":
            invert = self._reducing_kernel(_SURVEY, "invert", PADDED=False)
            invert((self._groups(staged.size),), staged, staged.size)
        return staged

    def _survey(self, field: Array, before: Array) -> Survey:
        pitch = self._plan.pitch
        kernel = self._reducing_kernel(_SURVEY, "survey", PADDED=pitch != self._width)
        arguments = field, before, field.size, self._width, pitch
        minus_lowest, highest, change = self._reduce(kernel, 3, field.size, *arguments)
        return Survey(-minus_lowest, highest, change)

    @property
    def _reducing_group(self) -> int:
        limits = self.device.limits
        return 1 if limits.cpu_kernels else min(256, 1 << limits.max_group.bit_length() - 1)

    def _groups(self, cells: int) -> int:
        return min(8 * self.device.limits.compute_units, -(-cells // 1024))

    def _reducing_kernel(self, path: Path, name: str, **defines: int) -> Kernel:
        return self.device.kernel(
            path, name, dtype=self.problem.dtype, group=self._reducing_group, **defines
        )

    def _reduce(self, kernel: Kernel, kinds: int, cells: int, *arguments: Argument) -> list[float]:
        """Launch a kernel of reduction.cl's kind, and finish its maxima."""
        dtype = self.problem.dtype
        found = self.device.empty((self._groups(cells), kinds), f"i{dtype.itemsize}")
        kernel(found.shape[:1], *arguments, found)
        keys = self._fetch(found).max(axis=0)
        magnitude = (1 << 8 * dtype.itemsize - 1) - 1
        bits = [key ^ magnitude if key < 0 else key for key in keys.tolist()]
        return [float(value) for value in np.array(bits, keys.dtype).view(dtype).tolist()]
