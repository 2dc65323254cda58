"""The device contract on CuPy: its memory pool, streams and NVRTC bindings."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any, cast

import cupy
import numpy as np
from cupy.cuda import driver, nvrtc, runtime
from numpy.typing import DTypeLike, NDArray

from gausskit.device import source, timing
from gausskit.device.array import Array
from gausskit.device.backends import binary_cache, cuda_discovery, libcuda
from gausskit.device.backends.cublas import Cublas
from gausskit.device.contract import URGENT_LANE, Argument, Device, Kernel
from gausskit.device.info import Limits

# From cuda.h.
_MAX_THREADS_PER_BLOCK = 0
_MAX_DYNAMIC_SHARED_BYTES = 8
_REQUIRED_CLUSTER_WIDTH = 11
_ALLOW_LARGE_CLUSTERS = 14
_PARAMETER_BUFFER, _PARAMETER_BYTES, _PARAMETERS_END = 1, 2, 0
_HIGHEST_PRIORITY = -100  # The driver clamps this to its own range.

_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16
_MOST_PARAMETER_BYTES = 4096


class CudaKernel(Kernel):
    preferred_multiple = 32

    def __init__(
        self,
        device: CudaDevice,
        binary: bytes,
        name: str,
        group: tuple[int, ...] | None,
        dynamic_local: int,
    ) -> None:
        self._device = device
        self._group = group
        self._dynamic_local = dynamic_local
        self._layout: struct.Struct | None = None
        # Never unloaded: a device keeps its kernels for the life of the process.
        self._function = driver.moduleGetFunction(driver.moduleLoadData(binary), name)
        self.max_group = driver.funcGetAttribute(_MAX_THREADS_PER_BLOCK, self._function)
        if dynamic_local:
            driver.funcSetAttribute(self._function, _MAX_DYNAMIC_SHARED_BYTES, dynamic_local)
        if (
            device.limits.nvidia_arch >= 90
            and driver.funcGetAttribute(_REQUIRED_CLUSTER_WIDTH, self._function) > _PORTABLE_CLUSTER
        ):
            driver.funcSetAttribute(self._function, _ALLOW_LARGE_CLUSTERS, 1)

    def __call__(
        self, groups: tuple[int, ...], *arguments: Argument, group: tuple[int, ...] | None = None
    ) -> None:
        if 0 in groups:
            return
        # Every launch of a kernel has the same types of argument.
        layout = self._layout = self._layout or struct.Struct("".join(map(_format_of, arguments)))
        values: list[Any] = []
        for argument in arguments:
            if type(argument) is Array:
                values += (argument.buffer.ptr, argument.offset)
            else:
                values.append(argument)
        device = self._device
        layout.pack_into(device._parameters.bytes, 0, *values)
        device._parameters.size.value = layout.size
        driver.launchKernel(
            self._function,
            *(*groups, 1, 1)[:3],
            *(*(group or self._group or ()), 1, 1, 1)[:3],
            self._dynamic_local,
            device.launch_stream(),
            0,
            device._parameters.address,
        )

    def prepare(self, groups: tuple[int, ...], *arguments: Argument | None) -> Callable[..., None]:
        formats, places = "", []
        values: list[Any] = []
        for argument in arguments:
            if argument is None:
                places.append(len(values))
            formats += "Qq" if argument is None else _format_of(argument)
            values += (0, 0) if argument is None else _values_of(argument)
        block = _ParameterBlock(struct.calcsize(formats))
        pack = partial(struct.Struct(formats).pack_into, block.bytes, 0)
        launch, stream = self._launcher(groups), self._device.launch_stream

        def launch_with(*arrays: Array) -> None:
            for place, array in zip(places, arrays, strict=True):
                values[place], values[place + 1] = array.buffer.ptr, array.offset
            pack(*values)
            launch(stream(), 0, block.address)

        return launch_with

    def prepare_bare(
        self, groups: tuple[int, ...], arrays: int, *numbers: int
    ) -> Callable[..., None]:
        block = _ParameterBlock(16 * arrays + 8 * len(numbers))
        struct.pack_into("q" * len(numbers), block.bytes, 16 * arrays, *numbers)
        pack = partial(struct.Struct("Q8x" * arrays).pack_into, block.bytes, 0)
        launch, stream = self._launcher(groups), self._device.launch_stream

        def launch_at(*addresses: int) -> None:
            pack(*addresses)
            launch(stream(), 0, block.address)

        return launch_at

    def _launcher(self, groups: tuple[int, ...]) -> Callable[..., None]:
        sizes = *(*groups, 1, 1)[:3], *(*(self._group or ()), 1, 1, 1)[:3]
        return partial(driver.launchKernel, self._function, *sizes, self._dynamic_local)


class _ParameterBlock:
    """A kernel's arguments as bytes. ``address`` is what a launch takes as its extra options."""

    def __init__(self, capacity: int) -> None:
        self.bytes = ctypes.create_string_buffer(capacity)
        self.size = ctypes.c_size_t(capacity)
        self._options = (ctypes.c_void_p * 5)(
            _PARAMETER_BUFFER,
            ctypes.addressof(self.bytes),
            _PARAMETER_BYTES,
            ctypes.addressof(self.size),
            _PARAMETERS_END,
        )
        self.address = ctypes.addressof(self._options)


