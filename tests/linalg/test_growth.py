"""Elimination's growth: OK is a promise about the answer, and the plain functions keep it."""

import json
import warnings

import lapack
import numpy as np
import pytest
from engines import put
from linalg.growth import family, foster, wilkinson, wright
from linalg.support import assert_close, noise, regular
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit.cli import main

OK, UNSTABLE = gk.Status.OK, gk.Status.UNSTABLE
F32, F64, C64, C128 = lapack.TYPES


def check_family(device, n, dtype, seed=0, step=1):
    rng = np.random.default_rng([n, seed])
    # A GPU may break ties between pivots in another order, and Wilkinson's matrix then stays small.
    untied = (wilkinson(n) + np.tri(n, k=-1) / 200).astype(dtype)
    a = np.concatenate([family(n, dtype, rng)[::step], [untied]])
    x = lapack.random(rng, (len(a), n, 2), dtype)
    # An answer that is nearly all in the column that grows feels the growth most.
    x[:, :-1, 1] /= 1000
    b, wide = a @ x, np.result_type(dtype, float)
    rcond = lapack.true_rcond(a)
    exact = np.array([np.linalg.solve(r, q.conj().T) for q, r in map(np.linalg.qr, a.astype(wide))])

    def solve_is_right(x):
        return lapack.solve_ratio(a, b, np.nan_to_num(x, nan=1, posinf=1, neginf=1)) < 100 * n

    def inverse_is_right(x):
        error = np.linalg.norm(x - exact, 1, (1, 2)) / np.linalg.norm(exact, 1, (1, 2))
        return error * rcond / lapack.roundoff(a) < 100 * n

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", LinAlgWarning)
        solved, inverted = gk.solve_ex(a, b, device=device), gk.inv_ex(a, device=device)
        assert solved.status[-1] == inverted.status[-1] == UNSTABLE
        assert solve_is_right(solved.value)[solved.status == OK].all()
        assert inverse_is_right(inverted.value)[inverted.status == OK].all()
        assert solve_is_right(gk.solve(a, b, device=device)).all()
        assert solve_is_right(gk.lu_factor(a, device=device).solve(b)).all()
        assert inverse_is_right(gk.inv(a, device=device)).all()


@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
@pytest.mark.parametrize("n", [10, 20, 60, 150])
def test_no_ok_answer_is_wrong(place, n, dtype):
    check_family(place, n, dtype)


@pytest.mark.slow_if_portable
@pytest.mark.parametrize(("dtype", "n"), [(F32, 12), (C64, 36), (F64, 150)], ids=str)
def test_the_portable_kernels_see_growth(device, dtype, n):
    check_family(device, n, dtype, seed=1)


