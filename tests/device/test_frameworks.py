"""PyTorch, JAX and pandas round a call: it is right or refused, and its result is theirs."""

import gc
import operator
import os

import numpy as np
import pytest

import gausskit as gk

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

TENTH_OF_A_SECOND = 200_000_000
CALLS = {
    "inv": lambda a: gk.inv(a),
    "inv_ex": lambda a: gk.inv_ex(a).value,
    "solve": lambda a: gk.solve(np.eye(a.shape[-1], dtype="f"), a),
    "factors": lambda a: gk.lu_factor(a).inv(),
    "evolve": lambda a: gk.heat.evolve(a, steps=2).u,
    "steady": lambda a: gk.heat.steady(a).u,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
HEAT = {name: CALLS[name] for name in ("evolve", "steady")}
each_heat_call = pytest.mark.parametrize("call", HEAT.values(), ids=HEAT)
each_place = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def matrix(n=4, seed=0):
    return (n * np.eye(n) + np.random.default_rng(seed).random((n, n))).astype("f")


def assert_right(call, given, result):
    expected = call(np.array(given.tolist(), "f"))
    np.testing.assert_allclose(result.tolist(), expected, atol=1e-3 * np.abs(expected).max())


def needs_cuda():
    if not any(d.backend == "cuda" for d in gk.devices()):
        pytest.skip("needs CUDA")


@pytest.fixture
def torch(request):
    torch = pytest.importorskip("torch")
    if request.node.get_closest_marker("gpu"):
        needs_cuda()
        if not torch.cuda.is_available():
            pytest.skip("PyTorch has no CUDA")
    return torch


@pytest.fixture
def jax(request):
    jax = pytest.importorskip("jax")
    if request.node.get_closest_marker("gpu"):
        needs_cuda()
        if jax.default_backend() != "gpu":
            pytest.skip("JAX has no CUDA")
    return jax


def dual(torch, f, a):
    with torch.autograd.forward_ad.dual_level(), torch.no_grad():
        return f(torch.autograd.forward_ad.make_dual(a, torch.ones_like(a)))


def make_fx(torch, f, a, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(lambda x: f(x), **options)(a)


def export(torch, f, a):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: f(x)})
    return torch.export.export(module(), (a,), strict=False)


def fake(torch, f, a):
    return f(torch._subclasses.FakeTensorMode().from_tensor(a))


TRANSFORMS = {
    "backward": lambda torch, f, a: f(a.clone().requires_grad_()),
    "dual": dual,
    "grad": lambda torch, f, a: torch.func.grad(lambda x: f(x).sum())(a),
    "jvp": lambda torch, f, a: torch.func.jvp(f, (a,), (a,)),
    "jacfwd": lambda torch, f, a: torch.func.jacfwd(f)(a),
    "vmap": lambda torch, f, a: torch.vmap(f)(a[None]),
    "functionalize": lambda torch, f, a: torch.func.functionalize(f)(a),
    "jit.trace": lambda torch, f, a: torch.jit.trace(f, a),
    "make_fx": make_fx,
    "pre_dispatch": lambda *given: make_fx(*given, pre_dispatch=True),
    "export": export,
    "fake": fake,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Converting a tensor")
@each_place
@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_transforms_are_refused(torch, name, place):
    a, transform = torch.tensor(matrix(), device=place), TRANSFORMS[name]
    calls = [*HEAT.values()]
    if name not in ("backward", "dual", "grad", "jvp", "jacfwd", "vmap"):
        calls += [CALLS["inv"], CALLS["inv_ex"], CALLS["factors"], gk.lu_factor(a).solve]
    for call in calls:
        with pytest.raises(TypeError, match=r"gausskit.*torch\.linalg"):
            transform(torch, lambda x, call=call: call(x) + x, a)


@pytest.mark.filterwarnings("error:Dynamo")
@each_place
def test_torch_compile_breaks_its_graph_round_a_call(torch, place):
    factors = gk.lu_factor(torch.tensor(matrix(), device=place))
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    for call in (*HEAT.values(), factors.solve):
        torch.compiler.reset()
        compiled = torch.compile(lambda x, call=call: call(x * 2) + x, backend=backend)
        for seed in range(2):
            a = torch.tensor(matrix(seed=seed), device=place)
            torch.testing.assert_close(compiled(a), call(a * 2) + a)
    assert {target for graph in graphs for target in graph} == {operator.mul, operator.add}
    torch.compiler.reset()
    with pytest.raises(Exception, match="gausskit needs fullgraph=False"):
        torch.compile(lambda x: factors.solve(x), backend=backend, fullgraph=True)(a)


def test_symbolic_tracing_is_refused(torch):
    with pytest.raises(TypeError, match=r"traced by torch\.fx"):
        torch.fx.symbolic_trace(lambda a: gk.inv(a))


@each_place
def test_what_hides_nothing_from_torch_is_allowed(torch, place):
    from torch.utils.flop_counter import FlopCounterMode

    a = torch.tensor(matrix(), device=place)
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        assert_right(gk.inv, a, gk.inv(forward.make_dual(a, a).detach()))
    with torch.no_grad():
        assert_right(gk.inv, a, gk.inv(torch.nn.Parameter(a)))
    for mode in (torch.inference_mode(), FlopCounterMode(display=False), torch.device(place)):
        with mode:
            inverse = gk.inv(a)
        assert_right(gk.inv, a, inverse)
    assert_right(gk.inv, a, torch.vmap(lambda x: gk.inv(a) * x)(torch.ones(1, device=place))[0])
    assert not gk.solve(a, torch._efficientzerotensor(4, device=place)).any()
    assert_right(gk.inv, -a, gk.inv(torch.complex(a, a).conj().imag))


@each_place
def test_a_caller_may_supply_the_derivatives(torch, place):
    class Inverse(torch.autograd.Function):
        @staticmethod
        def forward(context, a):
            context.inverse = gk.inv(a)
            return context.inverse

        @staticmethod
        def jvp(context, tangent):
            return -context.inverse @ tangent @ context.inverse

    forward, eye = torch.autograd.forward_ad, torch.eye(2, device=place)
    with forward.dual_level():
        d = forward.make_dual(2 * eye, eye)
        assert torch.equal(forward.unpack_dual(Inverse.apply(d) + d).tangent, 0.75 * eye)


@pytest.mark.gpu
@each_heat_call
def test_capture_by_torch_is_refused(torch, call):
    a = torch.tensor(matrix(), device="cuda")
    call(a)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        b = a + 0
        with pytest.raises(TypeError, match="CUDA graph"):
            call(b)
    assert_right(call, a, call(a))


@pytest.mark.gpu
@each_call
def test_capture_by_cupy_is_refused(call):
    needs_cuda()
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        a = cupy.asarray(matrix())
        call(a)
        stream.begin_capture()
        try:
            with pytest.raises(TypeError, match="CUDA graph"):
                call(a)
        finally:
            stream.end_capture()
        assert_right(call, a, call(a))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [4, 200])
