"""Graded grids, regions, every kind of surface, and what is read off the result."""

import pickle
import re

import numpy as np
import pytest
from heat.parts import SIGMA, balance, random_part
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import gausskit as gk
from gausskit.device import tuning
from gausskit.heat import Anisotropic, Convective, Fixed, Flux, Radiative, evolve, steady
from gausskit.heat.transient import stored, tilings

pytestmark = pytest.mark.slow_if_portable

SHAPES = [(23,), (9, 8), (5, 6, 4)]
TYPES = [np.float32, np.float64]
# Each pair costs a CPU its own builds.
kinds = pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        pytest.param(shape, dtype, marks=[pytest.mark.slow] * ((len(shape) + i) % 2 == 0))
        for shape in SHAPES
        for i, dtype in enumerate(TYPES)
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)


def check_steps(u, problem, device, steps=3):
    run = evolve(u, steps=steps, tol=1e-30, **problem, device=device)
    expected = u.astype(float)
    for _ in range(steps):
        expected += run.dt * balance(expected, **problem)[0]
    # Radiation is worked out in kelvin, from 200 on.
    assert_allclose(run.u, expected, rtol=0, atol=100 * np.finfo(u.dtype).eps)
    assert run.dt == pytest.approx(evolve(u, steps=0, **problem, device="host").dt, rel=1e-6)
    return run


@kinds
def test_random_parts_step_as_defined(any_device, shape, dtype):
    for seed in range(4):
        u, problem = random_part(seed, shape, dtype)
        run = check_steps(u, problem, any_device)
        for mask, _ in problem["regions"].values():
            assert_array_equal(run.u[mask], u[mask])


@kinds
def test_random_parts_balance_when_steady(any_device, shape, dtype):
    for seed in range(4, 10):
        u, problem = random_part(seed, shape, dtype)
        rest = steady(u, **problem, device=any_device)
        rates, flows, power = balance(rest.u, **problem)
        tolerance = {np.float32: 1e-5, np.float64: 1e-9}[dtype] * float(np.ptp(rest.u))
        assert rest.converged
        assert np.abs(rates).max() < 100 * tolerance
        assert rest.flows == pytest.approx(dict.fromkeys(rest.flows, 0) | flows, abs=1e-10)
        assert rest.power == pytest.approx(power, abs=tolerance)
        assert abs(rest.balance) < 100 * tolerance


@pytest.mark.parametrize("shape", [(40_000,), (190, 180), (33, 34, 35)], ids=str)
def test_a_large_part_steps_as_on_the_host(device, shape, monkeypatch):
    if len(shape) == 3:
        monkeypatch.setattr(stored, "_PLENTY_OF_CELLS", 0)
    u, problem = random_part(len(shape), shape, np.float32)
    ours, expected = (evolve(u, steps=20, **problem, device=d) for d in (device, "host"))
    assert_allclose(ours.u, expected.u, rtol=0, atol=3e-5)
    with pytest.warns(RuntimeWarning, match="from its steady state"):
        stopped = evolve(u, tol=ours.max_change * 1.0001, **problem, device=device)
    assert stopped.steps == 20
    assert_array_equal(stopped.u, ours.u)


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 1, 2]], ids=str)
def test_a_large_periodic_part_steps_as_on_the_host(device, axes, monkeypatch):
    monkeypatch.setattr(stored, "_PLENTY_OF_CELLS", 0)
    u, problem = random_part(3, (33, 34, 35), np.float32)
    problem["boundary"] = ["periodic" if axis in axes else Fixed(1) for axis in range(3)]
    ours, expected = (evolve(u, steps=3, **problem, device=d).u for d in (device, "host"))
    assert_allclose(ours, expected, rtol=0, atol=1e-5)


def test_a_small_part_stops_at_the_exact_step(device):
    u, problem = random_part(1, (9, 8))
    ours, expected = (evolve(u, tol=1e-6, **problem, device=d) for d in (device, "host"))
    assert ours.steps == expected.steps > 300
    assert ours.distance == pytest.approx(np.abs(steady(u, **problem).u - ours.u).max(), rel=0.01)


@pytest.mark.parametrize("largest", [0, 1000], ids=["a launch a step", "one group"])
def test_the_kernels_keep_in_bounds_and_have_no_races(oclgrind, monkeypatch, largest):
    monkeypatch.setattr(stored, "_SMALL_GRID", {False: largest, True: largest})
    check_steps(*random_part(5, (7, 6, 9), np.float32), oclgrind)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("wave", [0, 1])
