"""One matrix of each size and type beside CuPy, whose LU is cuSOLVER's and checks nothing.

python benchmarks/single_vs_cupy.py
"""

import warnings

import cupy
import numpy as np

import gausskit as gk
from gausskit.bench.clock import wall_time

ORDERS = (8, 64, 128, 150, 256, 512, 1024, 2048, 8192)


def milliseconds(function, *operands):
    def call():
        function(*operands)
        cupy.cuda.runtime.deviceSynchronize()

    return 1e3 * wall_time(call, 0.02, warm_ups=3)[0]


def uniform(shape, dtype):
    real, imaginary = (cupy.random.uniform(-1, 1, shape) for _ in range(2))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def main():
    warnings.simplefilter("ignore")
    print(f"{'type':10} {'n':>5}  solve, ms     CuPy   ratio")
    for dtype in map(np.dtype, "fdFD"):
        for n in ORDERS:
            a, b = uniform((n, n), dtype), uniform((n,), dtype)
            x = gk.solve(a, b)
            scale = abs(a).sum(0).max() * abs(x).sum() * np.finfo(dtype).eps
            if not abs(a @ x - b).sum() / scale < 30:
                raise SystemExit(f"the {dtype} solution of order {n} is wrong")
            ours, theirs = (milliseconds(solve, a, b) for solve in (gk.solve, cupy.linalg.solve))
            print(f"{dtype.name:10} {n:5} {ours:10.3f} {theirs:8.3f} {theirs / ours:7.2f}")


if __name__ == "__main__":
    main()
