"""Inputs that vary in time, and runs to a given accuracy, against independent answers."""

import collections
import functools
import gc
import itertools
import pickle
import signal
import warnings

import numpy as np
import pytest
from heat.parts import SIGMA, balance, random_part
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import gausskit as gk
from gausskit.device.array import Array
from gausskit.heat import Convective, Fixed, Flux, Radiative, Series, evolve, steady
from gausskit.heat.transient import stored
from gausskit.heat.transient.leaps import leapers

pytestmark = pytest.mark.slow_if_portable


@pytest.fixture(params=["as it is", "as if large"])
def any_size(request, monkeypatch):
    """Large grids take other routes, and are out of the reach of a matrix exponential."""
    if request.param == "as if large":
        monkeypatch.setattr(stored, "_SMALL_GRID", {False: 0, True: 0})
        monkeypatch.setattr(leapers, "_MOST_MODES", {False: 0, True: 0})


def stiff_problem(seed, dtype):
    """A rough start, a function from the inputs' values to the arguments, and those inputs."""
    rng = np.random.default_rng(seed)
    shape = [(30,), (6, 5), (3, 4, 3)][seed % 3]
    k = np.where(rng.random(shape) < 0.4, 1e4, 1.0).astype(dtype)
    capacity = (10 ** rng.uniform(0, 1, shape)).astype(dtype)
    dx, pattern = [rng.uniform(0.5, 2, n) for n in shape], 1.0 * (rng.random(shape) < 0.3)
    air = np.zeros(shape, bool)
    air.flat[7] = True

    def arguments(ambient, power, inflow):
        faces = [
            (Convective(h=2, ambient=ambient), Flux(inflow)),
            "periodic",
            ("fixed", "insulated"),
        ]
        return {
            "dx": dx,
            "conductivity": k,
            "capacity": capacity,
            "source": pattern * power + 0.125,
            "boundary": faces[: len(shape)],
            "regions": {"pipe": (air, Fixed(5 - ambient / 2))} if seed % 2 else {},
        }

    end = 10 ** rng.uniform(-3, 1)
    inputs = [
        Series([0, *np.sort(rng.uniform(0, end, 2)), end], rng.uniform(-50, 50, 4), held=held)
        for held in (seed % 4 == 0, True, False)
    ]
    return (100 * rng.random(shape)).astype(dtype), arguments, inputs, end


