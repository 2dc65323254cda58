"""Launches that are made again and again: paced at first, and then replayed if they are short."""

from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from gausskit.device.contract import Device
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.report import Progress

# A recording can neither report progress nor be interrupted, so only short work is recorded.
_SURELY_SHORT_MULTIPLY_ADDS = 3e10
_LONGEST_RECORDING_SECONDS = 0.8
_LAUNCHES_AHEAD = 4


class Recording:
    """For work of that many multiply-adds, nearly all of them in ``products``."""

    def __init__(self, device: Device, products: Products, multiply_adds: float) -> None:
        self._device, self._products, self._total = device, products, multiply_adds
        self._is_short = False
        self._replay: Callable[[], None] | None = None

    def run(self, commands: Callable[[], None], progress: Progress | None) -> None:
        """The commands must be the same each time."""
        # A shape that comes only once is not worth recording.
        if self._is_short and self._replay is None:
            self._replay = self._device.record(commands)
        if self._replay is not None:
            self._replay()
            return
        self._products.on_launch = self._pacer(progress)
        started = perf_counter()
        try:
            commands()
        finally:
            self._products.on_launch = None
        self._is_short = (
            self._total < _SURELY_SHORT_MULTIPLY_ADDS
            or perf_counter() - started < _LONGEST_RECORDING_SECONDS
        )

    def _pacer(self, progress: Progress | None) -> Callable[[int], None]:
        """Keeps the host only a few launches ahead, so that it can report and be stopped."""
        device = self._device
        interval = self._products.longest // 32
        marks: deque[tuple[Any, int]] = deque()
        queued = marked = 0

        def count(multiply_adds: int) -> None:
            nonlocal queued, marked
            queued += multiply_adds
            if queued - marked < interval:
                return
            marked = queued
            marks.append((device.mark(), queued))
            if len(marks) > _LAUNCHES_AHEAD:
                event, done = marks.popleft()
                device.finish(event)
                if progress:
                    progress(min(done / self._total, 1.0))

        return count
