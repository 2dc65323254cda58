"""What is kept of a run as it goes: pictures, the probes' history, and a series for ParaView."""

import csv
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.atomic import atomic_output
from gausskit.formats.encoding import read_text
from gausskit.formats.fields import read_vtk_series, vtk_series
from gausskit.formats.figures import save_figure
from gausskit.formats.guard import guard
from gausskit.heat.results import Run, Snapshot, SteadyState
from gausskit.problems import output, picture, plot
from gausskit.problems.case import Case
from gausskit.resume import Ranks


class Recorder:
    """Every rank makes the same calls; the first keeps what they gather, and writes it."""

    def __init__(
        self,
        case: Case,
        ranks: Ranks,
        *,
        plots: Sequence[Path],
        probes: Path | None,
        probes_plot: Path | None,
        series: Sequence[Path],
    ) -> None:
        self._case, self._ranks, self._plots, self._probes = case, ranks, plots, probes
        self._probes_plot = probes_plot
        self._picture = picture.Picture(case.grid, case.legend, list(case.physics["regions"]))
        if plots:
            self._picture.materials = self._gather(case.materials)
        self._frames: dict[int, picture.Frame] = {}
        self._readings: list[list[Any]] = []
        self._series: dict[Path, list[tuple[float, str]]] = {path: [] for path in series}
        self._draws_history = any(
            case.grid.ndim == 1 or path.suffix.lower() == picture.ANIMATED for path in plots
        )

    @property
    def wants_frames(self) -> bool:
        return bool(self._draws_history or self._probes or self._probes_plot or self._series)

    def record(self, now: Snapshot | Run | SteadyState) -> None:
        step, time = getattr(now, "steps", 0), getattr(now, "time", None)
        if self._plots:
            views = self._gather(now.u)
            if not self._draws_history:
                self._frames.clear()
            if self._ranks.rank == 0:
                self._frames[step] = picture.Frame(time, views)
        if self._probes or self._probes_plot:
            self._readings.append([time, *self._case.read_probes(now, self._ranks).values()])
        for index, frames in self._series.items():
            name = f"{index.stem}_{step:09}{'.vtr' if self._case.grid.is_graded else '.vti'}"
            output.write_field(index.with_name(name), now.u, self._case, self._ranks)
            frames.append((time or 0.0, name))

    def _gather(self, slab: NDArray[Any]) -> list[NDArray[Any]]:
        own = [slab[self._case.grid.local(view)] for view in self._picture.views]
        return [np.concatenate(parts) for parts in zip(*self._ranks.allgather(own), strict=True)]

    def thin(self, stride: int) -> None:
        """Forget the pictures between multiples of `stride` steps."""
        self._frames = {step: frame for step, frame in self._frames.items() if step % stride == 0}

    def resume(self, time: float) -> None:
        """Take over what an earlier run of the same checkpoint wrote before `time`."""
        if self._ranks.rank:
            return
        if self._probes and self._probes.is_file():
            header, *rows = list(csv.reader(read_text(self._probes).splitlines())) or [[]]
            if header == self._header:
                self._readings += [row for row in rows if 0 < float(row[0]) < time]
        for index, frames in self._series.items():
            if index.is_file():
                frames += [frame for frame in read_vtk_series(index) if 0 < frame[0] < time]
        if self._draws_history or (self._probes_plot and not self._probes):
            warnings.warn(
                f"the run was resumed, so the plots lack the frames before t = {time:.4g}",
                stacklevel=1,
            )

    def write_histories(self) -> None:
        if self._ranks.rank:
            return
        if self._probes:
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows([self._header, *self._readings])
            with atomic_output(self._probes) as file:
                file.write(text.getvalue().encode())
        for index, frames in self._series.items():
            with atomic_output(index) as file:
                file.write(vtk_series(frames))

    def draw(self) -> None:
        frames = list(self._frames.values())
        for path in self._plots if self._ranks.rank == 0 else ():
            with atomic_output(path) as file:
                self._picture.draw(frames, file, path.suffix.lower())
        if self._probes_plot and self._ranks.rank == 0:
            times, *columns = np.array(self._readings, float).T
            history = {
                n: (times, c) for n, c in zip(self._case.legend.probes, columns, strict=True)
            }
            save_figure(plot.history_figure(history, self._case.legend), self._probes_plot)

    @property
    def _header(self) -> list[str]:
        return ["time", *map(guard, self._case.legend.probes)]
