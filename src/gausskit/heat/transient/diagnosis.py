"""Telling the user when a finished run is not what it seems."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gausskit.heat.problem.conditions import Convective, Flux
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.stepper import Survey

# An error matters from this share of the range of temperatures on.
_NOTABLE = 0.01


def resolution(survey: Survey, dtype: np.dtype[Any]) -> float:
    """The gap between neighbouring numbers at the field's largest magnitude."""
    return float(np.spacing(dtype.type(max(-survey.lowest, survey.highest))))


def at_rounding_level(survey: Survey, dtype: np.dtype[Any]) -> bool:
    """Whether rounding, rather than conduction, decides what the last step changed."""
    return survey.change <= 2 * resolution(survey, dtype)


def temperature_range(problem: Problem, *surveys: Survey) -> float:
    """The span of all temperatures in the run, those of surrounding fluids included."""
    values = [value for survey in surveys for value in (survey.lowest, survey.highest)]
    faces = (face for pair in problem.faces for face in pair)
    values += [face.ambient for face in faces if isinstance(face, Convective) and face.h]
    return max(values) - min(values)


def _is_heated(problem: Problem) -> bool:
    fluxes = (face.inflow for pair in problem.faces for face in pair if isinstance(face, Flux))
    return not isinstance(problem.source, float) or problem.source != 0 or any(fluxes)


def stall_warning(
    problem: Problem, last: Survey, span: float, steps: int, diffusion_steps: float
) -> str | None:
    """Say so if rounding may have swallowed a notable part of the change.

    A step can lose half a unit in the last place. Such losses add up for as long as heat takes to
    cross the grid, which is about `diffusion_steps`.
    """
    if not at_rounding_level(last, problem.dtype) or not (span or _is_heated(problem)):
        return None
    gap = resolution(last, problem.dtype)
    loss = min(steps, diffusion_steps) * gap / 2
    if loss <= _NOTABLE * span:
        return None
    remedy = "Use float64, or subtract" if problem.dtype == np.float32 else "Subtract"
    return (
        f"{problem.dtype} ran out of precision: the last step changed no cell by more than "
        f"{last.change:.3g}, where numbers lie {gap:.3g} apart, so the field may have stalled, "
        f"by up to {loss:.3g}. {remedy} a reference temperature from the field"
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
