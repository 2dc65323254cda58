"""Least squares on chip: one launch, or one for each level of a tree. fits.cl has the method."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.launching import groups_for, repeatable, round_up
from gausskit.linalg.qr import verdicts
from gausskit.linalg.qr.layout import FitKernel
from gausskit.linalg.report import Report

# Rounding grows along a part, so it has at most this many rows.
_MOST_ROWS = 4096
_LEAST_ROWS = 256
# Multiply-adds in one launch: some tenths of a second on a slow card.
_LAUNCH_WORK = 2**35


def at_once(m: int, n: int, k: int) -> int:
    return _LAUNCH_WORK // (max(m, n, 32) * (min(m, n) + k) * (min(m, n) + 8)) or 1


class TreeLevel:
    """The launch for one layout of a and b. A wide matrix comes transposed."""

    def __init__(
        self, device: Device, kernel: FitKernel, a: Array, b: Array, report: Report, tolerance: int
    ) -> None:
        self._device, self._kernel, self._tolerance = device, kernel, tolerance
        (count, m, n), k = a.shape, b.shape[2]
        self._shares = groups_for(k, kernel.defines["SIDES"])
        height = _height(device, kernel, a.dtype, count * self._shares, m)
        self._parts = groups_for(m, height)
        self._shorter = [(count, self._parts * (n + 1), columns) for columns in (n, k)]
        self._next: TreeLevel | None = None
        if self._parts == 1 and self._shares > 1:
            report = Report.of_each(None, None)
        problems = count * self._parts * self._shares
        built = device.kernel(
            kernel.source, kernel.entry, dtype=a.dtype, group=kernel.group, **kernel.defines
        )
        self._launch = repeatable(
            built,
            (groups_for(problems, kernel.problems),),
            *(report.first, report.wants, *a.strides, *b.strides),
            *(problems, m, k, self._parts, height, self._shares, tolerance),
        )

    def __call__(self, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
        device, (x, residuals, rank) = self._device, out
        if self._parts > 1:
            triangles, sides = (device.empty(shape, a.dtype) for shape in self._shorter)
            self._launch(a, b, triangles, sides, residuals, rank, *report[:3])
            if self._next is None:
                self._next = TreeLevel(
                    device, self._kernel, triangles, sides, report, self._tolerance
                )
            self._next(triangles, sides, out, report)
        elif self._shares > 1:
            each = verdicts.report_on_shares(device, a.dtype, a.shape[0], self._shares)
            self._launch(a, b, x, x, residuals, rank, *each[:3])
            verdicts.merge(device, each, x, report)
        else:
            self._launch(a, b, x, x, residuals, rank, *report[:3])


def _height(device: Device, kernel: FitKernel, dtype: np.dtype[Any], problems: int, m: int) -> int:
    """Of a part: as many rows as still leave enough parts to fill the device."""
    if kernel.entry == "by_rows" or kernel.defines["IS_WIDE"]:
        return m
    sizes = device.tuning("qr", dtype)
    items = sizes["grid_items" if kernel.entry == "by_grid" else "items"]
    groups = items * device.limits.compute_units // kernel.group
    least = max(sizes["least_part"] * (kernel.defines["N"] + 1), _LEAST_ROWS)
    parts = max(min(groups * kernel.problems // problems, m // least), groups_for(m, _MOST_ROWS))
    block = kernel.defines["ROWS"] * kernel.defines.get("TEAM", 1)
    return min(round_up(groups_for(m, parts), block), m)
