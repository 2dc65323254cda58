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
from gausskit.problems import output, plot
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
        series: Sequence[Path],
    ) -> None:
        self._case, self._ranks, self._plots, self._probes = case, ranks, plots, probes
        self._picture = plot.Picture(case.grid, case.labels, case.probes)
        self._frames: dict[int, plot.Frame] = {}
        self._readings: list[list[Any]] = []
        self._series: dict[Path, list[tuple[float, str]]] = {path: [] for path in series}
        self._draws_history = any(
            case.grid.ndim == 1 or path.suffix.lower() == plot.ANIMATED for path in plots
        )

    @property
    def wants_frames(self) -> bool:
        return bool(self._draws_history or self._probes or self._series)

    def read_probes(self, slab: NDArray[Any]) -> dict[str, float]:
        probes = self._case.probes
        shares = [self._case.grid.interpolate(slab, point) for point in probes.values()]
        return dict(zip(probes, np.sum(self._ranks.allgather(shares), 0).tolist(), strict=True))

    def record(self, step: int, time: float | None, slab: NDArray[Any]) -> None:
        grid = self._case.grid
        if self._plots:
            pieces = self._ranks.allgather([slab[grid.local(view)] for view in self._picture.views])
            if not self._draws_history:
                self._frames.clear()
            if self._ranks.rank == 0:
                views = [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
                self._frames[step] = plot.Frame(time, views)
        if self._probes:
            self._readings.append([time, *self.read_probes(slab).values()])
        for index, frames in self._series.items():
            name = f"{index.stem}_{step:09}.vti"
            output.write_field(index.with_name(name), slab, grid, self._ranks)
            frames.append((time or 0.0, name))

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
        if self._draws_history:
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

    @property
    def _header(self) -> list[str]:
        return ["time", *self._case.probes]
