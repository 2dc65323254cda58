import io
import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from heat_command.vti import read_vti
from numpy.testing import assert_allclose, assert_array_equal

from gausskit.heat import Convective, Flux, evolve, load_problem
from gausskit.problems.recorder import Recorder

EXAMPLES = Path(__file__).parents[2] / "examples" / "heat"
ROD = """
version = 1
[grid]
shape = 21
size = 1
[boundary]
x_max = { kind = "fixed", temperature = 10 }
[run]
steps = 200
[[probe]]
name = "a, b"
at = 0.72
"""


def table(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, ndmin=2)


def test_flags_alone_print_the_field(heat):
    Path("u.txt").write_text("1 0 0 0 0 10\n")
    output, errors = heat("--initial u.txt --steps 2 --dt 0.5")
    assert output == "x,temperature\n0,1.0\n1,0.5\n2,0.25\n3,2.5\n4,5.0\n5,10.0\n"
    assert "2 of 0.5" in errors
    assert heat("--initial u.txt --steps 2 --quiet")[1] == ""


def test_every_flag_reaches_the_solver(heat):
    u, k = np.random.default_rng(0).random((2, 6, 5, 4), np.float32)
    np.save("u.npy", u)
    np.save("k.npy", k)
    heat(
        "--initial u.npy --conductivity k.npy --capacity 3 --source -2 --dx 1,2,0.5 --time 2 "
        "--boundary insulated --boundary y=periodic --boundary z_min=flux:4 "
        "--boundary z_max=convective:2,-5 -o out.npy -o out.vti -o out.csv"
    )
    faces = ["insulated", "periodic", (Flux(4), Convective(h=2, ambient=-5))]
    physics = {"conductivity": k, "capacity": 3, "source": -2, "dx": (1, 2, 0.5)}
    expected = evolve(u, time=2, boundary=faces, **physics, device="host").u
    assert_array_equal(np.load("out.npy"), expected, strict=True)
    values, corner, spacing = read_vti(Path("out.vti"))
    assert_array_equal(values, expected, strict=True)
    assert (list(corner), list(spacing)) == ([0, 0, 0], [1, 2, 0.5])
    rows = table(Path("out.csv").read_text())
    assert list(rows[1, :3]) == [0.5, 1, 0.75]
    heat("--initial out.csv --dtype float32 --steps 0 -o again.npy")
    assert_array_equal(np.load("again.npy"), expected, strict=True)


def test_a_file_of_version_1_keeps_its_meaning(heat):
    """Never edit version1.toml: it stands for the files that users have."""
    output, errors = heat("--json -o u.npy", Path(__file__).with_name("version1.toml"))
    u, k, c, q = (np.full((5, 4, 2), value, np.float32) for value in (20, 2, 3, 0.5))
    u[2:4, :2], k[2:4, :2], c[2:4, :2], q[2:4, :2] = 50, 8, 6, 1.5
    q[3:, 1:3, 0] += 4 / (4 * 1 * 0.5 * 0.25)
    u[0] = 100
    faces = [("fixed", Convective(h=3, ambient=-5)), ("insulated", Flux(7)), "periodic"]
    physics = {"conductivity": k, "capacity": c, "source": q, "boundary": faces}
    expected = evolve(u, time=0.1, dt=0.005, dx=(1, 0.5, 0.25), **physics, device="host")
    assert_array_equal(np.load("u.npy"), expected.u, strict=True)
    summary = json.loads(output)
    assert (summary["steps"], errors) == (20, "")
    # The probe lies on a periodic face, between the two layers.
    assert summary["probes"] == {"corner": pytest.approx(expected.u[2:4, 0].mean())}


def test_python_runs_a_problem_file_as_the_command_does(heat):
    heat("-o u.npy", problem=ROD)
    problem = load_problem("p.toml")
    assert_array_equal(problem.run().u, np.load("u.npy"))
    assert problem.run(time=0.01, device="host").time == 0.01
    Path("p.toml").write_text(ROD.replace("steps = 200", "steady = true"))
    assert_allclose(load_problem(Path("p.toml")).run().u, np.linspace(0, 10, 21))


