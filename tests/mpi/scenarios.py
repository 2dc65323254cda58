"""What the ranks do. One job of four ranks plays every scenario, since starting one is slow.

    mpiexec -n 4 python scenarios.py FOLDER DEVICE...

Each rank leaves its result or exception for each scenario in FOLDER/RANK.pickle.
"""

import dataclasses
import io
import os
import pickle
import signal
import sys
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from heat.parts import random_part
from heat.reference import random_problem

import gausskit as gk
from gausskit.heat import Convective, Flux, evolve
from gausskit.heat.transient.host import HostStepper

COOLED = Convective(h=0.8, ambient=3.0)
MIXED = ("conductivity", "capacity", "source")
# Shares of the rows. On the host the thinnest slabs are a single row.
CUTS = {1: (0, 1), 2: (0, 0.7, 1), 3: (0, 0.15, 0.7, 1), 4: (0, 0.3, 0.4, 0.9, 1)}
# Name: shape, type, boundary, coefficients per cell, and when to stop.
PROBLEMS = {
    "rod": ((10,), np.float64, "fixed", (), {"tol": 2e-3}),
    "ring": ((301,), np.float32, "periodic", MIXED, {"time": 5.0}),
    "plate": ((97, 41), np.float32, ["periodic", ("fixed", COOLED)], (), {"tol": 1e-2}),
    "block": (
        (31, 9, 14),
        np.float64,
        [(Flux(0.3), COOLED), "periodic", "fixed"],
        MIXED,
        {"tol": 0.06},
    ),
}
CHIP = Path(__file__).parents[2] / "examples/heat/chip.toml"
CHIP_FLAGS = ["--shape", "30,30,32", "--steps", "12", "--device", "host", "--frames", "2"]


def cases(devices):
    """Every problem on the host and on GPUs. A CPU is slow to build each kind of slab's kernel."""
    for device in devices:
        on_cpu = device == "opencl" and not any(d.is_gpu for d in gk.devices())
        counts = {"plate": CUTS, "block": [2]} if on_cpu else dict.fromkeys(PROBLEMS, CUTS)
        for name in counts:
            for ranks in counts[name]:
                yield name, device, ranks


def problem(name):
    *description, stopping = PROBLEMS[name]
    u, arguments = random_problem(7, *description)
    if "tol" in stopping:
        # A heated perfect insulator would never settle.
        arguments["conductivity"] += 0.1
    return u, arguments | stopping


def on_slab(comm, name, **options):
    u, arguments = problem(name)
    rows = slice(*(round(share * len(u)) for share in CUTS[comm.size][comm.rank : comm.rank + 2]))
    own = {key: a[rows] if isinstance(a, np.ndarray) else a for key, a in arguments.items()}
    return evolve(u[rows], **own | {"device": "host"} | options, comm=comm)


def part(seed):
    u, arguments = random_part(seed, (7, 6, 4)[: 2 + seed % 2])
    arguments["boundary"][0] = ["periodic", "fixed", arguments["boundary"][0]][seed % 3]
    return u, arguments | {"steps": 30}


def part_on_slab(comm, seed, device="host", **options):
    u, arguments = part(seed)
    rows = gk.heat.slab(len(u), comm)

    def cut(value):
        if isinstance(value, np.ndarray):
            return value[rows]
        if isinstance(value, gk.heat.Anisotropic):
            return type(value)(*map(cut, value.along))
        if dataclasses.is_dataclass(value):
            return type(value)(**cut(vars(value)))
        if isinstance(value, dict):
            return {name: cut(entry) for name, entry in value.items()}
        return type(value)(map(cut, value)) if isinstance(value, list | tuple) else value

    own = cut(arguments)
    own["boundary"][0], own["dx"][1:] = arguments["boundary"][0], arguments["dx"][1:]
    return evolve(u[rows], **own, **options, device=device, comm=comm)


def failing_at(step, comm, action):
    return {"every": 5, "callback": lambda now: comm.rank == 1 and now.steps == step and action()}


def throw(error):
    raise error


def failing_sweep(comm):
    sweep, calls = HostStepper.sweep, iter(range(10**6))

    def flaky(*arguments, **options):
        if comm.rank == 2 and next(calls) == 40:
            raise gk.DeviceError("the card fell off the bus")
        sweep(*arguments, **options)

    with mock.patch.object(HostStepper, "sweep", flaky):
        return on_slab(comm, "ring")


def varying(comm=None, rows=slice(None)):
    ramp, pattern = gk.heat.Series([0, 2, 9], [0, 5, 1]), np.arange(27.0).reshape(9, 3)[rows]
    faces = [(Convective(h=2, ambient=ramp), gk.heat.Fixed(np.cos)), Flux(pattern[:, 0] * ramp)]
    return evolve(pattern, time=9, source=pattern * ramp, boundary=faces, device="host", comm=comm)


