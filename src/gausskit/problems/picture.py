"""Pictures of a temperature field: a curve, a heat map or three slices, still or animated.

Regions and perfect insulators are left blank. A map has isotherms, and outlines its materials.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.figures import STILL, new_figure
from gausskit.heat.problem.conditions import AXES
from gausskit.problems.grid import Grid
from gausskit.problems.legend import Legend, as_written, handy_unit, with_unit
from gausskit.problems.maps import COLOUR_MAP, Map

ANIMATED = ".gif"
SUFFIXES = (*STILL, ANIMATED)

_MOST_POINTS = (4000, 800, 800)
# Beyond this ratio of sides a map is stretched, since at true scale it would be a line.
_MOST_OBLONG = 6.0
_SECONDS_A_LOOP = 5.0
_MOST_ISOTHERMS = 12
_CURVE_COLOUR = "firebrick"


class Frame(NamedTuple):
    """The values in each of a picture's views, at a time, or at the steady state."""

    time: float | None
    views: Sequence[NDArray[Any]]


def materials(
    conductivity: Sequence[Any], regions: Sequence[Any], shape: tuple[int, ...]
) -> NDArray[Any]:
    """For each cell a conductivity, which is 0 in a void, or minus the number of its region."""
    cells = np.broadcast_to(sum(conductivity[1:], conductivity[0]), shape)
    for number, mask in enumerate(regions, 1):
        cells = np.where(mask, -number, cells)
    return cells


