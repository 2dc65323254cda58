"""How fast a device fills and copies its memory, and trades it with the host."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.bench import KERNELS, clock
from gausskit.classic.launching import groups_for, largest_group
from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.errors import DeviceError

_SOURCE = KERNELS / "bandwidth.cl"
# 32 bytes short of 64 KiB, so that packed rows start all over a cache line. A row that ended inside
# a 32-byte sector would make the memory read that sector before writing it.
_COLUMNS = 16376
_ROWS_PER_MIB = 16
_GROUPS = (32, 64, 128, 256, 512, 1024, 4096)
_MOST_TRANSFERRED_MIB = 256
_MAPPINGS = 3
_BUDGET = 0.02

# Rows lie along an axis of the grid that CUDA limits to 65,535.
_MOST_MIB = 65535 // _ROWS_PER_MIB


@dataclass(frozen=True)
class Rate:
    operation: str
    memory: str  # packed or pitched rows on the device; pageable or pinned memory on the host
    group: int | None
    bytes: int  # without padding; a copy counts what it reads and what it writes
    seconds: float

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / self.seconds if self.seconds else float("inf")


def default_mib(device: Device) -> int:
    """A buffer far larger than any cache, that still leaves room for its twin."""
    room = min(device.info.memory // 8, device.limits.max_allocation) >> 20
    return max(min(1024 if device.info.is_gpu else 256, room), 1)


def probe(device: Device, mib: int, progress: Callable[[float], None] | None = None) -> list[Rate]:
    """Every rate, on buffers of about `mib` MiB. Wrong data raises ``DeviceError``."""
    if mib > _MOST_MIB:
        raise ValueError(f"a buffer may have at most {_MOST_MIB} MiB, not {mib}")
    rates: list[Rate] = []
    with device.session():
        device.require(mib << 21, f"two buffers of {mib} MiB", largest=mib << 20)
        stages = [
            _kernel_rates(device, mib, "packed", _GROUPS),
            _kernel_rates(device, mib, "pitched", _GROUPS),
            _transfer_rates(device, min(mib, _MOST_TRANSFERRED_MIB), "pageable"),
            _transfer_rates(device, min(mib, _MOST_TRANSFERRED_MIB), "pinned"),
        ]
        for done, stage in enumerate(stages, 1):
            rates += stage
            if progress:
                progress(done / len(stages))
    return rates


def memory_ceiling(device: Device) -> float:
    """The best copy rate, in bytes read and written per second."""
    with device.session():
        rates = _kernel_rates(device, default_mib(device), "pitched", _GROUPS[2:])
        return max(rate.bytes_per_second for rate in rates if rate.operation == "copy")


class _Pattern:
    """The kernels' numbered words, with a new seed for each measurement."""

    _seeds = count(1)

    def __init__(self, device: Device) -> None:
        self._device = device
        self._words = 1 if device.limits.cpu_kernels else 4
        self._fill, self._copy, self._find_wrong = kernels = [
            device.kernel(_SOURCE, name, WORDS=self._words)
            for name in ("fill", "copy", "find_wrong")
        ]
        self.max_group = min(largest_group(device, kernel) for kernel in kernels)
        self.renew()

    def renew(self) -> None:
        self._seed = np.uint32(next(self._seeds))

    def on_host(self, rows: int) -> NDArray[np.uint32]:
        return np.arange(rows * _COLUMNS, dtype=np.uint32).reshape(rows, -1) + self._seed

    def fill(self, target: Array, group: int = 256) -> None:
        self._launch(self._fill, group, [target], self._seed)

    def copy(self, target: Array, origin: Array, group: int) -> None:
        self._launch(self._copy, group, [target, origin])

    def _launch(self, kernel: Kernel, group: int, arrays: list[Array], *seed: np.uint32) -> None:
        group, matrix = min(group, self.max_group), arrays[-1]
        grid = groups_for(_COLUMNS, group * self._words), matrix.shape[0]
        kernel(grid, *arrays, _COLUMNS, matrix.strides[0], *seed, group=(group,))

    def check(self, array: Array | NDArray[Any], operation: str) -> None:
        if isinstance(array, Array):
            flag = self._device.to_device(np.zeros(1, np.uint32))
            self._launch(self._find_wrong, 256, [flag, array], self._seed)
            wrong = bool(self._device.to_host(flag)[0])
        else:
            wrong = not np.array_equal(array, self.on_host(len(array)))
        if wrong:
            raise DeviceError(
                f"{operation} left wrong data on {self._device}. Its memory or driver is faulty."
            )


def _kernel_rates(device: Device, mib: int, layout: str, groups: Sequence[int]) -> Iterator[Rate]:
    allocate = device.empty if layout == "packed" else device.pitched
    first, second = (allocate((mib * _ROWS_PER_MIB, _COLUMNS), np.uint32) for _ in range(2))
    pattern = _Pattern(device)
    for group in sorted({min(group, pattern.max_group) for group in groups}):
        pattern.renew()
        seconds = clock.device_time(device, partial(pattern.fill, first, group), _BUDGET)
        pattern.check(first, "fill")
        yield Rate("fill", layout, group, first.nbytes, seconds)
        seconds = clock.device_time(device, partial(pattern.copy, second, first, group), _BUDGET)
        pattern.check(second, "copy")
        yield Rate("copy", layout, group, 2 * first.nbytes, seconds)


def _transfer_rates(device: Device, mib: int, memory: str) -> Iterator[Rate]:
    """By the host's clock: a driver may stage pageable memory outside the events that it times."""
    shape = (mib * _ROWS_PER_MIB, _COLUMNS)
    array = device.empty(shape, np.uint32)
    host = device.pinned(shape, np.uint32) if memory == "pinned" else np.empty(shape, np.uint32)
    pattern = _Pattern(device)

    def upload() -> None:
        device.upload(array, host)
        device.finish()

    host[...] = pattern.on_host(len(host))
    seconds = clock.wall_time(upload, 5 * _BUDGET)[0]
    pattern.check(array, "upload")
    yield Rate("upload", memory, None, array.nbytes, seconds)

    pattern.renew()
    pattern.fill(array)
    seconds = clock.wall_time(partial(device.download, host, array), 5 * _BUDGET)[0]
    pattern.check(host, "download")
    yield Rate("download", memory, None, array.nbytes, seconds)

    if memory == "pinned":
        yield from _mapping_rates(device, device.mappable(shape, np.uint32), memory)
    elif device.info.backend == "opencl":
        # CUDA maps through pinned memory only.
        yield from _mapping_rates(device, array, memory)


def _mapping_rates(device: Device, array: Array, memory: str) -> Iterator[Rate]:
    pattern = _Pattern(device)
    mapping, unmapping = [], []
    for _ in range(_MAPPINGS):
        pattern.renew()
        pattern.fill(array)
        with device.stopwatch() as watch:
            mapped = device.map(array)
        mapping.append(watch.seconds)
        pattern.check(mapped, "map")
        pattern.renew()
        mapped[...] = pattern.on_host(len(mapped))
        with device.stopwatch() as watch:
            device.unmap(array, mapped)
        unmapping.append(watch.seconds)
        del mapped
        pattern.check(array, "unmap")
    yield Rate("map", memory, None, array.nbytes, median(mapping))
    yield Rate("unmap", memory, None, array.nbytes, median(unmapping))
