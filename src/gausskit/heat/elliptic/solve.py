"""`steady`: the temperatures at which every cell's heat balances."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.device.copying import copy, packed
from gausskit.heat.arguments import Arguments, read_arguments
from gausskit.heat.elliptic.refinement import Goal, Outcome, refine
from gausskit.heat.problem.conditions import Boundary
from gausskit.heat.problem.device_discretisation import DeviceBalance
from gausskit.heat.problem.discretisation import HostBalance
from gausskit.heat.problem.statement import DeviceArray, Field, Problem, positive_number
from gausskit.heat.transient.schedule import whole_number
from gausskit.host_memory import require_host_memory

# How many arrays of the grid's size a solve holds, beside its links and coefficients.
_FIELDS = 14
# Along a longer axis the curvature of a smooth field is lost in the rounding of float32.
_LONGEST_IN_FLOAT32 = 1 << 16
# Cells from which a device repays starting its driver, and repays a call once it has started.
_DEVICE_FROM = {False: 1_000_000, True: 50_000}


@dataclass(frozen=True, kw_only=True, eq=False)
class SteadyState:
    """The result of `steady`.

    Attributes
    ----------
    u : array
        The steady field: the kind of array that went in, on the same device.
    converged : bool
        Whether `distance` is within the tolerance.
    distance : float
        An estimate of the largest error of any cell, in the units of `u`.
    residual : float
        The largest ``|div(conductivity * grad u) + source|`` of any cell, in the units of `source`.
    iterations : int
        The number of conjugate-gradient iterations.
    device : str
        Where it was computed.
    """

    u: Any = field(repr=False)
    converged: bool
    distance: float
    residual: float
    iterations: int
    device: str


def steady(
    u: Any,
    *,
    dx: float | Sequence[float] = 1.0,
    conductivity: Any = 1.0,
    capacity: Any = 1.0,
    source: Any = 0.0,
    boundary: Boundary = "fixed",
    tol: float | None = None,
    max_iterations: int = 5000,
    progress: Callable[[float], None] | None = None,
    device: selection.DeviceChoice = None,
) -> SteadyState:
    """Solve ``div(conductivity * grad u) + source = 0``: the state that `evolve` tends to.

    Parameters
    ----------
    u : array of 1 to 3 dimensions
        The temperatures of the fixed faces, and elsewhere a first guess; never changed.
    dx, conductivity, source, boundary, device
        As for `evolve`.
    capacity : float, or an array of the shape of `u`
        It matters only where no heat can reach a fixed or convective face. Such a region keeps the
        heat that it has in `u`.
    tol : float, optional
        The error allowed in any cell, in the units of `u`. By default 1e-9 of the range of
        temperatures in float64 and 1e-5 in float32, or a few roundings of the largest.
    max_iterations : int
        Give up after this many.
    progress : callable, optional
        Called with the fraction done.

    Returns
    -------
    SteadyState
        The field `u`, with `converged`, `distance`, `residual` and `iterations`.

    Raises
    ------
    numpy.linalg.LinAlgError
        If no steady state exists, because a region gains or loses heat and has no outlet.
    ValueError, gausskit.DeviceError, MemoryError
        As for `evolve`.

    Warns
    -----
    RuntimeWarning
        If it did not converge.

    Examples
    --------
    >>> steady([0.0, 0, 8, 0], boundary="insulated").u
    array([2., 2., 2., 2.])
    """
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function, not {type(progress).__name__}")
    given = read_arguments(
        u,
        dx=dx,
        conductivity=conductivity,
        capacity=capacity,
        source=source,
        boundary=boundary,
        device=device,
    )
    goal = Goal(
        given.problem.dtype,
        None if tol is None else positive_number("tol", tol),
        whole_number("max_iterations", max_iterations, least=1),
        progress,
    )
    place = _resolve_device(given)
    if max(given.problem.shape) > _LONGEST_IN_FLOAT32 and (place is None or place.info.float64):
        given = replace(given, problem=_in_float64(given.problem))
    result, outcome = _on_host(given, goal) if place is None else _on_device(given, goal, place)
    if not outcome.converged:
        warnings.warn(_failure(outcome, goal), RuntimeWarning, stacklevel=2)
    if progress is not None:
        progress(1.0)
    return SteadyState(
        u=given.export(result),
        device="host" if place is None else place.info.id,
        **outcome._asdict(),
    )


def _resolve_device(given: Arguments) -> Device | None:
    if isinstance(given.place, Device):
        return given.place
    problem = given.problem
    if given.place == "host" or math.prod(problem.shape) < _DEVICE_FROM[selection.driver_started()]:
        return None
    return selection.best_device(float64=problem.dtype.itemsize == 8)


def _in_float64(problem: Problem) -> Problem:
    arrays = problem.per_cell().items()
    wide: dict[str, Any] = {
        n: np.asarray(a, np.float64) for n, a in arrays if isinstance(a, np.ndarray)
    }
    return replace(problem, dtype=np.dtype(np.float64), **wide)


def _memory(problem: Problem) -> tuple[int, str, int]:
    """The bytes needed, what for, and the bytes of the largest array."""
    links = problem.ndim * math.prod(count + 1 for count in problem.shape) * problem.dtype.itemsize
    cells = math.prod(problem.shape) * problem.dtype.itemsize
    what = f"the steady state of a {problem.dtype} grid of shape {problem.shape}"
    return 2 * links + (_FIELDS + len(problem.per_cell())) * cells, what, links


def _on_host(given: Arguments, goal: Goal) -> tuple[Field, Outcome]:
    problem = given.problem
    require_host_memory(*_memory(problem)[:2], "Use float32, or a coarser grid.")
    # Overflow is reported from the values, as it is for a device.
    with np.errstate(over="ignore", invalid="ignore"):
        start = np.array(given.u, problem.dtype, order="C")
        outcome = refine(problem, HostBalance(problem), start, goal)
    return start.astype(goal.dtype, copy=False), outcome


def _on_device(given: Arguments, goal: Goal, device: Device) -> tuple[Field, Outcome]:
    problem, goal = given.problem, replace(goal, on_gpu=device.info.is_gpu)
    with device.session(given.queue):
        nbytes, what, largest_array = _memory(problem)
        device.require(nbytes, what, largest=largest_array)
        start = device.empty(problem.shape, problem.dtype)
        if isinstance(given.u, DeviceArray):
            copy(device, start, given.u.array)
        else:
            with np.errstate(over="ignore"):
                device.upload(start, np.ascontiguousarray(given.u, problem.dtype))
        outcome = refine(problem, DeviceBalance(problem, device), start, goal)
        return DeviceArray(device, packed(device, start, goal.dtype), given.queue), outcome


def _failure(result: Outcome, goal: Goal) -> str:
    if result.iterations >= goal.max_iterations:
        cause, remedy = f"after {result.iterations} iterations", "Raise max_iterations or tol"
    else:
        cause = f"when {goal.dtype} ran out of precision"
        remedy = "Use float64, or a larger tol" if goal.dtype.itemsize == 4 else "Raise tol"
    return (
        f"the field was still about {result.distance:.3g} from its steady state {cause}. {remedy}"
    )
