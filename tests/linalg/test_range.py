"""Determinants from the pivots, subnormal numbers and underflow."""

import numpy as np
import pytest
from linalg.growth import wilkinson
from linalg.support import TYPES, regular
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit.cli import main

# With these counts the host loops over LAPACK, and interleaves.
COUNTS = pytest.mark.parametrize("count", [1, 40])


@COUNTS
def test_small_determinants_are_exact(any_device, count):
    for a, expected in [([[5.0]], 5), (np.float32([[3, 6], [9, 12]]), -18), ([[1, 2], [3, 6]], 0)]:
        a = np.tile(a, (count, 1, 1))
        assert (gk.det(a, device=any_device) == expected).all()
        assert not expected or (gk.lu_factor(a, device=any_device).det() == expected).all()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", [6, 300])
def test_a_product_of_pivots_may_leave_the_range_on_its_way(place, n, dtype):
    far = 2.0 ** (np.finfo(dtype).maxexp - 10)
    diagonal = np.repeat([far, 1 / far], n // 2).astype(dtype)
    diagonal[0] *= 3j if np.dtype(dtype).kind == "c" else 3
    assert gk.det(np.diag(diagonal), device=place) == diagonal[0] / far


def test_the_command_prints_the_product_of_the_pivots(place, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("5 0\n0 7\n")
    assert main(["det", str(tmp_path / "a.txt"), "--device", place]) == 0
    assert float(capsys.readouterr().out) == 35


def test_a_determinant_warns_as_soon_as_it_loses_digits(place):
    assert gk.det(np.diag([2.0**-1000, 2.0**-60]), device=place) == 2.0**-1060
    with pytest.warns(RuntimeWarning, match="underflowed"):
        gk.det(np.diag([1e-300, 1e-20]), device=place)


@COUNTS
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_subnormal_column_keeps_its_determinant(any_device, count, dtype):
    a = np.tile(np.array([[2, 1], [1, 3]], dtype) * [2.0**-1030, 1], (count, 1, 1))
    sign, size = gk.slogdet(a, device=any_device)
    np.testing.assert_allclose([sign, size], [[1] * count, [np.log(5) - 1030 * np.log(2)] * count])


@pytest.mark.parametrize(("dtype", "power"), [(np.float32, -130), (np.float64, -1030)])
@pytest.mark.parametrize("n", [40, 140])
def test_a_subnormal_pivot_in_mid_elimination(place, n, dtype, power):
    a = regular((n, n)).round(1)
    expected = np.linalg.slogdet(a).logabsdet + (power - 6) * np.log(2)
    a[:, n // 2] *= 2.0 ** (power - 6)
    assert gk.slogdet(a.astype(dtype), device=place).logabsdet == pytest.approx(expected, abs=1e-3)


@COUNTS
@pytest.mark.parametrize("n", [2, 10, 130])
def test_underflow_is_reported_like_overflow(place, n, count):
    count = min(count, 400 // n)
    # The answer vanishes; it is subnormal; b is; b is zero; only one entry of the answer vanishes.
    scales = np.array([1e200, 1e200, 1e-200, 1e200, 1e200])[:, None, None, None]
    a, b = scales * np.tile(np.eye(n), (count, 1, 1)), np.ones((5, count, n, 2))
    b[..., 1] = np.array([1e-200, 1e-115, 1e-320, 0, 1])[:, None, None]
    b[4, :, 0, 1] = 1e-200
    expected = np.array([1, 1, 1, 0, 0])[:, None]
    for matrices, sides in ((a, b), (a, b[..., 1:]), (a[:, :1], b)):
        result = gk.solve_ex(matrices, sides, device=place)
        assert (result.status == expected).all()
        assert ((result.rcond == 0) == expected).all()
    with pytest.warns(LinAlgWarning, match="underflowed"):
        gk.solve(a[0], b[0], device=place)
    with pytest.warns(LinAlgWarning, match="underflowed"):
        gk.lu_factor(a[0], device=place).solve(b[0])
    assert gk.solve_ex(a[0, 0], b[0, 0], device=place, precision="mixed").status == 1


@COUNTS
def test_a_matrix_that_is_wholly_subnormal_is_not_ok(place, count):
    a = np.tile(np.array([[3, 1], [1, 7]]) * 2.0**-1070, (count, 1, 1))
    assert (gk.solve_ex(a, [1e-300, 1e-300], device=place).status == 1).all()
    assert (gk.lu_factor_ex(a, device=place).status == 1).all()


@pytest.mark.parametrize("n", [20, 60])
def test_growth_near_the_top_of_the_range_is_not_ok(place, n):
    a = wilkinson(n) * 2.0 ** np.arange(1000, 1023)[:, None, None]
    assert gk.inv_ex(a, device=place).status.all()
    assert gk.lu_factor_ex(a, device=place).status.all()


def test_the_portable_kernels_report_underflow(device):
    a = np.tile(np.float32(1e30) * np.eye(11, dtype="f"), (3, 1, 1))
    b = np.ones((3, 11, 15), "f")
    b[1, :, 13], b[2, 1:, 13] = 1e-20, 1e-20
    assert gk.solve_ex(a, b, device=device).status.tolist() == [0, 1, 0]
    assert gk.solve_ex(a[0], b, device=device).status.tolist() == [0, 1, 0]


def test_a_system_that_several_teams_judge(device):
    a, b = 1e200 * np.eye(3), np.ones((3, 3, 50_000))
    b[1, :, 40_001], b[2, 1, 49_999] = 1e-200, np.nan
    result = gk.solve_ex(a, b, device=device)
    assert result.status.tolist() == [0, 1, 3]
    assert np.isnan(result.value).mean(axis=(1, 2)).tolist() == [0, 0, 1]
