"""The verdict on systems that were solved with factors: their matrices', and what b and x show.

``x`` is a packed stack, which gets NaN where there is no answer. ``status`` and ``rcond`` are the
matrices', with an entry for each system. With ``is_warned``, poor conditioning is old news.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.info import Limits
from gausskit.linalg.blas.launching import groups_for, power_of_two_within, repeatable
from gausskit.linalg.report import Report
from gausskit.linalg.results import Status, has_answer

_SOURCE = Path(__file__).with_name("kernels") / "judge.cl"
_INSPECT, _CONCLUDE = 1, 2
_MOST_FOR_ONE_ITEM = 32
_MOST_FOR_ONE_TEAM = 1 << 15
_MOST_TEAMS = 256
# A group gets through this many entries sooner than a second launch is made.
_MOST_FOR_ONE_GROUP = 1 << 14
# Groups are large where they are few, and have this many entries.
_LEAST_FOR_LARGE_GROUP = 1 << 11
_LARGE_GROUPS_PER_UNIT = 4
_COLUMNS = 32


def on_host(
    x: NDArray[Any],
    b: NDArray[Any],
    status: NDArray[Any],
    rcond: NDArray[Any],
    report: Report,
    *,
    is_warned: bool = False,
) -> None:
    verdict, estimate = report.status.reshape(-1), report.rcond.reshape(-1)
    verdict[:], estimate[:] = status, rcond
    if is_warned:
        verdict[verdict == Status.ILL_CONDITIONED] = Status.OK
    if not x.size:
        return
    tiny = np.finfo(x.dtype).tiny
    with np.errstate(over="ignore"):
        sides, answers = np.abs(b), np.abs(x)
    # NumPy is slow along short axes, so they are left alone while every entry is in range.
    if not (sides.min() >= tiny and answers.min() >= tiny and answers.max() < np.inf):
        sides, answers = sides.max(axis=1), answers.max(axis=1)
        underflowed = ((sides > 0) & (np.minimum(sides, answers) < tiny)).any(axis=1)
        lost = (underflowed | ~np.isfinite(x).all(axis=(1, 2))) & (verdict < Status.SINGULAR)
        verdict[lost], estimate[lost] = Status.ILL_CONDITIONED, 0
        spoilt = ~np.isfinite(b).all(axis=(1, 2))
        verdict[spoilt], estimate[spoilt] = Status.NOT_FINITE, np.nan
    if verdict.any():
        x[~has_answer(verdict)] = np.nan


def on_device(
    device: Device,
    x: Array,
    b: Array,
    status: Array,
    rcond: Array,
    report: Report,
    *,
    is_warned: bool = False,
) -> Callable[..., None]:
    """Returns the launch, which takes other arrays of this layout, and a report's three."""
    layout = b.dtype, b.shape, b.strides, status.strides[0], report.first, report.wants, is_warned
    launch = device.cached((_prepare, layout), partial(_prepare, device, *layout))
    launch(x, b, status, rcond, *report[:3])
    return launch


def _deal(limits: Limits, count: int, n: int, k: int) -> tuple[int, int, int, int]:
    """The sizes of a group and a team, the teams of a system, and their columns at a time."""
    group = power_of_two_within(min(128, limits.max_group))
    if limits.cpu_kernels or n * k <= _MOST_FOR_ONE_ITEM:
        return group, 1, max(min(n * k // _MOST_FOR_ONE_TEAM, k, _MOST_TEAMS), 1), 1
    across = min(k, _COLUMNS, group)
    teams = min(groups_for(k, across), _MOST_TEAMS) if n * k > _MOST_FOR_ONE_GROUP else 1
    is_few = count * teams <= _LARGE_GROUPS_PER_UNIT * limits.compute_units
    if is_few and n * k >= _LEAST_FOR_LARGE_GROUP:
        group = power_of_two_within(min(1024 if limits.shuffles else 256, limits.max_group))
        across = min(k, group) if teams == 1 else across
    return group, group, teams, across


def _prepare(
    device: Device,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    verdict_step: int,
    first: int,
    wants: int,
    is_warned: bool,
) -> Callable[..., None]:
    count, n, k = shape
    group, team, teams, across = _deal(device.limits, count, n, k)
    kernel = device.kernel(_SOURCE, "judge", dtype=dtype, group=group, TEAM=team)
    sizes = first, wants, *strides, verdict_step, int(is_warned), count, n, k, across
    launches = [
        repeatable(kernel, (groups_for(count * team, group), teams), *sizes, phases)
        for phases in ([_INSPECT | _CONCLUDE] if teams == 1 else [_INSPECT, _CONCLUDE])
    ]

    def launch(*arrays: Array) -> None:
        found = arrays[0] if teams == 1 else device.empty((count, teams), np.uint32)
        for phase in launches:
            phase(found, *arrays)

    return launch
