"""Explicit steps of a graded part with regions, beside the time that its memory traffic takes.

    python benchmarks/heat_graded.py [--device cuda] [--device opencl:nvidia] [--steps 1000]

A step reads a link for each axis, the conductance to ground, the source, the capacity and the
field, and writes the field. The ceiling is that traffic at the device's best rate of copying.
"steps" leaves out what a call costs before its first step, and "call" does not.
"""

import argparse
import itertools
import time

import numpy as np

from gausskit.bench.bandwidth import memory_ceiling
from gausskit.bench.clock import wall_time
from gausskit.device.interop.native import native
from gausskit.device.selection import open_device
from gausskit.heat import Convective, Fixed, evolve

# Far larger than any cache, and with no side that suits the hardware.
SHAPES = [(4001, 4203), (251, 259, 263)]
SHORT_RUN = 2
CHECKED_CORNER = 24


def random_part(shape, dtype):
    """A field and the conductivities. A room fills one corner, and a pipe runs past it."""
    rng = np.random.default_rng()
    room, pipe = np.zeros((2, *shape), bool)
    room[tuple(slice(count // 2, None) for count in shape)] = True
    pipe[8:12, 8:12] = True
    widths = [np.geomspace(1, 4, count) for count in shape]
    return rng.random(shape, dtype), 1 + rng.random(shape, dtype), widths, room, pipe


def arguments(k, widths, room, pipe):
    regions = {"room": (room, Convective(h=2, ambient=1)), "pipe": (pipe, Fixed(0))}
    outside = Convective(h=5, ambient=0)
    return {"dx": widths, "conductivity": k, "regions": regions, "boundary": outside}


def send(device, array):
    with device.session():
        return native(device, device.to_device(array))


def timed(device, u, **options):
    start = time.perf_counter()
    run = evolve(u, **options)
    with device.session():
        device.finish()
    return time.perf_counter() - start, run


def verify(before, after, k, widths, room, pipe):
    """The short run must be the host's in a corner, whose far sides it has no time to feel."""
    corner = (slice(CHECKED_CORNER),) * k.ndim
    inner = (slice(CHECKED_CORNER - SHORT_RUN),) * k.ndim
    part = arguments(k[corner], [w[corner[0]] for w in widths], room[corner], pipe[corner])
    u, ours = (run.u[corner[0]].get()[corner] for run in (before, after))
    expected = evolve(u, steps=SHORT_RUN, dt=after.dt, **part, device="host").u
    if not np.abs(ours - expected)[inner].max() < 16 * np.finfo(k.dtype).eps:
        raise SystemExit("the steps differ from the host's")


def measure(device, part, steps):
    """The seconds of one step, without and with its share of the call's other costs."""
    u, k, *grid = part
    u, options = send(device, u), arguments(send(device, k), *grid)
    evolve(u, steps=SHORT_RUN, **options)
    long, run = timed(device, u, steps=steps, **options)
    short, further = wall_time(
        lambda: timed(device, run.u, steps=SHORT_RUN, **options)[1], 0.1, warm_ups=0
    )
    verify(run, further, k, *grid)
    return (long - short) / (steps - SHORT_RUN), long / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", action="append", help="by default cuda and opencl:nvidia")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--shrink", type=int, default=1, help="divide each side by this")
    options = parser.parse_args()
    devices = list(map(open_device, options.device or ["cuda", "opencl:nvidia"]))
    ceilings = list(map(memory_ceiling, devices))
    for shape, dtype in itertools.product(SHAPES, (np.float32, np.float64)):
        part = random_part(tuple(count // options.shrink for count in shape), dtype)
        u = part[0]
        for device, ceiling in zip(devices, ceilings, strict=True):
            floor = (u.ndim + 5) * u.nbytes / ceiling
            step, call = measure(device, part, options.steps)
            print(
                f"{device} {u.shape} {u.dtype}: {u.size / step / 1e9:.3g} billion cells a second; "
                f"of the ceiling at {ceiling / 1e9:.0f} GB/s, steps {floor / step:.2f}, "
                f"call {floor / call:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
