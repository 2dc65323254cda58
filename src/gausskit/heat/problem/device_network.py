"""The twins on a device of `discretisation` and `network`. Use them in one of its sessions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.heat.problem.device_problem import pack_cells, statement_arguments
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import CellKernels, DeviceArray, HostArray
from gausskit.heat.problem.network import HostNetwork


class DeviceNetwork:
    """Its `links`, for each axis and then to ground, are left for a kernel to fill."""

    def __init__(
        self, kernels: CellKernels, shape: Sequence[int], periodic: Sequence[bool]
    ) -> None:
        self._kernels, self._periodic, self._real = kernels, periodic, kernels.dtype.type
        self.shape = tuple(shape)
        self.links = kernels.empty((len(shape) + 1, *shape))
        self.cells = pack_cells(self.shape, periodic)

    def residual(self, b: Array | None, x: Array) -> Array:
        return self._compute("residual", x if b is None else b, self._real(b is not None), x)

    def relax(self, b: Array, x: Array | None, weight: float) -> Array:
        if x is None:
            return self._compute("relax_from_zero", b, self._real(weight))
        return self._compute("relax", b, x, self._real(weight))

    def coarsened(self, axis: int, kept: HostArray) -> Self:
        shape = [len(kept) if a == axis else count for a, count in enumerate(self.shape)]
        self._kept = self._kernels.device.to_device(
            np.append(kept, self.shape[axis]).astype(np.int64)
        )
        coarse = type(self)(self._kernels, shape, self._periodic)
        self._weights = self._kernels.empty((2, *shape))
        self._transfer("set_weights", axis, self.cells, self.links, axis)
        self._transfer("coarsen", axis, self.cells, self.links, coarse.cells, coarse.links, axis)
        return coarse

    def restrict(self, fine: Array, axis: int) -> Array:
        coarse = self._kernels.empty(self._weights.shape[1:])
        self._transfer("gather", axis, fine, coarse)
        return coarse

    def add_interpolated(self, coarse: Array, fine: Array, axis: int) -> None:
        self._transfer("add_interpolated", axis, fine, coarse)

    def set_ground(self, ground: HostArray) -> None:
        self._kernels.device.upload(self.links[-1], ground)

    def on_host(self) -> HostNetwork:
        *links, ground = self.to_host(self.links)
        return HostNetwork(links, ground)

    def to_host(self, x: Array) -> HostArray:
        return self._kernels.device.to_host(x)

    def from_host(self, values: HostArray) -> Array:
        return self._kernels.device.to_device(np.asarray(values, self._real).reshape(self.shape))

    def dot(self, x: Array, y: Array) -> float:
        return self._kernels.dot(x, y)

    def extremes(self, x: Array) -> tuple[float, float]:
        return self._kernels.survey(x, x)[:2]

    def combine(self, a: float, x: Array, b: float, y: Array) -> Array:
        out = self._kernels.empty(x.shape)
        self._kernels.over_values("combine", x.size, out, self._real(a), x, self._real(b), y)
        return out

    def _compute(self, name: str, *arguments: Argument) -> Array:
        out = self._kernels.empty(self.shape)
        self._kernels.over_cells(
            "network.cl", name, out.size, self.cells, self.links, out, *arguments
        )
        return out

    def _transfer(self, name: str, axis: int, *arguments: Argument) -> None:
        count = self._weights.size // 2
        stride = math.prod(self.shape[axis + 1 :])
        halving = (count, self.shape[axis], self._kept.size - 1, stride, self._kept, self._weights)
        self._kernels.over_cells("network.cl", name, count, *halving, *arguments)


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
