"""Positive definite test matrices, and what a caller may leave in the half that is not read."""

import numpy as np
from lapack import random


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def turned(a, trans):
    return {"N": a, "T": a.swapaxes(-1, -2), "C": adjoint(a)}[trans]


def hermitian(a):
    return a / 2 + adjoint(a) / 2


def triangle(a, lower):
    return np.tril(a) if lower else np.triu(a)


def half(a, lower, *, unit=False):
    """NaN wherever nothing may be read."""
    keep = np.tri(a.shape[-1], k=-unit, dtype=bool)
    return np.ascontiguousarray(np.where(keep if lower else keep.T, a, a.dtype.type(np.nan)))


def definite(shape, dtype=np.float64, seed=0):
    """Dense, with a condition number under 10. Their triangles are well conditioned too."""
    n, dtype = shape[-1], np.dtype(dtype)
    noise = random(np.random.default_rng(seed), shape, dtype) / max(n, 1) ** 0.5
    return (hermitian(noise) + 6 * np.eye(n)).astype(dtype)


def nine_types(rng, n, dtype):
    """The matrices of LAPACK's potrf tests in their order, and which of them are not definite."""
    eps, tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
    basis = np.linalg.qr(random(rng, (n, n), np.result_type(dtype, np.float64)))[0]

    def conditioned(kappa):
        return hermitian(basis * rng.permutation(np.geomspace(1, 1 / kappa, n)) @ adjoint(basis))

    def without(index):
        matrix = conditioned(2)
        matrix[index] = matrix[:, index] = 0
        return matrix

    small = 0.25 * tiny / eps
    matrices = [
        np.diag(np.geomspace(1, 0.5, n)),
        conditioned(2),
        without(0),
        without(n - 1),
        without(n // 2),
        conditioned(np.sqrt(0.1 / eps)),
        conditioned(0.1 / eps),
        conditioned(2) * small,
        conditioned(2) / small,
    ]
    return np.array(matrices).astype(dtype), np.isin(np.arange(1, 10), [3, 4, 5])


def gaussian_process(n, jitter, width=0.01):
    points = np.linspace(0, 1, n)
    return np.exp(-((points[:, None] - points) ** 2) / width) + jitter * np.eye(n)


def low_rank(rng, n, dtype, jitter):
    """A unit diagonal, and ``jitter`` epsilons from a quarter of full rank."""
    thin = random(rng, (n, max(n // 4, 1)), np.result_type(dtype, np.float64))
    thin /= np.linalg.norm(thin, axis=1, keepdims=True)
    return (hermitian(thin @ adjoint(thin)) + jitter * np.finfo(dtype).eps * np.eye(n)).astype(
        dtype
    )


def in_units(rng, a):
    """Each variable in a unit of its own, so that the diagonal spans half of the type's range."""
    reach = np.log10(np.finfo(a.dtype).max) / 4
    units = 10 ** rng.permutation(np.linspace(-reach, reach, a.shape[-1]))
    return (a * np.outer(units, units)).astype(a.dtype)
