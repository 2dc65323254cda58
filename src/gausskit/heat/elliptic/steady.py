"""A steady solve: where it runs, and in what type."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from gausskit.device import auto
from gausskit.device.contract import Device
from gausskit.device.copying import copy
from gausskit.heat.arguments import Arguments
from gausskit.heat.elliptic.refinement import Goal, Refinement
from gausskit.heat.problem.device_network import DeviceDiscretisation
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import DeviceArray, Field, as_type, extremes, on_device
from gausskit.heat.problem.statement import Problem, check_values
from gausskit.heat.results import SteadyState
from gausskit.host_memory import require_host_memory

# How many arrays of the grid's size a solve holds, beside its links and coefficients.
_FIELDS = 16
# Along a longer axis the curvature of a smooth field is lost in the rounding of float32.
_LONGEST_IN_FLOAT32 = 1 << 16
_HOST_SECONDS_PER_CELL = 2e-6
_DEVICE_SECONDS = 0.04


def solve_steady(
    given: Arguments,
    tol: float | None,
    max_iterations: int,
    progress: Callable[[float], None] | None,
) -> SteadyState:
    problem, device = given.problem, _resolve_device(given)
    goal = Goal(problem.dtype, tol, max_iterations, progress, bool(device and device.info.is_gpu))
    dtype = problem.dtype
    if max(problem.shape) > _LONGEST_IN_FLOAT32 and (device is None or device.info.float64):
        dtype = np.dtype(np.float64)
    # A cell's link to itself carries nothing, and would only damp the iteration.
    faces = tuple(
        ("insulated",) * 2 if count == 1 and "periodic" in pair else pair
        for count, pair in zip(problem.shape, problem.faces, strict=True)
    )
    field_bytes = math.prod(problem.shape) * dtype.itemsize
    nbytes = (2 * problem.ndim + _FIELDS + len(problem.per_cell())) * field_bytes
    what = f"the steady state of a {dtype} grid of shape {problem.shape}"
    problem = problem.mapped(partial(as_type, dtype=dtype), dtype=dtype, faces=faces)
    # Overflow is reported from the values.
    with np.errstate(over="ignore", invalid="ignore"):
        if device is None:
            require_host_memory(nbytes, what, "Use float32, or a coarser grid.")
            start = np.array(given.u, dtype, order="C")
            discretisation = _discretise(problem, start)
            solver = Refinement(discretisation, *discretisation.network(), start, goal)
            outcome, u = solver.run(), given.export(solver.u.astype(goal.dtype, copy=False))
        else:
            with device.session(given.queue):
                device.require(nbytes, what, largest=(problem.ndim + 1) * field_bytes)
                first = on_device(given.u, device, dtype)
                discretisation = _discretise(problem, DeviceArray(device, first, given.queue))
                network = DeviceDiscretisation(discretisation, device).network()
                on_card = Refinement(discretisation, *network, first, goal)
                outcome, out = on_card.run(), given.home.empty(device, problem.shape, goal.dtype)
                copy(device, out, on_card.u)
                u = given.home.give(device, out)
    rest = SteadyState(u=u, device=device.info.id if device else "host", **outcome)
    if not rest.converged:
        cause = f"when {goal.dtype} ran out of precision. "
        cause += "Use float64, or a larger tol" if goal.dtype.itemsize == 4 else "Raise tol"
        if rest.iterations >= max_iterations:
            cause = f"after {rest.iterations} iterations. Raise max_iterations or tol"
        message = f"the field was still about {rest.distance:.3g} from its steady state {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    if progress is not None:
        progress(1.0)
    return rest


def _discretise(problem: Problem, u: Field) -> Discretisation:
    check_values("u", *extremes(u), problem.dtype)
    return Discretisation(problem, u)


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
