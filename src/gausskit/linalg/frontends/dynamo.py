"""Public functions under ``torch.compile``, whose first stage, Dynamo, reads this module's code.

It is told to take a whole call as one node. The next stage runs that node on fake tensors, and so
finds the operator and the derivatives of ``frontends.torch``.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad

from gausskit.linalg.frontends import TRACEABLE
from gausskit.linalg.frontends.derivatives import device_name
from gausskit.linalg.frontends.torch import at_dual_level, compiling
from gausskit.linalg.results import LstsqResult, Result, SlogdetResult
from gausskit.linalg.run.call import Options


def fits_a_graph(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    given = [*arguments, *options.values()]
    if given and isinstance(given[0], tuple):  # cho_solve's pair
        given = [*given[0], *given[1:]]
    return (
        all(x is None or isinstance(x, (torch.Tensor, str, int)) for x in given)
        and any(isinstance(x, torch.Tensor) for x in given)
        and not _is_exporting()
    )


def call(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    outputs = _node(name, arguments, options, _dual_level())
    if name.endswith("_ex"):
        value, status, rcond = outputs
        return Result(value, status, rcond, _device_name(options.get("device")))
    if name == "lstsq":
        return LstsqResult(*outputs)
    return SlogdetResult(*outputs) if name == "slogdet" else outputs[0]


def _node(
    name: str, arguments: tuple[Any, ...], options: dict[str, Any], level: int
) -> tuple[Any, ...]:
    token = compiling.set(True)
    try:
        result = at_dual_level(level, lambda: TRACEABLE[name](*arguments, **options))
    finally:
        compiling.reset(token)
    if isinstance(result, Result):
        return result.value, result.status, result.rcond
    return tuple(result) if isinstance(result, tuple) else (result,)


def _device_name(device: str | None) -> str:
    return device_name(Options(False, device))


def _dual_level() -> int:
    return int(forward_ad._current_level)


def _is_exporting() -> bool:
    """Asked outside the trace, within which PyTorch 2.11 always says yes."""
    return bool(torch.compiler.is_exporting())


torch.compiler.allow_in_graph(_node)
torch.compiler.assume_constant_result(_device_name)
torch.compiler.assume_constant_result(_dual_level)
torch.compiler.assume_constant_result(_is_exporting)