def by_exponential(u, arguments, inputs, end):
    """The inputs, their slopes and a constant join the unknowns."""
    n, zero = u.size, np.zeros(u.shape)
    base = balance(zero, **arguments(0, 0, 0))[0]
    matrix = np.zeros((n + 7, n + 7))
    for i, unit in enumerate(np.eye(n + 3)):
        rates = balance(unit[:n].reshape(u.shape), **arguments(*unit[n:]))[0]
        matrix[:n, i] = (rates - base).ravel()
    matrix[:n, -1], matrix[n : n + 3, n + 3 : n + 6] = base.ravel(), np.eye(3)
    for a, b in itertools.pairwise(np.unique(np.concatenate([s.times for s in inputs]))):
        slopes = [0 if s.held else (s(b) - s(a)) / (b - a) for s in inputs]
        state = [*u.ravel(), *(series(a) for series in inputs), *slopes, 1]
        u = (expm(matrix * (b - a)) @ state)[:n].reshape(u.shape)
    return u


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(s, marks=pytest.mark.slow) for s in range(4, 48))]
)
def test_stiff_problems_are_within_their_accuracy(any_device, any_size, seed):
    dtype = (np.float32, np.float64)[(seed + seed // 12) % 2]
    u, arguments, inputs, end = stiff_problem(seed, dtype)
    exact = by_exponential(u, arguments, inputs, end)
    for accuracy in (1, 0.01) if dtype == np.float32 else (1, 1e-6):
        run = evolve(u, time=end, accuracy=accuracy, **arguments(*inputs), device=any_device)
        assert np.abs(run.u - exact).max() <= run.error + 1e-8 <= accuracy
        assert run.time == end


def test_explicit_steps_follow_the_inputs(any_device, any_size):
    u, arguments, inputs, end = stiff_problem(1, np.float64)
    change = {"conductivity": 1.0}
    exact = by_exponential(u, lambda *now: arguments(*now) | change, inputs, end)
    errors = [
        np.abs(
            evolve(u, time=end, dt=end / n, **arguments(*inputs) | change, device=any_device).u
            - exact
        ).max()
        for n in (300, 600)
    ]
    assert errors[0] / errors[1] == pytest.approx(2, abs=0.1)


def test_no_pulse_is_too_short_for_an_explicit_step(any_device):
    pulse = Series([0, 0.101, 0.102, 5], [0, 1000, 0, 0], held=True)
    run = evolve(np.zeros(4), time=3, source=pulse, boundary="insulated", device=any_device)
    assert_allclose(run.u, 1)


@pytest.mark.parametrize("how", [{"accuracy": 1e-3}, {"dt": 0.002}], ids=str)
def test_nafems_t3_with_a_function(any_device, how):
    rod = {"dx": 0.001, "conductivity": 35, "capacity": 7200 * 440.5}
    ends = (Fixed(0), Fixed(lambda t: 100 * np.sin(np.pi * t / 40)))
    run = evolve(np.zeros(100), time=32, **how, **rod, boundary=ends, device=any_device)
    assert run.at(0.08) == pytest.approx(36.6, abs=0.02)
    assert run.surfaces["x_max"].mean == pytest.approx(100 * np.sin(0.8 * np.pi))
    assert sum(run.heat.values()) == pytest.approx(run.u.sum() * 0.001 * rod["capacity"])


def test_functions_that_jump_and_give_arrays(any_device, any_size):
    u, arguments, _, _ = stiff_problem(4, np.float64)
    step, still = Series([0, 0.0123, 0.1], [0, 40, 40], held=True), Series([0, 0.1], [0, 0])
    exact = by_exponential(u, arguments, [still, step, still], 0.1)
    given = arguments(0, 0, 0) | {"source": lambda t: arguments(0, step(t), 0)["source"]}
    run = evolve(u, time=0.1, accuracy=0.01, **given, device=any_device)
    assert np.abs(run.u - exact).max() <= run.error <= 0.01


def test_a_noisy_function_ends_the_run_all_the_same():
    def source(t):
        return float(np.sin(np.float32(t / 30)))

    run = evolve(np.zeros(3), time=1000, accuracy=0.01, source=source, boundary="insulated")
    assert np.abs(run.u - 30 * (1 - np.cos(1000 / 30))).max() <= run.error <= 0.01
    assert run.steps < 2000


def test_radiation_under_a_varying_sky(any_device, any_size):
    sky = Series([0, 20, 60], [300, 900, 500])
    plate = {"dx": [1e-3], "conductivity": 2.0, "capacity": 2e6, "source": 0.0, "regions": {}}

    def at(ambient):
        return plate | {
            "boundary": [(Radiative(emissivity=0.8, ambient=ambient, h=5, fluid=290), Flux(0))]
        }

    def rates(t, u):
        # The reference brackets its root in a narrow range of temperatures.
        radiative = Radiative(emissivity=0.8, ambient=sky(t) - 500, offset=500, h=5, fluid=-210)
        return balance(u - 500, **plate, boundary=[(radiative, Flux(0))])[0]

    u = np.full(4, 600.0)
    exact = solve_ivp(rates, (0, 60), u, "LSODA", rtol=1e-9, max_step=1).y[:, -1]
    run = evolve(u, time=60, accuracy=0.1, **at(sky), device=any_device)
    assert np.abs(run.u - exact).max() <= run.error <= 0.1
    assert run.heat["x_min"] == pytest.approx((exact - u).sum() * 2e3, rel=2e-3)
    explicit = evolve(u, time=60, dt=0.05, **at(sky), device=any_device)
    assert_allclose(explicit.u, exact, atol=0.3)
    assert explicit.flows["x_min"] == pytest.approx(
        0.8 * SIGMA * (500**4 - explicit.at(0) ** 4) + 5 * (290 - explicit.at(0))
    )
    assert explicit.heat["x_min"] == pytest.approx((explicit.u - u).sum() * 2e3, rel=1e-9)


@pytest.mark.parametrize("far", ["insulated", Convective(h=20, ambient=300)], ids=str)
def test_long_steps_radiate_the_heat_that_was_there(any_device, far):
    sky = Radiative(emissivity=0.9, ambient=300, h=50)
    plate = {"dx": 1e-3, "conductivity": 5e3, "capacity": 3.6e6, "boundary": (far, sky)}
    run = evolve(np.full(1, 320.0), time=2e3, accuracy=0.1, **plate, device=any_device)
    assert sum(run.heat.values()) == pytest.approx(-20 * 3.6e3, rel=1e-6)
    # The far face passes 20 times the integral of the rise, whose rate of decay is known.
    rise = np.linspace(0, 20, 2001)[1:] - 0.005
    lost = 70 * rise + 0.9 * SIGMA * ((300 + rise) ** 4 - 300**4)
    expected = 0 if far == "insulated" else -3.6e3 * 0.01 * (20 * rise / lost).sum()
    assert run.heat["x_min"] == pytest.approx(expected, rel=2e-3)


def radiating_plate():
    def sky(ambient):
        return Radiative(emissivity=0.9, ambient=ambient, h=2, fluid=300)

    faces = [(sky(700), sky(200)), (Convective(h=9, ambient=350), sky(np.arange(400, 406)))]
    return np.full((6, 4), 450.0), {"dx": 0.02, "capacity": 1e5, "boundary": faces}


@functools.cache
def plates_heat_step_by_step(steps, dt):
    u, problem = radiating_plate()
    heat, now = collections.Counter(), evolve(u, steps=0, **problem, device="host")
    for _ in range(steps):
        heat.update({name: flow * dt for name, flow in now.flows.items()})
        now = evolve(now.u, steps=1, dt=dt, **problem, device="host")
    return heat


@pytest.mark.parametrize("stop", [{"steps": 270}, {"tol": 0.01}], ids=str)
def test_explicit_steps_sum_what_each_surface_radiates(any_device, any_size, stop):
    u, problem = radiating_plate()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*from its steady state")
        run = evolve(u, **stop, **problem, device=any_device)
    assert run.steps > 50
    assert run.heat == pytest.approx(plates_heat_step_by_step(run.steps, run.dt), rel=1e-6)


def test_a_cell_that_is_joined_only_to_itself_keeps_its_heat(any_device):
    grains = {"conductivity": [[1], [0], [1], [0]], "boundary": "periodic", "source": 2}
    run = evolve(np.zeros((4, 1)), time=5, accuracy=1e-4, **grains, device=any_device)
    assert_allclose(run.u, 10, rtol=0, atol=1e-4)


def test_a_change_that_float32_hides_from_one_step_is_not_taken_for_rest():
    copper = {"dx": 1e-5, "conductivity": 400, "capacity": 3.4e6, "boundary": "insulated"}
    run = evolve(np.full(52, 293, "f4"), time=1e5, accuracy=0.01, source=34, **copper)
    assert np.abs(run.u - 294).max() <= run.error <= 0.01


def test_no_pulse_of_a_thousandth_of_the_run_is_missed():
    def pulses(t):
        return 10.0 * (0.3 < t % 25 < 0.4)

    run = evolve(np.zeros(3), time=100, accuracy=0.01, source=pulses, boundary="insulated")
    assert np.abs(run.u - 4).max() <= run.error <= 0.01


def test_rounding_does_not_add_up_over_a_long_step_from_a_rough_start(any_device):
    u = np.random.default_rng(0).uniform(0, 30, 24).astype("f4")
    run = evolve(u, time=1e6, accuracy=0.002, boundary="insulated", device=any_device)
    assert np.abs(run.u - u.mean(dtype=float)).max() <= run.error <= 0.002


def test_the_error_covers_a_slow_cell_that_sticks_in_float32(any_device):
    slow = {"time": 1e7, "capacity": [1, 1, 3e6], "boundary": (Fixed(293), "insulated")}
    u = np.float32([293, 293, 293.05])
    run = evolve(u, accuracy=0.05, **slow, device=any_device)
    exact = evolve(u.astype(float), accuracy=1e-5, **slow, device="host")
    assert np.abs(run.u - exact.u).max() <= run.error <= 0.05


def test_float32_crosses_the_jump_of_a_function(any_device):
    given = {"source": lambda t: 10.0 * (t > 0.37), "boundary": "insulated"}
    run = evolve(np.zeros(1001, "f4"), time=1, accuracy=0.01, **given, device=any_device)
    assert np.abs(run.u - 6.3).max() <= run.error <= 0.01


def test_a_vast_span_ends_at_the_steady_state(any_device, any_size):
    u, problem = random_part(4, (9, 8), radiation=False)
    run = evolve(u, time=1e13, accuracy=1e-3, **problem, device=any_device)
    rest = steady(u, **problem)
    assert np.abs(run.u - rest.u).max() <= 1e-3
    assert run.steps < 20
    assert run.heat["air"] == pytest.approx(rest.flows["air"] * 1e13, rel=1e-6)


@pytest.mark.parametrize("accuracy", [None, 1e-6])
def test_the_heat_that_has_passed_is_the_sum_of_the_flows(any_device, accuracy):
    ambient = Series([0, 4, 10], [0, 8, 2])
    faces = [(Convective(h=3, ambient=ambient), "fixed"), (Flux(ambient * np.arange(5)), Fixed(1))]
    u, times = np.ones((5, 3)), np.linspace(0, 10, 41)[1:]
    problem = {"boundary": faces, "source": 0.5, "capacity": 2.0}
    run = evolve(
        u, time=10, dt=None if accuracy else 0.005, accuracy=accuracy, **problem, device=any_device
    )
    flows = [evolve(u, time=t, accuracy=1e-6, **problem, device="host").flows for t in (0, *times)]
    for name, heat in pickle.loads(pickle.dumps(run)).heat.items():
        assert heat == pytest.approx(np.trapezoid([f[name] for f in flows], dx=0.25), rel=3e-3)
    assert sum(run.heat.values()) + 60 == pytest.approx(2 * (run.u - u).sum())


def test_a_released_run_has_its_heat_too(any_device):
    u = np.append(10.0, np.zeros(9))
    run = evolve(u, steps=30, boundary=("fixed", "insulated"), device=any_device)
    u[:] = run.u
    assert run.heat == pytest.approx({"x_min": run.u[1:].sum(), "x_max": 0})


def test_frames_come_at_the_times_asked_for(any_device):
    x, seen = (np.arange(40) + 0.5) / 40, {}
    times, mode = [0, 1e-4, 0.013, 0.2], np.cos(np.pi * x)
    options = {"dx": 1 / 40, "boundary": "insulated", "accuracy": 1e-8, "device": any_device}
    evolve(
        mode, time=0.3, times=times, callback=lambda now: seen.update({now.time: now.u}), **options
    )
    assert list(seen) == times
    for t, field in seen.items():
        assert_allclose(
            field, mode * np.exp(-t * (80 * np.sin(np.pi / 80)) ** 2), rtol=0, atol=1e-8
        )


@pytest.mark.parametrize("how", [{"accuracy": 0.01}, {"dt": 0.01}], ids=str)
def test_a_run_resumes_to_the_bit_and_refuses_a_changed_series(any_device, any_size, how, tmp_path):
    def run(last=3.0, **options):
        sky = Radiative(emissivity=1, ambient=Series([0, 1, 2, 4], [0, 9, 5, last]), offset=273)
        problem = {"boundary": (sky, Flux(np.sin)), "conductivity": 3.0, "device": any_device}
        return evolve(np.zeros(7), time=4, **how, **problem, **options)

    def stop(now):
        if now.time > 1.5:
            raise StopIteration

    saved = gk.Checkpoint(tmp_path / "run.ckpt")
    assert run(checkpoint=saved, callback=stop, every=None if "accuracy" in how else 37).time < 4
    with pytest.raises(gk.CheckpointError, match="faces"):
        run(3.5, checkpoint=saved)
    resumed, whole = run(checkpoint=saved), run()
    assert_array_equal(resumed.u, whole.u)
    assert (resumed.steps, resumed.error) == (whole.steps, whole.error)
    assert resumed.heat == pytest.approx(whole.heat, rel=0 if "accuracy" in how else 1e-12)


def test_a_run_of_so_many_steps_refuses_a_changed_function(tmp_path):
    options = {"steps": 10, "checkpoint": gk.Checkpoint(tmp_path / "run.ckpt"), "device": "host"}
    first = evolve(np.zeros(4), source=np.sin, **options)
    with pytest.raises(gk.CheckpointError, match="a function of time gave other values"):
        evolve(np.zeros(4), source=np.tanh, **options)
    assert_array_equal(evolve(np.zeros(4), source=np.sin, **options).u, first.u)


@pytest.mark.parametrize("how", [{"time": 0.3, "accuracy": 0.01}, {"steps": 3, "dt": 0.1}], ids=str)
def test_the_end_of_a_pulse_is_read_before_it_falls(how):
    pulse = Series([0, 0.3], [100, 0], held=True)
    faces = (Fixed(pulse), Flux(pulse))
    run = evolve(np.zeros(4), **how, boundary=faces, source=pulse, device="host")
    assert (run.at(0), run.flows["x_max"], run.power) == (100, 100, 400)


def test_the_sweeps_keep_in_bounds_and_have_no_races(oclgrind, any_size):
    u, arguments, inputs, end = stiff_problem(5, np.float32)
    problem = arguments(*inputs) | {"conductivity": 1.0, "time": end / 1000, "accuracy": 0.01}
    assert_allclose(
        evolve(u, **problem, device=oclgrind).u, evolve(u, **problem, device="host").u, atol=0.01
    )


def test_a_long_run_holds_at_most_twelve_arrays(device):
    u = np.zeros((40, 50, 60), np.float32)
    rising = Series([0, 9], [0, 1])
    problem = {
        "conductivity": u + 1,
        "source": (u + 1) * rising,
        "boundary": "fixed",
        "device": device,
    }
    evolve(u, time=1, accuracy=0.1, **problem)
    held = []

    def count(_):
        arrays = [a for a in gc.get_objects() if isinstance(a, Array) and a.nbytes >= u.nbytes]
        held.append(sum({id(a.buffer): a.nbytes for a in arrays}.values()))

    gc.collect()
    count(None)
    evolve(u, time=9, accuracy=0.1, callback=count, **problem)
    assert 2 * u.nbytes < held[-1] - held[0] <= 12 * u.nbytes


def test_ctrl_c_within_a_leap_saves_its_start(tmp_path, caplog):
    u, problem = random_part(4, (40, 30), radiation=False)
    armed = [True]

    def source(t):
        if 300 < t < 330 and armed and armed.pop():
            signal.raise_signal(signal.SIGINT)
        return 0.1

    problem |= {"time": 1600, "accuracy": 1e-3, "source": source, "device": "host"}
    saved = gk.Checkpoint(tmp_path / "run.ckpt")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            evolve(u, **problem, checkpoint=saved)
    finally:
        signal.signal(signal.SIGINT, previous)
    with caplog.at_level("INFO"):
        assert_array_equal(evolve(u, **problem, checkpoint=saved).u, evolve(u, **problem).u)
    assert "at t = 300 of 1600" in caplog.text


RAMP = Series([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": RAMP, "time": 2}, "the source covers t = 0 to 1, but the run goes from 0 to 2"),
        ({"source": RAMP, "time": 2, "accuracy": None}, "covers t = 0 to 1"),
        ({"boundary": Fixed(Series([1, 5], [0, 0]))}, "temperature on x_min covers t = 1 to 5"),
        (
            {"source": lambda t: np.nan if t > 0.5 else 1},
            r"the source at t = 0\.5\d* must be finite",
        ),
        ({"source": lambda t: np.ones(4 + (t > 0))}, "must always give the same shape"),
        ({"source": np.ones(3) * RAMP}, r"source has shape \(3,\)"),
        ({"conductivity": RAMP}, "conductivity cannot vary in time"),
        ({"source": RAMP, "tol": 1e-3, "accuracy": None}, "leave out tol"),
        ({"accuracy": 0}, "accuracy must be positive"),
        ({"dt": 0.1}, "leave out dt"),
        ({"time": None}, "needs the time to reach"),
        ({"times": [0.5], "accuracy": None}, "times needs accuracy"),
        ({"times": [0.5, 0.2], "callback": print}, "times must increase"),
        ({"u": np.full(4, 300, np.float32), "accuracy": 1e-5}, "more than float32 can give"),
        ({"source": 1e308, "capacity": 1e-3, "boundary": "insulated"}, "overflowed"),
        ({"boundary": Radiative(emissivity=1, ambient=lambda t: 0.3 - t)}, "below absolute zero"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evolve(**{"u": np.ones(4), "time": 1, "accuracy": 0.01, "device": "host", **arguments})


def test_series_check_their_numbers():
    with pytest.raises(ValueError, match="must increase, but 1 follows 1 at index 2"):
        Series([0, 1, 1], [0, 1, 2])
    with pytest.raises(ValueError, match="a value for each"):
        Series([0, 1, 2], [0, 1])
    with pytest.raises(ValueError, match="values of a Series must be finite"):
        Series([0, 1], [0, np.nan])
    with pytest.raises(TypeError, match="h cannot vary in time"):
        Convective(h=RAMP, ambient=0)
    with pytest.raises(ValueError, match="varies in time, so there is no steady state"):
        steady(np.ones(4), source=RAMP)


def test_rounding_beyond_the_accuracy_is_warned_of(any_device):
    drip = Series(np.arange(201.0), 1e-5 + 0 * np.arange(201))
    problem = {"time": 200, "accuracy": 5e-4, "source": drip, "boundary": "insulated"}
    with pytest.warns(RuntimeWarning, match="That is the rounding of float32"):
        run = evolve(np.full(4, 300, np.float32), **problem, device=any_device)
    assert 5e-4 < np.abs(run.u - 300.002).max() <= run.error
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_allclose(
            evolve(np.full(4, 300.0), **problem, device=any_device).u, 300.002, atol=1e-9
        )
