"""The device contract on PyOpenCL."""

from __future__ import annotations

import re
import struct
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray
from pyopencl.tools import ImmediateAllocator, MemoryPool

from gausskit.device import source, timing
from gausskit.device.array import Array, packed_strides
from gausskit.device.backends import binary_cache, opencl_discovery
from gausskit.device.contract import Argument, Device, Kernel
from gausskit.device.info import DeviceInfo, Limits
from gausskit.errors import DeviceError, DeviceMemoryError

# A fill of 2 GiB or more hangs or faults under some of NVIDIA's drivers.
_LARGEST_FILL = 1 << 30

# OpenCL C has no way to ask for this, but NVIDIA's compiler has an option.
_MOST_REGISTERS = re.compile(r"^#define MOST_REGISTERS (\d+)$", re.MULTILINE)

_pack_index = struct.Struct("q").pack
_NO_OFFSET = _pack_index(0)


class OpenCLKernel(Kernel):
    def __init__(
        self, device: OpenCLDevice, program: Any, name: str, group: tuple[int, ...] | None
    ) -> None:
        self._device = device
        self._group = group
        self._program = program
        self._handle = cl.Kernel(program, name)
        query, about = self._handle.get_work_group_info, cl.kernel_work_group_info
        self.max_group = query(about.WORK_GROUP_SIZE, device.handle)
        self.preferred_multiple = query(about.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device.handle)

    def __call__(
        self, groups: tuple[int, ...], *arguments: Argument, group: tuple[int, ...] | None = None
    ) -> None:
        if 0 in groups:
            return
        buffers, values, _ = _by_position(arguments)
        extent = _extent(groups, group or self._group)
        self._device._submit(self._enqueue, self._handle, buffers, values, *extent)

    def prepare(self, groups: tuple[int, ...], *arguments: Argument | None) -> Callable[..., None]:
        # A kernel object remembers its arguments, so this launch gets one of its own.
        handle = cl.Kernel(self._program, self._handle.function_name)
        buffers, values, places = _by_position(arguments)
        handle._set_arg_multi(buffers)
        handle._set_arg_buf_multi(values)
        extent = _extent(groups, self._group)
        # Positions and values in turn. Copies are filled, so that no buffer is kept alive.
        spare: list[Any] = [x for place in places for x in (place, None)]
        zeros: list[Any] = [x for place in places for x in (place + 1, _NO_OFFSET)]

        def launch_with(*arrays: Array) -> None:
            buffers, offsets, at = spare[:], zeros[:], 1
            for array in arrays:
                buffers[at] = array.buffer
                if array.offset:
                    offsets[at] = _pack_index(array.offset)
                at += 2
            self._device._submit(self._enqueue, handle, tuple(buffers), tuple(offsets), *extent)

        return launch_with

    def _enqueue(
        self, queue: Any, handle: Any, buffers: Any, values: Any, items: Any, local: Any
    ) -> Any:
        # What PyOpenCL's generated launchers call. The public set_arg takes 60 times as long.
        handle._set_arg_multi(buffers)
        handle._set_arg_buf_multi(values)
        try:
            return cl.enqueue_nd_range_kernel(queue, handle, items, local)
        except cl.Error as error:
            # Not checked beforehand: some drivers run larger groups than they own up to.
            if prod(local) > self.max_group and not self._device.limits.nvidia_arch:
                raise self._group_too_large(prod(local)) from error
            raise

    def _group_too_large(self, group: int) -> DeviceError:
        remedy = "Choose another device."
        if self.max_group >= opencl_discovery.LEAST_GROUP:
            cap = min(1 << self.max_group.bit_length() - 1, Limits.max_group)
            remedy = f"Set GAUSSKIT_MAX_GROUP={cap} in the environment, and run again."
        return DeviceError(
            f"{self._device} runs the kernel {self._handle.function_name} in groups of at most "
            f"{self.max_group}, not {group}. {remedy}"
        )


