"""The kernels that only frameworks use, on every kind of device."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from frameworks.calls import h, her, needs, operands, quick

import gausskit as gk

torch = needs("torch", "make test EXTRAS=opencl-cpu,torch")
close = torch.testing.assert_close


def check_cholesky_gradient(device, dtype, n, upper):
    a, weights = (torch.tensor(operands(dtype, n, (50 // n + 2,))[0]) for _ in range(2))
    given = a.requires_grad_()
    ours = gk.cholesky(given, upper=upper, device=device)
    theirs = torch.linalg.cholesky(her(torch, h(given) if upper else given), upper=upper)
    close(*(torch.autograd.grad(x, given, weights.flip(-1)) for x in (ours, theirs)))
    theirs = torch.linalg.cholesky(given, upper=upper)
    with gk.torch.enable(device):
        ours = torch.linalg.cholesky(given, upper=upper)
    close(*(torch.autograd.grad(x, given, weights.flip(-1)) for x in (ours, theirs)))


@pytest.mark.parametrize(
    "case",
    quick([("D", 5, True), ("f", 12, False), ("d", 1, False), ("d", 6, True)], [("D", 5, True)]),
    ids=str,
)
def test_cholesky_gradient(device, case):
    check_cholesky_gradient(device, *case)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "n"), [("f", 32), ("d", 25), ("D", 32)])
def test_largest_cholesky_gradients(device, dtype, n):
    check_cholesky_gradient(device, dtype, n, False)


@pytest.mark.slow
def test_they_have_no_race(oclgrind):
    check_cholesky_gradient(oclgrind, "f", 7, False)
    test_lu_as_lapacks_arrays(oclgrind, 6)


@pytest.mark.parametrize("n", quick([6, 40, 140], [6]))
def test_lu_as_lapacks_arrays(device, n):
    rng = np.random.default_rng(n)
    a, b = (torch.tensor(rng.normal(size=(3, n, k))) for k in (n, 1))
    theirs = torch.linalg.lu_factor(a)
    with gk.torch.enable(device) as switch:
        ours = torch.linalg.lu_factor(a)
        x, y = (torch.linalg.lu_solve(*theirs, b, adjoint=adjoint) for adjoint in (False, True))
    assert switch.taken == {"lu_factor": 1, "lu_solve": 2}
    close(torch.linalg.lu_solve(*ours, b), x)
    close((a @ x, a.mT @ y), (b, b))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "fD")
def test_they_compile_for_cuda(nvrtc, dtype):
    folder, dtype = Path(gk.__file__).with_name("linalg"), np.dtype(dtype)
    nvrtc(folder / "lu/kernels/swaps.cl", dtype=dtype, group=64)
    report = nvrtc(folder / "cholesky/kernels/gradient.cl", dtype=dtype, group=32, N=32, TEAMS=1)
    assert " 0 bytes stack frame" in report, report


@pytest.mark.slow
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize("n", [40, 140])
def test_mapped_gradients_from_factors_as_arrays(device, assume_a, n):
    a, b = map(torch.tensor, operands("d", n, (2,), ()))

    def gradient(device):
        solve = partial(gk.solve, b=b, assume_a=assume_a, device=device)
        return torch.vmap(torch.func.grad(lambda a: solve(a).square().sum()))(a)

    close(gradient(device), gradient("host"))
