"""Long spans, the steady solve and a CPU's explicit step, beside TauFactor, PyAMG and Devito.

    python benchmarks/heat.py [ROW...] [--device cuda] [--device opencl:nvidia] [--shrink 4]

Each row times the public call with its data on the device, and checks the answer. A GPU runs spans,
blocks and porous; a CPU runs spans, implicit, mixture and step. A peer that is not installed is
left out. Devito needs a C compiler, and takes its threads from OpenMP.
"""

import argparse
import os
import time
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter

from gausskit.bench.bandwidth import memory_ceiling
from gausskit.bench.clock import wall_time
from gausskit.device.interop.native import native
from gausskit.device.selection import open_device
from gausskit.heat import Fixed, evolve, steady
from gausskit.problems.reading import read_case

CHIP = Path(__file__).parents[1] / "examples" / "heat" / "chip.toml"
ACROSS = [(Fixed(1), Fixed(0)), "insulated", "insulated"]
ACCURACY = 0.01
SECONDS = 0.2
RNG = np.random.default_rng()


def send(device, value):
    if not isinstance(value, np.ndarray) or value.ndim < 3:
        return value
    with device.session():
        return native(device, device.to_device(value))


def timed(device, solve, u, *, warm_ups=1, **options):
    """The median seconds of a call, and its result."""
    u, options = send(device, u), {name: send(device, value) for name, value in options.items()}

    def call():
        result = solve(u, **options)
        with device.session():
            device.finish()
        return result

    return wall_time(call, SECONDS, warm_ups=warm_ups)


def check(what, error, allowed):
    if not error <= allowed:
        raise SystemExit(f"{what} is off by {error:.3g}, where {allowed:.3g} is allowed")


def say(device, row, text, figure, target):
    print(f"{device.info.id} {row}: {text}: {figure:.3g} (target {target})", flush=True)


def chip(*shape):
    """A start that is never the same twice, and the other arguments."""
    case = read_case(CHIP, {"shape": list(shape)})
    return case.initial + RNG.random(case.initial.shape), case.physics


def chip_links(physics):
    """Per unit volume, from the definition: each axis's links, and those to the heat sink."""
    k, dx, sink = physics["conductivity"], physics["dx"], physics["boundary"][2][1]
    links = []
    for axis in range(3):
        along = np.moveaxis(k, axis, 0)
        links.append(np.moveaxis(2 / (1 / along[1:] + 1 / along[:-1]), 0, axis) / dx[axis] ** 2)
    ground = np.zeros(k.shape)
    ground[..., -1] = 1 / (1 / sink.h + dx[2] / 2 / k[..., -1]) / dx[2]
    return links, ground, physics["source"] + ground * sink.ambient


def explicit_step(device, u, physics):
    """The seconds of a step, without what a call costs before its first; and the longer run."""
    few = 1000 if device.info.is_gpu else 100
    (short, _), (long, run) = (timed(device, evolve, u, steps=n, **physics) for n in (few, 5 * few))
    return (long - short) / (4 * few), run


