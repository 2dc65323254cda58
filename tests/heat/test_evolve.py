"""What `evolve` promises, against known results, on every device."""

import subprocess
import sys

import numpy as np
import pytest
from heat.reference import random_problem

import gausskit as gk
from gausskit.device import selection
from gausskit.heat import Convective, Flux, evolve

ROD = np.array([1.0, 0, 0, 0, 0, 10])


def rod(interior, dtype=np.float64):
    return np.array([1, *[0] * interior, 10], dtype)


def skip_extra_build(device, request):
    """On a CPU each kind of grid takes a second to compile, and test_stepping covers them all."""
    if device != "host" and not device.info.is_gpu and not request.config.getoption("--slow"):
        pytest.skip("slow: pass --slow")


def test_two_steps_of_a_short_rod(any_device):
    u = ROD.copy()
    run = evolve(u, steps=2, dt=0.5, device=any_device)
    assert run.u.tolist() == [1, 0.5, 0.25, 2.5, 5, 10]
    assert (run.steps, run.time, run.dt, run.max_change) == (2, 1.0, 0.5, 2.5)
    assert (run.converged, run.distance) == (False, None)
    assert run.device == ("host" if any_device == "host" else any_device.info.id)
    assert u.tolist() == ROD.tolist()


def test_stops_after_the_first_step_under_tol(any_device):
    with pytest.warns(RuntimeWarning, match="from its steady state"):
        run = evolve(rod(100), steps=10**6, dt=0.5, tol=1e-4, device=any_device)
    assert (run.steps, run.converged) == (8517, True)
    short = evolve(rod(100), steps=8516, dt=0.5, tol=1e-4, device=any_device)
    assert (short.steps, short.converged) == (8516, False)
    last = evolve(short.u, steps=1, dt=0.5, device=any_device)
    assert np.array_equal(run.u, last.u)
    assert run.max_change == last.max_change < 1e-4


def test_says_how_far_from_steady_it_stopped():
    with pytest.warns(RuntimeWarning, match="still about 8") as caught:
        run = evolve(rod(1000), dt=0.5, tol=1e-3, device="host")
    assert caught[0].filename == __file__
    assert run.steps == 4840
    assert np.abs(run.u - np.linspace(1, 10, 1002)).max() == pytest.approx(8.35, abs=0.01)
    assert run.distance == pytest.approx(8.35, rel=0.02)


@pytest.mark.parametrize(
    ("time", "dt", "steps"), [(0.3, 0.1, 3), (2, 1e-3, 2000), (0.25, 0.1, 3), (0, 0.1, 0)]
)
def test_time_takes_whole_steps(time, dt, steps, any_device):
    run = evolve(ROD, time=time, dt=dt, device=any_device)
    assert (run.steps, run.time) == (steps, time)
    assert run.dt <= dt
    assert run.dt * steps == pytest.approx(time, rel=1e-15)


def test_no_steps_give_a_copy(any_device):
    run = evolve(ROD, steps=0, device=any_device)
    assert np.array_equal(run.u, ROD)
    assert not np.shares_memory(run.u, ROD)


def test_float32_warns_when_it_stalls(any_device):
    u = 300 + 0.01 * np.sin(np.pi * np.arange(102) / 101)
    exact = evolve(u, steps=4000, dt=0.25, device=any_device)
    assert exact.u.max() - 300 == pytest.approx(0.0038, abs=5e-5)
    with pytest.warns(RuntimeWarning, match="float32 ran out of precision"):
        evolve(u.astype(np.float32), steps=4000, dt=0.25, device=any_device)


@pytest.mark.filterwarnings("error")
def test_float32_that_truly_settles_does_not_warn():
    run = evolve(rod(10, np.float32), steps=3000, device="host")
    assert np.allclose(run.u, np.linspace(1, 10, 12), atol=1e-4)
    evolve(np.full(9, 300, np.float32), steps=100, device="host")


