"""Pictures of a temperature field: a curve, a heat map or three slices, still or animated."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.figures import STILL, new_figure
from gausskit.problems.grid import AXES, Grid

ANIMATED = ".gif"
SUFFIXES = (*STILL, ANIMATED)

_MOST_POINTS = (4000, 800, 800)
# Beyond this ratio of sides a map is stretched, since at true scale it would be a line.
_MOST_OBLONG = 6.0
_SECONDS_A_LOOP = 5.0
_COLOUR_MAP = "inferno"
_CURVE_COLOUR = "firebrick"
# The unit to show in place of metres or seconds: up to what magnitude, its factor, and its name.
_HANDY_UNITS = {
    "m": ((1e-3, 1e6, "µm"), (1.0, 1e3, "mm")),
    "s": (
        (1e-3, 1e6, "µs"),
        (1.0, 1e3, "ms"),
        (1e4, 1.0, "s"),
        (1e6, 1 / 3600, "h"),
        (math.inf, 1 / 86400, "days"),
    ),
}


class Frame(NamedTuple):
    """The values in each of a picture's views, at a time, or at the steady state."""

    time: float | None
    views: Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Labels:
    title: str = ""
    length: str = ""
    time: str = ""
    temperature: str = ""


def _handy(unit: str, magnitude: float) -> tuple[float, str]:
    fitting = (entry[1:] for entry in _HANDY_UNITS.get(unit, ()) if magnitude < entry[0])
    return next(fitting, (1.0, unit))


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


