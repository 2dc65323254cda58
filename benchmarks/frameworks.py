"""gausskit inside PyTorch and JAX, beside their own linalg.

    python benchmarks/frameworks.py torch jax programs crossover [--device cpu --elements 16]

torch, jax   forward and backward through a batch, and small calls one after another
programs     whole steps of unchanged packages, with and without the switch
profile      each kernel of those passes and of a GPyTorch step, at the last size
crossover    each operation with the switch forced on, which its rule is drawn from

A ratio is the framework's time over ours: the median of alternating turns, with their range. Each
pair of results is compared before it is timed.
"""

import argparse
import os
import statistics
import time
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec

import numpy as np

import gausskit as gk

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Long enough for the switch to step aside and to come back, so that its whole cost is counted.
PROGRAM_TURN = 0.3


def times_of(call, wait, seconds):
    """Each call's, after one that is not counted."""
    wait(call())
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        wait(call())
        times.append(time.perf_counter() - start)
    return times


def compare(
    name, theirs, ours, *, wait, distance, repeats, under=nullcontext, target=None, turn=None
):
    """In alternating turns: of 10 ms by their medians, or of ``turn`` seconds by their means."""
    expected = theirs()
    with under() as switch:
        error = distance(ours(), expected)
    assert error < 2e-3, f"{name}: the results differ by {error:.2g}"
    del expected

    def seconds_of(call, context):
        with context():
            times = times_of(call, wait, turn or 0.01)
        return statistics.fmean(times) if turn else statistics.median(times)

    pairs = [(seconds_of(theirs, nullcontext), seconds_of(ours, under)) for _ in range(repeats)]
    ratios = [their_time / our_time for their_time, our_time in pairs]
    ratio = statistics.median(ratios)
    note = f"target {target:g} {'met' if ratio >= target else 'MISSED'} " if target else ""
    note += f"taken: {' '.join(switch.taken) or '-'}" if switch else ""
    times = " ".join(f"{statistics.median(x) * 1e3:9.3f} ms" for x in zip(*pairs, strict=True))
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{name:44} {times} {ratio:6.2f}x {spread:16} {note}", flush=True)


class Torch:
    def __init__(self, options):
        import torch

        self.torch, self.place = torch, options.device
        self.compare = partial(
            compare, wait=self.wait, distance=self.distance, repeats=options.repeats
        )

    def wait(self, _):
        if self.place == "cuda":
            self.torch.cuda.synchronize()

    def distance(self, ours, theirs):
        return ((ours - theirs).abs().max() / theirs.abs().max()).item()

    def random(self, *shape, dtype="float32"):
        return self.torch.randn(*shape, dtype=getattr(self.torch, dtype), device=self.place)

    def definite(self, count, n, dtype="float32"):
        a = self.random(count, n, n, dtype=dtype)
        return (a + a.mH) / (8 * n**0.5) + 2 * self.torch.eye(n, device=self.place)


def passes(own, elements, n, dtype):
    """Forward and backward, by operation: PyTorch's and ours."""
    torch, count = own.torch, (1 << elements) // n**2

    def step(function, given, *operands):
        return torch.autograd.grad(function(*operands), operands, given)[0]

    a, b = own.definite(count, n, dtype), own.random(count, n, 1, dtype=dtype)
    given = b.clone(), own.random(count, n, n, dtype=dtype)
    a.requires_grad_(), b.requires_grad_()
    return {
        name: [partial(step, getattr(x, name), *operands) for x in (torch.linalg, gk)]
        for name, operands in (("solve", (given[0], a, b)), ("cholesky", (given[1], a)))
    }


