"""Fit a Gaussian process to noisy samples of a curve, and predict between them.

One Cholesky factorisation of each covariance matrix gives both terms of the marginal likelihood.
The best one then gives the predictions, and its triangle their uncertainty.

    python examples/gaussian_process.py [POINTS] [DEVICE]
"""

import sys

import numpy as np

import gausskit as gk

NOISE = 0.1


def curve(x):
    return np.sin(12 * x) * np.exp(-x)


def covariance(s, t, length):
    return np.exp(-0.5 * (np.subtract.outer(s, t) / length) ** 2)


def fit(x, y, length, device):
    """The log marginal likelihood, the factors and the weights."""
    matrix = covariance(x, x, length) + NOISE**2 * np.eye(len(x))
    factors = gk.cho_factor(matrix, lower=True, device=device)
    weights = factors.solve(y)
    likelihood = -0.5 * (y @ weights + factors.slogdet().logabsdet + len(x) * np.log(2 * np.pi))
    return likelihood, factors, weights


def main(points=1000, device=None):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, int(points))
    y = curve(x) + rng.normal(0, NOISE, len(x))

    fits = {length: fit(x, y, length, device) for length in (0.02, 0.05, 0.1, 0.2, 0.5)}
    length = max(fits, key=lambda length: fits[length][0])
    _, factors, weights = fits[length]

    grid = np.linspace(0, 1, 200)
    cross = covariance(x, grid, length)
    mean = weights @ cross
    triangle, lower = factors
    whitened = gk.solve_triangular(triangle, cross, lower=lower, device=device)
    deviation = np.sqrt(1 - np.sum(whitened**2, axis=0))
    error = mean - curve(grid)

    print(f"fitted {len(x):,} points on {factors.device}; condition number {1 / factors.rcond:.2g}")
    print(f"length scale: {length}")
    print(f"rms error: {np.sqrt(np.mean(error**2)):.4f}")
    print(f"predicted error: {np.sqrt(np.mean(deviation**2)):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
