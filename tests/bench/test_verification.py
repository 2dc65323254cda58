"""The benchmark's data and checks: right results pass, and slightly wrong ones do not."""

from dataclasses import replace

import numpy as np
import pytest

import gausskit as gk
from gausskit.bench import KERNELS, problems, rows


def error_of(problem, result, steps=1):
    with problem.device.session():
        return problem.error(problem.device.to_device(result), steps)


def make(device, name, **changes):
    row = replace(rows.parse(name, gpu=False), **changes)
    with device.session():
        problem = problems.make_problem(device, row, seed=5)
        return problem, [device.to_host(array) for array in problem.inputs]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("operation", ["inv", "solve"])
@pytest.mark.parametrize("shape", [(1, 150, 150), (1001, 6, 6)])
def test_matrices(device, operation, dtype, shape):
    problem, inputs = make(device, f"{operation}/{shape[1]}/{dtype}", shape=shape)
    right = getattr(np.linalg, operation)(*inputs)
    assert 0 < error_of(problem, right) < 0.5
    slip = np.sqrt(np.finfo(dtype).eps) * (1000 if shape[0] == 1 else 10) * abs(right[-1]).max()
    for wrong_value in (right.flat[-1] + slip, np.nan, np.inf):
        wrong = right.copy()
        wrong.flat[-1] = wrong_value
        assert not error_of(problem, wrong) <= 1
    assert not error_of(problem, np.zeros_like(right)) <= 1


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("task", ["cholesky", "pos-solve", "pos-inv", "tri-solve"])
@pytest.mark.parametrize("shape", [(1, 150, 150), (1001, 6, 6)])
def test_structured_matrices(device, task, dtype, shape):
    problem, (a, *b) = make(device, f"{task}/{shape[1]}/{dtype}", shape=shape)
    assert np.array_equal(a, np.tril(a) if task == "tri-solve" else a.conj().mT)
    assert a.imag.any() == (dtype == "complex128")
    assert np.linalg.eigvalsh(a).min() > 0
    right = getattr(np.linalg, problem.row.operation)(a, *b)
    assert 0 < error_of(problem, right) < 0.5
    slip = 100 * np.sqrt(np.finfo(dtype).eps) * abs(right).max()
    for corner in ((..., -1, 0), (..., 0, -1)):
        for change in (slip, np.nan):
            wrong = right.copy()
            wrong.reshape(shape[0], shape[1], -1)[-1][corner] += change
            assert not error_of(problem, wrong) <= 1


@pytest.mark.parametrize("variant", ["sides", "transposed"])
def test_other_operands(device, variant):
    problem, (a, b) = make(device, f"batch-solve/6/float32/{variant}", shape=(101, 6, 6))
    right = np.linalg.solve(a.mT if variant == "transposed" else a, b)
    assert right.shape[-1] == (6 if variant == "sides" else 1)
    assert 0 < error_of(problem, right) < 0.5
    right[-1, -1, -1] += 0.01 * abs(right[-1]).max()
    assert error_of(problem, right) > 1


@pytest.mark.parametrize("shape", [(1, 5000, 20), (101, 16, 4)])
def test_fits(device, shape):
    problem, (a, b) = make(device, "lstsq/16x4/float32", shape=shape)
    right = np.linalg.pinv(a) @ b
    assert 0 < error_of(problem, right) < 0.5
    for change in (1e-4, np.nan):
        wrong = right.copy()
        wrong.flat[-1] += change
        assert not error_of(problem, wrong) <= 1


@pytest.mark.parametrize("shape", [(1, 150, 150), (30_000, 6, 6)])
def test_determinants(device, shape):
    problem, (a,) = make(device, "slogdet/6/float32", shape=shape)
    right = np.atleast_1d(np.linalg.slogdet(a)[1])
    assert 0 < error_of(problem, right) < 0.5
    for change in (0.1, np.nan, -np.inf):
        wrong = right.copy()
        wrong[-1] += change
        assert not error_of(problem, wrong) <= 1


def test_a_square_root_that_is_no_triangle_does_not_pass(device):
    problem, (a,) = make(device, "cholesky/20/float32")
    assert error_of(problem, np.linalg.cholesky(a)[:, ::-1].copy()) > 1


def test_the_data_is_uniform_and_independent(device):
    _, (a, b) = make(device, "solve/8/float32", shape=(2000, 8, 8))
    assert -1 <= a.min() < a.max() <= 1
    assert (a.mean(), a.var()) == pytest.approx((0, 1 / 3), abs=0.01)
    for other in (a.ravel()[1:], b.ravel()):
        assert abs(np.corrcoef(a.ravel()[: other.size], other)[0, 1]) < 0.03


@pytest.mark.parametrize("name", ["heat/5000/float32", "heat/9x11x13/float64/materials"])
def test_heat(device, name):
    problem, (u, *materials) = make(device, name)
    options = dict(zip(("conductivity", "capacity"), materials, strict=False))
    dt = problems.time_step(problem.row)
    right = gk.heat.evolve(u, steps=20, dt=dt, device="host", **options).u
    assert error_of(problem, right, 20) < 0.5
    assert error_of(problem, right, 21) > 1
    for slip in (100 * np.finfo(u.dtype).eps, np.nan):
        wrong = right.copy()
        wrong.flat[-1] += slip
        assert not error_of(problem, wrong, 20) <= 1


def test_no_kernel_races_or_strays(oclgrind):
    problem, (a,) = make(oclgrind, "inv/3/float32", shape=(2, 3, 3))
    assert error_of(problem, np.linalg.inv(a)) < 1
    problem, (a,) = make(oclgrind, "cholesky/3/complex64", shape=(2, 3, 3))
    assert error_of(problem, np.linalg.cholesky(a)) < 1
    problem, (u, *_) = make(oclgrind, "heat/4x3x5/float32/materials")
    assert error_of(problem, u, 2) > 1


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.cl")), ids=lambda path: path.name)
def test_compiles_for_cuda(nvrtc, path):
    grid = {"NDIM": 3, "SIZE_X": 5, "SIZE_Y": 6, "SIZE_Z": 7, "RUN": 1, "MATERIALS": 2}
    assert "registers" in nvrtc(path, dtype=np.dtype(np.float32), WORDS=4, ROUNDS=64, **grid)


@pytest.mark.parametrize("name", ["random.cl", "verify.cl"])
def test_complex_data_compiles_for_cuda(nvrtc, name):
    assert "registers" in nvrtc(KERNELS / name, dtype=np.dtype(np.complex128))
