"""Steps of any problem on a device, from its network as stored there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device, Kernel
from gausskit.device.copying import copy
from gausskit.heat.problem.device_network import DeviceDiscretisation
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import DeviceArray, HostArray, on_device
from gausskit.heat.problem.inputs import Inputs, Signals
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.device_stepper import DeviceStepper
from gausskit.heat.transient.stepper import moving_threshold
from gausskit.heat.transient.tilings import KERNELS

# Up to so many cells, one work-group is quicker than a launch for each step: on a GPU, and a CPU.
_SMALL_GRID = {False: 2048, True: 1 << 15}
_SMALL_GRID_DEPTH = 256
# A GPU's work-item takes more rows, and rereads fewer, where there are enough to fill the device.
_FEW_ROWS = 2
_PLENTY_OF_CELLS = 1 << 22


class StoredStepper(DeviceStepper):
    thorough, leaps = True, False

    def __init__(self, problem: Problem, device: Device, queue: Any = None) -> None:
        is_small = math.prod(problem.shape) <= _SMALL_GRID[device.limits.cpu_kernels]
        self.depth = _SMALL_GRID_DEPTH if is_small else 1
        self.signals = Signals(problem)
        tuned = device.tuning("heat", problem.dtype)
        is_large = math.prod(problem.shape) >= _PLENTY_OF_CELLS
        self._rows_each = tuned["network_rows"] if is_large else _FEW_ROWS
        self._sizes = {
            "ROWS": self._rows_each,
            "ROWS_AT_ONCE": min(tuned["network_unroll"], self._rows_each),
            "MIN_GROUPS": tuned["network_groups"],
        }
        self._row, self._materials = math.prod(problem.shape[1:]), []
        with device.session(queue):
            arrays = problem.ndim + 3 + max(len(problem.per_cell()), 3 * self.leaps)
            super().__init__(problem, device, queue, problem.shape[-1], arrays)
            self._scratch = self._new_field() if is_small else self._marks

    def stable_dt(self) -> float:
        with self._session():
            self._assemble()
            groups = self._groups(self._spare.size, self._kernels.run)
            self._build("rates")(groups, self._cells, *self._materials, self._spare)
            fastest = self._kernels.survey(self._spare, self._spare)[1]
        return 1 / fastest if fastest else math.inf

    def prepare(self, dt: float, tol: float | None) -> None:
        real = self.problem.dtype.type
        # Where nothing is watched, nothing counts as moving, which spares the marks.
        threshold = real(np.inf) if tol is None else moving_threshold(tol, self.problem.dtype)
        self.tol, self._dt, self._numbers = tol, dt, (real(dt), threshold)
        self._window: HostArray | None = None
        with self._session():
            self._kernel = self._build("step_small" if self.depth > 1 else "step_once")
            self._signal_rows = self.device.to_device(np.zeros((1, 1), real))
        self.forget_moves()

    def _assemble(self) -> None:
        """The initial field gives the fixed faces."""
        device, u = self.device, DeviceArray(self.device, self._current, self.queue)
        self.discretisation = Discretisation.for_steps(self.problem, u)
        inputs = self.inputs = Inputs(
            self.discretisation,
            self.signals,
            tangents=self.leaps,
            patterns=self.leaps and self.depth == 1,
        )
        capacity = self._new_field()
        network, source = DeviceDiscretisation(self.discretisation, device).network(capacity)
        self._sizes["PATTERNS"], self._pattern_columns = len(inputs.patterns), self._marks
        if inputs.patterns:
            source = self._with_patterns(source)
        self._cells, self._materials = network.cells, [network.links, source, capacity]
        count = self._driven = len(inputs.cells)
        tables = [inputs.cells, inputs.starts, inputs.coefficients, inputs.columns]
        tables += [inputs.faces, inputs.face_columns]
        places, *others = (
            device.to_device(t.astype(np.int64) if t.dtype.kind == "i" else t) for t in tables
        )
        constant = self._kernels.empty((count,))
        if count:
            self._kernels.over_values("take", count, constant, source, places)
        self._tables: tuple[Argument, ...] = (count, places, *others, constant)
        self._tallies = [self._kernels.empty((2, inputs.faces.shape[1])) for _ in range(2)]
        if inputs.faces.size:
            device.zero(self._tallies[0])

    def _with_patterns(self, source: Array) -> Array:
        patterns, device = self.inputs.patterns, self.device
        stacked = self._kernels.empty((1 + len(patterns), *source.shape))
        copy(device, stacked[0], source)
        for number, drive in enumerate(patterns, 1):
            whole = np.zeros(source.shape, source.dtype)
            whole.flat[drive.cells] = drive.coefficients
            device.upload(stacked[number], whole)
        self._pattern_columns = device.to_device(
            np.array([d.columns[0] for d in patterns], np.int64)
        )
        return stacked

    def swap(self) -> None:
        super().swap()
        self._tallies.reverse()

    def tally(self) -> HostArray | None:
        with self._session():
            return self.device.to_host(self._tallies[0]) if self.inputs.faces.size else None

    def set_tally(self, tally: HostArray) -> None:
        rounded = tally.astype(self.problem.dtype)
        rounded[1] += tally[0] - rounded[0]
        with self._session():
            self.device.upload(self._tallies[0], rounded)

    def _launch(self, steps: int, rows: range, mark: np.int32, thorough: bool) -> None:
        row = width = 0
        if self.signals.places:
            window, row = self.signals.for_steps(self.step_number, steps, self._dt, self.last_step)
            if window is not self._window:
                self._window = window
                self._signal_rows = on_device(window, self.device, self.problem.dtype)
            width = self.signals.size
        # An explicit step reads no velocity, sum or plan.
        unread, signals = self._signal_rows, (width, 1, self._signal_rows[row:])
        self._queue_steps(
            (self._current, self._spare, unread, unread), unread, signals, rows, mark, steps
        )

    def _queue_steps(
        self,
        fields: Sequence[Array],
        plan: Array,
        signals: tuple[int, int, Array],
        rows: range,
        mark: np.int32,
        steps: int,
    ) -> None:
        network: list[Argument] = [self._cells, *self._materials]
        first, end, run = rows.start * self._row, rows.stop * self._row, self._kernels.run
        sweep = (*network, *fields, self._marks, mark, *self._numbers, first, end, plan)
        inputs = (*self._tables, *signals, *self._tallies)
        if self.depth > 1:
            self._kernel((1,), *sweep, *inputs, self._scratch, np.int32(steps))
            return
        if self._driven:
            groups = self._groups(self._driven, run)
            self._build("drive")(groups, *network, *inputs, plan, fields[0], self._marks, mark)
        reach = max(self._row, self._kernels.group)
        items = -(-(end - first) // (reach * self._rows_each)) * reach
        groups = self._groups(end - first if run > 1 else items, run)
        self._kernel(groups, *sweep, reach, *signals, self._pattern_columns)

    def _groups(self, cells: int, each: int) -> tuple[int]:
        return (-(-cells // (self._kernels.group * each)),)

    def _build(self, name: str) -> Kernel:
        sizes = {"RUN": self._kernels.run, "DEPTH": _SMALL_GRID_DEPTH, **self._sizes}
        kind = {"NDIM": self.problem.ndim, "WAVE": self.leaps}
        return self._kernels.build(KERNELS / "network_steps.cl", name, **kind, **sizes)
