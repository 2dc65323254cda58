"""What is said of matrices that have no factor, or a poor one, and what becomes of the others."""

import numpy as np
import pytest
import scipy.linalg
from cholesky import harness
from cholesky.matrices import definite, half, in_units
from linalg.support import assert_close, noise, regular
from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit import Status

pytestmark = pytest.mark.slow_if_portable

# The same kernels as in test_ratios.py. The last of each is a number of right-hand sides.
KERNELS = [("float64", 4, True, 1), ("complex64", 33, False, 5), ("float64", 150, False, 1)]
WIDER = [("float32", 20, True, 1), ("complex128", 70, True, 1), ("float32", 300, True, 2)]
each_kernel = pytest.mark.parametrize(
    ("dtype", "n", "lower", "sides"),
    KERNELS + [pytest.param(*case, marks=pytest.mark.gpu) for case in WIDER],
    ids=str,
)


def plain_calls(a, b, **options):
    return [
        lambda: gk.cholesky(a, **options),
        lambda: gk.cho_factor(a, **options),
        lambda: gk.solve(a, b, assume_a="pos", **options),
        lambda: gk.inv(a, assume_a="pos", **options),
    ]


def ex_calls(a, b, **options):
    """Each one's value, status and rcond."""
    kept = gk.cho_factor_ex(a, **options)
    results = [
        gk.cholesky_ex(a, **options),
        gk.solve_ex(a, b, assume_a="pos", **options),
        gk.inv_ex(a, assume_a="pos", **options),
    ]
    values = kept.solve(b), kept.inv(), kept[0]
    return [(result.value, result.status, result.rcond) for result in results] + [
        (value, kept.status, kept.rcond) for value in values
    ]


