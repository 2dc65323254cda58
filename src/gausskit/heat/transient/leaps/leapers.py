"""`chebyshev.Leaper` on a device, on the host, and by eigenvectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import copy
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import DeviceArray, Field, HostArray, on_device, quotient
from gausskit.heat.problem.inputs import Inputs
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.host import HostStepper, row_blocks
from gausskit.heat.transient.leaps.chebyshev import BATCH, MOST_POWERS, PLAN_WIDTH, Leap
from gausskit.heat.transient.stepper import Stepper
from gausskit.heat.transient.stored import StoredStepper

_CELLS_BETWEEN_POLLS = 1 << 28
_MOST_BATCHES_BETWEEN_POLLS = 512
# Up to so many cells the host finds the eigenvectors: once, or with radiation for every leap.
_MOST_MODES = {False: 1000, True: 150}


def make_leaper(problem: Problem, device: Device | None, queue: Any = None) -> Stepper:
    if device is not None:
        return DeviceLeaper(problem, device, queue)
    return (ModalLeaper if is_modal(problem) else HostLeaper)(problem)


def is_modal(problem: Problem) -> bool:
    return math.prod(problem.shape) <= _MOST_MODES[problem.radiates]


class DeviceLeaper(StoredStepper):
    """With the network, it holds eight arrays and one for each axis."""

    leaps, is_exact = True, False

    def prepare(self, dt: float, tol: float | None) -> None:
        super().prepare(dt, tol)
        self._plan: tuple[HostArray, Array] | None = None
        with self._session():
            self._velocity, self._sum = self._new_field(), self._new_field()
            self._wave = self._scratch if self.depth > 1 else self._new_field()
            self._coefficients = self._kernels.empty((MOST_POWERS, self.inputs.width))
            self._batch = self._kernels.empty((BATCH, PLAN_WIDTH))
        self._replays: dict[Array, Callable[[], None]] = {}

    def current(self) -> Field:
        return DeviceArray(self.device, self._current, self.queue)

    def set_ground(self, tangents: Discretisation) -> None:
        with self._session():
            arrays = map(
                self.device.to_device, (tangents.surface[0], tangents.cells.astype(np.int64))
            )
            self._kernels.over_values(
                "scatter", len(tangents.cells), self._materials[0][-1], *arrays
            )

    def leap(self, leap: Leap, poll: Callable[[], None]) -> float:
        device, dtype, powers = self.device, self.problem.dtype, len(leap.coefficients)
        with self._session():
            if self._plan is None or self._plan[0] is not leap.plan:
                self._plan = leap.plan, on_device(leap.plan, device, dtype)
            if self._driven or self.inputs.patterns:
                device.upload(
                    self._coefficients[:powers], np.asarray(leap.coefficients, dtype, "C")
                )
            if not leap.done:
                copy(device, self._wave, self._current)
                device.zero(self._velocity)
                device.zero(self._sum)
        plan, batches = self._plan[1], _CELLS_BETWEEN_POLLS // BATCH // self._spare.size
        at_once = BATCH * min(max(batches, 1), _MOST_BATCHES_BETWEEN_POLLS)
        for start in range(leap.done, plan.shape[0], at_once):
            if start > leap.done:
                poll()
            with self._session():
                self._sweeps(plan[start : start + at_once], powers)
                if start + at_once < plan.shape[0]:
                    device.finish()
        with self._session():
            terms = (dtype.type(1), self._current, dtype.type(1), self._sum)
            self._kernels.over_values("combine", self._sum.size, self._spare, *terms)
            lowest, highest, _ = self._kernels.survey(self._velocity, self._velocity)
        return max(-lowest, highest)

    def _sweeps(self, plan: Array, powers: int) -> None:
        """An even number, in which the wave takes turns with the spare field."""
        signals, none = (self.inputs.width, powers, self._coefficients), np.int32(0)
        rows, kept, pair = self._rows(None), (self._velocity, self._sum), (self._wave, self._spare)
        if self.depth > 1:
            fields, self._scratch = (self._wave, self._wave, *kept), self._spare
            self._queue_steps(fields, plan, signals, rows, none, plan.shape[0])
            return

        def batch() -> None:
            for row in range(BATCH):
                fields = (*pair[:: -1 if row % 2 else 1], *kept)
                self._queue_steps(fields, self._batch[row], signals, rows, none, 1)

        # A sweep of a modest grid takes less time than Python does to launch it.
        if self._spare not in self._replays:
            self._build("drive")
            self._replays[self._spare] = self.device.record(batch)
        for start in range(0, plan.shape[0], BATCH):
            copy(self.device, self._batch, plan[start : start + BATCH])
            self._replays[self._spare]()

    def result(self) -> Field:
        for name in ("_velocity", "_sum", "_wave", "_replays"):
            vars(self).pop(name, None)
        return super().result()


class HostLeaper(HostStepper):
    leaps, is_exact = True, False

    def current(self) -> Field:
        return self._current

    def set_ground(self, tangents: Discretisation) -> None:
        cells, width = tangents.cells, self._current[0].size
        for block in row_blocks(self.problem):
            own = slice(*cells.searchsorted([block.start * width, block.stop * width]))
            self._terms(block).ground.flat[cells[own] - block.start * width] = tangents.surface[
                0, own
            ]

    def leap(self, leap: Leap, poll: Callable[[], None]) -> float:
        if not leap.done:
            self._series = np.zeros((3, *self._current.shape), self._current.dtype)
            self._series[0] = self._current
        (wave, velocity, total), real = self._series, self.problem.dtype.type
        with np.errstate(over="ignore", invalid="ignore"):
            for number, row in enumerate(leap.plan[leap.done :]):
                if number % BATCH == BATCH - 1:
                    poll()
                signals = row[2 : 2 + len(leap.coefficients)] @ leap.coefficients
                for own, change in self._changes(wave, signals):
                    velocity[own] += change * real(row[0] / self._dt)
                wave += velocity
                total += real(row[1]) * velocity
            np.add(self._current, total, out=self._spare)
        return float(np.abs(velocity).max())


class ModalLeaper(HostLeaper):
    """For a small grid: each eigenvector of the network decays by itself, over any span at once."""

    is_exact = True
    _responses: tuple[float, HostArray]

    def prepare(self, dt: float, tol: float | None) -> None:
        self._wide = self.problem.mapped(lambda array: array.astype(float), dtype=np.dtype(float))
        whole = Discretisation(self._wide, self.discretisation.surfaces)
        self.inputs = Inputs(whole, self.signals, tangents=True)
        self._network, self._source = whole.network()
        self._scale = quotient(1, np.sqrt(whole.terms(range(len(self._source))).capacity.ravel()))
        self._decompose()

    def set_ground(self, tangents: Discretisation) -> None:
        wide = Discretisation(self._wide, tangents.surfaces)
        self._network.ground.flat[wide.cells] = wide.surface[0]
        self._decompose()

    def leap(self, leap: Leap, poll: Callable[[], None]) -> float:
        from scipy.special import hyp1f1

        u, powers = self._current.astype(float), np.arange(len(leap.coefficients))[:, None]
        flows = np.zeros((len(powers), u.size))
        flows[:, self.inputs.cells] = [self.inputs.sources(u, row) for row in leap.coefficients]
        flows[0] += self._network.residual(self._source, u).ravel()
        if self._responses[0] != leap.span:
            # The integral of exp(-rate (span - t)) (t / span)^power.
            decays = hyp1f1(1, powers + 2, -leap.span * self._rates) / (powers + 1)
            self._responses = leap.span, leap.span * decays
        with np.errstate(over="ignore", invalid="ignore"):
            change = self._modes @ (flows @ self._modes * self._responses[1]).sum(axis=0)
            self._spare[...] = u + change.reshape(u.shape)
        return 0.0

    def _decompose(self) -> None:
        matrix = self._network.matrix().toarray()
        # A cell that is joined to nothing else has only a stand-in on the matrix's diagonal.
        matrix[(np.count_nonzero(matrix, axis=1) == 1) & (self._network.ground.ravel() == 0)] = 0
        rates, vectors = np.linalg.eigh(self._scale[:, None] * matrix * self._scale)
        self._rates, self._modes = np.maximum(rates, 0), self._scale[:, None] * vectors
        self._responses = math.nan, rates
