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
from gausskit.device.interop.jax import answer_xla, refuse_narrowing
from gausskit.linalg.cholesky.gradient import LARGEST_ORDER
from gausskit.linalg.frontends.derivatives import Framework, StepRequest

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

    def push(self, request: StepRequest, factor: Any, change: Any) -> Any:
        """A step of its own, if its transpose can be the one kernel."""
        if not 0 < factor.shape[-1] <= LARGEST_ORDER:
            return super().push(request, factor, change)
        return self.apply(replace(request, step="push", kept=None), factor, change)[0]


FRAMEWORK = Tracers()


def _placed(given: Sequence[Any], has_a: bool) -> list[Any]:
    """With None for what a primitive cannot take: a missing matrix or right-hand side."""
    operands = [*given] if has_a else [None, *given]
    return operands + [None] * (len(operands) == 1)


def _composed(request: StepRequest, factor: Any, change: Any) -> list[Any]:
    rule = Framework.push if request.step == "push" else Framework.pull
    return [rule(FRAMEWORK, request, factor, change)]


def _shapes(*given: Any, request: StepRequest, has_a: bool) -> list[Any]:
    a, b = (x if x is None else x.shape for x in _placed(given, has_a)[:2])
    results = request.results(a, b, np.dtype(given[0].dtype), jnp.broadcast_shapes)
    return [jax.core.ShapedArray(*result) for result in results]


def _launch(*given: Any, request: StepRequest, has_a: bool) -> list[Any]:
    if request.step == "push":
        return _composed(request, *given)
    shapes = _shapes(*given, request=request, has_a=has_a)
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in shapes]
    callback = buffer_callback(partial(answer_xla, request.compute), results)
    return request.masked(callback(*_placed(given, has_a)), jnp.where)


@lru_cache(maxsize=64)
def _compiled(**parameters: Any) -> Any:
    return jax.jit(partial(_launch, **parameters))


def _map(given: Any, axes: Any, *, request: StepRequest, has_a: bool) -> tuple[Any, list[int]]:
    pairs = list(zip(given, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    is_mapped = [axis is not None for axis in axes]
    # A matrix and its factors are mapped together, or not at all.
    together = [0, *range(2, len(given))] * has_a
    if any(is_mapped[index] for index in together):
        for index in (index for index in together if not is_mapped[index]):
            moved[index], is_mapped[index] = jax.lax.broadcast(moved[index], (size,)), True
    outputs = _step.bind(*request.aligned(moved, is_mapped), request=request, has_a=has_a)
    return outputs, [0] * len(outputs)


def _jvp(given: Any, changes: Any, *, request: StepRequest, has_a: bool) -> tuple[Any, Any]:
    operands = _placed(given, has_a)
    if request.step in ("push", "pull"):
        changes = tuple(map(ad.instantiate_zeros, changes))
        outputs, tangents = jax.jvp(partial(_composed, request), tuple(given), changes)
        return outputs, tangents
    da, db = _placed([None if type(x) is ad.Zero else x for x in changes], has_a)[:2]
    if len(operands) == 2 and has_a:
        operands += FRAMEWORK.factors_for(request, operands[0])
    outputs, tangents = FRAMEWORK.apply(request, *operands), []
    if request.values and not (da is None and db is None):
        tangents = FRAMEWORK.tangents(request, operands, outputs, da, db)
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in outputs[len(tangents) :]]
    return outputs, tangents + zeros


def _transpose(cotangents: Any, *given: Any, request: StepRequest, has_a: bool) -> list[Any]:
    """A step is linear in its second operand, and in no other."""
    (a, b, *arrays), g, results = _placed(given, has_a), cotangents[0], [None] * len(given)
    if ad.is_undefined_primal(a) or any(type(x) is not ad.Zero for x in cotangents[1:]):
        raise TypeError("only a solution is linear, in its right-hand side. Use jax.vjp.")
    if type(g) is ad.Zero:
        return results
    if request.step == "plain":
        g = FRAMEWORK.solve(request, a, g, arrays, "T")[0]
    else:
        other = replace(request, step="pull" if request.step == "push" else "push")
        g = FRAMEWORK.apply(other, a, g.conj())[0].conj()
    shape = b.aval.shape
    g = g.sum(tuple(range(g.ndim - len(shape))))
    results[has_a] = g.sum([axis for axis, size in enumerate(shape) if size == 1], keepdims=True)
    return results


_step.def_impl(lambda *given, **parameters: _compiled(**parameters)(*given))
_step.def_abstract_eval(_shapes)
mlir.register_lowering(_step, mlir.lower_fun(_launch, multiple_results=True))
batching.primitive_batchers[_step] = _map
ad.primitive_jvps[_step] = _jvp
ad.primitive_transposes[_step] = _transpose