@each_kernel
def test_the_failing_minor_is_lapacks(any_device, dtype, n, lower, sides):
    for index in sorted({0, 1, n // 2, min(32, n - 1), min(64, n - 1), n - 1}):
        a = definite((3, n, n), dtype)
        # But for the first, a positive entry: only elimination finds the fault.
        a[1, index, index] = 1e-9 if index else -1
        a[1, -1, -1] *= 1 if index == n - 1 else -1
        (potrf,) = scipy.linalg.get_lapack_funcs(["potrf"], [a])
        assert potrf(a[1], lower=lower)[1] == index + 1
        side = "lower" if lower else "upper"
        words = rf"matrix \[1\] .* not positive definite.* order {index + 1} .* {side} triangle"
        b = noise((3, n, sides), dtype)
        for call in plain_calls(half(a, lower), b, lower=lower, device=any_device):
            with pytest.raises(LinAlgError, match=words):
                call()


@each_kernel
def test_bad_matrices_leave_their_neighbours_alone(any_device, dtype, n, lower, sides):
    sound, b = definite((9, n, n), dtype), noise((9, n, sides), dtype)
    a = sound.copy()
    a[1] = 1  # semidefinite
    a[2] *= -1
    a[4, 0, -1] = a[4, -1, 0] = np.nan
    a[5, -1, -1] = np.inf
    a[6] = 0
    a[7, 0, 0], a[7, -1, -1] = -1, np.nan
    indefinite, not_finite = Status.NOT_POSITIVE_DEFINITE, Status.NOT_FINITE
    right = np.array(
        [0, indefinite, indefinite, 0, not_finite, not_finite, indefinite, not_finite, 0]
    )
    good, options = right == 0, {"lower": lower, "device": any_device}
    results = ex_calls(half(a, lower), b, **options), ex_calls(sound, b, **options)
    for (value, status, rcond), (undisturbed, _, their_rcond) in zip(*results, strict=True):
        np.testing.assert_array_equal(status, right)
        np.testing.assert_array_equal(value[good], undisturbed[good])
        np.testing.assert_array_equal(rcond[good], their_rcond[good])
        assert np.isnan(value[~good]).all()
        assert (rcond[right == indefinite] == 0).all()
        assert np.isnan(rcond[right == not_finite]).all()
    for call in plain_calls(a[3:5], b[3:5], **options):
        with pytest.raises(ValueError, match=r"NaN or infinity in matrix \[1\].*Remove"):
            call()
    for call in plain_calls(a[:2], b[:2], **options):
        with pytest.raises(LinAlgError, match=r"matrix \[1\].* order 2 .*semidefinite.*_ex"):
            call()


@each_kernel
def test_nan_in_a_right_hand_side(any_device, dtype, n, lower, sides):
    a, b = definite((3, n, n), dtype), noise((3, n, sides), dtype)
    b[1, -1, -1] = np.nan
    result = gk.solve_ex(a, b, lower, assume_a="pos", device=any_device)
    assert result.status.tolist() == [0, Status.NOT_FINITE, 0]
    harness.assert_solution(a[::2], b[::2], result.value[::2])
    with pytest.raises(ValueError, match=r"matrix \[1\] of the batch or the right-hand side"):
        gk.cho_factor(a, lower, device=any_device).solve(b)


@each_kernel
def test_rcond_does_not_depend_on_units(any_device, dtype, n, lower, sides):
    a, b = definite((n, n), dtype), noise((n, sides), dtype)
    both = np.array([a, in_units(np.random.default_rng(0), a)])
    for _, status, rcond in ex_calls(both, np.array([b, b]), lower=lower, device=any_device):
        assert status.tolist() == [0, 0]
        np.testing.assert_allclose(rcond[1], rcond[0], rtol=1e-3)


@each_kernel
def test_an_ill_conditioned_matrix_is_warned_of(any_device, dtype, n, lower, sides):
    a = np.tile(np.eye(n, dtype=dtype), (2, 1, 1))
    # Its second pivot is exactly epsilon, and its condition number twice the reciprocal or more.
    a[1, 0, -1] = a[1, -1, 0] = 1
    a[1, -1, -1] += np.finfo(dtype).eps
    for call in plain_calls(a, noise((2, n, sides), dtype), lower=lower, device=any_device):
        with pytest.warns(LinAlgWarning, match=r"matrix \[1\] .*ill-conditioned") as caught:
            call()
        assert "equilibrate" not in str(caught[0].message)


@pytest.mark.parametrize(("n", "lower"), [(33, False), (150, True)])
def test_the_diagonal_is_taken_as_real(any_device, n, lower):
    a = definite((2, n, n), "complex64")
    harness.assert_factor(
        a, gk.cholesky(a + np.eye(n, dtype="f") * 3j, lower, device=any_device), lower
    )


@pytest.mark.parametrize("n", [5, 130])
@pytest.mark.parametrize("lower", [True, False])
def test_a_zero_on_a_triangles_diagonal(any_device, n, lower):
    t, b = definite((3, n, n), "complex64") / 6, noise((3, n, 3), "complex64")
    t[2, [2, -1], [2, -1]] = 0
    words = r"matrix \[2\] .*zero on the diagonal in column 3\."
    for trans in "NTC":
        with pytest.raises(LinAlgError, match=f"{words}.*unit_diagonal"):
            gk.solve_triangular(t, b, trans, lower, device=any_device)
    with pytest.raises(LinAlgError, match=f"{words}.*cholesky"):
        gk.cho_solve((t, lower), b, device=any_device)
    x = gk.solve_triangular(t, b, "N", lower, True, device=any_device)
    assert_close(x[2], scipy.linalg.solve_triangular(t[2], b[2], "N", lower, True))


@pytest.mark.parametrize("n", [5, 130])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_triangle_or_its_sides_must_be_finite(any_device, n, bad):
    for operand, index in [(0, (1, -1, 0)), (0, (1, 2, 2)), (1, (1, 0, 2))]:
        operands = definite((2, n, n), "complex64"), noise((2, n, 3), "complex64")
        operands[operand][index] = bad
        with pytest.raises(ValueError, match=r"NaN or infinity in matrix \[1\]"):
            gk.solve_triangular(*operands, lower=True, device=any_device)


@pytest.mark.parametrize("n", [5, 130])
def test_overflow_in_a_triangular_solve_is_not_silent(place, n):
    t, b = np.eye(n, dtype="complex64") / 1e30, np.full((n, 3), 1e30, "complex64")
    with pytest.warns(LinAlgWarning, match="overflowed"):
        gk.solve_triangular(t, b, device=place)


@pytest.mark.parametrize("n", [4, 140])
def test_lu_factor_ex_leaves_the_neighbours_alone(place, n):
    a, b = regular((4, n, n)), noise((4, n, 2))
    a[1, :, 2], a[2, 0, 0] = 0, np.nan
    kept = gk.lu_factor_ex(a, device=place)
    assert kept.status.tolist() == [0, Status.SINGULAR, Status.NOT_FINITE, 0]
    for trans, matrices in [("N", a), ("T", a.transpose(0, 2, 1))]:
        x = kept.solve(b, trans)
        assert np.isnan(x[1:3]).all()
        assert_close(x[::3], np.linalg.solve(matrices[::3], b[::3]))


def test_a_matrix_with_no_factor_has_no_determinant(place):
    """Zero would say that it is singular, and this one's is -3."""
    kept = gk.cho_factor_ex(np.array([np.eye(4), np.diag([1, 1, 1, -3])]), device=place)
    np.testing.assert_array_equal(kept.det(), [1, np.nan])
    np.testing.assert_array_equal(kept.slogdet().logabsdet, [0, np.nan])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gk.cholesky(np.ones((2, 3))), ValueError, "square"),
        (lambda: gk.cho_factor(np.ones(3)), ValueError, r"\(3,\)"),
        (lambda: gk.solve_triangular(np.ones((2, 3)), np.ones(2)), ValueError, "square"),
        (lambda: gk.solve_triangular(np.eye(2), np.ones(3)), ValueError, r"\(3,\)"),
        (lambda: gk.cho_factor(np.eye(2)).solve(np.ones(3)), ValueError, r"\(3,\)"),
        (lambda: gk.solve_triangular(np.eye(2), np.ones(2), "H"), ValueError, "trans must be"),
        (lambda: gk.cholesky(np.eye(2), lower=True, upper=True), ValueError, "contradicts"),
        (lambda: gk.inv(np.eye(2), assume_a="spd"), ValueError, "assume_a must be .*'pos'"),
        (lambda: gk.cho_solve(np.eye(2), np.ones(2)), TypeError, "pair"),
        (lambda: gk.cho_solve([[1, 0], [0, 1]], np.ones(2)), TypeError, "pair"),
        (lambda: gk.cho_solve(gk.lu_factor(np.eye(2)), np.ones(2)), TypeError, "cho_factor"),
    ],
)
def test_bad_usage(call, error, words):
    with pytest.raises(error, match=words):
        call()


