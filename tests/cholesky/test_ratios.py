"""LAPACK's ratios for Cholesky's factors, solves and inverses."""

from itertools import product

import numpy as np
import pytest
from cholesky import harness, matrices
from cholesky.harness import check, check_nine_types, fetch, run, tuned
from engines import put
from lapack import TYPES

import gausskit as gk

pytestmark = pytest.mark.slow_if_portable

F32, F64, C64, C128 = TYPES
# Where a team or a grid grows, where rows.cl gives way to grid.cl, and where the chip is full.
ON_CHIP = [1, 2, 4, 5, 6, 7, 8, 9, 16, 17, 24, 25, 32, 33, 48, 49, 64, 65, 96, 97, 127, 128]
BLOCKED = [129, 160, 161, 192, 193, 255, 256, 257, 511, 512, 513]


@pytest.mark.parametrize(
    ("dtype", "n", "lower", "sides"), [(F64, 4, True, 1), (C64, 33, False, 5)], ids=str
)
def test_on_chip(any_device, dtype, n, lower, sides):
    orders = [n] if harness.compiles_for_each_order(any_device) else [1, 2, 3, 8, 17, 33, 128]
    for order in orders:
        check_nine_types(any_device, dtype, order, lower, sides)


@pytest.mark.parametrize(
    ("dtype", "n"),
    [(C64, 33), *(pytest.param(*case, marks=pytest.mark.gpu) for case in [(F32, 256), (F64, 131)])],
    ids=str,
)
def test_a_batch_stays_on_chip_beyond_a_lone_matrix(device, dtype, n):
    a, failing = matrices.nine_types(np.random.default_rng(n), n, dtype)
    with tuned(device, largest_order=0, batch_order=n):
        jobs = "factor", "solve", "inv"
        check(device, np.concatenate([a] * 5), False, 5, np.tile(failing, 5), jobs)


@pytest.mark.parametrize("dtype", [F64, C64], ids=str)
def test_around_small_blocks(any_device, dtype):
    sizes = {"largest_order": 0, "block": 64, "batch_block": 64}
    with tuned(any_device, **sizes):
        for n, sides in [(1, 1), (32, 2), (33, 40), (63, 1), (64, 1), (65, 2), (129, 1)]:
            check_nine_types(any_device, dtype, n, n % 4 == 1, sides)


