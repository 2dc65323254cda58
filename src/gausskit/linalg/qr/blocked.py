"""Least squares of any size, wholly on the device, in a workspace that it keeps.

A very tall matrix comes in slabs, each of which is factored under the triangle of those before it.
A wide one is factored as its adjoint. Its answer needs Q, so on the way back each slab but the last
is factored again.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg.blas import copies, forms, stacks
from gausskit.linalg.blas.launching import UNIT, groups_for, round_up, stack
from gausskit.linalg.blas.recording import Recording
from gausskit.linalg.blas.trsm import UPPER
from gausskit.linalg.factorisation import FIT_WORKSPACE
from gausskit.linalg.qr import verdicts
from gausskit.linalg.qr.layout import KERNELS
from gausskit.linalg.qr.reflections import COPIES, Blocking, Reflections
from gausskit.linalg.report import Progress, Report, share_of
from gausskit.linalg.shapes import Shape, real_type

_PROBES = 2  # as in conclude.cl
# A slab has the rows of this many triangles at least, since each is factored again with the next.
_TRIANGLES_IN_SLAB = 8
# A matrix of this many entries fills a device by itself.
_LARGE = 1 << 21
THRIFTY_BYTES = 1 << 24
_SIDES_IN_SWEEP = 1024
_ROWS_FOR_A_PEAK = 128


class Slabs(NamedTuple):
    """How ``length`` rows of ``order`` columns are cut."""

    blocking: Blocking
    length: int
    order: int
    sides: int
    is_wide: bool
    # The row of the working matrix at which a slab starts.
    top: int

    @staticmethod
    def of(device: Device, dtype: np.dtype[Any], shape: Shape, k: int) -> "Slabs":
        count, m, n = shape
        length, order = max(m, n), min(m, n)
        most, least = device.tuning("qr", dtype)["slab"], _TRIANGLES_IN_SLAB * round_up(order)
        given = m * n * dtype.itemsize
        # With few columns, padding and scratch weigh so much that a slab must be shorter.
        while True:
            most = max(most, least)
            top = round_up(order) * (length > most)
            rows = top + groups_for(length, groups_for(length, most - top))
            blocking = Blocking.of(device, dtype, count, rows, order, k)
            slabs = Slabs(blocking, length, order, k, m < n, top)
            if most == least or given < THRIFTY_BYTES or slabs.nbytes(dtype) <= 1.3 * count * given:
                return slabs
            most //= 2

    @property
    def starts(self) -> range:
        return range(0, self.length, self.blocking.rows - self.top)

    def nbytes(self, dtype: np.dtype[Any]) -> int:
        count, _, size, *_ = self.blocking
        kept = len(self.starts) * size * (self.is_wide and self.top > 0)
        return (self.blocking.elements + count * size * (UNIT + 4 + kept)) * dtype.itemsize


def at_once(device: Device, a: Array, k: int) -> int:
    _, m, n = a.shape
    if not a.strides[0]:
        return stacks.at_once(device, 2 * (m + n) * k * a.dtype.itemsize)
    each = Slabs.of(device, a.dtype, (1, m, n), k).nbytes(a.dtype)
    return 1 if m * n >= _LARGE else min(stacks.at_once(device, each), FIT_WORKSPACE // each or 1)


def fit(device: Device, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
    (count, _, k), n, (x, residuals, rank) = b.shape, a.shape[2], out
    each = verdicts.report_on_shares(device, a.dtype, count, k)._replace(progress=report.progress)
    if a.strides[0] or count == 1:
        _fit(device, a, b, out, each)
    else:
        # One matrix serves all, and is factored once.
        columns = stacks.merged(device, b.transpose(1, 0, 2), (1, 2), b.dtype)
        found, only = device.empty((n, count, k), x.dtype), device.empty((1,), rank.dtype)
        sides = stacks.broadcast(columns, (1, *columns.shape))
        _fit(device, a[:1], sides, (found, residuals, only), each)
        copying.copy(device, x.reshape(count, n, k), found.transpose(1, 0, 2))
        copying.copy(device, rank.reshape(count), stacks.broadcast(only, (count,)))
    verdicts.merge(device, each, x, report)


def _fit(device: Device, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
    """The report has an entry for each column of each b."""
    slabs = Slabs.of(device, a.dtype, a.shape, b.shape[2])
    key = slabs, a.dtype, device.tuning.revision
    workspace = device.keep(key, slabs.nbytes(a.dtype), partial(_Fits, device, a.dtype, slabs))
    workspace.run(stacks.transposed(a) if slabs.is_wide else a, b, out, report)


class _Fits:
    def __init__(self, device: Device, dtype: np.dtype[Any], slabs: Slabs) -> None:
        self._device, self._dtype, self._slabs = device, dtype, slabs
        count, rows, size, columns, *_ = slabs.blocking
        self._reflections = Reflections(device, dtype, slabs.blocking, slabs.order)
        self._work = work = self._reflections.work
        self._square, self._sides = work[:, :size, :size], work[:, :, size:]
        self._peaks = device.empty((count, slabs.order + slabs.sides), np.uint32)
        self._measures = device.empty((count, 3, slabs.order), real_type(dtype))
        self._probes = device.empty((count, size, UNIT), dtype)
        device.zero(self._probes)
        stop = size if slabs.is_wide else columns
        self._commands = partial(self._reflections.factor, stop)
        multiply_adds = count * size * (rows * (2 * stop - size) - size**2 / 3)
        self._recording = Recording(device, self._reflections.products, multiply_adds)

    def run(self, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
        """``a`` is tall: a wide matrix comes transposed."""
        device, slabs, (x, residuals, rank) = self._device, self._slabs, out
        count, n, k = a.shape[0], slabs.order, slabs.sides
        unknowns = slabs.length if slabs.is_wide else n
        device.zero(self._peaks)
        device.zero(residuals)
        for peaks, given in ((self._peaks, a), (self._peaks[:, n:], b)):
            shares = min(groups_for(given.shape[1], _ROWS_FOR_A_PEAK), 4096)
            kernel, groups = copies.walker(device, COPIES, "find_peaks", given, shares)
            kernel(groups, peaks, peaks.strides[0], given, *given.strides, *given.shape[1:])
        if slabs.top:
            self._load(self._work[:, : slabs.top], a[:, :0], self._peaks)
        if slabs.is_wide:
            self._solve_wide(a, b, x.reshape(count, unknowns, k), report.progress)
        else:
            self._solve_tall(a, b, x.reshape(count, unknowns, k), residuals, report.progress)
        self._per_side(
            "conclude",
            *(x, residuals, rank, *report.arguments, self._peaks, self._measures),
            *stack(self._probes),
            *(n, unknowns, k, verdicts.tolerance(slabs.length, n)),
        )

    def _solve_tall(
        self, a: Array, b: Array, x: Array, residuals: Array, progress: Progress | None
    ) -> None:
        (_, n, k), slabs, size = x.shape, self._slabs, self._slabs.blocking.size
        for start in slabs.starts:
            self._load(self._sides[:, slabs.top :], b[:, start:], self._peaks[:, n:])
            if start:
                self._copy_triangle(self._square)
            self._factor(a, start, progress)
            left = self._sides[:, n if start == slabs.starts[-1] else size :]
            self._per_side("add_squares", residuals, *stack(left), left.shape[1], k)
        self._estimate()
        self._reflections.triangles.solve_sides(self._square, self._sides[:, :size], k, UPPER)
        copying.copy(self._device, x, self._sides[:, :n, :k])

    def _solve_wide(self, a: Array, b: Array, x: Array, progress: Progress | None) -> None:
        device, slabs, sides, k = self._device, self._slabs, self._sides, b.shape[2]
        triangles = []
        for start in slabs.starts:
            if slabs.top:
                triangles.append(device.empty(self._square.shape, self._dtype))
                self._copy_triangle(triangles[-1])
                copying.copy(device, self._square, triangles[-1])
            self._factor(a, start, progress)
        self._estimate()
        self._load(sides, b, self._peaks, scales_rows=True)
        for first in range(0, k, _SIDES_IN_SWEEP):
            some, number = sides[:, : slabs.blocking.size, first:], min(k - first, _SIDES_IN_SWEEP)
            self._reflections.triangles.sweep(self._square, some, number, UPPER.adjoint())
        for number, start in reversed(list(enumerate(slabs.starts))):
            if start != slabs.starts[-1]:
                copying.copy(device, self._square, triangles[number])
                self._factor(a, start, None)
                self._load(sides[:, slabs.top :], b[:, :0], self._peaks)
            self._reflections.multiply_sides()
            found = x[:, start : start + slabs.starts.step]
            copying.copy(device, found, sides[:, slabs.top : slabs.top + found.shape[1], :k])

    def _factor(self, a: Array, start: int, progress: Progress | None) -> None:
        slabs = self._slabs
        slab = self._work[:, slabs.top :, : slabs.blocking.size]
        self._load(slab, a[:, start:], self._peaks, conjugates=slabs.is_wide)
        stop = min(start + slabs.starts.step, slabs.length)
        self._recording.run(self._commands, share_of(progress, start, stop, slabs.length))

    def _copy_triangle(self, target: Array) -> None:
        forms.on_device(self._device, target, self._square, forms.triangle(lower=False))

    def _load(
        self,
        target: Array,
        given: Array,
        peaks: Array,
        *,
        scales_rows: bool = False,
        conjugates: bool = False,
    ) -> None:
        kernel, groups = copies.walker(self._device, COPIES, "load", target)
        kernel(
            groups,
            *stack(target),
            *target.shape[1:],
            *(peaks, peaks.strides[0], given),
            *(*given.strides, *given.shape[1:], scales_rows, conjugates),
        )

    def _estimate(self) -> None:
        device, square, probes, n = self._device, self._square, self._probes, self._slabs.order
        sweep = partial(self._reflections.triangles.sweep, square, probes, _PROBES)
        measure, turn = (
            device.kernel(KERNELS / "conclude.cl", name, dtype=self._dtype, group=UNIT)
            for name in ("measure", "turn")
        )
        groups = square.shape[1] // UNIT, 1, square.shape[0]
        measure(groups, self._measures, *stack(probes), *stack(square), n)
        sweep(UPPER)
        turn(groups, self._measures, *stack(probes), n)
        sweep(UPPER.adjoint())

    def _per_side(self, name: str, *arguments: Argument) -> None:
        kernel = verdicts.per_side(self._device, self._dtype, name)
        kernel((self._slabs.blocking.matrices * self._slabs.sides,), *arguments)
