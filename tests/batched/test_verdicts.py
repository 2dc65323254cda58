"""Matrices with no answer, or at the ends of the range, beside ordinary ones."""

import lapack
import numpy as np
import pytest
from batched import harness
from batched.test_accuracy import GPU_KERNELS
from lapack import ILL_CONDITIONED, NOT_FINITE, OK, SINGULAR

# The same kernels as there, which are then built only once.
pytestmark = pytest.mark.parametrize(("dtype", "n", "k"), GPU_KERNELS, ids=str)


def identities(count, n, dtype):
    return np.tile(np.eye(n, dtype=dtype), (count, 1, 1))


def test_a_bad_matrix_leaves_its_neighbours_alone(device, dtype, n, k):
    a = identities(9, n, dtype)
    a[1] = 1
    a[3, -1, -1] = 1e-18
    a[5, -1, 0] = np.nan
    a[6, 0, -1] = -np.inf
    a[7, :, 0], a[7, 1, 1] = 0, np.nan
    expected = [OK, SINGULAR, OK, ILL_CONDITIONED, OK, *[NOT_FINITE] * 3, OK]
    good = np.equal(expected, OK)
    b = lapack.random(np.random.default_rng(0), (9, n, k), dtype)

    for result, answer in [
        (harness.invert(device, a), a),
        (harness.solve(device, a, b), b),
        (harness.factor(device, a, b), b),
    ]:
        assert result.status.tolist() == expected
        assert (result.value[good] == answer[good]).all()
        assert np.isfinite(result.value[3]).all()
        assert np.isnan(result.value[[1, 5, 6, 7]]).all()
        np.testing.assert_allclose(result.rcond, [1, 0, 1, 1e-18, 1, *[np.nan] * 3, 1], rtol=1e-5)
    np.testing.assert_array_equal(result.sign, [1, 0, 1, 1, 1, *[np.nan] * 3, 1])
    logarithms = [0, -np.inf, 0, np.log(1e-18), 0, *[np.nan] * 3, 0]
    np.testing.assert_allclose(result.logarithm, logarithms, rtol=1e-6)


def test_one_bad_right_hand_side_spoils_the_whole_answer(device, dtype, n, k):
    a, b = identities(4, n, dtype), np.ones((4, n, k), dtype)
    b[0, -1, -1] = np.inf
    a[2], b[2, 0, 0] = 0, np.nan
    result = harness.solve(device, a, b)
    assert result.status.tolist() == [NOT_FINITE, OK, NOT_FINITE, OK]
    assert np.isnan(result.value[::2]).all()
    assert np.isnan(result.rcond[::2]).all()
    assert (result.value[1::2] == 1).all()


def test_overflow_is_never_silent(device, dtype, n, k):
    huge, tiny = np.finfo(dtype).max, np.finfo(dtype).tiny
    a, b = identities(4, n, dtype), np.ones((4, n, k), dtype)
    # A pivot overflows; the solution does; the inverse does; only the norm would.
    a[0] *= huge
    a[0, 0, 1], a[0, 1, 0] = huge, -huge
    a[1] /= 4
    b[1, 0, -1] = huge
    a[2] *= tiny / 16
    a[3] *= huge / 4
    a[3, :, 0] = huge / 2
    b[3] = a[3, :, :1]

    solved, inverted = harness.solve(device, a, b), harness.invert(device, a)
    assert solved.status.tolist() == [ILL_CONDITIONED] * 3 + [OK]
    assert (solved.rcond[:3] == 0).all()
    np.testing.assert_allclose(solved.value[3, :, 0], np.eye(n)[0], atol=1e-5)
    assert inverted.status.tolist() == [ILL_CONDITIONED, OK, ILL_CONDITIONED, OK]


def test_the_determinant_of_subnormal_numbers_and_permutations(device, dtype, n, k):
    rng = np.random.default_rng(0)
    a = np.array([np.eye(n)[rng.permutation(n)] for _ in range(20)]).astype(dtype)
    signs = np.linalg.det(a).real.round()
    least = np.finfo(dtype).smallest_subnormal
    a[:, :, 0] *= least
    result = harness.factor(device, a)
    assert result.sign.tolist() == signs.tolist()
    np.testing.assert_allclose(result.logarithm, np.log(float(least)), rtol=1e-6)


def test_the_first_zero_on_the_diagonal_is_the_first_zero_column(device, dtype, n, k):
    a, singular = lapack.eleven_types(np.random.default_rng(0), n, dtype)
    diagonals = np.diagonal(harness.factor(device, a).lu[singular], axis1=1, axis2=2)
    assert (diagonals == 0).argmax(axis=1).tolist() == [0, n - 1, n // 2]
