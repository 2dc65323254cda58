"""Steps in NumPy: the fallback that is always there, and the reference for the kernels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.problem.statement import Field, Problem
from gausskit.heat.transient.scheme import Axis, make_scheme
from gausskit.heat.transient.stepper import Stepper, Survey, moving_threshold
from gausskit.host_memory import require_host_memory

# Rows are taken in blocks of about this many cells, so that the temporaries stay in cache.
_BLOCK_CELLS = 1 << 15


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def with_ghosts(
    values: NDArray[Any], rows: range, axis: int, periodic: bool, low: float, high: float
) -> NDArray[Any]:
    """`rows` of `values`, and one more layer at both ends of `axis`."""
    if axis:
        values, rows = values[rows.start : rows.stop], range(values.shape[axis])
    size = values.shape[axis]
    shape = list(values.shape)
    shape[axis] = len(rows) + 2
    extended = np.empty(shape, values.dtype)
    extended[along(axis, slice(1, -1))] = values[along(axis, slice(rows.start, rows.stop))]
    for end, beyond, ghost in ((0, rows.start - 1, low), (-1, rows.stop, high)):
        exists = periodic or 0 <= beyond < size
        extended[along(axis, end)] = values[along(axis, beyond % size)] if exists else ghost
    return extended


class Material:
    """The scheme's conductances, sources and gains for blocks of rows."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.scheme = make_scheme(problem)

    def blocks(self, rows: range | None = None) -> Iterator[range]:
        rows = range(self.problem.shape[0]) if rows is None else rows
        height = max(1, _BLOCK_CELLS // math.prod(self.problem.shape[1:]))
        return (rows[start : start + height] for start in range(0, len(rows), height))

    def conductances(self, rows: range, axis: int) -> NDArray[Any]:
        """On the faces of the block's cells across `axis`: one more than there are cells."""
        links, k = self.scheme.axes[axis], self.problem.conductivity
        if isinstance(k, np.ndarray):
            # The ghosts' 1/k is set after the division, to be rounded as the kernels round it.
            with np.errstate(divide="ignore", over="ignore"):
                resistivity = 1 / np.abs(with_ghosts(k, rows, axis, links.periodic, 1, 1))
                for end, face in self._faces(rows, axis, links):
                    resistivity[end] = face.contact
                low, high = (resistivity[along(axis, part)] for part in _ENDS)
                return np.asarray(links.weight / (low + high))
        shape = [1] * self.problem.ndim
        shape[axis] = (self.problem.shape[axis] if axis else len(rows)) + 1
        conductances = np.full(shape, links.weight, self.problem.dtype)
        for end, face in self._faces(rows, axis, links):
            conductances[end] = face.contact
        return conductances

    def sources(self, rows: range) -> NDArray[Any]:
        sources = np.full(self._shape(rows), self.scheme.source, self.problem.dtype)
        if isinstance(self.problem.source, np.ndarray):
            sources *= self.problem.source[rows.start : rows.stop]
        for axis, links in reversed(list(enumerate(self.scheme.axes))):
            for end, face in self._faces(rows, axis, links):
                sources[end] += face.inflow
        return sources

    def gains(self, rows: range, dt: float) -> NDArray[Any]:
        """What turns each cell's flow into its change: 0 on fixed faces."""
        gains = np.full(self._shape(rows), dt * self.scheme.rate, self.problem.dtype)
        if isinstance(self.problem.capacity, np.ndarray):
            gains *= 1 / self.problem.capacity[rows.start : rows.stop]
        for axis, links in enumerate(self.scheme.axes):
            for end, face in self._faces(rows, axis, links):
                if face.fixed:
                    gains[end] = 0
        return gains

    def _shape(self, rows: range) -> tuple[int, ...]:
        return (len(rows), *self.problem.shape[1:])

    def _faces(self, rows: range, axis: int, links: Axis) -> Iterator[tuple[Any, Any]]:
        """The faces of the grid that the block touches, each with the index of its layer."""
        if not links.periodic:
            if axis or rows.start == 0:
                yield along(axis, 0), links.low
            if axis or rows.stop == self.problem.shape[0]:
                yield along(axis, -1), links.high


_ENDS = (slice(None, -1), slice(1, None))


def stable_dt(problem: Problem) -> float:
    """The longest stable step of a problem whose conductivity and capacity are on the host."""
    material = Material(problem)
    if isinstance(problem.conductivity, float) and isinstance(problem.capacity, float):
        return material.scheme.uniform_limit(problem.shape)
    fastest = 0.0
    for rows in material.blocks():
        total = sum(
            material.conductances(rows, axis)[along(axis, part)]
            for axis in range(problem.ndim)
            for part in _ENDS
        )
        fastest = max(
            fastest, float((total * material.gains(rows, 1 / material.scheme.rate)).max())
        )
    return material.scheme.limit(fastest)


class HostStepper(Stepper):
    """One step per pass, block by block."""

    device_name = "host"
    thorough = True

    def __init__(self, problem: Problem) -> None:
        needed = 2 * math.prod(problem.shape) * problem.dtype.itemsize
        what = f"a {problem.dtype} grid of shape {problem.shape}"
        require_host_memory(needed, what, "Use float32, or a coarser grid.")
        self.problem = problem.on_host()
        self._material = Material(self.problem)
        self._current = np.zeros(problem.shape, problem.dtype)
        self._spare = np.zeros(problem.shape, problem.dtype)
        self._moved = False
        self._last_block: tuple[range, tuple[Any, ...]] | None = None

    def stable_dt(self) -> float:
        return stable_dt(self.problem)

    def prepare(self, dt: float, tol: float | None) -> None:
        self._dt, self.tol = dt, tol
        self._threshold = moving_threshold(tol, self.problem.dtype)
        self._last_block = None

    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        # An overflow is reported by the run loop, as it is for a device.
        with np.errstate(over="ignore", invalid="ignore"):
            for block in self._material.blocks(rows):
                self._step_block(block)

    def _coefficients(self, rows: range) -> tuple[Any, ...]:
        """Kept for the last block only: a small grid pays once, and a large one no memory."""
        if self._last_block is None or self._last_block[0] != rows:
            material = self._material
            conductances = [material.conductances(rows, axis) for axis in range(self.problem.ndim)]
            coefficients = (conductances, material.sources(rows), material.gains(rows, self._dt))
            self._last_block = rows, coefficients
        return self._last_block[1]

    def _step_block(self, rows: range) -> None:
        conductances, sources, gains = self._coefficients(rows)
        old, flow = (field[rows.start : rows.stop] for field in (self._current, self._spare))
        for axis, links in enumerate(self._material.scheme.axes):
            below, above = (along(axis, part) for part in _ENDS)
            u = with_ghosts(
                self._current, rows, axis, links.periodic, links.low.ambient, links.high.ambient
            )
            flux = u[above] - u[below]
            flux *= conductances[axis]
            if axis == 0:
                np.subtract(flux[above], flux[below], out=flow)
                flow += sources
            else:
                flow += flux[above]
                flow -= flux[below]
        flow *= gains
        new = np.add(flow, old, out=flow)
        if self.tol is not None and not self._moved:
            self._moved = not np.abs(new - old).max() < self._threshold

    def swap(self) -> None:
        self._current, self._spare = self._spare, self._current

    def moving(self, steps: int) -> NDArray[np.bool_]:
        moved = self._moved
        self.forget_moves()
        return np.array([moved])

    def forget_moves(self) -> None:
        self._moved = False

    def survey(self, rows: range | None = None) -> Survey:
        found = []
        with np.errstate(over="ignore", invalid="ignore"):
            for block in self._material.blocks(rows):
                new, old = (
                    field[block.start : block.stop] for field in (self._current, self._spare)
                )
                found.append((-new.min(), new.max(), np.abs(new - old).max()))
        worst = np.max(found, axis=0)
        return Survey(-float(worst[0]), float(worst[1]), float(worst[2]))

    def read(self, rows: range | None = None, *, spare: bool = False) -> NDArray[Any]:
        field = self._spare if spare else self._current
        return (field if rows is None else field[rows.start : rows.stop]).copy()

    def write(self, values: Field, start: int = 0) -> None:
        array = values if isinstance(values, np.ndarray) else values.to_host()
        self._current[start : start + len(array)] = array

    def field(self) -> Field:
        self._spare[...] = self._current
        return self._spare

    def result(self) -> Field:
        return self._current
