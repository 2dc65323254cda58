"""PyTorch's transforms give what they give for torch.linalg."""

import json
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from frameworks.calls import CALLS, needs, operands, quick, troubled

import gausskit as gk

torch = needs("torch", "make test EXTRAS=opencl-cpu,torch")
func, forward_ad, close = torch.func, torch.autograd.forward_ad, torch.testing.assert_close
VARIANTS = {"vector", "sym", "tridiagonal", "upper", "wide", "kept_cholesky"}


def pair(name):
    return CALLS[name][0], partial(CALLS[name][1], torch)


def loss(f):
    return lambda *given: (f(*given) + 0.5).sin().abs().sum()


def with_gradients(f, *given):
    value = loss(f)(*given)
    return value, torch.autograd.grad(value, given, materialize_grads=True)


@pytest.mark.parametrize("name", quick(CALLS, CALLS.keys() - VARIANTS))
@pytest.mark.parametrize("dtype", quick("dD", "D"))
def test_derivatives_match_differences(put, name, dtype):
    ours, theirs = pair(name)
    given = [put(x, True) for x in operands(dtype)]
    close(with_gradients(ours, *given), with_gradients(theirs, *given))
    assert torch.autograd.gradcheck(ours, given, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, given, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize(
    "name", ["solve", "vector", "pos", "sym", "slogdet", "kept_lu", "kept_cholesky"]
)
@pytest.mark.gpu_cases(name=["solve", "pos", "kept_lu"])
def test_larger_matrices_whose_factors_are_reused(put, name):
    given = [put(x, True) for x in operands("D", 40)]
    close(*(with_gradients(f, *given) for f in pair(name)))


@pytest.mark.parametrize("name", quick(CALLS, ["solve", "cholesky"]))
def test_every_second_derivative(put, name):
    a, b = map(put, operands("d"))
    ours, theirs = (loss(lambda t, f=f: f(a * t[0] + a.mT * t[1], b * t[1])) for f in pair(name))
    t = put(np.array([1, 0.1]))
    expected = func.jacrev(func.jacrev(theirs))(t)
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            close(outer(inner(ours))(t), expected)


@pytest.mark.parametrize("name", quick(CALLS, ["solve", "upper", "kept_lu"]))
def test_vmap(put, name):
    ours, theirs = pair(name)
    a, b = map(put, operands("D"))
    many_a, many_b = torch.stack([a, a * 2], 1), torch.stack([b, b + 1])
    for axes, given in (
        ((1, 0), (many_a, many_b)),
        ((None, 0), (a, many_b)),
        ((1, None), (many_a, b)),
    ):
        close(*(torch.vmap(f, axes)(*given) for f in (ours, theirs)))
    close(*(torch.vmap(func.grad(loss(f)), (1, 0))(many_a, many_b) for f in (ours, theirs)))


@pytest.mark.parametrize("name", ["solve", "pos"])
@pytest.mark.parametrize("n", quick([40, 140], [40]))
@pytest.mark.gpu_cases(n=[40])
def test_mapped_gradients_from_factors_as_arrays(put, name, n):
    a, b = map(put, operands("D", n, (2,), ()))
    close(*(torch.vmap(func.grad(loss(f), (0, 1)), (0, None))(a, b) for f in pair(name)))


@pytest.mark.parametrize("transform", ["backward", "grad", "vmap"])
def test_a_backward_pass_does_not_factor_again(monkeypatch, transform):
    from gausskit.linalg.blas import lapack

    a, b = map(torch.tensor, operands("d", 40, (1,), ()))
    find, factored = lapack.routines, []
    f = loss(lambda a: gk.solve(a, b, device="host"))
    monkeypatch.setattr(
        lapack, "routines", lambda x, *names: factored.extend(names) or find(x, *names)
    )
    if transform == "backward":
        f(a.requires_grad_()).backward()
    else:
        (func.grad(f) if transform == "grad" else torch.vmap(func.grad(f)))(a)
    assert factored.count("getrf") == 1


def test_verdicts_do_not_depend_on_derivatives(put):
    a, b = troubled()
    assert gk.solve_ex(put(a, True), b).status.tolist() == [0, 1, 2, 3, 5]


@pytest.mark.parametrize("trans", ["N", "T", "C"])
def test_constant_factors(put, trans):
    a, b = operands("D")
    solve = partial(gk.lu_factor(put(a)).solve, trans=trans)
    assert torch.autograd.gradcheck(solve, put(b, True), check_forward_ad=True, fast_mode=True)
    close(torch.vmap(solve)(put(b)), torch.stack([solve(x) for x in put(b)]))


def test_kept_factors_do_not_depend_on_the_input(put):
    a = put(2 * np.eye(2), True)
    changed = a * 1
    factors = gk.lu_factor(changed)
    changed.zero_()
    close(torch.autograd.grad(factors.slogdet()[1], a)[0], a.detach() / 4)


def test_autocast_leaves_derivatives_alone(put):
    a, gradient = put(operands("f")[0]), func.grad(loss(gk.inv))
    expected = gradient(a)
    with torch.autocast(put.place):
        close(gradient(a), expected)


def test_types_are_promoted(put):
    a, b = put(operands("f")[0], True), operands("D")[1]
    close(
        with_gradients(lambda a: gk.solve(a, b), a),
        with_gradients(lambda a: torch.linalg.inv(a.cdouble()) @ put(b), a),
    )


def test_trouble_is_raised_or_else_is_nan(put):
    a, b = troubled()
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[1\] .* singular"):
        gk.solve(put(a[::2], True), b)
    for call in (gk.inv, gk.lu_factor):
        with pytest.raises(torch.linalg.LinAlgError, match="singular"):
            call(put(a[2]))
    assert torch.vmap(lambda a: gk.lstsq(a, b))(put(a[::2, :, :3])).rank.tolist() == [3, -1, 3]
    squares = torch.vmap(lambda a: gk.lstsq(a, b))(put(a[[0, 2, 3]])).residuals
    assert squares.isnan().ravel().tolist() == [False, True, True]
    with pytest.raises(TypeError, match="progress= does not apply"):
        gk.inv(put(a, True), progress=print)
    x = torch.vmap(lambda a: gk.solve(a, b))(put(a))
    assert x.isnan().all(1).tolist() == [False, False, True, True, True]
    assert torch.vmap(gk.solve_ex, (0, None))(put(a), put(b)).status.tolist() == [0, 1, 2, 3, 5]
    assert torch.vmap(gk.det)(put(a[:4])).isnan().tolist() == [False, False, False, True]
    unstable = put(a[4], True)
    q, r = torch.linalg.qr(unstable)
    close(
        with_gradients(lambda a: gk.solve(a, b), unstable),
        with_gradients(lambda _: torch.linalg.inv(r) @ q.mT @ put(b), unstable),
    )


@pytest.mark.parametrize("name", quick(CALLS, ["slogdet"]))
@pytest.mark.gpu_cases(name=["column", "slogdet", "cholesky", "tall"])
def test_compile(put, name):
    ours, theirs = pair(name)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph="kept" not in name)
    given = [put(x, True) for x in operands("D")]
    close(with_gradients(compiled, *given), with_gradients(theirs, *given))


