"""Accuracy and verdicts in each form: on chip, as a tree or a chain, blocked, and in slabs."""

import numpy as np
import pytest
from lapack import TYPES, random
from linalg.support import noise
from lstsq.harness import BLOCKED, CHAIN, GRID, SLABS, adjoint, check, tuned
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit import Status

pytestmark = pytest.mark.slow_if_portable

F32, F64, C64, C128 = TYPES
TALL = [(8, {}), (40, {}), (600, {"grid_registers": 0}), (300, GRID), (40, BLOCKED), (600, SLABS)]
TALL += [(39, CHAIN)]
each_tall_form = pytest.mark.parametrize(("m", "sizes"), TALL, ids=str)


def graded(rng, m, n, dtype):
    """Condition numbers from 2 to near the end of full rank."""
    order, wide = min(m, n), np.result_type(dtype, float)
    left, right = (np.linalg.qr(random(rng, (3, side, order), wide))[0] for side in (m, n))
    eps = np.finfo(dtype).eps
    values = np.geomspace(1, [0.5, eps**0.25, max(eps**0.7, 1e4 * order * eps) ** 0.9], order).T
    return (left * values[:, None] @ adjoint(right)).astype(dtype)


def check_graded(device, m, n, k, dtype):
    rng = np.random.default_rng(m + n)
    a = graded(rng, m, n, dtype)
    check(device, a, a @ random(rng, (3, n, k), dtype))
    check(device, a[2], random(rng, (m, k), dtype))


@pytest.mark.parametrize(("m", "sizes"), TALL, ids=str)
def test_ratios(any_device, m, sizes):
    with tuned(any_device, sizes):
        check_graded(any_device, m, 5, 1, F64)
        check_graded(any_device, 5, m, 1, F64)


def test_blocks_of_several_leaves(any_device):
    with tuned(any_device, {"chain_registers": 0, "block": 64, "block_fraction": 1, "slices": 2}):
        check(any_device, noise((1030, 150)), noise((1030, 20), seed=1))
        check(any_device, noise((150, 1030)), noise((150, 1), seed=1))


@pytest.mark.parametrize(("m", "n", "k"), [(70, 70, 1), (71, 36, 9), (69, 35, 2)])
def test_chains(device, monkeypatch, m, n, k):
    """The sides start within a group or with one, and the batch goes in parts."""
    monkeypatch.setattr("gausskit.linalg.qr.chains._MOST_AT_ONCE", 2)
    with tuned(device, CHAIN):
        check_graded(device, m, n, k, C64)
        check_verdicts(device, m, n, k, C64)


