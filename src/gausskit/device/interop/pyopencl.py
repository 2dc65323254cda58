"""PyOpenCL's arrays, used in their own context."""

from contextlib import suppress
from typing import Any

import pyopencl as cl
import pyopencl.array

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.interop.home import Home, Operand, in_elements

_MOST_BORROWERS = 8
_COMPLETE = cl.command_execution_status.COMPLETE


class OpenCLHome(Home):
    """Work goes to the first array's queue, after the events and queues of them all."""

    kind = "PyOpenCL"
    device: Any

    def __init__(self, array: Any) -> None:
        self._callers_queue = queue = array.queue
        self._context = context = array.context
        self._other_queues: list[Any] = []
        # OpenCL cannot say when a caller has done with a context. So only the caller's own objects
        # hold its device, which goes with the last of them.
        holder = context if queue is None else queue
        try:
            self.device = holder._gausskit_device
        except AttributeError:
            handle = context.devices[0] if queue is None else queue.device
            self.device = holder._gausskit_device = selection.open_opencl_context(context, handle)
        self._queue = self.device.default_queue if queue is None else queue

    @property
    def queue(self) -> Any:
        for borrower in self.device.borrowers:
            if borrower is not self._queue:
                self._follow(borrower)
        return self._queue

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

    def view(self, value: Any) -> Operand:
        if not isinstance(value, pyopencl.array.Array):
            return super().view(value)
        if value.queue is not self._queue and self._follow(value.queue):
            self._other_queues.append(value.queue)
        for event in value.events:
            # The order of a queue covers its own events, and skipping them saves a command.
            if event.command_execution_status != _COMPLETE and self._is_foreign(event):
                cl.enqueue_barrier(self._queue, [event])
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
        # The constructor takes longer than a small kernel, so it is called once for a shape.
        key = OpenCLHome, result.shape, result.dtype
        array = object.__new__(pyopencl.array.Array)
        vars(array).update(device.cached(key, lambda: _attributes(device, result)))
        array.base_data, array.offset = result.buffer, result.offset * result.dtype.itemsize
        array.context, array.queue, array.events = self._context, self._callers_queue, done
        return array

    def _is_reached_by(self, device: Any) -> bool:
        own = self.device
        return device.info.backend == "opencl" and (device.context, device.handle) == (
            own.context,
            own.handle,
        )


def _attributes(device: Any, like: Array) -> dict[str, Any]:
    """Those of a packed array, less its memory."""
    array = pyopencl.array.Array(device.context, like.shape, like.dtype, data=like.buffer)
    return {**vars(array), "base_data": None}
