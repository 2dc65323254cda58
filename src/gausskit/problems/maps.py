"""One heat map of a plane of cells, with its isotherms and the outlines of its materials."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.heat.problem.grid import GridAxis

COLOUR_MAP = "inferno"

# A graded axis is drawn on so many pixels, between the centres of its cells.
_PIXELS = 800
# More outlines than this, or more materials, would hide the temperatures.
_MOST_SIDES = 8000
_MOST_MATERIALS = 40


class Map:
    def __init__(
        self,
        axes: Any,
        along: Sequence[GridAxis],
        view: Sequence[range],
        materials: NDArray[Any],
        scale: float,
        isotherms: NDArray[Any],
    ) -> None:
        self._axes, self._isotherms, self._lines = axes, isotherms, None
        self._materials = materials.reshape(len(view[0]), len(view[1]))
        self._edges, self._pixels, self._nearest, self._between = [], [], [], []
        for axis, cells in zip(along, view, strict=True):
            edges = axis.edges(np.append(cells, axis.count)) * scale
            count = _PIXELS if axis.is_graded else len(cells)
            pixels = edges[0] + (np.arange(count) + 0.5) * (edges[-1] - edges[0]) / count
            centres = axis.centres(np.array(cells)) * scale if axis.is_graded else pixels
            self._edges.append(edges)
            self._pixels.append(pixels)
            self._nearest.append(
                np.searchsorted(edges, pixels) - 1 if axis.is_graded else np.arange(count)
            )
            self._between.append(np.interp(pixels, centres, np.arange(len(cells))))
        extent = [edges[end] for edges in self._edges for end in (0, -1)]
        blank = np.zeros([len(pixels) for pixels in reversed(self._pixels)])
        self.image = axes.imshow(
            blank, origin="lower", extent=extent, cmap=COLOUR_MAP, aspect="auto"
        )
        self._outline()
        x, y = ((axis.start * scale, axis.stop * scale) for axis in along)
        axes.set(xlim=x, ylim=y)

    def show(self, values: NDArray[Any]) -> None:
        """NaN is left blank, and lends nothing to its neighbours."""
        from scipy.ndimage import map_coordinates

        values = values.reshape(self._materials.shape)
        solid, places = np.isfinite(values), np.meshgrid(*self._between, indexing="ij")
        sums, weights = (
            map_coordinates(a, places, np.float64, order=1, mode="nearest")
            for a in (np.where(solid, values, 0.0), solid * 1.0)
        )
        shown = solid[np.ix_(*self._nearest)]
        image = np.ma.masked_array(sums / np.where(shown, weights, 1), ~shown).T
        self.image.set_data(image)
        if self._lines is not None:
            self._lines.remove()
            self._lines = None
        if min(image.shape) > 1 and shown.any() and len(self._isotherms):
            style = {"colors": "white", "linewidths": 0.5, "linestyles": "solid", "alpha": 0.8}
            self._lines = self._axes.contour(*self._pixels, image, self._isotherms, **style)

    def name_regions(self, names: Sequence[str]) -> None:
        """Each where it has the most room, if it has any."""
        from scipy.ndimage import distance_transform_edt

        steps = [-(-len(cells) // 200) for cells in self._nearest]
        pixels = self._materials[np.ix_(*self._nearest)][:: steps[0], :: steps[1]]
        for number, name in enumerate(names, 1):
            inside = np.pad(pixels == -number, 1)
            room = distance_transform_edt(inside, np.divide(1, pixels.shape))[1:-1, 1:-1]
            if room.max() > 0.1:
                best = np.argwhere(room > 0.98 * room.max())
                i, j = best[len(best) // 2] * steps
                style = {"ha": "center", "va": "center", "color": "0.35", "fontsize": 9}
                self._axes.text(self._pixels[0][i], self._pixels[1][j], name, **style)

    def _outline(self) -> None:
        from matplotlib.collections import LineCollection

        cells, (x, y) = self._materials, self._edges
        if len(np.unique(cells)) > _MOST_MATERIALS:
            cells = np.minimum(cells, np.sign(cells))
        upright = _runs(cells[1:] != cells[:-1], x, y)
        level = _runs((cells[:, 1:] != cells[:, :-1]).T, y, x)[..., ::-1]
        sides = np.concatenate([upright, level])
        if len(sides) <= _MOST_SIDES:
            # A light edge keeps a line in sight on the darkest colours.
            for colour, width in (("0.75", 1.1), ("black", 0.55)):
                lines = LineCollection(
                    list(sides), colors=colour, linewidths=width, capstyle="projecting", zorder=2.5
                )
                self._axes.add_collection(lines, autolim=False)


def _runs(marked: NDArray[Any], across: NDArray[Any], along: NDArray[Any]) -> NDArray[Any]:
    """The ends of each unbroken run of marked sides. Drawn one by one, they would look beaded."""
    line, end = np.nonzero(np.diff(np.pad(marked, [(0, 0), (1, 1)]), axis=1))
    return np.stack([across[line + 1], along[end]], axis=-1).reshape(-1, 2, 2)
