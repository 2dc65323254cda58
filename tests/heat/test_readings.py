"""Flows, surfaces, boxes and probes that are summed on a device, beside NumPy's."""

import re

import numpy as np
import pytest
from heat.parts import random_part

from gausskit.device.contract import Device
from gausskit.device.interop.native import native
from gausskit.heat import Convective, Fixed, Flux, Radiative, evolve, load_problem, steady, tallies
from gausskit.heat.problem.fields import DeviceArray

PART = """version = 1
grid = { size = [0.4, 0.3], smallest = 0.0005, largest = 0.0013, dtype = "float32" }
run = { steps = 2 }
box = [
  { name = "plate", from = [0, 0], to = [0.4, 0.2], conductivity = 3, initial = 4 },
  { name = "heater", from = [0.1, 0.05], to = [0.2, 0.1], conductivity = 9, power = 1e5 },
  { name = "pipe", from = [0.3, 0.1], to = [0.35, 0.3], condition = { kind = "flux", inflow = 9 } },
]
patch = [
  { name = "sun", face = "y_max", from = 0.1, to = 0.2, condition = { kind = "flux", inflow = 7 } },
  { face = "y_max", from = 0.25, to = 0.4, condition = { kind = "held", temperature = 1 } },
]

[boundary]
x = "insulated"
y = { kind = "convective", h = 30, ambient = 2 }
"""


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(tallies, "_SUMMED_ON_DEVICE_FROM", 0)


def check_readings(device, u, problem, rel=1e-12):
    """Not by a public call, whose result would belong to the device as it really is."""
    readings = evolve(u, steps=0, **problem, device="host")._readings
    with device.session():
        field = DeviceArray(device, device.to_device(u))
    assert readings.sum_surfaces(field) == {
        name: pytest.approx(tally, rel=rel, abs=rel) for name, tally in readings.totals.items()
    }
    box = [range(1, count) for count in u.shape]
    index = tuple(slice(1, None) for _ in box)
    for inside in (None, u[index] < 0.7):
        ours, expected = (
            tallies.sum_box(values, index, readings.problem.axes, box, inside)
            for values in (field, u)
        )
        assert ours == pytest.approx(expected, rel=rel)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        pytest.param(shape, dtype, marks=[pytest.mark.slow] * ((len(shape), dtype) != (2, "f4")))
        for shape in [(23,), (9, 8), (19, 2, 61)]
        for dtype in ("f4", "f8")
    ],
    ids=str,
)
def test_random_parts_are_summed_as_on_the_host(device, any_size, shape, dtype):
    for seed in range(12):
        check_readings(device, *random_part(seed, shape, dtype))


def test_a_slab_of_a_periodic_part_is_summed_as_on_the_host(device, any_size):
    u, problem = random_part(2, (9, 8), np.float32)
    whole = evolve(u, steps=0, **problem, device="host")._readings.problem
    slab = whole.with_rows(np.copy, whole.axes[0], ("halo", "halo"))
    with device.session():
        field = DeviceArray(device, device.to_device(u))
    ours, expected = (tallies.sum_surfaces(slab, f, range(2, 7), {0: 2}) for f in (field, u))
    assert ours == {name: pytest.approx(tally, rel=1e-12) for name, tally in expected.items()}
    assert (ours["x_min"].size > 0, ours["x_max"].size) == (True, 0)


def test_hundreds_of_regions(device, any_size):
    u = np.random.default_rng(0).random((40, 30), np.float32)
    cells = np.arange(u.size).reshape(u.shape)
    regions = {f"pipe {n}": (cells == 4 * n + 1, Fixed(n)) for n in range(260)}
    check_readings(device, u, {"regions": regions})


@pytest.mark.slow
def test_a_device_without_float64_sums_in_float32(no_float64_device, any_size):
    check_readings(no_float64_device, *random_part(1, (9, 8), np.float32), rel=2e-5)


def test_only_a_few_numbers_leave_the_device(device, monkeypatch):
    with device.session():
        u = native(device, device.to_device(np.ones((300, 400), np.float32)))
    air = Convective(h=2, ambient=3)
    run = evolve(u, steps=0, dx=[np.ones(300), 1], source=u, boundary=air, device=device)
    fetched, to_host = [], Device.to_host
    monkeypatch.setattr(Device, "to_host", lambda d, a: fetched.append(a.size) or to_host(d, a))
    assert run.power == 120_000
    assert run.flows == {"x_min": 800, "x_max": 800, "y_min": 600, "y_max": 600}
    assert run.surfaces["y_max"] == (2, 2, 2)
    assert run.at([0, 100]) == 2
    assert 0 < sum(fetched) < 50


