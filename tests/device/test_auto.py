"""The rule for ``device="auto"``. It remembers earlier calls, so each story has a new process."""

import subprocess
import sys

import pytest

import gausskit as gk
from gausskit.device import selection

pytestmark = pytest.mark.skipif(
    not any(map(selection.is_real, gk.devices())), reason="needs a device"
)

PREFACE = """
import math, os, sys, numpy as np, gausskit as gk
from gausskit.device import auto

def loop(calls, on_host, on_device, kernels=None):
    chosen = [
        auto.choose(on_host, lambda device: on_device, float64=False, kernels=kernels)
        for _ in range(calls)
    ]
    return [device is not None for device in chosen]

def drivers():
    return {"pyopencl", "cupy"} & set(sys.modules)
"""


def tell(story):
    subprocess.run([sys.executable, "-c", PREFACE + story], check=True)


def test_medium_calls_add_up_to_a_driver_and_tiny_ones_never_do():
    tell("""
assert not any(loop(100_000, 5e-4, 0)) and not any(loop(20, 0.01, 0.002)) and not drivers()
moved = loop(100, 0.01, 0.002)
assert moved[-1] and moved == sorted(moved)
assert not any(loop(1000, 5e-4, 0) + loop(1000, 0.01, 0.02) + loop(10, 9, math.inf))
# Other kernels have to earn their building, which one long call does.
assert loop(30, 0.01, 0.002, "other")[::29] == [False, True] and loop(1, 1, 0.1, "long") == [True]
if hasattr(os, "fork"):
    if not os.fork():
        os._exit(any(loop(100, 0.01, 0.002)))
    assert os.wait()[1] == 0
""")


def test_a_running_device_is_used_sooner():
    name = next(filter(selection.is_real, gk.devices())).id
    tell(f"""
gk.inv(np.eye(2), device="{name}")
assert loop(6, 0.03, 0.002)[::5] == [False, True]
""")


def test_a_day_of_hourly_heat_runs_moves_to_a_running_device():
    name = next(filter(selection.is_real, gk.devices())).id
    tell(f"""
gk.inv(np.eye(2), device="{name}")
u = np.ones((64, 64), "f")
assert [gk.heat.evolve(u, steps=600).device for hour in range(24)][12:] == ["{name}"] * 12
""")
