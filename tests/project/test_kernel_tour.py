"""The library's kernels in as few launches as reach them all, for runs under compute-sanitizer.

The sanitizer makes each launch thousands of times dearer, which puts most other tests out of reach.
"""

import lapack
import numpy as np
import pytest
from cholesky.harness import check_triangle
from cholesky.matrices import adjoint, definite
from heat.parts import random_part
from heat.reference import random_problem, reference_steps
from linalg.support import TYPES, assert_close, conditioned, noise, regular
from steady.direct import direct_steady

import gausskit as gk
from gausskit.heat import Convective, Flux
from gausskit.heat.problem.statement import COEFFICIENTS

pytestmark = pytest.mark.gpu

F32, F64 = np.float32, np.float64


def check_solve(device, n, dtype, sides=1, **options):
    # Shuffled, so that every step has a row to swap.
    a, b = np.random.default_rng(n).permutation(regular((n, n), dtype)), noise((n, sides), dtype)
    assert_close(gk.solve(a, b, device=device, **options), np.linalg.solve(a, b))


@pytest.mark.parametrize("dtype", TYPES)
def test_blocked(device, dtype):
    a, b = regular((140, 140), dtype)[::-1], noise((140, 20), dtype)
    with device.tuning.trying("blocked", {"block_fraction": 2}):
        factors = gk.lu_factor(a, device=device)
        assert_close(factors.solve(b), np.linalg.solve(a, b))
        assert_close(factors.slogdet().logabsdet, np.linalg.slogdet(a).logabsdet)
        assert_close(gk.inv(a, device=device), np.linalg.inv(a))
        check_solve(device, 140, dtype, sides=5)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("cluster", [1, 16], ids=["tournament", "cluster"])
@pytest.mark.parametrize("each", [1, 2], ids=["single", "doubled"])
def test_tall_panels(device, dtype, cluster, each):
    """Small groups stand in for a large matrix."""
    cluster = min(cluster, device.tuning("blocked", np.dtype(dtype))["cluster"])
    sizes = {"cluster": cluster, "solo_rows": 0, "panel_group": 64, "panel_rows": each}
    with device.tuning.trying("blocked", sizes):
        check_solve(device, 290, dtype)


def test_stepped_sweeps(device):
    with device.tuning.trying("blocked", {"relayed_groups": 0}):
        check_solve(device, 140, F32, sides=5)


@pytest.mark.parametrize(("dtype", "n", "sides"), [(F32, 140, 1), (np.complex128, 100, 3)])
def test_solves_in_one_launch(device, dtype, n, sides):
    check_solve(device, n, dtype, sides)


def test_refinement(device):
    a = np.stack([regular((140, 140)), conditioned(140, 1e12)])
    b = noise((2, 140, 1))
    x = gk.solve(a, b, device=device, precision="mixed")
    assert lapack.solve_ratio(a, b, x).max() < lapack.THRESHOLD


def test_tensor_products(device):
    if device.info.backend != "cuda":
        pytest.skip("CUDA only")
    with device.tuning.trying("blocked", {"block": 128, "block_fraction": 1}):
        check_solve(device, 800, F32, precision="tensor")


def test_wide_inverse(device):
    a = regular((260, 260), F32)
    with device.tuning.trying("blocked", {"wide_inverse": 1}):
        assert_close(gk.inv(a, device=device), np.linalg.inv(a))


