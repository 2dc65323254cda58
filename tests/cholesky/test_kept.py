"""Kept factors, both Cholesky's and LU's: transposed solves, inverses and determinants."""

import numpy as np
import pytest
import scipy.linalg
from cholesky import harness, matrices
from cholesky.harness import fetch, run
from lapack import THRESHOLD, TYPES, random, solve_ratio
from linalg.support import assert_close, noise, regular

import gausskit as gk

F32, F64, C64, C128 = TYPES
CASES = [
    (C64, 33),
    (C64, 140),
    *(pytest.param(*case, marks=pytest.mark.gpu) for case in [(C128, 3), (F32, 20), (F64, 257)]),
    *(
        pytest.param(dtype, n, marks=pytest.mark.slow)
        for dtype in TYPES
        for n in (1, 8, 32, 65, 128, 129)
    ),
]


@pytest.mark.parametrize(("dtype", "n"), CASES, ids=str)
def test_transposed_solves_with_lu(any_device, dtype, n):
    rng = np.random.default_rng(n)
    a = random(rng, (3, n, n), dtype)
    kept = run(any_device, gk.lu_factor_ex, a, device=any_device)
    for sides in (2, 40) if n <= 128 else (1, 2, 40):
        b = random(rng, (3, n, sides), dtype)
        for trans in "TNC":
            x = fetch(run(any_device, kept.solve, b, trans=trans))
            assert solve_ratio(matrices.turned(a, trans), b, x).max() < THRESHOLD


@pytest.mark.parametrize(("dtype", "n"), CASES, ids=str)
def test_everything_from_one_cholesky_factor(any_device, dtype, n):
    a, b, lower = matrices.definite((3, n, n), dtype), noise((3, n, 5), dtype), n % 2 == 0
    given = matrices.half(a, lower)
    kept = gk.cho_factor(given, lower, device=any_device)
    given[...] = np.nan
    assert (kept.shape, kept.dtype) == (a.shape, dtype)
    for trans in "NTC":
        harness.assert_solution(matrices.turned(a, trans), b, kept.solve(b, trans))
    harness.assert_solution(a, b, gk.cho_solve(kept, b))
    harness.assert_inverse(a, kept.inv())
    for ours, theirs in zip(kept.slogdet(), np.linalg.slogdet(a), strict=True):
        assert_close(ours, theirs)
    factor, is_lower = kept
    assert is_lower is lower
    harness.assert_factor(a, factor, lower)


@pytest.mark.parametrize("lower", [True, False])
def test_scipy_takes_our_factors(place, lower):
    a, b = matrices.definite((4, 4)), noise(4)
    kept = gk.cho_factor(a, lower, device=place)
    assert_close(scipy.linalg.cho_solve(tuple(kept), b), np.linalg.solve(a, b))
    assert_close(kept.det(), np.linalg.det(a))
    assert_close(kept.solve(b + 1j * b[::-1], "T"), np.linalg.solve(a, b + 1j * b[::-1]))


def test_trans_is_scipys(place):
    a, b = regular((33, 33), C64), noise((33, 2), C64)
    kept, theirs = gk.lu_factor(a, device=place), scipy.linalg.lu_factor(a)
    for trans in range(3):
        assert_close(kept.solve(b, trans), scipy.linalg.lu_solve(theirs, b, trans))
    with pytest.raises(ValueError, match="trans must be"):
        kept.solve(b, "H")


@pytest.mark.parametrize("n", [4, 140])
def test_real_lu_factors_take_complex_sides_transposed(place, n):
    a, b = regular((n, n)), noise((n, 2), C128)
    kept = gk.lu_factor(a, device=place)
    for trans in "TC":
        assert_close(kept.solve(b, trans), np.linalg.solve(a.T, b))
