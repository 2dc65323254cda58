"""A call that is written for SciPy or NumPy gives their answer."""

import doctest
from itertools import product

import numpy as np
import pytest
import scipy.linalg
from cholesky.matrices import adjoint, definite
from linalg.support import assert_close, noise

import gausskit as gk
from gausskit.linalg import definite as module


def _mirrored(mirror):
    def fill(a, lower):
        strict = np.tril(a, -1) if lower else np.triu(a, 1)
        return strict + mirror(strict) + np.diag(a.diagonal())

    return fill


# The matrix that each value of assume_a makes of a full one.
MEANINGS = {
    **dict.fromkeys([None, "gen", "general", "banded"], lambda a, _: a),
    **dict.fromkeys(["pos", "positive definite", "her", "hermitian"], _mirrored(adjoint)),
    **dict.fromkeys(["sym", "symmetric"], _mirrored(np.transpose)),
    "diagonal": lambda a, _: np.diag(a.diagonal()),
    "tridiagonal": lambda a, _: np.triu(np.tril(a, 1), -1),
    "lower triangular": lambda a, _: np.tril(a),
    "upper triangular": lambda a, _: np.triu(a),
}


def lopsided(n, dtype):
    """Definite by either triangle, and the two differ."""
    return np.tril(definite((n, n), dtype)) + np.triu(definite((n, n), dtype, 1), 1)


@pytest.mark.parametrize(("dtype", "n"), [("float64", 4), ("complex64", 33), ("complex64", 140)])
@pytest.mark.parametrize("assume_a", MEANINGS)
def test_each_assumption_reads_its_own_part(place, assume_a, dtype, n):
    a, b = lopsided(n, dtype), noise((n, 2), dtype)
    for lower in (True, False):
        meant, options = MEANINGS[assume_a](a, lower), {"assume_a": assume_a, "lower": lower}
        given = np.where(meant == a, a, np.nan)
        assert_close(gk.inv(given, device=place, **options), np.linalg.inv(meant))
        for transposed in (False, True):
            x = gk.solve(given, b, transposed=transposed, device=place, **options)
            assert_close(x, np.linalg.solve(meant.T if transposed else meant, b))


@pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.15.0", reason="SciPy had fewer values of assume_a"
)
@pytest.mark.parametrize("assume_a", MEANINGS)
def test_scipys_positional_arguments(place, assume_a):
    b = noise((4, 2))
    for lower, transposed in product([True, False], repeat=2):
        # SciPy's answer is defined only for a matrix that is as it is said to be.
        a = MEANINGS[assume_a](lopsided(4, "float64"), lower)
        copies = a.copy(), b.copy()
        ours = gk.solve(*copies, lower, True, True, False, assume_a, transposed, device=place)
        assert_close(
            ours, scipy.linalg.solve(a, b, lower, False, False, True, assume_a, transposed)
        )
        np.testing.assert_equal(copies, (a, b))


def test_each_function_reads_the_triangle_that_its_namesake_does(place):
    a, b = lopsided(4, "float64"), noise((4, 2))
    assert_close(gk.cholesky(a, device=place), np.linalg.cholesky(a))
    assert_close(gk.cholesky(a, upper=True, device=place), scipy.linalg.cholesky(a))
    for lower in (True, False):
        assert_close(gk.cholesky(a, lower, device=place), scipy.linalg.cholesky(a, lower))
    theirs = scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), b)
    assert_close(gk.cho_solve(gk.cho_factor(a, device=place), b), theirs)
    assert_close(gk.solve(a, b, assume_a="pos", device=place), theirs)
    assert_close(gk.solve_triangular(a, b, device=place), scipy.linalg.solve_triangular(a, b))


def test_overwriting_and_checking_change_nothing(place):
    a, b = np.asfortranarray(definite((4, 4))), noise(4)
    given = a.copy("F"), b.copy()
    options = {"check_finite": False, "device": place}
    gk.cholesky(given[0], overwrite_a=True, **options)
    gk.lu_factor(given[0], overwrite_a=True, **options)
    for call in (gk.inv, gk.det, gk.lu_factor_ex, gk.cholesky_ex, gk.cho_factor_ex):
        call(given[0], overwrite_a=True, **options)
    pair = tuple(gk.cho_factor(given[0], overwrite_a=True, **options))
    gk.cho_solve(pair, given[1], overwrite_b=True, **options)
    gk.solve_triangular(*given, overwrite_b=True, **options)
    np.testing.assert_equal(given, (a, b))
    with pytest.raises(ValueError, match="NaN"):
        gk.cholesky(a * np.nan, **options)


@pytest.mark.parametrize("lower", [False, True])
def test_scipys_pair_for_a_batch_has_a_flag_for_each_matrix(place, lower):
    a, b = definite((2, 4, 4)), noise((4, 2))
    factors = np.stack([scipy.linalg.cho_factor(matrix, lower)[0] for matrix in a])
    assert_close(gk.cho_solve((factors, np.full(2, lower)), b, device=place), np.linalg.solve(a, b))
    with pytest.raises(TypeError, match="a pair"):
        gk.cho_solve((factors, np.array([True, False])), b, device=place)


def test_kept_factors_slice_as_scipys_pair(place):
    kept = gk.cho_factor(4 * np.eye(4), device=place)
    np.testing.assert_equal(kept[:], (2 * np.eye(4), False))
    assert kept[1:] == (False,)


def test_kept_factors_refuse_another_device(place):
    kept = gk.cho_factor(4 * np.eye(4), device=place)
    for name in ("auto", place, kept.device):
        assert gk.cho_solve(kept, np.ones(4), device=name).tolist() == [0.25] * 4
    for other in {d.backend for d in gk.devices() if "Oclgrind" not in d.name} - {place}:
        with pytest.raises(ValueError, match=f"the factors are on {place}"):
            gk.cho_solve(kept, np.ones(4), device=other)
    with pytest.raises(ValueError, match="unknown device"):
        gk.cho_solve(kept, np.ones(4), device="gpu")


def test_the_examples_in_the_docstrings():
    failed, tried = doctest.testmod(module, extraglobs={"Status": gk.Status})
    assert (failed, tried > 0) == (0, True)
