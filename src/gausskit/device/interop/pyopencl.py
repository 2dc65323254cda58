"""PyOpenCL's arrays, used in their own context."""

from contextlib import suppress
from typing import Any

import pyopencl as cl
import pyopencl.array

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.interop.home import Home, in_elements

_MOST_BORROWERS = 8
_COMPLETE = cl.command_execution_status.COMPLETE


class OpenCLHome(Home):
    """Work goes to the first array's queue, after the events and queues of them all."""

    kind, _arrays = "PyOpenCL", pyopencl.array.Array
    device: Any

    def __init__(self, array: Any) -> None:
        self._callers_queue = queue = array.queue
        self._other_queues: list[Any] = []
        self._context = context = array.context
        handle = context.devices[0] if queue is None else queue.device
        self.device = selection.open_opencl_context(context, handle)
        # OpenCL cannot say when a caller has done with a context. So only the caller's own objects
        # hold its device, which goes with the last of them.
        (context if queue is None else queue)._gausskit_device = self.device

    @property
    def queue(self) -> Any:
        queue = self._queue
        for borrower in self.device.borrowers:
            self._follow(borrower)
        return queue

    @property
    def _queue(self) -> Any:
        return self.device.default_queue if self._callers_queue is None else self._callers_queue

    def _follow(self, other: Any) -> bool:
        """Come after what another queue holds, if it is another."""
        if other is None or other == self._queue:
            return False
        marker = cl.enqueue_marker(other)
        other.flush()
        cl.enqueue_barrier(self._queue, [marker])
        return True

    def _is_foreign(self, event: Any) -> bool:
        """Also flushes its queue, without which another may wait for ever."""
        # A user event has no queue, and one whose queue was dropped was flushed by that.
        with suppress(cl.Error):
            if (queue := event.command_queue) is not None:
                queue.flush()
                return bool(queue != self._queue)
        return True

    def _view(self, value: Any) -> Array:
        if self._follow(value.queue):
            self._other_queues.append(value.queue)
        pending = [event for event in value.events if event.command_execution_status != _COMPLETE]
        # The order of a queue covers its own events, and skipping them saves a command.
        foreign = [event for event in pending if self._is_foreign(event)]
        if foreign:
            cl.enqueue_barrier(self._queue, foreign)
        layout = in_elements(value.strides, value.offset, value.dtype.itemsize)
        return Array(value.base_data, value.dtype, value.shape, *layout)

    def _wrap(self, result: Any, device: Any) -> Any:
        borrowers = self.device.borrowers
        if self._queue not in borrowers:
            self.device.borrowers = [*borrowers[1 - _MOST_BORROWERS :], self._queue]
        done = list(device.mark())
        # They may go on to overwrite their inputs.
        while self._other_queues:
            cl.enqueue_barrier(self._other_queues.pop(), done)
        itemsize = result.dtype.itemsize
        return pyopencl.array.Array(
            None,
            result.shape,
            result.dtype,
            data=result.buffer,
            offset=result.offset * itemsize,
            strides=tuple([stride * itemsize for stride in result.strides]),
            events=done,
            # The checked constructor takes longer than a small kernel.
            _fast=True,
            _size=result.size,
            _context=self._context,
            _queue=self._callers_queue,
        )

    def _is_reached_by(self, device: Any) -> bool:
        own = self.device
        return device.info.backend == "opencl" and (device.context, device.handle) == (
            own.context,
            own.handle,
        )
