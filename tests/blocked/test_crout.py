"""Solves of middling order in one launch."""

import lapack
import numpy as np
import pytest
from batched.harness import check_solve, solve
from linalg.growth import wilkinson

F32, F64, C64, C128 = lapack.TYPES


@pytest.fixture(autouse=True)
def _every_solve_takes_it(device):
    if device.limits.nvidia_arch != 90:
        pytest.skip("Hopper only")
    off_chip = {"largest_order": 0, "batch_order": 0}
    with (
        device.tuning.trying("batched", off_chip),
        device.tuning.trying("crout", {"least_order": 0}),
    ):
        yield


@pytest.mark.parametrize(
    ("dtype", "sides"), [(F64, 1), (C128, 3), (F32, 4), (C64, 1)], ids=lambda x: str(x)
)
def test_eleven_types_around_panel_edges(device, dtype, sides):
    for n in (65, 80, 95):
        rng = np.random.default_rng(n)
        a, singular = lapack.eleven_types(rng, n, dtype)
        check_solve(device, a, lapack.right_sides(rng, a, sides), singular)


def test_verdicts(device):
    n = 70
    a, b = np.tile(np.eye(n), (9, 1, 1)), np.ones((9, n, 1))
    a[1, n - 1, 0], a[2, 5, 5], b[3, 66], b[4], b[5] = np.inf, np.nan, np.nan, 1e308, 1e-300
    a[4] /= 4
    a[5] *= 1e20
    a[6] = wilkinson(n)
    a[7] *= 1e-200
    a[8, 69, 69] = 1e-17
    result = solve(device, a, b)
    assert result.status.tolist() == [0, 3, 3, 3, 1, 1, 5, 0, 1]
    assert (result.value[0] == 1).all()
    assert np.isnan(result.value[1:4]).all()
    np.testing.assert_allclose(result.rcond[[0, 1, 4, 5, 7, 8]], [1, np.nan, 0, 0, 1, 1e-17])


def test_strided_input(device):
    rng = np.random.default_rng(1)
    a = lapack.random(rng, (3, 70, 140), F64)[::-1, :, ::-2].transpose(0, 2, 1)
    check_solve(device, a, lapack.random(rng, (3, 70, 2), F64)[:, :, 1:], np.zeros(3, bool))


def test_each_group_takes_several_matrices_in_several_launches(device, monkeypatch):
    monkeypatch.setattr("gausskit.linalg.lu.crout._LAUNCH_WORK", 1000 * 65**3)
    rng, singular = np.random.default_rng(2), np.isin(np.arange(1999), [3, 1998])
    a = lapack.random(rng, (len(singular), 65, 65), F64)
    a[singular, :, 7] = 0
    b = lapack.right_sides(rng, a, 1)
    result = solve(device, a, b)
    assert (result.status == lapack.SINGULAR * singular).all()
    assert lapack.solve_ratio(*(x[~singular] for x in (a, b, result.value))).max() < 30
