"""The contract that algorithms are written against, and the part of it that backends share.

    with device.session():
        a = device.to_device(host)
        scale = device.kernel(KERNELS / "scale.cl", "scale", dtype=a.dtype, group=256, UNROLL=4)
        scale((groups,), a, a.size, np.float32(2))
        result = device.to_host(a)

Everything but ``info``, ``limits``, ``tuning`` and ``cached`` is called inside a session. Commands
run in order on the session's queue, and return before they finish unless they say otherwise.
"""

from __future__ import annotations

import os
import threading
import traceback
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gausskit.device import source, staging, timing
from gausskit.device.array import Array, packed_strides
from gausskit.device.info import DeviceInfo, Limits
from gausskit.device.tuning import Tuning
from gausskit.errors import DeviceError, DeviceMemoryError, format_bytes

Argument = Array | int | np.generic | bytes
Kept = TypeVar("Kept")

# The one side queue whose commands go ahead of other waiting work, where the driver can do that.
URGENT_LANE = 1

_MOST_KEPT = 8
_MOST_CACHED = 1024

# Asking for the process's id is a system call, which only a forked child needs.
_forks: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(_forks.append, None))


class Kernel:
    """A compiled kernel of one device."""

    max_group: int
    preferred_multiple: int

    @abstractmethod
    def __call__(
        self, groups: tuple[int, ...], *arguments: Argument, group: tuple[int, ...] | None = None
    ) -> None:
        """Launch ``groups`` work-groups along up to three axes (65,535 at most on the last two).

        A Python int arrives as ``index_t``, a real NumPy scalar as its own type, and an array as
        the prelude's ``ARRAY``. Bytes arrive as a struct whose widest member has 8 bytes. ``group``
        is for kernels that were built without a group size.
        """

    @abstractmethod
    def prepare(self, groups: tuple[int, ...], *arguments: Argument | None) -> Callable[..., None]:
        """A launch that is packed once, to be made often and cheaply.

        Each None stands for an array, and the result takes those. The other arrays must outlive it.
        """

    def prepare_bare(
        self, groups: tuple[int, ...], arrays: int, *numbers: int
    ) -> Callable[..., None]:
        """Cheaper still, on CUDA only. The result takes the addresses of the leading ``arrays``."""
        raise NotImplementedError


class DeviceSession:
    """Holds a device for one thread. Sessions nest; the outermost chooses the queue."""

    __slots__ = ("_device", "_queue")

    def __init__(self, device: Device, queue: Any) -> None:
        self._device = device
        self._queue = queue

    def __enter__(self) -> None:
        device = self._device
        # Checked before the lock, which a fork may have copied while it was held.
        if _forks:
            refuse_forked_child(device._process)
        try:
            # Ctrl-C may come while this waits, or just as it returns.
            device._lock.acquire()
            if not device._depth:
                device._begin(self._queue)
        except BaseException:
            with suppress(RuntimeError):
                device._lock.release()
            raise
        device._depth += 1

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        device = self._device
        try:
            device._depth -= 1
            if not device._depth:
                if device._phase:
                    device._end_phase()
                device._end()
        except device._driver_errors as late:
            error = error or late
        finally:
            device._lock.release()
        if error is not None and isinstance(error, device._driver_errors):
            raise device._explain(error) from error


def end_interrupted_session(interrupt: KeyboardInterrupt) -> None:
    """Python may raise Ctrl-C before the first line of ``__exit__``, which leaves the device held.

    In a loop of short calls that is one Ctrl-C in a hundred.
    """
    code = DeviceSession.__exit__.__code__
    for frame, line in traceback.walk_tb(interrupt.__traceback__):
        if frame.f_code is code and line == code.co_firstlineno:
            # A call that encloses this one sees the same traceback.
            interrupt.__traceback__ = None
            frame.f_locals["self"].__exit__(None, None, None)


def refuse_forked_child(driver_process: int) -> None:
    """Drivers hang or crash in a child that was forked after they started."""
    if os.getpid() != driver_process:
        raise DeviceError(
            "this process was forked after its parent had started a device driver, which cannot "
            "be used here. Start workers with multiprocessing's 'spawn' method, or pass "
            "device='host'."
        )


