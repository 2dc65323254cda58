"""Send a call through the front end that its arrays need, if they need one."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, cast

import numpy as np

from gausskit.device.interop import TransformedError, uncompiled
from gausskit.device.interop.compiling import Arguments, Value
from gausskit.labels import split_labels
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends import TRACEABLE, in_order_of, is_lazy, needs_frontend
from gausskit.linalg.frontends.derivatives import PLAIN_SOLVE, Framework, StepRequest, device_name
from gausskit.linalg.results import Result
from gausskit.linalg.run import call
from gausskit.linalg.run.call import Options


def dispatch(
    operation: Operation, values: Sequence[Any], options: Options
) -> tuple[list[Any], str]:
    """The outputs, and the name of the device."""
    if needs_frontend(*map(type, values)):
        equations = split_labels(values[0])[1 if operation.trans == "N" else 2]
        values = values[0], *(in_order_of(equations, b) for b in values[1:])
        if any(map(is_lazy, values)):
            from gausskit.linalg.frontends import dask

            return dask.run(operation, values, options)
    is_trained = "torch" in sys.modules and getattr(values[0], "requires_grad", False) is True
    if is_trained and operation == PLAIN_SOLVE:
        x = _for_training()(*values, options)
        if x is not None:
            return [x], ""
    try:
        try:
            outputs, plan, _ = call.run(operation, values, options)
            return outputs, plan.place.name
        except TransformedError as error:
            framework = framework_for(error)
        return framework.follow(StepRequest(operation, options), values), device_name(options)
    except np.linalg.LinAlgError as error:
        raise callers_error(error, values) from None


@cache
def _for_training() -> Callable[..., Any]:
    from gausskit.linalg.frontends import training

    return training.solve


def callers_error(error: np.linalg.LinAlgError, values: Sequence[Any]) -> Exception:
    torch = sys.modules.get("torch")
    if not (torch and any(map(torch.is_tensor, values))):
        return error
    from gausskit.device.interop.torch import LinAlgError

    return LinAlgError(*error.args)


def framework_for(error: TransformedError) -> Framework:
    if error.library == "jax":
        from gausskit.linalg.frontends import jax

        return jax.FRAMEWORK
    from gausskit.linalg.frontends import torch

    return torch.FRAMEWORK


def traceable(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Let ``torch.compile`` put a public function in its graph, where the arguments allow it."""
    name, eager = function.__name__, uncompiled(function)
    TRACEABLE[name] = function

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        import torch

        if torch.compiler.is_dynamo_compiling():
            import gausskit.linalg.frontends.dynamo as dynamo

            if dynamo.fits_a_graph(arguments, options):
                return cast(Value, dynamo.call(name, arguments, options))
        return eager(*arguments, **options)

    return call


def judged(operation: Operation, values: Sequence[Any], options: Options) -> Result:
    (value, *_, status, rcond), device = dispatch(operation, values, options)
    if "jax" in sys.modules:
        _make_results_pytrees()
    return Result(value, status, rcond, device)


@cache
def _make_results_pytrees() -> None:
    sys.modules["jax"].tree_util.register_dataclass(
        Result, ["value", "status", "rcond"], ["device"]
    )