@pytest.mark.parametrize(("dtype", "lower"), list(product(TYPES, [True, False])), ids=str)
def test_every_type_and_triangle_on_the_host(dtype, lower):
    for n in (1, 2, 5, 17, 70):
        check_nine_types("host", dtype, n, lower, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("n", ON_CHIP + BLOCKED)
def test_every_edge(each_runtime, n):
    turn = (ON_CHIP + BLOCKED).index(n)
    check_nine_types(each_runtime, TYPES[turn % 4], n, turn // 4 % 2 == 0, 1 + turn % 3 // 2 * 5)


@pytest.mark.slow
@pytest.mark.parametrize("lower", [True, False], ids=["lower", "upper"])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("n", ON_CHIP + BLOCKED)
def test_every_edge_in_every_type_and_triangle(any_device, n, dtype, lower):
    check_nine_types(any_device, dtype, n, lower, 1 + n % 2 * 5)


@pytest.mark.parametrize("look_ahead", [0, 1])
def test_one_matrix_again_and_again(device, look_ahead):
    """A lone matrix has its own block sizes, and its second call replays the first's launches."""
    with tuned(device, look_ahead=look_ahead):
        for seed in range(3):
            check(device, matrices.definite((1, 260, 260), F64, seed), lower=seed < 2)


def test_chains_of_bands(device):
    """Halves of a tall block, lone bands, and a last chain that ends in a short band."""
    if device.limits.cpu_kernels:
        pytest.skip("GPUs only")
    groups = max(16 // device.limits.compute_units, 1)
    blocks = {"block": 192, "block_fraction": 1, "inner_block": 64}
    with tuned(device, chain_step=8, chained_groups=groups, **blocks):
        check(device, matrices.definite((1, 470, 470), F64), lower=True, jobs=["factor", "solve"])
        a = np.stack([np.eye(150)] * 2)
        a[1, 100, 100] = -1
        status = gk.cholesky_ex(a, device=device).status
    assert status.tolist() == [gk.Status.OK, gk.Status.NOT_POSITIVE_DEFINITE]


@pytest.mark.gpu
def test_a_replay_fills_its_own_result_and_no_other(each_runtime):
    """Launches are recorded for a result's address, which the pool hands out again."""
    identity, kept = np.eye(300, dtype=F32), {}
    with tuned(each_runtime, kept_mib=0):
        for root in range(1, 9):
            factor = gk.cholesky(put(each_runtime, identity * root**2), device=each_runtime)
            np.testing.assert_allclose(factor.get(), identity * root, rtol=1e-6)
            if root % 4 == 0:
                kept[root] = factor
            del factor
    for root, factor in kept.items():
        np.testing.assert_allclose(factor.get(), identity * root, rtol=1e-6)


@pytest.mark.parametrize("lower", [True, False])
def test_a_factor_that_is_made_in_its_own_memory(device, lower):
    with tuned(device, kept_mib=0):
        for n in (129, 256, 301):
            check(device, matrices.definite((1, n, n)), lower, jobs=["factor", "kept"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "n", "sizes"),
    [
        *((dtype, 1025, {}) for dtype in TYPES),
        (F32, 2049, {"kept_mib": 0}),
        *((F64, n, {"block_fraction": 1}) for n in (511, 512, 513, 1100)),
    ],
    ids=str,
)
def test_wide_blocks(each_runtime, dtype, n, sizes):
    with tuned(each_runtime, **sizes):
        check(each_runtime, matrices.definite((1, n, n), dtype), lower=n % 2 == 1)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "n", "count"), [(F32, 161, 150), (C128, 130, 40)], ids=str)
def test_a_batch_that_fills_the_device(each_runtime, dtype, n, count):
    check(each_runtime, matrices.definite((count, n, n), dtype), lower=True)


def test_a_batch_that_ends_within_a_group(any_device):
    check(any_device, matrices.definite((1001, 4, 4)), lower=True)


@pytest.mark.parametrize("job", ["factor", "solve", "inv", "kept"])
def test_gaussian_process_matrix(any_device, job):
    """An inverse fails unless that of L solves W L = I, which random matrices do not show."""
    check(any_device, matrices.gaussian_process(400, 1e-10)[None], lower=True, jobs=[job])


@pytest.mark.parametrize("n", [30, 64, pytest.param(128, marks=pytest.mark.gpu)])
def test_inverse_of_a_smooth_kernel_on_chip(any_device, n):
    a = [matrices.gaussian_process(n, 1e-12, width) for width in (0.01, 0.1, 1)]
    check(any_device, np.array(a), lower=True, jobs=["inv"])


@pytest.mark.parametrize(
    ("dtype", "n", "lower", "sides"),
    [(F64, 4, True, 1), (C64, 33, False, 5), (F64, 150, False, 1), (C64, 150, True, 1)],
    ids=str,
)
def test_low_rank_and_badly_scaled_matrices(any_device, dtype, n, lower, sides):
    rng = np.random.default_rng(n)
    a = [matrices.low_rank(rng, n, dtype, jitter) for jitter in (50, 1e3, 1e5)]
    a += [matrices.in_units(rng, matrix) for matrix in (a[1], matrices.definite((n, n), dtype))]
    for matrix in a:
        np.linalg.cholesky(matrix)  # LAPACK accepts each.
    check(any_device, np.array(a), lower, sides)


@pytest.mark.parametrize("name", ["bcsstk01", "494_bus"])
def test_public_matrix(test_data, place, name):
    check(place, gk.load(test_data / f"collection/{name}.mtx")[None], lower=True)


@pytest.mark.parametrize(
    "n", [pytest.param(n, marks=pytest.mark.slow) for n in (6, 20, 50)] + [140]
)
@pytest.mark.parametrize("lower", [True, False])
def test_column_major_and_strided_input(any_device, n, lower):
    a = matrices.definite((3, n, n), C64)
    b, given = harness.sides_for(a, 2), matrices.half(a, lower)
    by_columns = given.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    spread = np.full((3, n, 2 * n), np.nan, C64)[::-1, :, ::-2]
    spread[...] = given
    options = {"lower": lower, "device": any_device}
    for view in (by_columns, spread):
        harness.assert_factor(a, fetch(run(any_device, gk.cholesky, view, **options)), lower)
        x = run(any_device, gk.solve, view, b, assume_a="pos", **options)
        harness.assert_solution(a, b, fetch(x))
        harness.assert_inverse(a, fetch(run(any_device, gk.inv, view, assume_a="pos", **options)))


def test_the_factor_of_pascals_matrix_is_his_triangle(place):
    pascal = [[1, 1, 1, 1], [1, 2, 3, 4], [1, 3, 6, 10], [1, 4, 10, 20]]
    expected = [[1, 0, 0, 0], [1, 1, 0, 0], [1, 2, 1, 0], [1, 3, 3, 1]]
    np.testing.assert_allclose(gk.cholesky(pascal, device=place), expected, rtol=1e-14)


def test_brownian_motion_has_a_factor_of_ones_and_a_tridiagonal_inverse(place):
    n = 200
    covariance = np.minimum.outer(*[np.arange(1.0, n + 1)] * 2)
    precision = np.diag([2.0] * (n - 1) + [1]) - np.eye(n, k=1) - np.eye(n, k=-1)
    np.testing.assert_allclose(gk.cholesky(covariance, device=place), np.tri(n), rtol=1e-11)
    np.testing.assert_allclose(
        gk.inv(covariance, assume_a="pos", device=place), precision, atol=1e-10
    )


@pytest.mark.gpu
def test_a_large_factor_is_copied_out_during_its_estimate(each_runtime):
    a = np.eye(2100, dtype=F32) * 4
    for pivot, status in [(4, "OK"), (-1, "NOT_POSITIVE_DEFINITE"), (4, "OK")]:
        a[1500, 1500] = pivot
        result = gk.cholesky_ex(a, device=each_runtime)
        assert (result.status, result.rcond) == (
            gk.Status[status],
            pytest.approx(int(pivot > 0), 1e-3),
        )
        np.testing.assert_array_equal(result.value, a / 2 if pivot > 0 else np.nan)
