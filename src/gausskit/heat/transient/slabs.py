"""One rank's slab of rows, stepped together with halos copied from its neighbours.

The halos are as deep as a fused pass, so one exchange serves all of its steps. A pass first
computes the rows that the neighbours need, and computes the rest while those travel.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.device.contract import Device
from gausskit.heat.flows import Readings
from gausskit.heat.problem.blocks import BlockSums, History, block_edges, sum_blocks
from gausskit.heat.problem.fields import DeviceArray, Field, fetch, on_host
from gausskit.heat.problem.grid import GridAxis
from gausskit.heat.problem.inputs import Signals
from gausskit.heat.problem.statement import Problem
from gausskit.heat.tallies import joined
from gausskit.heat.transient.stepper import Stepper, Survey
from gausskit.heat.transient.steppers import fusion_depth, make_stepper
from gausskit.heat.transient.team import Team


class _Cut(NamedTuple):
    """Where a slab meets a neighbour's. Rows are numbered as in the slab with its halos."""

    side: int
    """0 towards the first row, 1 towards the last."""
    neighbour: int
    edge: range
    halo: range
    outgoing: NDArray[Any]
    incoming: NDArray[Any]


class SlabStepper(Stepper):
    """Making one is collective, and so are `write`, `blocks`, and a pass."""

    def __init__(
        self, team: Team, problem: Problem, device: Device | None, queue: Any = None
    ) -> None:
        lows, highs = zip(*team.allgather(problem.conductivity_range), strict=True)
        is_regular = all(team.allgather(problem.is_regular))
        problem = problem.mapped(
            on_host, conductivity_range=(min(lows), max(highs)), is_regular=is_regular
        )
        self._team, self.problem = team, problem
        rows, *across = problem.shape
        heights = team.allgather(rows)
        self.first_row = sum(heights[: team.rank])
        self.whole_shape = (sum(heights), *across)
        whole = replace(problem.axes[0], count=sum(heights))
        if whole.is_graded:
            whole = replace(whole, spacing=np.concatenate(team.allgather(whole.spacing)))
        self._whole = replace(problem, axes=(whole, *problem.axes[1:]))
        """Only its grid and its faces' kinds mean anything."""
        # A halo comes from one neighbour, so it is no deeper than the thinnest slab.
        deepest = fusion_depth(self._whole, device)
        halo = min(*team.allgather(deepest), *heights)

        periodic = problem.faces[0][0] == "periodic"
        is_cut = (periodic or team.rank > 0, periodic or team.rank < team.size - 1)
        own = self._own = range(halo * is_cut[0], halo * is_cut[0] + rows)
        self._cuts = [
            _Cut(
                side,
                neighbour=(team.rank + 2 * side - 1) % team.size,
                edge=own[-halo:] if side else own[:halo],
                halo=range(own.stop, own.stop + halo) if side else range(halo),
                outgoing=np.zeros((halo, *across), problem.dtype),
                incoming=np.zeros((halo, *across), problem.dtype),
            )
            for side in (0, 1)
            if is_cut[side]
        ]
        self._inner = own[halo * is_cut[0] : rows - halo * is_cut[1]]
        self._edges = [cut.edge for cut in self._cuts] if self._inner else [own]
        self._requests: list[Any] = []

        # A halo may reach a fixed face of the whole grid, which its own rows then feel.
        beyond = self.first_row - halo, sum(heights) - self.first_row - rows - halo
        faces: Any = tuple(
            "halo" if cut and (more or face != "fixed") else face
            for face, cut, more in zip(problem.faces[0], is_cut, beyond, strict=True)
        )
        spacing = self._with_halos(problem.axes[0].spacing) if whole.is_graded else whole.spacing
        first = GridAxis(
            rows + halo * len(self._cuts), spacing, (faces[0] == "fixed", faces[1] == "fixed")
        )
        first = replace(first, start=float(whole.edges(self.first_row) - first.edges(own.start)))
        self._extended = problem.with_rows(self._with_halos, first, faces)
        self._local = make_stepper(self._extended, device, queue)
        self.signals = Signals(problem)
        self.device_name = self._local.device_name
        self.depth = min(halo, *team.allgather(self._local.depth))
        self.thorough = all(team.allgather(self._local.thorough))

    def stable_dt(self) -> float:
        return self._local.stable_dt()

    def prepare(self, dt: float, tol: float | None) -> None:
        self.tol = tol
        self._local.prepare(dt, tol)
        self._team.agree()

    def sweep(self, steps: int, rows: range | None = None, *, thorough: bool = False) -> None:
        self._local.step_number, self._local.last_step = self.step_number, self.last_step

        def edges() -> None:
            for edge in self._edges:
                self._local.sweep(steps, edge, thorough=thorough)
            for cut in self._cuts:
                cut.outgoing[...] = self._local.read(cut.edge, spare=True)

        self._attempt(edges)
        self._start_exchange()
        if self._inner:
            self._attempt(lambda: self._local.sweep(steps, self._inner, thorough=thorough))

    def swap(self) -> None:
        self._local.swap()
        # An undone pass brings back a field whose halos are still in place.
        if self._requests:
            self._receive_halos()

    def moving(self, steps: int) -> NDArray[np.bool_]:
        return self._local.moving(steps)

    def forget_moves(self) -> None:
        self._local.forget_moves()

    def survey(self, rows: range | None = None) -> Survey:
        return self._local.survey(self._rows(rows))

    def read(self, rows: range | None = None, *, spare: bool = False) -> NDArray[Any]:
        return self._local.read(self._rows(rows), spare=spare)

    def write(self, values: Field, start: int = 0) -> None:
        self._local.write(values, self._own[start])
        for cut in self._cuts:
            cut.outgoing[...] = self._local.read(cut.edge)
        self._team.agree()
        self._start_exchange()
        self._receive_halos()

    def field(self) -> Field:
        return self._without_halos(self._local.field())

    def result(self) -> Field:
        return self._without_halos(self._local.result())

    def synchronize(self) -> None:
        self._local.synchronize()

    def combine(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._team.largest(values)

    def blocks(self, history: History | None) -> BlockSums:
        """No block reaches across a cut."""
        rows, *others = block_edges(self._whole)
        shift = self._own.start - self.first_row
        own = np.unique(np.clip(rows + shift, self._own.start, self._own.stop))
        u = self._local.result() if history else self._local.field()
        if history:
            history = history._replace(start=self._with_halos(on_host(history.start)))
        parts = self._team.allgather(sum_blocks(self._extended_now(), u, [own, *others], history))
        return BlockSums(*map(np.concatenate, zip(*parts, strict=True)))

    def readings(self) -> Readings:
        return Readings(self._extended_now(), cache(self._local.field), self._own)

    def final_readings(self, u: Any, start: Field, radiated: Any = None) -> Readings:
        """The totals are gathered now, since later a rank might ask alone."""
        now = self._extended_now()
        readings, team = Readings(now, self._local.result, self._own), self._team
        if self.problem.periodic[0]:
            ends = {0: self._own[0]} if team.rank == 0 else {}
            readings.joins = ends | ({1: self._own[-1]} if team.rank == team.size - 1 else {})
        names = self.problem.surface_names()
        parts, powers = zip(*team.allgather((readings.totals, readings.power)), strict=True)
        lasting = Readings(now, partial(_between, u, *self._halo_rows()), self._own)
        lasting.totals = {name: joined(p[name] for p in parts if name in p) for name in names}
        lasting.power, lasting.joins = sum(powers), readings.joins
        blurs = team.allgather(lasting.blur)
        lasting.blur = {name: sum(b.get(name, 0) for b in blurs) for name in names if any(blurs)}
        return lasting

    def _extended_now(self) -> Problem:
        self._local.time = self.time
        return self._local.problem_now()

    def _halo_rows(self) -> list[NDArray[Any]]:
        ends = range(self._own.start), range(self._own.stop, self._extended.shape[0])
        return [self._local.read(rows) for rows in ends]

    def _rows(self, rows: range | None) -> range:
        return self._own if rows is None else self._own[rows.start : rows.stop]

    def _without_halos(self, field: Field) -> Field:
        own = slice(self._own.start, self._own.stop)
        if isinstance(field, DeviceArray):
            return replace(field, array=field.array[own])
        return field[own]

    def _attempt(self, work: Callable[[], object]) -> None:
        """Between collective calls a rank that has failed must still answer its neighbours."""
        if not self._team.failed:
            try:
                work()
            except Exception as error:
                self._team.fail(error)

    def _start_exchange(self) -> None:
        # The tag is the side that a message arrives on, as both cuts may face one neighbour.
        comm = self._team.comm
        for cut in self._cuts:
            self._requests.append(comm.Irecv(cut.incoming, cut.neighbour, tag=cut.side))
            self._requests.append(comm.Isend(cut.outgoing, cut.neighbour, tag=1 - cut.side))

    def _finish_exchange(self) -> None:
        self._team.wait(self._requests)
        self._requests = []

    def _receive_halos(self) -> None:
        def write() -> None:
            for cut in self._cuts:
                self._local.write(cut.incoming, cut.halo.start)

        self._finish_exchange()
        self._attempt(write)

    def _with_halos(self, values: Any) -> NDArray[Any]:
        """Any array that has this slab's rows."""
        team, parts = self._team, [values[:0], values, values[:0]]
        team.agree()
        sending = []
        for cut in self._cuts:
            start = cut.edge.start - self._own.start
            edge = values[start : start + len(cut.edge)]
            sending.append(team.comm.isend(edge, cut.neighbour, tag=1 - cut.side))
        for cut in self._cuts:
            parts[2 * cut.side] = team.comm.recv(source=cut.neighbour, tag=cut.side)
        team.wait(sending)
        return np.concatenate(parts)


def _between(u: Any, before: NDArray[Any], after: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([before, fetch(u), after])
