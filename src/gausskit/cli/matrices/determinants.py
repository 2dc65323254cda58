"""Determinants, which are printed even where they are beyond the range of a float."""

import math
import sys
from dataclasses import replace
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.cli.console import progress_bar
from gausskit.cli.matrices import Request, answers, operands, reports, verdicts
from gausskit.formats.table import Table
from gausskit.formats.tables.writing import spell_number
from gausskit.linalg.api import stable_determinants
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.report import share_of
from gausskit.linalg.results import Result, Status


def run(path: str, log: bool, request: Request) -> None:
    clock, operation = reports.Clock(), answers.operation_of("factor", request)
    a = answers.read_matrix(path, request, clock).values
    result = _factor(operation, a, request, clock)
    clock.operations = reports.count_operations(operation.method.flops * a.shape[-1] ** 3, a)

    sign, logarithm, product = (np.asarray(part) for part in result.value)
    # The product of the pivots is the more accurate, but float64 may hold what float32 cannot.
    is_normal = np.isfinite(product) & (np.abs(product) >= np.finfo(a.dtype).tiny)
    with np.errstate(all="ignore"):
        size = np.exp(logarithm.astype(np.float64))
        value = np.where(is_normal, product, np.where(sign == 0, 0, sign * size))
    in_range = (sign == 0) | is_normal | ((size >= sys.float_info.min) & (size < math.inf))
    with clock.phase("write"):
        if log:
            pairs = np.stack([sign, logarithm], axis=-1)
            answers.deliver(Table(np.atleast_2d(pairs)), request)
        elif request.file is None and not request.as_json:
            for parts in zip(value.flat, sign.flat, logarithm.flat, in_range.flat, strict=True):
                print(spell_number(parts[0].item()) if parts[3] else _spell_huge(*parts[1:3]))
        elif request.file is not None and not in_range.all():
            raise ValueError("a determinant is beyond the range of float64; pass --log to save it")
        else:
            answers.deliver(Table(value), request)
    inline = {"value": np.where(in_range, value, np.nan), "sign": sign, "logabsdet": logarithm}
    # The logarithm's rounding error grows with its size, and is the determinant's relative error.
    loss = float(np.max(np.abs(logarithm), where=(sign != 0) & (log | ~is_normal), initial=1.0))
    reports.conclude(request, a, result, None, clock, {} if request.file else inline, loss)


def _factor(
    operation: Operation, a: NDArray[Any], request: Request, clock: reports.Clock
) -> Result:
    """The signs, logarithms and determinants as the value, with the verdicts."""
    with progress_bar("Factoring", quiet=request.quiet) as progress, clock.computing(request):
        # Factors are kept whole, so a stack that may be larger than the device goes in pieces.
        stack = a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:])
        parts = [stack[rows] for rows in operands.pieces(stack)] or [stack]
        results = [
            stable_determinants(
                part,
                operation,
                device=request.device,
                progress=share_of(progress, i, i + 1, len(parts)),
            )
            for i, part in enumerate(parts)
        ]
    fields = zip(*((*result.value, result.status, result.rcond) for result in results), strict=True)
    *value, status, rcond = (np.concatenate(field).reshape(a.shape[:-2]) for field in fields)
    result = Result(value, status, rcond, results[-1].device)
    troubles = replace(result, status=np.where(status == Status.SINGULAR, Status.OK, status))
    verdicts.announce(operation, a, troubles, keep_going=False)
    return result


def _spell_huge(sign: np.number[Any], logarithm: np.floating[Any]) -> str:
    """As many digits as the logarithm determines, and the power of ten."""
    digits = max(int(-math.log10(np.spacing(abs(logarithm)))) - 1, 1)
    size = Context(Emin=MIN_EMIN, Emax=MAX_EMAX).exp(Decimal(float(logarithm)))
    leading, exponent = f"{size:.{digits}e}".split("e")
    mantissa, power = sign.item() * float(leading), f"e{exponent}"
    imaginary = f"{mantissa.imag:+.{digits}f}{power}j" if isinstance(mantissa, complex) else ""
    return f"{mantissa.real:.{digits}f}{power}{imaginary}"