@pytest.mark.parametrize(
    ("dtype", "n", "exponent"), [(F32, 12, 119), (C64, 36, 105), (F64, 12, 1008)], ids=str
)
def test_growth_that_leaves_the_range_is_still_growth(any_device, dtype, n, exponent):
    turns = np.exp(1j * np.arange(n)) if dtype == C64 else (-1.0) ** np.arange(n)
    a, x = (wilkinson(n) * turns * 2.0**exponent).astype(dtype), np.ones((n, 1), dtype)
    assert gk.solve_ex(a, a @ x, device=any_device).status == UNSTABLE
    assert gk.inv_ex(a, device=any_device).status == UNSTABLE
    np.testing.assert_allclose(gk.solve(a, a @ x, device=any_device), x, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
@pytest.mark.parametrize("n", [32, 128, 400, 1000])
def test_no_ok_answer_is_wrong_at_any_size(place, n, dtype):
    for seed in range(max(100 // n, 1)):
        check_family(place, n, dtype, seed, step=1 if n < 1000 else 2)


def test_an_interleaved_batch_sees_growth():
    a = np.tile(family(12, C128, np.random.default_rng(0)), (4, 1, 1))
    whole = gk.solve_ex(a, np.ones(12), device="host").status
    assert whole.tolist() == [gk.solve_ex(m, np.ones(12), device="host").status for m in a]
    assert {OK, UNSTABLE} == set(whole)


KNOWN = [(wilkinson(60), F64), (wright(442), F64), (foster(60), F64), (wilkinson(20), F32)]


@pytest.mark.parametrize(("a", "dtype"), KNOWN, ids=["wilkinson", "wright", "foster", "float32"])
def test_every_call_gives_the_right_answer(place, a, dtype):
    a, n = a.astype(dtype), len(a)
    b, ones, near = a.sum(axis=1), np.ones(n), {"atol": 2000 * np.finfo(dtype).eps, "rtol": 0}
    q, r = np.linalg.qr(a.astype(float))
    assert gk.solve_ex(a, b, device=place).status == gk.inv_ex(a, device=place).status == UNSTABLE
    np.testing.assert_allclose(gk.solve(a, b, device=place), ones, **near)
    np.testing.assert_allclose(gk.inv(a, device=place) @ a, np.eye(n), **near)
    with pytest.warns(LinAlgWarning, match="elimination is unstable for the matrix"):
        lu = gk.lu_factor(a, device=place)
    np.testing.assert_allclose(lu.solve(b * 1j), ones * 1j, **near)
    np.testing.assert_allclose(lu.inv() @ a, np.eye(n), **near)
    assert 0.9 < lu.rcond * np.linalg.norm(a, 1) * np.linalg.norm(np.linalg.solve(r, q.T), 1) < 10
    for sign, size in (gk.slogdet(a, device=place), lu.slogdet()):
        # Each reflection changes the sign.
        assert (
            sign == (-1) ** np.count_nonzero(np.linalg.qr(a, "raw")[1]) * np.sign(np.diag(r)).prod()
        )
        np.testing.assert_allclose(size, np.log(abs(np.diag(r))).sum(), **near)
    if dtype == F64:
        assert gk.solve_ex(a, b, device=place, precision="mixed").status == UNSTABLE
        np.testing.assert_allclose(gk.solve(a, b, device=place, precision="mixed"), ones, **near)


def test_a_complex_determinant_keeps_its_phase(place):
    phases = np.exp(1j * noise(60))
    assert gk.det(wilkinson(60) * phases, device=place) == pytest.approx(2**59 * phases.prod())


@pytest.mark.parametrize(
    ("batch", "b_batch"), [((3, 2), (3, 2)), ((3, 2), ()), ((3, 2), (4, 1, 1)), ((3, 2, 1), (5,))]
)
def test_only_the_unstable_matrices_of_a_batch_are_solved_again(device, batch, b_batch):
    a, b = regular((3, 2, 60, 60)), noise((*b_batch, 60, 2))
    a[1, 0], a[2, 1] = wilkinson(60), foster(60)
    a = a.reshape(*batch, 60, 60)
    q, r = np.linalg.qr(a)
    first = gk.solve_ex(a, b, device=device)
    assert (first.status == UNSTABLE).mean() == 1 / 3
    for x in (
        gk.solve(a, b, device=device),
        gk.solve(put(device, a), put(device, b), device=device).get(),
        gk.solve(a, b, device=device, out=np.empty_like(first.value)),
    ):
        assert_close(x, np.linalg.solve(r, q.swapaxes(-1, -2) @ b))
        np.testing.assert_array_equal(x[first.status == OK], first.value[first.status == OK])


def test_growth_hides_no_other_trouble(place):
    a = np.stack([wilkinson(60)] * 3)
    a[1, :, 30] *= 1e-30
    with pytest.warns(LinAlgWarning, match=r"matrix \[1\] of the batch is ill-conditioned"):
        gk.inv(a, device=place)
    a[2, :, 30] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[2\] .* column 31"):
        gk.inv(a, device=place)
    a[0, 0, 0] = np.nan
    assert gk.inv_ex(a, device=place).status[:2].tolist() == [3, UNSTABLE]


@pytest.mark.parametrize("n", [128, 200])
def test_growth_that_overflows(place, n):
    a = (8 * wilkinson(n)).astype(F32)
    np.testing.assert_allclose(gk.solve(a, a.sum(axis=1), device=place), 1, atol=1e-3)


def test_dask_chunks_are_solved_again():
    da = pytest.importorskip("dask.array")
    a = da.from_array(np.stack([np.eye(60), wilkinson(60)] * 2), chunks=(2, 60, 60))
    np.testing.assert_allclose(gk.solve(a, a.sum(axis=2)[..., None]).compute(), 1, atol=1e-12)


@pytest.mark.parametrize("a", [wilkinson(60), wright(442)], ids=["wilkinson", "wright"])
def test_the_commands_give_the_right_answer(place, a, tmp_path, capsys):
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", a.sum(axis=1))

    def run(command, *more):
        assert main([command, str(tmp_path / "a.npy"), *more, "--device", place, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    solved = run("solve", str(tmp_path / "b.npy"))
    assert abs(np.array(solved["value"]) - 1).max() < 10.0 ** -(solved["trusted_digits"] - 1) < 1e-9
    assert 10.0 ** -solved["trusted_digits"] >= solved["residual"] * solved["condition"]
    np.testing.assert_allclose(run("inv", "--repeat", "3")["value"] @ a, np.eye(len(a)), atol=1e-11)
    assert run("det")["logabsdet"] == pytest.approx(np.log(np.linalg.svd(a)[1]).sum())


def count_alarms(place, count, n, dtype, rng):
    a = rng.random((count, n, n), np.float32) - 0.5
    a[::3] = np.sign(a[::3])
    a[1::3] = rng.standard_normal(a[1::3].shape, np.float32)
    a = a + 1j * a[::-1] if dtype.kind == "c" else a
    result = gk.solve_ex(a.astype(dtype, copy=False), np.ones(n, dtype), device=place)
    return np.count_nonzero(result.status == UNSTABLE)


def test_random_matrices_raise_no_alarm(place):
    rng = np.random.default_rng(0)
    for count, n in [(20_000, 10), (300, 60), (3, 400)]:
        assert count_alarms(place, count, n, F32, rng) == 0


@pytest.mark.slow
def test_ten_million_random_matrices_raise_no_alarm(place):
    rng = np.random.default_rng(1)
    # Up to order 8 there is no alarm to raise.
    for n, dtype, millions in [(9, F32, 5), (10, F64, 2), (12, C64, 2), (20, F32, 1)]:
        assert sum(count_alarms(place, 250_000, n, dtype, rng) for _ in range(4 * millions)) == 0
    for dtype in lapack.TYPES:
        assert count_alarms(place, 3, 2500, dtype, rng) == 0