def test_insulated_cells_level_out(any_device):
    run = evolve([0, 0, 8, 0], tol=1e-13, boundary="insulated", device=any_device)
    assert run.converged
    assert np.allclose(run.u, 2, atol=1e-11)
    assert run.distance < 1e-11


def test_a_run_that_can_never_meet_tol_gives_up(device):
    with pytest.warns(RuntimeWarning, match="no steady state exists"):
        run = evolve(np.zeros(4), tol=1e-3, source=1.0, boundary="insulated", device=device)
    assert not run.converged
    assert np.allclose(run.u, run.time)


def test_a_run_that_flickers_by_rounding_gives_up(device):
    u = 1 + np.finfo(np.float64).eps * np.array([0, 1, 0, 1])
    with pytest.warns(RuntimeWarning) as caught:
        run = evolve(u, tol=1e-30, dt=0.5, boundary="periodic", device=device)
    assert any("the size of rounding" in str(warning.message) for warning in caught)
    assert not run.converged


def test_two_layers(any_device):
    u, k = np.linspace(0, 1, 10), np.repeat([1.0, 4.0], 5)
    field = evolve(u, conductivity=k, tol=1e-14, device=any_device).u
    assert (field[4] + 4 * field[5]) / 5 == pytest.approx(0.8, abs=1e-11)


def test_flux_in_and_convection_out():
    # All the heat crosses the wall and the film, so the steady profile is a known line.
    inflow, k, h, dx = 50.0, 2.0, 25.0, 0.01
    boundary = (Flux(inflow), Convective(h=h, ambient=20))
    run = evolve(np.zeros(8), tol=1e-13, dx=dx, conductivity=k, boundary=boundary, device="host")
    depth = dx * (np.arange(8)[::-1] + 0.5)
    assert np.allclose(run.u, 20 + inflow / h + inflow * depth / k, atol=1e-9)


def _mode(n, boundary):
    """The spacing of n cells on [0, 1], an eigenfunction on them, and its wavenumber."""
    if boundary == "fixed":
        return 1 / n, np.sin(np.pi * np.linspace(0, 1, n + 1)), np.pi
    x = (np.arange(n) + 0.5) / n
    if boundary == "periodic":
        return 1 / n, np.sin(2 * np.pi * x + 1), 2 * np.pi
    # With an insulated low face and k = h = 1, the wavenumber solves w tan w = 1.
    wavenumber = np.pi if boundary == "insulated" else 0.8603335890193798
    return 1 / n, np.cos(wavenumber * x), wavenumber


@pytest.mark.parametrize(
    "faces",
    [
        ["fixed"],
        [("insulated", Convective(h=1, ambient=0))],
        ["periodic", "insulated"],
        ["insulated", "fixed", "periodic"],
    ],
    ids=str,
)
def test_second_order_in_space(faces, any_device, request):
    if faces != ["fixed"]:
        skip_extra_build(any_device, request)
    errors = []
    for n in (14, 28) if len(faces) > 1 else (60, 120):
        dx, modes, wavenumbers = zip(*(_mode(n, face) for face in faces), strict=True)
        u = np.prod(np.meshgrid(*modes, indexing="ij"), axis=0)
        run = evolve(u, time=0.02, dt=0.05 / n**2, dx=dx, boundary=faces, device=any_device)
        errors.append(np.abs(run.u - u * np.exp(-0.02 * np.square(wavenumbers).sum())).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.15)


def test_second_order_with_a_varying_conductivity():
    # With k = 1 + x, this source keeps u = sin(πx) as it is.
    errors = []
    for n in (10, 20):
        x = np.linspace(0, 1, n + 1)
        exact = np.sin(np.pi * x)
        source = (1 + x) * np.pi**2 * exact - np.pi * np.cos(np.pi * x)
        run = evolve(exact, time=1, dx=1 / n, conductivity=1 + x, source=source, device="host")
        errors.append(np.abs(run.u - exact).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("shape", "boundary"), [((300,), "periodic"), ((20, 27), ["insulated", "periodic"])]
)
def test_heat_is_conserved(shape, boundary, any_device, request):
    if len(shape) == 1:
        skip_extra_build(any_device, request)
    u, arguments = random_problem(1, shape, np.float64, boundary, ("conductivity", "capacity"))
    run = evolve(u, steps=300, device=any_device, **arguments)
    assert np.abs(run.u - u).max() > 0.1
    heat = [(arguments["capacity"] * field).sum() for field in (u, run.u)]
    assert heat[1] == pytest.approx(heat[0], rel=1e-14)


