"""LAPACK's ratios on its eleven matrix types, for every operation and kernel."""

import lapack
import numpy as np
import pytest
from batched import harness
from batched.harness import check_everything
from lapack import TYPES

from gausskit.linalg.lu.layout import fits_on_chip

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = TYPES


def needs_a_build_for_each_size(device):
    return not device.limits.cpu_kernels


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_lapack_sizes_on_the_cpu(device, dtype):
    if needs_a_build_for_each_size(device):
        pytest.skip("for the CPU kernel")
    for n, k in [(1, 2), (2, 1), (3, 15), (4, 3), (5, 4), (10, 2), (16, 1), (17, 1), (50, 15)]:
        check_everything(device, dtype, n, k, extra=26 if n < 20 else 0)


def test_the_largest_order_on_the_cpu(device):
    if needs_a_build_for_each_size(device):
        pytest.skip("for the CPU kernel")
    check_everything(device, FLOAT32, 128, 1)


# A team of one, a team with a ragged last slot, and a grid with ragged tiles.
GPU_KERNELS = [(FLOAT64, 3, 15), (FLOAT32, 11, 15), (COMPLEX64, 35, 15)]


@pytest.mark.parametrize(("dtype", "n", "k"), GPU_KERNELS, ids=str)
def test_each_kernel(device, dtype, n, k):
    check_everything(device, dtype, n, k, extra=70 // n)


@pytest.mark.parametrize("n", [17, 22, pytest.param(28, marks=pytest.mark.gpu)])
def test_solves_in_tiles(device, n):
    if not needs_a_build_for_each_size(device):
        pytest.skip("for a GPU's kernel")
    harness.check_tiled_solve(device, n)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    "n", [1, 2, 4, 5, 6, 8, 9, 16, 17, 24, 32, 33, 50, 64, 65, 80, 96, 97, 127, 128]
)
def test_both_sides_of_every_edge(device, dtype, n):
    if not fits_on_chip(device, dtype, n):
        pytest.skip("for the blocked engine")
    check_everything(device, dtype, n, 1 + n % 2, extra=300 // n)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "n"), [(FLOAT32, 32), (FLOAT64, 128), (COMPLEX128, 8)], ids=str)
def test_full_tiles(device, dtype, n):
    check_everything(device, dtype, n, 1, extra=300 // n)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "n"), [(FLOAT32, 161), (FLOAT64, 129), (COMPLEX128, 97)], ids=str
)
def test_larger_tiles_for_a_batch(device, dtype, n):
    rng = np.random.default_rng(n)
    a, singular = lapack.eleven_types(rng, n, dtype)
    a, singular = np.concatenate([a] * 5), np.tile(singular, 5)
    harness.check_solve(device, a, lapack.right_sides(rng, a, 1), singular)
    harness.check_invert(device, a, singular)


def test_every_runtime_builds_and_solves(each_runtime):
    rng = np.random.default_rng(0)
    a, singular = lapack.eleven_types(rng, 11, FLOAT32)
    harness.check_solve(each_runtime, a, lapack.right_sides(rng, a, 15), singular)


def test_the_inverse_of_a_gaussian_process_matrix(device):
    """Smooth kernels expose methods that random matrices let pass."""
    for dtype, n, jitter in [(FLOAT32, 11, 1e-5), (COMPLEX64, 35, 1e-4)]:
        points = np.linspace(0, n / 400, n)
        a = np.exp(-(np.subtract.outer(points, points) ** 2) / 0.01) + jitter * np.eye(n)
        harness.check_invert(device, a.astype(dtype)[None], np.array([False]))


def test_the_estimate_is_a_close_bound(device):
    rng = np.random.default_rng(1)
    a = lapack.random(rng, (2000, 11, 11), FLOAT32)
    truth = lapack.true_rcond(a)
    trusted = truth > 1e-4
    ratio = (harness.solve(device, a, a).rcond / truth)[trusted]
    assert ratio.min() > 0.99
    assert np.median(ratio) < 1.1
    assert ratio.max() < 15
    np.testing.assert_allclose(harness.invert(device, a).rcond[trusted], truth[trusted], rtol=0.01)


def test_a_null_vector_orthogonal_to_ones_is_found(device):
    direction = np.zeros(11)
    direction[[2, 7]] = 0.5**0.5, -(0.5**0.5)
    a = (np.eye(11) - (1 - 1e-4) * np.outer(direction, direction)).astype(FLOAT32)[None]
    assert harness.solve(device, a, a).rcond == pytest.approx(lapack.true_rcond(a), rel=0.01)
