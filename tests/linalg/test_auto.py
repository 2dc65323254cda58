"""Where device="auto" computes."""

import dataclasses
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from linalg.support import assert_close, regular

import gausskit as gk
from gausskit.device import auto, selection
from gausskit.device.info import Limits
from gausskit.errors import DeviceMemoryError
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.lu import LU
from gausskit.linalg.run import cost
from gausskit.linalg.run.work import Work

DOUBLE = np.dtype(np.float64)

SMALL_CALLS = """
import sys, numpy as np, gausskit as gk
for _ in range(2000):
    assert gk.inv_ex(np.eye(3) + np.zeros((100, 1, 1))).device == "host"
assert gk.solve_ex(np.eye(300), np.ones(300)).device == "host"
assert not {"pyopencl", "cupy", "torch", "jax", "dask"} & set(sys.modules)
"""


def test_small_input_starts_no_driver():
    subprocess.run([sys.executable, "-c", SMALL_CALLS], check=True)


MEDIUM_CALLS = """
import numpy as np, gausskit as gk
rng = np.random.default_rng(0)
a, b = rng.normal(size=(15000, 5, 5)), rng.normal(size=(15000, 5, 1))
places = [gk.solve_ex(a, b).device for _ in range(150)]
assert places[0] == "host" and "host" not in places[-20:], places
"""


def test_a_loop_of_medium_calls_moves_to_a_device(place):
    if place != "opencl":
        pytest.skip("once is enough, where there is a device")
    subprocess.run([sys.executable, "-c", MEDIUM_CALLS], check=True)


def moves_to(monkeypatch, count, n, *, is_gpu, arch=0, cores=4, name="inv"):
    """Whether a running device of that kind, with its kernels built, would get the work."""
    info = dataclasses.replace(selection.host_info(), is_gpu=is_gpu, id="pretended")
    limits = Limits(compute_units=100, max_allocation=1, alignment=1, nvidia_arch=arch)
    device = mock.Mock(info=info, limits=limits, cached=lambda key, make: make())
    for finder in ("best_device", "running_device"):
        monkeypatch.setattr(selection, finder, lambda float64: device)
    monkeypatch.setattr(auto, "_BUILD_SECONDS", 0)
    monkeypatch.setattr(cost.os, "cpu_count", lambda: cores)
    shapes = [(count, n, n), (n,)][: 1 + (name == "solve")]
    work = Work(Operation(name, LU), *[(shape, DOUBLE) for shape in shapes])
    return cost.choose("auto", work, from_host=True).name == "pretended"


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
    assert moves_to(monkeypatch, count, n, is_gpu=is_gpu) == on_device


@pytest.mark.parametrize(("arch", "on_device"), [(90, True), (89, False)])
def test_many_cores_beat_only_a_card_with_slow_float64(monkeypatch, arch, on_device):
    for name in ("inv", "solve"):
        card = {"is_gpu": True, "arch": arch}
        assert moves_to(monkeypatch, 1, 4096, cores=16, name=name, **card) == on_device


def test_auto_retreats_from_a_full_device_but_a_name_does_not(device, monkeypatch):
    def full(*arguments):
        raise DeviceMemoryError("full")

    monkeypatch.setattr(auto, "choose", lambda *costs, **options: device)
    monkeypatch.setattr(device, "_allocate", full)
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
