"""Python kernels in the place of PyTorch's own, which step aside while they are of no use.

PyTorch takes 5 to 20 microseconds to call a Python kernel that only hands the call back, and cannot
be told to look at the size first. So an override that has passed a quick run of calls rests: it is
unregistered, and a timer registers it again.

PyTorch changes its tables under the feet of other threads. A call that meets a registration half
done runs PyTorch's kernel, which has no state. One that meets a removal could crash, so an override
is removed only by the thread that calls it, and only if no other has been seen to call any.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import torch

Call = Callable[..., Any]

REST_SECONDS = 0.25
# A run is this many passed calls in less time than a rest.
_RUN = 16
# A call that is taken saves about the cost of one passed call for this many of its elements.
_ELEMENTS_FOR_A_PASS = 2**17

lock = threading.RLock()
_overrides: list[Override] = []
# PyTorch frees a kernel that is unregistered, even while another thread waits in it for the GIL.
_recent_kernels: deque[Any] = deque(maxlen=4096)
# The threads that call forward, and those of backward passes, for which the former wait.
_callers: tuple[set[int], set[int]] = set(), set()
_may_rest = False
_timer: threading.Timer | None = None


class Override:
    """An operator's kernel for one dispatch key. ``make`` is given this, and returns the kernel."""

    def __init__(self, operator: str, key: str, make: Callable[[Override], Call]) -> None:
        self.operator, self._key = operator, key
        self.theirs: Call = self._current().call_boxed
        self._ours = make(self)
        # Or torch.compile would follow it, when it is called from code that was left as it is.
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(self._ours.__code__, skip)
        self._library: Any = torch.library.Library("aten", "IMPL")
        self._is_registered = False
        self._allow(_RUN)

    def note_taken(self, elements: int) -> None:
        self._note_caller()
        self._allow(max(self._passes_left, _RUN + elements // _ELEMENTS_FOR_A_PASS))

    def note_passed(self) -> None:
        self._note_caller()
        self._passes_left -= 1
        if self._passes_left > 0:
            return
        is_quick = time.monotonic() - self._since < REST_SECONDS
        self._allow(_RUN)
        # Which calls are seen depends on the clock, and their rounding on that.
        if is_quick and not torch.are_deterministic_algorithms_enabled():
            self._rest()

    def register(self) -> None:
        if not self._is_registered:
            self._library.impl(
                self.operator, self._ours, self._key, with_keyset=True, allow_override=True
            )
            _recent_kernels.append(self._current())
            self._is_registered = True
            self._allow(_RUN)

    def destroy(self) -> None:
        self._library._destroy()

    def _current(self) -> Any:
        return torch.library.get_kernel(f"aten::{self.operator}", self._key)

    def _allow(self, passes: int) -> None:
        self._passes_left, self._since = passes, time.monotonic()

    def _note_caller(self) -> None:
        callers = _callers[torch._C._current_graph_task_id() >= 0]
        if len(callers) < 2:
            callers.add(threading.get_ident())

    def _rest(self) -> None:
        global _timer
        with lock:
            if not (_may_rest and self in _overrides) or max(map(len, _callers)) > 1:
                return
            if _timer is None:
                timer = threading.Timer(REST_SECONDS, _end_rest)
                timer.daemon = True
                try:
                    timer.start()
                except RuntimeError:  # Python is ending, or has all the threads that it may.
                    return
                _timer = timer
            # PyTorch leaks a little for each library, so this one is emptied and used again.
            self._is_registered = False
            self._library.m.reset()


def hold(kernels: Iterable[tuple[str, str, Callable[[Override], Call]]], *, may_rest: bool) -> None:
    """Register every override now. ``kernels`` are their arguments, if there are none yet."""
    global _may_rest
    with lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _may_rest = may_rest
        if not _overrides:
            _overrides.extend([Override(*arguments) for arguments in kernels])
        _wake()


def release() -> None:
    with lock:
        _stop_resting()
        while _overrides:
            _overrides.pop().destroy()
        for callers in _callers:
            callers.clear()


def _end_rest() -> None:
    with lock:
        # It may have been cancelled too late.
        if _timer is threading.current_thread():
            _wake()


def _wake() -> None:
    with lock:
        _cancel_timer()
        for override in _overrides:
            override.register()


def _cancel_timer() -> None:
    global _timer
    if _timer is not None:
        _timer.cancel()
    _timer = None


@atexit.register
def _stop_resting() -> None:
    """Python must not end while the timer's thread is inside PyTorch."""
    global _may_rest
    with lock:
        _may_rest = False
        _cancel_timer()


def _resume_in_child() -> None:
    """The timer stayed with the parent."""
    global _timer
    _timer = None
    lock.release()
    _wake()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=_resume_in_child
    )
