"""`evolve` and `steady`: conduction through time, and the state that it tends to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from gausskit.device.interop import uncompiled
from gausskit.device.selection import DeviceChoice
from gausskit.heat.arguments import arrays_among, read_arguments
from gausskit.heat.elliptic.steady import solve_steady
from gausskit.heat.problem.conditions import Boundary
from gausskit.heat.problem.statement import positive_number
from gausskit.heat.results import Run, Snapshot, SteadyState
from gausskit.heat.transient.leaps.leapers import make_leaper
from gausskit.heat.transient.leaps.spans import Spans
from gausskit.heat.transient.loop import Loop, describe_job
from gausskit.heat.transient.mpi import make_slab_stepper, own_device
from gausskit.heat.transient.schedule import make_schedule, whole_number
from gausskit.heat.transient.steppers import make_stepper, resolve_device
from gausskit.heat.transient.team import join
from gausskit.resume import Checkpointer, open_session


@uncompiled
def evolve(
    u: Any,
    *,
    steps: int | None = None,
    time: float | None = None,
    tol: float | None = None,
    dt: float | None = None,
    accuracy: float | None = None,
    dx: Any = 1.0,
    origin: float | Sequence[float] = 0.0,
    conductivity: Any = 1.0,
    capacity: Any = 1.0,
    source: Any = 0.0,
    boundary: Boundary = "fixed",
    regions: Mapping[str, tuple[Any, Any]] | None = None,
    callback: Callable[[Snapshot], object] | None = None,
    every: int | None = None,
    times: Any = None,
    checkpoint: Checkpointer | None = None,
    device: DeviceChoice = None,
    comm: Any = None,
) -> Run:
    """Advance ``capacity * du/dt = div(conductivity * grad u) + source`` in time.

    Parameters
    ----------
    u : array of 1 to 3 dimensions
        The initial temperatures, from NumPy, CuPy, PyTorch, JAX or PyOpenCL; never changed. Its
        type, float32 or float64 (integers become float64), is that of the whole computation.
    steps : int, optional
        How many steps to take, at most.
    time : float, optional
        Instead of `steps`, the time to reach. `dt` shrinks as needed for a whole number of steps.
    tol : float, optional
        Stop after the first step whose largest change is under this.
    dt : float, optional
        The length of a step; by default 0.9 of the stability limit.
    accuracy : float, optional
        With `time`, the error allowed in any cell, in the units of `u`. The steps are then chosen
        to suit, and a long run is many times quicker. Without it they are explicit, of length `dt`.
    dx : float, or one entry per axis
        The width of the cells. An entry that is an array of widths grades its axis.
    origin : float, or one per axis
        Where the low faces lie, for the result's ``at`` and for plots.
    conductivity, capacity, source : float, or an array of the shape of `u`
        In SI units W/(m K), J/(m³ K) and W/m³. Two cells conduct as their halves do in series.
        `Anisotropic` gives a conductivity for each axis. The source may vary in time, as may the
        temperatures and fluxes of conditions: as a `Series`, an array times one, or a function.
    boundary : condition, or one entry per axis
        A condition is ``"fixed"``, ``"insulated"``, ``"periodic"``, or a `Fixed`, `Flux`,
        `Convective` or `Radiative`, whose numbers may be arrays over the face. An axis takes one,
        or a ``(low, high)`` pair. On a ``"fixed"`` face the outermost layer of `u` holds the
        boundary's values and does not change; any other face lies half a cell beyond it.
    regions : dict of name: (mask, condition), optional
        Cells that are not solid, such as a room's air. The condition acts on every cell face
        between the region and the solid, and its cells come back unchanged.
    callback : callable, optional
        Called with a `Snapshot` during the run and after its last step. It may raise
        `StopIteration` to end the run there.
    every : int, optional
        Call `callback` after each multiple of this many steps, rather than several times a second.
    times : array, optional
        With `accuracy`, call `callback` at just these times, rather than after each step.
    checkpoint : gausskit.Checkpoint, optional
        Save the run from time to time, and resume it if it was saved before.
    device : str, optional
        ``"cuda"``, ``"opencl"``, ``"host"`` or an id from `gausskit.devices`. By default where `u`
        lives, or for NumPy input whichever is expected to be quickest.
    comm : mpi4py.MPI.Intracomm, optional
        Share the grid among these ranks, which all make this call. Each passes and gets back its
        own slab of the first axis, in the order of the ranks; `slab` gives even ones.

    Returns
    -------
    Run
        The field `u`, with `steps`, `time`, `max_change`, `converged` and more.

    Raises
    ------
    ValueError
        If `dt` is unstable, a value is out of range or not finite, or shapes do not match.
    gausskit.DeviceError
        If the device is missing, or the grid does not fit.

    Warns
    -----
    RuntimeWarning
        If `tol` was met far from the steady state, or rounding has spoilt a part's change.

    Notes
    -----
    On one device the result is the same to the last bit, however the run is fused or interrupted,
    and without `times` however it is observed. Between devices it differs by rounding.

    Examples
    --------
    >>> evolve([1.0, 0, 0, 0, 0, 10], steps=2, dt=0.5).u
    array([ 1.  ,  0.5 ,  0.25,  2.5 ,  5.  , 10.  ])
    """
    with ExitStack() as stack:
        # First, so that an argument which one rank refuses ends the others too.
        team = None if comm is None else stack.enter_context(join(comm))
        schedule = make_schedule(
            steps=steps, time=time, dt=dt, tol=tol, every=every, accuracy=accuracy, times=times
        )
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, not {type(callback).__name__}")
        if every is not None and callback is None:
            raise ValueError("every says how often to call the callback, but none was given")
        if times is not None and callback is None:
            raise ValueError("times says when to call the callback, but none was given")
        cells = {"conductivity": conductivity, "capacity": capacity, "source": source}
        if team is not None:
            device = own_device(team, device, u, *arrays_among(cells))
        given = read_arguments(
            u, device, cells, dx=dx, origin=origin, boundary=boundary, regions=regions
        )
        if team is None:
            make = make_stepper if accuracy is None else make_leaper
            stepper = make(given.problem, resolve_device(given, schedule), given.queue)
        else:
            stepper = make_slab_stepper(team, given, schedule, callback, checkpoint)
        stepper.write(given.u)
        session = None
        if checkpoint is not None:
            job = describe_job(given, schedule, stepper.first_row)
            opening = open_session(checkpoint, job, ranks=team, device=stepper.device_name)
            session = stack.enter_context(opening)
        loop = Loop if accuracy is None else Spans
        return loop(given, stepper, schedule, session, callback).run()


@uncompiled
def steady(
    u: Any,
    *,
    dx: Any = 1.0,
    origin: float | Sequence[float] = 0.0,
    conductivity: Any = 1.0,
    capacity: Any = 1.0,
    source: Any = 0.0,
    boundary: Boundary = "fixed",
    regions: Mapping[str, tuple[Any, Any]] | None = None,
    tol: float | None = None,
    max_iterations: int = 5000,
    progress: Callable[[float], None] | None = None,
    device: DeviceChoice = None,
) -> SteadyState:
    """Solve ``div(conductivity * grad u) + source = 0``: the state that `evolve` tends to.

    Parameters
    ----------
    u : array of 1 to 3 dimensions
        The temperatures of the fixed faces, and elsewhere a first guess; never changed.
    dx, origin, conductivity, source, boundary, regions, device
        As for `evolve`.
    capacity : float, or an array of the shape of `u`
        It matters only where no heat can leave for the surroundings. Such a part keeps the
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
        The field `u`, with `converged`, `distance`, `flows`, `surfaces`, `at` and more.

    Raises
    ------
    numpy.linalg.LinAlgError
        If no steady state exists, because a part gains or loses heat and has no outlet.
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
    cells = {"conductivity": conductivity, "capacity": capacity, "source": source}
    given = read_arguments(
        u, device, cells, dx=dx, origin=origin, boundary=boundary, regions=regions
    )
    return solve_steady(
        given,
        None if tol is None else positive_number("tol", tol),
        whole_number("max_iterations", max_iterations, least=1),
        progress,
    )
