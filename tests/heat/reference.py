"""Random problems, and the discretisation again from its definition, in plain float64."""

import numpy as np

from gausskit.heat import Convective, Flux


def random_problem(seed, shape, dtype, boundary="fixed", per_cell=(), source=0.0):
    """A field, and keyword arguments for `evolve`."""
    rng = np.random.default_rng(seed)
    arguments = {
        "dx": tuple(rng.uniform(0.5, 1.5, len(shape))),
        "conductivity": 1.3,
        "capacity": 0.7,
        "source": source,
        "boundary": boundary,
    }
    for name in per_cell:
        arguments[name] = rng.uniform(0.3, 2, shape).astype(dtype)
    # With a flux, perfect insulators would take the problem away from the fused kernels.
    if "conductivity" in per_cell and "Flux" not in str(boundary):
        arguments["conductivity"][rng.random(shape) < 0.05] = 0
    return rng.random(shape).astype(dtype), arguments


def reference_steps(u, steps, dt, *, dx, conductivity, capacity, source, boundary):
    u = u.astype(np.float64)
    k = np.broadcast_to(np.asarray(conductivity, np.float64), u.shape)
    per_axis = boundary if isinstance(boundary, list) else [boundary] * u.ndim
    pairs = [pair if isinstance(pair, tuple) else (pair, pair) for pair in per_axis]
    for _ in range(steps):
        inflow = np.zeros(u.shape) + source
        free = np.ones(u.shape, bool)
        for axis, (step, pair) in enumerate(zip(dx, pairs, strict=True)):
            for shift, end, face in zip((1, -1), (0, -1), pair, strict=True):
                other = np.roll(k, shift, axis)
                mean = 2 * k * other / np.maximum(k + other, 1e-300)
                through = mean * (np.roll(u, shift, axis) - u) / step
                layer = (*[slice(None)] * axis, end)
                if isinstance(face, Flux):
                    through[layer] = face.inflow
                elif isinstance(face, Convective):
                    series = face.h * k[layer] / (k[layer] + face.h * step / 2)
                    through[layer] = series * (face.ambient - u[layer])
                elif face != "periodic":
                    through[layer] = 0
                    free[layer] &= face != "fixed"
                inflow += through / step
        u = u + free * dt * inflow / capacity
    return u
