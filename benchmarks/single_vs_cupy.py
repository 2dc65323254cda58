"""One matrix of each size and type beside CuPy, whose LU is cuSOLVER's and checks nothing.

python benchmarks/single_vs_cupy.py [ORDER...]
"""

import sys
import warnings
from collections import defaultdict
from functools import partial
from statistics import median

import cupy
import numpy as np
from cupyx.scipy import linalg

import gausskit as gk
from gausskit.bench.clock import wall_time

ORDERS = (8, 64, 128, 150, 256, 512, 1024, 2048, 8192)
TYPES = [np.dtype(char) for char in "fdFD"]
# The two take turns, so that a busy spell of the host falls on both.
TURNS = 3


def milliseconds(function):
    def call():
        function()
        cupy.cuda.runtime.deviceSynchronize()

    return 1e3 * wall_time(call, 0.008, warm_ups=2)[0]


def compared(pair):
    turns = [[milliseconds(function) for function in pair] for _ in range(TURNS)]
    ours, theirs = map(median, zip(*turns, strict=True))
    digits = 2 if ours < 10 else 1
    text = f"{ours:.{digits}f} / {theirs:.{digits}f}"
    return f"**{text}**" if ours > theirs else text


def uniform(shape, dtype):
    real, imaginary = (cupy.random.uniform(-1, 1, shape) for _ in range(2))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def verify(a, b, x):
    scale = abs(a).sum(0).max() * abs(x).sum() * np.finfo(a.dtype).eps
    if not abs(a @ x - b).sum() / scale < 30:
        raise SystemExit(f"the {a.dtype} solution of order {len(a)} is wrong")


def contests(a, b):
    """gausskit's call and CuPy's, by name."""
    factor = partial(linalg.lu_factor, a, check_finite=False)
    pairs = {
        "solve": (partial(gk.solve, a, b), partial(cupy.linalg.solve, a, b)),
        "lu_factor": (partial(gk.lu_factor, a), factor),
        "lu.solve": (
            partial(gk.lu_factor(a).solve, b),
            partial(linalg.lu_solve, factor(), b, check_finite=False),
        ),
    }
    # The third call is the first whose launches were recorded before it.
    for call in 3 * [pairs["solve"][0], pairs["lu.solve"][0], lambda: gk.lu_factor(a).solve(b)]:
        verify(a, b, call())
    return pairs


def main():
    warnings.simplefilter("ignore")
    rows = defaultdict(list)
    for n in map(int, sys.argv[1:] or ORDERS):
        for dtype in TYPES:
            for name, pair in contests(uniform((n, n), dtype), uniform((n,), dtype)).items():
                rows[name, n].append(compared(pair))
    print(f"| Call | n | {' | '.join(dtype.name for dtype in TYPES)} |\n|---|{'---:|' * 5}")
    for (name, n), cells in sorted(rows.items(), key=lambda row: row[0][0], reverse=True):
        print(f"| `{name}` | {n:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