def drifting(comm):
    """Only the second rank's rows are slow."""
    k, source = np.full(6, 45.0), np.full(6, (3e6, 8e3)[comm.rank])
    k[0] *= 1 - comm.rank
    steel = {"dx": 1e-3, "conductivity": k, "capacity": 3.8e6, "boundary": "insulated"}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        u = np.full(6, 300, np.float32)
        evolve(u, **steel, source=source, steps=2500, device="host", comm=comm)
    return [str(warning.message) for warning in caught]


def command(*arguments):
    from gausskit.cli import main

    with (
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(io.StringIO()) as errors,
        warnings.catch_warnings(action="default"),
    ):
        status = main(["heat", "--mpi", *map(str, arguments)])
    return status, output.getvalue(), errors.getvalue()


def scenarios(folder, devices):
    """Name, number of ranks, and a function of the communicator."""
    for name, device, ranks in cases(devices):
        yield (name, device, ranks), ranks, partial(on_slab, name=name, device=device)

    def checkpointed(comm, file, **options):
        return on_slab(comm, "ring", checkpoint=gk.Checkpoint(folder / file), **options)

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)

    def resume(comm):
        seen = []
        run = checkpointed(comm, "a.ckpt", every=7, callback=lambda now: seen.append(now.steps))
        return run, seen[0]

    yield "interrupt", 3, lambda c: checkpointed(c, "a.ckpt", **failing_at(20, c, interrupt))
    yield "resume", 4, resume
    yield (
        "stop",
        2,
        lambda c: checkpointed(c, "b.ckpt", **failing_at(10, c, partial(throw, StopIteration))),
    )
    yield "another job", 2, lambda c: checkpointed(c, "b.ckpt", dx=2.0)

    yield "bare interrupt", 3, lambda c: on_slab(c, "ring", **failing_at(10, c, interrupt))
    yield "callback", 3, lambda c: on_slab(c, "ring", **failing_at(10, c, lambda: 1 / 0))
    yield "sweep", 4, failing_sweep
    yield "coefficient", 3, lambda c: on_slab(c, "rod", capacity=-1.0 if c.rank == 2 else 1.0)
    yield "unlike", 3, lambda c: on_slab(c, "rod", tol=0.1 * (1 + c.rank))
    yield (
        "unstable",
        2,
        lambda c: evolve(
            np.ones(4), conductivity=np.full(4, 1.0 + 3 * c.rank), dt=0.4, steps=1, comm=c
        ),
    )
    yield "nan", 2, lambda c: evolve(np.full(4, (0, np.nan)[c.rank]), steps=1, comm=c)
    for seed, device in enumerate(devices * 3):
        yield ("part", seed), 2 + seed % 3, partial(part_on_slab, seed=seed, device=device)
    yield (
        "saved part",
        3,
        partial(part_on_slab, seed=1, checkpoint=gk.Checkpoint(folder / "p.ckpt")),
    )
    yield "varying", 3, lambda c: varying(c, gk.heat.slab(9, c))
    yield "accuracy", 2, lambda c: evolve(np.ones(4), time=1, accuracy=0.1, comm=c)
    yield "function", 2, lambda c: evolve(np.ones(4), time=1, source=lambda t: np.ones(4), comm=c)
    yield "drift", 2, drifting
    yield "empty", 4, lambda c: evolve(np.ones(3)[c.rank : c.rank + 1], steps=1, comm=c)

    files = [f"--output={folder}/chip.{suffix}" for suffix in ("npy", "csv", "vti")]
    files += [f"--probes={folder}/probes.csv", f"--plot={folder}/chip.png"]
    yield "command", 4, lambda _: command(CHIP, *CHIP_FLAGS, *files, "--json")
    corner = CHIP.with_name("published") / "iso10211-4.toml"
    yield (
        "fitted command",
        4,
        lambda _: command(corner, "--steps", "3", "--device", "host", "--json"),
    )
    yield "void", 4, lambda _: command(folder / "void.toml", "--steps", "1", "--json")
    yield "too many", 4, lambda _: command("--shape", "3,50", "--steps", "1")
    yield "bad flag", 4, lambda _: command("--stepz", "1")
    yield "bad slab", 4, lambda _: command("--conductivity", folder / "k.npy", "--steps", "1")


def main(folder, *devices):
    from mpi4py import MPI

    warnings.simplefilter("ignore")
    world, results = MPI.COMM_WORLD, {}
    groups = {ranks: world.Split(world.rank < ranks) for ranks in CUTS}
    # A job that starts in the background inherits an ignored Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, ranks, play in scenarios(Path(folder), devices):
        if world.rank < ranks:
            try:
                results[name] = play(groups[ranks])
            except (Exception, KeyboardInterrupt) as error:
                results[name] = error
        # A plain barrier would spin on the cores that the playing ranks need.
        barrier = world.Ibarrier()
        while not barrier.Test():
            time.sleep(0.004)
    Path(folder, f"{world.rank}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
