"""One run of ``gausskit heat``: check, read, compute, write, report."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from gausskit import heat
from gausskit.atomic import check_writable
from gausskit.checkpoint.ranks import Alone
from gausskit.checkpoint.session import Checkpoint
from gausskit.cli.console import note, print_json, progress_bar, report
from gausskit.cli.exits import NoAnswer
from gausskit.cli.heat.ranks import warnings_pooled, world
from gausskit.device import timing
from gausskit.errors import DeviceMemoryError
from gausskit.formats.figures import check_plot
from gausskit.formats.table import Hints
from gausskit.problems import output, picture
from gausskit.problems.case import Case
from gausskit.problems.reading import read_case
from gausskit.problems.recorder import Recorder
from gausskit.resume import Ranks

Progress = Callable[[float], None] | None

_MOST_CELLS_FOR_A_TERMINAL = 1000
# How launchers tell a process that it has company.
_WORLD_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """The command line. `flags` holds those that stand for entries of a problem file."""

    problem: Path | None
    flags: dict[str, Any]
    hints: Hints
    outputs: list[Path]
    plots: list[Path]
    probes: Path | None
    plot_probes: Path | None
    frames: int
    checkpoint: Path | None
    checkpoint_every: float | None
    mpi: bool
    device: str | None
    as_json: bool
    timing: bool
    quiet: bool

    @property
    def files(self) -> list[Path]:
        return [*self.outputs, *self.plots, *filter(None, [self.probes, self.plot_probes])]

    @property
    def series(self) -> list[Path]:
        return [path for path in self.outputs if path.suffix.lower() == output.SERIES]


def run(request: Invocation) -> None:
    if not request.mpi:
        if any(os.environ.get(name, "1") != "1" for name in _WORLD_SIZES):
            note("warning: without --mpi, each process computes the whole grid by itself")
        _run(request, Alone(), range)
        return
    with world() as team:
        _run(request, team, lambda rows: range(rows)[heat.slab(rows, team)])


def _run(request: Invocation, ranks: Ranks, own_rows: Callable[[int], range]) -> None:
    clock = [perf_counter()]
    _check_files(request)
    with warnings_pooled(ranks) if request.mpi else nullcontext():
        case = read_case(request.problem, request.flags, own_rows, hints=request.hints)
    _check_combination(request, case)
    recorder = Recorder(
        case,
        ranks,
        plots=request.plots,
        probes=request.probes,
        probes_plot=request.plot_probes,
        series=request.series,
    )
    clock.append(perf_counter())

    with (
        progress_bar(
            "steady state" if case.steady else "stepping", quiet=request.quiet
        ) as progress,
        timing.record() if request.timing else nullcontext() as on_device,
    ):
        if case.steady:
            result: Any = case.run(device=request.device, progress=progress)
            recorder.record(result)
        else:
            result = _evolve(request, case, ranks, recorder, progress)
    clock.append(perf_counter())

    for path in request.outputs:
        if path not in request.series:
            output.write_field(path, result.u, case, ranks)
    recorder.write_histories()
    recorder.draw()
    if not (request.files or request.as_json):
        if request.mpi or (sys.stdout.isatty() and result.u.size > _MOST_CELLS_FOR_A_TERMINAL):
            note("the field is not printed here; -o FILE keeps it, and --plot FILE draws it")
        else:
            output.print_field(result.u, case, ranks)
    clock.append(perf_counter())

    summary = _summarise(case, result, ranks)
    if on_device is not None:
        spans = {name: clock[i + 1] - clock[i] for i, name in enumerate(("read", "run", "write"))}
        summary["seconds"] = spans | asdict(on_device)
    _report(request, case, summary)
    if not result.converged and (case.steady or "tol" in case.stopping):
        goal = "the steady state" if case.steady else f"tol = {case.stopping['tol']:g}"
        raise NoAnswer(f"the run ended before reaching {goal}; the results show how far it got")


def _check_files(request: Invocation) -> None:
    """Refuse now what could not be written after a long run."""
    for path in request.outputs:
        output.check(path)
    for path in request.plots:
        check_plot(path, picture.SUFFIXES)
    if request.plot_probes:
        check_plot(request.plot_probes)
    for path in request.files:
        check_writable(path)
    seen = set()
    for path in filter(None, [request.problem, request.checkpoint, *request.files]):
        if path.resolve() in seen:
            raise ValueError(f"{path} is named for two purposes; give each its own file")
        seen.add(path.resolve())


def _check_combination(request: Invocation, case: Case) -> None:
    if request.checkpoint_every is not None and not request.checkpoint:
        raise ValueError("--checkpoint-every needs --checkpoint FILE")
    for flag, path in {"--probes": request.probes, "--plot-probes": request.plot_probes}.items():
        if path and not case.legend.probes:
            raise ValueError(f"{flag} needs a problem file with at least one [[probe]]")
    for path in request.files:
        if path.resolve() in case.files:
            raise ValueError(f"{path} is an input of the problem; write to another file")
    for path in request.outputs:
        output.check(path, graded=case.grid.is_graded)
    of_steps = {
        "--mpi": request.mpi,
        "--checkpoint": request.checkpoint,
        "--probes": request.probes,
        "--plot-probes": request.plot_probes,
        "a .pvd series": request.series,
        "a .gif": any(path.suffix.lower() == picture.ANIMATED for path in request.plots),
    }
    for name, given in of_steps.items():
        if given and case.steady:
            raise ValueError(
                f"{name} is for a run in time, not for the steady state; "
                "leave it out, or give --time or --steps"
            )


def _evolve(
    request: Invocation, case: Case, ranks: Ranks, recorder: Recorder, progress: Progress
) -> heat.Run:
    comm = ranks if request.mpi else None
    shared: dict[str, Any] = {**case.physics, "device": request.device, "comm": comm}
    every, frames = None, dict[str, Any]()
    if recorder.wants_frames:
        start = case.start(shared | case.stopping)
        recorder.record(start)
        every = case.frame_steps(case.stopping, start.dt, request.frames)
        frames = {"every": every}
        if "accuracy" in case.stopping:
            times = np.linspace(0, case.stopping["time"], request.frames + 1)[1:]
            every, frames = 1, {"times": np.unique(times)}
        del start
    watcher = _Watcher(request, case, recorder, progress, every)
    checkpoint = None
    if request.checkpoint:
        checkpoint = Checkpoint(request.checkpoint, every=request.checkpoint_every)
    result = case.run(**shared, **frames, callback=watcher.see, checkpoint=checkpoint)
    assert isinstance(result, heat.Run)
    watcher.record(result)
    return result


class _Watcher:
    """The run's callback. It moves the bar, and records frames ever further apart if it must."""

    def __init__(
        self,
        request: Invocation,
        case: Case,
        recorder: Recorder,
        progress: Progress,
        every: int | None,
    ) -> None:
        self._request, self._case, self._recorder = request, case, recorder
        self._progress, self._stride = progress, every
        self._recorded_step: int | None = None
        self._first_change = 0.0

    def see(self, now: heat.Snapshot) -> None:
        if self._progress:
            self._progress(self._fraction_done(now))
        if self._stride is None:
            return
        if self._recorded_step is None or now.steps % self._stride == 0:
            self.record(now)
            if self._request.checkpoint:
                self._recorder.write_histories()
        while "tol" in self._case.stopping and now.steps >= 2 * self._request.frames * self._stride:
            self._stride *= 2
            self._recorder.thin(self._stride)

    def record(self, now: heat.Snapshot | heat.Run) -> None:
        if self._recorded_step is None and self._stride:
            self._recorded_step = 0
            stopping, is_later = self._case.stopping, now.steps > self._stride
            if "accuracy" in stopping:
                is_later = now.time > 1.5 * stopping["time"] / self._request.frames
            if is_later or (now.steps and isinstance(now, heat.Run)):
                self._recorder.resume(now.time)
        if now.steps != self._recorded_step:
            self._recorder.record(now)
            self._recorded_step = now.steps

    def _fraction_done(self, now: heat.Snapshot) -> float:
        fraction = now.steps / now.total_steps if now.total_steps else 0.0
        if "accuracy" in self._case.stopping and now.time:
            fraction = now.time / self._case.stopping["time"]
        tol = self._case.stopping.get("tol")
        self._first_change = self._first_change or now.max_change
        if tol and self._first_change > tol and now.max_change:
            # In the end the change decays exponentially.
            fallen = math.log(self._first_change / now.max_change)
            fraction = max(fraction, fallen / math.log(self._first_change / tol))
        return min(fraction, 1.0)