def test_nothing_overshoots_at_the_default_step():
    rng = np.random.default_rng(2)
    faces = ["fixed", "insulated", "periodic", Convective(h=50, ambient=0.5)]
    for seed in range(40):
        shape = tuple(rng.integers(1, 7, rng.integers(1, 4)))
        boundary = [faces[i] for i in rng.integers(0, 4, len(shape))]
        per_cell = ("conductivity", "capacity")[: rng.integers(3)]
        u, arguments = random_problem(seed, shape, np.float64, boundary, per_cell)
        field = evolve(u, steps=20, device="host", **arguments).u
        assert min(u.min(), 0.5) - 1e-15 <= field.min() <= field.max() <= max(u.max(), 0.5) + 1e-15


def test_a_perfect_insulator_only_warms_up(any_device):
    run = evolve(ROD, time=3, conductivity=0, capacity=2, source=4, device=any_device)
    assert run.u.tolist() == [1, 6, 6, 6, 6, 10]


def test_callback_sees_snapshots_at_exact_steps(any_device):
    seen = []

    def keep(now):
        seen.append((now, now.u))

    run = evolve(rod(100), steps=25, dt=0.5, callback=keep, every=10, device=any_device)
    assert [(now.steps, now.time, now.total_steps) for now, _ in seen] == [
        (10, 5, 25),
        (20, 10, 25),
        (25, 12.5, 25),
    ]
    for now, field in seen:
        alone = evolve(rod(100), steps=now.steps, dt=0.5, device=any_device)
        assert np.array_equal(field, alone.u)
        assert now.max_change == alone.max_change
    assert not np.shares_memory(run.u, seen[-1][1])


def test_a_snapshot_is_fetched_only_inside_the_callback():
    seen = []
    evolve(ROD, steps=3, callback=seen.append, device="host")
    assert seen[-1].steps == 3
    with pytest.raises(RuntimeError, match="inside the callback"):
        _ = seen[-1].u


def stop(_):
    raise StopIteration


def test_callback_can_end_the_run():
    run = evolve(ROD, steps=100, callback=stop, every=7, device="host")
    assert (run.steps, run.converged) == (7, False)
    assert np.array_equal(run.u, evolve(ROD, steps=7, device="host").u)


def test_views_and_other_types(any_device):
    u = np.random.default_rng(3).integers(0, 100, 40)
    expected = evolve(u[::-2].astype(np.float64), steps=5, device=any_device).u
    u.flags.writeable = False
    for view in (u[::-2], u[::-2].tolist(), u.astype(">f8")[::-2]):
        result = evolve(view, steps=5, device=any_device).u
        assert result.dtype == np.float64
        assert np.array_equal(result, expected)


def test_device_arrays_stay_on_their_device(device):
    if device.info.backend == "cuda":
        cupy = pytest.importorskip("cupy")
        send, kind = cupy.asarray, cupy.ndarray
    else:
        arrays = pytest.importorskip("pyopencl.array")
        send, kind = lambda a: arrays.to_device(device.default_queue, a), arrays.Array
    u, arguments = random_problem(
        1, (20, 27), np.float64, ["insulated", "periodic"], ("conductivity", "capacity")
    )
    expected = evolve(u, steps=9, device=device, **arguments)
    given = send(u.T.copy()).T
    arguments["conductivity"] = send(arguments["conductivity"])
    frames = []
    run = evolve(
        given,
        steps=9,
        callback=lambda now: frames.append(now.u),
        every=4,
        device=device,
        **arguments,
    )
    assert all(isinstance(field, kind) for field in (run.u, *frames))
    assert np.array_equal(run.u.get(), expected.u)
    assert np.array_equal(frames[0].get(), evolve(u, steps=4, device=device, **arguments).u.get())
    assert np.array_equal(given.T.get(), u.T)

    arguments["conductivity"] = send(-u)
    with pytest.raises(ValueError, match="conductivity must not be negative"):
        evolve(given, steps=1, device=device, **arguments)


