"""`plot` and `plot_probes`: a result as a Matplotlib figure."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.formats.figures import check_plot, new_figure, save_figure
from gausskit.heat.problem.fields import fetch, on_host
from gausskit.heat.problem.signals import finite_values
from gausskit.heat.results import Run, SteadyState
from gausskit.problems.grid import Grid
from gausskit.problems.legend import Legend, as_written, handy_unit, with_unit
from gausskit.problems.picture import Frame, Picture, materials


def plot(
    result: Run | SteadyState, path: str | os.PathLike[str] | None = None, **legend: Any
) -> Any:
    """Draw a result: a curve, a map with isotherms, or three slices. It needs Matplotlib.

    The keywords are by default the problem file's, if the result came from one.

    Parameters
    ----------
    path : path, optional
        A .png, .svg or .pdf file to write.

    Other Parameters
    ----------------
    title, length, time, temperature : str, optional
        A heading, and the names of the units.
    probes : dict of name: point, optional
        Points to mark.
    through : point, optional
        Where a solid is sliced; by default at the first probe, or else in the middle.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(result, Run | SteadyState):
        raise TypeError(f"plot takes the result of steady or evolve, not {type(result).__name__}")
    problem, u = result._readings.problem, fetch(result.u)
    if u.shape != problem.shape:
        raise ValueError(
            "this result is one rank's slab; gausskit heat --mpi --plot draws the whole"
        )
    grid = Grid(problem.axes, range(len(u)))
    words = _legend(result, path, legend)
    probes = {name: _point(f"the probe {name!r}", p, grid) for name, p in words.probes.items()}
    through = None if words.through is None else _point("through", words.through, grid)
    picture = Picture(grid, replace(words, probes=probes, through=through), list(problem.regions))
    masks = [problem.labels == number for number in range(1, len(problem.regions) + 1)]
    cells = materials(
        [k if isinstance(k, float) else on_host(k) for k in problem.conductivity], masks, u.shape
    )
    picture.materials = [cells[grid.local(view)] for view in picture.views]
    views = [u[grid.local(view)] for view in picture.views]
    return _saved(picture.still([Frame(getattr(result, "time", None), views)]), path)


def plot_probes(run: Run, path: str | os.PathLike[str] | None = None, **legend: Any) -> Any:
    """Draw the ``history`` of a problem file's probes against time. The rest is as for `plot`."""
    if not getattr(run, "history", None):
        raise ValueError(
            "this result has no history; that comes from load_problem(path).run(), with no "
            "callback, of a file that has probes and a time"
        )
    return _saved(history_figure(run.history, _legend(run, path, legend)), path)


def _legend(result: Any, path: Any, changes: Mapping[str, Any]) -> Legend:
    check_plot(None if path is None else Path(path))
    legend: Legend = result._readings.named.get("legend") or Legend()
    return replace(legend, **changes)


def _point(name: str, given: Any, grid: Grid) -> list[float]:
    point: list[float] = np.ravel(finite_values(name, given)).tolist()
    if not grid.holds(point):
        raise ValueError(f"{name} must be a point in the grid, {grid.extent}, not {point}")
    return point


def _saved(figure: Any, path: Any) -> Any:
    if path is not None:
        figure.set_dpi(160)
        save_figure(figure, Path(path))
    return figure


def history_figure(history: Mapping[str, tuple[Any, Any]], legend: Legend) -> Any:
    with as_written():
        axes = new_figure(7.6, 4.2).subplots()
        factor, unit = handy_unit(
            legend.time, max(times[-1] for times, _ in history.values()) or 1.0
        )
        lines = [axes.plot(times * factor, values)[0] for times, values in history.values()]
        axes.set(
            xlabel=with_unit("Time", unit), ylabel=with_unit("Temperature", legend.temperature)
        )
        axes.margins(x=0)
        axes.ticklabel_format(useOffset=False)
        axes.grid(alpha=0.3)
        axes.legend(lines, list(history), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        axes.figure.suptitle(legend.title)
    return axes.figure
