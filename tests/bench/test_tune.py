"""`gausskit tune`. Where speed decides, a model stands in for the clock."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gausskit.bench import contestants, tuner
from gausskit.cli import main
from gausskit.device import selection, tuning
from gausskit.errors import DeviceError

FLOAT32 = np.dtype(np.float32)
ROWS = ("heat/70001/{}",)
SMALL = tuner.Search("heat-1d", "heat", "rod", ROWS, ROWS, ("heat/70003/{}",), steps=40)


@pytest.fixture
def best(monkeypatch, tmp_path):
    """The best device, with sizes that no other test will see."""
    device = selection.best_device()
    if device is None:
        pytest.skip("needs a device")
    monkeypatch.setenv("GAUSSKIT_TUNING_DIR", str(tmp_path))
    fresh = tuning.Tuning(device.info, device.limits.families)
    fresh.revision = device.tuning.revision + 1000
    monkeypatch.setattr(device, "tuning", fresh)
    monkeypatch.setattr(tuner, "SEARCHES", (SMALL,))
    monkeypatch.setattr(tuner, "_BUDGET", 0)
    return device


@pytest.fixture
def model(best, monkeypatch):
    """Offers rod depths of 1 to 5 and answers for each; any other depth takes 10 s."""
    answers = {}
    monkeypatch.setattr(best.tuning, "candidates", lambda topic: {"rod_depth": [1, 2, 3, 4, 5]})

    def measure(self, routine, problem, budget):
        answer = answers.get(best.tuning("heat", FLOAT32)["rod_depth"], (10, 0))
        return answer(problem.row) if callable(answer) else answer

    monkeypatch.setattr(contestants.Gausskit, "measure", measure)
    return answers


def test_every_size_on_offer_belongs_to_a_search():
    for path in Path(tuning.__file__).with_name("tables").glob("*.toml"):
        offered = tuning.table(path.stem).get("search", {})
        prefixes = tuple(search.prefix for search in tuner.SEARCHES if search.topic == path.stem)
        for key in {*offered, *offered.get("cpu", {})} - {"cpu"}:
            assert key.startswith(prefixes), (path.name, key)


def test_keeps_the_fastest_that_is_right(best, model):
    def refuse(row):
        raise DeviceError("out of registers")

    model[1] = (1, 7.0)
    model[2] = refuse
    model[3] = lambda row: (2, np.nan if row.shape == (70003,) else 0)
    model[4] = (5, 0.5)
    model[5] = (8, 0.5)
    (finding,) = tuner.tune(best, "float32", [SMALL], 60)
    assert (finding.sizes, finding.speedup) == ({"rod_depth": 4}, pytest.approx(2))
    assert (finding.tried, finding.rejected, finding.untried) == (5, 3, 0)
    assert json.loads(best.tuning.path.read_text())["sizes"] == {"heat": {"float32": finding.sizes}}
    assert best.tuning("heat", FLOAT32)["rod_depth"] == 4


def test_one_lucky_timing_is_not_enough(best, model):
    timings = iter([(1, 0), (10, 0)])
    model[3] = lambda row: next(timings)
    model[4] = (9.9, 0)
    assert next(tuner.tune(best, "float32", [SMALL], 60)).sizes == {}


def test_saved_sizes_that_have_gone_bad_are_dropped(best, model):
    best.tuning.save({"heat": {"float32": {"rod_depth": 1}}})
    model[1] = (1, 7.0)
    assert next(tuner.tune(best, "float32", [SMALL], 60)).sizes == {}
    assert best.tuning("heat", FLOAT32)["rod_depth"] != 1


def test_built_in_sizes_that_fail_are_explained(best, model):
    def refuse(row):
        raise DeviceError("out of registers")

    model[best.tuning("heat", FLOAT32)["rod_depth"]] = refuse
    with pytest.raises(DeviceError, match=r"built-in sizes for heat-1d fail.*out of registers"):
        next(tuner.tune(best, "float32", [SMALL], 60))


def test_starts_nothing_when_its_time_is_up(best, model, monkeypatch):
    monkeypatch.setattr(tuner, "make_problem", None)
    (finding,) = tuner.tune(best, "float32", [SMALL], 1e-9)
    assert (finding.tried, finding.untried) == (0, 5)


def test_the_command_replaces_a_damaged_file_and_resets(best, capsys, monkeypatch):
    monkeypatch.setattr(tuner, "SEARCHES", (replace(SMALL, prefix="rod_depth"),))
    best.tuning.path.write_text('{"version": 1, "siz')
    assert main(["tune", "--json"]) == 0
    out, err = capsys.readouterr()
    (part,) = json.loads(out)["parts"]
    assert "warning: ignoring the tuning file" in err
    assert part["tried"] == len(best.tuning.candidates("heat")["rod_depth"]) - 1
    assert part["rejected"] == 0
    assert json.loads(best.tuning.path.read_text())["sizes"]["heat"]["float32"] == part["sizes"]
    assert main(["tune", "heat-1d", "--reset"]) == 2
    assert best.tuning.path.exists()
    assert main(["tune", "--reset"]) == 0
    assert not best.tuning.path.exists()
    assert main(["tune", "everything"]) == 2
