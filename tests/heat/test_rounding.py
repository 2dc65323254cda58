"""`evolve` warns when rounding has spoilt a region's change, and only then."""

import warnings

import numpy as np
import pytest

from gausskit.heat import Convective, evolve

pytestmark = pytest.mark.slow_if_portable

STEEL = {"dx": 1e-3, "conductivity": 45.0, "capacity": 3.8e6, "boundary": "insulated"}


def errors_and_warning(u, device, **problem):
    """Of float32 against float64, and what the former said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        single = evolve(u.astype(np.float32), **problem, device=device)
        said = [str(warning.message) for warning in caught]
        problem |= {"dt": single.dt}
        double = evolve(u.astype(np.float32).astype(float), **problem, device=device)
        assert len(caught) == len(said), "float64 has digits to spare"
    return np.abs(single.u - double.u), " ".join(said)


@pytest.mark.parametrize("roughness", [0, 0.01])
def test_a_steady_rise_that_drifts(any_device, roughness):
    u = 300 + roughness * (-1.0) ** np.arange(10)
    errors, said = errors_and_warning(u, any_device, **STEEL, source=8e3, time=600)
    assert errors.max() == pytest.approx(1.446 - 1.263, abs=0.02)
    assert "float32 ran out of precision" in said
    assert "about 0.18 off" in said


@pytest.mark.parametrize("wall", [0, 1e-7, None], ids=["sealed", "lagged", "far away"])
def test_a_slow_region_beside_a_busy_one(any_device, wall):
    u, source = np.full(21 if wall is not None else 3000, 300.0), 8e3
    source = np.where(np.arange(len(u)) < 10, 3e6, source)
    k = 45.0 if wall is None else np.where(np.arange(21) == 10, wall, 45)
    problem = STEEL | {"conductivity": k, "source": source, "steps": 4000}
    errors, said = errors_and_warning(u, any_device, **problem)
    assert errors[-1] > 0.04
    assert "float32 ran out of precision" in said


def test_a_stalled_region_beside_a_busy_one(any_device):
    u = np.append(300 + 0.01 * np.sin(np.linspace(0, np.pi, 100)), np.linspace(300, 400, 400))
    k = np.where(np.arange(500) == 100, 0, 1.0)
    errors, said = errors_and_warning(u, any_device, conductivity=k, steps=4000)
    assert errors[:100].max() > 0.003
    assert "float32 ran out of precision" in said


def test_a_large_grid_is_judged_on_its_device(device):
    u = np.full((260, 260), 300, np.float32)
    with pytest.warns(RuntimeWarning, match="float32 ran out of precision"):
        evolve(u, steps=200, dt=0.2, source=4e-4, device=device)


@pytest.mark.parametrize(
    ("u", "problem"),
    [
        (np.full(10, 20.0), {"source": np.zeros(10), "steps": 10}),
        (np.full(10, 20.0), {"source": np.zeros(10), "steps": 3000}),
        (np.linspace(280, 300, 50), {"steps": 3000}),
        (np.append(400, np.full(1500, 300.0)), {"steps": 5000}),
        (np.full(10, 300.0), STEEL | {"source": 8e6, "steps": 3000}),
        (np.full(10, 400.0), {"boundary": Convective(h=1e-3, ambient=300), "steps": 12000}),
    ],
    ids=["at rest", "long at rest", "steady", "a front", "a quick rise", "slow cooling"],
)
def test_a_sound_run_is_silent(any_device, u, problem):
    errors, said = errors_and_warning(u, any_device, **problem)
    assert errors.max() < 0.1
    assert said == ""