def gradients_in_torch(options):
    own = Torch(options)
    torch = own.torch

    def symmetric(ours, theirs):
        return own.distance(ours + ours.mT, theirs + theirs.mT)

    for dtype in options.types:
        for n in options.sizes:
            for name, pair in passes(own, options.elements, n, dtype).items():
                distance = symmetric if name == "cholesky" else own.distance
                row = f"torch/{name}+backward/{n}/{dtype}"
                own.compare(row, *pair, target=3, distance=distance)

    def hundred(solve):
        for _ in range(100):
            result = solve(a, b)
        return result

    a, b = own.definite(min(10_000, 1 << options.elements - 8), 8), own.random(8, 1)
    b = b * own.random(len(a), 1, 1)
    theirs, ours = (partial(hundred, f) for f in (torch.linalg.solve_ex, gk.solve_ex))
    name = f"torch/100 x solve_ex/{len(a)}x8"
    own.compare(name, lambda: theirs().result, lambda: ours().value, target=1)


def gradients_in_jax(options):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")

    def step(function, given, *operands):
        value, back = jax.vjp(function, *operands)
        return value, back(given)

    def distance(ours, theirs):
        ours, theirs = (np.asarray(x[1][0][:64]) for x in (ours, theirs))
        return np.abs(ours + ours.mT - theirs - theirs.mT).max() / np.abs(theirs).max()

    @partial(jax.jit, static_argnums=(0, 1))
    def problem(n, dtype):
        # Hashed counters, as JAX's generator takes seconds to compile.
        count = (1 << options.elements) // n**2
        counters = jnp.arange(count * n * n, dtype="uint32").reshape(count, n, n)
        noise = (counters * (counters + 12345) * np.uint32(2654435761)).astype(dtype) / 2**31 - 1
        return (
            (noise + noise.mT) / (8 * n**0.5) + 2 * jnp.eye(n, dtype=dtype),
            noise,
            noise[..., :1],
        )

    run = partial(compare, wait=jax.block_until_ready, distance=distance, repeats=options.repeats)
    for dtype in options.types:
        for n in options.sizes:
            a, given, b = problem(n, dtype)
            for name, operands in (("solve", (b, a, b)), ("cholesky", (given, a))):
                steps = (jax.jit(partial(step, getattr(x, name))) for x in (jnp.linalg, gk))
                pair = (partial(f, *operands) for f in steps)
                run(f"jax/{name}+backward/{n}/{dtype}", *pair, target=3)


def gpytorch_step(own, count, n):
    import gpytorch

    torch, batch = own.torch, own.torch.Size([count])
    x = torch.rand(count, n, 1, device=own.place)
    y = torch.sin(6 * x[..., 0]) + 0.1 * own.random(count, n)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
            self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
            rbf = gpytorch.kernels.RBFKernel(batch_shape=batch)
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, batch_shape=batch)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    model = Model().to(own.place)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    # With a rate of zero, every step does the same work on the same numbers.
    optimiser = torch.optim.Adam(model.parameters(), lr=0)

    def step():
        optimiser.zero_grad()
        (-likelihood(model(x), y).sum()).backward()
        optimiser.step()
        return model.kernel.raw_outputscale.grad.clone()

    return step


def kalman_step(own, count, n):
    import torch_kf

    eye = partial(own.torch.eye, device=own.place)
    kalman = torch_kf.KalmanFilter(eye(2 * n), eye(n, 2 * n), eye(2 * n) / 10, eye(n))
    state = torch_kf.GaussianState(own.random(count, 2 * n, 1), own.definite(count, 2 * n))
    measured = own.random(count, n, 1)
    return lambda: kalman.update(kalman.predict(state), measured).mean


def homography_step(own, count, n):
    import kornia

    corners = own.torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]], device=own.place)
    a, b = (corners + 0.03 * own.random(count, n, 2) for _ in range(2))
    return lambda: own.torch.inverse(kornia.geometry.get_perspective_transform(a, b))


def beamformer_step(own, count, n):
    import torchaudio

    speech, noise = (
        own.definite(count * 257, n, "complex64").unflatten(0, (count, 257)) for _ in range(2)
    )
    return partial(torchaudio.functional.mvdr_weights_souden, speech, noise, 0)


