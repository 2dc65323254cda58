"""Launches that are made again and again: paced at first, and then replayed if they are short."""

from collections import Counter, deque
from collections.abc import Callable, Hashable
from functools import partial
from time import perf_counter
from typing import Any

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.report import Progress

# A recording can neither report progress nor be interrupted, so only short work is recorded.
_SURELY_SHORT_MULTIPLY_ADDS = 3e10
_LONGEST_RECORDING_SECONDS = 0.8
_LAUNCHES_AHEAD = 4
_MOST_PLACES_RECORDED, _MOST_PLACES_COUNTED = 8, 64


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


class PlacedRecordings:
    """Of launches that see the caller's arrays, one for each place where those keep turning up.

    Only for CUDA, whose launches hold bare addresses and keep no memory alive. Each recording takes
    one more visit to earn than the last, so a caller whose arrays wander pays for few.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._made = device, 0
        self._replays: dict[Hashable, Callable[[], None]] = {}
        self._visits: Counter[Hashable] = Counter()

    def run(
        self, commands: Callable[..., None], unrecorded: Callable[..., None], *arrays: Array | None
    ) -> None:
        """Both calls do the same with the arrays. ``unrecorded`` has run before any recording."""
        place = tuple([x and (x.buffer.ptr, x.offset, x.strides) for x in arrays])
        replay = self._replays.get(place)
        if replay is None and self._visits[place] > self._made:
            if len(self._replays) == _MOST_PLACES_RECORDED:
                del self._replays[next(iter(self._replays))]
            replay = self._replays[place] = self._device.record(partial(commands, *arrays))
            self._made += 1
        if replay is not None:
            replay()
            return
        unrecorded(*arrays)
        if len(self._visits) == _MOST_PLACES_COUNTED:
            self._visits.clear()
        self._visits[place] += 1
