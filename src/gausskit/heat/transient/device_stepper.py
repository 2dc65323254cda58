"""Steps on a CUDA or OpenCL device, many to a pass."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device, DeviceSession
from gausskit.device.copying import copy
from gausskit.heat.problem.fields import CellKernels, DeviceArray, Field
from gausskit.heat.problem.statement import COEFFICIENTS, Problem
from gausskit.heat.transient.scheme import Scheme
from gausskit.heat.transient.stepper import Stepper, Survey, moving_threshold
from gausskit.heat.transient.tilings import KERNELS, choose_tiling

_STABILITY = KERNELS / "stability.cl"
_QUEUE_LENGTH = 128
# In bytes. A smaller field stays in the pool, where the next run finds it quickly.
_WORTH_RETURNING = 1 << 25
_LONGEST_AXIS = 2**31 - 2**20


class DeviceStepper(Stepper):
    """Holds both fields, and 1/conductivity, 1/capacity and the source if given per cell.

    Lines of cells are padded as the tiling asks, so that 16-byte accesses suit every shape.
    """

    queue_length = _QUEUE_LENGTH

    def __init__(self, problem: Problem, device: Device, queue: Any = None) -> None:
        if problem.ndim > 1 and max(problem.shape) > _LONGEST_AXIS:
            raise ValueError(f"an axis of {max(problem.shape):,} cells is too long for a device")
        self.problem, self.device, self.queue = problem, device, queue
        self.device_name, self.whole_shape = device.info.id, problem.shape
        self._scheme, self._kernels = Scheme(problem), CellKernels(device, problem.dtype)
        tiling = self._tiling = choose_tiling(device, self._scheme)
        self.depth = tiling.depth
        self.thorough = tiling.thorough
        self._width = problem.shape[-1] if problem.ndim > 1 else 0
        self._padded_shape = (
            (*problem.shape[:-1], tiling.pitch) if problem.ndim > 1 else problem.shape
        )
        self._mark_words = -(-tiling.depth // 32)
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
            self._scratch = [device.empty((tiling.scratch_cells,), problem.dtype)] * bool(
                tiling.scratch_cells
            )
            # A kernel never reads the arrays of a uniform coefficient, so any will do for those.
            self._materials = [
                self._stage(name, per_cell[name]) if name in per_cell else self._marks
                for name in COEFFICIENTS
            ]

    def stable_dt(self) -> float:
        if not (self._tiling.grid["PER_CELL_K"] or self._tiling.grid["PER_CELL_C"]):
            return self._scheme.uniform_limit()
        with self._session():
            grid = self._scheme.pack(self._tiling.pitch)
            kernel = self._kernels.build(_STABILITY, "fastest_rate", **self._tiling.grid)
            cells = math.prod(self.problem.shape)
            (fastest,) = self._kernels.maxima(kernel, 1, cells, grid, *self._materials[:2])
        return self._scheme.limit(fastest)

    def prepare(self, dt: float, tol: float | None) -> None:
        tiling = self._tiling
        self.tol = tol
        self._grid = self._scheme.pack(tiling.pitch, dt, moving_threshold(tol, self.problem.dtype))
        with self._session():
            self._kernel = tiling.build(self.device.kernel)
        self.forget_moves()

    def advance(self, steps: int) -> int:
        with self._session():
            return super().advance(steps)

    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        rows = self._rows(rows)
        if not rows:
            return
        if rows not in self._launches:
            groups, own = self._tiling.launch(rows)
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
            words = self.device.to_host(self._marks[: passes * self._mark_words])
        self._has_queued_passes = False
        self.forget_moves()
        bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
        return bits.reshape(passes, -1)[:, : self.depth].ravel()[:steps].view(bool)

    def forget_moves(self) -> None:
        self._passes, self._swept = 0, False

    def survey(self, rows: range | None = None) -> Survey:
        rows = self._rows(rows)
        now, before = (field[rows.start : rows.stop] for field in (self._current, self._spare))
        self._has_queued_passes = False
        with self._session():
            return Survey(*self._kernels.survey(now, before, self._width))

    def read(self, rows: range | None = None, *, spare: bool = False) -> NDArray[Any]:
        rows = self._rows(rows)
        field = (self._spare if spare else self._current)[rows.start : rows.stop]
        with self._session():
            padded = self.device.to_host(field)
        return (
            padded if self.problem.ndim == 1 else np.ascontiguousarray(padded[..., : self._width])
        )

    def write(self, values: Field, start: int = 0) -> None:
        with self._session():
            self._fill(self._current[start : start + values.shape[0]], values)

    def field(self) -> Field:
        return DeviceArray(self.device, self._compacted(), self.queue)

    def _compacted(self) -> Array:
        shape = self.problem.shape
        result = self._spare.reshape(self._spare.size)[: math.prod(shape)].reshape(*shape)
        with self._session():
            copy(self.device, result, self._unpadded(self._current))
        return result

    def result(self) -> Field:
        if hasattr(self, "_spare"):
            if self._current.shape != self.problem.shape:
                self._current = self._compacted()
            del self._spare, self._materials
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
        if name != "source":
            self._kernels.over_values("invert", staged.size, staged)
        return staged
