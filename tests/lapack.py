"""LAPACK's test matrices and ratios."""

import numpy as np

TYPES = [np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")]
OK, ILL_CONDITIONED, SINGULAR, NOT_FINITE = range(4)
THRESHOLD = 30


def random(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def eleven_types(rng, n, dtype):
    """The matrices of LAPACK's getrf tests in their order, and which of them are singular."""
    eps, tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
    wide = np.result_type(dtype, np.float64)

    def conditioned(kappa):
        left, right = (np.linalg.qr(random(rng, (n, n), wide))[0] for _ in range(2))
        return left * np.geomspace(1, 1 / kappa, n) @ right

    def without(columns):
        matrix = conditioned(2)
        matrix[:, columns] = 0
        return matrix

    upper = np.linalg.qr(conditioned(2))[1]
    small = 0.25 * tiny / eps
    matrices = [
        np.diag(rng.choice([-1, 1], n) * np.geomspace(1, 0.5, n)),
        upper,
        upper.T,
        conditioned(2),
        without(0),
        without(n - 1),
        without(slice(n // 2, None)),
        conditioned(np.sqrt(0.1 / eps)),
        conditioned(0.1 / eps),
        conditioned(2) * small,
        conditioned(2) / small,
    ]
    return np.array(matrices).astype(dtype), np.isin(np.arange(1, 12), [5, 6, 7])


def right_sides(rng, a, k):
    """Right-hand sides whose solutions are of order one."""
    return a @ random(rng, (*a.shape[:2], k), a.dtype)


def _precise(array):
    return array.astype(np.result_type(array.dtype, np.longdouble if _is_double(array) else float))


def _is_double(array):
    return array.dtype.char in "dD"


def _norm(matrices):
    return np.abs(matrices).sum(axis=-2).max(axis=-1)


def roundoff(array):
    return float(np.finfo(array.dtype).eps) / 2


def inverse_ratio(a, inverse):
    """The smaller of the left and right residuals."""
    n, wide_a, wide_inverse = a.shape[-1], _precise(a), _precise(inverse)
    left, right = (_norm(p - np.eye(n)) for p in (wide_inverse @ wide_a, wide_a @ wide_inverse))
    return np.minimum(left, right) / (_norm(wide_a) * _norm(wide_inverse) * n * roundoff(a))


def solve_ratio(a, b, x):
    residual = np.abs(b - _precise(a) @ _precise(x)).sum(axis=-2)
    worst = (residual / np.abs(_precise(x)).sum(axis=-2)).max(axis=-1)
    return worst / _norm(_precise(a)) / roundoff(a)


def factor_ratio(a, lu, order):
    n, wide = a.shape[-1], _precise(lu)
    assert (np.sort(order) == np.arange(n)).all()
    product = (np.tril(wide, -1) + np.eye(n)) @ np.triu(wide)
    residual = _norm(product - np.take_along_axis(a, order[:, :, None], axis=1))
    return residual / np.maximum(_norm(_precise(a)), np.finfo(a.dtype).tiny) / (n * roundoff(a))


def true_rcond(a):
    wide = a.astype(np.result_type(a.dtype, float))
    return 1 / np.linalg.cond(wide / np.abs(wide).max(axis=(1, 2), keepdims=True), 1).real
