"""Runs that are killed outright end exactly as an unbroken run does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gausskit as gk

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")


# Starting a driver is slow, so on a device one run takes ten kills before it may finish.
@pytest.mark.parametrize(
    ("backend", "kills_per_run"),
    [
        ("host", 1),
        pytest.param("opencl", 10, marks=pytest.mark.slow),
        pytest.param("opencl", 1, marks=pytest.mark.slow),
        pytest.param("cuda", 10, marks=[pytest.mark.gpu, pytest.mark.slow]),
    ],
)
def test_fifty_kills(backend, kills_per_run, tmp_path):
    if backend not in {device.backend for device in gk.devices()}:
        pytest.skip(f"needs {backend}")
    script = [sys.executable, Path(__file__).with_name("kills.py")]
    printed = subprocess.check_output(
        [*script, backend, "50", str(kills_per_run), tmp_path],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        timeout=500,
    )
    print(tally := json.loads(printed))
    assert tally["kills"] == 50
    assert tally["during_writes"] > 0
    assert tally["resumed"] >= 10
    assert tally["identical"] >= 50 // kills_per_run
    assert tally["different"] == 0