def spans(device, shrink):
    u, physics = chip(120 // shrink, 120 // shrink, 32)
    step, explicit = explicit_step(device, u, physics)
    for span, target in ((10, 30), (100, 100)):
        seconds, run = timed(device, evolve, u, time=span, accuracy=ACCURACY, warm_ups=0, **physics)
        if span == 10:
            exact = evolve(u, time=span, accuracy=1e-6, **physics, device=device)
        else:
            exact = steady(u, **physics, device=device)
        check(f"the chip at {span} s", np.abs(run.u.get() - exact.u).max(), ACCURACY)
        stepped = span / explicit.dt * step
        text = f"{seconds:.3g} s, explicit steps {stepped:.3g} s at {1e6 * step:.3g} µs each"
        say(device, f"chip to {span} s", text, stepped / seconds, target)


def implicit_steps(u, physics, span, steps):
    """By the L-stable two-stage SDIRK method, with conjugate gradients on Ruge-Stüben levels."""
    from pyamg import ruge_stuben_solver

    links, ground, source = chip_links(physics)
    matrix, cells = sparse.diags_array(ground.ravel()), np.arange(u.size).reshape(u.shape)
    for axis, link in enumerate(links):
        low, high = (np.delete(cells, end, axis).ravel() for end in (-1, 0))
        drops = (identity := sparse.eye_array(u.size, format="csr"))[low] - identity[high]
        matrix = matrix + drops.T @ sparse.diags_array(link.ravel()) @ drops
    gamma = 1 - 0.5**0.5
    inertia, x = physics["capacity"].ravel() * steps / span / gamma, u.ravel()
    system = sparse.csr_matrix(matrix + sparse.diags_array(inertia))
    solve = partial(ruge_stuben_solver(system).solve, tol=1e-5, accel="cg")
    for _ in range(steps):
        inflow = source.ravel() - matrix @ x
        first = solve(inflow)
        x = x + solve(inflow + (1 / gamma - 1) * inertia * first, x0=first)
    return x.reshape(u.shape)


def implicit(device, shrink):
    u, physics = chip(30, 30, 32)
    seconds, run = timed(device, evolve, u, time=10, accuracy=ACCURACY, **physics)
    if not find_spec("pyamg"):
        return print(f"the coarse chip takes {seconds:.3g} s; PyAMG is not installed")
    theirs, field = wall_time(partial(implicit_steps, u, physics, 10, 20), SECONDS)
    check("the coarse chip", np.abs(run.u.get() - field).max(), ACCURACY)
    say(device, "coarse chip", f"{seconds:.3g} s, PyAMG {theirs:.3g} s", theirs / seconds, 2)


@cache
def quadratic(n):
    """Fixed faces round zeros, the source, and a line through the exact solution."""
    x, (a, b, c) = np.linspace(0, 1, n), 1 + RNG.random(3)
    u = np.add.outer(np.add.outer(a * x * (1 - x), b * x * (1 - x)), c * x * (1 - x))
    line = u[n // 2, n // 3].copy()
    u[1:-1, 1:-1, 1:-1] = 0
    return u, 2 * (a + b + c), line


@cache
def few_parts(n):
    """Copper, steel and a sheet of insulation, in a solid like glass."""
    k = np.ones((n, n, n))
    for value in (400, 400, 50, 50):
        k[tuple(slice(i, i + n // 4) for i in RNG.integers(1, 2 * n // 3, 3))] = value
    k[:, n // 2 : n // 2 + n // 20 + 1] = 0.04
    return k


def blocks(device, shrink):
    n, ceiling = 400 // shrink, memory_ceiling(device)
    u, source, line = quadratic(n)
    for name, k, target in (("uniform", 1.0, 250), ("with a few parts", few_parts(n), 400)):
        seconds, rest = timed(device, steady, u, dx=1 / (n - 1), source=source, conductivity=k)
        check(f"the balance {name}", abs(rest.balance / rest.power), 1e-6)
        if name == "uniform":
            check("the uniform field", np.abs(rest.u[n // 2, n // 3].get() - line).max(), 1e-9)
        text = f"{seconds:.3g} s, {rest.iterations} iterations, in copies of the field"
        say(device, f"steady {n}³ {name}", text, seconds * ceiling / (2 * u.nbytes), target)


@cache
def sample(n):
    """Which voxels are solid. 45% are pores, a few voxels wide."""
    noise = gaussian_filter(RNG.standard_normal((n, n, n), np.float32), 1.5, mode="wrap")
    return noise > np.quantile(noise[::3, ::3], 0.45)


def through(device, k):
    seconds, rest = timed(device, steady, np.zeros(k.shape), conductivity=k, boundary=ACROSS)
    check("the flow", abs(rest.balance / rest.flows["x_min"]), 1e-5)
    return seconds, rest


@cache
def taufactor(n):
    """The seconds of its sweeps alone, and its flow."""
    from taufactor import Solver

    Solver(sample(n)[:16].astype(np.uint8)).solve(verbose=False)
    solver, start = Solver(sample(n).astype(np.uint8)), time.perf_counter()
    solver.solve(verbose=False)
    return time.perf_counter() - start, float(solver.D_rel[0]) * n


def porous(device, shrink):
    n = 256 // shrink
    seconds, rest = through(device, sample(n) * 1.0)
    text = f"{seconds:.3g} s, {rest.iterations} iterations, flow {rest.flows['x_min']:.6g}"
    if not find_spec("taufactor"):
        return print(f"the porous sample takes {text}; TauFactor is not installed")
    theirs, flow = taufactor(n)
    check("TauFactor's flow", abs(flow / rest.flows["x_min"] - 1), 0.02)
    text += f"; TauFactor {theirs:.3g} s, flow {flow:.6g}"
    say(device, f"porous {n}³", text, theirs / seconds, 2)


def mixture(device, shrink):
    n = 128 // shrink
    (hard, rest), (mild, other) = (through(device, np.where(sample(n), 1, k)) for k in (0.0, 0.3))
    text = f"{hard:.3g} s, {rest.iterations} iterations; mild {mild:.3g} s, {other.iterations}"
    say(device, f"porous {n}³", text, hard / mild, "8 at most")


def devito_steps(u, physics, dt, steps):
    """The seconds of a step with stored links, as the best of its blockings; and the field."""
    os.environ.setdefault("DEVITO_LANGUAGE", "openmp")
    os.environ.setdefault("DEVITO_LOGGING", "ERROR")
    import devito

    grid = devito.Grid(u.shape, dtype=np.float64)
    field = devito.TimeFunction(name="u", grid=grid, space_order=2)

    def stored(name, values):
        function = devito.Function(name=name, grid=grid, space_order=2)
        function.data[tuple(map(slice, values.shape))] = values
        return function

    links, ground, source = chip_links(physics)
    flow = stored("source", source) - stored("ground", ground) * field
    for x, link in zip(grid.dimensions, links, strict=True):
        above = stored(f"link_{x}", link)
        flow += above * (field.subs(x, x + x.spacing) - field)
        flow += above.subs(x, x - x.spacing) * (field.subs(x, x - x.spacing) - field)
    update = devito.Eq(field.forward, field + stored("gain", dt / physics["capacity"]) * flow)
    times = []
    for options in ({}, {"blocklevels": 0}):
        operator = devito.Operator(update, opt=("advanced", options))
        times.append(wall_time(partial(operator.apply, time_M=steps - 1), SECONDS)[0] / steps)
    field.data[0] = u
    operator.apply(time_M=steps - 1)
    return min(times), field.data[steps % 2]


def step(device, shrink):
    u, physics = chip(120 // shrink, 120 // shrink, 32)
    seconds, run = explicit_step(device, u, physics)
    if not find_spec("devito"):
        return print(f"a step of the chip takes {1e6 * seconds:.3g} µs; Devito is not installed")
    theirs, field = devito_steps(u, physics, run.dt, run.steps)
    check("the stepped chip", np.abs(run.u.get() - field).max(), 1e-9)
    text = f"{1e6 * seconds:.4g} µs, Devito {1e6 * theirs:.4g} µs"
    say(device, "a step of the chip", text, theirs / seconds, 1)


def main():
    rows = {row.__name__: row for row in (blocks, porous, spans, implicit, mixture, step)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(rows)}")
    parser.add_argument("--device", action="append", help="by default the best OpenCL device")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sides by this")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(rows):
        parser.error(f"there is no row {unknown.pop()!r}; choose from {', '.join(rows)}")
    for device in map(open_device, options.device or ["opencl"]):
        usual = (blocks, porous, spans) if device.info.is_gpu else (spans, implicit, mixture, step)
        for row in [rows[name] for name in options.rows] or usual:
            row(device, options.shrink)


if __name__ == "__main__":
    main()
