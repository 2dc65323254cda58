"""What does the condition estimate add to a large solve?

    python benchmarks/estimate_cost.py --device cuda --sizes 4096 16384

No public call leaves the estimate out, so this times a workspace with and without its probes.
"""

import argparse

import numpy as np

from gausskit.bench import clock
from gausskit.bench.problems import make_problem
from gausskit.bench.rows import parse
from gausskit.bench.runner import choose_device
from gausskit.linalg.blas.trsm import UPPER
from gausskit.linalg.blas.workspace import Extent
from gausskit.linalg.lu.blocked import LUWorkspace
from gausskit.linalg.report import Report


class WithoutEstimate(LUWorkspace):
    def _launch(self):
        self._blocks.forward()
        self._blocks.triangles.solve_sides(self._square, self._sides, 1, UPPER)


def seconds_of(kind, device, problem):
    a, b = problem.inputs
    n = a.shape[-1]
    a, b = a.reshape(1, n, n), b.reshape(1, n, 1)
    plan = kind(device, Extent(kind, "solve", a.dtype, 1, n, 1, probed=True))
    x = device.empty(b.shape, b.dtype)
    status, rcond = device.empty((1,), np.int8), device.empty((1,), a.dtype)
    verdicts = Report.of_each(status, rcond)

    def solve():
        plan.run(a, b, x, verdicts)
        device.finish()

    seconds = clock.wall_time(solve, 0.3, warm_ups=2)[0]
    if not problem.error(x.reshape(*problem.inputs[1].shape), 1) <= 1:
        raise SystemExit(f"{kind.__name__} gave a wrong solution")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096, 16384])
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    print(f"{device}\n{'row':22} without, ms   with, ms   added")
    for dtype in ("float32", "float64"):
        for n in arguments.sizes:
            row = parse(f"solve/{n}/{dtype}", gpu=True)
            with device.session():
                problem = make_problem(device, row, int(np.random.default_rng().integers(2**31)))
                bare, full = (
                    seconds_of(p, device, problem) for p in (WithoutEstimate, LUWorkspace)
                )
            print(f"{row.name:22} {bare * 1e3:11.2f} {full * 1e3:10.2f} {full / bare - 1:7.1%}")


if __name__ == "__main__":
    main()