def test_the_kernels_compile_for_cuda_without_spills(nvrtc, dtype, wave):
    table = tuning.table("heat")["default"]
    table = table | table.get(dtype.__name__, {})
    sizes = {"RUN": 1, "NDIM": 3, "DEPTH": 256, "WAVE": wave, "ROWS": table["network_rows"]}
    sizes["PATTERNS"] = 0
    sizes |= {"ROWS_AT_ONCE": table["network_unroll"], "MIN_GROUPS": table["network_groups"]}
    report = nvrtc(tilings.KERNELS / "network_steps.cl", dtype=np.dtype(dtype), group=256, **sizes)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def graded(count):
    edges = np.expm1(np.linspace(0, 2, count + 1)) / np.expm1(2)
    return np.diff(edges), (edges[1:] + edges[:-1]) / 2


def test_a_graded_grid_its_flows_and_its_probes_converge_at_second_order(any_device):
    """With conductivities 4 and 1, u = exp(x / 2) cos y needs no source."""
    points = np.random.default_rng(0).uniform(0.1, 0.9, (2000, 2))
    points[:400:2, 0], points[1:400:2, 1] = np.tile([0, 1], (2, 100))
    exact = np.exp(points[:, 0] / 2) * np.cos(points[:, 1])
    errors = []
    for count in (20, 80):
        widths, x = graded(count)
        faces = [
            (Flux(-2 * np.cos(x)), Convective(h=2, ambient=2 * np.exp(0.5) * np.cos(x))),
            ("insulated", Fixed(np.exp(x / 2) * np.cos(1))),
        ]
        grid = {"dx": [widths, widths], "conductivity": Anisotropic(4, 1), "boundary": faces}
        rest = steady(np.zeros((count, count)), **grid, device=any_device)
        errors.append(
            [
                np.abs(rest.u - np.outer(np.exp(x / 2), np.cos(x))).max(),
                abs(rest.flows["x_max"] - 2 * np.exp(0.5) * np.sin(1)),
                np.abs(rest.at(points) - exact).max(),
            ]
        )
    assert np.log2(np.divide(*errors)) / 2 == pytest.approx([2, 2, 2], abs=0.3)
    assert rest.at([1, 1]) == pytest.approx(np.exp(0.5) * np.cos(1), abs=0.01)


def test_layers_are_exact_at_their_interfaces_and_surfaces(any_device):
    widths, k = np.array([0.3, 0.2, 0.01, 0.02, 0.4]), np.array([1, 2, 2, 0.04, 1.0])
    air = np.arange(5) == 4
    rest = steady(
        np.full((5, 3), 7.0),
        dx=[widths, 0.5],
        origin=(-1, 0),
        conductivity=np.tile(k[:, None], 3),
        boundary=[(Fixed(20), "insulated"), "insulated"],
        regions={"outdoors": (np.tile(air[:, None], 3), Convective(h=10, ambient=-5))},
        device=any_device,
    )
    resistance = np.append(0, np.cumsum(widths / k)[:4])
    flux = 25 / (resistance[-1] + 0.1)
    x = np.linspace(0, 0.53, 107)
    exact = 20 - flux * np.interp(x, np.append(0, widths.cumsum()[:4]), resistance)
    for y in (0, 0.5, 0.6, 1.5):
        assert_allclose(rest.at(np.column_stack([x - 1, 0 * x + y])), exact, atol=1e-7)
    assert rest.flows == pytest.approx(
        {"x_min": 1.5 * flux, "x_max": 0, "y_min": 0, "y_max": 0, "outdoors": -1.5 * flux}
    )
    assert rest.surfaces["outdoors"] == pytest.approx([exact[-1]] * 3)
    assert rest.surfaces["y_min"].max == pytest.approx(20 - 0.15 * flux)
    assert "x_max" not in rest.surfaces
    assert_array_equal(rest.u[4], 7)
    with pytest.raises(ValueError, match=r"\[-0.4, 0.1\] is in the region 'outdoors'"):
        rest.at([-0.4, 0.1])
    with pytest.raises(ValueError, match=r"outside the grid, where y runs from 0 to 1\.5"):
        rest.at([-1, 2])
    with pytest.raises(ValueError, match="needs 2 coordinates"):
        rest.at(0.3)


