import gc
import re
import warnings
from unittest import mock

import numpy as np
import pytest
from heat.reference import random_problem
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter, label, mean
from steady.direct import direct_steady

import gausskit as gk
from gausskit.device.array import Array
from gausskit.heat import Convective, Fixed, Flux, evolve, steady
from gausskit.heat.elliptic import aggregates, device_aggregates, refinement
from gausskit.heat.problem import device_network
from gausskit.heat.problem.fields import KERNELS

pytestmark = pytest.mark.slow_if_portable

COOLED = Convective(h=0.8, ambient=3.0)
PAIRS = [
    "fixed",
    "periodic",
    "insulated",
    (Flux(0.4), COOLED),
    (COOLED, "fixed"),
    ("fixed", Flux(-1)),
]
DEFAULT_TOLERANCE = {np.float32: 1e-5, np.float64: 1e-9}


def check_against_direct(u, device, **problem):
    rest = steady(u, **problem, device=device)
    exact = direct_steady(u, **problem)
    allowed = DEFAULT_TOLERANCE[u.dtype.type] * np.ptp(np.append(exact, COOLED.ambient))
    assert rest.converged
    assert rest.u.dtype == u.dtype
    assert_allclose(rest.u, exact, rtol=0, atol=max(allowed, 4 * np.spacing(np.abs(rest.u).max())))
    return rest


def test_insulated_cells_share_their_heat(any_device):
    cells = np.array([0.0, 0, 8, 0])
    assert_allclose(steady(cells, boundary="insulated", device=any_device).u, 2, rtol=1e-14)
    rest = steady(cells, capacity=[1, 1, 2, 4], boundary="periodic", device=any_device)
    assert_allclose(rest.u, 2, rtol=1e-14)
    with pytest.raises(
        LinAlgError, match=r"no steady state exists.*gains heat at a net rate of 2,"
    ):
        steady(cells, source=0.5, boundary="insulated", device=any_device)