def _summarise(case: Case, result: Any, ranks: Ranks) -> dict[str, Any]:
    # Regions and perfect insulators count only where there is nothing else.
    counted = case.solid if any(ranks.allgather(case.solid.any())) else True
    own = (
        result.u.min(where=counted, initial=math.inf),
        result.u.max(where=counted, initial=-math.inf),
    )
    lows, highs = zip(*ranks.allgather(own), strict=True)
    summary = {
        **{
            entry.name: getattr(result, entry.name) for entry in fields(result) if entry.name != "u"
        },
        "shape": case.grid.shape,
        "dtype": result.u.dtype.name,
        "ranks": len(lows),
        "min": float(min(lows)),
        "max": float(max(highs)),
        "probes": result.probes,
        "flows": result.flows,
        "power": result.power,
        "balance": result.balance,
        "surfaces": {name: found._asdict() for name, found in result.surfaces.items()},
        "boxes": {name: found._asdict() for name, found in result.boxes.items()},
    }
    if summary.get("error", 0) is None:
        del summary["error"]
    # It costs a steady solve, which a plain run's memory may have no room for.
    if "error" in summary or (case.varies and len(lows) == 1):
        try:
            summary["heat"] = result.heat
        except (DeviceMemoryError, ValueError) as error:
            note(f"the heat that has passed the surfaces is not reported: {error}")
    return summary


