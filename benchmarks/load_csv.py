"""Time `gausskit.load` beside `numpy.loadtxt` on clean CSV files, and measure its memory.

    python benchmarks/load_csv.py [--size 4000] [--repeats 3]

The target is at most 1.5 times NumPy's time. Times are the processor's, the best of the repeats,
taken in turns. Each spelling is also tried with a tenth as many rows and columns, so that the time
per number shows whether the cost is linear. Memory is the growth of a fresh process's peak resident
size, of which about 10 MB do not depend on the file.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import gausskit as gk

SPELLINGS = {"%.18e": 1.0, "%.17g": 1.0, "%.6e": 1.0, "%.6f": 1.0, "%d": 100.0}


def memory_growth(path):
    load = gk.load
    before = psutil.Process().memory_info().rss
    array = load(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (peak * (1 if sys.platform == "darwin" else 1024) - before) / array.nbytes


def compare(path, repeats):
    """The best times of gausskit and of NumPy."""
    times, arrays = np.empty((repeats, 2)), [None, None]
    for repeat in range(repeats):
        for at, load in enumerate((gk.load, partial(np.loadtxt, delimiter=","))):
            start = time.process_time()
            arrays[at] = load(path)
            times[repeat, at] = time.process_time() - start
    if arrays[0].tobytes() != arrays[1].tobytes():
        raise SystemExit(f"{path.name}: gausskit and NumPy read different values")
    return times.min(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=4000, help="rows and columns")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    rng = np.random.default_rng()
    # A child inherits its parent's peak, so the children are forked from a small server.
    context = multiprocessing.get_context("forkserver")
    print("format     n  gausskit s  loadtxt s  ratio  ns/number  memory/matrix")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix.csv")
        for spelling, scale in SPELLINGS.items():
            for n in (arguments.size // 10, arguments.size):
                np.savetxt(path, rng.normal(scale=scale, size=(n, n)), spelling, ",")
                with context.Pool(1) as pool:
                    memory = pool.apply(memory_growth, [path])
                ours, theirs = compare(path, arguments.repeats)
                print(
                    f"{spelling:6} {n:5} {ours:11.3f} {theirs:10.3f} {ours / theirs:6.2f} "
                    f"{ours / n**2 * 1e9:10.0f} {memory:14.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
