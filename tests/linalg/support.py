"""Inputs and measures that the tests of the public functions share."""

import numpy as np

TYPES = [np.float32, np.float64, np.complex64, np.complex128]


def noise(shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform(-1, 1, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.uniform(-1, 1, shape)
    return np.asarray(values, dtype)


def regular(shape, dtype=np.float64, seed=0):
    """Well-conditioned matrices whose largest entries lie off the diagonal, so that they pivot."""
    n = shape[-1]
    return (noise(shape, dtype, seed) + 2 * n * np.roll(np.eye(n), 1, axis=0)).astype(dtype)


def conditioned(n, condition, dtype=np.float64, seed=0):
    left, right = (np.linalg.qr(noise((n, n), dtype, seed + i))[0] for i in range(2))
    return (left * np.geomspace(1, 1 / condition, n)) @ right


def assert_close(actual, expected):
    """Equal in shape and type, and in value to rounding, for a well-conditioned problem."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    allowed = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed)