@pytest.mark.parametrize("first_guess", [0.0, 5000.0])
@pytest.mark.parametrize("ambient", [-273.15, 25.0])
def test_radiation_alone_carries_a_source_away(any_device, ambient, first_guess):
    sky = Radiative(emissivity=0.8, ambient=ambient, offset=273.15)
    problem = {"dx": 0.01, "conductivity": 2.0, "source": 1e6, "boundary": ("insulated", sky)}
    rest = steady(np.full(10, first_guess), **problem, device=any_device)
    surface = (1e5 / 0.8 / SIGMA + (ambient + 273.15) ** 4) ** 0.25 - 273.15
    assert rest.converged
    assert [rest.at(0.1), *rest.surfaces["x_max"]] == pytest.approx([surface] * 4, abs=1e-5)


def test_a_thin_plate_cools_by_radiation_as_the_closed_form_says(any_device):
    space = Radiative(emissivity=0.5, ambient=0)
    plate = {"dx": 1e-3, "conductivity": 40, "capacity": 4e6, "boundary": (space, "insulated")}
    run = evolve([1000.0], time=100, **plate, device=any_device)
    assert run.u[0] == pytest.approx((1e-9 + 3 * 0.5 * SIGMA * 100 / 4e3) ** (-1 / 3), rel=1e-3)
    assert run.balance == run.flows["x_min"] == pytest.approx(-0.5 * SIGMA * run.at(0) ** 4)


def test_convection_and_radiation_add(any_device):
    both = Radiative(emissivity=0.9, ambient=250, h=8, fluid=300)
    rest = steady(np.zeros(4), dx=0.05, boundary=(Fixed(500), both), device=any_device)
    surface = brentq(
        lambda t: 5 * (500 - t) - 8 * (t - 300) - 0.9 * SIGMA * (t**4 - 250**4), 0, 500
    )
    assert rest.flows["x_min"] == pytest.approx(5 * (500 - surface))


def test_no_flux_enters_a_perfect_insulator(any_device):
    k = np.repeat([[1.0, 0.0]], 6, axis=0)
    problem = {
        "conductivity": k,
        "boundary": [(Flux(3), "fixed"), "insulated"],
        "device": any_device,
    }
    for result in (steady(0 * k, **problem), evolve(0 * k, steps=9, **problem)):
        assert_array_equal(result.u[:, 1], 0)
        assert result.flows["x_min"] == 3


def test_a_blocked_sample_conducts_nothing(any_device):
    k = np.random.default_rng(0).uniform(1, 2, (12, 11, 10))
    faces = [(Fixed(1), Fixed(0)), "insulated", "insulated"]
    flows = steady(0 * k, conductivity=k, boundary=faces, device=any_device).flows
    assert 1 < flows["x_min"] * 12 / 110 < 2
    k[5] = 0
    flows = steady(0 * k, conductivity=k, boundary=faces, device=any_device).flows
    assert flows["x_min"] == flows["x_max"] == 0


def test_a_released_problem_has_flows_too(any_device):
    u = np.zeros((11, 4))
    u[0] = 10
    for result in (
        steady(u, boundary=["fixed", "periodic"], conductivity=2, device=any_device),
        evolve(u, steps=3000, boundary=["fixed", "periodic"], conductivity=2, device=any_device),
    ):
        assert result.flows == pytest.approx(
            {"x_min": 8, "x_max": -8, "y_min": 0, "y_max": 0}, abs=1e-7
        )
        assert result.surfaces["x_min"] == (10, 10, 10)
        assert result.at([[0, 0], [2.5, 4]]) == pytest.approx([10, 7.5])


def test_a_snapshot_has_probes(any_device):
    u, problem = random_part(1, (9, 8))
    point, seen = [1.0, 2.0], []
    problem["regions"] = {}
    evolve(
        u,
        steps=4,
        every=2,
        callback=lambda now: seen.append(now.at(point)),
        **problem,
        device=any_device,
    )
    assert seen == [evolve(u, steps=n, **problem, device=any_device).at(point) for n in (2, 4)]


def test_a_result_outlives_the_arrays_that_it_came_from():
    k = np.ones(5)
    rest = steady(np.zeros(5), conductivity=k, boundary=(Fixed(5), Fixed(0)))
    k *= 2
    assert pickle.loads(pickle.dumps(rest)).flows["x_min"] == pytest.approx(1)
    k = np.ones((1100, 1000), np.float32)
    run = evolve(k.copy(), conductivity=k, steps=0, device="host")
    k[:50] = 2
    with pytest.raises(RuntimeError, match="has been changed since"):
        _ = run.flows


