"""Telling the user when a finished run is not what it seems."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gausskit.heat.elliptic.coarse import distance_from_steady, drift
from gausskit.heat.problem.blocks import History
from gausskit.heat.problem.fields import on_host
from gausskit.heat.transient.stepper import Stepper, Survey

# An error matters from this share of the change, or of the range of temperatures, on.
_NOTABLE = 0.01
# In shares of that range: rounding is looked into if it could have added up to the first, and is
# never worth a warning under the second.
_WORTH_A_LOOK = 1e-4
_NEGLIGIBLE = 2e-5
# One unheated material that ends near zero has no level to drift from.
_WORTH_A_LOOK_NEAR_ZERO = 1e-3
# Up to this many cells, a glance on the host costs less than the look.
GLANCED_AT = 1 << 16


def resolution(survey: Survey, dtype: np.dtype[Any]) -> float:
    """The gap between neighbouring numbers at the field's largest magnitude."""
    return float(np.spacing(dtype.type(max(-survey.lowest, survey.highest))))


def at_rounding_level(survey: Survey, dtype: np.dtype[Any]) -> bool:
    """Whether rounding, rather than conduction, decides what the last step changed."""
    return survey.change <= 2 * resolution(survey, dtype)


def distance(stepper: Stepper, span: float) -> float:
    """How far the field is from steady, given the range of its temperatures."""
    blocks, eps = stepper.blocks(None), float(np.finfo(stepper.problem.dtype).eps)
    of_cells = blocks.inflow.shape == stepper.whole_shape
    return distance_from_steady(blocks, span, eps, of_cells=of_cells)


def rounding_warning(stepper: Stepper, history: History, last: Survey, span: float) -> str | None:
    """Say so if rounding has spoilt the change of any region. The run must have ended.

    A step can lose half a unit in the last place. Where the increments are small and steady it
    loses the same again and again, which acts as a source of heat.
    """
    dtype, cells = stepper.problem.dtype, math.prod(stepper.whole_shape)
    gap = resolution(last, dtype)
    problem, worth = stepper.problem, _WORTH_A_LOOK
    is_uniform = problem.is_regular and not problem.per_cell()
    if is_uniform and not problem.source and max(-last.lowest, last.highest) < 0.6 * span:
        worth = _WORTH_A_LOOK_NEAR_ZERO
    if history.steps * gap / 2 <= max(worth * span, 16 * gap):
        return None
    if cells <= GLANCED_AT and is_uniform:
        # In one material a slow region is a wide one.
        u = stepper.read()
        at_risk = history.steps / _NOTABLE * float(np.finfo(dtype).eps) / 2 * np.abs(u)
        slow = np.count_nonzero(np.abs(u - on_host(history.start)) < at_risk)
        if not stepper.combine(np.array([float(slow > u.size / 12)]))[0]:
            return None
    errors, changes = drift(stepper.blocks(history), history.steps * history.dt)
    # The roughness of a rounded field shows in the sums, the more the wider a block is.
    floor = max(_NEGLIGIBLE * span, gap * max(4, *np.divide(stepper.whole_shape, errors.shape)))
    errors[errors <= np.maximum(_NOTABLE * changes, floor)] = 0
    if not errors.any():
        return None
    remedy = "Use float64, or subtract" if dtype == np.float32 else "Subtract"
    return (
        f"{dtype} ran out of precision: numbers lie {gap:.3g} apart, so the rounding of "
        f"{history.steps} steps has left a part about {errors.max():.2g} off, where it changed "
        f"by {changes.flat[errors.argmax()]:.3g}. {remedy} a reference temperature from the field"
    )


def distance_warning(distance: float, span: float, tol: float) -> str | None:
    """Say so if a run that met `tol` is still far from steady."""
    if math.isinf(distance):
        return (
            f"the change per step is under tol = {tol:g}, but no steady state exists: the heat "
            "that enters does not balance the heat that leaves"
        )
    if distance <= max(_NOTABLE * span, tol):
        return None
    return (
        f"the change per step is under tol = {tol:g}, but the field is still about {distance:.3g} "
        "from its steady state. For that use gausskit.heat.steady (--steady), or a smaller tol"
    )
