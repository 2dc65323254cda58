import math
import warnings

import numpy as np
import pytest
from heat.reference import random_problem
from numpy.testing import assert_allclose
from steady.direct import direct_steady

from gausskit.heat import Convective, Flux, evolve, steady
from gausskit.heat.problem import blocks
from gausskit.heat.problem.fields import DeviceArray
from gausskit.heat.problem.statement import make_problem

COOLED = Convective(h=0.05, ambient=3.0)


def estimate(u, device="host", **problem):
    """The distance of `u` itself, from a step too short to change it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return evolve(u, dt=1e-30, tol=1, **problem, device=device).distance


def materials(kind, shape):
    k = np.ones(shape)
    if kind == "thin insulator":
        k[shape[0] // 3] = 1e-4
    elif kind == "layers":
        k[shape[0] // 2 :] = 30
    elif kind == "grains":
        k[np.random.default_rng(0).random(shape) < 0.1] = 1e4
    elif kind == "voids":
        k[5::9][..., 4::9] = 0
    return 2.0 if kind == "uniform" else k


@pytest.mark.parametrize("kind", ["uniform", "thin insulator", "layers", "grains", "voids"])
@pytest.mark.parametrize("shape", [(700,), (90, 70), (30, 22, 18)])
def test_the_estimate_is_within_a_factor_of_two(shape, kind):
    if kind == "voids" and len(shape) == 1:
        shape = (*shape, 9)
    boundary = [("fixed", COOLED), "periodic", (COOLED, Flux(0.01))][: len(shape)]
    k = materials(kind, shape)
    problem = {"conductivity": k, "source": 0.01 * (k > 0), "boundary": boundary, "dx": 0.5}
    u = evolve(np.zeros(shape), steps=60, **problem, device="host").u
    true = np.abs(steady(u, **problem, tol=1e-3, device="host").u - u).max()
    assert 0.5 < estimate(u, **problem) / true < 2


@pytest.mark.parametrize("source", [0, 1e-5])
def test_a_front_sharper_than_a_block_is_not_overrated(source):
    u = np.zeros((500, 400))
    u[0] = 1
    true = np.abs(steady(u, source=source, tol=1e-2, device="host").u - u).max()
    assert 0.9 < estimate(u, source=source) / true < 1.3


@pytest.mark.parametrize(
    "boundary", ["fixed", "periodic", "insulated", (COOLED, Flux(1)), ("insulated", "fixed")]
)
@pytest.mark.parametrize("cells", [1, 2, 3, 200])
def test_a_rod_is_measured_exactly(boundary, cells):
    u, problem = random_problem(cells, (cells,), np.float64, boundary, ["capacity"])
    problem["conductivity"] = np.random.default_rng(0).uniform(0.1, 9, cells)
    true = np.abs(steady(u, **problem, device="host").u - u).max()
    assert estimate(u, **problem) == pytest.approx(true, abs=1e-7)


def test_an_insulated_grid_is_measured_from_its_mean():
    u = np.cos(np.linspace(0, np.pi, 500))
    capacity = np.repeat([1.0, 9.0], 250)
    true = np.abs(u - np.average(u, weights=capacity)).max()
    assert estimate(u, capacity=capacity, boundary="insulated") == pytest.approx(true, rel=0.02)
    assert estimate(u, source=1e-9, boundary="insulated") == math.inf
    assert estimate(u, boundary=(Flux(1e-3), Flux(-1e-3))) < 1


def test_a_steady_field_is_at_no_distance():
    u, problem = random_problem(0, (50, 60), np.float64, ["fixed", COOLED], ["source"])
    assert estimate(direct_steady(u, **problem), **problem) < 1e-9
    assert estimate(np.ones(2)) == 0


@pytest.mark.parametrize("per_cell", [(), ("conductivity", "capacity", "source")])
@pytest.mark.parametrize("shape", [(70_000,), (270, 295), (41, 50, 39)])
def test_devices_sum_the_blocks_as_the_host_does(device, shape, per_cell):
    boundary = [("fixed", COOLED), "periodic", (Flux(1), "fixed")][: len(shape)]
    u, arguments = random_problem(1, shape, np.float64, boundary, per_cell, source=0.3)
    found, expected = (sums(u, arguments, where) for where in (device, None))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-11, atol=1e-11)


def sums(u, arguments, device):
    """Every sum matters to some estimate, and a public call shows only the largest."""
    problem, history = make_problem(u.shape, u.dtype, **arguments), blocks.History(u[::-1], 0.01, 9)
    if device:
        with device.session():
            u = DeviceArray(device, device.to_device(u))
    return blocks.sum_blocks(problem, u, blocks.block_edges(problem), history)


def test_the_block_kernel_keeps_in_bounds(oclgrind, monkeypatch):
    monkeypatch.setattr(blocks, "_SUMMED_ON_DEVICE_FROM", 0)
    monkeypatch.setattr(blocks, "_MOST_BLOCKS", (8, 8, 8))
    u, arguments = random_problem(
        2, (5, 4, 6), np.float32, ["periodic", COOLED, "fixed"], ["conductivity"]
    )
    assert_allclose(sums(u, arguments, oclgrind).inflow, sums(u, arguments, None).inflow, atol=1e-4)


def test_a_large_field_is_summed_on_its_device(device):
    arch = 7 * np.sin(np.linspace(0, np.pi, 300, dtype=np.float32))
    with pytest.warns(RuntimeWarning, match="from its steady state"):
        run = evolve(np.outer(arch, arch), tol=1.0, device=device)
    assert run.distance == pytest.approx(49, rel=0.03)