def test_device_arrays_are_read_where_they_are(device):
    if device.info.backend == "cuda":
        send = pytest.importorskip("cupy").asarray
    else:
        arrays = pytest.importorskip("pyopencl.array")

        def send(array):
            return arrays.to_device(device.default_queue, array)

    u, problem = random_part(7, (9, 8))
    expected = evolve(u, steps=5, **problem, device=device), steady(u, **problem, device=device)
    problem["conductivity"] = Anisotropic(send(problem["conductivity"].along[0]), 1.7)
    problem["regions"] = {n: (send(mask), c) for n, (mask, c) in problem["regions"].items()}
    problem |= {"source": send(problem["source"]), "device": device}
    found = evolve(send(u), steps=5, **problem), steady(send(u), **problem)
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours.u.get(), theirs.u)
        assert (ours.flows, ours.power) == (theirs.flows, pytest.approx(theirs.power))
        assert ours.at([1.0, 2.0]) == theirs.at([1.0, 2.0])


def test_a_part_resumes_to_the_bit_and_another_is_refused(tmp_path, any_device):
    u, problem = random_part(1, (9, 8))
    problem |= {"steps": 40, "device": any_device}
    saved = {"checkpoint": gk.Checkpoint(tmp_path / "part.ckpt")}
    evolve(u, **problem, **saved, every=17, callback=lambda _: next(iter(())))
    mask, condition = problem["regions"]["air"]
    for change in (
        {"regions": problem["regions"] | {"air": (mask, Fixed(1))}},
        {"regions": problem["regions"] | {"air": (mask & ~mask, condition)}},
        {"dx": [np.linspace(1, 2, 9), 1]},
    ):
        with pytest.raises(gk.CheckpointError):
            evolve(u, **problem | change, **saved)
    assert_array_equal(evolve(u, **problem, **saved).u, evolve(u, **problem).u)


MASK = np.eye(4, 5, dtype=bool)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dx": [[1, 2, 0, 1], 1]}, "cell 2 along x is 0 wide"),
        ({"dx": [1, np.ones(4)]}, r"shape \(4,\) for the 5 cells along y"),
        ({"dx": [1, np.full(5, np.nan)]}, "dx must be finite"),
        ({"conductivity": Anisotropic(1)}, "1 conductivities but the grid has 2 axes"),
        ({"conductivity": Anisotropic(1, -1)}, "must not be negative"),
        (
            {"regions": {"a": (MASK, "insulated"), "b": (MASK[::-1] | MASK, Flux(1))}},
            r"'a' and 'b' overlap, first in cell \(0, 0\)",
        ),
        ({"regions": {"a": (MASK.T, Fixed(0))}}, r"region 'a' has shape \(5, 4\) but u has shape"),
        ({"regions": {"a": (MASK * 2, Fixed(0))}}, "only True and False"),
        ({"regions": {"a": (MASK, "fixed")}}, r"Fixed\(T\) holds it"),
        ({"regions": {"x_min": (MASK, Fixed(0))}}, "the name of a face"),
        ({"regions": {"a": MASK}}, "must be a dict like"),
        ({"boundary": Fixed(np.ones(5))}, r"on y_min has an array of shape \(5,\).*shape \(4,\)"),
        ({"boundary": Radiative(emissivity=1, ambient=3), "source": -1e3}, "below absolute zero"),
    ],
)
def test_refusals(arguments, message):
    for solve in (steady, lambda u, **options: evolve(u, steps=5, **options)):
        with pytest.raises((ValueError, TypeError), match=message):
            solve(np.zeros((4, 5)), **arguments, device="host")


def test_conditions_check_their_numbers():
    with pytest.raises(ValueError, match=r"ambient is -10, below absolute zero.*offset = 273\.15"):
        Radiative(emissivity=1, ambient=-10)
    with pytest.raises(ValueError, match="emissivity must be from 0 to 1"):
        Radiative(emissivity=[0.5, 90], ambient=0)
    with pytest.raises(ValueError, match="h must not be negative"):
        Convective(h=[1, -1], ambient=0)


def test_a_part_too_large_for_memory(any_device):
    huge = np.broadcast_to(np.float32(0), (20000,) * 3)
    with pytest.raises(gk.DeviceError, match=r"needs .* TiB"):
        evolve(huge, dx=[np.ones(20000), 1, 1], steps=1, device=any_device)
