"""Where device="auto" computes."""

import dataclasses
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from linalg.support import assert_close, regular

import gausskit as gk
from gausskit.device import selection
from gausskit.errors import DeviceMemoryError
from gausskit.linalg import on_device
from gausskit.linalg.run import cost as placement

DOUBLE = np.dtype(np.float64)

SMALL_CALLS = """
import sys, numpy as np, gausskit as gk
for _ in range(200):
    assert gk.inv_ex(np.eye(3) + np.zeros((100, 1, 1))).device == "host"
assert gk.solve_ex(np.eye(300), np.ones(300)).device == "host"
assert not {"pyopencl", "cupy", "torch", "jax", "dask"} & set(sys.modules)
"""


def test_small_input_starts_no_driver():
    subprocess.run([sys.executable, "-c", SMALL_CALLS], check=True)


def pretend(monkeypatch, *, is_gpu, started, arch=0):
    info = dataclasses.replace(selection.host_info(), is_gpu=is_gpu)
    limits = SimpleNamespace(compute_units=100, nvidia_arch=arch)
    device = SimpleNamespace(info=info, limits=limits)
    monkeypatch.setattr(selection, "best_device", lambda float64: device)
    monkeypatch.setattr(selection, "driver_started", lambda: started)
    monkeypatch.setattr(placement, "_host_seconds_spent", 0.0)
    monkeypatch.setattr(placement.os, "cpu_count", lambda: 4)
    return device


@pytest.mark.parametrize(
    ("is_gpu", "count", "n", "on_device"),
    [
        (True, 1, 100, False),
        (True, 100, 4, False),
        (True, 1, 4096, True),
        (True, 10**6, 4, True),
        (False, 1, 2048, False),
        (False, 10**6, 4, True),
    ],
)
def test_choice_by_size(monkeypatch, is_gpu, count, n, on_device):
    device = pretend(monkeypatch, is_gpu=is_gpu, started=True)
    assert (placement.choose_automatically(DOUBLE, count, n, 0) is device) == on_device


@pytest.mark.parametrize(("arch", "on_device"), [(90, True), (89, False)])
def test_many_cores_beat_only_a_card_with_slow_float64(monkeypatch, arch, on_device):
    device = pretend(monkeypatch, is_gpu=True, started=True, arch=arch)
    monkeypatch.setattr(placement.os, "cpu_count", lambda: 16)
    for k in (0, 1):
        assert (placement.choose_automatically(DOUBLE, 1, 4096, k) is device) == on_device


def test_only_noticeable_calls_add_up_to_starting_a_driver(monkeypatch):
    device = pretend(monkeypatch, is_gpu=True, started=False)
    assert not any(placement.choose_automatically(DOUBLE, 30_000, 4, 0) for _ in range(1000))
    choices = [placement.choose_automatically(DOUBLE, 10**6, 4, 0) for _ in range(10)]
    assert (choices[0], choices[-1]) == (None, device)


def test_auto_retreats_from_a_full_device_but_a_name_does_not(device, monkeypatch):
    def full(*arguments):
        raise DeviceMemoryError("full")

    monkeypatch.setattr(placement, "choose_automatically", lambda *size: device)
    monkeypatch.setattr(on_device, "invert", full)
    a = regular((4, 4))
    result = gk.inv_ex(a)
    assert result.device == "host"
    assert_close(result.value, np.linalg.inv(a))
    with pytest.raises(gk.DeviceError, match="full"):
        gk.inv(a, device=device)


def test_the_environment_names_the_default(place, monkeypatch):
    monkeypatch.setenv("GAUSSKIT_DEVICE", place)
    assert gk.inv_ex(np.eye(2)).device.startswith(place)
    assert gk.inv_ex(np.eye(2), device="auto").device == "host"
