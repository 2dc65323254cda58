"""Which kernel steps a grid on a device, with what sizes, and how its launches are cut.

| Tiling | Kernel | For |
|---|---|---|
| `Resident` | resident.cl | a GPU, any grid that fits in one group's local memory |
| `Rod` | rod.cl | a GPU, one dimension |
| `March` | march.cl | a GPU, two or three dimensions |
| `CacheBlocks` | cache_blocks.cl | a CPU |
| `ShortLines` | short_lines.cl | a CPU, a volume of mixed conductivity with a short last axis |
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from gausskit.device.contract import Argument, Device
from gausskit.errors import DeviceError
from gausskit.heat.transient.scheme import Scheme

KERNELS = Path(__file__).with_name("kernels")

Built = TypeVar("Built")
Launch = tuple[int, tuple[Argument, ...]]
"""The number of groups, and the arguments that follow those of every pass."""

# Steps in a pass over a grid that needs no halos: enough to hide the cost of a launch.
_WHOLE_GRID_DEPTH = 4096
_MOST_RESIDENT_CELLS = 8  # of one work-item, to stay in its registers
_WHOLE_GRID_CPU_CELLS = 1 << 14
_CPU_VECTOR_BYTES = 64
# Copying lines as short as these into a block takes longer than stepping them where they are.
_SHORT_LINES = range(16, 65)
_LINES_AT_ONCE = 64


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _round_up(count: int, size: int) -> int:
    return _ceil_div(count, size) * size


def _power_of_two(count: int) -> int:
    """The least that is not under `count`."""
    return 1 << (count - 1).bit_length()


class Tiling(ABC):
    """One kernel's way of taking a pass."""

    path: Path
    kernel: str
    group: int
    depth: int
    defines: dict[str, int]
    scratch_cells = 0
    thorough = False
    """Whether the kernel always watches every cell."""

    def __init__(self, device: Device, scheme: Scheme) -> None:
        problem, self.limits = scheme.problem, device.limits
        self.ndim, self.itemsize = problem.ndim, problem.dtype.itemsize
        self.sizes = scheme.sizes
        self.pitch = self.sizes[2]
        self.grid, self._dtype = scheme.defines(), problem.dtype
        self._table = device.tuning("heat", problem.dtype)
        self._prefix = ("rod", "plane", "volume")[problem.ndim - 1]
        self._mixed = bool(problem.per_cell())
        self._choose_sizes()

    def tuned(self, key: str) -> int:
        """The table's value for this many dimensions, and this kind of material if it has one."""
        plain = self._table[f"{self._prefix}_{key}"]
        return self._table.get(f"{self._prefix}_mixed_{key}", plain) if self._mixed else plain

    def build(self, compiler: Callable[..., Built]) -> Built:
        """The kernel, from `Device.kernel` or anything that is called like it."""
        defines = {"DEPTH": self.depth, **self.grid, **self.defines}
        return compiler(self.path, self.kernel, dtype=self._dtype, group=self.group, **defines)

    @abstractmethod
    def _choose_sizes(self) -> None: ...

    @abstractmethod
    def launch(self, rows: range) -> Launch: ...