def test_a_problem_file_is_summed_as_on_the_host(device, tmp_path):
    (tmp_path / "part.toml").write_text(PART, "utf-8")
    case = load_problem(tmp_path / "part.toml")
    ours, expected = case.run(device=device), case.run(device="host")
    assert ours.u.size > tallies._SUMMED_ON_DEVICE_FROM
    assert ours.flows == pytest.approx(expected.flows, rel=1e-5)
    assert ours.flows["sun"] == pytest.approx(0.7)
    for found, wanted in ((ours.boxes, expected.boxes), (ours.surfaces, expected.surfaces)):
        assert found == {name: pytest.approx(t, abs=1e-5) for name, t in wanted.items()}
    assert list(ours.boxes) == ["plate", "heater"]


def test_the_kernels_keep_in_bounds_and_have_no_races(oclgrind, any_size):
    check_readings(oclgrind, *random_part(5, (4, 3, 5), np.float32))


def test_the_kernels_compile_for_cuda_without_spills(nvrtc):
    report = nvrtc(
        tallies._KERNELS, dtype=np.dtype(float), group=256, NDIM=3, RUN=1, STORED="float"
    )
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def test_steady_flows_that_float32_rounds_away_get_a_warning():
    def foil(dtype, air):
        faces = (Fixed(293), Convective(h=10, ambient=air))
        u = np.full(200, 293, dtype)
        return steady(u, dx=1e-5, conductivity=400, boundary=faces, device="host")

    with pytest.warns(RuntimeWarning, match="miss their balance by 200"):
        assert foil(np.float32, 313).flows["x_max"] == pytest.approx(200, rel=1e-3)
    assert foil(np.float64, 313).flows["x_min"] == pytest.approx(-200, rel=1e-3)
    assert foil(np.float32, 293).balance == 0


def test_flows_that_balance_or_are_not_steady_get_that_warning_too():
    u, k = np.full(300, 293, "f4"), np.repeat([400, 0.03, 400], 100)
    panel = steady(u, dx=1e-5, conductivity=k, boundary=(Fixed(293), Fixed(294)), device="host")
    faces = (Fixed(293), Convective(h=10, ambient=313))
    foil = evolve(u, time=10, accuracy=0.01, dx=1e-5, conductivity=400, boundary=faces)
    for result in (panel, foil):
        with pytest.warns(RuntimeWarning, match="the flow at x_min may be off by 1.2e"):
            assert result.flows["x_min"] == 0


def test_heat_that_float32_rounds_away_gets_a_warning():
    bar = {"dx": 0.01, "conductivity": 400, "capacity": 3.4e6, "boundary": (Flux(1), Fixed(293))}
    with pytest.warns(RuntimeWarning, match="the heat may be far off"):
        assert evolve(np.full(100, 293, "f4"), time=1, **bar).heat["x_min"] == 1
    assert evolve(np.full(100, 293.0), time=1, **bar).heat["x_max"] == pytest.approx(0, abs=1e-6)


def test_a_corner_never_passes_the_temperature_of_its_surroundings():
    water = Convective(h=5e3, ambient=20)
    glass = {"dx": 0.005, "conductivity": 1.4, "capacity": 2e6, "time": 4, "accuracy": 1e-6}
    slab = evolve(np.full(8, 800.0), boundary=water, **glass)
    cube = evolve(np.full((8, 8, 8), 800.0), boundary=water, **glass)
    # A cube's share of the first difference is the product of three slabs' shares.
    points = np.array([[0, 0, 0], [0, 0, 0.02], [0.001, 0.04, 0.039]])
    assert cube.at(points) == pytest.approx(20 + 780 * ((slab.at(points) - 20) / 780).prod(axis=1))
    fire = Radiative(emissivity=0.9, ambient=800, offset=273.15, h=25)
    wool = evolve(np.full((4, 4), 20.0), steps=0, dx=0.01, conductivity=0.04, boundary=fire)
    assert wool.at([0, 0.02]) < wool.at([0, 0]) < 800


def test_flows_that_are_truly_zero_get_no_warning():
    wave = np.sin(np.linspace(0, 2 * np.pi, 40))
    for problem in (
        {"source": wave * np.ones((30, 1)), "boundary": "insulated"},
        {"boundary": [(Fixed(20 + wave), "insulated"), "insulated"]},
        {"boundary": Convective(h=1, ambient=0)},
        {"boundary": ["insulated", (Fixed(1), Fixed(2))], "conductivity": np.tri(30, 40)},
    ):
        rest = steady(np.tri(30, 40, dtype="f4"), **problem, device="host")
        assert rest.balance == pytest.approx(0, abs=1e-3)
