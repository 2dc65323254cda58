"""Choosing where a problem is stepped."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gausskit.device import auto
from gausskit.device.contract import Device
from gausskit.heat.arguments import Arguments
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.fused import FusedStepper
from gausskit.heat.transient.host import HostStepper, stable_dt
from gausskit.heat.transient.leaps.leapers import is_modal
from gausskit.heat.transient.schedule import Schedule
from gausskit.heat.transient.scheme import Scheme
from gausskit.heat.transient.stepper import Stepper
from gausskit.heat.transient.stored import StoredStepper
from gausskit.heat.transient.tilings import choose_tiling

# What a step takes on the host, per axis.
_HOST_SECONDS_PER_STEP = 12e-6
_HOST_SECONDS_PER_CELL = 1.5e-9
# What a device takes: for a call, for a cell's trip there and back, and of the host's time.
_DEVICE_SECONDS = 2e-3
_TRANSFER_SECONDS_PER_CELL = 4e-9
_DEVICE_SHARE = 0.1


def make_stepper(problem: Problem, device: Device | None, queue: Any = None) -> Stepper:
    """A stepper on `device`, or on the host for None."""
    if device is None:
        return HostStepper(problem)
    return (FusedStepper if problem.is_regular else StoredStepper)(problem, device, queue)


def fusion_depth(problem: Problem, device: Device | None) -> int:
    """The depth of a stepper for a grid like this one, with any number of rows. Never more."""
    if device is None or not problem.is_regular:
        return 1
    return choose_tiling(device, Scheme(problem), any_size=True).depth


def resolve_device(given: Arguments, schedule: Schedule) -> Device | None:
    """None is the host."""
    if given.place != "auto":
        return given.place if isinstance(given.place, Device) else None
    if schedule.accuracy is not None and is_modal(given.problem):
        return None
    problem, on_host = given.problem, host_seconds(given.problem, schedule)
    overhead = _DEVICE_SECONDS + math.prod(problem.shape) * _TRANSFER_SECONDS_PER_CELL
    kind = Scheme(problem).defines().values() if problem.is_regular else [problem.ndim]
    return auto.choose(
        on_host,
        lambda _: overhead + _DEVICE_SHARE * on_host,
        float64=problem.dtype.itemsize == 8,
        kernels=("evolve", schedule.accuracy is None, problem.dtype, *kind),
    )


def host_seconds(problem: Problem, schedule: Schedule) -> float:
    """Roughly how long the run would take on the host, where its arrays are."""
    cells = math.prod(problem.shape)
    step = problem.ndim * (_HOST_SECONDS_PER_STEP + cells * _HOST_SECONDS_PER_CELL)
    # Heat takes about n² steps to cross n cells. On a large grid, a better guess would be dear.
    steps: float = max(problem.shape) ** 2 if schedule.steps is None else schedule.steps
    if schedule.time is not None and (schedule.dt or step < auto.TINY_SECONDS):
        dt = schedule.dt or stable_dt(Discretisation.for_steps(problem, np.zeros(problem.shape)))
        steps = min(schedule.time / dt if dt else math.inf, 2**53)
    if schedule.accuracy is not None:
        corners = sum(len(getattr(term.signal, "times", range(16))) for _, term in problem.terms)
        steps = 10 * math.sqrt(steps * (1 + corners + len(schedule.times or ())))
    return steps * step