class Resident(Tiling):
    path, kernel = KERNELS / "resident.cl", "step_resident"
    thorough = True

    def _choose_sizes(self) -> None:
        # Rounded, so that grids of about one size share a build.
        capacity = max(_power_of_two(math.prod(self.sizes)), 64)
        threads = max(self._table["resident_threads"], capacity // _MOST_RESIDENT_CELLS)
        self.group = min(capacity, threads, self.limits.max_group)
        self.group = 1 << self.group.bit_length() - 1
        self.depth = _WHOLE_GRID_DEPTH
        self.defines = {"CAPACITY": capacity}

    def fits(self) -> bool:
        capacity = self.defines["CAPACITY"]
        needed = 2 * (capacity + 6) * self.itemsize + self.depth // 8
        return capacity <= self._table["resident_cells"] and needed <= self.limits.local_memory

    def launch(self, rows: range) -> Launch:
        return 1, ()


class Rod(Tiling):
    path, kernel = KERNELS / "rod.cl", "step_rod"

    def _choose_sizes(self) -> None:
        # An open end makes conductances differ from cell to cell, which takes as many registers.
        self._mixed |= bool(self.grid["OPEN_AXES"])
        self.group = min(self.tuned("threads"), self.limits.max_group)
        self._cells = self.tuned("cells")
        self.depth = min(self.tuned("depth"), self.group // 4 * self._cells)
        # Shorter tiles for a rod that would leave most of the device idle.
        short = max(self._cells // 4, _ceil_div(4 * self.depth, self.group))
        if self.sizes[0] <= self.limits.compute_units * self.group * short:
            self._cells = _power_of_two(short)
        self.defines = {"CELLS": self._cells, "MIN_GROUPS": self.tuned("groups")}

    def launch(self, rows: range) -> Launch:
        owned = self.group * self._cells - 2 * _round_up(self.depth, self._cells)
        return _ceil_div(rows.stop - rows.start // self._cells * self._cells, owned), ()


class March(Tiling):
    path, kernel = KERNELS / "march.cl", "step_march"

    def _choose_sizes(self) -> None:
        depth = self.depth = self.tuned("depth")
        cells_x = self.tuned("cells")
        cells_y = self.tuned("rows") if self.ndim == 3 else 1
        self.pitch = _round_up(self.sizes[2], cells_x)
        halo_x = _round_up(depth, cells_x)
        threads = min(self.tuned("threads"), self.limits.max_group)
        # A grid that is smaller than the usual tile gets a smaller one.
        enough_x = _power_of_two(_ceil_div(self._extent(2, halo_x), cells_x))
        enough_y = _power_of_two(_ceil_div(self._extent(1, depth), cells_y))
        threads_x = min(self.tuned("threads_across") if self.ndim == 3 else threads, enough_x)
        self.group = min(threads, max(threads_x * enough_y, 32))
        if self.ndim == 2:
            threads_x = self.group

        shuffle = self.limits.shuffles and threads_x <= 32 and self.group % 32 == 0
        rim = (cells_x if self.ndim == 3 else 0) + (0 if shuffle else cells_y)
        # Two sides of each patch, in two halves that take turns; and a word for the marks.
        level_bytes = max(4 * rim * self.itemsize, 1)
        while not (fitting := (self.limits.local_memory - 16) // (level_bytes * self.group)):
            self.group //= 2
        self._tiles_x = self._count_tiles(2, threads_x * cells_x, halo_x)
        self._tiles_y = self._count_tiles(1, self.group // threads_x * cells_y, depth)
        self._resident_groups = self.tuned("groups") * self.tuned("threads") // self.group
        traded = depth + self.grid["PER_CELL_K"]
        self.defines = {
            "THREADS_X": threads_x,
            "CELLS_X": cells_x,
            "CELLS_Y": cells_y,
            "USE_SHUFFLE": shuffle,
            "LEVELS_AT_ONCE": _ceil_div(traded, _ceil_div(traded, fitting)),
            "ROWS_AT_ONCE": self.tuned("unroll"),
            "ROWS_AHEAD": self.tuned("ahead"),
            "RAGGED_WRAP": self._has("WRAPPED_AXES", 2) and self.pitch != self.sizes[2],
            "MIN_GROUPS": self.tuned("groups"),
        }

    def _has(self, axes: str, axis: int) -> bool:
        return bool(self.grid[axes] >> axis & 1)

    def _extent(self, axis: int, halo: int) -> int:
        """The cells that tiles must cover along Y or X, with the ghosts and images that matter."""
        size = self.pitch if axis == 2 else self.sizes[axis]
        if self._has("WRAPPED_AXES", axis):
            return size + 2 * halo
        return max(size, self.sizes[axis] + 1) + halo if self._has("COOLED_AXES", axis) else size

    def _count_tiles(self, axis: int, width: int, halo: int) -> int:
        beyond_first = self._extent(axis, halo) - width
        if beyond_first <= 0:
            return 1
        if width <= 2 * halo:
            raise DeviceError("the tuned heat tile is too small for its depth")
        return 1 + _ceil_div(beyond_first, width - 2 * halo)

    def launch(self, rows: range) -> Launch:
        """Cut the rows so that the groups fill whole waves, with few rows done twice."""
        tiles = self._tiles_x * self._tiles_y
        at_once = self.limits.compute_units * self._resident_groups

        def duration(chunk: int) -> int:
            waves = _ceil_div(tiles * _ceil_div(len(rows), chunk), at_once)
            return waves * (chunk + 2 * self.depth + 2)

        counts = (max(1, waves * at_once // tiles) for waves in range(1, 9))
        chunk = min((max(_ceil_div(len(rows), count), 2) for count in counts), key=duration)
        numbers = map(np.int32, (self._tiles_x, self._tiles_y, chunk))
        return tiles * _ceil_div(len(rows), chunk), tuple(numbers)


class CacheBlocks(Tiling):
    path, kernel = KERNELS / "cache_blocks.cl", "step_blocks"
    group = 1
    thorough = True

    def _choose_sizes(self) -> None:
        self.defines = {}
        self.depth = self.tuned("depth")
        rows = self.tuned("rows") if self.ndim > 1 else 0
        width = self.tuned("cells")
        self._most: Sequence[int] = ((width, 1, 1), (rows, 1, width), (rows, rows, width))[
            self.ndim - 1
        ]
        halo = self.depth
        lanes = _CPU_VECTOR_BYTES // self.itemsize
        vector_cells = math.prod(self.sizes[:2]) * (max(self.pitch, lanes) if self.ndim > 1 else 1)
        if vector_cells <= _WHOLE_GRID_CPU_CELLS and not self.grid["WRAPPED_AXES"]:
            self.depth, self._most, halo = _WHOLE_GRID_DEPTH, self.sizes, 1

        # The layout is lay_out's, in the kernel.
        z, y, x = (min(size, most) for size, most in zip(self.sizes, self._most, strict=True))
        line = _round_up((z if self.ndim == 1 else x) + 2 * halo, lanes) + lanes
        plane = line * (y + 2 * halo if self.ndim == 3 else 1)
        volume = plane * (z + 2 * halo if self.ndim > 1 else 1)
        grid = self.grid
        volumes = 1 + grid["PER_CELL_K"] * self.ndim + grid["PER_CELL_C"] + grid["PER_CELL_S"]
        self._worker_cells = 6 * line + plane + volumes * volume
        self._workers = min(self.limits.compute_units, self._blocks(self.sizes[0])[0])
        self.scratch_cells = self._workers * self._worker_cells

    def _blocks(self, rows: int) -> tuple[int, list[int]]:
        """How many blocks of equal size there are, and that size."""
        sizes = (rows, *self.sizes[1:])
        counts = [_ceil_div(size, most) for size, most in zip(sizes, self._most, strict=True)]
        return math.prod(counts), list(map(_ceil_div, sizes, counts))

    def launch(self, rows: range) -> Launch:
        count, extents = self._blocks(len(rows))
        return min(count, self._workers), (self._worker_cells, *extents)


class ShortLines(Tiling):
    path, kernel = KERNELS / "short_lines.cl", "step_lines"
    group, depth, thorough = 1, 1, True

    def _choose_sizes(self) -> None:
        self.pitch = _round_up(self.sizes[2], _CPU_VECTOR_BYTES // self.itemsize)
        self.defines = {"LINES": _LINES_AT_ONCE, "MOST_CELLS": _SHORT_LINES[-1]}

    def suits(self) -> bool:
        is_mixed = self.ndim == 3 and self.grid["PER_CELL_K"] and not self.grid["WRAPPED_AXES"]
        return bool(is_mixed) and self.sizes[2] in _SHORT_LINES

    def launch(self, rows: range) -> Launch:
        bands = _ceil_div(self.sizes[1], _LINES_AT_ONCE)
        chunk = _ceil_div(len(rows), _ceil_div(4 * self.limits.compute_units, bands))
        return bands * _ceil_div(len(rows), chunk), (chunk,)


def choose_tiling(device: Device, scheme: Scheme, *, any_size: bool = False) -> Tiling:
    """The best for this grid, or for one like it of `any_size`."""
    if device.limits.cpu_kernels:
        blocks, lines = CacheBlocks(device, scheme), ShortLines(device, scheme)
        is_whole = blocks.depth == _WHOLE_GRID_DEPTH and not any_size
        return lines if lines.suits() and not is_whole else blocks
    if not any_size and (resident := Resident(device, scheme)).fits():
        return resident
    return (Rod if scheme.problem.ndim == 1 else March)(device, scheme)