PROGRAMS = {
    "gpytorch": (
        gpytorch_step,
        [(1 << 20, 8), (65536, 32), (4096, 32), (4096, 128), (16, 32), (1, 700)],
    ),
    "torch_kf": (kalman_step, [(1_000_000, 4), (100, 4)]),
    "kornia": (homography_step, [(1_000_000, 4), (16, 4)]),
    "torchaudio": (beamformer_step, [(512, 8), (1, 8)]),
}


def programs(options):
    own = Torch(options)
    for package, (make, shapes) in PROGRAMS.items():
        if not find_spec(package):
            print(f"{package} is not installed")
            continue
        for count, n in shapes:
            count = max(count >> max(26 - options.elements, 0), 1)
            step = make(own, count, n)
            name = f"{package}/{count}x{n}"
            own.compare(name, step, step, under=gk.torch.enable, target=0.95, turn=PROGRAM_TURN)


def profile(options):
    own, n = Torch(options), options.sizes[-1]
    profiler, on_card = own.torch.profiler, options.device == "cuda"
    steps = {k: pair[1] for k, pair in passes(own, options.elements, n, "float32").items()}
    if find_spec("gpytorch"):
        steps["gpytorch"] = gpytorch_step(own, (1 << options.elements) // n**2, n)
    activity = profiler.ProfilerActivity.CUDA if on_card else profiler.ProfilerActivity.CPU
    for name, step in steps.items():
        with gk.torch.enable() if name == "gpytorch" else nullcontext():
            own.wait(step())
            with profiler.profile(activities=[activity]) as events:
                own.wait(step())
        times = [
            (x.self_device_time_total if on_card else x.self_cpu_time_total, x.count, x.key)
            for x in events.key_averages()
        ]
        print(f"{name}/{n}: {sum(row[0] for row in times) / 1e3:.3f} ms in kernels")
        for microseconds, count, kernel in sorted(times, reverse=True)[:12]:
            if microseconds:
                print(f"  {microseconds / 1e3:7.3f} ms {count:3} x {kernel[:130]}", flush=True)


def operations(own, count, n, dtype):
    torch, linalg = own.torch, own.torch.linalg
    a, b = own.definite(count, n, dtype), own.random(count, n, 1, dtype=dtype)
    low, lu = linalg.cholesky(a), linalg.lu_factor(a)
    tall, sides = torch.cat([a, a], 1), torch.cat([b, b], 1)
    return {
        "solve": lambda: linalg.solve_ex(a, b)[0],
        "lu_solve": lambda: linalg.lu_solve(*lu, b),
        "slogdet": lambda: linalg.slogdet(a)[1],
        "inv": lambda: linalg.inv_ex(a)[0],
        "cholesky": lambda: linalg.cholesky_ex(a)[0],
        "cholesky_solve": lambda: torch.cholesky_solve(b, low),
        "solve_triangular": lambda: linalg.solve_triangular(low, b, upper=False),
        "solve_triangular, n sides": lambda: linalg.solve_triangular(low.mT, a, upper=True),
        **({"lstsq": lambda: linalg.lstsq(tall, sides)[0]} if n <= 32 else {}),
    }


def crossover(options):
    own = Torch(options)
    forced = partial(gk.torch.enable, "auto")
    for dtype in options.types:
        for n in options.sizes:
            powers = range(options.elements - 8, options.elements + 1, 4)
            for count in sorted({max((1 << power) // n**2, 1) for power in powers}):
                for name, call in operations(own, count, n, dtype).items():
                    own.compare(f"{name}/{count}x{n}/{dtype}", call, call, under=forced)


PARTS = {
    "torch": gradients_in_torch,
    "jax": gradients_in_jax,
    "programs": programs,
    "profile": profile,
    "crossover": crossover,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--device", default="cuda", help="PyTorch's: cuda or cpu")
    parser.add_argument("--elements", type=int, default=26, help="in a batch, as a power of two")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, 8, 16, 25, 32])
    parser.add_argument("--types", nargs="+", default=["float32", "float64"])
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args(arguments)
    print(f"{'':44} {'theirs':>12} {'ours':>12}")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
