"""Time `gausskit.load` beside `numpy.loadtxt` on clean CSV files, and measure its memory.

    python benchmarks/load_csv.py [--size 4000] [--repeats 3]

Each spelling is tried at the full size, at a tenth as many numbers and at a tenth as many rows and
columns, so that the time per number shows whether the cost is linear. Memory is the growth of a
fresh process's peak resident size, of which about 10 MB do not depend on the file.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import gausskit as gk

SPELLINGS = {"%.18e": 1.0, "%.17g": 1.0, "%.6e": 1.0, "%.6f": 1.0, "%d": 100.0}


def seconds(load, path):
    """(wall-clock seconds, processor seconds of all threads, the array)."""
    wall, processor = time.perf_counter(), time.process_time()
    array = load(path)
    return time.perf_counter() - wall, time.process_time() - processor, array


def loadtxt(path):
    return np.loadtxt(path, delimiter=",")


def memory_growth(path):
    load = gk.load
    before = psutil.Process().memory_info().rss
    array = load(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (peak * (1 if sys.platform == "darwin" else 1024) - before) / array.nbytes


def compare(path, repeats):
    """The best wall-clock and processor times of gausskit, and of NumPy, taken in turns."""
    ours, theirs = [], []
    for _ in range(repeats):
        *our_times, array = seconds(gk.load, path)
        *their_times, expected = seconds(loadtxt, path)
        if array.tobytes() != expected.tobytes():
            raise SystemExit(f"{path.name}: gausskit and NumPy read different values")
        ours.append(our_times)
        theirs.append(their_times)
    return np.min(ours, axis=0), np.min(theirs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=4000, help="rows and columns")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rng = np.random.default_rng()
    # A child inherits its parent's peak, so the children are forked from a small server.
    context = multiprocessing.get_context("forkserver")
    print(
        "format     n  gausskit s  loadtxt s  speed-up  in CPU time  CPU ns/number  memory/matrix"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix.csv")
        for spelling, scale in SPELLINGS.items():
            for n in (round(arguments.size / shrink) for shrink in (10, 10**0.5, 1)):
                np.savetxt(path, rng.normal(scale=scale, size=(n, n)), spelling, ",")
                with context.Pool(1) as pool:
                    memory = pool.apply(memory_growth, [path])
                ours, theirs = compare(path, arguments.repeats)
                speed_up = theirs / ours
                print(
                    f"{spelling:6} {n:5} {ours[0]:11.2f} {theirs[0]:10.2f} {speed_up[0]:9.2f} "
                    f"{speed_up[1]:12.2f} {ours[1] / n**2 * 1e9:14.0f} {memory:14.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
