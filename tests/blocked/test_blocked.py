import contextlib
from pathlib import Path

import lapack
import numpy as np
import pytest
import scipy.linalg
from engines import call, factor

import gausskit as gk
from gausskit.linalg.blas import copies
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.lu import LU
from gausskit.linalg.lu.blocked import LUWorkspace
from gausskit.linalg.places import place_of

pytestmark = pytest.mark.slow_if_portable

F32, F64, C64, C128 = lapack.TYPES
# Sizes that bring every level of blocking, and the tournament, within reach of small matrices.
SMALL_BLOCKS = {"block_fraction": 1, "band": 64, "panel_group": 64, "panel_rows": 1}


@pytest.fixture(autouse=True)
def _nothing_stays_on_chip(request):
    names = {"device", "each_runtime", "oclgrind"} & set(request.fixturenames)
    with contextlib.ExitStack() as stack:
        for device in map(request.getfixturevalue, names):
            for topic in ("batched", "crout"):
                stack.enter_context(
                    device.tuning.trying(topic, {"largest_order": 0, "batch_order": 0})
                )
        yield


def run(device, goal, a, b=None, **options):
    """As NumPy arrays: value, status, rcond."""
    if goal == "factor":
        result = factor(device, a, b)
    else:
        result = call(device, *(("inv", a) if b is None else ("solve", a, b)), **options)
    return result.value, result.status, result.rcond


def factors_of(device, a):
    result = factor(device, a)
    return result.lu, result.swaps, result.sign, result.logarithm


def workspace_bytes(device, dtype, n):
    return LU.at(place_of(device), dtype, n, Operation("inv", LU)).workspace_bytes("invert", 1, n)


def inverse_ratio(a, inverse):
    """In double precision, whose own rounding is far below a ratio with a factor n."""
    wide = np.result_type(a.dtype, float)
    n, scale = a.shape[-1], np.abs(a).max(axis=(1, 2), keepdims=True).astype(float)
    x, y = a.astype(wide) / scale, inverse.astype(wide) * scale
    left, right = (np.linalg.norm(p - np.eye(n), 1, (1, 2)) for p in (y @ x, x @ y))
    norms = np.linalg.norm(x, 1, (1, 2)) * np.linalg.norm(y, 1, (1, 2))
    return np.minimum(left, right) / (n * norms * np.finfo(a.dtype).eps / 2)


def check_solution(a, b, x):
    theirs = np.array(
        [scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), r) for m, r in zip(a, b, strict=True)]
    )
    allowed = np.maximum(30, 5 * lapack.solve_ratio(a, b, theirs))
    assert (lapack.solve_ratio(a, b, x) < allowed).all()


def check_all(device, a, singular, sides):
    b = lapack.right_sides(np.random.default_rng(sides), a, sides)
    regular = ~singular
    truth = lapack.true_rcond(a[regular])
    for goal in ("invert", "solve", "factor"):
        value, status, rcond = run(device, goal, a, None if goal == "invert" else b)
        assert (status[singular] == lapack.SINGULAR).all()
        assert (rcond[singular] == 0).all()
        assert np.isnan(value[singular]).all()
        assert (status[regular] == (rcond[regular] < np.finfo(a.dtype).eps)).all()
        assert np.maximum(rcond[regular] / truth, truth / rcond[regular]).max() < 30
        if goal == "invert":
            assert inverse_ratio(a[regular], value[regular]).max() < 30
        else:
            check_solution(a[regular], b[regular], value[regular])


def check_eleven_types(device, dtype, n, sides):
    check_all(device, *lapack.eleven_types(np.random.default_rng(n), n, dtype), sides)


def check_random(device, dtype, n, sides, count=1):
    a = lapack.random(np.random.default_rng(n), (count, n, n), dtype)
    check_all(device, a, np.zeros(count, bool), sides)