@each_kernel
def test_a_subnormal_variance_is_an_underflow(any_device, dtype, n, lower, sides):
    a, b = definite((3, n, n), dtype), noise((3, n, sides), dtype)
    # Subnormal in the first, and only just normal in the last.
    for matrix, side, power in zip(a[::2], b[::2], (-4, 1), strict=True):
        scale = 2.0**power * np.sqrt(np.finfo(dtype).tiny / matrix[-1, -1].real)
        matrix[-1] *= scale
        matrix[:, -1] *= scale
        side[-1] *= scale
    for _, status, rcond in ex_calls(a, b, lower=lower, device=any_device):
        assert status.tolist() == [Status.ILL_CONDITIONED, Status.OK, Status.OK]
        assert rcond[0] == 0


@pytest.mark.parametrize("row", [3, 7, 159])
def test_a_subnormal_pivot_of_a_large_matrix_has_its_root(device, row):
    diagonal = np.ones(160)
    diagonal[row] = 1e-310
    result = gk.cholesky_ex(np.diag(diagonal), device=device)
    assert result.status == Status.ILL_CONDITIONED
    np.testing.assert_allclose(result.value, np.diag(diagonal**0.5), rtol=1e-12)


def test_a_failed_factor_that_overflows_gives_no_stray_warning(place):
    a = np.float32([[1e-30, 1e30], [1e30, 1]])
    assert gk.cholesky_ex(a, device=place).status == Status.NOT_POSITIVE_DEFINITE
