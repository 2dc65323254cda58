"""The kernels that only frameworks use, on every kind of device."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from frameworks.calls import h, her, needs, operands, quick, troubled
from scipy.linalg import LinAlgWarning

import gausskit as gk

torch = needs("torch", "make test EXTRAS=opencl-cpu,torch")
close = torch.testing.assert_close


def check_cholesky_gradient(device, dtype, n, upper):
    a, weights = (torch.tensor(operands(dtype, n, (300 // n + 2,))[0]) for _ in range(2))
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


def check_solve_gradient(device, dtype, n, transposed=False, packed=False):
    batch = (300 // n + 2,)
    a, b = operands(dtype, n, batch, batch)
    # Each matrix has pivots of its own.
    rows = np.random.default_rng(n).random(a.shape[:2]).argsort()
    a = torch.tensor(np.take_along_axis(a, rows[..., None], 1), requires_grad=True)
    b, weights = torch.tensor(b).split(1, -1)
    b = b.contiguous() if packed else b
    ours = gk.solve(a, b.requires_grad_(), transposed=transposed, device=device)
    theirs = torch.linalg.solve(a.mT if transposed else a, b)
    close(*(torch.autograd.grad(x, (a, b), weights) for x in (ours, theirs)))


@pytest.mark.parametrize(
    "case", quick([("D", 5), ("f", 12), ("d", 1), ("f", 3, True)], [("D", 5)]), ids=str
)
def test_solve_gradient(device, case):
    check_solve_gradient(device, *case)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "n"), [("f", 32), ("d", 25)])
def test_largest_gradients(device, dtype, n):
    check_cholesky_gradient(device, dtype, n, False)
    check_solve_gradient(device, dtype, n)
    check_solve_gradient(device, dtype, n, packed=True)


def test_gradients_of_troubled_solves(device):
    a, b = troubled(12)
    a, b = torch.tensor(a, requires_grad=True), torch.tensor(b).repeat(5, 1)[..., None]
    result = gk.solve_ex(a, b.requires_grad_(), device=device)
    assert result.status.tolist() == [0, 1, 2, 3, 5]
    for gradient in torch.autograd.grad(result.value.sum(), (a, b)):
        assert gradient[[0, 1, 4]].isfinite().all()
        assert gradient[2:4].isnan().all()
    x = torch.vmap(partial(gk.solve, device=device))(a, b)
    of_a, of_b = torch.autograd.grad(x.sum(), (a, b))
    assert of_a.isnan().all((1, 2)).tolist() == [False, False, True, True, True]
    # A CPU factors the transpose, which is stable.
    assert of_b[4].isnan().all() != device.limits.cpu_kernels
    # The unstable one is mended, in both passes.
    solves = partial(gk.solve, device=device), torch.linalg.solve
    close(*(torch.autograd.grad(f(a[::4], b[::4]).sum(), (a, b)) for f in solves))


def test_solves_that_keep_their_factors(device):
    check_solve_gradient(device, "d", 17, packed=True)
    with device.tuning.trying("batched", {"tiled_from": 14, "tiled_to": 14}):
        check_solve_gradient(device, "f", 14, packed=True)
    place = "cuda" if device.info.backend == "cuda" and torch.cuda.is_available() else "cpu"
    a, b = (torch.tensor(x, device=place) for x in troubled(17))
    a, b = a.requires_grad_(), b.repeat(5, 1)[..., None]
    ours = partial(gk.solve, device=device)
    with pytest.warns(LinAlgWarning, match="ill-conditioned"):
        ours(a[[0, 1, 0]], b[:3])
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        ours(a[:3], b[:3])

    def derivatives(solve, some):
        x = solve(a[some], b[some]).square().sum()
        (first,) = torch.autograd.grad(x, a, retain_graph=True)
        (again,) = torch.autograd.grad(x, a, create_graph=True)
        return first, again, torch.autograd.grad(again.square().sum(), a)

    for some in [0, 0, 0], [0, 0, 4]:
        close(derivatives(ours, some), derivatives(torch.linalg.solve, some))

    # What was saved comes back by columns.
    x = ours(a[0] + a[4].tril(), b[0])
    for saved in x.grad_fn._raw_saved_tensors:
        if saved.data is not None:
            saved.register_hooks(lambda x: x.mT.contiguous(), lambda x: x.mT)
    y = torch.linalg.solve(a[0] + a[4].tril(), b[0])
    close(*(torch.autograd.grad(z.sum(), a) for z in (x, y)))


def test_kept_factors_follow_autograds_rules(device):
    place = "cuda" if device.info.backend == "cuda" and torch.cuda.is_available() else "cpu"
    a, b = (torch.tensor(x, device=place) for x in operands("d", 17, (3,), (3,)))
    a, b = a.requires_grad_(), b[..., :1].contiguous().requires_grad_()
    ours, given = partial(gk.solve, device=device), b.detach()

    def gradients(x, **options):
        return torch.autograd.grad(x, (a, b), given, **options)

    x, theirs = ours(a, b), gradients(torch.linalg.solve(a, b))
    for gradient in gradients(x, retain_graph=True):
        gradient.zero_()
    close(gradients(x), theirs)
    with pytest.raises(RuntimeError, match="a second time"):
        gradients(x)
    for changed in 0, 1:
        x = ours(copy := a.clone(), b)
        (copy, x)[changed].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            gradients(x)
    x = ours(a, b)
    x.register_hook(lambda gradient: setattr(gradient, "data", gradient.data.float()))
    for mine, other in zip(torch.autograd.grad(x, (a, b), given.clone()), theirs, strict=True):
        torch.testing.assert_close(mine, other, rtol=1e-5, atol=1e-6)
    # These differ from the last call's in nothing but a flag, or their strides.
    for other in torch._neg_view(a), a.mT:
        close(ours(other, b), torch.linalg.solve(other, b))
    with pytest.raises(TypeError, match="dense"):
        ours(a, given.to_sparse())


def test_a_checkpoint_may_get_its_inputs_back_in_another_layout(device):
    from torch.utils.checkpoint import checkpoint

    a, b = (torch.tensor(x, requires_grad=True) for x in operands("d", 17, (3,), (3,)))
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        solve = partial(gk.solve, device=device)
        x = checkpoint(solve, a, b[..., :1], use_reentrant=False)
    y = torch.linalg.solve(a, b[..., :1])
    close(*(torch.autograd.grad(z.square().sum(), (a, b)) for z in (x, y)))


@pytest.mark.slow
def test_they_have_no_race(oclgrind):
    check_cholesky_gradient(oclgrind, "f", 7, False)
    check_solve_gradient(oclgrind, "f", 9)
    check_solve_gradient(oclgrind, "F", 17, packed=True)
    test_lu_as_lapacks_arrays(oclgrind, 6)


@pytest.mark.slow
def test_the_solves_kernel_is_compiled_and_mapped(oclgrind):
    a, b = operands("f", 3, (2,), (2,))
    given = [torch.tensor(x, requires_grad=True) for x in (a, b[..., :1])]
    weights = torch.tensor(b).movedim(-1, 0)[..., None]

    def solve(a, b):
        return gk.solve(a, b, device="opencl:oclgrind")

    def mapped(f):
        back = torch.func.vjp(f, *given)[1]
        with torch.no_grad():
            return torch.vmap(back)(weights)

    close(mapped(solve), mapped(torch.linalg.solve))
    torch.compiler.reset()
    solves = torch.compile(solve, backend="aot_eager", fullgraph=True), torch.linalg.solve
    close(*(torch.autograd.grad(f(*given), given, weights[0]) for f in solves))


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
@pytest.mark.parametrize(("dtype", "n", "team"), [("f", 25, 8), ("d", 8, 1), ("D", 9, 4)])
def test_they_compile_for_cuda(nvrtc, dtype, n, team):
    folder, dtype = Path(gk.__file__).with_name("linalg"), np.dtype(dtype)
    nvrtc(folder / "lu/kernels/swaps.cl", dtype=dtype, group=64)
    defines = {"N": n, "TEAM": team, "SHUFFLES": team > 1, "OPERATION": 4, "RESIDENT": 0}
    for name, own in {
        "cholesky": {"L_TRANSPOSED": 0, "G_TRANSPOSED": 0},
        "solve": {"COLUMNS": 1, "ADJOINT": 0, "PACKED": 1, "STEPS": 4, "STAGE": min(team, 4)},
    }.items():
        source = folder / f"gradients/kernels/{name}.cl"
        report = nvrtc(source, dtype=dtype, group=32, **defines, **own)
        assert " 0 bytes stack frame" in report, report
    kept = {"N": n, "TEAM": 32, "SHUFFLES": 1, "MASKS": 1}
    report = nvrtc(folder / "gradients/kernels/kept.cl", dtype=dtype, group=128, **kept)
    assert " 0 bytes stack frame" in report, report
    defines |= {"OPERATION": 1, "KEEPS": 1}
    nvrtc(folder / "lu/kernels/rows.cl", dtype=dtype, group=32, **defines, **own)


@pytest.mark.slow
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize("n", [40, 140])
def test_mapped_gradients_from_factors_as_arrays(device, assume_a, n):
    a, b = map(torch.tensor, operands("d", n, (2,), ()))

    def gradient(device):
        solve = partial(gk.solve, b=b, assume_a=assume_a, device=device)
        return torch.vmap(torch.func.grad(lambda a: solve(a).square().sum()))(a)

    close(gradient(device), gradient("host"))


@pytest.mark.gpu
def test_kept_factors_off_a_boundary_on_a_side_stream_and_in_a_graph():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    a, b = (torch.tensor(x, device="cuda") for x in operands("d", 17, (9,), (9,)))
    a, b = (x[1:].requires_grad_() for x in (a, b[..., :1].contiguous()))

    def gradients(solve):
        return torch.autograd.grad(solve(a, b), (a, b), b.detach())

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        theirs = gradients(torch.linalg.solve)
        close(gradients(gk.solve), theirs)
        gradients(lambda a, b: gk.solve_ex(a, b).value)
    with torch.cuda.graph(graph, stream=stream):
        ours = gradients(gk.solve)
    graph.replay()
    close(ours, theirs)
