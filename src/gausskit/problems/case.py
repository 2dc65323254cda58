"""A problem file, ready to run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from gausskit.checkpoint.ranks import Alone
from gausskit.heat.api import evolve, steady
from gausskit.heat.arguments import Tracked
from gausskit.heat.flows import temperatures
from gausskit.heat.problem.fields import DeviceArray, HostArray
from gausskit.heat.results import Run, Snapshot, SteadyState
from gausskit.heat.tallies import joined
from gausskit.problems.boxes import Box, box_tallies
from gausskit.problems.grid import Grid
from gausskit.problems.legend import Legend
from gausskit.problems.picture import materials
from gausskit.resume import Ranks

_READINGS = 200
# What an option displaces from the file.
_RIVALS = {
    "steps": ("time", "accuracy"),
    "time": ("steps",),
    "dt": ("accuracy",),
    "tol": ("accuracy",),
    "accuracy": ("dt", "tol"),
}


@dataclass(frozen=True)
class Case:
    """Its arrays hold ``grid.rows`` only."""

    grid: Grid
    initial: HostArray
    physics: dict[str, Any]
    """The arguments that `evolve` and `steady` share."""
    steady: bool
    stopping: dict[str, Any]
    """The arguments that say when the one or the other ends."""
    boxes: Sequence[Box]
    legend: Legend
    varies: bool
    """Whether any input does, in time."""
    files: set[Path]
    """Those that it was read from, but for the initial field, which a result may replace."""

    def run(self, **options: Any) -> Run | SteadyState:
        """Call `steady` or `evolve`, as the file says, with `options` such as ``device=``.

        An option replaces the file's entry of the same name. Unless there is a callback, a run in
        time keeps the history of its probes.
        """
        cleared = {name for name, value in options.items() if value is None and name in _RIVALS}
        options = {name: value for name, value in options.items() if name not in cleared}
        is_timed = bool(options.keys() & {"steps", "time"})
        is_steady = self.steady and not is_timed
        stopping = {} if self.steady and is_timed else dict(self.stopping)
        stopping = {name: value for name, value in stopping.items() if name not in cleared}
        for given, rivals in _RIVALS.items():
            for name in rivals if given in options else ():
                stopping.pop(name, None)
        given_options, options = options, self.physics | stopping | options
        ranks, seen = options.get("comm") or Alone(), list[list[float]]()

        def record(now: Snapshot | Run) -> None:
            seen.append([now.time, *self.read_probes(now, ranks).values()])

        later = None
        if not is_steady and self.legend.probes and "callback" not in options:
            if options.get("accuracy") is None:
                record(start := self.start(options))
                every = self.frame_steps(options, start.dt, _READINGS)
                options = {"callback": record, "every": every} | options
            elif "times" in options:
                options["callback"] = record
            else:
                # Each reading would end a leap, and slow a run whose history nobody wants.
                again = {
                    n: v for n, v in given_options.items() if n not in ("checkpoint", "device")
                }
                later = partial(self._history, again, options.get("time"))
        solve: Callable[..., Run | SteadyState] = steady if is_steady else evolve
        field = Tracked(self.initial)
        result = solve(field, **options)
        u = result.u
        # A CPU's device has nothing over NumPy here, and would have to compile first.
        if isinstance(field.final, DeviceArray) and not field.final.device.limits.cpu_kernels:
            u = field.final
            if options.get("comm") is None:
                result._readings.totals = result._readings.sum_surfaces(u)
        parts = ranks.allgather(box_tallies(self.boxes, self.grid, u, lambda: self.solid))
        times, *columns = np.array(seen).T if seen else [None]
        result._readings.named = {
            "probes": self.read_probes(result, ranks),
            "boxes": temperatures({name: joined(p[name] for p in parts) for name in parts[0]}),
            "history": later
            or {n: (times, c) for n, c in zip(self.legend.probes, columns, strict=False)},
            "legend": self.legend,
        }
        return result

    def _history(self, options: dict[str, Any], end: Any) -> dict[str, Any]:
        times = np.unique(np.linspace(0, end, _READINGS + 1))
        return cast(Run, self.run(**options, times=times)).history

    def start(self, options: dict[str, Any]) -> Run:
        """The run with these `options`, before its first step."""
        kept = {
            name: options[name]
            for name in (*self.physics, "dt", "device", "comm")
            if name in options
        }
        return evolve(self.initial, **kept, steps=0)

    def frame_steps(self, options: dict[str, Any], dt: float, frames: int) -> int:
        """The steps between about so many frames."""
        steps = (
            min(options["time"] / dt, 2**53)
            if "time" in options
            else options.get("steps", math.inf)
        )
        stride = steps / frames
        if "tol" in options:
            # The end is unknown, so start with a small part of the time that heat needs to cross.
            stride = min(stride, max(max(self.grid.shape) ** 2 / 4096, 32))
        return max(1, int(np.round(stride)))

    def read_probes(self, now: Snapshot | Run | SteadyState, ranks: Ranks) -> dict[str, float]:
        if len(self.grid.rows) == self.grid.shape[0] and (probes := self.legend.probes):
            return dict(zip(probes, now.at(list(probes.values())).tolist(), strict=True))
        found = {}
        for name, point in self.legend.probes.items():
            # They are known to be sound, so one can only lie in another rank's slab.
            with suppress(ValueError):
                found[name] = now.at(point)
        every = {name: value for part in ranks.allgather(found) for name, value in part.items()}
        return {name: every[name] for name in self.legend.probes}

    @cached_property
    def materials(self) -> HostArray:
        """What `picture.materials` makes of the cells."""
        k = self.physics["conductivity"]
        masks = [mask for mask, _ in self.physics["regions"].values()]
        return materials(getattr(k, "along", [k]), masks, self.initial.shape)

    @cached_property
    def solid(self) -> HostArray:
        """The cells that are neither in a region nor perfect insulators."""
        return self.materials > 0
