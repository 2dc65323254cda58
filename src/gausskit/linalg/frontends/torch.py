"""Tensors that are differentiated, mapped, compiled or captured. Plain ones never come here.

One ``autograd.Function`` serves every transform. In a compiled graph it leaves one operator.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch._C import _functorch
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import forward_ad
from torch.utils import _pytree

from gausskit.device.interop import NUMPY, uncompiled
from gausskit.device.interop.torch import TORCH_TYPES, dtype_of, is_captured, is_traced, viewed
from gausskit.linalg.cholesky import Cholesky, Triangular
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends.derivatives import Framework, StepRequest, adjoint, device_name
from gausskit.linalg.gradients import gpu_for
from gausskit.linalg.lu import LU
from gausskit.linalg.qr import LeastSquares
from gausskit.linalg.results import Result
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.reuse import Reusable
from gausskit.linalg.shapes import Shape

# Set while torch.compile follows a public function.
compiling = ContextVar("compiling", default=False)

_METHODS = {method.__name__: method for method in (LU, Cholesky, Triangular, LeastSquares)}


class Tensors(Framework):
    xp = torch

    def dtype_of(self, value: Any) -> np.dtype[Any]:
        return dtype_of(value) if torch.is_tensor(value) else NUMPY.view(value).dtype

    def converted(self, value: Any, dtype: np.dtype[Any], among: Sequence[Any]) -> Any:
        places = {x.device for x in among if torch.is_tensor(x)}
        if len(places) > 1:
            raise TypeError(
                f"the tensors are on {sorted(map(str, places))}. Put them on one device."
            )
        if torch.is_tensor(value):
            return value if value.dtype is TORCH_TYPES[dtype] else value.to(TORCH_TYPES[dtype])
        return torch.tensor(np.array(NUMPY.view(value), dtype), device=next(iter(places), None))

    def apply(self, request: StepRequest, a: Any, b: Any = None, *arrays: Any) -> Sequence[Any]:
        operands = a, b, *arrays
        if not (torch.is_grad_enabled() or _is_transforming()):
            return _forward(request, *operands)
        is_plain = not torch._C._are_functorch_transforms_active()
        outputs: Sequence[Any] = (
            _apply_at_once(request, *unwrap_dead_wrappers(operands))
            if is_plain
            else _Differentiable.apply(request, *operands)
        )
        return outputs

    def start(self, request: StepRequest, a: Any, b: Any, *arrays: Any) -> Sequence[Any]:
        if compiling.get() or is_captured(b if a is None else a):
            request = request.quiet()
            if request.operation.name == "inv":  # With factors it would need the host.
                request = replace(request, kept=None)
        has_derivatives = forward_ad._current_level >= 0 or (
            torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (a, b))
        )
        if has_derivatives and not arrays and request.is_worth_keeping(a):
            kept = self.keep(request.quiet(), a, warned=False)
            if kept is None:
                arrays = tuple(self.factors_for(request, a))
                request = request.quiet()
            # The usual route knows what to say of trouble, and how to mend it.
            elif not (request.options.strict and kept.status.any()):
                request = replace(request, kept=kept)
        if arrays:
            request = request.quiet()
        elif request.options.strict:
            options = request.options._replace(mended=[])
            request = StepRequest(request.operation, options, request.kept, request.masks)
        return self.apply(request, a, b, *arrays)

    def keep(self, request: StepRequest, a: Any, *, warned: bool = True) -> Reusable | None:
        while _functorch.is_gradtrackingtensor(a):
            a = _functorch.get_unwrapped(a)
        if compiling.get() or _functorch.is_functorch_wrapped_tensor(a):
            return None
        options = (request.quiet() if is_captured(a) else request).options
        with torch._C._DisableFuncTorch():
            return Reusable.of(request.operation, viewed(a.detach()), options, warned=warned)

    def constant(self, a: Any) -> Any:
        return a.detach()

    def conjugate(self, a: Any) -> Any:
        return a.conj().resolve_conj()

    def ones(self, like: Any) -> Any:
        return torch.ones(like.shape[-2:], dtype=like.dtype, device=like.device)

    def matmul(self, a: Any, b: Any) -> Any:
        # A batch of outer products takes cuBLAS many times as long.
        with torch._C._DisableAutocast():
            return a * b if a.shape[-1] == 1 else a @ b

    def check(self, request: StepRequest, shapes: Sequence[Shape], dtype: np.dtype[Any]) -> None:
        layers = _functorch.get_interpreter_stack() or ()
        is_lost = is_traced() or any(layer.key().name == "Functionalize" for layer in layers)
        if is_lost and not compiling.get():
            raise TypeError(
                "gausskit cannot be traced by torch.export, make_fx, functionalize or fake "
                "tensors, which would lose its derivatives. Use torch.compile, or torch.linalg."
            )
        # A compiler's sizes may be symbols. The operator checks those when it runs.
        is_known = all(type(size) is int for shape in shapes for size in shape)
        super().check(request, shapes if is_known else [], dtype)

    def _one_kernel(self, request: StepRequest, a: Any, x: Any) -> StepRequest | None:
        """The step that is a whole backward pass, if there is one. It has no derivatives."""
        operation, options = request.operation, request.options
        is_last = not torch.is_grad_enabled() and forward_ad._current_level < 0
        if not (is_last and request.has_one_kernel(a, x)):
            return None
        # It cannot mend an unstable matrix.
        if operation.name == "solve" and (
            options.mended or not (x.is_cuda or gpu_for(options.device))
        ):
            return None
        return StepRequest(operation, Options(False, options.device), None, request.masks, "pull")

    def gradients(
        self,
        request: StepRequest,
        operands: Sequence[Any],
        values: Sequence[Any],
        given: Sequence[Any],
        of_a: bool,
    ) -> tuple[Any, Any]:
        """Of a and b, from those of the values. Autograd sums them over broadcast axes."""
        (a, b, *arrays), x, times = operands, values[0], self.matmul
        # A hook can change a gradient's type in place, which autograd does not check.
        operation, g, gb = request.operation, given[0].to(x.dtype), None
        if operation.name == "cholesky":
            step = self._one_kernel(request, a, x)
            return self.apply(step, x, g)[0] if step else self.pull(request, x, g), None
        if operation.name == "solve" and of_a and (step := self._one_kernel(request, a, x)):
            gb, ga = self.apply(step, a, g, x)
            return ga, gb
        inner = request.inner()
        if operation.name == "inv":
            ga = -times(times(x.mH, g), x.mH)
        elif "det" in operation.name:
            scale = g * x.conj()
            if operation.name == "slogdet":
                scale = given[1] + (scale - scale.real)
            ga = scale[..., None, None] * self.inverse(request, a).mH
        else:
            gb = direct = self.solve(inner, a, g, arrays, "C")[0]
            if operation.name == "lstsq":
                residual = b - times(a, x)
                gb = gb + 2 * given[1][..., None, :] * residual
            if not of_a:
                return None, gb
            left, right = [-gb], [x]
            if operation.name == "lstsq" and a.shape[-2] >= a.shape[-1]:
                left, right = [*left, residual], [x, self.apply(inner, a, direct)[0]]
            elif operation.name == "lstsq":
                left.append(self.solve(inner, a, x, (), "C")[0])
                right.append(g - times(a.mH, direct))
            ga = self._outer(a, *(torch.cat(y, -1) if y[1:] else y[0] for y in (left, right)))
        return self.folded(operation, ga), gb

    def _outer(self, a: Any, left: Any, right: Any) -> Any:
        if prod(a.shape[:-2]) != 1:
            return self.matmul(left, adjoint(right))
        # One matrix serves the whole batch, which need not have a gradient for each system.
        left, right = (y.movedim(-2, 0).flatten(1) for y in (left, right))
        return self.matmul(left, adjoint(right)).reshape(a.shape)


FRAMEWORK = Tensors()
_pytree.register_pytree_node(
    Result,
    lambda result: ([result.value, result.status, result.rcond], result.device),
    lambda arrays, device: Result(*arrays, device=device),  # type: ignore[misc]
)


def _is_transforming() -> bool:
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def at_dual_level(level: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """A compiled graph enters forward mode without telling ``forward_ad``, which we ask."""
    known = forward_ad._current_level
    if level <= known:
        return function(*arguments)
    forward_ad._current_level = level
    try:
        return function(*arguments)
    finally:
        forward_ad._current_level = known


def _forward(request: StepRequest, *operands: Any) -> tuple[Any, ...]:
    if is_traced():
        if request.kept:
            raise TypeError("gausskit cannot trace kept factors. Use solve, or torch.linalg.")
        a, b, *arrays = operands
        return tuple(_operator(a, b, arrays, _spelt(request)))
    return tuple(_compute(request, *operands))


def _compute(request: StepRequest, *operands: Any) -> list[Any]:
    views = [x if x is None else viewed(x) for x in operands]
    options = request.options
    if options.strict or not options.stabilises:
        return request.masked(request.compute(*views), torch.where)
    # Stabilising reads every verdict back, so it waits until one of them is known to ask for it.
    outputs = request.quiet().compute(*views)
    is_unstable = request.unstable(outputs)
    if is_unstable is None or is_captured(is_unstable):
        return request.quiet().masked(outputs, torch.where)
    return request.compute(*views) if is_unstable.any() else outputs


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(request: StepRequest, *operands: Any) -> tuple[Any, ...]:
        # A view that was made in here could not be changed in place.
        return tuple(x.detach() for x in _forward(request, *operands))

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        request, a, b, *arrays = inputs
        context.request, context.outputs = request, len(outputs)
        context.level = forward_ad._current_level
        name = request.operation.name
        # Only what is used again, so that the rest may be freed or changed.
        a, b = None if name in ("inv", "cholesky") else a, b if name == "lstsq" else None
        saved = *outputs[: request.values], a, b, *arrays
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)
        context.mark_non_differentiable(*outputs[request.values :])
        # Or else each verdict would get a gradient of zeros.
        context.set_materialize_grads(False)

    @staticmethod
    @uncompiled
    def backward(context: Any, *given: Any) -> tuple[Any, ...]:
        saved, count = context.saved_tensors, context.request.values
        values, operands = saved[:count], saved[count:]
        pairs = zip(values, given, strict=False)
        filled = [torch.zeros_like(x) if g is None else g for x, g in pairs]
        arguments = context.request, operands, values, filled, context.needs_input_grad[1]
        gradients = at_dual_level(context.level, FRAMEWORK.gradients, *arguments)
        return None, *gradients, *(None,) * len(operands[2:])

    @staticmethod
    def jvp(context: Any, _: None, da: Any, db: Any, *__: Any) -> tuple[Any, ...]:
        count, tangents = context.request.values, []
        # PyTorch turns forward mode off in here, at every level, so that an outer jvp would
        # silently see constants. Only this level's tangents must be left out.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in context.saved_tensors
            ]
            if count and not (da is None and db is None):
                tangents = FRAMEWORK.tangents(context.request, saved[count:], saved, da, db)
        return *tangents, *(None,) * (context.outputs - len(tangents))

    @staticmethod
    def vmap(_: Any, axes: Any, request: StepRequest, *operands: Any) -> tuple[Any, int]:
        pairs = zip(operands, axes[1:], strict=True)
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        aligned = request.aligned(moved, [axis is not None for axis in axes[1:]])
        return tuple(FRAMEWORK.apply(request.quiet(), *aligned)), 0


# Function.apply first binds its arguments to a signature, which takes longer than a launch.
_apply_at_once = super(torch.autograd.Function, _Differentiable).apply


def _spelt(request: StepRequest) -> str:
    """An operator takes no objects, and a compiled graph outlives the process."""
    device = None if request.options.device is None else device_name(request.options)
    fields = {**request.operation._asdict(), "method": request.operation.method.__name__}
    return json.dumps({**fields, "device": device, "step": request.step})


@lru_cache(maxsize=256)
def _read(text: str) -> StepRequest:
    fields = json.loads(text)
    fields["method"], device, step = (
        _METHODS[fields["method"]],
        fields.pop("device"),
        fields.pop("step"),
    )
    return StepRequest(Operation(**fields), Options(False, device), step=step).quiet()


def _run_compiled(a: Any, b: Any, arrays: Any, request: str) -> list[Any]:
    # An operator runs below autograd, and cannot see whether its operands have tangents.
    if forward_ad._current_level >= 0:
        raise TypeError(
            "gausskit would lose its tangents in a compiled function that is called under "
            "dual_level. Enter dual_level inside the function, or use torch.func.jvp."
        )
    return _compute(_read(request), a, b, *arrays)


def _empty_outputs(a: Any, b: Any, arrays: Any, request: str) -> list[Any]:
    shapes = a.shape, None if b is None else tuple(b.shape)
    results = _read(request).results(*shapes, dtype_of(a), torch.broadcast_shapes)
    return [a.new_empty(shape, dtype=TORCH_TYPES[dtype]) for shape, dtype in results]


_operator = torch.library.custom_op(
    "gausskit::compute",
    _run_compiled,
    mutates_args=(),
    schema="(Tensor a, Tensor? b, Tensor[] arrays, str request) -> Tensor[]",
)
_operator.register_fake(_empty_outputs)
