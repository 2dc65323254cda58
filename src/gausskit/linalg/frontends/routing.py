"""Send a call through the front end that its arrays need, if they need one."""

from collections.abc import Sequence
from typing import Any

from gausskit.labels import split_labels
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends import in_order_of, is_lazy, needs_frontend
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
    outputs, plan, _ = call.run(operation, values, options)
    return outputs, plan.place.name


def judged(operation: Operation, values: Sequence[Any], options: Options) -> Result:
    (value, status, rcond), device = dispatch(operation, values, options)
    return Result(value, status, rcond, device)
