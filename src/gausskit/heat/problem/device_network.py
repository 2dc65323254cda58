"""A network of conductances on a device. `multigrid.Network` describes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.heat.problem.network import HostNetwork

KERNELS = Path(__file__).with_name("kernels")

_CELLS_PER_CPU_ITEM = 1024
_MOST_PARTIAL_SUMS = 2048
_LEAST_PER_PARTIAL_SUM = 2048


class CellKernels:
    """The kernels of one file that is built on cells.cl."""

    def __init__(self, device: Device, dtype: np.dtype[Any], file: str) -> None:
        self.device, self.dtype, self._path = device, dtype, KERNELS / file
        on_cpu = device.limits.cpu_kernels
        self.group = 1 if on_cpu else 1 << min(256, device.limits.max_group).bit_length() - 1
        self._run = _CELLS_PER_CPU_ITEM if on_cpu else 1

    def launch(self, name: str, items: int, *arguments: Argument) -> None:
        kernel = self.device.kernel(
            self._path, name, dtype=self.dtype, group=self.group, RUN=self._run
        )
        kernel((-(-items // self.group),), *arguments)

    def over_cells(self, name: str, shape: Sequence[int], *arguments: Argument) -> None:
        self.launch(name, math.prod(shape[:-1]) * -(-shape[-1] // self._run), *arguments)

    def empty(self, shape: Sequence[int]) -> Array:
        return self.device.empty(tuple(shape), self.dtype)


def axis_bits(flags: Sequence[bool]) -> int:
    """One bit for each of the kernels' three axes, the last of which are the grid's."""
    return sum(flag << axis for axis, flag in enumerate(flags, 3 - len(flags)))


def grid_arguments(shape: Sequence[int], periodic: Sequence[bool]) -> tuple[int, ...]:
    """What cells.cl's GRID takes."""
    padding = 3 - len(shape)
    return (*[1] * padding, *shape, padding << 3 | axis_bits(periodic))


class DeviceNetwork:
    """Its `links` are left for a kernel to fill."""

    def __init__(
        self, kernels: CellKernels, shape: Sequence[int], periodic: Sequence[bool]
    ) -> None:
        self._kernels, self._periodic, self._real = kernels, periodic, kernels.dtype.type
        self.shape = tuple(shape)
        self.links = kernels.empty((len(shape), *(count + 1 for count in shape)))
        self.grid = grid_arguments(shape, periodic)

    def outflow(self, x: Array) -> Array:
        return self._compute("outflow", self.shape, x)

    def residual(self, b: Array, x: Array) -> Array:
        return self._compute("residual", self.shape, b, x)

    def relax(self, b: Array, x: Array | None, weight: float) -> Array:
        if x is None:
            return self._compute("relax_from_zero", self.shape, b, self._real(weight))
        return self._compute("relax", self.shape, b, x, self._real(weight))

    def coarsened(self, axis: int) -> Self:
        coarse = type(self)(self._kernels, self._halved(axis), self._periodic)
        self._launch("coarsen", coarse.links.shape[1:], coarse.links, self._padded(axis))
        return coarse

    def restrict(self, fine: Array, axis: int) -> Array:
        return self._compute("gather", self._halved(axis), fine, self._padded(axis))

    def add_interpolated(self, coarse: Array, fine: Array, axis: int) -> None:
        self._launch("add_interpolated", coarse.shape, fine, coarse, self._padded(axis))

    def exact_solver(self) -> Callable[[Array], Array]:
        kernels = self._kernels
        inverse = self.on_host().inverse()
        matrix = kernels.device.to_device(inverse.astype(kernels.dtype))

        def solve(b: Array) -> Array:
            x = kernels.empty(b.shape)
            kernels.launch("dense_product", b.size, x, b.size, matrix, b)
            return x

        return solve

    def on_host(self) -> HostNetwork:
        links = [
            widened[tuple(slice(count + (a == axis)) for a, count in enumerate(self.shape))]
            for axis, widened in enumerate(self._kernels.device.to_host(self.links))
        ]
        return HostNetwork(links, self._periodic)

    def dot(self, x: Array, y: Array) -> float:
        return float(self._reduce(x, y)[:, 0].sum(dtype=np.float64))

    def extremes(self, x: Array) -> tuple[float, float]:
        partial = self._reduce(x, x)
        return float(partial[:, 1].min()), float(partial[:, 2].max())

    def combine(self, a: float, x: Array, b: float, y: Array) -> Array:
        out = self._kernels.empty(x.shape)
        terms = (self._real(a), x, self._real(b), y)
        self._kernels.over_cells("combine", (x.size,), out, x.size, *terms)
        return out

    def _reduce(self, x: Array, y: Array) -> np.ndarray[Any, Any]:
        kernels = self._kernels
        length = _LEAST_PER_PARTIAL_SUM * -(-x.size // _LEAST_PER_PARTIAL_SUM // _MOST_PARTIAL_SUMS)
        groups = -(-x.size // length)
        partial = kernels.empty((groups, 3))
        kernels.launch("reduce", groups * kernels.group, partial, x.size, length, x, y)
        return kernels.device.to_host(partial)

    def _compute(self, name: str, shape: Sequence[int], *arguments: Argument) -> Array:
        out = self._kernels.empty(shape)
        self._launch(name, shape, out, *arguments)
        return out

    def _launch(self, name: str, shape: Sequence[int], *arguments: Argument) -> None:
        self._kernels.over_cells(name, shape, *self.grid, self.links, *arguments)

    def _halved(self, axis: int) -> tuple[int, ...]:
        return tuple((count + 1) // 2 if a == axis else count for a, count in enumerate(self.shape))

    def _padded(self, axis: int) -> int:
        return axis + 3 - len(self.shape)