@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
def test_eleven_types_around_block_edges(device, dtype):
    sizes = {} if device.limits.cpu_kernels else SMALL_BLOCKS
    with device.tuning.trying("blocked", {"block": 128, "block_fraction": 1, **sizes}):
        for n, sides in [
            (1, 1),
            (31, 2),
            (32, 12),
            (33, 13),
            (64, 17),
            (65, 1),
            (128, 1),
            (129, 33),
        ]:
            check_eleven_types(device, dtype, n, sides)


@pytest.mark.parametrize("look_ahead", [0, 1])
def test_recorded_calls_see_new_values(device, look_ahead):
    rng = np.random.default_rng(look_ahead)
    with device.tuning.trying("blocked", {"look_ahead": look_ahead}):
        for _ in range(3):
            check_all(device, lapack.random(rng, (1, 330, 330), F64), np.zeros(1, bool), 2)


@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
def test_relayed_sweeps_agree_with_stepped_ones(device, dtype):
    if not device.limits.shuffles:
        pytest.skip("NVIDIA only")
    rng = np.random.default_rng(5)
    # Each round finds the packets of the one before, which must not be taken for new.
    rounds = [lapack.random(rng, (2, 700, 700), dtype) for _ in range(3)]
    results = []
    for groups in (0, 100):
        with device.tuning.trying("blocked", {"relayed_groups": groups}):
            results.append([run(device, "solve", a, a[:, :, :3] * a[:, :, 3:6]) for a in rounds])
    np.testing.assert_equal(*results)


