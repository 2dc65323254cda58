"""Least squares against NumPy and LAPACK's ratios. Most have 5 columns, to share their kernels."""

from types import SimpleNamespace

import numpy as np
import pytest
from linalg.support import TYPES, noise
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit import Status
from gausskit.device.info import Limits
from gausskit.device.interop.native import native
from gausskit.linalg.qr.batched import choose

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def check(device, a, b):
    """The residual is orthogonal to the columns, as LAPACK's qrt17 asks, and x is NumPy's."""
    x, residuals, rank = gk.lstsq(a, b, device=device)
    assert (x.dtype, residuals.dtype, rank.dtype) == (a.dtype, a.real.dtype, np.int32)
    assert (rank == min(a.shape[-2:])).all()
    eps, a = np.finfo(a.dtype).eps, a.astype(np.result_type(a, float))
    left, size = b - a @ x, lambda stack: np.linalg.norm(stack, axis=(-2, -1))
    scale = size(a) * size(x) + size(b)
    assert (size(a.conj().swapaxes(-1, -2) @ left) < 10 * eps * size(a) * scale).all()
    assert (
        size(x - np.linalg.pinv(a) @ b) < 30 * eps * np.linalg.cond(a) ** 2 * scale / size(a)
    ).all()
    errors = np.abs(np.sqrt(residuals) - np.linalg.norm(left, axis=-2))
    assert (errors < 30 * eps * scale[..., None]).all()


@pytest.mark.parametrize(("dtype", "k"), [(F64, 1), (C64, 6)])
def test_batches_and_trees(any_device, dtype, k):
    for count, m in ((37, 17), (3, 100), (2, 513), (1, 45_001)):
        check(any_device, noise((count, m, 5), dtype), noise((count, m, k), dtype, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("m", "n", "k"), [(3, 1, 1), (16, 4, 2), (128, 32, 40), (9000, 64, 1)])
def test_every_type(device, dtype, m, n, k):
    check(device, noise((9, m, n), dtype), noise((9, m, k), dtype, 1))


def test_wide_and_large(any_device):
    for m, n in ((3, 7), (1, 4), (200, 150)):
        check(any_device, noise((2, m, n), C64), noise((2, m, 2), C64, 1))


def test_seeded_shapes_and_broadcasting(place):
    rng = np.random.default_rng(0)
    batches = [(), (1,), (3,), (2, 1), (2, 3)]
    for seed in range(30):
        m, (left, right) = rng.integers(1, 70), rng.integers(len(batches), size=2)
        a = noise((*batches[left], 5, m), seed=seed).swapaxes(-1, -2)
        check(place, a, noise((*batches[right], m, 1), seed=seed + 50))


def test_hard_matrices(any_device):
    """The normal equations lose every digit of both."""
    lauchli = np.vstack([np.ones(5), 1e-9 * np.eye(5), np.zeros((34, 5))])
    powers = np.vander(np.linspace(1, 1.02, 40), 5)
    assert np.linalg.cond(powers) > 1e10
    a, x = np.stack([lauchli, powers]), np.arange(1.0, 6)[:, None]
    result = gk.lstsq_ex(a, a @ x, device=any_device)
    assert not result.status.any()
    assert (np.abs(result.value - x).max(axis=(1, 2)) < 1e-14 * np.linalg.cond(a)).all()
    r = np.linalg.qr(a / np.linalg.norm(a, axis=1, keepdims=True), mode="r")
    np.testing.assert_allclose(result.rcond * np.linalg.cond(r, 1), 1, rtol=1e-3)


@pytest.mark.parametrize("m", [70, 1100])
def test_units_do_not_matter(any_device, m):
    a, b = noise((m, 5)) * np.geomspace(1e-9, 1, m)[:, None], noise(m, seed=1)
    units = np.geomspace(1e-250, 1e250, 5)
    x = gk.lstsq(a * units, b, device=any_device).solution
    np.testing.assert_allclose(x * units, np.linalg.lstsq(a, b)[0], rtol=1e-11)


@pytest.mark.parametrize(("dtype", "k", "m"), [(F64, 1, 40), (C64, 6, 40), (F64, 1, 3000)])
def test_verdicts(any_device, dtype, k, m):
    a, b = noise((8, m, 5), dtype), noise((8, m, k), dtype, 1)
    a[1, :, 3] = a[1, :, 0]
    a[2, :, 4] = 0
    a[3, :, 0], a[3, :, 2] = 1, 0.1
    a[4, -1, 2], b[5, 0, -1] = np.nan, np.inf
    huge = np.finfo(dtype).max ** 0.7
    a[6], b[6] = a[6] / huge, b[6] * huge
    result = gk.lstsq_ex(a, b, device=any_device)
    bad = [Status.SINGULAR] * 3 + [Status.NOT_FINITE] * 2 + [Status.ILL_CONDITIONED]
    assert result.status.tolist() == [Status.OK, *bad, Status.OK]
    assert np.isnan(result.value[1:6]).all()
    with pytest.raises(ValueError, match=r"NaN or infinity in 2 matrices.*lstsq_ex"):
        gk.lstsq(a, b, device=any_device)
    with pytest.warns(LinAlgWarning, match=r"2 matrices of 3 \(\[1\], \[2\]\) are rank-deficient"):
        x, residuals, rank = gk.lstsq(a[:3], b[:3], device=any_device)
    assert rank.tolist() == [5, 4, 4]
    right = np.stack([np.linalg.lstsq(*pair)[0] for pair in zip(a[:3], b[:3], strict=True)])
    np.testing.assert_allclose(x, right, atol=100 * np.finfo(dtype).eps)
    np.testing.assert_allclose(residuals, (abs(b[:3] - a[:3] @ right) ** 2).sum(axis=1), rtol=1e-4)


def test_a_wide_matrix_can_lose_rank(place):
    with pytest.warns(LinAlgWarning, match="the matrix is rank-deficient"):
        x, residuals, rank = gk.lstsq(np.ones((2, 4)), [1, 3], device=place)
    np.testing.assert_allclose([*x, *residuals, rank], [0.5] * 4 + [2, 1])


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 2), (4, 0, 2), (4, 3, 0), (0, 0, 1)])
def test_empty_sides_are_as_in_numpy(place, m, n, k):
    a, b = noise((m, n)), noise((m, k))
    ours, (x, _, rank, _) = gk.lstsq(a, b, device=place), np.linalg.lstsq(a, b)
    np.testing.assert_array_equal(ours.solution, x, strict=True)
    np.testing.assert_allclose(ours.residuals, (b**2).sum(axis=0))
    assert ours.rank == rank
    assert gk.lstsq(np.ones((0, m, n)), b, device=place).solution.shape == (0, n, k)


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


@pytest.mark.slow
def test_under_the_simulator(oclgrind):
    check(oclgrind, noise((1, 520, 2), F32), noise((1, 520, 6), F32, 1))


@pytest.mark.parametrize(("dtype", "n"), [(F32, 64), (C128, 5)])
def test_cuda_builds_without_spills(nvrtc, dtype, n):
    card = SimpleNamespace(limits=Limits(compute_units=1, max_allocation=1, alignment=1))
    kernel = choose(card, np.dtype(dtype), 100, n, 1)
    report = nvrtc(kernel.source, dtype=np.dtype(dtype), group=kernel.group, **kernel.defines)
    assert report.count(" 0 bytes spill stores") == report.count("spill stores") > 0
