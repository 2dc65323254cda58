"""Errors, warnings and statuses."""

import numpy as np
import pytest
import scipy.sparse
from linalg.support import assert_close, noise, regular
from scipy.linalg import LinAlgWarning

import gausskit as gk

OK, ILL_CONDITIONED, SINGULAR, NOT_FINITE, *_ = gk.Status

# The host's two ways, and both device engines.
SIZES = [5, 40, 130]


@pytest.mark.parametrize("n", SIZES)
def test_the_first_zero_column_is_named(place, n):
    for zeroed, column in ((slice(1), 1), (slice(n - 1, n), n), (slice(n // 2, n), n // 2 + 1)):
        a = regular((2, 3, n, n))
        a[1, 2, :, zeroed] = 0
        message = rf"matrix \[1, 2\] of the batch is singular: a zero pivot in column {column}\."
        for call in (gk.inv, gk.lu_factor, lambda a, device: gk.solve(a, a[0, 0], device=device)):
            with pytest.raises(np.linalg.LinAlgError, match=message):
                call(a, device=place)


def test_a_message_counts_all_and_names_a_few(place):
    a = regular((1000, 3, 3))
    a[10::10] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"99 matrices of 1,000 \(\[10\], .*\[50\], \."):
        gk.inv(a, device=place)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite(place, n, bad):
    a, b = regular((3, n, n)), noise((3, n, 2))
    spoilt_a, spoilt_b = a.copy(), b.copy()
    spoilt_a[1, -1, 0] = spoilt_b[1, -1, 1] = bad
    message = r"NaN or infinity in matrix \[1\]"
    for call in (gk.inv, gk.det, gk.slogdet, gk.lu_factor):
        with pytest.raises(ValueError, match=message):
            call(spoilt_a, device=place)
    with pytest.raises(ValueError, match=message):
        gk.lu_factor(a, device=place).solve(spoilt_b)
    for pair in ((spoilt_a, b), (a, spoilt_b), (a[0], spoilt_b)):
        with pytest.raises(ValueError, match=message):
            gk.solve(*pair, device=place)
        result = gk.solve_ex(*pair, device=place)
        assert result.status.tolist() == [OK, NOT_FINITE, OK]
        assert np.isnan(result.value[1]).all()
        assert np.isnan(result.rcond).tolist() == [False, True, False]
        assert_close(result.value[::2], np.linalg.solve(a[0] if pair[0].ndim == 2 else a, b)[::2])


@pytest.mark.parametrize("n", SIZES)
def test_the_warning_carries_rcond_and_points_at_the_caller(place, n):
    a = np.diag([*[1.0] * (n - 1), 1e-20])
    with pytest.warns(LinAlgWarning, match="rcond = 1e-20 is under float64's epsilon") as caught:
        inverse = gk.inv(a, device=place)
    assert caught[0].filename == __file__
    assert inverse[-1, -1] == pytest.approx(1e20)
    with pytest.warns(LinAlgWarning):
        lu = gk.lu_factor(a, device=place)
    assert lu.solve(a[-1])[-1] == pytest.approx(1)
    # A clean call must not inherit that verdict.
    assert_close(gk.inv(np.eye(n), device=place), np.eye(n))


@pytest.mark.parametrize("n", SIZES)
def test_an_answer_that_overflows_is_flagged(place, n):
    a, b = np.eye(n) * 1e-200, np.ones((2, n, 1)) * [[[1]], [[1e200]]]
    for matrices in (a, np.stack([a, a])):
        result = gk.solve_ex(matrices, b, device=place)
        assert result.status.tolist() == [OK, ILL_CONDITIONED]
        assert result.rcond[1] == 0
    with pytest.warns(LinAlgWarning, match="overflowed"):
        gk.lu_factor(a, device=place).solve(b)


def test_a_shared_matrix_gives_its_verdict_to_each_of_its_systems(place):
    a = regular((3, 1, 4, 4))
    a[1] = 0
    result = gk.solve_ex(a, noise((2, 1, 5, 4, 1)), device=place)
    assert result.status.shape == result.rcond.shape == (2, 3, 5)
    assert (result.status == np.array([[OK], [SINGULAR], [OK]])).all()
    assert (np.isnan(result.value).all(axis=(-2, -1)) == (result.status == SINGULAR)).all()
    with pytest.raises(np.linalg.LinAlgError, match=r"\(\[0, 1, 0\], .* column 1"):
        gk.solve(a, noise((2, 1, 5, 4, 1)), device=place)


@pytest.mark.parametrize("n", SIZES)
def test_determinants_at_the_ends_of_their_range(place, n):
    assert gk.det(np.ones((n, n)), device=place) == 0
    assert gk.slogdet(np.ones((n, n)), device=place) == (0, -np.inf)
    for scale, lost in ((1e100, np.inf), (1e-100, 0)):
        with pytest.warns(RuntimeWarning, match="overflowed or underflowed. Use slogdet"):
            assert gk.det(scale * np.eye(n), device=place) == lost
        sign, size = gk.slogdet(scale * np.eye(n), device=place)
        assert (sign, size) == (1, pytest.approx(n * np.log(scale)))


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        (np.ones((2, 3)), np.ones(2), {}, ValueError, r"must be square.*\(2, 3\).*lstsq"),
        (np.ones(3), np.ones(3), {}, ValueError, "must be square"),
        (np.eye(2), np.ones(3), {}, ValueError, r"shape \(2,\) or \(..., 2, k\), not \(3,\)"),
        (np.eye(2), 1.0, {}, ValueError, r"not \(\)"),
        (np.ones((5, 2, 2)), np.ones((5, 2)), {}, ValueError, r"b\[..., None\]"),
        (np.ones((5, 2, 2)), np.ones((4, 2, 1)), {}, ValueError, "cannot be paired"),
        (np.eye(2, dtype=np.float16), np.ones(2), {}, TypeError, "float16 are not supported"),
        ([["a"]], [1], {}, TypeError, "not supported"),
        (scipy.sparse.eye_array(2), np.ones(2), {}, TypeError, "toarray"),
        (np.ma.masked_equal(np.eye(2), 0), np.ones(2), {}, ValueError, "masked"),
        (np.eye(2), np.ones(2), {"precision": "half"}, ValueError, "None, 'mixed' or 'tensor'"),
        (np.eye(1, dtype="f"), np.ones(1, "f"), {"precision": "mixed"}, ValueError, "is float32"),
        (np.eye(2), np.ones(2), {"precision": "tensor"}, ValueError, "is for float32"),
        (np.eye(2), np.ones(2), {"device": "gpu"}, ValueError, "unknown device"),
        (np.eye(2), np.ones(2), {"out": np.ones(3)}, ValueError, r"float64 of shape \(2,\)"),
        (np.eye(2), np.ones(2), {"out": np.ones(4)[::2]}, ValueError, "C-contiguous"),
        (np.eye(2), np.ones(2), {"out": [0, 0]}, TypeError, "NumPy array"),
        (np.eye(2), np.ones(2), {"checkpoint": "file"}, TypeError, "gausskit.Checkpoint"),
    ],
)
def test_bad_arguments(a, b, options, error, message):
    with pytest.raises(error, match=message) as caught:
        gk.solve(a, b, **options)
    assert not isinstance(caught.value, np.linalg.LinAlgError)


def test_an_input_is_never_the_output():
    a = np.eye(2)
    with pytest.raises(ValueError, match="overlaps an input"):
        gk.inv(a, out=a)


def test_tensor_precision_is_cudas_alone(place):
    a = regular((300, 300), np.float32)
    if place == "cuda":
        assert_close(gk.inv(a, device=place, precision="tensor"), np.linalg.inv(a))
    else:
        with pytest.raises(ValueError, match="needs CUDA"):
            gk.inv(a, device=place, precision="tensor")


def test_factors_refuse_a_finer_right_hand_side(place):
    with pytest.raises(TypeError, match="factors are float32, too coarse"):
        gk.lu_factor(np.eye(2, dtype=np.float32), device=place).solve(np.ones(2))


def test_a_result_names_its_device(place):
    for result in (gk.inv_ex(np.eye(2), device=place), gk.lu_factor(np.eye(2), device=place)):
        assert result.device in [d.id for d in gk.devices() if d.backend == place]
