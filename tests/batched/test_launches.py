"""Strides, many right-hand sides, long batches, and which matrices the engine takes."""

import engines
import lapack
import numpy as np
import pytest
from batched import harness
from lapack import ILL_CONDITIONED, NOT_FINITE, OK, SINGULAR, TYPES

import gausskit as gk
from gausskit.linalg.blas import batched, strips
from gausskit.linalg.lu.layout import fits_on_chip

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = TYPES
SIZES = pytest.mark.parametrize(("dtype", "n"), [(FLOAT32, 11), (COMPLEX64, 35)], ids=str)


@SIZES
def test_any_strides_give_the_answer_of_a_copy(device, dtype, n):
    rng = np.random.default_rng(0)
    whole = lapack.random(rng, (10, n + 1, 2 * n), dtype)
    sides = lapack.random(rng, (5, 6, n), dtype)
    for a, b in [
        (whole[::-2, 1:, ::2], sides.transpose(0, 2, 1)),
        (whole[5:, :0:-1, :n].transpose(0, 2, 1), whole[:5, 1:, 7:1:-1]),
        (np.broadcast_to(whole[3, 1:, n:], (5, n, n)), sides.transpose(0, 2, 1)[::-1]),
    ]:
        strided, packed = harness.solve(device, a, b), harness.solve(device, a.copy(), b.copy())
        assert lapack.solve_ratio(a, b, strided.value).max() < lapack.THRESHOLD
        np.testing.assert_array_equal(strided.value, packed.value)
        np.testing.assert_array_equal(strided.rcond, packed.rcond)


def check_trouble_among_many_sides(device, dtype, n):
    rng = np.random.default_rng(0)
    a = lapack.random(rng, (5, n, n), dtype)
    b = lapack.random(rng, (5, n, 101), dtype)
    a[1, :, 2] = 0
    a[2, :, 2], b[2, 0, 50] = 0, np.nan
    b[3, -1, -1] = np.inf
    a[4] /= 1000
    b[4, 0, 1] = np.finfo(dtype).max

    solved = harness.solve(device, a, b)
    assert solved.status.tolist() == [OK, SINGULAR, NOT_FINITE, NOT_FINITE, ILL_CONDITIONED]
    np.testing.assert_array_equal(solved.rcond[1:], [0, np.nan, np.nan, 0])
    assert np.isnan(solved.value[1:4]).all()
    stored = harness.factor(device, a, b)
    assert np.isnan(stored.value[1:3]).all()
    for result in solved, stored:
        assert lapack.solve_ratio(a[:1], b[:1], result.value[:1]) < lapack.THRESHOLD


@SIZES
def test_many_right_hand_sides_are_shared_out(device, dtype, n, monkeypatch):
    dealt = []
    shares = batched.shares_of
    monkeypatch.setattr(batched, "shares_of", lambda *a: dealt.append(shares(*a)) or dealt[-1])
    with device.tuning.trying("strips", {"widest_order": 0, "mma_order": 0}):
        check_trouble_among_many_sides(device, dtype, n)
    assert min(dealt) > 1


def test_many_right_hand_sides_in_several_launches(device, monkeypatch):
    monkeypatch.setattr(strips, "_LAUNCH_WORK", 2 * 35 * 35 * 101)
    check_trouble_among_many_sides(device, COMPLEX64, 35)


def test_long_work_is_split_into_launches(device, monkeypatch, request):
    request.addfinalizer(gk.release_memory)
    gk.release_memory()
    monkeypatch.setattr(batched, "_LAUNCH_WORK", 20_000)
    monkeypatch.setattr(batched, "_CPU_LAUNCH_WORK", 20_000)
    harness.check_everything(device, FLOAT32, 11, 15)
    harness.check_everything(device, FLOAT32, 11, 40)


@pytest.mark.parametrize("count", [1, 65_535, 65_536, 200_003])
def test_the_last_matrix_of_a_long_batch(device, count):
    scales = np.arange(1.0, count + 1)[:, None, None]
    result = harness.invert(device, scales * [[3, 1, 0], [5, 2, 0], [0, 0, 1]])
    error = result.value * scales - [[2, -1, 0], [-5, 3, 0], [0, 0, 1]]
    assert np.abs(error).max() < 1e-13
    assert not result.status.any()


def test_a_determinant_needs_no_estimate(device):
    a = lapack.eleven_types(np.random.default_rng(0), 3, FLOAT64)[0]
    quick, full = gk.slogdet(a, device=device), harness.factor(device, a)
    np.testing.assert_array_equal(quick, (full.sign, full.logarithm))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_the_supported_orders_have_no_gaps(device, dtype):
    supported = [n for n in range(1, 140) if fits_on_chip(device, dtype, n)]
    assert supported == list(range(1, len(supported) + 1))
    assert len(supported) == 128 or (dtype == COMPLEX128 and 80 <= len(supported) < 128)


@pytest.mark.parametrize(("dtype", "n"), [(FLOAT64, 7), (COMPLEX64, 16)], ids=str)
def test_factors_too_large_for_the_cache(device, dtype, n):
    if not device.limits.cpu_kernels:
        pytest.skip("for the CPU kernel")
    rng, count = np.random.default_rng(0), (9 << 20) // (n * n * dtype.itemsize) | 1
    a = lapack.random(rng, (count, n, n), dtype)
    a = a + a.conj().swapaxes(1, 2) + 4 * n * np.eye(n, dtype=dtype)
    b = lapack.random(rng, (count, n, 1), dtype)
    x = gk.lu_factor(a, device=device).solve(b)
    assert lapack.solve_ratio(a, b, x).max() < lapack.THRESHOLD

    expected = np.linalg.cholesky(a)
    a[100, 2, 2] = expected[100] = np.nan
    result = engines.call(device, "cholesky", a, lower=True)
    assert np.flatnonzero(result.status).tolist() == [100]
    tolerance = n * np.finfo(dtype).eps * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(result.value, expected, rtol=0, atol=tolerance)
