"""Problem files, fields and probes as people save and name them."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

import gausskit as gk

PROBLEM = """\
version = 1
title = "Größe in °C"
[grid]
shape = 5
[material]
initial = 20.5
[run]
steps = 2
"""
FIELD = "heat --steps 0 --device host -o u.npy --initial given.csv"


@pytest.mark.parametrize(
    ("text", "option", "field"),
    [
        ("0\n20.5\n21.0\n22.5\n", "--header", [20.5, 21, 22.5]),
        ("0\n20.5\n21.0\n22.5\n", "--no-header", [0, 20.5, 21, 22.5]),
        ("1,5\n2,25\n3,5\n", "--delimiter space", [1.5, 2.25, 3.5]),
        ("1,5\n2,25\n3,5\n", "--delimiter ,", [[1, 5], [2, 25], [3, 5]]),
    ],
)
def test_a_doubtful_field_names_the_option_that_settles_it(run, text, option, field):
    assert option in run(FIELD, 2, text).err.replace("'", "")
    run(f"{FIELD} {option}")
    assert np.load("u.npy").tolist() == field


@pytest.mark.parametrize(
    ("text", "shape", "field"),
    [
        ("0\n20.5\n21.0\n22.5\n", "3", [20.5, 21, 22.5]),
        ("0\n20.5\n21.0\n22.5\n", "4", [0, 20.5, 21, 22.5]),
        ("1,5\n2,25\n3,5\n", "3,2", [[1, 5], [2, 25], [3, 5]]),
    ],
)
def test_the_shape_of_the_grid_settles_it_too(run, text, shape, field):
    run(f"{FIELD} --shape {shape}", text=text)
    assert np.load("u.npy").tolist() == field


@pytest.mark.parametrize(
    "text",
    [
        "X,Y,Temperature\n0.5,0.5,20.5\n0.5,1.5,21\n1.5,0.5,-3\n1.5,1.5,7\n",
        "Run 3\n\ntemperature (°C);y (m);x (m)\n20,5;0,5;0,5\n21;1,5;0,5\n-3;0,5;1,5\n7;1,5;1,5\n",
        "x,y,flux,temperature\n1.5,1.5,9,7\n0.5,0.5,9,20.5\n0.5,1.5,9,21\n1.5,0.5,9,-3\n",
        "Temperature with x down\n20.5,21\n-3,7\n",
    ],
)
def test_a_table_of_cells_is_known_by_its_columns(run, text):
    run(FIELD, text=text)
    assert np.load("u.npy").tolist() == [[20.5, 21], [-3, 7]]


def test_serial_numbers_under_date_are_labels_only_on_request(tmp_path):
    path = tmp_path / "weather.csv"
    path.write_text("Date,outdoors,wind\n45306,-2.5,3\n45306.5,1.5,4\n")
    assert gk.load(path).tolist() == [[45306, -2.5, 3], [45306.5, 1.5, 4]]
    values, rows, columns = gk.load_table(path, label_columns=1)
    assert values.tolist() == [[-2.5, 3], [1.5, 4]]
    assert (rows, columns) == (("45306", "45306.5"), ("outdoors", "wind"))
    assert gk.load(path, label_columns=0).shape == (2, 3)


def test_a_zero_over_whole_numbers_is_a_value_with_a_warning(run):
    assert re.search("warning: line 1.*--header", run(FIELD, text="0\n20\n21\n").err)
    assert np.load("u.npy").tolist() == [0, 20, 21]


def test_a_table_of_cells_that_a_spreadsheet_saved_again(run):
    run(FIELD, text='\ufeff"x";"temperature"\r\n0;20,5\r\n1;21\r\n2;22,5\r\n')
    assert np.load("u.npy").tolist() == [20.5, 21, 22.5]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_problem_file_in_any_encoding(run, encoding, line_end):
    Path("p.toml").write_text(PROBLEM, encoding, newline=line_end)
    run("heat p.toml --device host -o u.npy")
    assert np.load("u.npy").tolist() == [20.5] * 5


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a = " + "[" * 1000 + "]" * 1000, "32 levels"),
        ("a = " + "{b = " * 1000 + "1" + "}" * 1000, "32 levels"),
        ("a = " + "[" * 40 + "]" * 40, "32 levels"),
        (".".join("a" * 12_000) + " = 1", "32 levels"),
        ("[" + " . ".join(['"a"'] * 12_000) + "]", "32 levels"),
        ("#" * (16 << 20), "16 MiB"),
    ],
    ids=["arrays", "tables", "shallower", "key", "header", "size"],
)
def test_a_problem_file_past_a_limit_is_refused_in_one_line(run, text, limit):
    Path("p.toml").write_text(f"version = 1\n{text}\n")
    assert re.fullmatch(f"error: p.toml [^\n]*limit of {limit}[^\n]*\n", run("heat p.toml", 2).err)


def test_the_names_of_probes_stay_text(run):
    probes = "".join(f'[[probe]]\nname = "{name}"\nat = 1\n' for name in ("=1+1", r"\u001b[2J"))
    Path("p.toml").write_text(PROBLEM + probes, "utf-8")
    printed = run("heat p.toml --device host -o u.npy --probes probes.csv")
    assert next(csv.reader(Path("probes.csv").read_text().splitlines()))[1] == "'=1+1"
    assert gk.load_table("probes.csv").columns[:2] == ("time", "=1+1")
    assert r"probe \x1b[2J" in printed.err
    assert "\x1b" not in printed.err


def test_resuming_on_another_device_is_pointed_out(run, each_runtime):
    np.save("rod.npy", np.arange(8.0, dtype=np.float32))
    line = "heat --initial rod.npy --steps 3 -o u.npy --checkpoint c --device"
    run(f"{line} host")
    assert "another device" not in run(f"{line} host").err
    other = each_runtime.info.id
    assert f"on host and resumes on another device, {other}" in run(f"{line} {other}").err
