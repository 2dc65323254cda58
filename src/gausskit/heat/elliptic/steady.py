"""A steady solve: where it runs, and in what type."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gausskit.device import auto
from gausskit.device.contract import Device
from gausskit.heat.arguments import Arguments
from gausskit.heat.elliptic.aggregates import host_aggregates
from gausskit.heat.elliptic.device_aggregates import device_aggregates
from gausskit.heat.elliptic.device_islands import pin_device_islands
from gausskit.heat.elliptic.islands import pin_islands
from gausskit.heat.elliptic.refinement import Goal, Refinement, System
from gausskit.heat.flows import Keeper, Readings
from gausskit.heat.problem.conditions import check_above_absolute_zero
from gausskit.heat.problem.device_network import DeviceDiscretisation
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import (
    DeviceArray,
    Field,
    as_type,
    copied,
    extremes,
    on_device,
    take,
)
from gausskit.heat.problem.statement import Problem, check_values
from gausskit.heat.problem.surfaces import Surface, find_surfaces
from gausskit.heat.results import SteadyState
from gausskit.host_memory import require_host_memory

# How many arrays of the grid's size a solve holds, beside its links and coefficients.
_FIELDS = 12
# Along a longer axis the curvature of a smooth field is lost in the rounding of float32.
_LONGEST_IN_FLOAT32 = 1 << 16
_HOST_SECONDS_PER_CELL = 2e-6
_DEVICE_SECONDS = 0.04
_LEAST_FIRST_KELVIN = 300.0
_MOST_NEWTON_ROUNDS = 100


def solve_steady(
    given: Arguments,
    tol: float | None,
    max_iterations: int,
    progress: Callable[[float], None] | None,
    *,
    strict: bool = True,
    films: Sequence[Surface] = (),
) -> SteadyState:
    """Unless `strict`, an island's net source is dropped, and is no error.

    `films` are linear surfaces beside the problem's own, and are left out of the result's flows.
    """
    for what, _ in given.problem.terms:
        raise ValueError(f"{what} varies in time, so there is no steady state; use evolve (--time)")
    problem, device = given.problem, _resolve_device(given)
    goal = Goal(problem.dtype, tol, max_iterations, progress, strict)
    dtype = problem.dtype
    if max(problem.shape) > _LONGEST_IN_FLOAT32 and (device is None or device.info.float64):
        dtype = np.dtype(np.float64)
    # A cell's link to itself carries nothing, and would only damp the iteration.
    faces = tuple(
        ("insulated",) * 2 if count == 1 and "periodic" in pair else pair
        for count, pair in zip(problem.shape, problem.faces, strict=True)
    )
    field_bytes = math.prod(problem.shape) * dtype.itemsize
    # A graded grid has more levels, and larger ones.
    levels = 4 if any(axis.is_graded for axis in problem.axes) else 2
    nbytes = (levels * (problem.ndim + 2) + _FIELDS + len(problem.per_cell())) * field_bytes
    what = f"the steady state of a {dtype} grid of shape {problem.shape}"
    problem = problem.mapped(partial(as_type, dtype=dtype), dtype=dtype, faces=faces)
    # Overflow is reported from the values.
    with np.errstate(over="ignore", invalid="ignore"):
        if device is None:
            require_host_memory(nbytes, what, "Use float32, or a coarser grid.")
            field, figures = _solve(problem, np.array(given.u, dtype, order="C"), goal, films)
            u = given.export(as_type(field, goal.dtype))
        else:
            with device.session(given.queue):
                device.require(nbytes, what, largest=(problem.ndim + 1) * field_bytes)
                start: Field = DeviceArray(device, on_device(given.u, device, dtype), given.queue)
                if isinstance(given.u, DeviceArray):
                    start = copied(start)
                field, figures = _solve(problem, start, goal, films)
                u = given.export(as_type(field, goal.dtype), own_memory=True)
    rest = SteadyState(u=u, device=device.info.id if device else "host", **figures)
    if not rest.converged:
        cause = f"when {goal.dtype} ran out of precision. "
        cause += "Use float64, or a larger tol" if goal.dtype.itemsize == 4 else "Raise tol"
        if rest.iterations >= max_iterations:
            cause = f"after {rest.iterations} iterations. Raise max_iterations or tol"
        message = f"the field was still about {rest.distance:.3g} from its steady state {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    if progress is not None:
        progress(1.0)
    keeper = Keeper(problem, copy=True)
    kept = replace(given.problem, capacity=1.0).mapped(keeper.keep)
    return rest._with(Readings(kept, partial(keeper.field, u)))


def _solve(
    problem: Problem, u: Field, goal: Goal, films: Sequence[Surface]
) -> tuple[Field, dict[str, Any]]:
    """By Newton's method, which takes one round unless a surface radiates."""
    check_values("u", *extremes(u), problem.dtype)
    radiating = find_surfaces(problem, u, radiating=True)
    # In kelvin. The tangent at a cold first guess would be flat, and lead far astray.
    warm = max([_LEAST_FIRST_KELVIN, *problem.ambients()])
    points = [
        np.maximum(s.radiating_at(take(u, s.cells)) + s.condition.offset, warm) for s in radiating
    ]
    done = 0
    for _ in range(_MOST_NEWTON_ROUNDS):
        tangents = [
            s.linearised(p - s.condition.offset) for s, p in zip(radiating, points, strict=True)
        ]
        left = replace(goal, max_iterations=goal.max_iterations - done)
        linear = Discretisation(problem, [*tangents, *films], u)
        u, figures, tolerance = _solve_linear(linear, u, left)
        done = figures["iterations"] = done + figures["iterations"]
        error = 0.0
        for number, (s, before) in enumerate(zip(tangents, points, strict=True)):
            reached, offset = s.linear_balance(take(u, s.cells))[1], s.condition.offset
            # Each round lies above the solution.
            check_above_absolute_zero(f"the temperature on {s.name}", reached + tolerance, offset)
            error = max(error, (1.5 * (reached + offset - before) ** 2 / before).max(initial=0))
            points[number] = np.clip(reached + offset, before / 4, 2 * before)
        if error <= tolerance / 4 or done >= goal.max_iterations:
            break
        goal = replace(goal, progress=None)
    figures["distance"] = max(figures["distance"], float(error))
    return u, figures | {"converged": figures["converged"] and bool(error <= tolerance)}


def _solve_linear(
    discretisation: Discretisation, u: Field, goal: Goal
) -> tuple[Field, dict[str, Any], float]:
    """The field, the figures of a `SteadyState`, and the tolerance."""
    if isinstance(u, np.ndarray):
        pin = partial(pin_islands, discretisation)
        system = System(*discretisation.network(), pin, host_aggregates)
        on_host = Refinement(discretisation, system, u, goal)
        figures = on_host.run()
        return on_host.u, figures, on_host.tolerance()
    there = DeviceDiscretisation(discretisation, u.device)
    on_device = System(*there.network(), partial(pin_device_islands, there), device_aggregates)
    solver = Refinement(discretisation, on_device, u.array, goal)
    figures = solver.run()
    return replace(u, array=solver.u), figures, solver.tolerance()


def _resolve_device(given: Arguments) -> Device | None:
    if given.place != "auto":
        return given.place if isinstance(given.place, Device) else None
    problem = given.problem
    on_host = math.prod(problem.shape) * _HOST_SECONDS_PER_CELL
    return auto.choose(
        on_host,
        lambda device: _DEVICE_SECONDS + on_host / (30 if device.info.is_gpu else 3),
        float64=problem.dtype.itemsize == 8,
        kernels=("steady", problem.ndim, problem.dtype),
    )