def test_the_rod_example_follows_its_fourier_series(heat):
    x, u = table(heat("--time 50", EXAMPLES / "rod.toml")[0]).T
    n = np.arange(1, 200)[:, None] * np.pi
    weights = 2 / n * (20 + 80 * np.cos(n))
    decay = np.exp(-401 / 3.45e6 * (n / 0.5) ** 2 * 50)
    assert_allclose(u, 200 * x + (weights * decay * np.sin(n * x / 0.5)).sum(0), atol=0.01)


def test_the_wall_example_has_the_sum_of_its_layers_resistances(heat):
    output, errors = heat("--steady --json", EXAMPLES / "wall.toml")
    to_the_middle = 1 / 7.7 + 0.015 / 0.25 + 0.1 / 0.51 + 0.05 / 0.035
    flux = 30 / (to_the_middle + 0.05 / 0.035 + 0.1 / 0.77 + 1 / 25)
    found = json.loads(output)["probes"]["middle of the wool"]
    assert (found, errors) == (pytest.approx(20 - flux * to_the_middle, abs=1e-7), "")


def test_the_chip_example_gives_its_power_to_the_heat_sink(heat):
    image = pytest.importorskip("PIL.Image")
    _, errors = heat("--shape 30,30,32 -o chip.npy --plot chip.png", EXAMPLES / "chip.toml")
    u = np.load("chip.npy")
    film = 1 / (1 / 8000 + 0.004 / 32 / 2 / 401)
    assert film * (u[:, :, -1].mean() - 30) * 0.03**2 == pytest.approx(95, rel=1e-8)
    assert np.unravel_index(u.argmax(), u.shape) in [(x, y, 0) for x in (11, 12) for y in (12, 13)]
    assert "warning" not in errors
    assert len(image.open("chip.png").getcolors(1 << 20)) > 200


def test_a_map_puts_x_across_and_y_up_with_units(heat, monkeypatch):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: figures.append(f))
    problem = """
        version = 1
        title = "Costs $1 or $^"
        units = { length = "m", time = "s", temperature = "K" }
        grid = { shape = [40, 20], size = [0.04, 0.02] }
        boundary = { all = "insulated" }
        box = [{ from = [0.03, 0], to = [0.04, 0.005], initial = 7 }]
    """
    heat("--steps 0 --plot map.png", problem=problem)
    (axes,) = figures[0].axes
    (image,) = axes.images
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x (mm)", "y (mm)")
    assert image.colorbar.ax.get_ylabel() == "Temperature (K)"
    assert (image.origin, image.get_extent()) == ("lower", pytest.approx([0, 40, 0, 20]))
    assert_array_equal(np.argwhere(image.get_array() == 7)[[0, -1]], [[0, 30], [4, 39]])
    figures[0].draw_without_rendering()


def test_the_slices_of_a_block_share_a_scale(heat, monkeypatch):
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: figures.append(f))
    heat("--shape 12,24,16 --boundary insulated --steps 0 --plot block.png")
    figures[0].draw_without_rendering()
    scales = [axes.bbox.width / axes.get_xlim()[1] for axes in figures[0].axes if axes.images]
    assert scales == pytest.approx([scales[0]] * 3, rel=0.02)


def test_frames_go_to_a_gif_the_probes_and_a_series(heat):
    image = pytest.importorskip("PIL.Image")
    plain = heat("", problem=ROD)[0]
    heat("--frames 4 --plot a.gif --plot a.svg --probes p.csv -o run.pvd -o u.csv", problem=ROD)
    assert Path("u.csv").read_text() == plain
    assert image.open("a.gif").n_frames == 5
    assert Path("p.csv").read_text().startswith('time,"a, b"\n')
    history = table(Path("p.csv").read_text())
    frames = list(ElementTree.parse("run.pvd").iter("DataSet"))
    assert len(frames) == len(history) == 5
    for frame, (time, reading) in zip(frames, history, strict=True):
        field = read_vti(Path(frame.get("file")))[0].ravel()
        assert float(frame.get("timestep")) == time
        assert reading == pytest.approx(np.interp(0.72, np.linspace(0, 1, 21), field))
    assert_array_equal(field, table(plain)[:, 1])


