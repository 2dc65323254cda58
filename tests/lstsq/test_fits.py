"""Least squares through the public functions. Most have 5 columns, to share their kernels."""

import numpy as np
import pytest
from linalg.support import noise
from lstsq.harness import check
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit.device.interop.native import native

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


@pytest.mark.parametrize(("dtype", "k"), [(F64, 1), (C64, 6)])
def test_batches_and_trees(any_device, dtype, k):
    for count, m in ((37, 17), (3, 100), (2, 513), (1, 45_001)):
        check(any_device, noise((count, m, 5), dtype), noise((count, m, k), dtype, 1))


def test_seeded_shapes_and_broadcasting(place):
    rng = np.random.default_rng(0)
    batches = [(), (1,), (3,), (2, 1), (2, 3)]
    for seed in range(30):
        m, (left, right) = rng.choice([1, 4, 5, 6, 17, 69]), rng.integers(len(batches), size=2)
        a = noise((*batches[left], 5, m), seed=seed).swapaxes(-1, -2)
        check(place, a, noise((*batches[right], m, 1), seed=seed + 50))


def test_a_wide_matrix_can_lose_rank(place):
    with pytest.warns(LinAlgWarning, match="the matrix is rank-deficient"):
        x, residuals, rank = gk.lstsq(np.ones((5, 8)), [1, 3, 2, 2, 2], device=place)
    np.testing.assert_allclose([*x, *residuals, rank], [0.25] * 8 + [2, 1])


def test_a_shared_matrix_can_lose_rank(place):
    a, b = noise((20, 5))[:, [0, 1, 2, 3, 0]], noise((7, 20, 1), seed=1)
    with pytest.warns(LinAlgWarning, match="7 matrices"):
        x, _, rank = gk.lstsq(a, b, device=place)
    assert rank.tolist() == [4] * 7
    np.testing.assert_allclose(x, np.linalg.pinv(a) @ b)


@pytest.mark.parametrize("is_wide", [False, True])
def test_lost_rank_follows_broadcasting(place, is_wide):
    a = noise((3, 1, 20, 5))
    a[1, 0, :, 2] = a[1, 0, :, 1]
    a = a.swapaxes(-1, -2) if is_wide else a
    b = noise((4, a.shape[-2], 1), seed=1)
    with pytest.warns(LinAlgWarning, match=r"4 matrices of 12 \(\[1, 0\]"):
        x, residuals, rank = gk.lstsq(a, b, device=place)
    assert rank.tolist() == [[5] * 4, [4] * 4, [5] * 4]
    np.testing.assert_allclose(x, np.linalg.pinv(a) @ b, atol=1e-12)
    np.testing.assert_allclose(residuals, ((b - a @ x) ** 2).sum(axis=-2), atol=1e-12)


def test_lost_rank_hides_no_overflow(place):
    a, b = noise((2, 20, 5)) * [[[0]], [[1e-200]]], noise(20) * 1e200
    with pytest.warns(LinAlgWarning) as caught:
        gk.lstsq(a, b, device=place)
    assert "matrix [1] of the batch is ill-conditioned" in str(caught[0].message)
    assert "matrix [0] of the batch is rank-deficient" in str(caught[1].message)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 2), (4, 0, 2), (4, 3, 0), (0, 0, 1)])
def test_empty_sides_are_as_in_numpy(place, m, n, k):
    a, b = noise((m, n)), noise((m, k))
    ours, (x, _, rank, _) = gk.lstsq(a, b, device=place), np.linalg.lstsq(a, b)
    np.testing.assert_array_equal(ours.solution, x, strict=True)
    np.testing.assert_allclose(ours.residuals, (b**2).sum(axis=0))
    assert ours.rank == rank
    assert gk.lstsq(np.ones((0, m, n)), b, device=place).solution.shape == (0, n, k)


def test_an_empty_side_hides_no_verdict(place):
    with pytest.raises(ValueError, match="NaN"):
        gk.lstsq(np.zeros((3, 0)), np.full(3, np.nan), device=place)
    with pytest.warns(LinAlgWarning, match="rank-deficient"):
        assert gk.lstsq(np.ones((3, 2)), np.zeros((3, 0)), device=place).rank == 1


def test_bad_shapes():
    with pytest.raises(ValueError, match=r"must have shape \(4,\)"):
        gk.lstsq(np.ones((4, 2)), np.ones(2))
    with pytest.raises(ValueError, match="single column"):
        gk.lstsq(np.ones(4), np.ones(4))


def test_streamed_batches(place):
    a, b = noise((6000, 20, 5)), noise((6000, 20, 1), seed=1)
    a[5999, :, 1], out = 0, np.empty((6000, 5, 1))
    with pytest.warns(LinAlgWarning, match=r"matrix \[5999\]"):
        assert gk.lstsq(a, b, device=place, out=out).rank[-2:].tolist() == [5, 4]
    np.testing.assert_allclose(out, np.linalg.pinv(a) @ b, atol=1e-12)
    check(place, a[0], noise((30_000, 20, 1)))


def test_a_streamed_batch_resumes(tmp_path):
    a, b = noise((9000, 20, 5)), noise((9000, 20, 1), seed=1)
    checkpoint, seen = gk.Checkpoint(tmp_path / "fits.ckpt", every=0), []

    def interrupt(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gk.lstsq(a, b, device="host", checkpoint=checkpoint, progress=interrupt)
    resumed = gk.lstsq(a, b, device="host", checkpoint=checkpoint, progress=seen.append)
    assert seen[0] > 0.5
    for got, right in zip(resumed, gk.lstsq(a, b, device="host"), strict=True):
        np.testing.assert_array_equal(got, right)


def test_dask():
    a, b = noise((6, 20, 5)), noise(20, seed=1)
    lazy = gk.lstsq(pytest.importorskip("dask.array").from_array(a, (4, 20, 5)), b, device="host")
    for got, right in zip(lazy, gk.lstsq(a, b, device="host"), strict=True):
        np.testing.assert_allclose(got.compute(), right, strict=True)


def test_the_devices_own_arrays(device):
    a, b = noise((3, 20, 5)), noise((3, 20, 1), seed=1)
    a[1, :, 0] = a[1, :, 1]
    with device.session():
        own = [native(device, device.to_device(array)) for array in (a, b)]
    with pytest.warns(LinAlgWarning):
        x, _, rank = gk.lstsq(*own, device=device)
    assert rank.get().tolist() == [5, 4, 5]
    np.testing.assert_allclose(x.get(), np.linalg.pinv(a) @ b, atol=1e-12)
