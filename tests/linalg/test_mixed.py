"""precision="mixed"."""

from pathlib import Path

import lapack
import numpy as np
import pytest
from linalg.support import assert_close, conditioned, noise, regular

import gausskit as gk
from gausskit.linalg import refine


def lapack_ratio(a, x, b):
    """‖r‖∞ / (‖A‖∞ ‖x‖∞ ε) for the worst column, with r in extended precision."""
    r = b - a.astype(np.clongdouble) @ x
    scale = abs(a).sum(axis=-1).max(axis=-1, keepdims=True) * abs(x).max(axis=-2) * 2.0**-53
    return float((abs(r).max(axis=-2) / scale).max())


@pytest.mark.parametrize(("n", "k"), [(40, 1), (130, 7)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_single_factors_give_a_double_answer(place, factored, n, k, dtype):
    a, b = conditioned(n, 1e3, dtype), noise((n, k), dtype)
    result = gk.solve_ex(a, b, device=place, precision="mixed")
    assert factored == [("float32" if dtype is np.float64 else "complex64", 1)]
    assert (result.value.dtype, result.rcond.dtype, result.status) == (dtype, np.float64, 0)
    assert lapack_ratio(a, result.value, b) < np.sqrt(n)
    assert 0.9 < result.rcond * np.linalg.cond(a, 1) < 10


def awkward_batch(n):
    easy = regular((n, n))
    matrices = [easy, conditioned(n, 1e12), easy * 1e200, easy * 1e-200, easy, easy * 0, easy, easy]
    a, b = np.stack(matrices), noise((8, n, 2))
    b[4] *= 1e-300
    b[6, 0, 0] = np.nan
    return a, b


def check_awkward_batch(a, b, result):
    assert result.status.tolist() == [0, 0, 0, 0, 0, gk.Status.SINGULAR, gk.Status.NOT_FINITE, 0]
    assert np.isnan(result.value[5:7]).all()
    solved = result.status == 0
    assert lapack_ratio(a[solved], result.value[solved], b[solved]) < 30
    assert 0.9 < result.rcond[1] * np.linalg.cond(a[1], 1) < 10


def test_only_what_single_precision_cannot_do_is_redone(place, factored):
    a, b = awkward_batch(40)
    check_awkward_batch(a, b, gk.solve_ex(a, b, device=place, precision="mixed"))
    assert factored == [("float32", 8), ("float64", 6)]


def test_refinement_that_runs_out_of_steps_falls_back(place, factored, monkeypatch):
    monkeypatch.setattr(refine, "MOST_STEPS", 0)
    a, b = regular((40, 40)), noise(40)
    assert_close(gk.solve(a, b, device=place, precision="mixed"), np.linalg.solve(a, b))
    assert factored == [("float32", 1), ("float64", 1)]


def test_many_right_hand_sides_go_straight_to_double(place, factored):
    a, b = regular((40, 40)), noise((50, 40, 1))
    assert_close(gk.solve(a, b, device=place, precision="mixed"), np.linalg.solve(a, b))
    assert factored == [("float64", 1)]


def test_without_float64_the_host_computes_the_residuals(no_float64_device, factored):
    options = {"device": no_float64_device, "precision": "mixed"}
    a, b = awkward_batch(6)
    check_awkward_batch(a, b, gk.solve_ex(a, b, **options))
    assert factored == [("float32", 8), ("float64", 6)]
    assert_close(gk.inv(a[0], **options), np.linalg.inv(a[0]))
    with pytest.raises(np.linalg.LinAlgError, match="column 1"):
        gk.inv(a, **options)


def test_the_kernels_have_no_race(oclgrind, monkeypatch):
    monkeypatch.setattr(refine, "_TEAM", 4)
    a, b = awkward_batch(5)
    monkeypatch.setattr(refine, "MOST_STEPS", 3)
    check_awkward_batch(a, b, gk.solve_ex(a, b, device=oclgrind, precision="mixed"))
    np.testing.assert_allclose(gk.det(a[0], device=oclgrind), np.linalg.det(a[0]))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_kernels_compile_for_cuda(nvrtc, dtype):
    for name in ("refine", "judge", "determinant", "gather"):
        path = Path(refine.__file__).with_name("kernels") / f"{name}.cl"
        defines = {"TEAM": 64, "COLUMNS": 4, "SWAPS": 1, "ELEMENT": "uint4"}
        assert "registers" in nvrtc(path, dtype=np.dtype(dtype), group=64, **defines)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_large_matrices_that_single_precision_doubts(place, dtype):
    """One refines, one cannot, and one is singular but has a solution for this b."""
    n = 256
    a = np.stack([regular((n, n), dtype), conditioned(n, 3e8), regular((n, n), dtype)])
    a[0] *= np.logspace(0, -8, n)
    a[2, -1] = a[2, :-1].sum(axis=0) / 3
    b = a @ noise((3, n, 1), dtype)
    result = gk.solve_ex(a, b, device=place, precision="mixed")
    assert list(result.status == gk.Status.OK) == [True, True, False]
    assert lapack.solve_ratio(a[:2], b[:2], result.value[:2]).max() < lapack.THRESHOLD
    np.testing.assert_allclose(np.log10(result.rcond[:2] * np.linalg.cond(a[:2], 1)), 0, atol=1)
