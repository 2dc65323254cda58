"""Choosing where a problem is stepped."""

from __future__ import annotations

import math
from typing import Any

from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.device_stepper import DeviceStepper
from gausskit.heat.transient.host import HostStepper, stable_dt
from gausskit.heat.transient.layout import grid_defines
from gausskit.heat.transient.schedule import Schedule
from gausskit.heat.transient.scheme import make_scheme
from gausskit.heat.transient.stepper import Stepper
from gausskit.heat.transient.tilings import tiled_plan

# What a step takes on the host, per axis.
_HOST_SECONDS_PER_STEP = 12e-6
_HOST_SECONDS_PER_CELL = 1.5e-9
# What a device costs before its first step: with a driver to start, and without.
_COLD_START_SECONDS = 1.0
_WARM_START_SECONDS = 0.05


def make_stepper(problem: Problem, device: Device | None, queue: Any = None) -> Stepper:
    """A stepper on `device`, or on the host for None."""
    return HostStepper(problem) if device is None else DeviceStepper(problem, device, queue)


def fusion_depth(problem: Problem, device: Device | None) -> int:
    """The depth of a stepper for a grid like this one, with any number of rows. Never more."""
    if device is None:
        return HostStepper.depth
    return tiled_plan(device, problem, grid_defines(problem, make_scheme(problem))).depth


def resolve_device(place: str | Device, problem: Problem, schedule: Schedule) -> Device | None:
    """The device for what `Home.choose` returned; None is the host."""
    if isinstance(place, Device):
        return place
    if place == "host" or host_is_quicker(problem, schedule):
        return None
    return selection.best_device(float64=problem.dtype.itemsize == 8)


def host_is_quicker(problem: Problem, schedule: Schedule) -> bool:
    start = _WARM_START_SECONDS if selection.driver_started() else _COLD_START_SECONDS
    cells = math.prod(problem.shape)
    affordable = start / problem.ndim / (_HOST_SECONDS_PER_STEP + cells * _HOST_SECONDS_PER_CELL)
    if schedule.time is not None:
        return affordable > 1 and schedule.time <= affordable * (schedule.dt or stable_dt(problem))
    # Heat takes about n² steps to cross n cells.
    steps = max(problem.shape) ** 2 if schedule.steps is None else schedule.steps
    return steps <= affordable