def test_auto_keeps_a_tiny_run_on_the_host():
    assert evolve(ROD, steps=3).device == "host"


class TestCheckpoints:
    @staticmethod
    def run(path, device, u=None, **more):
        u = rod(100) if u is None else u
        return evolve(u, time=2000, tol=1e-2, checkpoint=gk.Checkpoint(path), device=device, **more)

    pytestmark = pytest.mark.filterwarnings("ignore:the change per step")

    def test_a_resumed_run_is_the_same_to_the_bit(self, tmp_path, any_device):
        whole = evolve(rod(100), time=2000, tol=1e-2, device=any_device)
        path = tmp_path / "rod.ckpt"
        for steps in (37, 101):
            assert self.run(path, any_device, callback=stop, every=steps).steps == steps
        seen = []
        for _ in range(2):
            run = self.run(path, any_device, callback=lambda now: seen.append(now.steps), every=50)
            assert np.array_equal(run.u, whole.u)
            assert (run.steps, run.max_change) == (whole.steps, whole.max_change)
            assert run.converged
        # It went on from step 101, and the finished run was not taken up again.
        assert seen == [*range(150, whole.steps, 50), whole.steps]

    def test_resumes_on_another_device(self, tmp_path, device):
        self.run(tmp_path / "rod.ckpt", device, callback=stop, every=60)
        run = self.run(tmp_path / "rod.ckpt", "host")
        assert np.allclose(run.u, self.run(tmp_path / "other.ckpt", "host").u, rtol=0, atol=1e-13)

    def test_another_job_is_refused(self, tmp_path, any_device):
        path = tmp_path / "rod.ckpt"
        self.run(path, any_device, callback=stop, every=60)
        saved = path.read_bytes()
        for change in ({"u": rod(100) + 1}, {"source": 1e-3}, {"boundary": ("fixed", Flux(1))}):
            with pytest.raises(OSError, match="checkpoint"):
                self.run(path, any_device, **change)
        assert path.read_bytes() == saved

    @pytest.mark.parametrize("damage", ["empty", "cut in half", "one byte"])
    def test_a_damaged_one_gives_way_to_the_one_before(self, tmp_path, damage, any_device):
        path = tmp_path / "rod.ckpt"
        for steps in (37, 101):
            self.run(path, any_device, callback=stop, every=steps)
        saved = bytearray(path.read_bytes())
        middle = len(saved) // 2
        saved[middle] ^= 1
        path.write_bytes({"empty": b"", "cut in half": saved[:middle], "one byte": saved}[damage])
        with pytest.warns(Warning, match="damaged"):
            run = self.run(path, any_device, callback=stop, every=20)
        assert run.steps == 40
        assert np.array_equal(run.u, evolve(rod(100), steps=40, dt=run.dt, device=any_device).u)


def test_auto_moves_a_loop_of_short_runs_to_a_running_device():
    """In a process of its own, since the choice depends on all earlier calls."""
    best = selection.best_device(float64=True)
    if best is None:
        pytest.skip("needs a device")
    code = """if True:
        import sys, numpy as np, gausskit as gk
        u = gk.heat.evolve(np.arange(126.0), steps=1, device=sys.argv[1]).u
        print(*(gk.heat.evolve(u, time=900).device for hour in range(24)))
    """
    done = subprocess.run(
        [sys.executable, "-c", code, best.info.id], capture_output=True, text=True, check=True
    )
    places = done.stdout.split()
    assert len(places) == 24
    assert "host" not in places[6:]
