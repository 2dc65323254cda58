"""Shapes, strides and kinds of array, and the options that every function shares."""

import numpy as np
import pytest
from cholesky.matrices import definite, half, triangle, turned
from hypothesis import given, settings
from hypothesis import strategies as st
from linalg.support import TYPES, assert_close, noise
from linalg.test_properties import batches, relaid

import gausskit as gk
from gausskit.linalg.run import streaming


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data=st.data(), lower=st.booleans(), trans=st.sampled_from("NTC"), shapes=batches)
def test_any_layout_broadcasts_as_in_numpy(place, data, lower, trans, shapes):
    types, orders = (TYPES, [1, 2, 7, 40]) if place == "host" else ([np.complex64], [5, 130])
    n, (a_batch, b_batch) = data.draw(st.sampled_from(orders)), shapes.input_shapes
    dtype, seed = data.draw(st.sampled_from(types)), data.draw(st.integers(0, 99))
    b_shape = data.draw(st.sampled_from([(*b_batch, n, 1), (*b_batch, n, 3), (n,)]))
    b_type = data.draw(st.sampled_from([dtype, np.float32]))
    a, b = definite((*a_batch, n, n), dtype, seed), data.draw(relaid(noise(b_shape, b_type, seed)))
    view, options = data.draw(relaid(half(a, lower))), {"lower": lower, "device": place}

    def solution(matrices):
        return np.linalg.inv(matrices) @ b

    low, factor = np.linalg.cholesky(a), gk.cholesky(view, **options)
    assert_close(factor, low if lower else turned(low, "C"))
    assert_close(gk.solve(view, b, assume_a="pos", **options), solution(a))
    assert_close(gk.cho_solve((factor, lower), b, device=place), solution(a))
    assert_close(gk.cho_factor(view, **options).solve(b, trans), solution(turned(a, trans)))
    x = gk.solve_triangular(view, b, trans, **options)
    assert_close(x, solution(turned(triangle(a, lower), trans)))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((0, 4, 4), (0, 4, 2)), ((0, 0), (0,)), ((2, 0, 0), (2, 0, 3)), ((4, 4), (4, 0))],
)
def test_empty_shapes(place, a_shape, b_shape):
    a, b = definite(a_shape), np.ones(b_shape)
    kept, result = gk.cho_factor(a, device=place), gk.cholesky_ex(a, device=place)
    assert result.status.shape == kept.status.shape == a_shape[:-2]
    assert not result.status.any()
    for square in (result.value, kept[0], kept.inv(), gk.inv(a, assume_a="pos", device=place)):
        assert square.shape == a_shape
    assert_close(kept.det(), np.linalg.det(a))
    for x in (
        kept.solve(b, "T"),
        gk.cho_solve((a, True), b, device=place),
        gk.solve_triangular(a, b, device=place),
        gk.solve(a, b, assume_a="pos", device=place),
        gk.solve(a, b, transposed=True, equilibrate=True, device=place),
    ):
        assert (x.shape, x.dtype) == (b_shape, b.dtype)


def test_a_transposed_system_matches_labels_to_columns(place):
    pd = pytest.importorskip("pandas")
    a = pd.DataFrame([[2, 1], [0, 4]], index=["x", "y"], columns=["p", "q"])
    by_column, by_row = pd.Series({"q": 9, "p": 2}), pd.Series({"y": 8, "x": 4})
    kept = gk.lu_factor(a, device=place)
    for x in (
        gk.solve(a, by_column, transposed=True, device=place),
        gk.solve_triangular(a, by_column, "T", device=place),
        gk.solve_triangular(a, by_row, device=place),
        kept.solve(by_column, "T"),
        kept.solve(by_row),
    ):
        assert x.tolist() == [1, 2]


def test_a_labelled_covariance(place):
    pd = pytest.importorskip("pandas")
    a = pd.DataFrame([[4, 2], [2, 10]], index=["x", "y"], columns=["x", "y"])
    b = pd.Series({"y": 22, "x": 8})
    assert_close(gk.cholesky(a, device=place), np.array([[2.0, 0], [1, 3]]))
    for x in (
        gk.solve(a, b, assume_a="pos", device=place),
        gk.cho_factor(a, device=place).solve(b),
    ):
        assert_close(x, np.array([1.0, 2]))


def test_dask(place):
    da = pytest.importorskip("dask.array")
    a, b = definite((10, 4, 4)), noise((10, 4, 2))
    lazy, options = da.from_array(half(a, True), (4, -1, -1)), {"lower": True, "device": place}
    low = gk.cholesky(lazy, **options)
    for ours, theirs in [
        (low, np.linalg.cholesky(a)),
        (gk.cho_solve((low, True), b, device=place), np.linalg.solve(a, b)),
        (gk.solve(lazy, b, assume_a="pos", **options), np.linalg.solve(a, b)),
        (gk.inv(lazy, assume_a="pos", **options), np.linalg.inv(a)),
        (gk.solve_triangular(lazy, b, "T", **options), np.linalg.solve(np.triu(a), b)),
    ]:
        assert_close(ours.compute(), theirs)
    a[6, 2, 2] = -1
    lazy = da.from_array(a, (4, -1, -1))
    assert np.flatnonzero(gk.cholesky_ex(lazy, **options).status.compute()).tolist() == [6]
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[6\] .* order 3"):
        gk.cholesky(lazy, **options).compute()
    with pytest.raises(TypeError, match="Dask"):
        gk.cho_factor(lazy)


@pytest.mark.parametrize("shape", [(5, 4, 4), (150, 150)])
def test_out(place, shape):
    a, b, out = definite(shape), noise(shape), np.full(shape, np.nan)
    assert gk.cholesky(a, out=out, device=place) is out
    assert_close(out, np.linalg.cholesky(a))
    assert gk.solve_triangular(a, b, out=out, device=place) is out
    assert_close(out, np.linalg.solve(np.triu(a), b))


@pytest.fixture
def small_chunks(monkeypatch):
    for name in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(streaming, name, 8000)


@pytest.mark.usefixtures("small_chunks")
def test_verdicts_keep_their_places_among_chunks(place):
    a = definite((20, 30, 4, 4))
    a[17, 3, 2, 2] = -1
    assert np.argwhere(gk.cholesky_ex(a, device=place).status).tolist() == [[17, 3]]
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[17, 3\] .* order 3"):
        gk.cholesky(a, device=place)


@pytest.mark.usefixtures("small_chunks")
def test_a_checkpoint_resumes_only_its_own_job(place, tmp_path):
    a, fractions = definite((600, 4, 4)), []
    options = {"device": place, "checkpoint": gk.Checkpoint(tmp_path / "run", every=0)}

    def interrupt(fraction):
        if fraction > 0.5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        gk.cholesky(a, progress=interrupt, **options)
    for other in (lambda: gk.cholesky(a, upper=True, **options), lambda: gk.inv(a, **options)):
        with pytest.raises(gk.CheckpointError):
            other()
    assert_close(gk.cholesky(a, progress=fractions.append, **options), np.linalg.cholesky(a))
    assert fractions[0] > 0.4
