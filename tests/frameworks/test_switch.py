"""Under the switch, PyTorch's own functions give what they give without it."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from frameworks.calls import her, needs, operands, quick

import gausskit as gk

torch = needs("torch", "make test EXTRAS=opencl-cpu,torch")
linalg, close = torch.linalg, torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")

CALLS = {
    "solve": lambda a, b: (
        linalg.solve(a, b),
        linalg.solve(a.mT, b.mT, left=False),
        linalg.solve(a, b.mT, left=False),
        linalg.solve(a, b[..., 0]),
        linalg.solve(a[0], b),
    ),
    "inv": lambda a, b: linalg.inv_ex(a),
    "lu_factor": lambda a, b: linalg.lu_factor_ex(a),
    "lu": lambda a, b: linalg.lu(a),
    "lu_solve": lambda a, b: [
        linalg.lu_solve(*linalg.lu_factor(a), b if left else b.mT, left=left, adjoint=adjoint)
        for left in (False, True)
        for adjoint in (False, True)
    ],
    "det": lambda a, b: (linalg.det(a), linalg.det(a.mT), linalg.det(a[0])),
    "slogdet": lambda a, b: linalg.slogdet(a),
    "cholesky": lambda a, b: (*linalg.cholesky_ex(a @ a.mH), linalg.cholesky(a @ a.mH, upper=True)),
    "cholesky_solve": lambda a, b: [
        torch.cholesky_solve(b, linalg.cholesky(a @ a.mH, upper=u), u) for u in (False, True)
    ],
    "cholesky_inverse": lambda a, b: [torch.cholesky_inverse(linalg.cholesky(a @ a.mH))],
    "solve_triangular": lambda a, b: (
        linalg.solve_triangular(a.mH, b, upper=True),
        linalg.solve_triangular(a, b[..., :1], upper=False),
        linalg.solve_triangular(a, b[..., 1:], upper=True, unitriangular=True),
        linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
    ),
    "triangular_solve": lambda a, b: torch.triangular_solve(b, a, transpose=True),
    "lstsq": lambda a, b: (
        *linalg.lstsq(a[..., 1:], b),
        linalg.lstsq(a[..., 1:], b, driver="gels")[1].detach(),
    ),
}


def strides(x):
    return [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "case", quick([("d", 3), ("D", 3), ("d", 140)], [("d", 3), ("D", 3)]), ids=str
)
@pytest.mark.gpu_cases(case=[("d", 3), ("D", 3)])
def test_values_layouts_and_gradients(put, name, case):
    a, b = operands(*case, (4,), (4,))
    given = put(a[:, ::-1].copy(), True), put(b, True)
    if "triangular" in name:
        given = put(a, True), given[1]

    def run():
        outputs = tuple(CALLS[name](*given))
        total = sum((x + 0.5).abs().sum() for x in outputs if x.requires_grad)
        return outputs, torch.autograd.grad(total, given, materialize_grads=True)

    theirs = run()
    with gk.torch.enable("auto") as switch:
        ours = run()
    assert switch.taken[name]
    assert not switch.passed
    close(ours, theirs)
    if name != "lstsq":  # PyTorch's solution is a slice of its workspace.
        assert [*map(strides, ours[0])] == [*map(strides, theirs[0])]


def outcome(f, *given):
    try:
        return f(*given)
    except RuntimeError as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    "f",
    [
        *(linalg.inv, linalg.inv_ex, linalg.cholesky, linalg.cholesky_ex, linalg.det),
        *(linalg.slogdet, linalg.lu_factor, linalg.lu_factor_ex),
        lambda a: linalg.solve(a, a),
        lambda a: linalg.solve_ex(a, a),
        lambda a: linalg.solve(a, a.float()),
        lambda a: linalg.solve(a, a[:, :2]),
        lambda a: linalg.inv(a[:, :2]),
        lambda a: linalg.inv(a.long()),
        lambda a: linalg.inv(a[:0]),
        lambda a: linalg.inv(a[0, 0]),
        lambda a: linalg.lu_factor_ex(a[:, :2]),
        lambda a: linalg.lu_solve(a[0].bfloat16(), linalg.lu_factor(a[0])[1], a.bfloat16()),
        lambda a: linalg.solve_triangular(a, a, upper=True),
        lambda a: linalg.lstsq(a[:3], a[:3], driver="gels" if a.is_cuda else "gelsd").solution,
    ],
)
def test_trouble_is_pytorchs(put, f):
    a = put(np.stack([np.diag([2.0, x, 1]) for x in (1, 0, -1, np.nan)]))
    theirs = outcome(f, a)
    with gk.torch.enable("auto"):
        ours = outcome(f, a)
    if isinstance(theirs, tuple) and isinstance(theirs[0], type):
        assert ours == theirs
    else:
        close(ours, theirs, equal_nan=True)


def test_lost_rank_is_pytorchs():
    a = torch.tensor([[1.0, 0], [0, 1e-9], [1, 1e-9]])
    with gk.torch.enable("host") as switch:
        assert linalg.lstsq(a, a[:, 0]).rank == 1
    assert switch.passed == {"lstsq": 1}


def test_transforms_work_under_it(put):
    a, b = map(put, operands("d", 3, (2,), (2,)))

    def f(a, b):
        return (
            linalg.solve(a, b).sum() * linalg.slogdet(a)[1] + linalg.cholesky(her(torch, a)).sum()
        )

    g = torch.func.jacfwd(torch.func.grad(f))
    # PyTorch 2.13's own vmap of this is wrong.
    theirs = torch.stack([*map(g, a, b)])
    with gk.torch.enable("auto") as switch:
        close(torch.vmap(g)(a, b), theirs)
        with torch.inference_mode():
            linalg.inv(a)
    assert {"solve", "slogdet", "cholesky", "inv"} <= switch.taken.keys()


def test_it_counts_nests_and_is_undone():
    a = torch.eye(2)
    outer = gk.torch.enable()
    with gk.torch.enable("host") as inner:
        linalg.inv(a).resize_(9)
    a.resize_(3, 3).copy_(torch.eye(3))
    torch.inverse(a)
    outer.disable()
    outer.disable()
    linalg.inv(a)
    assert (inner.taken, inner.passed, outer.taken, outer.passed) == (
        {"inv": 1},
        {},
        {},
        {"inv": 1},
    )
    with pytest.raises(ValueError, match="unknown device"):
        gk.torch.enable("tpu")


def sees_every_call(switch):
    a, before = torch.eye(2), switch.passed.total() + switch.taken.total()
    for _ in range(100):
        linalg.inv(a)
    return switch.passed.total() + switch.taken.total() == before + 100


def test_it_steps_aside_from_small_calls_and_comes_back():
    with gk.torch.enable() as switch:
        assert not all(sees_every_call(switch) for _ in range(100))
        seen, end = switch.passed["inv"], time.monotonic() + 60
        while switch.passed["inv"] == seen and time.monotonic() < end:
            linalg.inv(torch.eye(2))
        assert switch.passed["inv"] > seen
        assert not all(sees_every_call(switch) for _ in range(100))
        with gk.torch.enable("host") as inner:
            assert sees_every_call(inner)
        assert not all(sees_every_call(switch) for _ in range(100))
    time.sleep(0.3)
    assert "overrides.py" not in torch._C._dispatch_dump("aten::linalg_inv_ex")


def test_it_stays_for_deterministic_algorithms_and_for_threads():
    with gk.torch.enable() as switch, ThreadPoolExecutor(1) as pool:
        # The public setter takes seconds to import the compiler.
        torch._C._set_deterministic_algorithms(True)
        try:
            assert sees_every_call(switch)
        finally:
            torch._C._set_deterministic_algorithms(False)
        assert pool.submit(sees_every_call, switch).result()
        assert sees_every_call(switch)


def test_it_stays_when_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr("threading.Thread.start", refuse)
    with gk.torch.enable() as switch:
        assert sees_every_call(switch)


def test_it_is_undone_while_other_threads_call():
    a, end = 4 * torch.eye(3).repeat(50, 1, 1), time.monotonic() + 1

    def work():
        while time.monotonic() < end:
            assert linalg.cholesky(a).equal(a / 2)
            assert linalg.inv(a).equal(a / 16)

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(work) for _ in range(5)]
        while time.monotonic() < end:
            with gk.torch.enable("host"):
                time.sleep(0.002)
    assert [job.exception() for job in jobs] == [None] * 5


@pytest.mark.gpu
def test_by_itself_it_takes_what_it_does_faster():
    a = torch.eye(8, device="cuda").repeat(1 << 18, 1, 1)
    with gk.torch.enable() as switch:
        close(linalg.inv(a), a)
        close(linalg.inv(a[0]), a[0])
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            low = linalg.cholesky_ex(a[:9])[0]
    graph.replay()
    close(low, a[:9])
    assert (switch.taken, switch.passed) == ({"inv": 1}, {"inv": 1, "cholesky": 1})


@pytest.mark.slow
def test_a_script_runs_under_it(tmp_path):
    (tmp_path / "beside.py").write_text("import torch")
    (tmp_path / "script.py").write_text(
        "import atexit, os, pickle, sys, beside\n"
        "assert __name__ == '__main__' and os.path.isabs(__file__)\n"
        "class Model: size: int\n"
        "assert Model.__annotations__ == {'size': int}\n"
        "atexit.register(pickle.dumps, Model())\n"
        "print(beside.torch.linalg.det(2 * beside.torch.eye(2)).item(), sys.argv[1:])\n"
        "print(sys.modules['gausskit.torch']._switches)\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "gausskit.torch"]
    run = partial(
        subprocess.run,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={**os.environ, "GAUSSKIT_DEVICE": "host"},
    )
    done = run([*command, "script.py", "-x"])
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout == "4.0 ['-x']\n[<Switch: taken {'det': 1}, passed {}>]\n"
    assert "no file 'absent.py'" in run([*command, "absent.py"]).stderr


@pytest.mark.slow
@pytest.mark.gpu_cases(put=[])
def test_under_inductor(put):
    torch.compiler.reset()
    a, b = map(put, operands("d", 3, (4,), (4,)))

    def f(a, b):
        return linalg.solve_ex(a * 2, b)[0] + linalg.inv_ex(a)[0] @ b

    theirs = f(a, b)
    with gk.torch.enable("auto") as switch:
        close(torch.compile(f, fullgraph=True)(a, b), theirs)
    assert switch.taken.keys() == {"solve", "inv"}


@pytest.mark.slow
def test_the_compiler_does_not_follow_its_kernels():
    torch.compiler.reset()
    left_alone, graphs = torch.compiler.disable(lambda a: linalg.inv(a), recursive=False), []
    f = torch.compile(lambda a: left_alone(a + 1), backend=lambda g, _: graphs.append(g) or g)
    with gk.torch.enable("host") as switch:
        f(torch.eye(2))
    assert (switch.taken, len(graphs)) == ({"inv": 1}, 1)


@pytest.mark.parametrize("upper", [False, True])
def test_other_derivatives_of_its_own_backward_passes(put, upper):
    def f(a):
        factor = linalg.cholesky(a @ a.mT, upper=upper)
        return factor + linalg.solve_triangular(factor, a[..., :1], upper=upper)

    a = put(operands("d")[0], True)
    theirs = torch.autograd.functional.jacobian(f, a)
    with gk.torch.enable("auto"):
        close(torch.autograd.functional.jacobian(f, a, vectorize=True), theirs)
        assert torch.autograd.gradgradcheck(f, a, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.slow
def test_by_itself_on_a_cpu_it_comes_to_take_small_fits():
    if not any(d.backend != "host" for d in gk.devices()):
        pytest.skip("needs a device")
    torch.manual_seed(0)
    a, x = torch.randn(50_000, 16, 4, dtype=torch.float64), torch.ones(50_000, 4, 1).double()
    with gk.torch.enable() as switch:
        for _ in range(20):
            close(linalg.lstsq(a, a @ x).solution, x)
        linalg.inv(a[:, :4])
    assert switch.taken.keys() == {"lstsq"}
