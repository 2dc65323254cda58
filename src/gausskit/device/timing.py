"""Where a call's time went, by device events."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Timing:
    """Seconds on the device. Compiling is not counted, and the host's own routines leave zeros."""

    upload: float = 0.0
    kernel: float = 0.0
    download: float = 0.0


@dataclass
class Stopwatch:
    seconds: float = 0.0


current: ContextVar[Timing | None] = ContextVar("timing", default=None)


@contextmanager
def record() -> Iterator[Timing]:
    """Add up what this thread's calls spend on any device. Transfers then wait for each other."""
    timing = Timing()
    token = current.set(timing)
    try:
        yield timing
    finally:
        current.reset(token)
