"""`evolve` on the ranks of an MPI communicator, each with a slab of rows."""

from __future__ import annotations

import json
import zlib
from typing import Any

import numpy as np

from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.device.interop import home_of
from gausskit.heat.arguments import Arguments
from gausskit.heat.problem.conditions import describe
from gausskit.heat.problem.signals import spelt
from gausskit.heat.transient.schedule import Schedule
from gausskit.heat.transient.slabs import SlabStepper
from gausskit.heat.transient.stepper import Stepper
from gausskit.heat.transient.steppers import host_seconds
from gausskit.heat.transient.team import Team

# Ranks must choose alike, so they cannot each follow their own history, as `auto` does.
_WORTH_A_DEVICE_SECONDS = 1.0


def slab(rows: int, comm: Any) -> slice:
    """This rank's even share of a grid's first axis, for ``evolve(..., comm=comm)``.

    Parameters
    ----------
    rows : int
        The length of the whole grid's first axis.
    comm : mpi4py.MPI.Intracomm or None
        None stands for a lone process, as it does in `evolve`.

    Raises
    ------
    ValueError
        If there are more ranks than rows.

    Examples
    --------
    In a script that ``mpiexec`` starts::

        whole = np.load("u.npy", mmap_mode="r")
        run = evolve(whole[slab(len(whole), comm)], steps=1000, comm=comm)
    """
    if comm is None:
        return slice(0, rows)
    if rows < comm.size:
        raise ValueError(_too_many_ranks(rows, comm.size))
    return slice(rows * comm.rank // comm.size, rows * (comm.rank + 1) // comm.size)


def _too_many_ranks(rows: int, ranks: int) -> str:
    return (
        f"each of the {ranks} ranks needs at least one row, and the grid's first axis has {rows}; "
        "start fewer ranks, or make the longest axis the first"
    )


def own_device(team: Team, choice: selection.DeviceChoice, u: Any, *arrays: Any) -> Any:
    """Check that no slab is empty, and turn a bare "cuda" or "opencl" into this rank's card."""
    heights = team.allgather((*np.shape(u), 1)[0])
    if 0 in heights:
        message = f"the slab of rank {heights.index(0)} is empty: "
        raise ValueError(message + _too_many_ranks(sum(heights), team.size))
    wanted = selection.requested(choice)
    if wanted not in ("cuda", "opencl") or home_of(u, *arrays).device is not None:
        return choice
    return _by_rank(team, [d for d in selection.devices() if d.backend == wanted]) or wanted


def _by_rank(team: Team, listed: list[Any]) -> str | None:
    """Deal out the devices that share the best one's driver to the ranks of this node."""
    peers = [d for d in listed if (d.driver, d.is_gpu) == (listed[0].driver, listed[0].is_gpu)]
    return peers[team.rank_on_node % len(peers)].id if peers else None


def _resolve_device(team: Team, given: Arguments, schedule: Schedule) -> Device | None:
    problem, place = given.problem, given.place
    # One rank on the host would hold the others to one step for each exchange.
    is_small = place == "auto" and host_seconds(problem, schedule) < _WORTH_A_DEVICE_SECONDS
    all_small = all(team.allgather(is_small))
    if isinstance(place, Device):
        return place
    if place == "host" or all_small:
        return None
    real = filter(selection.is_real, selection.devices())
    name = _by_rank(team, [d for d in real if d.float64 or problem.dtype.itemsize == 4])
    return None if name is None else selection.open_device(name)


def make_slab_stepper(
    team: Team, given: Arguments, schedule: Schedule, callback: object, checkpoint: object
) -> Stepper:
    if schedule.accuracy is not None:
        raise ValueError(
            "accuracy= (--accuracy) does not work under MPI, since its sweeps and their error "
            "control run on one device; use one process, or explicit steps"
        )
    for what, term in given.problem.terms:
        if np.ndim(term.index):
            raise ValueError(
                f"{what} is a function that gives an array, which does not work under MPI, since a "
                "slab cannot know its neighbours' values; use an array times a Series"
            )
    _check_alike(team, given, schedule, callback=callback, checkpoint=checkpoint)
    return SlabStepper(team, given.problem, _resolve_device(team, given, schedule), given.queue)


def _unless_array(value: Any) -> float | str:
    return value if isinstance(value, float) else "an array"


def _text(data: Any) -> str:
    """The same only for the same data, a Series' arrays included."""
    return json.dumps(data, default=lambda array: f"crc32 {zlib.crc32(array.tobytes()):08x}")


def _check_alike(team: Team, given: Arguments, schedule: Schedule, **optional: object) -> None:
    """Ranks that disagreed would wait for each other for ever, or solve different problems."""
    problem = given.problem
    settings = {
        "the shape of a row": problem.shape[1:],
        "the type of u": problem.dtype.name,
        "dx": (
            _unless_array(problem.axes[0].spacing),
            *(np.asarray(a.spacing).tolist() for a in problem.axes[1:]),
        ),
        "origin": [axis.start for axis in problem.axes],
        "boundary": _text(
            [[describe(face, _unless_array) for face in pair] for pair in problem.faces]
        ),
        "regions": _text(
            [(name, describe(c, _unless_array)) for name, c in problem.regions.items()]
        ),
        "conductivity": ", ".join(str(_unless_array(k)) for k in problem.conductivity),
        "capacity": _unless_array(problem.capacity),
        "source": _unless_array(problem.source),
        "the varying source": _text(spelt(problem.varying_source, _unless_array, 0.0)),
        **vars(schedule),
        **{name: "absent" if value is None else "given" for name, value in optional.items()},
    }
    first, *others = team.allgather(settings)
    for rank, other in enumerate(others, 1):
        for name, value in first.items():
            if other[name] != value:
                raise ValueError(
                    f"{name} is {value} on rank 0 but {other[name]} on rank {rank}; "
                    "only the values in the slabs may differ between ranks"
                )
