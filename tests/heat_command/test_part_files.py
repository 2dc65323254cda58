"""Problem files with fitted grids, regions, patches and voxels, and what is reported of them."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gausskit.heat import Fixed, load_problem, load_voxels, plot, plot_probes, steady

PLATE = """
version = 1
units = { length = "m", temperature = "°C", time = "s" }
grid = { size = [0.1, 0.03], origin = [-0.05, 0], smallest = 0.001, largest = 0.004 }
material = { conductivity = 10, capacity = 1e5, initial = 20 }
boundary = { all = "insulated" }
run = { steady = true }
probe = [{ name = "top", at = [0, 0.02] }]

[[box]]
name = "air"
from = [-0.05, 0.02]
to = [0.05, 0.03]
condition = { kind = "convective", h = 100, ambient = 20 }

[[box]]
name = "heater"
from = [-0.05, 0]
to = [0.05, 0.005]
power = 50
"""
VOID = """
version = 1
grid = { shape = [10, 10], size = [1.0, 1.0] }
material = { conductivity = 0 }
box = [{ from = [0, 0], to = [1, 0.5], conductivity = 50 }]
run = { steady = true }
probe = [{ name = "top", at = [0.5, 0.5] }, { name = "inside", at = [0.5, 0.45] }]
[boundary]
all = { kind = "convective", h = 10, ambient = 20 }
x_min = { kind = "flux", inflow = 1000 }
"""
LAYERS = """
version = 1
grid = { shape = [21], size = [0.2] }
material = { conductivity = 2 }
box = [{ from = [0.1], to = [0.2], conductivity = 0.04 }]
run = { steady = true }
probe = [{ name = "p", at = [0.15] }]
[boundary]
x_min = { kind = "fixed", temperature = 20 }
x_max = { kind = "fixed", temperature = 0 }
"""


def loaded(text, folder):
    (folder / "p.toml").write_text(text, encoding="utf-8")
    return load_problem(folder / "p.toml")


def test_the_report_and_json_hold_watts_surfaces_and_boxes(heat):
    found = json.loads(heat("--json", problem=PLATE)[0])
    assert found["flows"] == pytest.approx(
        {"air": -50} | dict.fromkeys(["x_min", "x_max", "y_min", "y_max"], 0)
    )
    assert (found["power"], found["balance"]) == pytest.approx((50, 0), abs=1e-6)
    assert found["surfaces"]["air"] == pytest.approx({"min": 25, "mean": 25, "max": 25})
    assert found["probes"] == pytest.approx({"top": 25})
    # 0.75 K across the plain plate, and a parabola of 0.125 K through the heater.
    assert found["boxes"]["heater"]["mean"] == pytest.approx(25.75 + 0.125 * 2 / 3, abs=0.003)
    assert found["min"] > 25, "the air's cells are no part of the extremes"
    errors = heat("-o u.npy", problem=PLATE)[1]
    for line in (
        "flow in at air:",
        "-50 W/m",
        "heat balance:",
        "box heater:",
        "min 25, mean 25, max 25 °C",
    ):
        assert line in errors


@pytest.mark.filterwarnings("ignore:.*wholly covered")
def test_a_fitted_grid_meets_every_edge_and_keeps_to_its_sizes(tmp_path):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        corners = [*np.sort(rng.random((3, 2)), axis=1).tolist(), [0.5, 0.50002]]
        smallest, largest = np.sort(10 ** rng.uniform(-4, -1, 2)).tolist()
        boxes = "".join(f"[[box]]\nfrom = {a}\nto = {b}\nconductivity = 2\n" for a, b in corners)
        grid = f"grid = {{ size = 1, smallest = {smallest}, largest = {largest} }}"
        (widths,) = loaded(f"version = 1\n{grid}\nrun.steady = true\n{boxes}", tmp_path).physics[
            "dx"
        ]
        edges = np.append(0, widths.cumsum())
        assert edges[-1] == pytest.approx(1)
        assert 0 < widths.min() <= widths.max() <= largest * 1.001
        for corner in np.ravel(corners):
            cell = np.abs(edges - corner).argmin()
            assert edges[cell] == pytest.approx(corner, abs=1e-11)
            assert widths[cell - 1 : cell + 1].max() <= smallest * 1.001


def test_probes_on_a_regular_grid_reach_the_surface(heat):
    problem = """
        version = 1
        grid = { shape = [60, 100], size = [0.6, 1.0] }
        material.conductivity = 52
        run.steady = true
        probe = [{ name = "E", at = [0.6, 0.2] }]
        [boundary]
        all = { kind = "convective", h = 750, ambient = 0 }
        x_min = "insulated"
        y_min = { kind = "fixed", temperature = 100 }
    """
    assert json.loads(heat("--json", problem=problem)[0])["probes"]["E"] == pytest.approx(
        18.25, abs=0.03
    )


def test_a_void_is_no_material(heat):
    found = json.loads(heat("--json", problem=VOID)[0])
    assert found["flows"]["x_min"] == pytest.approx(500)
    assert 20 < found["min"] < found["max"] < 100
    found = json.loads(heat("--json --boundary x_min=convective:1e6,100", problem=VOID)[0])
    assert found["probes"] == pytest.approx({"top": 86.1, "inside": 86.1}, abs=0.05)


def test_an_interface_inside_a_cell_is_reported_and_a_fitted_grid_has_none(heat):
    assert (
        "runs from x = 0.1 to 0.2, but its cells run from 0.095"
        in heat("--json", problem=LAYERS)[1]
    )
    output, errors = heat("--json", problem=LAYERS.replace("shape = [21]", "largest = 0.03"))
    assert (json.loads(output)["probes"]["p"], errors) == (pytest.approx(9.804, abs=5e-4), "")


def test_patches_and_arrays_on_a_face(tmp_path):
    np.save(tmp_path / "sun.npy", np.arange(20.0).reshape(4, 5))
    rest = loaded(
        """
        version = 1
        grid = { shape = [4, 5, 3], dx = 1 }
        material.conductivity = [1, 2, 3]
        box = [{ from = 0, to = 1, conductivity = 7 }]
        run.steady = true
        boundary = { all = "insulated", z_max = { kind = "flux", inflow = "sun.npy" } }
        [[patch]]
        name = "pad"
        face = "z_min"
        from = [0, 0]
        to = [2, 2]
        condition = { kind = "flux", inflow = 10 }
        [[patch]]
        name = "sink"
        face = "z_min"
        from = [1, 1, 0]
        to = [4, 5, 0]
        condition = { kind = "fixed", temperature = 3 }
        """,
        tmp_path,
    ).run()
    assert [rest.flows[name] for name in ("z_max", "pad", "sink", "z_min")] == pytest.approx(
        [190, 30, -220, 0]
    )
    assert rest.surfaces["sink"] == (3, 3, 3)


def test_a_voxel_sample(heat, tmp_path):
    tifffile = pytest.importorskip("tifffile")
    labels = np.zeros((6, 5, 7), np.uint8)
    labels[:2] = 255
    labels[:, 0] = 9
    tifffile.imwrite("sample.tif", labels, photometric="minisblack")
    problem = """
        version = 1
        material.labels = "sample.tif"
        label = [
          { value = 0, conductivity = 1, name = "matrix" }, { value = 255, conductivity = 4 },
          { value = 9, name = "pore", condition = "insulated" },
        ]
        run.steady = true
        [boundary]
        all = "insulated"
        x_min = { kind = "held", temperature = 4.5 }
        x_max = { kind = "held", temperature = 0 }
    """
    found = json.loads(heat("--json", problem=problem)[0])
    assert found["flows"]["x_min"] == pytest.approx(28)
    assert found["boxes"]["matrix"] == pytest.approx({"min": 0.5, "mean": 2, "max": 3.5})
    k = load_voxels("sample.tif", {0: 1, 255: 4, 9: 0})
    rest = steady(
        0 * k, conductivity=k, boundary=[(Fixed(4.5), Fixed(0)), "insulated", "insulated"]
    )
    assert rest.flows["x_min"] == pytest.approx(28)

    assert "given no material: 255;" in heat("", problem=problem.replace("255", "25"), status=2)[1]
    tifffile.imwrite("sample.tif", np.zeros((5, 7, 3), np.uint8), photometric="rgb")
    assert "is a colour image" in heat("", problem=problem, status=2)[1]
    Path("sample.tif").write_text("no image")
    assert "cannot be read as a TIFF stack" in heat("", problem=problem, status=2)[1]


def test_a_graded_grid_goes_to_vtk_and_csv(heat):
    assert "name a .vtr file" in heat("-o u.vti", problem=PLATE, status=2)[1]
    heat("-o u.vtr -o u.npy -o u.csv", problem=PLATE)
    head, data = Path("u.vtr").read_bytes().split(b'<AppendedData encoding="raw">_')
    lists = ElementTree.fromstring(head + b"</VTKFile>").find("RectilinearGrid/Piece/Coordinates")
    x, y, _ = (np.array(entry.text.split(), float) for entry in lists)
    u = np.load("u.npy")
    values = np.frombuffer(data[8 : 8 + u.nbytes]).reshape(u.shape, order="F")
    assert (x[0], x[-1], y[-1]) == pytest.approx((-0.05, 0.05, 0.03))
    assert_array_equal(values, np.where(y[1:] < 0.0201, u, np.nan))
    assert_allclose(
        np.loadtxt("u.csv", delimiter=",", skiprows=1)[: len(y) - 1, 1], (y[1:] + y[:-1]) / 2
    )
    heat("--initial u.csv --steps 0 -o again.npy", problem=PLATE)
    assert_array_equal(np.load("again.npy"), u)


def test_a_map_has_isotherms_and_outlines_and_leaves_the_air_blank(tmp_path):
    pytest.importorskip("matplotlib")
    rest = loaded(PLATE, tmp_path).run()
    (axes,) = plot(rest, tmp_path / "plate.png", title="A plate").axes
    (image,) = axes.images
    assert image.get_array().mask.mean() == pytest.approx(1 / 3, abs=0.01)
    assert 25 < image.get_clim()[0] < image.get_clim()[1] < 26
    outline, _, isotherms = axes.collections
    assert_allclose(np.array(outline.get_segments())[..., 1], 20)
    assert len(isotherms.levels) > 4
    assert {"air", "top"} == {text.get_text() for text in axes.texts}
    assert (tmp_path / "plate.png").stat().st_size > 10_000
    for shape in [(5,), (5, 4), (5, 4, 3)]:
        assert plot(steady(np.zeros(shape), source=1.0), temperature="K").axes
    for wrong in ({"through": [0]}, {"probes": {"far": [0, 20]}}):
        with pytest.raises(ValueError, match=r"in the grid, between \[-0.05, 0\] and"):
            plot(rest, **wrong)
    with pytest.raises(TypeError, match="result of steady or evolve, not ndarray"):
        plot(rest.u)
    with pytest.raises(ValueError, match="has no history"):
        plot_probes(rest)


def test_probes_are_drawn_against_time(heat, tmp_path):
    pytest.importorskip("matplotlib")
    problem = PLATE.replace("steady = true", "time = 2")
    heat("--plot-probes top.svg --probes top.csv -o run.pvd --frames 5", problem=problem)
    assert "<svg" in Path("top.svg").read_text()
    assert Path("run_000000000.vtr").exists()
    run = load_problem("p.toml").run()
    (line,) = plot_probes(run).axes[0].lines
    times, readings = np.loadtxt("top.csv", delimiter=",", skiprows=1).T
    assert_allclose(np.interp(times, *line.get_data()), readings, atol=1e-4)
    assert (readings[0], readings[-1]) == pytest.approx((20, run.probes["top"]))


def test_a_fitted_grids_fixed_face_needs_one_temperature(heat):
    problem = PLATE.replace('all = "insulated"', 'all = "insulated", y_min = "fixed"')
    assert json.loads(heat("--json", problem=problem)[0])["surfaces"]["y_min"]["max"] == 20
    warmer = problem.replace("power = 50", "initial = 30")
    assert "give that face a temperature" in heat("", problem=warmer, status=2)[1]
    heat("-o u.npy", problem=problem)
    assert "give that face a temperature" in heat("--initial u.npy", problem=problem, status=2)[1]


def test_a_curve_turns_at_the_temperature_of_an_interface():
    pytest.importorskip("matplotlib")
    wall = {"dx": [[1, 2, 1, 1]], "conductivity": [9, 9, 1, 1], "boundary": (Fixed(7), Fixed(0))}
    (axes,) = plot(steady(np.zeros(4), **wall, device="host")).axes
    assert np.interp(3, *axes.lines[-1].get_data()) == pytest.approx(6)


PIPE = '[[box]]\nname = "pipe"\nfrom = [0, 0.01]\nto = [0.01, 0.025]\ncondition = "insulated"'

HOLE = "[[box]]\nfrom = [0, 0]\nto = [0.01, 0.01]\nconductivity = 0"
SPOT = '{ face = "y_min", from = 0, to = 0.01, condition = "insulated" }'


def patch(place):
    return f'patch = [{{ {place}, condition = "insulated" }}]\nrun ='


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "0]\nto = [0.05, 0.005]\npower",
            "0.02]\nto = [0, 0.03]\nsource",
            "source cannot heat",
        ),
        ("0.005]\npower", "0.03]\nconductivity", "'air' is wholly covered by later boxes"),
        ("run =", patch('face = "y_max", from = 0, to = 0.01'), "touches only a region"),
        ("0.005]\npower = 50", "0.025]\nconductivity = 0", "'top' is in a perfect insulator"),
        ("power = 50", f"power = 50\n{HOLE}", "'heater' takes in a perfect insulator"),
        ("0.005]", "0.0199999]", "y = 0.0199999 and 0.02 leave a sliver"),
        (
            "0]\nto = [0.05, 0.005]",
            "0.015]\nto = [0.05, 0.033]",
            "the grid runs only from 0 to 0.03",
        ),
        ("run =", f"patch = [{SPOT}, {SPOT}]\nrun =", "wholly covers what is left of the earlier"),
    ],
)
def test_what_can_have_no_effect_gets_a_warning(heat, old, new, message):
    assert old in PLATE
    assert message in heat("-o u.npy --steps 1", problem=PLATE.replace(old, new))[1]


@pytest.mark.parametrize(("old", "new"), [('"m"', '"mm"'), ("°C", "°F")])
def test_radiation_in_other_units_gets_a_warning(heat, old, new):
    problem = PLATE.replace('"convective"', '"radiative", emissivity = 1, offset = 273.15')
    assert "SI units" not in heat("-o u.npy --steps 1", problem=problem)[1]
    assert "SI units" in heat("-o u.npy --steps 1", problem=problem.replace(old, new))[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("at = [0, 0.02]", "at = [0, 0.025]", "'top' is in the region 'air', which is not solid"),
        ("at = [0, 0.02]", "at = [0.07, 0]", "between [-0.05, 0] and [0.05, 0.03]"),
        ("smallest = 0.001", "smallest = 0", "smallest must be one positive number"),
        ("smallest = 0.001", "smallest = 1", "no more than largest"),
        ("smallest = 0.001", "shape = [3, 3]", "not both"),
        ("smallest = 0.001", "growth = 1", "growth must be above 1"),
        (", largest = 0.004", "", "needs largest"),
        ("conductivity = 10", "conductivity = [1, 2, 3]", "one for each of the 2 axes"),
        ('name = "air"', "", "needs name"),
        ('name = "air"', 'name = "air"\npower = 1', "not both"),
        ('name = "heater"', 'name = "air"\ncondition = "insulated"', "not both"),
        ("power = 50", 'condition = "periodic"', "must be held at a temperature"),
        ("[-0.05, 0]\nto = [0.05, 0.005]", "[0, 0.025]\nto = [0.05, 0.03]", "cannot heat"),
        (
            '"convective", h = 100, ambient = 20',
            '"radiative", emissivity = 1, ambient = -5',
            "below absolute zero",
        ),
        ("run =", 'patch = [{ face = "top" }]\nrun =', "one of x_min, x_max, y_min, y_max"),
        ("run =", 'patch = [{ face = "x_min", from = 0, to = 0.01 }]\nrun =', "needs condition"),
        ("power = 50", f"power = 50\n{PIPE}", "'pipe' overlaps the region 'air'"),
        ('"convective", h = 100', '"radiative", emissivity = 1', "in °C; give offset = 273.15"),
        ("smallest = 0.001", "smallest = 1e-20", "at least 1e-12 of the size"),
        ("size = [0.1, 0.03]", "dx = 0.1", "not both"),
        ("[-0.05, 0]\nto = [0.05, 0.005]", "[0.05, 0]\nto = [0.051, 1]", "runs from -0.05 to 0.05"),
        ("run =", patch('face = "y_max", from = [0, 0], to = [0.01, 0]'), "y_max is at 0.03"),
        ("run =", patch('name = "x_min", face = "y_min", from = 0, to = 0.01'), "another face's"),
        ("run =", "label = [{ value = 1 }]\nrun =", "needs labels"),
    ],
)
def test_a_bad_part_is_refused(heat, old, new, message):
    assert old in PLATE
    output, errors = heat("", problem=PLATE.replace(old, new), status=2)
    assert message in errors
    assert (output, errors.count("\n")) == ("", 1)


@pytest.mark.parametrize("size", ["1e-7", "1e-300"])
def test_a_fitted_grid_too_large_for_memory(heat, size):
    problem = PLATE.replace("smallest = 0.001, largest = 0.004", f"largest = {size}")
    assert "cells needs" in heat("", problem=problem, status=3)[1]
