"""Steps of a regular grid on a device, many to a pass over memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.heat.problem.fields import Field
from gausskit.heat.problem.inputs import Signals
from gausskit.heat.problem.statement import COEFFICIENTS, Problem
from gausskit.heat.transient.device_stepper import DeviceStepper
from gausskit.heat.transient.scheme import Scheme
from gausskit.heat.transient.stepper import moving_threshold
from gausskit.heat.transient.tilings import KERNELS, choose_tiling

_STABILITY = KERNELS / "stability.cl"
_LONGEST_AXIS = 2**31 - 2**20


class FusedStepper(DeviceStepper):
    """Holds 1/conductivity, 1/capacity and the source, each if it is given per cell."""

    def __init__(self, problem: Problem, device: Device, queue: Any = None) -> None:
        if problem.ndim > 1 and max(problem.shape) > _LONGEST_AXIS:
            raise ValueError(f"an axis of {max(problem.shape):,} cells is too long for a device")
        self._scheme, self.signals = Scheme(problem), Signals(problem)
        tiling = self._tiling = choose_tiling(device, self._scheme)
        self.depth, self.thorough = tiling.depth, tiling.thorough
        self._launches: dict[range, tuple[tuple[int], tuple[Argument, ...]]] = {}
        per_cell = problem.per_cell()
        with device.session(queue):
            super().__init__(problem, device, queue, tiling.pitch, len(per_cell))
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

    def _launch(self, steps: int, rows: range, mark: np.int32, thorough: bool) -> None:
        if rows not in self._launches:
            groups, own = self._tiling.launch(rows)
            self._launches[rows] = (groups,), (rows.start, rows.stop, *self._scratch, *own)
        grid_of_groups, trailing = self._launches[rows]
        arrays = (self._current, self._spare, *self._materials, self._marks)
        numbers = (mark, np.int32(steps), np.int32(thorough))
        self._kernel(grid_of_groups, self._grid, *arrays, *numbers, *trailing)

    def _stage(self, name: str, values: Field) -> Array:
        staged = self._new_field()
        self._fill(staged, values)
        if name != "source":
            self._kernels.over_values("invert", staged.size, staged)
        return staged
