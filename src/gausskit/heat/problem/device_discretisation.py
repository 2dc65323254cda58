"""Each cell's heat balance on a device. `balance.Balance` describes it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.device.copying import packed
from gausskit.heat.elliptic.islands import free_box
from gausskit.heat.problem.device_network import (
    CellKernels,
    DeviceNetwork,
    axis_bits,
    grid_arguments,
)
from gausskit.heat.problem.discretisation import Blocks
from gausskit.heat.problem.statement import COEFFICIENTS, DeviceArray, Problem
from gausskit.heat.transient.scheme import make_scheme

_LANES_PER_BLOCK = 32
_CELLS_PER_LAUNCH = 1 << 26


class DeviceBalance:
    """Make and use it inside one of the device's sessions."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self._device, self._dtype = device, problem.dtype
        self._kernels = CellKernels(device, problem.dtype, "balance.cl")
        scheme = make_scheme(problem)
        table = [0.0] * 7 * (3 - problem.ndim)
        for axis in scheme.axes:
            low, high = axis.low, axis.high
            table += [axis.weight, low.contact, high.contact, low.ambient, high.ambient]
            table += [low.inflow, high.inflow]
        table += [scheme.source, problem.capacity if isinstance(problem.capacity, float) else 0.0]
        constants = device.to_device(np.array(table, problem.dtype))
        self.arrays = {
            name: packed(device, values.array, problem.dtype)
            if isinstance(values, DeviceArray)
            else device.to_device(values)
            for name, values in problem.per_cell().items()
        }

        self._periodic = [axis.periodic for axis in scheme.axes]
        self._problem: tuple[Argument, ...] = (
            *grid_arguments(problem.shape, self._periodic),
            sum(1 << COEFFICIENTS.index(name) for name in self.arrays),
            constants,
            *(self.arrays.get(name, constants) for name in COEFFICIENTS),
        )
        free = free_box(problem.shape, problem.faces)
        self._shape = tuple(part.stop - part.start for part in free)
        fixed_low = axis_bits([axis.low.fixed for axis in scheme.axes])
        self._box = (*self._problem, *grid_arguments(self._shape, self._periodic), fixed_low)

    def network(self) -> DeviceNetwork:
        kernels = CellKernels(self._device, self._dtype, "multigrid.cl")
        network = DeviceNetwork(kernels, self._shape, self._periodic)
        self._kernels.over_cells("make_links", network.links.shape[1:], *self._box, network.links)
        return network

    def imbalance(self, field: Array) -> Array:
        out = self._kernels.empty(self._shape)
        self._kernels.over_cells("imbalance", self._shape, *self._box, out, field)
        return out

    def correct(self, field: Array, scale: float, x: Array) -> None:
        factor = self._dtype.type(scale)
        self._kernels.over_cells("correct", self._shape, *self._box, field, factor, x)

    def blocks(self, field: Array, edges: Sequence[NDArray[Any]]) -> Blocks:
        padded = [*[np.arange(2)] * (3 - len(edges)), *edges]
        firsts = np.meshgrid(*(cuts[:-1] for cuts in padded), indexing="ij")
        sizes = np.meshgrid(*map(np.diff, padded), indexing="ij")
        corners = np.stack([*firsts, *sizes], axis=-1).reshape(-1, 6).astype(np.int64)
        lanes = 1 if len(edges) == 1 or self._device.limits.cpu_kernels else _LANES_PER_BLOCK
        table = self._device.to_device(corners)
        out = self._kernels.empty((len(corners), lanes, 9))
        at_once = math.ceil(len(corners) * _CELLS_PER_LAUNCH / field.size)
        for start in range(0, len(corners), at_once):
            some = table[start : start + at_once]
            count = some.shape[0]
            arguments = (count, lanes, some, out[start:], field)
            self._kernels.launch("sum_blocks", count * lanes, *self._problem, *arguments)
        found = self._device.to_host(out).reshape(*(len(cuts) - 1 for cuts in edges), lanes, 9)
        sums = found[..., [0, 1, 2, *range(-len(edges), 0)]].sum(axis=-2, dtype=np.float64)
        return Blocks(
            heat=sums[..., 0],
            gross=sums[..., 1],
            capacity=sums[..., 2],
            lowest=found[..., 3].min(axis=-1),
            highest=found[..., 4].max(axis=-1),
            local_error=found[..., 5].max(axis=-1),
            conductance=sums[..., 3:],
        )

    def to_host(self, values: Array) -> NDArray[Any]:
        return self._device.to_host(values)

    def from_host(self, values: NDArray[Any]) -> Array:
        return self._device.to_device(values)