class Picture:
    """What to show of a grid. A solid is sliced through the first probe, or else its middle."""

    def __init__(self, grid: Grid, labels: Labels, probes: dict[str, tuple[float, ...]]) -> None:
        self._grid, self._labels, self._probes = grid, labels, probes
        self._scale, self._length = _handy(labels.length, max(grid.size))
        most = _MOST_POINTS[grid.ndim - 1]
        thinned = tuple(range(0, count, math.ceil(count / most)) for count in grid.shape)
        self.views = [thinned]
        """The box of cells that each panel shows."""
        if grid.ndim == 3:
            point = next(iter(probes.values()), [length / 2 for length in grid.size])
            self.views = []
            for axis in (2, 1, 0):
                cell = min(max(round(grid.position(axis, point[axis])), 0), grid.shape[axis] - 1)
                self.views.append((*thinned[:axis], range(cell, cell + 1), *thinned[axis + 1 :]))

    def draw(self, frames: Sequence[Frame], file: IO[bytes], suffix: str) -> None:
        from matplotlib import rc_context

        # A dollar sign in a title or a name is not the start of a formula.
        with rc_context({"text.parse_math": False}):
            if suffix == ANIMATED:
                self._animate(frames, file)
            else:
                self._still(frames, file, suffix)

    def _still(self, frames: Sequence[Frame], file: IO[bytes], suffix: str) -> None:
        """Draw the last frame; a curve shows a few earlier ones too."""
        last = frames[-1]
        if self._grid.ndim == 1 and len(frames) > 1:
            figure = self._curves(frames)
            figure.suptitle(self._labels.title)
        else:
            figure, show = self._panels([last])
            show(last)
        figure.savefig(file, format=suffix[1:], dpi=160)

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
        factor, unit = _handy(self._labels.time, last.time or 1.0)
        return f"t = {float(f'{frame.time * factor:.3g}'):g} {unit}".strip()

    def _axis_label(self, axis: int) -> str:
        return _with_unit(AXES[axis], self._length)

    @property
    def _temperature_label(self) -> str:
        return _with_unit("Temperature", self._labels.temperature)

    def _panels(self, frames: Sequence[Frame]) -> tuple[Any, Callable[[Frame], None]]:
        """A figure scaled for all of `frames`, and the function that shows one of them in it."""
        low = min(float(view.min()) for frame in frames for view in frame.views)
        high = max(float(view.max()) for frame in frames for view in frame.views)
        if low == high:
            low, high = low - 0.5, high + 0.5
        figure, setters = (self._curve if self._grid.ndim == 1 else self._maps)(low, high)

        def show(frame: Frame) -> None:
            for set_values, values in zip(setters, frame.views, strict=True):
                set_values(values)
            figure.suptitle(
                ", ".join(filter(None, (self._labels.title, self._when(frame, frames[-1]))))
            )

        return figure, show

    def _curve_axes(self) -> tuple[Any, NDArray[np.float64]]:
        axes = new_figure(7.2, 4.4).subplots()
        axes.set(xlabel=self._axis_label(0), ylabel=self._temperature_label)
        axes.set_xlim(0, self._grid.size[0] * self._scale)
        axes.ticklabel_format(useOffset=False)
        axes.grid(alpha=0.3)
        return axes, self._grid.centres(0, self.views[0][0]) * self._scale

    def _curve(self, low: float, high: float) -> tuple[Any, list[Callable[[Any], None]]]:
        axes, x = self._curve_axes()
        (line,) = axes.plot(x, np.full_like(x, low), color=_CURVE_COLOUR, linewidth=2)
        margin = 0.05 * (high - low)
        axes.set_ylim(low - margin, high + margin)
        return axes.figure, [line.set_ydata]

    def _curves(self, frames: Sequence[Frame]) -> Any:
        from matplotlib import colormaps

        axes, x = self._curve_axes()
        # Diffusion slows as it goes, so the times shown lie closer together at the start.
        shares = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])
        chosen = sorted({round(share * (len(frames) - 1)) for share in shares})
        for index, shade in zip(chosen, np.linspace(0.8, 0.1, len(chosen)), strict=True):
            frame = frames[index]
            axes.plot(
                x,
                frame.views[0],
                color=colormaps[_COLOUR_MAP](shade),
                label=self._when(frame, frames[-1]),
            )
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        return axes.figure

    def _maps(self, low: float, high: float) -> tuple[Any, list[Callable[[Any], None]]]:
        grid = self._grid
        planes = [(0, 1), (0, 2), (1, 2)][: len(self.views)]
        true_shapes = [grid.size[up] / grid.size[right] for right, up in planes]
        shapes = np.clip(true_shapes, 1 / _MOST_OBLONG, _MOST_OBLONG)
        if grid.ndim == 2:
            width = min(5.6, 5.6 / shapes[0])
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
        setters: list[Callable[[Any], None]] = []
        for axes, view, plane, shape in zip(panels, self.views, planes, shapes, strict=True):
            image = self._map(axes, view, plane)
            image.set_clim(low, high)
            axes.set_box_aspect(shape)
            setters.append(_image_setter(image))
        if grid.ndim == 2:
            # An inset keeps the bar as tall as the map.
            place = {"cax": axes.inset_axes((1 + 0.15 / width, 0, 0.2 / width, 1))}
        else:
            place = {"ax": panels, "pad": 0.02, "shrink": 0.85}
        bar = figure.colorbar(image, label=self._temperature_label, **place)
        bar.formatter.set_useOffset(False)
        return figure, setters

    def _map(self, axes: Any, view: tuple[range, ...], plane: tuple[int, int]) -> Any:
        from matplotlib.patheffects import withStroke

        grid, scale = self._grid, self._scale
        extent = []
        for axis in plane:
            centres, half = grid.centres(axis, view[axis]), grid.spacing[axis] * view[axis].step / 2
            extent += [(centres[0] - half) * scale, (centres[-1] + half) * scale]
        blank = np.zeros([len(view[axis]) for axis in reversed(plane)])
        image = axes.imshow(blank, origin="lower", extent=extent, cmap=_COLOUR_MAP, aspect="auto")
        axes.set(xlabel=self._axis_label(plane[0]), ylabel=self._axis_label(plane[1]))
        axes.set(xlim=(0, grid.size[plane[0]] * scale), ylim=(0, grid.size[plane[1]] * scale))
        probes = self._probes
        for normal in set(range(grid.ndim)) - set(plane):
            cell = view[normal]
            depth = grid.centres(normal, cell)[0] * scale
            axes.set_title(f"{AXES[normal]} = {depth:.4g} {self._length}".strip(), fontsize=10)
            probes = {
                name: point
                for name, point in probes.items()
                if abs(grid.position(normal, point[normal]) - cell.start) <= 0.51
            }
        outline = [withStroke(linewidth=2, foreground="black")]
        for name, point in probes.items():
            at = [point[axis] * scale for axis in plane]
            axes.plot(*at, "o", color="white", markeredgecolor="black", markersize=4, clip_on=False)
            if plane != (0, 1):
                continue
            # A label leans towards the middle, to stay on the map.
            right, up = (1 if point[axis] < 0.6 * grid.size[axis] else -1 for axis in plane)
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
        return image


def _gif_palette() -> bytes:
    """The colour map, greys for the lettering, and the curve's shades on white."""
    from matplotlib import colormaps, colors

    shades = [
        colormaps[_COLOUR_MAP](np.linspace(0, 1, 216))[:, :3],
        np.linspace((0, 0, 0), (1, 1, 1), 28),
        np.linspace(colors.to_rgb(_CURVE_COLOUR), (1, 1, 1), 12),
    ]
    return np.round(255 * np.concatenate(shades)).astype(np.uint8).tobytes()


def _image_setter(image: Any) -> Callable[[Any], None]:
    rows, columns = image.get_array().shape
    return lambda values: image.set_data(values.reshape(columns, rows).T)