def _extent(groups: tuple[int, ...], group: tuple[int, ...] | None) -> tuple[Any, Any]:
    """The work-items in all and in one group, along three axes."""
    local = (*(group or ()), 1, 1, 1)[:3]
    counts = (*groups, 1, 1)
    return (counts[0] * local[0], counts[1] * local[1], counts[2] * local[2]), local


def _by_position(arguments: Sequence[Argument | None]) -> tuple[Any, Any, list[int]]:
    """Buffers and other values, each after its position, and the positions of missing arrays."""
    buffers: list[Any] = []
    values: list[Any] = []
    missing = []
    position = 0
    for argument in arguments:
        if argument is None:
            missing.append(position)
            position += 2
            continue
        if type(argument) is Array:
            buffers += (position, argument.buffer)
            position += 1
            argument = argument.offset
        values += (position, _pack_index(argument) if isinstance(argument, int) else argument)
        position += 1
    return tuple(buffers), tuple(values), missing


class OpenCLDevice(Device):
    """An OpenCL device in its own context, or in the one that a caller's arrays live in."""

    _driver_errors = (cl.Error,)

    def __init__(self, handle: Any, info: DeviceInfo, limits: Limits, context: Any = None) -> None:
        super().__init__(info, limits)
        self.handle = handle
        # A handle of our own: the caller's may hold this device, in a cycle through the pool that
        # Python could not collect.
        self.context = cl.Context.from_int_ptr(context.int_ptr) if context else cl.Context([handle])
        # The latest queues to have been given pooled memory. A caller may drop a result while one
        # of them is still reading it, and the pool would hand it straight to work on another.
        self.borrowers: list[Any] = []
        self.default_queue = cl.CommandQueue(self.context, handle)
        self._pool = MemoryPool(ImmediateAllocator(self.default_queue))
        self._idle_pinned: defaultdict[int, list[NDArray[Any]]] = defaultdict(list)
        self._lanes = {0: self.default_queue}
        self._lane = 0
        self._unordered_queue: Any = None
        self._script: list[tuple[int, Callable[..., Any], tuple[Any, ...]]] | None = None
        self._profiling_queue: Any = None
        self._untimed_queue: Any = None
        self._timed_events: list[Any] | None = None
        self._clock_started = 0.0
        self._transfers: tuple[Any, ...] = ()
        # Without -w, PoCL and Oclgrind print a count of warnings to standard error.
        self._options = ["-w"]
        if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    @property
    def queue(self) -> Any:
        """The PyOpenCL queue that commands go to now."""
        return self._lanes[self._lane]

    def available_bytes(self) -> int:
        # OpenCL cannot say what other programs hold.
        return int(self.info.memory - self._pool.active_bytes)

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        # Locking pages takes longer than several transfers through them, so blocks are reused.
        nbytes = 1 << (prod(shape) * np.dtype(dtype).itemsize - 1).bit_length()
        idle = self._idle_pinned[nbytes]
        block = (
            idle.pop() if idle else self._map(self.default_queue, self.mappable((nbytes,), "B"))[0]
        )
        # Through a memoryview, so that views keep the lease alive and not just the block.
        lease = np.frombuffer(block.data, dtype, prod(shape))
        weakref.finalize(lease, idle.append, block).atexit = False
        return lease.reshape(shape)

    def mappable(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        dtype = np.dtype(dtype)
        buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, prod(shape) * dtype.itemsize)
        return Array(buffer, dtype, shape, packed_strides(shape))

    def zero(self, array: Array) -> None:
        start, pattern = array.offset * array.dtype.itemsize, np.zeros(1, array.dtype)
        for done in range(0, array.nbytes, _LARGEST_FILL):
            nbytes = min(array.nbytes - done, _LARGEST_FILL)
            self._submit(cl.enqueue_fill_buffer, array.buffer, pattern, start + done, nbytes)

    def map(self, array: Array) -> NDArray[Any]:
        host, event = self._map(self.queue, array)
        self._note(event)
        return host

    def unmap(self, array: Array, host: NDArray[Any]) -> None:
        mapping: Any = host.base
        self._note(mapping.release(self.queue))

    def record(self, commands: Callable[[], None]) -> Callable[[], None]:
        script = self._script = []
        try:
            commands()
        finally:
            self._script = None

        def replay() -> None:
            self._enter_phase("kernel")
            lanes = self._lanes
            try:
                for lane, enqueue, arguments in script:
                    event = enqueue(lanes[lane], *arguments)
                    if not lane:
                        self._note(event)
            except BaseException:
                self._drain_lanes()
                raise

        return replay

    def mark(self) -> Any:
        # A recorded mark happens anew at each replay, so waiters hold its slot, not its event.
        slot: list[Any] = []
        self._submit(_enqueue_mark, slot)
        return slot

    def wait(self, event: Any) -> None:
        self._submit(cl.enqueue_barrier, event)

    def finish(self, event: Any = None) -> None:
        if event is None:
            self.queue.finish()
        else:
            cl.wait_for_events(event)

    def _submit(self, enqueue: Callable[..., Any], *arguments: Any) -> None:
        if self._script is not None:
            self._script.append((self._lane, enqueue, arguments))
            return
        if timing.current.get():
            self._enter_phase("kernel")
        event = enqueue(self._lanes[self._lane], *arguments)
        if self._timed_events is not None:
            self._note(event)

    def _note(self, event: Any) -> None:
        """While the clock runs, keep the first and the last event of the session's queue."""
        if self._timed_events is not None and not self._lane:
            self._timed_events[1:] = [event]

    def _map(self, queue: Any, array: Array) -> tuple[NDArray[Any], Any]:
        access = cl.map_flags.READ | cl.map_flags.WRITE
        start = array.offset * array.dtype.itemsize
        host, event = cl.enqueue_map_buffer(
            queue, array.buffer, access, start, array.shape, array.dtype
        )
        return host, event

    def _begin(self, queue: Any) -> None:
        previous = self._lanes[0]
        if queue is None:
            queue = self.default_queue
        elif queue is previous:
            return
        elif queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            self._unordered_queue, queue = queue, self.default_queue
            _order(self._unordered_queue, queue)
        if queue != previous:
            _order(previous, queue)
        self._lanes[0] = queue

    def _end(self) -> None:
        if self._unordered_queue is not None:
            callers, self._unordered_queue = self._unordered_queue, None
            _order(self._lanes[0], callers)

    def _allocate(self, nbytes: int) -> Any:
        pool = self._pool
        # The pool bins by size and never merges, so varied sizes would pile up without a bound.
        if pool.managed_bytes - pool.active_bytes > self.info.memory // 4:
            pool.free_held()
        # Some drivers promise more than they have and fail at a later launch.
        if pool.managed_bytes + nbytes > self.info.memory:
            pool.free_held()
            if nbytes > self.available_bytes():
                return None
        try:
            # The pool rounds a size up, by less than an eighth.
            if nbytes + nbytes // 8 > self.limits.max_allocation:
                return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            return pool.allocate(nbytes)
        except (cl.MemoryError, cl.RuntimeError):
            return None

    def _trim_pool(self) -> None:
        self._pool.free_held()
        for idle in self._idle_pinned.values():
            idle.clear()

    def _upload(self, target: Array, host: NDArray[Any], wait: bool) -> None:
        start = target.offset * target.dtype.itemsize
        self._transfer(target.buffer, host, wait, dst_offset=start)

    def _download(self, host: NDArray[Any], origin: Array, wait: bool) -> None:
        start = origin.offset * origin.dtype.itemsize
        self._transfer(host, origin.buffer, wait, src_offset=start)

    def _transfer(self, target: Any, origin: Any, wait: bool, **offset: int) -> None:
        event = cl.enqueue_copy(self.queue, target, origin, is_blocking=wait, **offset)
        self._note(event)
        if not wait:
            # PyOpenCL waits for a transfer when its event is dropped.
            done = cl.command_execution_status.COMPLETE
            pending = [old for old in self._transfers if old.command_execution_status > done]
            self._transfers = (*pending, event)
            self.queue.flush()

    def _build(
        self, text: str, name: str, group: tuple[int, ...] | None, dynamic_local: int
    ) -> Kernel:
        options = self._options
        if self.limits.nvidia_arch and (most := _MOST_REGISTERS.search(text)):
            options = [*options, f"-cl-nv-maxrregcount={most[1]}"]
        entry = binary_cache.entry(text, *options, self.info.name, self.info.driver)
        binary = binary_cache.load(entry)
        if binary is not None:
            with suppress(cl.Error, DeviceError):
                return OpenCLKernel(
                    self, self._compile(name, options, [self.handle], [binary]), name, group
                )
        program = self._compile(name, options, text)
        # PoCL builds machine code for each group size at the first launch and caches that itself.
        # Asking it for a binary would build a generic version as well.
        if "Portable Computing Language" not in self.info.driver:
            with suppress(cl.Error):
                binaries = program.get_info(cl.program_info.BINARIES)
                owners = program.get_info(cl.program_info.DEVICES)
                binary_cache.store(entry, bytes(binaries[owners.index(self.handle)]))
        return OpenCLKernel(self, program, name, group)

    def _compile(self, name: str, options: list[str], *content: Any) -> Any:
        # The bare program class: its wrapper adds a second disk cache, and warns about every log.
        program = cl._Program(self.context, *content)
        try:
            program._build(" ".join(options).encode(), [self.handle])
        except cl.RuntimeError as error:
            log = program.get_build_info(self.handle, cl.program_build_info.LOG)
            raise source.build_failure(name, self, log) from error
        return program

    def _switch_lane(self, number: int) -> int:
        if number not in self._lanes:
            self._lanes[number] = cl.CommandQueue(self.context, self.handle)
        previous, self._lane = self._lane, number
        return previous

    def _drain_lanes(self) -> None:
        for queue in self._lanes.values():
            queue.flush()
        for queue in self._lanes.values():
            queue.finish()

    def _start_clock(self) -> None:
        # Profiling slows every launch, so it has a queue of its own.
        if self._profiling_queue is None:
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._profiling_queue = cl.CommandQueue(self.context, self.handle, profiling)
        self._lanes[self._lane].finish()
        self._lanes[0].finish()
        self._untimed_queue, self._lanes[0] = self._lanes[0], self._profiling_queue
        self._timed_events = []
        self._clock_started = time.perf_counter()

    def _stop_clock(self) -> float:
        events, self._timed_events = self._timed_events, None
        self._lanes[0] = self._untimed_queue
        self._profiling_queue.finish()
        if not events:
            return 0.0
        # Apple's events read zero, or count ticks of 41.7 ns as nanoseconds.
        if opencl_discovery.is_apple(self.handle):
            return time.perf_counter() - self._clock_started
        return float(events[-1].profile.end - events[0].profile.start) * 1e-9

    def _explain(self, error: Exception) -> DeviceError:
        if isinstance(error, cl.MemoryError):
            return DeviceMemoryError(
                f"{self} ran out of memory: {error}. Use a smaller type, free memory on the "
                "device, or choose another device."
            )
        return super()._explain(error)


def _enqueue_mark(queue: Any, slot: list[Any]) -> Any:
    slot[:] = [cl.enqueue_marker(queue)]
    # Another queue may wait only for an event whose own queue has been flushed.
    queue.flush()
    return slot[0]


def _order(earlier: Any, later: Any) -> None:
    slot: list[Any] = []
    _enqueue_mark(earlier, slot)
    cl.enqueue_barrier(later, slot)
