"""PyOpenCL's arrays, used in their own context."""

from collections import defaultdict
from typing import Any

import pyopencl as cl
import pyopencl.array

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop import Home, in_elements

_MOST_BORROWERS = 8

# The latest queues to have been given pooled memory. A caller may drop a result while one of them
# is still reading it, and the pool would hand it straight to work on another.
_borrowers: defaultdict[Device, list[Any]] = defaultdict(list)


class OpenCLHome(Home):
    """Work goes to the first array's queue, after the events and queues of them all."""

    kind = "PyOpenCL"
    device: Any

    def __init__(self, array: Any) -> None:
        self._callers_queue = queue = array.queue
        handle = array.context.devices[0] if queue is None else queue.device
        self.device = selection.open_opencl_context(array.context, handle)

    @property
    def queue(self) -> Any:
        queue = self._queue
        for borrower in _borrowers[self.device]:
            self._follow(borrower)
        return queue

    @property
    def _queue(self) -> Any:
        return self.device.default_queue if self._callers_queue is None else self._callers_queue

    def _follow(self, other: Any) -> None:
        if other is not None and other != self._queue:
            marker = cl.enqueue_marker(other)
            other.flush()
            cl.enqueue_barrier(self._queue, [marker])

    def _view(self, value: Any) -> Array:
        self._follow(value.queue)
        # The order of a queue covers its own events, and skipping them saves a command.
        foreign = [event for event in value.events if event.command_queue != self._queue]
        if foreign:
            for event in foreign:
                if event.command_queue is not None:
                    event.command_queue.flush()
            cl.enqueue_barrier(self._queue, foreign)
        layout = in_elements(value.strides, value.offset, value.dtype.itemsize)
        return Array(value.base_data, value.dtype, value.shape, *layout)

    def _wrap(self, result: Any, device: Any) -> Any:
        borrowers = _borrowers[self.device]
        if self._queue not in borrowers:
            _borrowers[self.device] = [*borrowers[1 - _MOST_BORROWERS :], self._queue]
        itemsize = result.dtype.itemsize
        return pyopencl.array.Array(
            None,
            result.shape,
            result.dtype,
            data=result.buffer,
            offset=result.offset * itemsize,
            strides=tuple([stride * itemsize for stride in result.strides]),
            events=list(device.mark()),
            # The checked constructor takes longer than a small kernel.
            _fast=True,
            _size=result.size,
            _context=device.context,
            _queue=self._callers_queue,
        )

    def _is_reached_by(self, device: Any) -> bool:
        own = self.device
        return device.info.backend == "opencl" and (device.context, device.handle) == (
            own.context,
            own.handle,
        )