class Picture:
    """What to show of a grid. A solid is sliced through the first probe, or else its middle."""

    materials: Sequence[NDArray[Any]]
    """What `materials` gives, in each of the views. Set it before drawing."""

    def __init__(self, grid: Grid, legend: Legend, regions: Sequence[str]) -> None:
        self._grid, self._labels, self._regions = grid, legend, regions
        self._scale, self._length = handy_unit(legend.length, max(grid.size))
        most = _MOST_POINTS[grid.ndim - 1]
        thinned = tuple(range(0, count, math.ceil(count / most)) for count in grid.shape)
        self.views = [thinned]
        """The box of cells that each panel shows."""
        if grid.ndim == 3:
            middle = [(axis.start + axis.stop) / 2 for axis in grid.axes]
            point = (
                next(iter(legend.probes.values()), middle)
                if legend.through is None
                else legend.through
            )
            self.views = []
            for axis in (2, 1, 0):
                cell = min(
                    max(round(float(grid.axes[axis].position(point[axis])) - 0.5), 0),
                    grid.shape[axis] - 1,
                )
                self.views.append((*thinned[:axis], range(cell, cell + 1), *thinned[axis + 1 :]))

    def draw(self, frames: Sequence[Frame], file: IO[bytes], suffix: str) -> None:
        if suffix == ANIMATED:
            with as_written():
                self._animate(frames, file)
        else:
            self.still(frames).savefig(file, format=suffix[1:], dpi=160)

    def still(self, frames: Sequence[Frame]) -> Any:
        """A figure of the last frame; a curve shows a few earlier ones too."""
        with as_written():
            if self._grid.ndim == 1 and len(frames) > 1:
                figure = self._curves(frames)
                figure.suptitle(self._labels.title)
            else:
                figure, show = self._panels(frames[-1:])
                show(frames[-1])
        return figure

    def _masked(self, frame: Frame) -> list[NDArray[Any]]:
        """With nothing solid in sight, the perfect insulators are shown."""
        least = 0 if any((cells > 0).any() for cells in self.materials) else -1
        pairs = zip(frame.views, self.materials, strict=True)
        return [np.where(cells > least, view, np.nan) for view, cells in pairs]

    def _animate(self, frames: Sequence[Frame], file: IO[bytes]) -> None:
        """Write a GIF, on one scale of temperature throughout."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from PIL import Image

        figure, show = self._panels(frames)
        canvas = FigureCanvasAgg(figure)

        def render(frame: Frame) -> Any:
            show(frame)
            canvas.draw()
            return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

        # One layout and one palette keep the frames from flickering.
        render(frames[-1])
        palette = Image.new("P", (1, 1))
        palette.putpalette(_gif_palette())
        figure.set_layout_engine("none")
        images = [
            render(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
        ]
        pause = min(max(round(1000 * _SECONDS_A_LOOP / len(images)), 40), 500)
        images[0].save(
            file,
            format="GIF",
            save_all=True,
            append_images=images[1:],
            duration=[pause] * (len(images) - 1) + [1500],
            loop=0,
        )

    def _when(self, frame: Frame, last: Frame) -> str:
        if frame.time is None:
            return "steady state" if self._labels.title else "Steady state"
        factor, unit = handy_unit(self._labels.time, last.time or 1.0)
        return f"t = {float(f'{frame.time * factor:.3g}'):g} {unit}".strip()

    def _axis_label(self, axis: int) -> str:
        return with_unit(AXES[axis], self._length)

    @property
    def _temperature_label(self) -> str:
        return with_unit("Temperature", self._labels.temperature)

    def _panels(self, frames: Sequence[Frame]) -> tuple[Any, Callable[[Frame], None]]:
        """A figure scaled for all of `frames`, and the function that shows one of them in it."""
        shown = [view[np.isfinite(view)] for frame in frames for view in self._masked(frame)]
        low = min((float(values.min()) for values in shown if values.size), default=0.0)
        high = max((float(values.max()) for values in shown if values.size), default=0.0)
        if low == high:
            low, high = low - 0.5, high + 0.5
        figure, setters = (self._curve if self._grid.ndim == 1 else self._maps)(low, high)

        def show(frame: Frame) -> None:
            for set_values, values in zip(setters, self._masked(frame), strict=True):
                set_values(values)
            figure.suptitle(
                ", ".join(filter(None, (self._labels.title, self._when(frame, frames[-1]))))
            )

        return figure, show

    def _points(self, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Those of a curve: the cells' centres, and the corners where two materials meet."""
        along, view, (k,) = self._grid.axes[0], np.array(self.views[0][0]), self.materials
        after = 1 + np.flatnonzero((k[1:] != k[:-1]) & (k[1:] > 0) & (k[:-1] > 0))
        x, corners = along.centres(view), along.edges(view[after])
        low, high = k[after - 1] / (corners - x[after - 1]), k[after] / (x[after] - corners)
        between = (low * values[after - 1] + high * values[after]) / (low + high)
        return np.insert(x, after, corners) * self._scale, np.insert(values, after, between)

    def _curve_axes(self) -> Any:
        axes = new_figure(7.2, 4.4).subplots()
        axes.set(xlabel=self._axis_label(0), ylabel=self._temperature_label)
        along, view, (cells,) = self._grid.axes[0], self.views[0][0], self.materials
        axes.set_xlim(along.start * self._scale, along.stop * self._scale)
        interfaces = along.edges(np.array(view)[1:][cells[1:] != cells[:-1]])
        for x in interfaces if len(interfaces) <= 30 else ():
            axes.axvline(x * self._scale, color="0.5", linewidth=0.7)
        axes.ticklabel_format(useOffset=False)
        axes.grid(alpha=0.3)
        return axes

    def _curve(self, low: float, high: float) -> tuple[Any, list[Callable[[Any], None]]]:
        axes = self._curve_axes()
        (line,) = axes.plot([], [], color=_CURVE_COLOUR, linewidth=2)
        margin = 0.05 * (high - low)
        axes.set_ylim(low - margin, high + margin)
        return axes.figure, [lambda values: line.set_data(*self._points(values))]

    def _curves(self, frames: Sequence[Frame]) -> Any:
        from matplotlib import colormaps

        axes = self._curve_axes()
        # Diffusion slows as it goes, so the times shown lie closer together at the start.
        shares = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])
        chosen = sorted({round(share * (len(frames) - 1)) for share in shares})
        for index, shade in zip(chosen, np.linspace(0.8, 0.1, len(chosen)), strict=True):
            frame = frames[index]
            axes.plot(
                *self._points(self._masked(frame)[0]),
                color=colormaps[COLOUR_MAP](shade),
                label=self._when(frame, frames[-1]),
            )
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        return axes.figure

    def _maps(self, low: float, high: float) -> tuple[Any, list[Callable[[Any], None]]]:
        from matplotlib.ticker import MaxNLocator

        grid = self._grid
        planes = [(0, 1), (0, 2), (1, 2)][: len(self.views)]
        true_shapes = [grid.size[up] / grid.size[right] for right, up in planes]
        shapes = np.clip(true_shapes, 1 / _MOST_OBLONG, _MOST_OBLONG)
        if grid.ndim == 2:
            # A strip is stretched further, and drawn longer, to show its layers.
            is_strip = true_shapes[0] < 1 / _MOST_OBLONG
            shapes[0] *= 1 + is_strip
            width = 8.0 if is_strip else min(5.6, 5.6 / shapes[0])
            figure = new_figure(max(width + 1.9, 4.5), max(width * shapes[0] + 1.1, 2.4))
            panels = [figure.subplots()]
        elif max(shapes[1:]) < 0.6:
            # A plate: its two thin sections are stacked beside its face.
            figure = new_figure(10.4, max(4 * min(shapes[0], 1.3) + 1.3, 4 * sum(shapes[1:]) + 2.3))
            panels = list(figure.subplot_mosaic("ab;ac").values())
        else:
            # Widths in proportion to the lengths put the three slices on one scale.
            widths = np.array([1, 1, shapes[0]])
            inches = min(9 / widths.sum(), 4.8 / max(widths * shapes))
            size = inches * widths.sum() + 3.4, inches * max(widths * shapes) + 1.3
            figure = new_figure(*size)
            panels = list(figure.subplots(1, 3, width_ratios=widths))
        levels = MaxNLocator(_MOST_ISOTHERMS, steps=[1, 2, 5, 10]).tick_values(low, high)
        levels = levels[(levels > low) & (levels < high)]
        setters: list[Callable[[Any], None]] = []
        for axes, view, cells, plane, shape in zip(
            panels, self.views, self.materials, planes, shapes, strict=True
        ):
            panel = Map(
                axes,
                [grid.axes[a] for a in plane],
                [view[a] for a in plane],
                cells,
                self._scale,
                levels,
            )
            image = panel.image
            image.set_clim(low, high)
            panel.name_regions(self._regions)
            self._annotate(axes, view, plane)
            axes.set_box_aspect(shape)
            if grid.ndim == 3:
                axes.locator_params(axis="x", nbins=5)
            setters.append(panel.show)
        if grid.ndim == 2:
            # An inset keeps the bar as tall as the map.
            place = {"cax": axes.inset_axes((1 + 0.15 / width, 0, 0.2 / width, 1))}
        else:
            place = {"ax": panels, "pad": 0.02, "shrink": 0.85}
        bar = figure.colorbar(image, label=self._temperature_label, **place)
        bar.formatter.set_useOffset(False)
        if len(levels):
            bar.set_ticks(levels)
            bar.add_lines(levels, ["white"] * len(levels), 0.5)
        return figure, setters

    def _annotate(self, axes: Any, view: tuple[range, ...], plane: tuple[int, int]) -> None:
        from matplotlib.patheffects import withStroke

        grid, scale, probes = self._grid, self._scale, self._labels.probes
        axes.set(xlabel=self._axis_label(plane[0]), ylabel=self._axis_label(plane[1]))
        for normal in set(range(grid.ndim)) - set(plane):
            along, cell = grid.axes[normal], view[normal].start
            depth = along.centres(cell) * scale
            axes.set_title(f"{AXES[normal]} = {depth:.4g} {self._length}".strip(), fontsize=10)
            probes = {
                n: p
                for n, p in probes.items()
                if abs(along.position(p[normal]) - cell - 0.5) <= 0.51
            }
        outline = [withStroke(linewidth=2, foreground="black")]
        for name, point in probes.items():
            at = [point[axis] * scale for axis in plane]
            axes.plot(
                *at,
                "o",
                color="white",
                markeredgecolor="black",
                markersize=4,
                clip_on=False,
                zorder=4,
            )
            if plane != (0, 1):
                continue
            # A label leans towards the middle, to stay on the map.
            right, up = (
                1 if point[axis] - grid.axes[axis].start < 0.6 * grid.size[axis] else -1
                for axis in plane
            )
            axes.annotate(
                name,
                at,
                xytext=(4 * right, 3 * up),
                textcoords="offset points",
                ha="left" if right > 0 else "right",
                va="bottom" if up > 0 else "top",
                color="white",
                fontsize=8,
                path_effects=outline,
            )


def _gif_palette() -> bytes:
    """The colour map, greys for the lettering, and the curve's shades on white."""
    from matplotlib import colormaps, colors

    shades = [
        colormaps[COLOUR_MAP](np.linspace(0, 1, 216))[:, :3],
        np.linspace((0, 0, 0), (1, 1, 1), 28),
        np.linspace(colors.to_rgb(_CURVE_COLOUR), (1, 1, 1), 12),
    ]
    return np.round(255 * np.concatenate(shades)).astype(np.uint8).tobytes()