def test_a_plan_keeps_nothing_of_a_bad_or_interrupted_run(device, monkeypatch):
    a = lapack.random(np.random.default_rng(6), (1, 140, 140), F64)
    assert run(device, "invert", a * np.nan)[1] == 3
    assert run(device, "invert", a)[1] == 0
    with monkeypatch.context() as patch:
        patch.setattr(LUWorkspace, "_conclude", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(device, "invert", a * np.nan)
    inverse, status, _ = run(device, "invert", a.transpose(0, 2, 1))
    assert status == 0
    assert inverse_ratio(a.transpose(0, 2, 1), inverse) < 30


def test_an_interrupted_change_of_layout_leaves_the_old_one_right(device, monkeypatch):
    rng = np.random.default_rng(8)
    a, b = lapack.random(rng, (1, 140, 140), F64), lapack.random(rng, (1, 140, 1), F64)
    run(device, "solve", a, b)
    with monkeypatch.context() as patch:
        patch.setattr(copies, "sides_loader", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(device, "solve", a.transpose(0, 2, 1), b)
    check_solution(a, b, run(device, "solve", a, b)[0])


@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
def test_pivots_at_the_ends_of_the_range(device, dtype):
    info = np.finfo(dtype)
    sizes = [info.tiny / 64, info.tiny, info.tiny * 4, info.max / 64, info.max / 4, info.max / 2]
    a = np.tile(np.eye(140, dtype=dtype), (len(sizes), 1, 1))
    a[:, 3, 3] = np.multiply(sizes, 1 + 0.5j if dtype.kind == "c" else 1)
    a[:, 100, 3] = a[:, 3, 3] / 4
    lu, *_, logarithm = factors_of(device, a)
    np.testing.assert_allclose(lu[:, 100, 3], 0.25, rtol=4 * info.eps)
    np.testing.assert_allclose(logarithm, np.log(np.abs(a[:, 3, 3])), rtol=4 * info.eps)


@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
def test_doubled_leaves(device, dtype):
    if device.limits.cpu_kernels:
        pytest.skip("GPU kernels only")
    sizes = {"doubled_rows": 130, "panel_rows": 2, "panel_group": 128, "block_fraction": 1}
    matrices, singular = lapack.eleven_types(np.random.default_rng(7), 150, dtype)
    with device.tuning.trying("blocked", sizes):
        for part in (slice(first, first + 2) for first in range(0, len(matrices), 2)):
            if not singular[part].all():
                check_all(device, matrices[part], singular[part], 1)


def test_every_runtime(each_runtime):
    check_random(each_runtime, F64, 200, 20)


@pytest.mark.parametrize("dtype", [F64, C64], ids=str)
def test_factors_and_determinants(device, dtype):
    n = 150
    a, singular = lapack.eleven_types(np.random.default_rng(0), n, dtype)
    sizes = {} if device.limits.cpu_kernels else SMALL_BLOCKS
    with device.tuning.trying("blocked", sizes):
        lu, pivots, sign, logarithm = factors_of(device, a)
    order = np.tile(np.arange(n), ((~singular).sum(), 1))
    for rows, swaps in zip(order, pivots[~singular], strict=True):
        for row, other in enumerate(swaps):
            rows[[row, other]] = rows[[other, row]]
    assert lapack.factor_ratio(a[~singular], lu[~singular], order).max() < 30
    first_zeros = [np.flatnonzero(np.diag(matrix) == 0)[0] for matrix in lu[singular]]
    assert first_zeros == [0, n - 1, n // 2]
    assert (sign[singular] == 0).all()
    assert (logarithm[singular] == -np.inf).all()
    well = [0, 1, 2, 3, 9, 10]
    expected = np.linalg.slogdet(a[well].astype(np.result_type(dtype, float)))
    np.testing.assert_allclose(sign[well], expected.sign, atol=n * np.finfo(dtype).eps)
    np.testing.assert_allclose(logarithm[well], expected.logabsdet, rtol=30 * np.finfo(dtype).eps)


def test_subnormal_pivot_keeps_its_determinant(device):
    a = np.eye(140)
    a[:, 3] = 0
    a[[3, 100], 3] = 4e-310, 1e-310
    *_, sign, logarithm = factors_of(device, a[None])
    assert (sign[0], logarithm[0]) == (1, pytest.approx(np.log(4e-310)))


def test_gaussian_process_matrix(device):
    s = np.linspace(0, 1, 400)
    a = (np.exp(-((s[:, None] - s) ** 2) / 0.01) + 1e-10 * np.eye(400))[None]
    with device.tuning.trying("blocked", {"block_fraction": 1}):
        check_all(device, a, np.zeros(1, bool), 1)


def test_bad_values_and_overflow_get_their_own_status(device):
    a, b = np.tile(np.eye(130), (5, 1, 1)), np.ones((5, 130, 1))
    a[1, 129, 0], a[2, 5, 5], b[3, 77], b[4] = np.inf, np.nan, np.nan, 1e308
    a[4] /= 4
    x, status, rcond = run(device, "solve", a, b)
    assert status.tolist() == [0, 3, 3, 3, 1]
    np.testing.assert_array_equal(rcond, [1, np.nan, np.nan, np.nan, 0])
    assert (x[0] == 1).all()
    assert np.isnan(x[1:4]).all()


def test_strided_input(device):
    stored = lapack.random(np.random.default_rng(1), (2, 140, 280), F64)
    a = stored[::-1, :, ::-2].transpose(0, 2, 1)
    assert inverse_ratio(a, run(device, "invert", a)[0]).max() < 30


@pytest.mark.parametrize("n", [1000, 1024, 4097, 8192, 16384, 46400])
def test_inverse_needs_little_memory(device, n):
    assert workspace_bytes(device, F32, n) / 4 + n * n <= 2.2 * n * n


def test_workspace_estimate_covers_what_is_allocated(device, monkeypatch):
    allocate, sizes = device._allocate, []
    monkeypatch.setattr(device, "_allocate", lambda size: sizes.append(size) or allocate(size))
    a = lapack.random(np.random.default_rng(2), (1, 333, 333), F64)
    gk.inv_ex(a, device=device)
    assert 0.9 < (sum(sizes) - 2 * a.nbytes) / workspace_bytes(device, F64, 333) <= 1


def test_no_race_or_stray_access(oclgrind):
    rng = np.random.default_rng(4)
    a, b = lapack.random(rng, (1, 40, 40), F32), lapack.random(rng, (1, 40, 1), F32)
    # Groups this small give two blocks a tournament, and a sweep two steps.
    sizes = {"leaf": 16, "panel_group": 32, "panel_rows": 1, "product_side": 8, "sweep_group": 32}
    with oclgrind.tuning.trying("blocked", sizes):
        assert inverse_ratio(a, run(oclgrind, "invert", a)[0]) < 30
        check_solution(a, b, run(oclgrind, "solve", a, b)[0])


@pytest.mark.parametrize(("dtype", "arch", "cluster"), [(F32, 90, 16), (F64, 75, 1)], ids=str)
def test_kernels_compile_for_cuda(nvrtc, dtype, arch, cluster):
    for name, group, defines in [
        ("panel", 256, {"WIDTH": 16, "CHUNK": 8, "ROWS": 2, "CLUSTER": cluster}),
        ("multipliers", 64, {"WIDTH": 16}),
        ("trsm", 128, {"HEIGHT": 64}),
        ("trsv", 128, {"SIDES": 1, "RELAYED": cluster > 1}),
        ("copies", 64, {"RUN": 1}),
        ("growth", 64, {"RUN": 1}),
        ("condition", 256, {}),
    ]:
        folder = "blas" if name in ("trsm", "trsv", "copies") else "lu"
        path = Path(gk.__file__).with_name("linalg") / folder / "kernels" / f"{name}.cl"
        assert "registers" in nvrtc(path, dtype=dtype, group=group, arch=arch, **defines)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
@pytest.mark.parametrize("n", [255, 256, 257, 512, 513])
def test_eleven_types_at_larger_edges(device, dtype, n):
    with device.tuning.trying("blocked", {"block_fraction": 1}):
        check_eleven_types(device, dtype, n, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", lapack.TYPES, ids=str)
@pytest.mark.parametrize("n", [1024, 1025, 2049])
def test_panels_taller_than_a_group(device, dtype, n):
    check_random(device, dtype, n, 1)


@pytest.mark.gpu
def test_tensor_products_meet_the_same_ratios(device):
    if device.info.backend != "cuda":
        pytest.skip("CUDA only")
    rng = np.random.default_rng(3)
    a, b = lapack.random(rng, (1, 2100, 2100), F32), lapack.random(rng, (1, 2100, 1), F32)
    # Blocks as wide as a far larger matrix gets: shallow products stay off the tensor cores.
    with device.tuning.trying("blocked", {"block_fraction": 1}):
        inverse = run(device, "invert", a, precision="tensor")[0]
        assert (inverse != run(device, "invert", a)[0]).any()
        assert inverse_ratio(a, inverse) < 30
        check_solution(a, b, run(device, "solve", a, b, precision="tensor")[0])
        # Columns in any units give the same digits.
        units = np.exp2(rng.integers(-40, 40, 2100)).astype(F32)
        plain, scaled = (run(device, "solve", m, b, precision="tensor")[0] for m in (a, a * units))
        np.testing.assert_array_equal(scaled * units[:, None], plain)


@pytest.mark.gpu
@pytest.mark.parametrize("gap", [1e4, 1e12, 1e24])
def test_tensor_products_keep_the_digits_of_small_rows(device, gap):
    """Beyond float16's range such rows would be lost, and no ratio of norms would show it."""
    if device.info.backend != "cuda":
        pytest.skip("CUDA only")
    rng = np.random.default_rng(4)
    units = np.where(np.arange(1500) < 700, gap**0.5, gap**-0.5)[:, None]
    a = rng.uniform(-1, 1, (2, 1500, 1500)) + 60 * np.eye(1500)
    a[1] *= units
    x = rng.uniform(-1, 1, (2, 1500, 1))
    a, b = a.astype(F32), (a @ x).astype(F32)
    with device.tuning.trying("blocked", {"block_fraction": 1}):
        assert np.abs(run(device, "solve", a, b, precision="tensor")[0] - x).max() < 1e-4


def test_an_inverse_is_the_same_when_stored_by_whole_rows(device):
    a = lapack.random(np.random.default_rng(5), (2, 70, 70), F32)
    a[1, :, 3] = 0
    plain = run(device, "invert", a)
    with device.tuning.trying("blocked", {"wide_inverse": 1}):
        np.testing.assert_equal(run(device, "invert", a), plain)
