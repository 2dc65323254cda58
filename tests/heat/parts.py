"""Random parts, with every kind of cell and surface, and their heat balance from its definition."""

import numpy as np
from scipy.optimize import brentq

from gausskit.heat import Anisotropic, Convective, Fixed, Flux, Radiative

SIGMA = 5.670374419e-8


def random_condition(rng, shape, kinds):
    def value(low, high):
        return (
            rng.uniform(low, high, shape)
            if shape and rng.random() < 0.5
            else rng.uniform(low, high)
        )

    return {
        "held": lambda: Fixed(value(0, 3)),
        "flux": lambda: Flux(value(-1, 1)),
        "cooled": lambda: Convective(h=value(0.1, 4), ambient=value(0, 3)),
        "hot": lambda: Radiative(
            emissivity=value(0.2, 1), ambient=value(0, 3), offset=200, h=value(0, 1), fluid=1.5
        ),
    }.get(kind := str(rng.choice(kinds)), lambda: kind)()


def random_part(seed, shape, dtype=np.float64, *, radiation=True):
    """A field, and keyword arguments. Every solid cell is near some surface that can drain it."""
    rng = np.random.default_rng(seed)
    draining = ["held", "cooled", *["hot"] * radiation]
    kinds, boundary = [*draining, "flux", "insulated"], []
    for axis in range(len(shape)):
        face = shape[:axis] + shape[axis + 1 :]
        pair = tuple(random_condition(rng, face, [*kinds, "fixed"]) for _ in "lh")
        boundary.append("periodic" if rng.random() < 0.25 else pair)
    labels = rng.choice(3, shape, p=[0.84, 0.08, 0.08])
    labels.flat[labels.size // 2] = 1
    if len(shape) == 1:
        kinds = draining
    k = [rng.uniform(0.3, 3, shape).astype(dtype) for _ in shape]
    if len(shape) > 1:
        k[0][labels == 2] = 0
        k[-1] = 1.7
    return rng.random(shape).astype(dtype), {
        "dx": [rng.uniform(0.3, 2, n) if rng.random() < 0.7 else 0.8 for n in shape],
        "conductivity": Anisotropic(*k) if seed % 2 else k[0],
        "capacity": rng.uniform(0.5, 2, shape).astype(dtype),
        "source": rng.uniform(-0.2, 0.4, shape).astype(dtype) if seed % 3 else 0.1,
        "boundary": boundary,
        "regions": {
            "air": (labels == 1, random_condition(rng, shape, draining)),
            "pipe": (labels == 2, random_condition(rng, shape, kinds)),
        },
    }


def through(condition, place, inner, depth):
    """The inflow per unit area through one cell face."""
    if condition == "insulated":
        return 0.0
    c = {name: v[place] if np.ndim(v) else v for name, v in vars(condition).items()}
    if isinstance(condition, Flux):
        return c["inflow"]
    if isinstance(condition, Fixed):
        return (c["temperature"] - inner) / depth

    def gained(surface):
        if isinstance(condition, Convective):
            return c["h"] * (c["ambient"] - surface)
        fourth = (c["ambient"] + c["offset"]) ** 4 - (surface + c["offset"]) ** 4
        return SIGMA * c["emissivity"] * fourth + c["h"] * (c["fluid"] - surface)

    return gained(brentq(lambda t: gained(t) - (t - inner) / depth, -150, 500, xtol=1e-14))


def balance(u, *, dx, conductivity, capacity, source, boundary, regions):
    """Each cell's rate of warming, the flow through each surface, and the sources' total."""
    u, shape = u.astype(float), u.shape
    widths = [np.broadcast_to(entry, n) for entry, n in zip(dx, shape, strict=True)]
    along = getattr(conductivity, "along", [conductivity] * u.ndim)
    k = [np.broadcast_to(values, shape).astype(float) for values in along]
    pairs = [pair if isinstance(pair, tuple) else (pair, pair) for pair in boundary]
    region = {tuple(c): name for name, (mask, _) in regions.items() for c in np.argwhere(mask)}
    rates, flows, power = np.zeros(shape), {}, 0.0

    def is_held(cell):
        ends = zip(cell, shape, pairs, strict=True)
        return any(
            (i == 0 and p[0] == "fixed") or (i == n - 1 and p[1] == "fixed") for i, n, p in ends
        )

    for cell in np.ndindex(shape):
        if cell in region or is_held(cell):
            continue
        volume = np.prod([w[i] for w, i in zip(widths, cell, strict=True)])
        heat = volume * float(np.broadcast_to(source, shape)[cell])
        power += heat
        for axis, side in np.ndindex(u.ndim, 2):
            i, face = cell[axis] + 2 * side - 1, pairs[axis][side]
            other = (*cell[:axis], i % shape[axis], *cell[axis + 1 :])
            depth, name = widths[axis][cell[axis]] / 2 / k[axis][cell], None
            outer = f"{'xyz'[axis]}_{('min', 'max')[side]}"
            if i != other[axis] and face != "periodic":
                name, flux = outer, through(face, cell[:axis] + cell[axis + 1 :], u[cell], depth)
            elif other in region:
                name = region[other]
                flux = through(regions[name][1], other, u[cell], depth)
            else:
                name = outer if is_held(other) or i != other[axis] else None
                flux = (u[other] - u[cell]) / (
                    depth + widths[axis][other[axis]] / 2 / k[axis][other]
                )
            inflow = flux * volume / widths[axis][cell[axis]]
            heat += inflow
            flows[name] = flows.get(name, 0.0) + inflow
        rates[cell] = heat / volume / np.broadcast_to(capacity, shape)[cell]
    flows.pop(None, None)
    return rates, flows, power
