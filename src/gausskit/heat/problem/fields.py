"""One value per cell, on the host or on a device, and what can be done with it in either place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device, Kernel
from gausskit.device.copying import copy, packed
from gausskit.device.interop import home_of

KERNELS = Path(__file__).with_name("kernels")
_VECTORS = KERNELS / "vectors.cl"

_CELLS_PER_CPU_ITEM = 2048
# Joining paths takes longer than a launch.
_kernel_path = cache(KERNELS.joinpath)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array of any strides and real type, with the device and the queue that it belongs to."""

    device: Device
    array: Array
    queue: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        """A result that holds one can still be pickled."""
        return np.asarray, (on_host(self),)


HostArray: TypeAlias = NDArray[Any]
Field: TypeAlias = HostArray | DeviceArray


def layers(axis: int, start: int | None, stop: int | None, step: int = 1) -> tuple[slice, ...]:
    """The index of a range along one axis."""
    return (*[slice(None)] * axis, slice(start, stop, step))


def quotient(a: HostArray | float, b: HostArray) -> HostArray:
    """``a / b``, or zero where nothing conducts."""
    result: HostArray = np.divide(a, b, out=np.zeros(b.shape, b.dtype), where=b > 0)
    return result


def on_host(field: Field) -> HostArray:
    if isinstance(field, np.ndarray):
        return field
    with field.device.session(field.queue):
        return field.device.to_host(packed(field.device, field.array))


def view(value: Any) -> Field:
    """The memory of an array of any library."""
    home = home_of(value)
    seen = home.view(value)
    if not isinstance(seen, Array):
        return seen
    assert home.device is not None
    return DeviceArray(home.device, seen, home.queue)


def fetch(value: Any) -> HostArray:
    """An array of any library, on the host."""
    return on_host(view(value))


def copied(field: Field, step: int = 1) -> Field:
    """A packed copy, where the field is: of every cell, or as a vector of those a `step` apart."""
    if isinstance(field, np.ndarray):
        if step == 1:
            return field.copy()
        # A view is sampled in half the time.
        return (field.ravel() if field.flags.c_contiguous else field.flat)[::step].copy()
    array = field.array if step == 1 else field.array.reshape(field.array.size)[::step]
    with field.device.session(field.queue):
        result = field.device.empty(array.shape, array.dtype)
        copy(field.device, result, array)
    return DeviceArray(field.device, result, field.queue)


def without_queue(field: Field) -> Field:
    """For use after the call, when the caller's queue may be gone."""
    return DeviceArray(field.device, field.array) if isinstance(field, DeviceArray) else field


def as_type(field: Field, dtype: np.dtype[Any]) -> Field:
    """The field in C order and of that type, where it is. What overflows becomes infinite."""
    if isinstance(field, np.ndarray):
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(field, dtype)
    with field.device.session(field.queue):
        return DeviceArray(field.device, packed(field.device, field.array, dtype), field.queue)


def on_device(field: Field, device: Device, dtype: np.dtype[Any]) -> Array:
    """Packed, and perhaps the field's own memory. Call it in a session."""
    field = as_type(field, dtype)
    return device.to_device(field) if isinstance(field, np.ndarray) else field.array


def extremes(field: Field) -> tuple[float, float]:
    """The least and the greatest value of a packed field; not finite if any value is not."""
    if isinstance(field, np.ndarray):
        return float(field.min()), float(field.max())
    with field.device.session(field.queue):
        return CellKernels(field.device, field.dtype).survey(field.array, field.array)[:2]


def take(field: Field | float, cells: HostArray) -> HostArray:
    """The values of a packed field in the cells of those numbers, in float64 on the host."""
    if not isinstance(field, DeviceArray):
        values = np.take(field, cells) if np.ndim(field) else np.full(cells.shape, field)
        return np.asarray(values, np.float64)
    if not cells.size:
        return np.zeros(cells.shape)
    with field.device.session(field.queue):
        kernels = CellKernels(field.device, field.dtype)
        out, numbers = kernels.empty(cells.shape), field.device.to_device(cells.astype(np.int64))
        kernels.over_values("take", cells.size, out, field.array, numbers)
        return field.device.to_host(out).astype(np.float64)


class CellKernels:
    """Launches the kernels that take a grid cell by cell. Use it in a session."""

    def __init__(self, device: Device, dtype: np.dtype[Any], ndim: int = 1) -> None:
        self.device, self.dtype, self._ndim = device, dtype, ndim
        on_cpu = device.limits.cpu_kernels
        self.group = 1 if on_cpu else 1 << min(256, device.limits.max_group).bit_length() - 1
        self.run = _CELLS_PER_CPU_ITEM if on_cpu else 1

    def empty(self, shape: Sequence[int]) -> Array:
        return self.device.empty(tuple(shape), self.dtype)

    def build(self, path: Path, name: str, **defines: int) -> Kernel:
        return self.device.kernel(path, name, dtype=self.dtype, group=self.group, **defines)

    def over_cells(
        self, file: str | Path, name: str, cells: int, *arguments: Argument, **defines: int
    ) -> None:
        """Launch a kernel that is built on cells.cl."""
        kernel = self.build(_kernel_path(file), name, RUN=self.run, NDIM=self._ndim, **defines)
        kernel((-(-cells // (self.group * self.run)),), *arguments)

    def over_values(self, name: str, count: int, *arguments: Argument) -> None:
        self.build(_VECTORS, name, PADDED=False)((self._groups(count),), count, *arguments)

    def measure(self, x: Array, y: Array) -> tuple[float, float]:
        """Their dot product, and the largest magnitude in `y`."""
        # More groups than fill the device keep each sum short, and so accurate.
        found = self.empty((min(-(-x.size // 2048), 4096), 2))
        self.build(_VECTORS, "measure", PADDED=False)(found.shape[:1], x.size, x, y, found)
        sums, peaks = self.device.to_host(found).T
        return float(sums.sum(dtype=np.float64)), float(peaks.max())

    def positive_range(self, x: Array) -> tuple[float, float]:
        """The least value above zero, or infinity, and the greatest."""
        kernel = self.build(_VECTORS, "positive_range", PADDED=False)
        minus_least, greatest = self.maxima(kernel, 2, x.size, x)
        return -minus_least, greatest

    def survey(self, x: Array, before: Array, width: int = 0) -> tuple[float, float, float]:
        """The extremes of `x` and its largest change, in the first `width` cells of its lines."""
        pitch = x.shape[-1]
        kernel = self.build(_VECTORS, "survey", PADDED=width not in (0, pitch))
        minus_lowest, highest, change = self.maxima(kernel, 3, x.size, x, before, width, pitch)
        return -minus_lowest, highest, change

    def maxima(self, kernel: Kernel, kinds: int, count: int, *arguments: Argument) -> list[float]:
        """Launch a kernel that leaves reduction.cl's keys, and finish them."""
        found = self.device.empty((self._groups(count), kinds), f"i{self.dtype.itemsize}")
        kernel(found.shape[:1], count, *arguments, found)
        keys = self.device.to_host(found).max(axis=0)
        magnitude = (1 << 8 * self.dtype.itemsize - 1) - 1
        bits = [key ^ magnitude if key < 0 else key for key in keys.tolist()]
        return [float(value) for value in np.array(bits, keys.dtype).view(self.dtype).tolist()]

    def _groups(self, count: int) -> int:
        return min(8 * self.device.limits.compute_units, -(-count // 1024))
