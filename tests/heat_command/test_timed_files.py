"""Problem files whose inputs vary, and the examples of them against independent answers."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import expm
from scipy.sparse.linalg import splu

from gausskit.heat import load_problem
from gausskit.problems.recorder import Recorder

EXAMPLES = Path(__file__).parents[2] / "examples" / "heat"
BAR = """
version = 1
units = { length = "m", time = "s" }
grid = { shape = 8, size = 1 }
material.source = { times = [0, 10], values = [0, 2] }
boundary.all = "insulated"
boundary.x_max = { kind = "flux", inflow = { file = "q.csv", column = "q" } }
box = [{ from = 0, to = 0.25, source = 3 }]
run = { time = 4, accuracy = 1e-6 }
probe = [{ name = "end", at = 1 }]
"""


@pytest.fixture
def bar(heat):
    Path("q.csv").write_text("t,other,q\n0,9,1\n1,9,3\n2,9,3\n3,9,3\n4,9,3\n")
    return heat


def test_nafems_t3(any_device):
    run = load_problem(EXAMPLES / "published" / "nafems-t3.toml").run(device=any_device)
    assert run.probes["x = 0.08"] == pytest.approx(36.6, abs=0.01)


def conduction(physics):
    """The matrix of the links alone, and each cell's volume, for an isotropic material."""
    k = physics["conductivity"] * ~sum((mask for mask, _ in physics["regions"].values()), np.False_)
    widths = np.broadcast_arrays(*np.ix_(*physics["dx"]))
    volume, cells, matrix = np.prod(widths, axis=0), np.arange(k.size).reshape(k.shape), 0
    for axis, width in enumerate(widths):
        with np.errstate(divide="ignore"):
            halves = width**2 / (2 * k * volume)
        link = 1 / (np.delete(halves, 0, axis) + np.delete(halves, -1, axis)).ravel()
        identity = sparse.eye_array(k.size, format="csr")
        across = (
            identity[np.delete(cells, 0, axis).ravel()]
            - identity[np.delete(cells, -1, axis).ravel()]
        )
        matrix = matrix + across.T @ sparse.diags_array(link) @ across
    return matrix, volume


def test_a_wall_through_a_year():
    problem = load_problem(EXAMPLES / "wall-year.toml")
    run, weather = problem.run(), np.loadtxt(EXAMPLES / "weather.csv", skiprows=1)
    (matrix, width), k = conduction(problem.physics), problem.physics["conductivity"]
    inner, outer = 1 / (1 / np.array([7.7, 25]) + (width / 2 / k)[[0, -1]])
    # After the cells come the room, the weather, its slope, and the heat that has entered.
    n = len(k)
    rates = np.zeros((n + 4, n + 4))
    rates[:n, :n] = -matrix.toarray()
    rates[0, [0, n]] += -inner, inner
    rates[n - 1, [n - 1, n + 1]] += -outer, outer
    rates[:n] /= (problem.physics["capacity"] * width)[:, None]
    rates[n + 1, n + 2], rates[n + 3, [0, n]] = 1, (-inner, inner)
    hour, state = expm(3600 * rates), np.append(problem.initial, [20, weather[0], 0, 0])
    for slope in np.diff(weather) / 3600:
        state[n + 2] = slope
        state = hour @ state
    assert run.steps == 8760
    assert_allclose(run.u, state[:n], rtol=0, atol=1e-6)
    assert run.heat["x_min"] == pytest.approx(state[-1], rel=1e-6)


