"""The twins on a device of `discretisation` and `network`. Use them in one of its sessions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, cast

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.heat.problem.device_problem import pack_cells, statement_arguments
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import CellKernels, DeviceArray, HostArray
from gausskit.heat.problem.network import HostNetwork

# A GPU's work-item sweeps a column of so many cells, where there are enough to fill the device.
_COLUMN = 8
_COLUMNS_FROM = 1 << 21


class DeviceNetwork:
    """Its `links`, for each axis and then to ground, are left for a kernel to fill.

    They must not change once it has been swept.
    """

    def __init__(
        self, kernels: CellKernels, shape: Sequence[int], periodic: Sequence[bool]
    ) -> None:
        self.kernels, self._periodic, self.dtype = kernels, periodic, kernels.dtype
        self.shape = tuple(shape)
        self.links = kernels.empty((len(shape) + 1, *shape))
        self.cells = pack_cells(self.shape, periodic)
        count, self._rows = math.prod(shape), 1
        self._items, self._alike = count, self.links
        if kernels.run == 1 and count >= _COLUMNS_FROM:
            reach, self._rows = count // shape[0] if len(shape) > 1 else kernels.group, _COLUMN
            self._items = -(-count // (reach * _COLUMN)) * reach

    def vector(self) -> Array:
        return self.kernels.empty(self.shape)

    def residual(self, b: Array | None, x: Array, out: Array | None = None) -> Array:
        return self._sweep("losses" if b is None else "residual", out or self.vector(), b or x, x)

    def relax(self, b: Array, x: Array | None, weight: float, out: Array) -> Array:
        return self._sweep("relax_from_zero" if x is None else "relax", out, b, x or b, weight)

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array | None = None) -> Array:
        return combine(self.kernels, a, x, b, y, out or self.vector())

    def coarsened(self, axis: int, kept: HostArray) -> tuple[Self, DeviceHalving]:
        shape = [len(kept) if a == axis else count for a, count in enumerate(self.shape)]
        coarse = type(self)(self.kernels, shape, self._periodic)
        halving = DeviceHalving(self, axis, kept)
        halving.launch("set_weights", self.cells, self.links, axis)
        halving.launch("coarsen", self.cells, self.links, coarse.cells, coarse.links, axis)
        return coarse, halving

    def narrowed(self) -> Self:
        kernels = CellKernels(self.kernels.device, np.dtype(np.float32), len(self.shape))
        narrow = type(self)(kernels, self.shape, self._periodic)
        self.combine(1, self.links, 0, self.links, narrow.links)
        self._mark_alike()
        narrow._alike = self._alike
        return narrow

    def exact_solver(self) -> Callable[[Array, Array, Array], None]:
        eliminator, resistances = self.on_host().factors()
        resistances = np.minimum(resistances, np.finfo(self.dtype).max)
        stacked = np.vstack([eliminator, eliminator.T, resistances]).astype(self.dtype)
        factors = self.kernels.device.to_device(stacked)
        return partial(_launch, self.kernels, "solve_factored", 1, len(eliminator), factors)

    def recorded(self, commands: Callable[[], object]) -> Callable[[], object]:
        """The first call runs them, and builds their kernels. It records them meanwhile."""
        replays: list[Callable[[], None]] = []

        def run() -> None:
            if replays:
                replays[0]()
            else:
                commands()
                replays.append(self.kernels.device.record(cast(Any, commands)))

        return run

    def link_range(self) -> tuple[float, float]:
        return self.kernels.positive_range(self.links)

    def on_host(self) -> HostNetwork:
        *links, ground = self.to_host(self.links)
        return HostNetwork(links, ground)

    def to_host(self, x: Array) -> HostArray:
        return self.kernels.device.to_host(x)

    def from_host(self, values: HostArray) -> Array:
        return self.kernels.device.to_device(np.asarray(values, self.dtype).reshape(self.shape))

    def measure(self, x: Array, y: Array) -> tuple[float, float]:
        return self.kernels.measure(x, y)

    def extremes(self, x: Array) -> tuple[float, float]:
        return self.kernels.survey(x, x)[:2]

    def _mark_alike(self) -> None:
        if self._rows > 1 and self._alike is self.links:
            self._alike = self.kernels.device.empty((self._items,), np.uint8)
            self._over_columns("mark_alike")

    def _sweep(self, name: str, out: Array, b: Array, x: Array, weight: float = 0.0) -> Array:
        self._mark_alike()
        self._over_columns(name, out, b, x, self.dtype.type(weight))
        return out

    def _over_columns(self, name: str, *arguments: Argument) -> None:
        network = (self.cells, self.links, self._rows, self._alike)
        _launch(self.kernels, name, self._items, *network, *arguments)


class DeviceHalving:
    """Moves vectors between a grid and the one of its `kept` cells along an axis."""

    def __init__(self, fine: DeviceNetwork, axis: int, kept: HostArray) -> None:
        kernels, size = fine.kernels, fine.shape[axis]
        count, stride = math.prod(fine.shape) // size * len(kept), math.prod(fine.shape[axis + 1 :])
        places = weights = kernels.empty((2, count))
        if len(kept) > (size + 1) // 2:
            places = kernels.device.to_device(np.append(kept, size).astype(np.int64))
        self._kernels, self._halving = kernels, (count, size, len(kept), stride, places, weights)

    def restrict(self, fine: Array, coarse: Array) -> None:
        self.launch("gather", fine, coarse)

    def interpolate(self, coarse: Array, fine: Array, *, add: bool) -> None:
        self.launch("interpolate", fine, coarse, int(add))

    def launch(self, name: str, *arguments: Argument) -> None:
        _launch(self._kernels, name, self._halving[0], *self._halving, *arguments)


def combine(kernels: CellKernels, a: float, x: Array, b: float, y: Array, out: Array) -> Array:
    """``a x + b y``, where `y` or `out` may be in float32 although `x` is not."""
    name, real = "combine", kernels.dtype.type
    if out.dtype != y.dtype:
        name += "_with_float" if out.dtype == x.dtype else "_to_float"
    kernels.over_values(name, x.size, out, real(a), x, real(b), y)
    return out


def _launch(kernels: CellKernels, name: str, items: int, *arguments: Argument) -> None:
    kernels.over_cells("network.cl", name, items, *arguments, COLUMN=_COLUMN)


class DeviceDiscretisation:
    def __init__(self, discretisation: Discretisation, device: Device) -> None:
        problem = self._problem = discretisation.problem
        self.kernels = CellKernels(device, problem.dtype, problem.ndim)
        assert isinstance(discretisation.u, DeviceArray)
        cells, tangents = discretisation.by_cell(discretisation.listed)
        self._arguments: tuple[Argument, ...] = (
            *statement_arguments(discretisation, discretisation.u, problem.dtype),
            len(cells),
            device.to_device(cells.astype(np.int64)),
            device.to_device(tangents),
        )

    def launch(self, name: str, cells: int, *arguments: Argument) -> None:
        self.kernels.over_cells("discretisation.cl", name, cells, *self._arguments, *arguments)

    def network(self, capacity: Array | None = None) -> tuple[DeviceNetwork, Array]:
        """The whole network, and its sources. The capacities go to that array, if there is one."""
        shape = self._problem.shape
        network = DeviceNetwork(self.kernels, shape, self._problem.periodic)
        source = self.kernels.empty(shape)
        self.launch("assemble", math.prod(shape), network.links, source, capacity or source)
        return network, source