def _values_of(argument: Argument) -> tuple[Any, ...]:
    return (argument.buffer.ptr, argument.offset) if isinstance(argument, Array) else (argument,)


def _format_of(argument: Argument) -> str:
    if isinstance(argument, Array):
        return "Qq"
    if isinstance(argument, bytes):
        return f"0q{len(argument)}s"
    return "q" if isinstance(argument, int) else argument.dtype.char


class CudaDevice(Device):
    _driver_errors = (runtime.CUDARuntimeError, driver.CUDADriverError)

    def __init__(self, ordinal: int) -> None:
        super().__init__(cuda_discovery.describe(ordinal), cuda_discovery.limits_of(ordinal))
        self.ordinal = ordinal
        self._lanes = {0: 0}
        self._lane = 0
        self._own_streams: list[Any] = []
        self._recording = False
        self._is_idle = True
        self._borrowed: Any = None
        self._parameters = _ParameterBlock(_MOST_PARAMETER_BYTES)
        self._callers_ordinal = runtime.getDevice()
        runtime.setDevice(ordinal)
        try:
            self._last_session = cupy.cuda.Event(disable_timing=True)
            self._clock = cupy.cuda.Event(), cupy.cuda.Event()
        finally:
            self._restore_ordinal()

    @property
    def stream(self) -> int:
        """The handle of the stream that commands go to now."""
        self._is_idle = False
        return self._lanes[self._lane]

    def launch_stream(self) -> int:
        """``stream``, for a command that counts as kernel time."""
        if not self._recording and timing.current.get():
            self._enter_phase("kernel")
        self._is_idle = False
        return self._lanes[self._lane]

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self.launch_stream, lambda: self._lane)

    @cached_property
    def largest_cluster(self) -> int:
        if self.limits.nvidia_arch < 90:
            return 1
        # With all the shared memory each block takes a whole multiprocessor, as the largest do.
        threads, shared = Limits.max_group, self.limits.max_dynamic_local
        path = source.KERNELS / "self_test.cl"
        with self.session():
            probe = self.kernel(path, "square", group=threads, dynamic_local=shared)
            function = cast(CudaKernel, probe)._function
            driver.funcSetAttribute(function, _ALLOW_LARGE_CLUSTERS, 1)
            return max(libcuda.largest_cluster(function, _LARGEST_CLUSTER, threads, shared), 1)

    def available_bytes(self) -> int:
        return int(runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        memory = cupy.cuda.alloc_pinned_memory(max(prod(shape), 1) * np.dtype(dtype).itemsize)
        return np.frombuffer(memory, dtype, prod(shape)).reshape(shape)

    def address_of(self, pinned: NDArray[Any]) -> int:
        # Under unified addressing, which every supported system has, the two addresses are one.
        return pinned.ctypes.data

    def zero(self, array: Array) -> None:
        runtime.memsetAsync(address(array), 0, array.nbytes, self.launch_stream())

    def map(self, array: Array) -> NDArray[Any]:
        host = self.pinned(array.shape, array.dtype)
        self.download(host, array)
        return host

    def unmap(self, array: Array, host: NDArray[Any]) -> None:
        self.upload(array, host)

    def record(self, commands: Callable[[], None]) -> Callable[[], None]:
        # The default stream cannot be captured, and the caller's may be in use by other threads.
        capturing = self._capture_stream
        session_stream, self._lanes[0] = self._lanes[0], capturing
        self._end_phase()
        runtime.streamBeginCapture(capturing, runtime.streamCaptureModeRelaxed)
        self._recording = True
        try:
            commands()
        except BaseException:
            self._abandon_capture()
            raise
        finally:
            self._recording = False
            self._lanes[0] = session_stream
        graph = runtime.streamEndCapture(capturing)
        try:
            executable = libcuda.instantiate(graph)
        finally:
            runtime.graphDestroy(graph)

        def replay() -> None:
            runtime.graphLaunch(executable, self.launch_stream())

        weakref.finalize(replay, runtime.graphExecDestroy, executable).atexit = False
        return replay

    def mark(self) -> Any:
        event = cupy.cuda.Event(disable_timing=True)
        runtime.eventRecord(event.ptr, self.stream)
        return event

    def wait(self, event: Any) -> None:
        runtime.streamWaitEvent(self.stream, event.ptr)

    def finish(self, event: Any = None) -> None:
        if event is None:
            runtime.streamSynchronize(self.stream)
            self._is_idle = not self._lane
        else:
            event.synchronize()

    @cached_property
    def _capture_stream(self) -> int:
        return self._new_stream(0)

    def _abandon_capture(self) -> None:
        try:
            runtime.graphDestroy(runtime.streamEndCapture(self._capture_stream))
        except runtime.CUDARuntimeError:
            # Lanes that were never joined make this an error, but the capture ends all the same.
            return

    def _new_stream(self, priority: int) -> int:
        self._own_streams.append(cupy.cuda.Stream(non_blocking=True, priority=priority))
        return int(self._own_streams[-1].ptr)

    def _begin(self, queue: Any) -> None:
        self._callers_ordinal = runtime.getDevice()
        # Also gives a new thread the context that driver calls need.
        runtime.setDevice(self.ordinal)
        stream = cupy.cuda.get_current_stream().ptr if queue is None else queue
        # The default stream cannot be captured.
        if stream and runtime.streamIsCapturing(stream):
            self._restore_ordinal()
            raise TypeError(
                "gausskit cannot be captured in a CUDA graph, whose replays would use memory that "
                "has been freed. Call it outside the capture."
            )
        if stream != self._lanes[0] or stream == runtime.streamPerThread:
            runtime.streamWaitEvent(stream, self._last_session.ptr)
        self._lanes[0] = stream

    def _end(self) -> None:
        try:
            if not self._is_idle:
                runtime.eventRecord(self._last_session.ptr, self._lanes[0])
        finally:
            if self._callers_ordinal != self.ordinal:
                self._restore_ordinal()

    def _restore_ordinal(self) -> None:
        # A thread that never chose a card is on card 0, and going back would make a context there.
        if libcuda.has_context(self._callers_ordinal):
            runtime.setDevice(self._callers_ordinal)

    def _allocate(self, nbytes: int) -> Any:
        stream = self._lanes[0]
        try:
            if stream == cupy.cuda.get_current_stream().ptr:
                return cupy.cuda.alloc(nbytes)
            # CuPy's pool keeps memory apart by its current stream.
            if self._borrowed is None or self._borrowed.ptr != stream:
                self._borrowed = cupy.cuda.Stream.from_external(_ForeignStream(stream))
            with self._borrowed:
                return cupy.cuda.alloc(nbytes)
        except cupy.cuda.memory.OutOfMemoryError:
            return None

    def _trim_pool(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def _upload(self, target: Array, host: NDArray[Any], wait: bool) -> None:
        direction = runtime.memcpyHostToDevice
        runtime.memcpyAsync(address(target), host.ctypes.data, host.nbytes, direction, self.stream)
        if wait:
            self.finish()

    def _download(self, host: NDArray[Any], origin: Array, wait: bool) -> None:
        direction = runtime.memcpyDeviceToHost
        runtime.memcpyAsync(host.ctypes.data, address(origin), host.nbytes, direction, self.stream)
        if wait:
            self.finish()

    def _build(
        self, text: str, name: str, group: tuple[int, ...] | None, dynamic_local: int
    ) -> Kernel:
        # NVRTC is called directly because CuPy's own kernel classes flush denormals to zero.
        target = cuda_discovery.target_for(self.limits.nvidia_arch)
        # Hopper's own tensor instructions need a target that no later card can run.
        options = [f"-arch={target}{'a' * ('wgmma' in text)}", "-std=c++17"]
        output = nvrtc.getCUBIN if target == f"sm_{self.limits.nvidia_arch}" else nvrtc.getPTX
        entry = binary_cache.entry(text, *options, str(nvrtc.getVersion()))
        binary = binary_cache.load(entry)
        if binary is None:
            program = nvrtc.createProgram(text, name, [], [])
            try:
                nvrtc.compileProgram(program, options)
                binary = output(program)
            except nvrtc.NVRTCError as error:
                raise source.build_failure(name, self, nvrtc.getProgramLog(program)) from error
            finally:
                nvrtc.destroyProgram(program)
            binary_cache.store(entry, binary)
        # Kernels are built on other threads too.
        runtime.setDevice(self.ordinal)
        return CudaKernel(self, binary, name, group, dynamic_local)

    def _switch_lane(self, number: int) -> int:
        if number not in self._lanes:
            self._lanes[number] = self._new_stream(_HIGHEST_PRIORITY * (number == URGENT_LANE))
        previous, self._lane = self._lane, number
        return previous

    def _drain_lanes(self) -> None:
        if not self._recording:
            for stream in self._lanes.values():
                runtime.streamSynchronize(stream)

    def _start_clock(self) -> None:
        runtime.eventRecord(self._clock[0].ptr, self.stream)

    def _stop_clock(self) -> float:
        start, stop = self._clock
        runtime.eventRecord(stop.ptr, self.stream)
        stop.synchronize()
        return float(runtime.eventElapsedTime(start.ptr, stop.ptr)) * 1e-3


class _ForeignStream:
    """A bare stream handle, in the protocol that CuPy accepts."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def address(array: Array) -> int:
    return int(array.buffer.ptr + array.offset * array.dtype.itemsize)