def test_a_chip_with_a_power_trace():
    problem = load_problem(EXAMPLES / "chip-trace.toml")
    run, physics = problem.run(time=0.2), problem.physics
    trace = np.loadtxt(EXAMPLES / "power.csv", delimiter=",", skiprows=1)[:4, 1:]
    (matrix, volume), top = conduction(physics), physics["dx"][2][-1]
    ground = np.zeros(volume.shape)
    ground[..., -1] = volume[..., -1] / top / (1 / 4000 + top / 400)
    x, y, z = np.ix_(*(np.cumsum(widths) - widths / 2 for widths in physics["dx"]))
    cores = [
        volume * ((abs(x - cx) < 0.002) & (abs(y - cy) < 0.0025) & (z < 0.00015))
        for cx, cy in [(0.012, 0.0125), (0.018, 0.0175)]
    ]
    # The L-stable implicit rule of two stages, on the rise above 30 °C.
    gamma, inertia = 1 - 0.5**0.5, (physics["capacity"] * volume).ravel() / 0.001
    system = sparse.diags_array(inertia / gamma + ground.ravel()) + matrix
    solve, rise = splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A").solve, np.zeros(volume.size)
    for powers in np.repeat(trace, 50, axis=0):
        source = sum(p * core / core.sum() for p, core in zip(powers, cores, strict=True)).ravel()
        stage = solve(inertia / gamma * rise + source)
        rise = solve(inertia / gamma * (rise + (1 / gamma - 1) * (stage - rise)) + source)
    assert rise.max() > 2
    assert_allclose(run.u.ravel() - 30, rise, rtol=0, atol=0.01)
    assert run.heat["z_max"] + 0.05 * trace.sum() == pytest.approx(0.001 * inertia @ rise, rel=1e-4)


def test_a_moving_spot():
    names = runpy.run_path(str(EXAMPLES / "moving_spot.py"))
    assert np.abs(names["run"].u - names["exact"]).max() < 0.003 * names["exact"].max()


@pytest.mark.parametrize("flags", ["", "--accuracy 0.01", "--dt 0.005"])
def test_the_command_reports_the_heat_of_varying_inputs(bar, flags):
    found = json.loads(bar(f"--json -o u.npy {flags}", problem=BAR)[0])
    assert found["heat"] == pytest.approx({"x_min": 0, "x_max": 11})
    assert np.load("u.npy").mean() == pytest.approx(11 + 0.25 * 12 + 0.75 * 1.6, abs=1e-3)
    assert ("error" in found) == ("--dt" not in flags)
    assert "11 J/m²" in bar(f"-o u.npy {flags}", problem=BAR)[1]


def test_explicit_steps_report_radiated_heat_too(bar):
    problem = BAR.replace('"flux", inflow', '"radiative", emissivity = 0, h = 1, ambient')
    found = json.loads(bar("--json -o u.npy --dt 0.002", problem=problem)[0])
    assert found["heat"]["x_max"] == pytest.approx(np.load("u.npy").mean() - 3 - 1.2)


def test_frames_and_history_come_at_even_times_and_survive_an_interruption(bar, monkeypatch):
    line = "--frames 8 --probes p.csv -o u.npy"
    assert "resum" not in bar(line, problem=BAR)[1]
    expected = {name: Path(name).read_bytes() for name in ("p.csv", "u.npy")}
    times, readings = np.loadtxt("p.csv", delimiter=",", skiprows=1).T
    assert list(times) == list(np.arange(9) / 2)
    problem = load_problem("p.toml")
    assert_allclose(problem.run(times=times).history["end"], [times, readings], atol=1e-6)
    assert_allclose(np.interp(times, *problem.run().history["end"]), readings, atol=1e-6)

    record, line = Recorder.record, f"{line} --checkpoint c.ckpt --checkpoint-every 0"

    def interrupting(self, now):
        if now.time == 2.5:
            raise KeyboardInterrupt
        record(self, now)

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "record", interrupting)
        bar(line, problem=BAR, status=130)
    assert "at t = 2 of 4" in bar(line, problem=BAR)[1]
    assert {name: Path(name).read_bytes() for name in expected} == expected


def test_options_replace_the_files_entries(bar):
    Path("p.toml").write_text(BAR)
    problem = load_problem("p.toml")
    run = problem.run(time=None, steps=6, every=3)
    assert_allclose(run.history["end"][0], np.array([0, 3, 6]) * run.dt)
    assert list(problem.run(time=0).history["end"][0]) == [0]


@pytest.mark.parametrize("flags", ["--probes q.csv", "-o q.csv", "--conductivity k.npy -o ./k.npy"])
def test_no_result_replaces_an_input(bar, flags):
    np.save("k.npy", np.ones(8))
    before = {path: path.read_bytes() for path in map(Path, ("q.csv", "k.npy"))}
    assert "is an input of the problem" in bar(flags, problem=BAR, status=2)[1]
    assert before == {path: path.read_bytes() for path in before}


def test_a_run_may_go_on_in_its_initial_file(bar):
    np.save("u.npy", np.zeros(8))
    bar("--initial u.npy -o u.npy", problem=BAR)
    assert np.load("u.npy").min() > 0


