"""What the steppers on a CUDA or OpenCL device share: the two fields, and the marks."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Device, DeviceSession
from gausskit.device.copying import copy
from gausskit.heat.problem.fields import CellKernels, DeviceArray, Field
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.stepper import Stepper, Survey

_QUEUE_LENGTH = 128
# In bytes. A smaller field stays in the pool, where the next run finds it quickly.
_WORTH_RETURNING = 1 << 25


class DeviceStepper(Stepper):
    """Lines of cells are padded to `pitch`, so that 16-byte accesses can suit every shape."""

    queue_length = _QUEUE_LENGTH
    _materials: list[Array]
    """What a subclass holds for each cell, beside the fields."""

    def __init__(
        self, problem: Problem, device: Device, queue: Any, pitch: int, arrays: int
    ) -> None:
        """In a session, once `depth` is set. There must be room for so many more `arrays`."""
        self.problem, self.device, self.queue = problem, device, queue
        self.device_name, self.whole_shape = device.info.id, problem.shape
        self._kernels = CellKernels(device, problem.dtype, problem.ndim)
        self._width = problem.shape[-1] if problem.ndim > 1 else 0
        self._padded_shape = (*problem.shape[:-1], pitch) if problem.ndim > 1 else problem.shape
        self._mark_words = -(-self.depth // 32)
        self._passes, self._swept = 0, False
        self._has_queued_passes = False
        nbytes = math.prod(self._padded_shape) * problem.dtype.itemsize
        what = f"a {problem.dtype} grid of shape {problem.shape}"
        device.require((2 + arrays) * nbytes, what, largest=nbytes)
        self._current, self._spare = self._new_field(), self._new_field()
        self._marks = device.empty((self.queue_length * self._mark_words,), np.uint32)

    @abstractmethod
    def _launch(self, steps: int, rows: range, mark: np.int32, thorough: bool) -> None:
        """Queue a sweep, whose marks begin at that word."""

    def advance(self, steps: int) -> int:
        with self._session():
            return super().advance(steps)

    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        rows = self._rows(rows)
        if not rows:
            return
        mark = 0 if self.tol is None else self._passes * self._mark_words
        with self._session():
            if self.tol is not None and not (self._passes or self._swept):
                self.device.zero(self._marks)
            self._launch(steps, rows, np.int32(mark), thorough)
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