def test_a_large_matrix_serves_a_batch(any_device):
    a, b = noise((140, 150)), noise((2, 3, 140, 2), seed=1)
    x = check(any_device, a, b)
    b[1, 0, 7, 1] = np.nan
    result = gk.lstsq_ex(a, b, device=any_device)
    assert result.status.tolist() == [[0, 0, 0], [Status.NOT_FINITE, 0, 0]]
    x[1, 0] = np.nan
    np.testing.assert_allclose(result.value, x)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        *[(1, 1, 1), (16, 4, 2), (64, 7, 1), (64, 16, 1), (8, 9, 40), (128, 32, 40)],
        *[(9000, 64, 1), (129, 129, 3), (40, 300, 20), (2100, 530, 1)],
    ],
)
def test_every_type(any_device, dtype, m, n, k):
    check_graded(any_device, m, n, k, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n"), [(300_001, 3), (70_001, 140), (50, 70_001), (5000, 1700)])
def test_large(device, m, n):
    for seed in range(3):
        check(device, noise((m, n), F32, seed), noise((m, 1), F32, 9))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_seeded_shapes_agree_with_numpy(any_device, seed):
    rng = np.random.default_rng(seed)
    m, n, k = (int(2 ** rng.uniform(0, top)) for top in (9, 7, 5))
    a, b = random(rng, (m, n), TYPES[seed % 4]), random(rng, (m, k), TYPES[seed % 4])
    right = np.linalg.lstsq(a, b)[0]
    allowed = 10 * np.finfo(a.dtype).eps * np.linalg.cond(a) ** 2 * (1 + np.abs(right).max())
    np.testing.assert_allclose(check(any_device, a, b), right, rtol=0, atol=allowed)


@each_tall_form
def test_hard_matrices(any_device, m, sizes):
    """The normal equations lose every digit of both."""
    lauchli = np.vstack([np.ones(5), 1e-9 * np.eye(5), np.zeros((m - 6, 5))])
    powers = np.vander(np.linspace(1, 1.02, m), 5)
    assert np.linalg.cond(powers) > 1e10
    a, x = np.stack([lauchli, powers]), np.arange(1.0, 6)[:, None]
    with tuned(any_device, sizes):
        result = gk.lstsq_ex(a, a @ x, device=any_device)
    assert not result.status.any()
    assert (np.abs(result.value - x).max(axis=(1, 2)) < 1e-14 * np.linalg.cond(a)).all()
    r = np.linalg.qr(a / np.linalg.norm(a, axis=1, keepdims=True), mode="r")
    ratios = result.rcond * np.linalg.cond(r, 1)
    assert ((ratios > 0.999) & (ratios < (3 if sizes else 1.001))).all()


@each_tall_form
def test_units_do_not_matter(any_device, m, sizes):
    a, b = noise((m, 5)) * np.geomspace(1e-3, 1, m)[:, None], noise(m, seed=1)
    units = np.geomspace(1e-250, 1e250, 5)
    with tuned(any_device, sizes):
        x = gk.lstsq(a * units, b, device=any_device).solution
        y = gk.lstsq((a * units).T, b[:5] * units, device=any_device).solution
    np.testing.assert_allclose(x * units, np.linalg.lstsq(a, b)[0], rtol=1e-11)
    right = np.linalg.lstsq(a.T, b[:5])[0]
    np.testing.assert_allclose(y, right, rtol=0, atol=1e-12 * np.abs(right).max())


def check_verdicts(device, m, n, k, dtype):
    a, b = noise((9, m, n), dtype), noise((9, m, k), dtype, 1)
    tall = a if m > n else a.swapaxes(1, 2)
    tall[1, :, 3] = tall[1, :, 0]
    tall[2, :, 4] = 0
    tall[3, :, 0], tall[3, :, 2] = 1, 0.1
    a[4, -1, 2], b[5, 0, -1] = np.nan, np.inf
    huge = np.finfo(dtype).max ** 0.7
    a[6], b[6], a[7], b[7] = a[6] / huge, b[6] * huge, a[7] * huge, b[7] / huge
    result = gk.lstsq_ex(a, b, device=device)
    bad = [Status.SINGULAR] * 3 + [Status.NOT_FINITE] * 2 + [Status.ILL_CONDITIONED] * 2
    assert result.status.tolist() == [Status.OK, *bad, Status.OK]
    assert np.isnan(result.value[1:6]).all()
    with pytest.raises(ValueError, match=r"NaN or infinity in 2 matrices.*lstsq_ex"):
        gk.lstsq(a, b, device=device)
    with pytest.warns(LinAlgWarning, match=r"2 matrices of 3 \(\[1\], \[2\]\) are rank-deficient"):
        x, residuals, rank = gk.lstsq(a[:3], b[:3], device=device)
    assert (min(m, n) - rank).tolist() == [0, 1, 1]
    right = np.stack([np.linalg.lstsq(*pair)[0] for pair in zip(a[:3], b[:3], strict=True)])
    np.testing.assert_allclose(x, right, atol=100 * np.finfo(dtype).eps)
    squares = (abs(b[:3] - a[:3] @ right) ** 2).sum(axis=1)
    np.testing.assert_allclose(residuals, squares, rtol=1e-4, atol=1e-9)


@each_tall_form
def test_verdicts(any_device, m, sizes):
    with tuned(any_device, sizes):
        check_verdicts(any_device, m, 5, 1, F64)
        check_verdicts(any_device, 5, m, 1, F64)


def test_verdicts_on_many_sides(any_device):
    check_verdicts(any_device, 40, 5, 20, C64)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "n"), [(300_000, 5), (8000, 64), (600, 140), (20_000, 64), (40_000, 140)]
)
def test_verdicts_after_long_sums(any_device, m, n):
    """Rounding must not make a repeated or constant column look independent."""
    check_verdicts(any_device, m, n, 1, F32)