def test_a_run_of_unknown_length_spaces_its_frames_out(heat):
    output, _ = heat("--tol 1e-9 --steps 100000 --frames 4 --probes p.csv --json", problem=ROD)
    result, times = json.loads(output), table(Path("p.csv").read_text())[:, 0]
    assert result["converged"]
    assert result["distance"] == pytest.approx(7.2 - result["probes"]["a, b"], rel=0.5)
    assert times[-1] == result["time"]
    assert 8 < len(times) < result["steps"] / 64


def test_an_interrupted_run_resumes_with_its_history(heat, monkeypatch):
    line = "--frames 10 -o u.npy --probes p.csv -o run.pvd"
    heat(line, problem=ROD)
    expected = {name: Path(name).read_bytes() for name in ("u.npy", "p.csv", "run.pvd")}
    for name in expected:
        Path(name).unlink()
    line += " --checkpoint c.ckpt --checkpoint-every 0"
    record = Recorder.record

    def interrupting(self, now):
        if now.steps == 120:
            raise KeyboardInterrupt
        record(self, now)

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "record", interrupting)
        heat(line, problem=ROD, status=130)
    assert not Path("u.npy").exists()
    for _ in ("resumes", "has finished"):
        assert "resuming" in heat(line, problem=ROD)[1]
        assert {name: Path(name).read_bytes() for name in expected} == expected
    assert "c.ckpt" in heat(f"{line} --source 1", problem=ROD, status=2)[1]


@pytest.mark.parametrize("stop", ["--steps 900", "--tol 1e-6", "--steady"])
def test_the_progress_bar_fills(heat, monkeypatch, stop):
    seen = []
    monkeypatch.setattr(
        "gausskit.cli.heat.run.progress_bar", lambda *_, **__: nullcontext(seen.append)
    )
    history = "" if stop == "--steady" else "-o run.pvd --frames 3"
    heat(f"--shape 15,15 --source 1 {stop} {history}")
    assert seen == sorted(seen)
    assert seen[0] < 0.5
    assert seen[-1] == 1


def test_no_answer_exits_with_one(heat):
    _, errors = heat("--shape 4 --boundary insulated --source 1 --steady -o u.npy", status=1)
    assert "no steady state exists" in errors
    assert not Path("u.npy").exists()
    assert "before reaching tol = 1e-09" in heat("--tol 1e-9 -o u.npy", problem=ROD, status=1)[1]
    assert Path("u.npy").exists()


def test_arrays_are_found_beside_the_problem_and_initial_outranks_boxes(heat):
    Path("job").mkdir()
    Path("job/k.csv").write_text("1;4\n1,5;4\n")
    Path("job/p.toml").write_text(
        'version = 1\nmaterial.conductivity = "k.csv"\nboundary.all = "insulated"\n'
        "box = [{ from = 0, to = 1, initial = 8 }]"
    )
    assert_allclose(table(heat("job/p.toml --steady --decimal ,")[0])[:, 2], 2)
    assert_allclose(table(heat("job/p.toml --steady --decimal , --initial 3")[0])[:, 2], 3)


