"""Solves with a triangle, or a factor, that the caller holds."""

from itertools import product

import numpy as np
import pytest
import scipy.linalg
from cholesky import harness, matrices
from cholesky.harness import check_triangle, fetch, run
from lapack import THRESHOLD, TYPES, solve_ratio
from linalg.support import assert_close, noise

import gausskit as gk

F32, F64, C64, C128 = TYPES
COMBINATIONS = list(product([True, False], "NTC", [False, True]))
SIDES = [1, 3, 70]


def check_combinations(device, dtype, n, sides=SIDES):
    for (lower, trans, unit), k in product(COMBINATIONS, sides):
        check_triangle(device, dtype, n, k, lower, trans, unit)


@pytest.mark.parametrize(("n", "sides"), [(5, [3]), (130, SIDES)], ids=str)
def test_every_combination(any_device, n, sides):
    sides = sides if harness.compiles_for_each_order(any_device) else SIDES
    check_combinations(any_device, C64, n, sides)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "n"), [(F32, 3), (C128, 16), (F64, 33), (C64, 70), (F32, 128), (F64, 257)], ids=str
)
def test_every_kernel(each_runtime, dtype, n):
    check_combinations(each_runtime, dtype, n)
    # As in a large batch.
    with each_runtime.tuning.trying("strips", {"cascade_warps": 0, "few_matrices": 0}):
        check_combinations(each_runtime, dtype, n)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("n", [1, 2, 8, 9, 32, 33, 64, 65, 128, 129, 256, 257, 513])
def test_every_combination_at_every_edge(any_device, n, dtype):
    check_combinations(any_device, dtype, n)


@pytest.mark.parametrize("n", [5, 130])
def test_one_triangle_with_very_many_sides(any_device, n):
    check_triangle(any_device, C64, n, 1000, True, "C", False, count=1)


@pytest.mark.parametrize("n", [5, 130])
def test_column_major_triangles(any_device, n):
    a, b = matrices.definite((2, n, n), C64), noise((2, n, 3), C64)
    for lower, trans in product([True, False], "NTC"):
        view = matrices.half(a, lower).transpose(0, 2, 1).copy().transpose(0, 2, 1)
        x = run(
            any_device, gk.solve_triangular, view, b, trans=trans, lower=lower, device=any_device
        )
        t = matrices.turned(matrices.triangle(a, lower), trans)
        assert solve_ratio(t, b, fetch(x)).max() < THRESHOLD


def test_substitution_is_backward_stable_for_an_ill_conditioned_triangle(any_device):
    """Multiplying by the inverses of diagonal blocks would not be."""
    low = np.linalg.cholesky(matrices.gaussian_process(300, 1e-13))
    for trans, sides in product("NT", [1, 40]):
        t = matrices.turned(low, trans)
        b = t @ noise((300, sides))
        x = gk.solve_triangular(low, b, trans, lower=True, device=any_device)
        assert solve_ratio(t, b, x) < THRESHOLD


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("n", [5, 130])
def test_cho_solve_takes_scipys_pair(any_device, n, lower):
    a, b = matrices.definite((n, n), C64), noise((n, 3), C64)
    factor, _ = scipy.linalg.cho_factor(a, lower)
    for given in (matrices.half(factor, lower), np.asfortranarray(factor)):
        x = gk.cho_solve((given, lower), b, device=any_device)
        assert_close(x, scipy.linalg.cho_solve((factor, lower), b))


def test_trans_may_be_a_number(place):
    t, b = noise((5, 5), C64) + 3 * np.eye(5, dtype=C64), noise((5, 3), C64)
    for trans in range(3):
        x = gk.solve_triangular(t, b, trans, device=place)
        assert_close(x, scipy.linalg.solve_triangular(t, b, trans))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [F32, C128], ids=str)
@pytest.mark.parametrize(("n", "sides"), [(33, 2), (139, 150), (300, 3), (1100, 1)])
def test_two_divisions_in_one_launch(each_runtime, dtype, n, sides):
    a, b = matrices.definite((2, n, n), dtype), noise((2, n, sides), dtype)
    low = np.linalg.cholesky(a)
    for factor in (low, True), (matrices.adjoint(low), False):
        harness.assert_solution(a, b, gk.cho_solve(factor, b, device=each_runtime))


@pytest.mark.parametrize(
    ("dtype", "n", "sides"),
    [
        (C64, 20, 9),
        (C64, 130, 1),
        (C64, 130, 70),
        (C64, 520, 2),
        pytest.param(C64, 130, 300, marks=pytest.mark.gpu),
        pytest.param(C128, 139, 300, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_trouble_in_one_column_is_the_whole_systems(any_device, dtype, n, sides):
    a, b = matrices.definite((3, n, n), dtype), noise((3, n, sides), dtype)
    options = {"lower": True, "device": any_device}
    faults = [
        (b, (1, n // 2, -1), np.nan, ValueError, r"NaN or infinity in matrix \[1\] "),
        (a, (2, -1, 0), np.inf, ValueError, r"NaN or infinity in matrix \[2\] "),
        (a, (1, -2, -2), 0, np.linalg.LinAlgError, rf"matrix \[1\] .* column {n - 1}\."),
    ]
    for array, place, value, error, message in faults:
        sound, array[place] = array[place], value
        with pytest.raises(error, match=message):
            gk.solve_triangular(a, b, **options)
        array[place] = sound
    b[0, :, -1] *= np.finfo(dtype).tiny / 1e4
    with pytest.warns(scipy.linalg.LinAlgWarning, match=r"matrix \[0\] .* underflowed"):
        x = gk.solve_triangular(a, b, **options)
    assert solve_ratio(np.tril(a), b, x)[1:].max() < THRESHOLD
