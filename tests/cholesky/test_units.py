"""Matrices that only their units make ill-conditioned."""

import numpy as np
import pytest
from cholesky.matrices import turned
from linalg.support import assert_close, noise, regular
from scipy.linalg import LinAlgWarning

import gausskit as gk


def test_a_translation_in_millimetres(place):
    a = np.array([[1, 0, 3000], [0, 1, 0], [0, 0, 1]], np.float32)
    with pytest.warns(LinAlgWarning, match="equilibrate=True"):
        gk.inv(a, device=place)
    inverse = gk.inv(a, equilibrate=True, device=place)
    assert inverse.tolist() == [[1, 0, -3000], [0, 1, 0], [0, 0, 1]]


def test_a_covariance_of_nanometres_and_metres(place):
    a, b, x = np.array([[4e-18, 1e-9], [1e-9, 1]]), [5e-9, 2], [1e9, 1]
    with pytest.warns(LinAlgWarning, match="equilibrate=True"):
        gk.solve(a, b, device=place)
    np.testing.assert_allclose(gk.solve(a, b, equilibrate=True, device=place), x, rtol=1e-14)
    np.testing.assert_allclose(gk.solve(a, b, assume_a="pos", device=place), x, rtol=1e-14)
    # The correlation is a half.
    assert gk.inv_ex(a, assume_a="pos", device=place).rcond == pytest.approx(1 / 3)


def test_variances_of_metres_and_radians(place):
    a = np.array([[1000, 0.05], [0.05, 1e-5]], np.float32)
    assert gk.inv_ex(a, device=place).status == gk.Status.ILL_CONDITIONED
    for options in ({"equilibrate": True}, {"assume_a": "pos"}):
        inverse = gk.inv(a, device=place, **options)
        np.testing.assert_allclose(inverse, np.linalg.inv(a.astype(float)), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "n"), [("complex64", 33), ("float64", 140)])
def test_equilibration_undoes_units(place, dtype, n):
    """The matrix has no zeros, so that scaling its rows and then its columns recovers it."""
    rng, options = np.random.default_rng(n), {"equilibrate": True, "device": place}
    plain = noise((2, n, n), dtype) / 8 + np.linalg.qr(noise((2, n, n), dtype, 1))[0] * n**0.5
    rows, columns = np.exp2(rng.integers(-25, 25, (2, 2, n, 1))).astype(plain.real.dtype)
    a, b = rows * plain * turned(columns, "T"), noise((2, n, 2), dtype)
    assert gk.lu_factor_ex(a, device=place).status.all()
    inverse, kept = np.linalg.inv(plain), gk.lu_factor(a, **options)
    assert kept.rcond.min() > 1e-3 / n
    for ours in (gk.inv(a, **options), kept.inv()):
        assert_close(columns * ours * turned(rows, "T"), inverse)
    for x in (gk.solve(a, rows * b, **options), kept.solve(rows * b)):
        assert_close(columns * x, inverse @ b)
    for trans in "TC":
        assert_close(rows * kept.solve(columns * b, trans), turned(inverse, trans) @ b)
    x = gk.solve(a, columns * b, transposed=True, **options)
    assert_close(rows * x, turned(inverse, "T") @ b)
    for ours, theirs in zip(kept.slogdet(), np.linalg.slogdet(a), strict=True):
        assert_close(ours, theirs)


def test_equilibration_hides_no_fault(place):
    a = regular((5, 4, 4))
    a[1, 2], a[2, :, 1], a[3, 0, 0], a[4] = 0, 0, np.inf, 1 + np.eye(4) * 2**-52
    result = gk.inv_ex(a, equilibrate=True, device=place)
    assert result.status.tolist() == [0, 2, 2, 3, 1]
    assert_close(result.value[0], np.linalg.inv(a[0]))
    with pytest.warns(LinAlgWarning, match="ill-conditioned") as caught:
        gk.inv(a[4], equilibrate=True, device=place)
    assert "equilibrate" not in str(caught[0].message)


def test_an_answer_that_overflows_as_it_is_scaled_back_is_not_ok(place):
    a, b = np.array([[1, 1e-300], [1, -1e-300]]), [1e20, -1e20]
    assert gk.solve_ex(a, b, equilibrate=True, device=place).status == gk.Status.ILL_CONDITIONED
    tiny = a * [1, 1e-10]
    assert gk.inv_ex(tiny, equilibrate=True, device=place).status == gk.Status.ILL_CONDITIONED