@pytest.mark.parametrize("n", [3, 25, 100])
def test_batches(device, n):
    a, b = regular((70 // n + 2, n, n), F32), noise((n, 1), F32)
    assert_close(gk.inv(a, device=device), np.linalg.inv(a))
    assert_close(gk.solve(a, b, device=device), np.linalg.solve(a, b))
    assert_close(gk.slogdet(a, device=device).sign, np.linalg.slogdet(a).sign)
    assert_close(gk.solve(a[0], a, device=device), np.linalg.solve(a[0], a))


def check_cholesky(device, a, lower):
    b, low = noise((*a.shape[:-1], 1), a.dtype), np.linalg.cholesky(a)
    options = {"lower": lower, "device": device}
    assert_close(gk.cholesky(a, **options), low if lower else adjoint(low))
    assert_close(gk.solve(a, b, assume_a="pos", **options), np.linalg.solve(a, b))
    assert_close(gk.inv(a, assume_a="pos", **options), np.linalg.inv(a))
    assert_close(gk.cho_factor(a, **options).solve(b), np.linalg.solve(a, b))


@pytest.mark.parametrize(("dtype", "kept_mib"), [(F32, 0), (np.complex128, 192)])
def test_blocked_cholesky(device, dtype, kept_mib):
    with device.tuning.trying("cholesky", {"kept_mib": kept_mib}):
        check_cholesky(device, definite((140, 140), dtype), lower=dtype is F32)


@pytest.mark.parametrize(("n", "lower"), [(3, True), (25, False), (32, True), (100, False)])
def test_cholesky_batches(device, n, lower):
    check_cholesky(device, definite((70 // n + 2, n, n), F32), lower)


@pytest.mark.parametrize("n", [25, 100, 140])
def test_triangles_and_transposes(device, n):
    check_triangle(device, np.dtype(F32), 2 * n, 2, lower=True, trans="T", unit=False)
    with device.tuning.trying("strips", {"cascade_warps": 0}):
        check_triangle(device, np.dtype(F64), n, 70, lower=True, trans="N", unit=False)
        check_triangle(device, np.dtype(F32), n, 20, lower=False, trans="T", unit=True)
    with device.tuning.trying("strips", {"widest_order": 0, "cascade_warps": 0}):
        check_triangle(device, np.dtype(F32), n, 1, lower=True, trans="T", unit=False)
        check_triangle(device, np.dtype(F32), n, 20, lower=True, trans="N", unit=False)
    a, b = regular((2, n, n), F32), noise((2, n, 1), F32)
    factors = gk.lu_factor(a, equilibrate=True, device=device)
    assert_close(factors.solve(b, "T"), np.linalg.solve(adjoint(a), b))


@pytest.mark.parametrize(
    ("shape", "dtype", "sizes"),
    [
        ((70, 16, 4, 1), F32, {}),
        ((9, 61, 7, 18), F32, {}),
        ((9, 5, 30, 2), np.complex64, {}),
        ((4, 70, 20, 1), F32, {"grid_registers": 0}),
        ((1, 600, 20, 18), F64, {"grid_registers": 0}),
        ((1, 600, 9, 1), F64, {"grid_rows": 0, "grid_registers": 64, "grid_group": 64}),
        ((1, 600, 40, 1), F32, {"largest_order": 0, "chain_order": 99, "panel_group": 128}),
        ((1, 100, 20, 1), F64, {"largest_order": 0, "panel_group": 128, "relayed": 0}),
        ((2, 20, 300, 2), np.complex128, {"slab": 256}),
        ((2, 150, 21, 2), np.complex64, {"chain_order": 0}),
    ],
    ids=["solo", "team", "wide", "columns", "tree", "grid", "relayed", "stepped", "slabs", "chain"],
)
def test_least_squares(device, shape, dtype, sizes):
    count, m, n, k = shape
    a, b = noise((count, m, n), dtype), noise((count, m, k), dtype, 1)
    with device.tuning.trying("qr", sizes):
        assert_close(gk.lstsq(a, b, device=device).solution, np.linalg.pinv(a) @ b)


@pytest.mark.parametrize("per_cell", [(), COEFFICIENTS], ids=["uniform", "mixed"])
@pytest.mark.parametrize("shape", [(1000,), (70001,), (101, 601), (20, 70, 141)], ids=str)
def test_heat_steps(device, shape, per_cell):
    boundary = [(Convective(h=2, ambient=3), Flux(0.4)), "periodic", "fixed"][: len(shape)]
    u, arguments = random_problem(0, shape, F32, boundary if per_cell else "fixed", per_cell)
    run = gk.heat.evolve(u, steps=12, tol=1e-30, device=device, **arguments)
    expected = reference_steps(u, 12, run.dt, **arguments)
    assert np.abs(run.u - expected).max() <= 16 * np.finfo(F32).eps * np.abs(expected).max()


@pytest.mark.parametrize("how", [{"dt": 0.002}, {"accuracy": 0.01}], ids=str)
@pytest.mark.parametrize("shape", [(9, 8), (14, 13, 15)], ids=str)
def test_heat_in_a_part(device, shape, how):
    u, arguments = random_part(5, shape, F32)
    arguments |= {"source": gk.heat.Series([0, 1], [0, 9]), "time": 0.008, **how}
    ours, expected = (gk.heat.evolve(u, device=d, **arguments).u for d in (device, "host"))
    assert np.abs(ours - expected).max() < 1e-3


def test_islands_and_aggregates(device):
    rng = np.random.default_rng(0)
    k, source = np.where(rng.random((30, 30)) < 0.5, 1e4, 1), np.zeros((30, 30))
    k[25], source[3, 3], source[27, 2], source[28, 9] = 0, 1, 1, -1
    arguments = {
        "conductivity": k,
        "source": source,
        "boundary": [("fixed", "insulated"), "periodic"],
    }
    ours, theirs = (gk.heat.steady(0 * k, device=p, **arguments).u for p in (device, "host"))
    assert np.abs(ours - theirs).max() < 1e-8


def test_steady_state(device):
    u = noise((10, 9, 8), F32)
    arguments = {"conductivity": 2 + u.T.reshape(u.shape), "source": 1.0, "boundary": "fixed"}
    with pytest.warns(RuntimeWarning, match="after 2 iterations"):
        rest = gk.heat.steady(u, max_iterations=2, device=device, **arguments)
    expected = direct_steady(u, **arguments)
    assert np.abs(rest.u - expected).max() < 0.1 * np.abs(u - expected).max()
