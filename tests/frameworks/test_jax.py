"""JAX's transforms give what they give for jax.numpy.linalg."""

from functools import partial

import numpy as np
import pytest
from frameworks.calls import CALLS, needs, operands, quick, troubled

import gausskit as gk

jax = needs("jax", "make test EXTRAS=opencl-cpu,jax")
jnp = jax.numpy


@pytest.fixture(autouse=True, params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA")
    with jax.enable_x64(True), jax.default_device(jax.devices(request.param)[0]):
        yield


def close(ours, theirs):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-11), ours, theirs)


def pair(name):
    return CALLS[name][0], partial(CALLS[name][1], jnp)


def loss(f):
    return lambda *given: abs(jnp.sin(f(*given) + 0.5)).sum()


@pytest.mark.parametrize("name", quick(CALLS, ["solve", "column", "upper"]))
def test_mapped_and_compiled_gradients(name):
    a, b = operands("D")
    given = np.stack([a, a * 2], 1), b
    mapped = (jax.vmap(jax.value_and_grad(loss(f), (0, 1)), (1, None)) for f in pair(name))
    close(*(jax.jit(f)(*given) for f in mapped))


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.gpu_cases(name=["column", "cholesky"])
def test_derivatives_match_differences(name, dtype):
    from jax.test_util import check_grads

    check_grads(jax.jit(CALLS[name][0]), tuple(operands(dtype)), order=2, eps=1e-6)


@pytest.mark.parametrize("name", quick(["solve", "pos", "kept_lu", "cholesky"], ["solve"]))
@pytest.mark.parametrize("n", quick([40, 140], [40]))
@pytest.mark.gpu_cases(name=["solve", "pos"], n=[40])
def test_larger_matrices_whose_factors_are_reused(name, n):
    given = operands("d", n, (2,), ())
    close(*(jax.jit(jax.grad(loss(f), (0, 1)))(*given) for f in pair(name)))


@pytest.mark.parametrize("place", ["cpu"], indirect=True)
@pytest.mark.parametrize("n", quick([5, 17], [5]))
def test_the_backward_kernel_is_mapped_and_transposed(device, n):
    a, b = operands("D", n, (2,), () if n == 5 else (2,))
    b = b[..., :1]

    def derivatives(solve):
        x, back = jax.vjp(solve, a, b)
        return jax.vmap(back)(jnp.stack([x, 1j * x])), jax.linear_transpose(back, x)((a, b))

    solves = partial(gk.solve, device=device), jnp.linalg.solve
    close(*(jax.jit(partial(derivatives, f))() for f in solves))


@pytest.fixture
def on_gpu(device):
    """The solve of a device's kernels, for arrays that it can reach."""
    is_cuda = device.info.backend == "cuda"
    if is_cuda != (jnp.zeros(1).device.platform == "gpu"):
        pytest.skip("the arrays lie elsewhere")
    return partial(gk.solve, device=None if is_cuda else device)


@pytest.mark.parametrize("axes", quick([(0, 0), (None, 0), (0, None)], [(0, 0)]), ids=str)
def test_factors_that_are_kept_for_the_backward_kernel(on_gpu, axes):
    a, b = operands("d", 17, *(() if axis is None else (3,) for axis in axes))
    mapped = (jax.vmap(jax.grad(loss(f), (0, 1)), axes) for f in (on_gpu, jnp.linalg.solve))
    close(*(jax.jit(f)(a[..., ::-1, :], b[..., 0]) for f in mapped))


@pytest.mark.slow
def test_kept_factors_in_trouble_and_to_second_order(on_gpu, device):
    from jax.test_util import check_grads

    a, b = troubled(17)
    b = np.tile(b[:, None], (5, 1, 1))
    gradients = jax.jit(jax.grad(lambda a, b: on_gpu(a, b).sum(), (0, 1)))
    for gradient in gradients(a, b)[: 1 if device.limits.cpu_kernels else 2]:
        assert np.isnan(gradient).all((1, 2)).tolist() == [False, False, True, True, True]
    assert jax.vmap(gradients)(a[None][:0], b[None][:0])[0].shape == (0, *a.shape)
    a, b = operands("d", 17, (2,), (2,))
    check_grads(jax.jit(on_gpu), (a, b[..., :1]), order=2, eps=1e-6)


@pytest.mark.slow
def test_hessian_through_a_scan():
    a, b = operands("d", of_a=(), of_b=())

    def total(solve, t):
        return jax.lax.scan(lambda x, _: (solve(a + t, x), None), b, length=3)[0].sum()

    t = np.zeros(3)
    close(*(jax.jit(jax.hessian(partial(total, f)))(t) for f in (gk.solve, jnp.linalg.solve)))


def test_constant_factors_and_no_jit():
    a, b = operands("D", of_a=())
    ours = partial(gk.lu_factor(jnp.asarray(a)).solve, trans="T")
    theirs = partial(jnp.matmul, np.linalg.inv(a.T))
    close(jax.vmap(jax.grad(loss(ours)))(b), jax.jit(jax.vmap(jax.grad(loss(theirs))))(b))


def test_trouble_is_nan_and_results_are_pytrees():
    a, b = troubled()
    x = jax.jit(gk.solve)(a, b)
    assert np.isnan(x).all(1).tolist() == [False, False, True, True, True]
    result = jax.jit(jax.vmap(gk.solve_ex, (0, None)))(a, b)
    assert result.status.tolist() == [0, 1, 2, 3, 5]
    close(jax.jit(lambda r: r.value)(gk.inv_ex(jnp.asarray(a[0]))), a[0])
    with pytest.raises(ValueError, match="must be square"):
        jax.jit(gk.inv)(b)


def test_constant_factors_are_never_mapped_in_silence():
    a, b = operands("d", of_a=(2,), of_b=(2,))
    factors = gk.lu_factor(jnp.asarray(a))
    with pytest.raises(TypeError, match="cannot be split"):
        jax.vmap(lambda f, b: f.solve(b))(factors, b)
    with pytest.raises(TypeError, match="cannot be split"):
        jax.lax.scan(lambda _, pair: (0, pair[0].solve(pair[1])), 0, (factors, b))
    assert jax.vmap(lambda f, b: f.solve(b), (None, 0))(factors, b).shape == (2, *b.shape)


def test_factors_are_pytrees():
    a, b = operands("d", of_a=(2,), of_b=())
    solve = jax.jit(lambda factors: factors.solve(b))
    for factors in (jax.jit(jax.vmap(gk.lu_factor))(a), gk.lu_factor(jnp.asarray(a))):
        close(solve(factors), np.linalg.solve(a, b))
        close(factors.solve(b), np.linalg.solve(a, b))