def _report(request: Invocation, case: Case, summary: dict[str, Any]) -> None:
    if request.as_json:
        print_json(summary)
        return

    def degrees(value: float | None, digits: int = 6) -> str | None:
        return None if value is None else f"{value:.{digits}g} {case.legend.temperature}".strip()

    ranks = "1 rank" if summary["ranks"] == 1 else f"{summary['ranks']} ranks"
    lines = {
        "device": summary["device"] + (f", on {ranks}" if request.mpi else ""),
        "grid": f"{' × '.join(map(str, summary['shape']))}, {summary['dtype']}",
    }
    if case.steady:
        lines |= {"iterations": summary["iterations"], "residual": f"{summary['residual']:.3g}"}
    else:
        lines |= {
            "steps": f"{summary['steps']} of {summary['dt']:.6g} {case.legend.time}".strip(),
            "time": f"{summary['time']:.6g} {case.legend.time}".strip(),
            "last change": degrees(summary["max_change"], 3),
        }
    if "error" in summary:
        lines |= {"steps": summary["steps"], "error at most": degrees(summary["error"], 2)}
    lines |= {
        "distance from steady": degrees(summary["distance"], 2),
        "coldest cell": degrees(summary["min"]),
        "hottest cell": degrees(summary["max"]),
        **{f"probe {name}": degrees(value) for name, value in summary["probes"].items()},
    }
    watts = ("W/m²", "W/m", "W")[case.grid.ndim - 1] if case.legend.length == "m" else ""
    flows = {name: flow for name, flow in summary["flows"].items() if flow}
    lines |= {f"flow in at {name}": f"{flow:.6g} {watts}".strip() for name, flow in flows.items()}
    if flows or summary["power"]:
        lines["sources"] = f"{summary['power']:.6g} {watts}".strip() if summary["power"] else None
        lines["heat balance" if case.steady else "being stored"] = (
            f"{summary['balance']:.3g} {watts}".strip()
        )
    joules = watts.replace("W", "J") * (case.legend.time == "s")
    for name, passed in summary.get("heat", {}).items():
        lines[f"heat in at {name}"] = f"{passed:.6g} {joules}".strip() if passed else None
    spreads = {f"surface {n}": t for n, t in summary["surfaces"].items() if n in flows}
    for name, t in (spreads | {f"box {n}": t for n, t in summary["boxes"].items()}).items():
        lines[name] = f"min {t['min']:.6g}, mean {t['mean']:.6g}, max {degrees(t['max'])}"
    report(lines, quiet=request.quiet)
    report({name: f"{value:.4f} s" for name, value in summary.get("seconds", {}).items()})