def test_two_layers_meet_at_four_fifths(any_device):
    u, k = np.zeros(400), np.repeat([1.0, 4.0], 200)
    u[-1] = 1
    rest = steady(u, conductivity=k, tol=1e-13, device=any_device)
    assert (rest.u[199] + 4 * rest.u[200]) / 5 == pytest.approx(0.8, abs=1e-12)
    assert_array_equal(u[:-1], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_problems_match_a_direct_solve(any_device, dtype):
    for seed in range(18):
        rng = np.random.default_rng(seed)
        ndim = seed % 3 + 1
        shape = [int(n) for n in rng.integers(3, (1500, 40, 13)[ndim - 1], ndim)]
        boundary = [PAIRS[i] for i in rng.integers(0, len(PAIRS), ndim)]
        boundary[seed % ndim] = PAIRS[rng.choice([0, 3, 4, 5])]
        u, problem = random_problem(seed, shape, dtype, boundary, ["source"] * (seed % 2), 0.1)
        if seed % 4 < 2:
            problem["conductivity"] = np.exp(rng.normal(size=shape)).astype(dtype)
        check_against_direct(u, any_device, **problem)


@pytest.mark.parametrize("shape", [(1, 300), (2, 150), (300, 1, 1), (3, 2, 70), (1,), (2,)])
@pytest.mark.parametrize("pair", PAIRS[:4], ids=str)
def test_axes_of_one_or_two_cells(any_device, shape, pair):
    boundary = [pair if count < 4 and len(shape) > 1 else (COOLED, "fixed") for count in shape]
    u, problem = random_problem(0, shape, np.float64, boundary, source=0.2)
    check_against_direct(u, any_device, **problem)


def contrasting(kind, shape):
    blobs = gaussian_filter(np.random.default_rng(1).normal(size=shape), 2)
    blobs /= blobs.std()
    layers = np.ones(shape)
    layers[11, 3:-3], layers[20] = 1e6, 1e-6
    return {
        "thin layers": layers,
        "inclusions": np.where(blobs > 1, 1e6, 1.0),
        "checkerboard": np.where((np.indices(shape) // 7).sum(axis=0) % 2, 1e8, 1.0),
        "lognormal": np.exp(3 * blobs),
        "voids": np.where(blobs > 1.5, 0.0, 1.0),
    }[kind]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "kind", ["thin layers", "inclusions", "checkerboard", "lognormal", "voids"]
)
def test_high_contrast(any_device, kind, dtype):
    k = contrasting(kind, (45, 52)).astype(dtype)
    u = np.zeros(k.shape, dtype)
    u[0] = 10
    boundary = [("fixed", COOLED), "periodic"]
    check_against_direct(u, any_device, conductivity=k, source=1e-3 * (k > 0), boundary=boundary)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_random_mixture_takes_few_iterations_too(any_device, dtype):
    """A regular coarse grid alone needs over a thousand here."""
    k = np.where(np.random.default_rng(0).random((60, 60)) < 0.5, 1e6, 1).astype(dtype)
    u = np.zeros(k.shape, dtype)
    u[0] = 10
    rest = check_against_direct(u, any_device, conductivity=k, boundary=PAIRS[:2])
    assert rest.iterations < 120


def test_a_porous_solid_needs_no_second_preconditioner(any_device):
    pores = gaussian_filter(np.random.default_rng(0).normal(size=(120, 120)), 1.5)
    k = 1.0 * (pores > np.quantile(pores, 0.3))
    rest = steady(
        0 * k, conductivity=k, boundary=[(Fixed(1), Fixed(0)), "insulated"], device=any_device
    )
    assert rest.iterations <= 40
    assert rest.flows["x_min"] == pytest.approx(-rest.flows["x_max"], rel=1e-7)
    assert rest.flows["x_min"] > 0.1


def test_sealed_grains_of_a_porous_solid_keep_their_heat(any_device):
    rng = np.random.default_rng(0)
    u, k = rng.random((60, 60)), (rng.random((60, 60)) < 0.62) * 1.0
    rest = steady(u, conductivity=k, boundary="insulated", device=any_device)
    grains, count = label(k)
    means = np.append(0, mean(u, grains, range(1, count + 1)))
    assert_allclose(rest.u, np.where(k > 0, means[grains], u), rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sealed_grains_whose_sources_cancel(any_device, dtype):
    rng = np.random.default_rng(1)
    u, capacity, source = (1 + rng.random((3, 30, 34))).astype(dtype)
    k = (rng.random(u.shape) < 0.55) * (1 + rng.random(u.shape)).astype(dtype)
    grains, count = label(k)

    def means(values):
        return np.append(0, mean(values, grains, range(1, count + 1)))[grains]

    source = (source - means(source)) * (k > 0) * (grains % 3 > 0)
    problem = {"conductivity": k, "capacity": capacity, "source": source, "boundary": "insulated"}
    rest = steady(u, **problem, device=any_device)
    # One cell of each grain is held, which carries no heat, and then the grain's level is set.
    held = np.unique(grains, return_index=True)[1]
    exact = direct_steady(0 * u, **problem, held=held)
    exact += means(capacity * (u - exact)) / np.where(k > 0, means(capacity), 1) + u * (k == 0)
    assert rest.converged
    assert_allclose(rest.u, exact, rtol=0, atol=DEFAULT_TOLERANCE[dtype] * np.ptp(exact))


def test_a_blocked_sample_passes_no_heat_at_all(any_device):
    k = np.random.default_rng(2).random((24, 30))
    k[11] = 0
    boundary = [(Fixed(0.3), Fixed(0.7)), (Convective(h=0, ambient=9), "insulated")]
    rest = steady(k + 1, conductivity=k, boundary=boundary, device=any_device)
    assert (rest.flows["x_min"], rest.flows["x_max"], rest.iterations) == (0, 0, 0)


@pytest.mark.parametrize("seed", range(6))
def test_grainy_media_of_any_contrast(any_device, seed):
    rng = np.random.default_rng(seed)
    shape = (2, 900) if seed == 5 else rng.integers(30, 50, 2)
    phases = [0.0 if seed % 2 else 1.0, 1.0, 10.0 ** rng.integers(3, 10)]
    k = rng.choice(phases, shape, p=[0.03, 0.52, 0.45])
    k[:, ::2] += k[:, ::2] == 0
    u, boundary = rng.random(shape), ["periodic", (COOLED, "fixed")]
    rest = check_against_direct(
        u, any_device, conductivity=k, source=1e-3 * (k > 0) * seed, boundary=boundary
    )
    assert rest.iterations < 150


def test_a_winding_path(any_device):
    k = np.full((41, 60), 1e-7)
    k[::2], k[1::4, -1], k[3::4, 0] = 1, 1, 1
    u = np.zeros(k.shape)
    u[0] = 10
    rest = check_against_direct(u, any_device, conductivity=k, boundary=PAIRS[:3:2])
    assert rest.iterations < 250


@pytest.mark.parametrize("shape", [(5000,), (35, 40), (27, 9, 11)])
@pytest.mark.parametrize("across", ["insulated", "periodic"])
def test_columns_of_cells_give_the_same_field(device, shape, across, monkeypatch):
    """Only a large grid would be swept that way."""
    k, u = np.ones(shape), np.zeros(shape)
    k[len(k) * 3 // 4 :, ...], k.flat[k.size // 2] = 7, 3
    problem = {"conductivity": k, "source": 1.0, "boundary": ["fixed", across, across][: k.ndim]}
    plain = steady(u, **problem, device=device)
    monkeypatch.setattr(device_network, "_COLUMNS_FROM", 0)
    assert check_against_direct(u, device, **problem).iterations == plain.iterations


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("boundary", ["insulated", "periodic"])
def test_a_closed_mixture_levels_out(any_device, boundary, dtype):
    k = np.where(np.random.default_rng(0).random((64, 64)) < 0.5, 1, 1e4)
    u = np.zeros(k.shape, dtype)
    u[0] = 1
    rest = steady(u, conductivity=k, boundary=boundary, device=any_device)
    assert rest.converged
    assert_allclose(rest.u, 1 / 64, rtol=0, atol=DEFAULT_TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("thickness", [1, 3])
@pytest.mark.parametrize("weak", [1e-9, 1e-13, 1e-20, 1e-30])
def test_a_part_behind_a_nearly_perfect_insulator(any_device, weak, thickness, dtype):
    def ring(weak):
        k = np.ones((24, 24))
        k[6:18, 6:18] = weak
        k[6 + thickness : 18 - thickness, 6 + thickness : 18 - thickness] = 1
        return {"conductivity": k, "boundary": ["fixed", "insulated"]}

    u = np.zeros((24, 24), dtype)
    u[0] = 100
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rest = steady(u, **ring(weak), device=any_device)
    if not rest.converged:
        assert "Use float64" in str(caught[0].message)
        return
    # By symmetry the inside is at 50, however weak the ring.
    assert_allclose(rest.u[9:15, 9:15], 50, rtol=0, atol=100 * DEFAULT_TOLERANCE[dtype] + 1e-6)
    assert_allclose(rest.u, direct_steady(u, **ring(1e-9)), rtol=0, atol=1e-3)


def test_no_wrong_field_is_called_converged(any_device):
    """Random layers of any contrast have a closed form."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        dtype = (np.float32, np.float64)[seed % 2]
        k = np.repeat(10.0 ** -(rng.integers(0, 25, 10) * (rng.random(10) < 0.5)), 4).astype(dtype)
        resistance = np.append(0, np.cumsum(1 / k[1:].astype(float) + 1 / k[:-1].astype(float)))
        u = rng.random((40, 9)).astype(dtype)
        u[0], u[-1] = 0, 1
        problem = {"conductivity": np.tile(k[:, None], 9), "boundary": PAIRS[:2]}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rest = steady(u, **problem, max_iterations=300, device=any_device)
        error = np.abs(rest.u.T - resistance / resistance[-1]).max()
        assert error <= DEFAULT_TOLERANCE[dtype] if rest.converged else caught, seed


def test_a_long_rod_in_float32(any_device):
    rest = steady(np.zeros(100_001, np.float32), dx=1e-5, source=2.0, device=any_device)
    x = np.linspace(0, 1, 100_001)
    assert (rest.converged, rest.u.dtype) == (True, np.float32)
    assert np.abs(rest.u - x * (1 - x)).max() <= rest.distance < 2.5e-6


def test_iterations_do_not_grow_with_the_grid(any_device):
    for shape, dx in [((20, 20), 1), ((150, 170), 1), ((90, 90), (1, 0.01)), ((24, 25, 26), 1)]:
        assert steady(np.zeros(shape), dx=dx, source=1.0, device=any_device).iterations <= 14


def test_second_order_convergence(any_device):
    errors = []
    for count in (17, 33):
        x = np.linspace(0, 1, count)
        exact = np.outer(np.sin(np.pi * x), np.sin(np.pi * x))
        rest = steady(0 * exact, dx=x[1], source=2 * np.pi**2 * exact, device=any_device)
        errors.append(np.abs(rest.u - exact).max())
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_balanced_fluxes_keep_the_heat(any_device, dtype):
    u, problem = random_problem(
        2, (40, 31), dtype, [(Flux(0.3), Flux(-0.3)), "periodic"], ["capacity"]
    )
    rest = steady(u, **problem, device=any_device)
    line = -0.3 / problem["conductivity"] * problem["dx"][0] * np.arange(40)[:, None]
    exact = np.tile(line, 31) + np.average(u - line, weights=problem["capacity"])
    assert rest.converged
    assert_allclose(rest.u, exact, rtol=0, atol=DEFAULT_TOLERANCE[dtype] * np.ptp(exact))


def test_regions_sealed_by_perfect_insulators(any_device):
    u, k = np.random.default_rng(0).random((30, 20)), np.ones((30, 20))
    u[0], k[10], k[11:, [5, 12]] = 5, 0, 0
    boundary = [("fixed", "insulated"), "periodic"]
    exact, joined = u.copy(), np.r_[0:5, 13:20]
    exact[:10], exact[11:, 6:12], exact[11:, joined] = 5, u[11:, 6:12].mean(), u[11:, joined].mean()
    rest = steady(u, conductivity=k, boundary=boundary, device=any_device)
    assert_allclose(rest.u, exact, rtol=0, atol=5e-9)
    for cell in [(20, 8), (10, 3)]:
        source = np.zeros(u.shape)
        source[cell] = -1
        with pytest.raises(LinAlgError, match="loses heat"):
            steady(u, conductivity=k, source=source, boundary=boundary, device=any_device)
    assert_array_equal(steady(u, conductivity=0, device=any_device).u, u)


def test_evolve_stays_at_the_steady_state():
    u, problem = random_problem(3, (12, 9, 11), np.float64, PAIRS[2:5], ["capacity", "source"])
    rest = steady(u, **problem, device="host")
    assert_allclose(evolve(rest.u, steps=20, **problem, device="host").u, rest.u, rtol=1e-9)


def test_reports_are_honest_when_cut_short(any_device):
    k, u = contrasting("lognormal", (40, 40)), np.zeros((40, 40))
    problem = {"conductivity": k, "source": 2.0, "dx": 0.1}
    with pytest.warns(RuntimeWarning, match="after 3 iterations. Raise max_iterations"):
        rest = steady(u, **problem, max_iterations=3, device=any_device)
    assert (rest.converged, rest.iterations) == (False, 3)
    assert rest.distance >= np.abs(rest.u - direct_steady(u, **problem)).max()
    step = evolve(rest.u, steps=1, **problem, device="host")
    assert rest.residual == pytest.approx(step.max_change / step.dt, rel=1e-6)


def test_tol_bounds_the_error_and_progress_rises(any_device):
    u, seen = np.zeros((60, 50)), []
    rough = steady(u, source=1.0, tol=0.1, progress=seen.append, device=any_device)
    assert np.abs(rough.u - direct_steady(u, source=1.0)).max() < 0.1
    assert rough.iterations < steady(u, source=1.0, device=any_device).iterations
    assert seen == sorted(seen)
    assert (len(seen) > 2, seen[-1]) == (True, 1)
    with pytest.warns(RuntimeWarning, match="float32 ran out of precision"):
        rest = steady(u.astype(np.float32), source=1.0, tol=1e-9, device=any_device)
    assert not rest.converged


@pytest.mark.parametrize(("k", "level"), [(1e-20, 1e-15), (1e20, 1e-15), (1e-12, 1e20)])
def test_extreme_scales_in_float32(any_device, k, level):
    u = np.zeros((30, 30), np.float32)
    u[-1] = level
    for conductivity in (k, np.full(u.shape, k)):
        rest = steady(u, conductivity=conductivity, boundary=PAIRS[:3:2], device=any_device)
        assert_allclose(rest.u[:, 7] / level, np.linspace(0, 1, 30), atol=1e-5)


def test_bad_input(any_device):
    u = np.zeros((20, 20), np.float32)
    with pytest.raises(ValueError, match="overflows float32"):
        steady(u, source=1e38, device=any_device)
    with pytest.raises(ValueError, match="tol must be positive"):
        steady(u, tol=0, device=any_device)
    with pytest.raises(TypeError, match="progress must be a function"):
        steady(u, progress=True, device=any_device)
    with pytest.raises((MemoryError, gk.DeviceError), match=r"needs .* [TP]iB"):
        steady(np.broadcast_to(np.float32(0), (20_000,) * 3), device=any_device)
    u[3, 3] = np.nan
    with pytest.raises(ValueError, match="u must be finite"):
        steady(u, device=any_device)


def test_device_arrays_stay_on_their_device(each_runtime):
    if each_runtime.info.backend == "cuda":
        put = pytest.importorskip("cupy").asarray
    else:
        from pyopencl.array import to_device

        def put(array):
            return to_device(each_runtime.queue, array)

    u, problem = random_problem(4, (30, 24), np.float32, [PAIRS[4], "periodic"], ["source"])
    k = np.random.default_rng(4).integers(1, 9, u.shape)
    given = put(u.T.copy()).T
    rest = steady(given, **problem | {"conductivity": put(k)})
    assert type(rest.u) is type(given)
    assert_array_equal(given.get(), u)
    exact = direct_steady(u, **problem | {"conductivity": k})
    assert_allclose(rest.u.get(), exact, rtol=0, atol=1e-5 * np.ptp(exact))
    steady(packed := put(u), **problem)
    assert_array_equal(packed.get(), u)
    with pytest.raises(ValueError, match="conductivity must not be negative"):
        steady(given, conductivity=put(-k))


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 17), (np.float64, 14)])
def test_a_solve_holds_few_arrays(device, dtype, most):
    def held():
        arrays = [a for a in gc.get_objects() if isinstance(a, Array) and a.nbytes > u.size]
        return sum(
            {id(a.buffer): a.nbytes for a in sorted(arrays, key=lambda a: a.nbytes)}.values()
        )

    u, seen = np.zeros((32, 32, 32), dtype), []
    gc.collect()
    before = held()
    steady(u, source=1.0, progress=lambda _: len(seen) < 2 and seen.append(held()), device=device)
    assert 8 * u.nbytes < max(seen) - before <= most * u.nbytes


@pytest.mark.parametrize("contrast", [1e4, 1e9])
def test_without_room_for_aggregates_the_first_cycle_goes_on(contrast, monkeypatch):
    monkeypatch.setattr(aggregates, "_elect", mock.Mock(side_effect=MemoryError))
    k = np.where(np.random.default_rng(0).random((24, 24)) < 0.5, contrast, 1)
    check_against_direct(0 * k, "host", conductivity=k, source=1.0, boundary=PAIRS[:2])
    assert aggregates._elect.called


def test_float32_needs_no_float64(no_float64_device):
    check_against_direct(np.zeros((20, 20), np.float32), no_float64_device, source=1.0)
    with pytest.raises(gk.DeviceError, match="no float64"):
        steady(np.zeros((20, 20)), device=no_float64_device)


def test_kernels_keep_in_bounds_and_have_no_races(oclgrind):
    u, problem = random_problem(5, (10, 5, 8), np.float32, ["periodic", PAIRS[4], "periodic"])
    with pytest.warns(RuntimeWarning, match="after 1 iterations"):
        rest = steady(u, **problem, max_iterations=1, device=oclgrind)
    assert_allclose(rest.u, direct_steady(u, **problem), atol=0.2)


@pytest.mark.slow
def test_islands_and_aggregates_keep_in_bounds_and_have_no_races(oclgrind, monkeypatch):
    monkeypatch.setattr(refinement, "_PATIENCE", 0)
    monkeypatch.setattr(device_network, "_COLUMNS_FROM", 0)
    u, k = np.random.default_rng(0).random((2, 19, 2, 4), np.float32)
    k[15], source = 0, np.zeros_like(u)
    source[17, 0, 0], source[18, 1, 1] = 1, -1
    problem = {
        "conductivity": k,
        "source": source,
        "boundary": [(COOLED, "insulated"), *PAIRS[1:3]],
    }
    source[3] = 0.01
    ours, theirs = (steady(u, **problem, tol=1e-3, device=place).u for place in (oclgrind, "host"))
    assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize(
    ("path", "dtype"),
    [
        *((KERNELS / f"{name}.cl", "d") for name in ("discretisation", "network", "vectors")),
        (KERNELS / "network.cl", "f"),
        *((device_aggregates.KERNELS / f"{name}.cl", "d") for name in ("aggregates", "islands")),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_kernels_compile_for_cuda_without_spills(nvrtc, path, dtype):
    sizes = {"RUN": 1, "NDIM": 3, "PADDED": 1, "COLUMN": 8, "GRID": 0, "STRETCH": 32}
    report = nvrtc(path, dtype=np.dtype(dtype), group=256, **sizes)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1 << 22,), (2049, 3000), (200, 257, 190)])
def test_large_layered_grid(device, shape):
    k = np.where(np.arange(shape[0]) // 7 % 2, 1e4, 1.0)
    resistance = np.append(0, np.cumsum(1 / k[1:] + 1 / k[:-1], dtype=np.longdouble))
    u = np.random.default_rng(0).random(shape)
    u[0], u[-1] = 0, 1
    conductivity = np.broadcast_to(k, shape[::-1]).T
    boundary = ["fixed", "periodic", "insulated"][: len(shape)]
    rest = steady(u, conductivity=conductivity, boundary=boundary, device=device)
    assert rest.converged
    assert np.abs(rest.u.T - (resistance / resistance[-1]).astype(float)).max() < 1e-9
