"""Plans and kept factors serve call after call, and carry nothing over from one to the next."""

import gc

import numpy as np
import pytest
from linalg.support import assert_close, noise, regular
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit.device.interop.native import native


@pytest.fixture
def put(device):
    def upload(host):
        with device.session():
            return native(device, device.to_device(host))

    return upload


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((3, 3), None),
        ((2, 70, 3, 3), None),
        ((3, 3), (3,)),
        ((2, 70, 3, 3), (2, 70, 3, 2)),
        ((130, 130), None),
        ((130, 130), (130,)),
        ((2, 1, 130, 130), (2, 1, 130, 20)),
        ((3, 3, 3), (3,)),
        ((3, 3, 3), (3, 3)),
        ((1, 3, 3), (4, 3, 1)),
        ((3, 3), (3, 500)),
        ((0, 3, 3), None),
    ],
    ids=str,
)
def test_plain_and_ex_forms_give_one_answer(device, put, a_shape, b_shape):
    operands = [put(regular(a_shape))] + ([put(noise(b_shape))] if b_shape else [])
    plain, general = (gk.solve, gk.solve_ex) if b_shape else (gk.inv, gk.inv_ex)
    answer = plain(*operands, device=device).get()
    np.testing.assert_array_equal(
        answer, general(*operands, device=device).value.get(), strict=True
    )


@pytest.mark.parametrize("n", [3, 130])
def test_a_slice_keeps_its_offset(device, put, n):
    a = regular((9, n, n))
    answer = gk.inv(put(a)[4:7], device=device).get()
    np.testing.assert_array_equal(answer, gk.inv(put(a[4:7]), device=device).get())


def test_a_larger_bad_matrix_is_named_and_leaves_no_trace(device, put):
    a = regular((2, 130, 130))
    good = put(a)
    a[1, :, 4] *= 1e-30
    with pytest.warns(LinAlgWarning, match=r"matrix \[1\]"):
        gk.inv(put(a), device=device)
    a[1, :, 4] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[1\].*column 5"):
        gk.inv(put(a), device=device)
    assert np.isfinite(gk.inv(good, device=device).get()).all()


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3), (140, 140), (2, 140, 140)], ids=str)
def test_kept_factors_solve_again_and_again(device, put, shape):
    a, rng = regular(shape), np.random.default_rng(0)
    factors = gk.lu_factor(put(a), device=device)
    for sides in (1, 1, 1, 20, 20, 20, 1):
        b = rng.normal(size=(*shape[:-1], sides))
        assert_close(factors.solve(put(b)).get(), np.linalg.solve(a, b))
        assert_close(factors.solve(b[..., ::-1, :]).get(), np.linalg.solve(a, b[..., ::-1, :]))


@pytest.mark.parametrize("n", [3, 140])
def test_kept_factors_explain_trouble_and_forget_it(device, put, n):
    factors = gk.lu_factor(put(np.eye(n) / 4), device=device)
    for _ in range(2):
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match="NaN or infinity"):
                factors.solve(put(np.r_[np.ones(n - 1), bad]))
        with pytest.warns(LinAlgWarning, match="overflowed"):
            factors.solve(put(np.full(n, 1e308)))
        np.testing.assert_array_equal(factors.solve(put(np.ones(n))).get(), np.full(n, 4.0))


def test_kept_factors_hold_no_workspace_of_a_wide_solve(device):
    if device.info.backend != "opencl":
        pytest.skip("only OpenCL's pool is ours alone")
    a = regular((140, 140))
    factors = gk.lu_factor(a, device=device)
    gc.collect()
    before = device.available_bytes()
    factors.solve(noise((140, 2000)))
    assert before - device.available_bytes() < a.nbytes / 2


def test_bad_matrices_are_named_and_leave_no_trace(device, put):
    a = regular((2, 70, 3, 3))
    good = put(a)
    a[1, 3] = np.diag([1, 1, 1e-20])
    with pytest.warns(LinAlgWarning, match=r"matrix \[1, 3\].*rcond = 1e-20"):
        gk.inv(put(a), device=device)
    a[1, 69, :, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[1, 69\].*column 2"):
        gk.inv(put(a), device=device)
    b = noise((2, 70, 3, 1))
    b[0, 5, 2] = np.nan
    with pytest.raises(ValueError, match=r"matrix \[0, 5\]"):
        gk.solve(good, put(b), device=device)
    assert np.isfinite(gk.inv(good, device=device).get()).all()


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.slow_if_portable
def test_arrays_that_come_and_go(device, put, assume_a):
    """Launches are kept for a layout, and on CUDA for the addresses that recur."""
    n, kept = 257, {}
    a = np.stack([np.eye(n) * 4**power for power in range(3)] + [np.full((n, n), np.nan)])
    stack, b = put(a), put(np.ones(n))
    for turn, which in enumerate([0, 0, 0, 1, 1, 1, 1, 0, 2, 0]):
        x = gk.solve(stack[which], b, assume_a=assume_a, device=device)
        np.testing.assert_allclose(x.get(), 4.0**-which)
        if turn % 4 == 2:
            kept[which] = x
            with pytest.raises(ValueError, match="NaN or infinity"):
                gk.solve(stack[3], b, assume_a=assume_a, device=device)
        del x
    for which, x in kept.items():
        np.testing.assert_allclose(x.get(), 4.0**-which)