@pytest.mark.gpu_cases(put=[])
def test_forward_mode_under_compile(put):
    a, b = map(put, operands("d"))
    ours, theirs = pair("solve")

    def tangent(f):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(a, a.mT), b)).tangent

    torch.compiler.reset()
    with torch.no_grad():
        close(torch.compile(tangent, backend="aot_eager", fullgraph=True)(ours), tangent(theirs))
    with pytest.raises(TypeError, match="would lose its tangents"):
        tangent(torch.compile(ours, backend="aot_eager"))


@pytest.mark.slow
@pytest.mark.gpu_cases(put=[])
@pytest.mark.parametrize("name", ["solve", "slogdet", "cholesky"])
def test_a_compiled_hessian(put, name):
    given, (ours, theirs) = [*map(put, operands("d"))], map(loss, pair(name))
    expected = func.jacrev(func.jacrev(theirs))(*given)
    torch.compiler.reset()
    compiled = torch.compile(func.hessian(ours), backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        close(compiled(*given), expected)


@pytest.mark.slow
@pytest.mark.gpu_cases(put=[])
def test_a_compiled_step_may_call_backward_through_kept_factors(put):
    a, b = (put(x, True) for x in operands("d"))
    ours, theirs = pair("kept_lu")
    torch.compiler.reset()
    torch.compile(lambda: loss(ours)(a, b).backward(), backend="eager")()
    close((a.grad, b.grad), with_gradients(theirs, a, b)[1])


@pytest.mark.slow
@pytest.mark.gpu_cases(put=[])
def test_inductor_with_changing_sizes_and_trouble(put):
    torch.compiler.reset()

    def step(a, b):
        return gk.solve(a, b).sum() + gk.slogdet(a)[1].sum() + gk.cholesky(a).sum()

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for n in (4, 5):
        given = [put(x, True) for x in operands("d", n)]
        close(with_gradients(compiled, *given), with_gradients(step, *given))
    assert compiled(given[0] * 0, given[1]).isnan()


@pytest.mark.slow
def test_the_first_call_of_a_process_may_be_compiled():
    program = """if True:
        import torch, gausskit as gk
        result = torch.compile(lambda a: gk.inv_ex(a), backend="aot_eager", fullgraph=True)
        assert result(torch.zeros(2, 2)).status == gk.Status.SINGULAR"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_the_operator_keeps_the_rules(put):
    a, b = map(put, operands("D"))
    gk.inv(a.clone().requires_grad_())
    for name in ("solve", "inv", "slogdet", "det", "lstsq"):
        method = "LeastSquares" if name == "lstsq" else "LU"
        request = json.dumps({"name": name, "method": method, "device": None, "step": "plain"})
        side = b if name in ("solve", "lstsq") else None
        torch.library.opcheck(torch.ops.gausskit.compute, (a, side, [], request))


def captured(f, *given):
    f(*given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = f(*given)
    return graph, outputs


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "n"),
    [
        *((name, 3) for name in ("column", "inv", "slogdet", "cholesky", "cho_solve", "kept_lu")),
        *((name, n) for name in ("solve", "cholesky") for n in (40, 300)),
        ("inv", 300),
    ],
)
def test_a_captured_training_step(name, n):
    ours, theirs = pair(name)
    a, b = (torch.tensor(x, device="cuda") for x in operands("d", n))

    def step(f, a, b):
        value, gradients = with_gradients(
            f, a.detach().requires_grad_(), b.detach().requires_grad_()
        )
        return value.detach(), gradients

    graph, outputs = captured(partial(step, ours), a, b)
    for _ in range(2):
        a *= 1.1
        gk.release_memory()
        ours(a * 3, b)
        graph.replay()
        close(outputs, step(theirs, a, b))


@pytest.mark.gpu
def test_trouble_in_a_captured_graph():
    a, b = (torch.tensor(x, device="cuda") for x in troubled())
    given = a[:1].repeat(5, 1, 1)
    graph, (x, result) = captured(lambda a: (gk.solve(a, b), gk.solve_ex(a, b)), given)
    given.copy_(a)
    graph.replay()
    assert x.isnan().all(1).tolist() == [False, False, True, True, True]
    assert result.status.tolist() == [0, 1, 2, 3, 5]


@pytest.mark.gpu
@pytest.mark.slow
def test_the_compilers_own_graphs():
    torch.compiler.reset()
    compiled = torch.compile(gk.solve, mode="reduce-overhead", fullgraph=True)
    a, b = (torch.tensor(x, device="cuda") for x in operands("d"))
    for scale in range(1, 5):
        close(compiled(a * scale, b), torch.linalg.inv(a * scale) @ b)


def test_the_older_vmap_is_refused(put):
    with pytest.raises(TypeError, match="vectorize=True"):
        torch.autograd.functional.jacobian(gk.cholesky, put(np.eye(2)), vectorize=True)


@pytest.mark.slow
def test_the_example_trains(monkeypatch, capsys):
    script = str(Path(__file__).parents[2] / "examples" / "train_processes.py")
    monkeypatch.setattr(sys, "argv", [script, "100"])
    runpy.run_path(script, run_name="__main__")
    lines = capsys.readouterr().out.splitlines()[1:]
    first, last, error, noise = (float(line.split(": ")[1]) for line in lines)
    assert last < first
    assert error < 20
    assert noise == pytest.approx(0.1, abs=0.01)
