"""The steady state by SciPy's sparse LU in float64, assembled from the definition."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gausskit.heat import Convective, Flux
from gausskit.heat.problem.conditions import parse_boundary


def direct_steady(
    u, *, dx=1.0, conductivity=1.0, source=0.0, boundary="fixed", capacity=None, held=()
):
    """For a grid in which every conducting cell can drain, if only to the `held` cells."""
    k = np.broadcast_to(np.asarray(conductivity, float), u.shape)
    cells = np.arange(u.size).reshape(u.shape)
    b, ground, free = np.zeros(u.shape) + source, np.zeros(u.shape), k > 0
    links, free.flat[list(held)] = [], False
    for axis, pair in enumerate(parse_boundary(boundary, u.shape)):
        step, beside = np.broadcast_to(dx, u.ndim)[axis], np.roll(k, -1, axis)
        link = 2 * k * beside / np.maximum(k + beside, 1e-300) / step**2
        for end, face in zip((0, -1), pair, strict=True):
            layer = (*[slice(None)] * axis, end)
            if face == "fixed":
                free[layer] = False
            elif isinstance(face, Flux):
                b[layer] += face.inflow / step
            elif isinstance(face, Convective):
                film = face.h * k[layer] / (k[layer] + face.h * step / 2) / step
                ground[layer] += film
                b[layer] += film * face.ambient
        if face != "periodic":
            link[layer] = 0
        links.append((link.ravel(), cells.ravel(), np.roll(cells, -1, axis).ravel()))
    g, low, high = map(np.concatenate, zip(*links, strict=True))
    free, x = free.ravel(), u.astype(float).ravel()
    if free.any():
        each = np.tile(np.arange(len(g)), 2)
        across = sparse.csr_array((np.repeat([1.0, -1.0], len(g)), (each, np.append(low, high))))
        matrix = across.T @ sparse.diags_array(g) @ across + sparse.diags_array(ground.ravel())
        lu = splu(sparse.csc_array(matrix)[free][:, free], permc_spec="MMD_AT_PLUS_A")
        # Refined by differences, which keep their digits at any contrast.
        for _ in range(4):
            inflow = b.ravel() - ground.ravel() * x - across.T @ (g * (across @ x))
            x[free] += lu.solve(inflow[free])
    return x.reshape(u.shape)