@each_call
def test_a_result_outlives_its_reader_on_a_side_stream(torch, call, n):
    inputs = [torch.tensor(matrix(n, seed) * (1 + seed), device="cuda") for seed in range(6)]
    side, seen = torch.cuda.Stream(), []
    for a in inputs[:3]:
        call(a)
    for a in inputs:
        result = call(a)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(TENTH_OF_A_SECOND // 4)
            seen.append(result + 0)
        result.record_stream(side)
        del result
    torch.cuda.synchronize()
    for a, result in zip(inputs, seen, strict=True):
        assert_right(call, a, result)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [4, 200])
@each_call
def test_an_input_may_be_dropped_and_its_memory_reused_at_once(torch, call, n):
    a = torch.tensor(matrix(n), device="cuda")
    call(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(TENTH_OF_A_SECOND // 4)
        result = call(a + 0)
        torch.full_like(a, torch.nan)
        assert_right(call, a, result)


@pytest.mark.gpu
@each_call
def test_torch_counts_a_result_as_its_own(torch, call):
    a = torch.tensor(matrix(64), device="cuda")
    result = call(a)
    gc.collect()
    held = torch.cuda.memory_allocated()
    del result
    gc.collect()
    assert held - torch.cuda.memory_allocated() == a.nbytes


@pytest.mark.gpu
@each_call
def test_jax_results_are_its_own_and_outlive_their_readers(jax, call):
    @jax.jit
    def slowly(x):
        return jax.lax.fori_loop(0, 2048, lambda _, y: y + x, x * 0) / 2048

    hosts = [matrix(64, seed) * (1 + seed) for seed in range(4)]
    seen = [slowly(call(jax.numpy.asarray(host) + 0)) for host in hosts]
    for host, result in zip(hosts, seen, strict=True):
        assert_right(call, host, result)
    # Only memory of JAX's own can be donated.
    result = call(jax.numpy.asarray(hosts[0]))
    address = result.unsafe_buffer_pointer()
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(result).unsafe_buffer_pointer() == address


@each_heat_call
def test_jax_transforms_are_refused(jax, call):
    a = jax.numpy.asarray(matrix())
    for transformed in (
        jax.jit(call),
        jax.grad(lambda x: call(x).sum()),
        jax.checkpoint(call),
        lambda x: jax.jvp(call, (x,), (x,)),
        lambda x: jax.vmap(call)(x[None]),
        lambda x: jax.lax.map(call, x[None]),
        lambda x: jax.eval_shape(call, x),
    ):
        with pytest.raises(TypeError, match=r"cannot run under jax\.jit"):
            transformed(a)


@each_call
def test_a_constant_may_be_computed_while_jax_traces(jax, call):
    a = jax.numpy.asarray(matrix())
    assert_right(call, a, jax.jit(lambda x: call(a) * x)(1.0))


@each_call
@pytest.mark.parametrize("dtype", ["Float32", "Int64"])
def test_nullable_numbers_are_numbers_and_a_null_is_named(call, dtype):
    pandas = pytest.importorskip("pandas")
    values = matrix().round()
    frame = pandas.DataFrame(values, list("abcd"), list("wxyz")).astype(dtype)
    assert_right(call, values, call(frame))
    frame.loc["c", "x"] = pandas.NA
    with pytest.raises(ValueError, match="row 'c' has no value in column 'x'"):
        call(frame)
    with pytest.raises(ValueError, match=r"NaN|no value"):
        gk.solve(values, frame["x"])
