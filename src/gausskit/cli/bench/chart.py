"""The benchmark as a chart: gausskit's speed over the fastest peer's, row by row."""

from collections.abc import Sequence
from math import log2
from pathlib import Path
from typing import Any

from gausskit.bench.rows import Row
from gausskit.bench.runner import Outcome
from gausskit.formats.figures import new_figure, save_figure

_COLOURS = {"cuda": "#2a7f3f", "opencl": "#2b6cb0", "auto": "#8a8a8a"}
_MOST_IN_A_COLUMN = 30


def section(row: Row) -> str:
    """The heading that a row stands under."""
    if row.variant == "numpy":
        return "From NumPy arrays, transfers included"
    return "Heat" if row.task == "heat" else "Batches" if "batch" in row.task else "One matrix"


def draw(path: Path, hardware: str, outcomes: Sequence[Outcome]) -> None:
    """Without peers the bars show the share of the ceiling instead."""
    compared = any(entry.speedup for outcome in outcomes for entry in outcome.entries)
    sections: dict[str, dict[str, dict[str, float]]] = {}
    for outcome in outcomes:
        for entry in outcome.entries:
            if value := entry.speedup if compared else entry.ceiling_share:
                bars = sections.setdefault(section(outcome.row), {})
                bars.setdefault(outcome.row.name, {})[entry.backend] = value
    if not sections:
        raise ValueError("there is nothing to plot: no row has a peer or a ceiling")

    # Each section goes to the column that is shorter so far.
    total = sum(map(len, sections.values()))
    columns: list[dict[str, int]] = [{} for _ in range(1 + (total > _MOST_IN_A_COLUMN))]
    for title, bars in sections.items():
        min(columns, key=lambda column: sum(column.values()))[title] = len(bars) + 1
    columns = [column for column in columns if column]
    figure = new_figure(6.5 * len(columns), 1.4 + 0.3 * max(sum(c.values()) for c in columns))
    figure.suptitle(f"gausskit on {hardware}", fontweight="bold")
    measure = "times the speed of the fastest peer" if compared else "times the measured ceiling"
    handles = {}
    parts = figure.subfigures(1, len(columns), squeeze=False)[0]
    for part, column in zip(parts, columns, strict=True):
        grid = part.subplots(len(column), height_ratios=list(column.values()), squeeze=False)
        for axes, title in zip(grid[:, 0], column, strict=True):
            axes.set_title(title, loc="left", fontsize=11)
            handles.update(_draw_section(axes, sections[title]))
        grid[-1, 0].set_xlabel(measure)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)


def _draw_section(axes: Any, bars: dict[str, dict[str, float]]) -> dict[str, Any]:
    """Bars grow from 1 on a logarithmic axis, so a loss points left. Returns them by backend."""
    backends = [name for name in _COLOURS if any(name in values for values in bars.values())]
    height = 0.84 / len(backends)
    handles = {}
    for order, backend in enumerate(backends):
        shift = height * (order + 0.5) - 0.42
        points = {i + shift: v[backend] for i, v in enumerate(bars.values()) if backend in v}
        lengths = [log2(value) for value in points.values()]
        handles[backend] = axes.barh(list(points), lengths, height, color=_COLOURS[backend])
        labels = [f"{value:.3g}" if value >= 10 else f"{value:.2g}" for value in points.values()]
        axes.bar_label(handles[backend], labels, padding=2, fontsize=7)
    exponents = [log2(value) for values in bars.values() for value in values.values()]
    low, high = int(min(*exponents, 0)) - 1, int(max(*exponents, 0)) + 1
    ticks = range(low, high + 1)
    axes.set_xticks(ticks, [f"{2**tick}" if tick >= 0 else f"1/{2**-tick}" for tick in ticks])
    axes.set_yticks(range(len(bars)), list(bars), fontsize=8)
    axes.set(xlim=(low - 0.3, high + 0.3), ylim=(len(bars) - 0.4, -0.6))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    return handles
