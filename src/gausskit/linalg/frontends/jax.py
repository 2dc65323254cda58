"""JAX's tracers. Arrays that have values never come here.

A step is one primitive, which becomes a callback on XLA's own buffers and stream. Mapping it makes
a batch. It has forward derivatives, which JAX transposes to get the reverse ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gausskit.device.interop import NUMPY
from gausskit.device.interop.jax import answer_xla, launch_for_xla, refuse_narrowing
from gausskit.linalg.frontends.derivatives import Framework, StepRequest, adjoint
from gausskit.linalg.gradients import SMALLEST_KEPT, at_addresses, gpu_for

_step = Primitive("gausskit")
_step.multiple_results = True


class Tracers(Framework):
    xp = jnp

    def dtype_of(self, value: Any) -> np.dtype[Any]:
        return np.dtype((value if isinstance(value, jax.Array) else NUMPY.view(value)).dtype)

    def converted(self, value: Any, dtype: np.dtype[Any], among: Sequence[Any]) -> Any:
        refuse_narrowing(dtype)
        return jnp.asarray(value if isinstance(value, jax.Array) else NUMPY.view(value), dtype)

    def apply(self, request: StepRequest, a: Any, b: Any = None, *arrays: Any) -> Sequence[Any]:
        given = [x for x in (a, b, *arrays) if x is not None]
        outputs: Sequence[Any] = _step.bind(*given, request=request, has_a=a is not None)
        return outputs

    def start(self, request: StepRequest, a: Any, b: Any, *arrays: Any) -> Sequence[Any]:
        return self.apply(request.quiet(), a, b, *arrays)

    def constant(self, a: Any) -> Any:
        return jax.lax.stop_gradient(a)

    def ones(self, like: Any) -> Any:
        return jnp.ones(like.shape[-2:], like.dtype)

    def matmul(self, a: Any, b: Any) -> Any:
        # On a GPU the default is TF32.
        return jnp.matmul(a, b, precision="highest")

    def tangents(
        self, request: StepRequest, operands: Sequence[Any], values: Sequence[Any], da: Any, db: Any
    ) -> list[Any]:
        """As a step of their own, if its transpose can be the one kernel."""
        (a, _, *arrays), x, name = operands, values[0], request.operation.name
        may_have = name in ("solve", "cholesky") and da is not None and not arrays
        if not (may_have and request.has_one_kernel(a, x)):
            return super().tangents(request, operands, values, da, db)
        request = replace(request, step="push", kept=None)
        if name == "cholesky":
            return [*self.apply(request, x, da)]
        db = jnp.zeros_like(x) if db is None else jnp.broadcast_to(db, x.shape)
        return [*self.apply(request, a, db, x, da, *values[3:])]


FRAMEWORK = Tracers()


def _placed(given: Sequence[Any], has_a: bool) -> list[Any]:
    """With None for what a primitive cannot take: a missing matrix or right-hand side."""
    operands = [*given] if has_a else [None, *given]
    return operands + [None] * (len(operands) == 1)


def _without_kept(request: StepRequest, given: Sequence[Any]) -> Sequence[Any]:
    """Of a push's or a pull's operands."""
    return given[: 4 if request.step == "push" else 3]


def _should_keep(request: StepRequest, a: Any, b: Any) -> bool:
    return bool(
        (request.step, request.operation.name) == ("plain", "solve")
        and request.has_one_kernel(a, b)
        and a.shape[-1] >= SMALLEST_KEPT
        and a.size
        and (jax.default_backend() == "gpu" or gpu_for(request.options.device))
    )


def _composed(request: StepRequest, a: Any, change: Any, x: Any = None, da: Any = None) -> Any:
    """A push or a pull, from plain steps."""
    if request.operation.name == "cholesky":
        return [(FRAMEWORK.push if request.step == "push" else FRAMEWORK.pull)(request, a, change)]
    if request.step == "push":
        return Framework.tangents(FRAMEWORK, request, (a, None), [x], da, change)
    of_b = FRAMEWORK.solve(request.inner(), a, change, (), "C")[0]
    return [of_b, -of_b * adjoint(x)]


def _shapes(*given: Any, request: StepRequest, has_a: bool) -> list[Any]:
    a, b = (x if x is None else x.shape for x in _placed(given, has_a)[:2])
    results = request.results(a, b, np.dtype(given[0].dtype), jnp.broadcast_shapes)
    return [jax.core.ShapedArray(*result) for result in results]


def _launch(*given: Any, request: StepRequest, has_a: bool, on_cpu: bool = False) -> Any:
    needs_gpu = request.step in ("keep", "pull") and request.operation.name == "solve"
    lacks_gpu = needs_gpu and on_cpu and not gpu_for(request.options.device)
    if request.step == "push" or (request.step == "pull" and lacks_gpu):
        return _composed(request, *_without_kept(request, given))
    shapes = _shapes(*given, request=request, has_a=has_a)
    if request.step == "keep" and (lacks_gpu or not given[0].size):
        lu, order = (jnp.zeros(x.shape, x.dtype) for x in shapes[3:])
        return [*FRAMEWORK.apply(replace(request, step="plain"), *given), lu + np.nan, order]
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in shapes]
    answer = partial(answer_xla, request.compute)
    # The GPU idles until the first launch, and making views of the buffers takes 0.1 ms.
    if needs_gpu and not on_cpu and (request.step == "keep" or given[3:]) and shapes[0].size:
        lu = given[3 if given[3:] else 0]
        prepare = partial(at_addresses, request.step, lu.shape, np.dtype(lu.dtype))
        answer = partial(launch_for_xla, prepare, request.options.device)
    callback = buffer_callback(answer, results)
    return request.masked(callback(*_placed(given, has_a)), jnp.where)


@lru_cache(maxsize=64)
def _compiled(**parameters: Any) -> Any:
    return jax.jit(partial(_step.bind, **parameters))


def _evaluate(*given: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(**parameters)(*given)


def _map(given: Any, axes: Any, *, request: StepRequest, has_a: bool) -> tuple[Any, list[int]]:
    pairs = list(zip(given, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    is_mapped = [axis is not None for axis in axes]
    # A matrix and its factors are mapped together, or not at all.
    together = [0, *range(2, len(given))] * has_a
    # The first two operands of a push or a pull give its results their shape.
    is_derivative = request.step in ("push", "pull")
    if is_derivative:
        together = [1] * any(is_mapped[2:])
        # Kept factors serve only a batch that is their own.
        if not all(is_mapped[2:3] + is_mapped[-2:]):
            moved, is_mapped = ([*_without_kept(request, x)] for x in (moved, is_mapped))
    elif request.step == "keep":
        together = [0, 1]
    if is_derivative or any(is_mapped[index] for index in together):
        for index in (index for index in together if not is_mapped[index]):
            moved[index], is_mapped[index] = jax.lax.broadcast(moved[index], (size,)), True
    outputs = _step.bind(*request.aligned(moved, is_mapped), request=request, has_a=has_a)
    return outputs, [0] * len(outputs)


def _jvp(given: Any, changes: Any, *, request: StepRequest, has_a: bool) -> tuple[Any, Any]:
    operands = _placed(given, has_a)
    if request.step in ("push", "pull"):
        given = _without_kept(request, given)
        changes = tuple(map(ad.instantiate_zeros, changes[: len(given)]))
        outputs, tangents = jax.jvp(partial(_composed, request), tuple(given), changes)
        return outputs, tangents
    da, db = _placed([None if type(x) is ad.Zero else x for x in changes], has_a)[:2]
    if len(operands) == 2 and has_a:
        operands += FRAMEWORK.factors_for(request, operands[0])
    count = None
    if len(operands) == 2 and da is not None and _should_keep(request, *operands):
        request, count = replace(request, step="keep"), 3
    outputs, tangents = FRAMEWORK.apply(request, *operands), []
    if request.values and not (da is None and db is None):
        tangents = FRAMEWORK.tangents(request, operands, outputs, da, db)
    outputs = outputs[:count]
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in outputs[len(tangents) :]]
    return outputs, tangents + zeros


def _transpose(cotangents: Any, *given: Any, request: StepRequest, has_a: bool) -> list[Any]:
    """A plain step is linear in its second operand, and in no other."""
    (a, _, *arrays), results = _placed(given, has_a), [None] * len(given)
    is_zero = [type(x) is ad.Zero for x in cotangents]
    if request.step == "keep":
        request = replace(request, step="plain")
    if ad.is_undefined_primal(a) or (request.step == "plain" and not all(is_zero[1:])):
        raise TypeError("only a solution is linear, in its right-hand side. Use jax.vjp.")
    if all(is_zero):
        return results
    if request.step == "plain":
        changes = [FRAMEWORK.solve(request, a, cotangents[0], arrays, "T")[0]]
    else:
        other = replace(request, step="pull" if request.step == "push" else "push")
        g, *rest = (ad.instantiate_zeros(x).conj() for x in cotangents)
        kept = given[len(_without_kept(request, given)) :]
        changes = [x.conj() for x in FRAMEWORK.apply(other, a, g, *arrays[:1], *rest, *kept)]
    for index, g in zip(range(has_a, len(given), 2), changes, strict=False):
        if ad.is_undefined_primal(given[index]):
            shape = given[index].aval.shape
            total = g.sum(tuple(range(g.ndim - len(shape))))
            axes = [axis for axis, size in enumerate(shape) if size == 1]
            results[index] = total.sum(axes, keepdims=True)
    return results


_step.def_impl(_evaluate)
_step.def_abstract_eval(_shapes)
mlir.register_lowering(_step, mlir.lower_fun(_launch, multiple_results=True))
mlir.register_lowering(
    _step, mlir.lower_fun(partial(_launch, on_cpu=True), multiple_results=True), platform="cpu"
)
batching.primitive_batchers[_step] = _map
ad.primitive_jvps[_step] = _jvp
ad.primitive_transposes[_step] = _transpose
