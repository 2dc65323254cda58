"""The scripts under examples/, run as a user would."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Returns a script's first line, and the figures on its other lines by name."""

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        first, *lines = capsys.readouterr().out.splitlines()
        return first, {key: float(value) for key, value in (line.split(": ") for line in lines)}

    return run_script


def test_gaussian_process(run, place):
    first, figures = run("gaussian_process.py", "300", place)
    assert f"300 points on {place}" in first
    assert figures["length scale"] == 0.2
    assert figures["rms error"] < 0.03
    assert 0.5 < figures["rms error"] / figures["predicted error"] < 2


def test_voxels(run, place):
    first, figures = run("voxels.py", "3000", place)
    assert f"3,000 voxels on {place}" in first
    assert figures["rank lost"] == figures["blank"] == 3
    assert figures["median error of the mean diffusivity, %"] < 3


def test_a_million_kalman_updates(run):
    first, figures = run("kalman.py")
    assert "1,000,000 tracks" in first
    assert figures["skipped"] == 10
    assert figures["rms position error after"] < 0.35 * figures["rms position error before"]
    assert figures["mean normalised squared error"] == pytest.approx(4, abs=0.02)