@pytest.mark.parametrize(
    ("text", "is_doubtful"),
    [
        ("q\n2\n2\n\n2\n2\n2\n", True),
        ("q,r\n2,1\n,\n2,1\n2,1\n2,1\n2,1\n", True),
        ("q\r\r\n" + "2\r\r\n" * 5, False),
        ("q\n2\n2\n2\n2\n2\n\n\n", False),
    ],
)
def test_a_blank_row_that_shifts_the_later_values_is_a_warning(bar, text, is_doubtful):
    Path("q.csv").write_bytes(text.encode())
    problem = BAR.replace('column = "q"', 'column = "q", interval = 1')
    assert ("if a value is missing" in bar("--json", problem=problem)[1]) == is_doubtful


def test_dated_rows_need_an_interval(bar):
    Path("q.csv").write_text("date,q\n" + "".join(f"2024-01-0{day},2\n" for day in range(1, 6)))
    assert "give interval" in bar("", problem=BAR, status=2)[1]
    problem = BAR.replace('column = "q"', 'column = "q", interval = 1, scale = 0.5')
    assert json.loads(bar("--json", problem=problem)[0])["heat"]["x_max"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("dates", "warns"),
    [
        (["45306", "45306.0417", "45306.0833", "45306.125", "45306.1667"], False),
        (["45306", "45307", "45309", "45310", "45311"], True),
        (["20240130", "20240131", "20240201", "20240202", "20240203"], False),
        ([f"2024-01-15 0{hour}:00" for hour in (1, 2, 3, 4, 5)], False),
        ([f"2024-01-15T0{hour}:00Z" for hour in (5, 4, 3, 2, 1)], True),
    ],
)
@pytest.mark.parametrize("heading", ["Date", "Zeit"])
def test_a_weather_table_as_it_is_saved(bar, heading, dates, warns):
    others = ["3.1,clear", ",fog", "n/a,", "2,rain", "4,rain"]
    rows = (f"{date},{other},2\n" for date, other in zip(dates, others, strict=True))
    Path("q.csv").write_text(f"{heading},Wind,Sky,Q\n" + "".join(rows))
    output, errors = bar("--json", problem=BAR.replace('"q" }', '"q", interval = 1 }'))
    assert json.loads(output)["heat"]["x_max"] == pytest.approx(8)
    assert ("are taken to be one interval apart" in errors) == warns


def test_a_first_column_of_pressures_holds_no_dates(bar):
    Path("q.csv").write_text("p,q\n" + "".join(f"{101300 + p},2\n" for p in (25, 31, 90, 12, 14)))
    assert "apart" not in bar("", problem=BAR.replace('"q" }', '"q", interval = 1 }'))[1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("q,t\n1,0\n2,4\n", "holds the values, not their times"),
        (",t,q\n0,0,1\n1,2,1\n2,4,1\n", "has no name, and only counts the rows"),
        ("date,q\n45306,1\n45310,2\n", "covers t = 45306 to 45310"),
        ("t,q,q\n0,1,2\n4,1,2\n", "has 2 columns 'q'"),
        ("t,q\n0,1\n4,nan\n", "value 2 is nan"),
        ("wind,q\n3.5,1\n2.5,1\n", "the column 'wind' of q.csv the times do not increase"),
    ],
)
def test_a_bad_table_is_refused(bar, table, message):
    Path("q.csv").write_text(table)
    assert message in bar("", problem=BAR, status=2)[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('column = "q"', 'column = "qq"', "has no column 'qq'; did you mean 'q'?"),
        ('column = "q"', 'column = "q", time = "other"', "must increase, but 9 follows 9"),
        ("q.csv", "none.csv", "there is no file none.csv"),
        ("time = 4", "time = 5", "inflow on x_max covers t = 0 to 4"),
        ("values = [0, 2]", "values = [0, true]", "a list of numbers"),
        ("material.source", "material.capacity", "capacity cannot vary in time"),
        ('"flux", inflow', '"fixed", temperature', 'use the kind "held"'),
        ("time = 4, accuracy = 1e-6", "steady = true", "there is no steady state"),
        ("time = 4,", "steps = 4,", "not both"),
    ],
)
def test_a_bad_series_is_refused(bar, old, new, message):
    assert message in bar("", problem=BAR.replace(old, new), status=2)[1]
