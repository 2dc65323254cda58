"""Steps of any problem on a device, from its network as stored there."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gausskit.device.contract import Argument, Device, Kernel
from gausskit.heat.problem.device_network import DeviceDiscretisation
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import DeviceArray
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.device_stepper import DeviceStepper
from gausskit.heat.transient.stepper import moving_threshold
from gausskit.heat.transient.tilings import KERNELS

# Up to so many cells, one work-group is quicker than a launch for each step: on a GPU, and a CPU.
_SMALL_GRID = {False: 2048, True: 1 << 15}
_SMALL_GRID_DEPTH = 256
_ROWS_PER_ITEM = 4


class StoredStepper(DeviceStepper):
    thorough = True

    def __init__(self, problem: Problem, device: Device, queue: Any = None) -> None:
        is_small = math.prod(problem.shape) <= _SMALL_GRID[device.limits.cpu_kernels]
        self.depth = _SMALL_GRID_DEPTH if is_small else 1
        self._row, self._materials = math.prod(problem.shape[1:]), []
        with device.session(queue):
            arrays = problem.ndim + 3 + len(problem.per_cell())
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
        self.tol, self._numbers = tol, (real(dt), threshold)
        with self._session():
            self._kernel = self._build("step_small" if self.depth > 1 else "step_once")
        self.forget_moves()

    def _assemble(self) -> None:
        """The initial field gives the fixed faces."""
        device, u = self.device, DeviceArray(self.device, self._current, self.queue)
        discretisation, radiation = Discretisation.for_steps(self.problem, u)
        capacity = self._new_field()
        network, source = DeviceDiscretisation(discretisation, device).network(capacity)
        self._cells, self._materials = network.cells, [network.links, source, capacity]
        count = self._radiating = len(radiation.cells)
        places, starts = (device.to_device(numbers.astype(np.int64)) for numbers in radiation[:2])
        constant = self._kernels.empty((count,))
        if count:
            self._kernels.over_values("take", count, constant, source, places)
        table = device.to_device(radiation.table)
        self._radiation: tuple[Argument, ...] = (count, places, starts, table, constant)

    def _launch(self, steps: int, rows: range, mark: np.int32, thorough: bool) -> None:
        network: tuple[Argument, ...] = (self._cells, *self._materials)
        run = self._kernels.run
        first, end = rows.start * self._row, rows.stop * self._row
        sweep: tuple[Argument, ...] = (
            *network,
            self._current,
            self._spare,
            self._marks,
            mark,
            *self._numbers,
            first,
            end,
        )
        if self.depth > 1:
            self._kernel((1,), *sweep, *self._radiation, self._scratch, np.int32(steps))
            return
        if self._radiating:
            groups = self._groups(self._radiating, run)
            self._build("radiate")(groups, *network, *self._radiation, self._current)
        reach = max(self._row, self._kernels.group)
        items = -(-(end - first) // (reach * _ROWS_PER_ITEM)) * reach
        self._kernel(self._groups(end - first if run > 1 else items, run), *sweep, reach)

    def _groups(self, cells: int, each: int) -> tuple[int]:
        return (-(-cells // (self._kernels.group * each)),)

    def _build(self, name: str) -> Kernel:
        sizes = {"RUN": self._kernels.run, "ROWS": _ROWS_PER_ITEM, "DEPTH": self.depth}
        return self._kernels.build(
            KERNELS / "network_steps.cl", name, NDIM=self.problem.ndim, **sizes
        )