def test_a_box_that_the_cells_fit_badly_is_reported(heat):
    _, errors = heat("", problem=f"{ROD}[[box]]\nfrom = 0.49\nto = 0.51\nconductivity = 0.1")
    assert "warning: p.toml: [[box]] number 1 runs from x = 0.49 to 0.51, but its cells" in errors


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "must begin with the line: version = 1"),
        ("version = 1", "version = 2\nnews = 1", "of version 2, but this gausskit reads version 1"),
        ("[grid]", "[grid", "is not a TOML problem file"),
        ("[grid]", "[gird]", "unknown key 'gird'; did you mean 'grid'?"),
        ("[run]", "[material]\nconductivty = 1\n[run]", "did you mean 'conductivity'?"),
        ("[run]", "[material]\nconductivity = -1\n[run]", "conductivity must not be negative"),
        ("[run]", "[material]\ncapacity = nan\n[run]", "capacity must be a finite number"),
        ("[run]", '[material]\nsource = "2 * pi"\n[run]', "there is no file 2 * pi"),
        ("[run]", "[box]\n[run]", "write it as [[box]]"),
        ("[run]", "[[box]]\nfrom = 0\nto = 500\npower = 1\n[run]", "check the units"),
        ("[run]", "[[box]]\nfrom = 0.51\nto = 0.52\npower = 1\n[run]", "takes in no cell"),
        ("[run]", "[[box]]\nfrom = 1\nto = 0\npower = 1\n[run]", "'from' must be below 'to'"),
        ("[run]", "[[box]]\nfrom = 0\nto = 1\ncapacity = 0\n[run]", "must be positive"),
        ("[run]", "[[box]]\nfrom = 0\nto = 1\n[run]", "sets nothing"),
        ("shape = 21", "shape = 2.5", "whole numbers of cells"),
        ("size = 1", "size = [1, 2]", "one positive number for each axis"),
        ("size = 1", "size = 1\ndx = 1", "not both"),
        ("x_max", "y_max", "unknown key 'y_max'"),
        ('"fixed"', '"fixd"', "did you mean 'fixed'?"),
        ('"fixed", temperature = 10', '"periodic"', "only one of the faces x_min and x_max"),
        ('"fixed", temperature', '"convective", h', "needs ambient"),
        ('"fixed"', '"flux"', "unknown key 'temperature'"),
        ("steps = 200", "", "say when to stop"),
        ("steps = 200", "steps = 1\nsteady = true", "not both"),
        ("steps = 200", "steps = true", "a whole number"),
        ("at = 0.72", "at = 72", "between the origin and [1]"),
    ],
)
def test_a_bad_problem_file_is_refused(heat, old, new, message):
    output, errors = heat("-o u.npy", problem=ROD.replace(old, new), status=2)
    assert message in errors
    assert (output, errors.count("\n"), Path("u.npy").exists()) == ("", 1, False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--steps 1", "the grid has no shape"),
        ("u.npy --steps 1", "use --initial"),
        ("--shape 5,5 --steps 1 --dt 3", "the limit for this grid and material is 0.25"),
        ("--shape 5 --steps 1 --time 1", "give --steps or --time, not both"),
        ("--shape 5 --steady --dt 1", "give --steady or --dt, not both"),
        ("--shape 0 --steps 1", "whole numbers of cells, not 0\n"),
        ("--shape 5,1 --steps 1 --plot u.png", "one cell along y, which its two fixed faces"),
        ("--shape 5 --steps 1 --dtype float32 --boundary fixed:1e99", "x_min: temperature must"),
        ("--shape 5,x --steps 1", "--shape must be 1, 2 or 3 whole numbers"),
        ("--shape 5 --steps 1 --source u.npy", "--source has shape (4,), but --shape gives (5,)"),
        ("--initial nan.npy --steps 1", "--initial: initial must be finite"),
        ("--shape 5 --steps 1 --dtype complex64", "float32 or float64"),
        ("--shape 5 --steps 1 --boundary convective:1", "as convective:H,AMBIENT"),
        ("--shape 5 --steps 1 -o u.vtk", "for VTK in .vti"),
        ("--shape 5 --steps 1 -o none/u.npy", "folder does not exist"),
        ("--shape 5 --steps 1 --plot u.bmp", ".gif"),
        ("--shape 5 --steady --plot u.gif", "is for a run in time"),
        ("--shape 5 --steps 1 --probes p.csv", "at least one [[probe]]"),
        ("--shape 5 --steps 1 --checkpoint-every 5", "needs --checkpoint"),
        ("--shape 5 --steps 1 --checkpoint v.npy -o v.npy", "two purposes"),
    ],
)
def test_bad_flags_are_refused(heat, line, message):
    np.save("u.npy", np.ones(4))
    np.save("nan.npy", [0, np.nan, 0])
    assert message in heat(line, status=2)[1]


def test_a_grid_too_large_for_memory_is_refused(heat):
    assert "needs 7.11 PiB" in heat("--shape 1e5,1e5,1e5 --steps 1", status=3)[1]


def test_help_does_not_load_numpy():
    code = "import sys, gausskit.cli as c; c.main(['heat', '-h']); sys.exit('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "gausskit heat chip.toml" in done.stdout