class Device:
    """One OpenCL or CUDA device. Not an ABC, whose ``isinstance`` would show in a small call."""

    _driver_errors: tuple[type[Exception], ...]

    def __init__(self, info: DeviceInfo, limits: Limits) -> None:
        self.info = info
        self.limits = limits
        self.tuning = Tuning(info, limits.families)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._depth = 0
        self._plain_session = DeviceSession(self, None)
        self._kernels: dict[Hashable, Kernel] = {}
        self._kept: OrderedDict[Hashable, tuple[int, object]] = OrderedDict()
        self._cached: dict[Hashable, Any] = {}
        self._cached_revision = self.tuning.revision
        self._phase: tuple[timing.Timing, str] | None = None
        self._watched = False

    def session(self, queue: Any = None) -> DeviceSession:
        """Take the device. Driver errors leave the session as `DeviceError`.

        ``queue`` is the caller's PyOpenCL queue or CUDA stream handle (an int). The default is the
        device's own queue on OpenCL, and CuPy's current stream on CUDA.
        """
        return self._plain_session if queue is None else DeviceSession(self, queue)

    @cached_property
    def largest_cluster(self) -> int:
        """The most groups in a CUDA cluster. A slice of a card allows fewer than the whole."""
        return 1

    # Memory

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A packed array from the pool."""
        dtype = np.dtype(dtype)
        nbytes = (prod(shape) or 1) * dtype.itemsize
        buffer = self._allocate(nbytes) if nbytes <= self.limits.max_allocation else None
        if buffer is None:
            self.require(nbytes, f"a {dtype} array of shape {shape}", largest=nbytes)
            self.release_memory()
            buffer = self._allocate(nbytes)
        if buffer is None:
            raise self.too_large(f"a {dtype} array of shape {shape}", nbytes)
        return Array(buffer, dtype, shape, packed_strides(shape))

    def pitched(self, shape: tuple[int, ...], dtype: DTypeLike, alignment: int = 0) -> Array:
        """An array whose rows start on ``alignment`` bytes; by default, the device's own."""
        step = max((alignment or self.limits.alignment) // np.dtype(dtype).itemsize, 1)
        padded = self.empty((*shape[:-1], -(-shape[-1] // step) * step), dtype)
        return Array(padded.buffer, padded.dtype, shape, padded.strides)

    def require(self, nbytes: int, what: str, *, largest: int = 0) -> None:
        """Refuse work of ``nbytes`` in all, and ``largest`` in one buffer, that cannot fit."""
        # Asking the driver costs more than a small call, whose allocations report for themselves.
        if nbytes > self.info.memory // 16 and nbytes > self.available_bytes():
            self.release_memory()
            if nbytes > self.available_bytes():
                raise self.too_large(what, nbytes)
        if largest > self.limits.max_allocation:
            raise DeviceMemoryError(
                f"{what} needs {format_bytes(largest)} in one buffer, but {self} allows "
                f"{format_bytes(self.limits.max_allocation)}. Use a smaller type or another device."
            )

    def cached(self, key: Hashable, make: Callable[..., Kept], *arguments: Any) -> Kept:
        """A plan or another small object, kept until the tuning changes or memory is released."""
        if self._cached_revision == self.tuning.revision:
            try:
                return self._cached[key]  # type: ignore[no-any-return]
            except KeyError:
                pass
        if self._cached_revision != self.tuning.revision or len(self._cached) >= _MOST_CACHED:
            self._settle()
            self._cached, self._cached_revision = {}, self.tuning.revision
        return self._cached.setdefault(key, make(*arguments))  # type: ignore[no-any-return]

    def keep(self, key: Hashable, nbytes: int, make: Callable[[], Kept]) -> Kept:
        """A workspace that stays between calls, until memory is short or newer ones displace it."""
        if key in self._kept:
            self._kept.move_to_end(key)
            return cast(Kept, self._kept[key][1])
        room = self.info.memory // 16 - nbytes
        while self._kept and (
            len(self._kept) >= _MOST_KEPT or sum(size for size, _ in self._kept.values()) > room
        ):
            self._settle()
            self._kept.popitem(last=False)
        value = make()
        if room >= 0:
            self._kept[key] = nbytes, value
        return value

    def release_memory(self) -> None:
        """Give plans, workspaces and the pool's idle memory back to the driver."""
        self._settle()
        self._cached = {}
        self._kept.clear()
        self._trim_pool()

    @abstractmethod
    def available_bytes(self) -> int:
        """How much more could be allocated."""

    @abstractmethod
    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Pooled page-locked memory, for fast transfers that overlap with kernels."""

    def address_of(self, pinned: NDArray[Any]) -> int:
        """Where kernels can write to memory from ``pinned``, or 0. ``finish`` before reading it."""
        return 0

    # Transfers: between packed arrays of one type and size. device.copying has the general copy.

    def upload(self, target: Array, host: NDArray[Any], *, wait: bool = True) -> None:
        """With ``wait=False`` the caller keeps ``host`` unchanged until the copy has run."""
        if _check_transfer(target, host):
            self._enter_phase("upload")
            self._upload(target, host, wait)
            self._end_phase()

    def download(self, host: NDArray[Any], origin: Array, *, wait: bool = True) -> None:
        if _check_transfer(origin, host):
            self._enter_phase("download")
            self._download(host, origin, wait)
            if self._phase:
                self._end_phase()

    def to_device(self, host: NDArray[Any]) -> Array:
        array, host = self.empty(host.shape, host.dtype), np.ascontiguousarray(host)
        if halves := self._staging_for(array):
            self._enter_phase("upload")
            staging.upload(array, host, halves, partial(self._upload, wait=False), self.finish)
            self._end_phase()
        else:
            self.upload(array, host)
        return array

    def to_host(self, array: Array) -> NDArray[Any]:
        host = np.empty(array.shape, array.dtype)
        if halves := self._staging_for(array):
            self._enter_phase("download")
            staging.download(host, array, halves, partial(self._download, wait=False), self.finish)
            self._end_phase()
        else:
            self.download(host, array)
        return host

    @abstractmethod
    def zero(self, array: Array) -> None:
        """Clear a packed array."""

    def mappable(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A packed array that ``map`` shows in pinned memory."""
        return self.empty(shape, dtype)

    @abstractmethod
    def map(self, array: Array) -> NDArray[Any]:
        """A packed array as host memory, until ``unmap``. CUDA copies it to pinned memory."""

    @abstractmethod
    def unmap(self, array: Array, host: NDArray[Any]) -> None: ...

    # Kernels

    def kernel(
        self,
        path: Path,
        name: str,
        *,
        dtype: np.dtype[Any] | None = None,
        group: int | tuple[int, ...] | None = None,
        dynamic_local: int = 0,
        **defines: int | str,
    ) -> Kernel:
        """Build a kernel, or find it in memory or on disk.

        ``dtype`` chooses the prelude's ``scalar``. ``group`` fixes the work-group's size, as
        ``GROUP_X``, ``GROUP_Y`` and ``GROUP_Z``. ``dynamic_local`` is the size in bytes of
        ``DYNAMIC_SHARED``, on CUDA.
        """
        key = (path, name, dtype, group, dynamic_local, *defines.items())
        kernel = self._kernels.get(key)
        if kernel is None:
            if dtype is not None and dtype.char in "dD" and not self.info.float64:
                raise DeviceError(f"{self} has no float64. Use float32, or another device.")
            self._end_phase()
            sizes = (group,) if isinstance(group, int) else group
            text = source.assemble(path, self.limits, dtype, sizes, defines)
            kernel = self._kernels[key] = self._build(text, name, sizes, dynamic_local)
        return kernel

    @abstractmethod
    def record(self, commands: Callable[[], None]) -> Callable[[], None]:
        """Note the launches that ``commands`` makes, and return a call that makes them cheaply.

        Nothing runs until that call. ``commands`` may launch, zero and use lanes that it joins
        again, but not allocate or transfer. Its arrays must outlive the recording.
        """

    # Order and time

    @contextmanager
    def lane(self, number: int) -> Iterator[None]:
        """Send commands to a side queue, ordered only by ``mark`` and ``wait``. 0 is the main one.

        The session's queue must wait for a lane's last mark before its arrays are dropped.
        """
        previous = self._switch_lane(number)
        try:
            yield
        except BaseException:
            self._drain_lanes()
            raise
        finally:
            self._switch_lane(previous)

    @abstractmethod
    def mark(self) -> Any:
        """An event that happens when the current queue's commands so far have run."""

    @abstractmethod
    def wait(self, event: Any) -> None:
        """Hold the current queue's later commands until ``event``."""

    @abstractmethod
    def finish(self, event: Any = None) -> None:
        """Block the host until ``event``, or until the current queue is empty."""

    @contextmanager
    def stopwatch(self) -> Iterator[timing.Stopwatch]:
        """Time the enclosed commands by device events, and wait for them. Does not nest."""
        self._end_phase()
        watch = timing.Stopwatch()
        self._start_clock()
        self._watched = True
        try:
            yield watch
        finally:
            self._watched = False
            watch.seconds = self._stop_clock()

    def __str__(self) -> str:
        return f"{self.info.id} ({self.info.name})"

    def _settle(self) -> None:
        """Wait before dropping memory, which the stream that allocated it may reuse at once."""
        with self.session():
            self._drain_lanes()

    def _staging_for(self, array: Array) -> list[NDArray[Any]]:
        """Two pieces of pinned memory, if moving this array through them pays."""
        if self.limits.cpu_kernels or array.nbytes < 2 * staging.PIECE_BYTES:
            return []
        shape = (staging.PIECE_BYTES // array.dtype.itemsize,)
        return [self.pinned(shape, array.dtype) for _ in range(2)]

    def _enter_phase(self, name: str) -> None:
        """Charge the next commands to a field of the open timing record, if there is one."""
        record = timing.current.get()
        if record is None or self._watched or (self._phase and self._phase[1] == name):
            return
        self._end_phase()
        self._start_clock()
        self._phase = record, name

    def _end_phase(self) -> None:
        if self._phase:
            (record, name), self._phase = self._phase, None
            setattr(record, name, getattr(record, name) + self._stop_clock())

    def too_large(self, what: str, nbytes: int) -> DeviceMemoryError:
        return DeviceMemoryError(
            f"{what} needs {format_bytes(nbytes)} ({nbytes:,} bytes), but {self} has "
            f"{format_bytes(self.available_bytes())} free. Use a smaller type, free memory on "
            "the device, or choose another device."
        )

    def _explain(self, error: Exception) -> DeviceError:
        return DeviceError(
            f"the driver of {self} failed: {error}. Update the driver, or choose another device."
        )

    # What else a backend supplies

    @abstractmethod
    def _begin(self, queue: Any) -> None:
        """Make ``queue`` current, after the last session's work: they share pooled memory."""

    @abstractmethod
    def _end(self) -> None: ...

    @abstractmethod
    def _allocate(self, nbytes: int) -> Any:
        """A pooled buffer, or None when memory has run out."""

    @abstractmethod
    def _trim_pool(self) -> None: ...

    @abstractmethod
    def _upload(self, target: Array, host: NDArray[Any], wait: bool) -> None: ...

    @abstractmethod
    def _download(self, host: NDArray[Any], origin: Array, wait: bool) -> None: ...

    @abstractmethod
    def _build(
        self, text: str, name: str, group: tuple[int, ...] | None, dynamic_local: int
    ) -> Kernel: ...

    @abstractmethod
    def _switch_lane(self, number: int) -> int:
        """Make a lane current, and return the one that was."""

    @abstractmethod
    def _drain_lanes(self) -> None:
        """Wait for every lane, so an interrupted call leaves nothing running on freed memory."""

    @abstractmethod
    def _start_clock(self) -> None: ...

    @abstractmethod
    def _stop_clock(self) -> float: ...


def _check_transfer(array: Array, host: NDArray[Any]) -> bool:
    """Whether there is anything to copy."""
    if not (
        array.is_packed
        and host.flags.c_contiguous
        and host.dtype == array.dtype
        and host.size == array.size
    ):
        raise ValueError(f"cannot copy between {array} and {host.dtype} {host.shape} on the host")
    return host.size > 0
