"""Ctrl-C and SIGTERM, held back until the state is safe."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

# Launchers pass on a Ctrl-C that the terminal has delivered already. That is not a second one.
_ECHO_SECONDS = 0.25


class HeldSignals:
    """Note a signal in `pending`, and act on it at `deliver` or at the end of the block.

    A second Ctrl-C acts at once. Python handles signals in the main thread only, so in any other
    nothing is held.
    """

    def __init__(self) -> None:
        self.pending = 0
        self._noted_at = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._hold()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._release()
        # An exception that is already ending the run says more than a KeyboardInterrupt would.
        if self.pending and (kind is None or self.pending != signal.SIGINT):
            signal.raise_signal(self.pending)

    def deliver(self, number: int) -> None:
        """Give signal `number` to the program's own handler; if that returns, go on holding."""
        self._release()
        self.pending = 0
        signal.raise_signal(number)
        self._hold()

    def _hold(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)

    def _release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self.pending:
            self.pending, self._noted_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._noted_at > _ECHO_SECONDS:
            self.deliver(number)
