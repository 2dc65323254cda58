"""Bad input to `evolve` is refused with its cause."""

import re

import numpy as np
import pytest

import gausskit as gk
from gausskit.heat import Convective, Flux, evolve

U = np.zeros((4, 5))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dt": 0.2500001}, ValueError, "unstable"),
        ({"dt": 0}, ValueError, "dt must be positive"),
        ({"dt": np.nan}, ValueError, "dt must be finite"),
        ({"steps": None}, ValueError, "give steps, time or tol"),
        ({"time": 1}, ValueError, "not both"),
        ({"steps": None, "time": -1}, ValueError, "time must not be negative"),
        ({"steps": None, "time": 1e30}, ValueError, "would take 4.44e\\+30 steps"),
        ({"steps": -1}, ValueError, "at least 0"),
        ({"steps": 2.5}, TypeError, "integer"),
        ({"tol": 0}, ValueError, "tol must be positive"),
        ({"every": 2}, ValueError, "callback"),
        ({"callback": 2}, TypeError, "function"),
        ({"dx": (1, 1, 1)}, ValueError, "3 entries but the grid has 2"),
        ({"dx": (1, -1)}, ValueError, "dx must be positive"),
        ({"dx": 1e-200}, ValueError, "change units"),
        ({"dx": (1, 1e-200)}, ValueError, "change units"),
        ({"conductivity": -1}, ValueError, "must not be negative"),
        ({"conductivity": U - np.eye(4, 5)}, ValueError, "must not be negative"),
        ({"conductivity": np.ones(5)}, ValueError, "shape \\(5,\\) but u has shape \\(4, 5\\)"),
        ({"conductivity": "copper"}, TypeError, "real numbers"),
        ({"capacity": np.eye(4, 5)}, ValueError, "must be positive"),
        ({"source": U + np.nan}, ValueError, "source must be finite"),
        ({"source": np.inf}, ValueError, "source must be finite"),
        ({"u": U.astype(np.float32), "source": 1e60}, ValueError, "finite in float32"),
        ({"steps": 100, "source": 1.7e308, "boundary": "periodic"}, ValueError, "overflowed"),
        ({"u": U + 1j}, TypeError, "real numbers"),
        ({"u": 1.0}, ValueError, "1, 2 or 3 dimensions"),
        ({"u": np.zeros((2,) * 4)}, ValueError, "1, 2 or 3 dimensions"),
        ({"u": np.zeros((3, 0))}, ValueError, "at least one cell"),
        ({"boundary": [("periodic", "fixed"), "fixed"]}, ValueError, "axis 0 has a lone periodic"),
        ({"boundary": "insulted"}, ValueError, "did you mean 'insulated'"),
        ({"boundary": "convective"}, ValueError, "did you mean Convective\\(h="),
        ({"boundary": ["fixed"] * 4}, ValueError, "4 entries but the grid has 2"),
        ({"boundary": [["fixed"] * 3, "fixed"]}, ValueError, "3 conditions for axis 0"),
        ({"boundary": 300.0}, TypeError, "cannot be a float"),
        ({"checkpoint": "run.ckpt"}, TypeError, "gausskit.Checkpoint"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        evolve(**{"u": U, "steps": 1, "device": "host", **arguments})


def test_an_unstable_step_is_refused_with_the_limit(any_device):
    with pytest.raises(ValueError, match=r"dt = 3\.0 is unstable.* is 0\.25\."):
        evolve(U, steps=1, dt=3, device=any_device)


def test_a_uniform_material_has_the_limit_of_its_worst_cell():
    rng = np.random.default_rng(0)
    faces = ["fixed", "insulated", Flux(1), Convective(h=30, ambient=0)]
    for _ in range(200):
        u = np.zeros(rng.integers(1, 5, rng.integers(1, 4)))
        boundary = [
            "periodic" if rng.random() < 0.2 else [faces[i] for i in rng.integers(0, 4, 2)]
            for _ in u.shape
        ]
        grid = {"dx": rng.uniform(0.5, 2, u.ndim), "boundary": boundary, "capacity": 0.7}
        uniform, per_cell = (
            evolve(u, steps=0, conductivity=k, **grid, device="host").dt for k in (1.3, u + 1.3)
        )
        assert uniform == pytest.approx(per_cell, rel=1e-14)


def test_conditions_check_their_numbers():
    with pytest.raises(ValueError, match="must not be negative"):
        Convective(h=-1, ambient=0)
    with pytest.raises(ValueError, match="finite"):
        Flux(np.inf)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_field_that_is_not_finite(value, any_device):
    u = np.zeros(3000)
    u[-1] = value
    with pytest.raises(ValueError, match="u must be finite"):
        evolve(u, steps=1, device=any_device)


def test_the_limit_is_the_worst_cells_and_is_itself_allowed(any_device):
    # The fixed end's own material would give a lower limit, but that cell never changes.
    k = np.array([100.0, 1, 1, 1, 3, 3, 3, 1, 1, 1])
    with pytest.raises(ValueError, match=r"is 0\.166666\.") as caught:
        evolve(np.zeros(10), steps=1, dt=0.17, conductivity=k, device=any_device)
    named = float(re.search(r"is (0\.\d+)", str(caught.value))[1])
    for dt in (named, 1 / 6):
        assert evolve(np.zeros(10), steps=1, dt=dt, conductivity=k, device=any_device).dt == dt


def test_a_grid_too_large_for_memory(any_device):
    huge = np.broadcast_to(np.float32(0), (20000,) * 3)
    with pytest.raises(gk.DeviceError, match=r"58\.2 TiB"):
        evolve(huge, steps=1, device=any_device)


def test_float64_is_never_narrowed(no_float64_device):
    assert evolve(np.ones(6, np.float32), steps=1, device=no_float64_device).u.dtype == np.float32
    with pytest.raises(gk.DeviceError, match="no float64"):
        evolve(np.ones(6), steps=1, device=no_float64_device)
