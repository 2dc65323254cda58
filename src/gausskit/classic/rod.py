"""The textbook heat rod: one launch and one read-back per step."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gausskit.classic import launching
from gausskit.device.contract import Device

_SOURCE = launching.KERNELS / "rod.cl"
_PHASES = ("build", "copy to device", "steps", "copy from device")
_STEPS_PER_REPORT = 64


@dataclass(frozen=True)
class RodRun:
    values: NDArray[np.float32]
    steps: int
    max_change: float
    converged: bool
    groups: int
    group_size: int
    seconds: dict[str, float]  # by phase

    @property
    def distance(self) -> float:
        """How far the values are from the steady state, the straight line between the ends."""
        line = np.linspace(float(self.values[0]), float(self.values[-1]), len(self.values))
        return float(np.abs(self.values - line).max())


def cold_rod(points: int) -> NDArray[np.float32]:
    """The classic start: zeros between ends of 1 and 10."""
    values = np.zeros(points + 2, np.float32)
    values[0], values[-1] = 1, 10
    return values


def diffuse(
    device: Device,
    initial: NDArray[np.float32],
    *,
    max_steps: int,
    threshold: float,
    work_items: int,
    group_factor: int,
    ratio: float = 0.5,
    progress: Callable[[float], None] | None = None,
) -> RodRun:
    """Step until the largest change is under `threshold`, or `max_steps` times."""
    points = len(initial) - 2
    marks = [time.perf_counter()]
    with device.session():
        largest_group = min(device.limits.max_group, device.limits.local_memory // 4)
        step_rod = device.kernel(_SOURCE, "step_rod", LARGEST_GROUP=largest_group)
        multiple = step_rod.preferred_multiple
        size = group_factor * multiple
        remedy = f"The size is GROUP_FACTOR times {multiple}."
        launching.check_group(device, step_rod, (size,), remedy, most=largest_group)
        groups, spare = divmod(work_items, size)
        if spare:
            raise ValueError(
                f"WORK_ITEMS ({work_items}) must be a multiple of the group size, {size} on "
                f"{device}. {remedy} Try {(groups + 1) * size} work-items."
            )
        marks.append(time.perf_counter())

        now, following = device.to_device(initial), device.to_device(initial)
        changes = device.empty((groups,), np.float32)
        on_host = np.empty(groups, np.float32)
        marks.append(time.perf_counter())

        arguments = changes, points, launching.groups_for(points, work_items), np.float32(ratio)
        steps, change = 0, np.inf
        while steps < max_steps and not change < threshold:
            step_rod((groups,), following, now, *arguments, group=(size,))
            device.download(on_host, changes)
            now, following = following, now
            steps, change = steps + 1, float(on_host.max())
            if progress and steps % _STEPS_PER_REPORT == 0:
                progress(steps / max_steps)
        marks.append(time.perf_counter())

        values = device.to_host(now)
        marks.append(time.perf_counter())
    seconds = {
        phase: end - start for phase, (start, end) in zip(_PHASES, pairwise(marks), strict=True)
    }
    return RodRun(values, steps, change, change < threshold, groups, size, seconds)
