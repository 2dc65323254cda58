"""Repeat a measurement for a while, and take the median."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

from gausskit.device.contract import Device

_MOST_REPEATS = 101
_FEWEST_REPEATS = 3
_ROUNDS_ON_A_GPU = 8


def wall_time(call: Callable[[], Any], budget: float, *, warm_ups: int = 1) -> tuple[float, Any]:
    """The median seconds of `call`, which must wait for its work, and its last result.

    It repeats for `budget` seconds, and three times unless one call takes ten times as long.
    """
    for _ in range(warm_ups):
        call()
    result = None
    samples: list[float] = []
    while _too_few(samples, budget):
        # Otherwise a pool would have to grow by a second result, inside the timed call.
        del result
        start = time.perf_counter()
        result = call()
        samples.append(time.perf_counter() - start)
    return median(samples), result


def device_time(device: Device, commands: Callable[[], None], budget: float) -> float:
    """The median seconds of `commands` by device events, after a warm-up.

    A sample is several rounds in a row, which hides the delay before a launch starts.
    """
    commands()
    rounds = _ROUNDS_ON_A_GPU if device.info.is_gpu else 1
    samples: list[float] = []
    while _too_few(samples, budget):
        with device.stopwatch() as watch:
            for _ in range(rounds):
                commands()
        samples.append(watch.seconds)
    return median(samples) / rounds


def _too_few(samples: list[float], budget: float) -> bool:
    if len(samples) < _FEWEST_REPEATS:
        return not samples or samples[0] < 10 * budget
    return sum(samples) < budget and len(samples) < _MOST_REPEATS
