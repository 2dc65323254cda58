"""Time and memory of one heat run on 1, 2, ... MPI ranks of this machine.

    python benchmarks/mpi_scaling.py --ranks 1 2 4 --shape 4096 4096 --steps 600

Each rank is held to one core, so a CPU device gets one thread. The run is `evolve` with its
stopping test on; one rank runs it without `comm`. Every count must give the same field, bit for
bit. Memory is the most that any rank's resident set grew by, its own slab of input included.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path


def measure(options):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[comm.rank % len(cores)]])
    # PoCL starts a thread for every core of the machine, whatever the affinity.
    os.environ.update(POCL_CPU_MAX_CU_COUNT="1", POCL_MAX_PTHREAD_COUNT="1")

    import numpy as np
    import psutil

    import gausskit as gk

    shared = {"tol": 1e-12, "device": options.device, "comm": comm if comm.size > 1 else None}
    rows, *across = options.shape
    gk.heat.evolve(np.random.default_rng().random((200, *across), np.float32), steps=2, **shared)
    before = psutil.Process().memory_info().rss

    own = range(rows)[gk.heat.slab(rows, comm)]
    u = np.empty((len(own), *across), np.float32)
    for row, values in zip(own, u, strict=True):
        np.random.default_rng([options.seed, row]).random(out=values, dtype=np.float32)
    seconds = []
    for _ in range(options.repeat):
        run = None
        comm.Barrier()
        started = time.perf_counter()
        run = gk.heat.evolve(u, steps=options.steps, **shared)
        seconds.append(comm.allreduce(time.perf_counter() - started, MPI.MAX))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024

    assert run.steps == options.steps
    assert run.u.std() < u.std() / 2, "the noise did not diffuse"
    result = {
        "device": run.device,
        "seconds": min(seconds),
        "memory": comm.allreduce(peak - before, MPI.MAX),
        "rows": comm.allreduce([zlib.crc32(row) for row in run.u]),
    }
    if comm.rank == 0:
        print(json.dumps(result))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--shape", type=int, nargs="+", default=[4096, 4096], help="2 or 3 sizes")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--seed", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seed is not None:
        return measure(options)

    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    arguments = [sys.executable, __file__, *sys.argv[1:], "--seed", str(time.time_ns())]
    print("ranks  device        seconds  speed-up  MiB a rank", flush=True)
    first = None
    for ranks in options.ranks:
        output = subprocess.check_output([mpiexec, "-n", str(ranks), *arguments], text=True)
        result = json.loads(output.splitlines()[-1])
        first = first or result
        if result["rows"] != first["rows"]:
            sys.exit(f"{ranks} ranks gave another field than {options.ranks[0]}")
        print(
            f"{ranks:5}  {result['device']:12}  {result['seconds']:7.3f}"
            f"  {first['seconds'] / result['seconds']:8.2f}  {result['memory'] / 2**20:10.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
