"""Determinants, which are printed even where they are beyond the range of a float."""

import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gausskit as gk
from gausskit.cli.console import progress_bar
from gausskit.cli.matrices import Request, answers, operands, reports
from gausskit.formats import systems
from gausskit.formats.table import Table
from gausskit.formats.tables.text import spell_number
from gausskit.linalg.results import Result, Status
from gausskit.linalg.verdicts import complain


def run(path: str, log: bool, request: Request) -> None:
    answers.check_request(request, path)
    clock = reports.Clock()
    with clock.phase("read"):
        values = systems.read_square(path, request.hints).values
        a = operands.prepare(path, values, operands.choose_type(request.dtype, values))
    result = _factor(a, request, clock)
    clock.operations = reports.count_operations(2 / 3 * a.shape[-1] ** 3, a)

    sign, logarithm = (np.asarray(part) for part in result.value)
    with np.errstate(all="ignore"):
        size = np.exp(logarithm.astype(np.float64))
        value = np.where(sign == 0, 0, sign * size)
    in_range = (sign == 0) | ((size >= sys.float_info.min) & (size < math.inf))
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
    loss = float(np.max(np.abs(logarithm), where=sign != 0, initial=1.0))
    reports.conclude(request, a, result, None, clock, {} if request.file else inline, loss)


def _factor(a: NDArray[Any], request: Request, clock: reports.Clock) -> Result:
    """The signs and logarithms as the value, with the verdicts."""
    with progress_bar("Factoring", quiet=request.quiet) as progress:
        if a.ndim == 2:
            with suppress(np.linalg.LinAlgError), clock.computing(request):
                lu = gk.lu_factor(a, device=request.device, progress=progress)
                doubtful = not lu.rcond >= np.finfo(a.dtype).eps
                status = Status.ILL_CONDITIONED if doubtful else Status.OK
                return Result(lu.slogdet(), np.int8(status), lu.rcond, lu.device)
        # Unlike lu_factor, these two take singular matrices and stacks larger than the device.
        verdicts = gk.solve_ex(a, np.zeros(a.shape[-1], a.dtype), device=request.device)
        with clock.computing(request):
            pair = gk.slogdet(a, device=verdicts.device, progress=progress)
    complain(np.where(verdicts.status == Status.SINGULAR, 0, verdicts.status), verdicts.rcond)
    return Result(pair, verdicts.status, verdicts.rcond, verdicts.device)


def _spell_huge(sign: np.number[Any], logarithm: np.floating[Any]) -> str:
    """As many digits as the logarithm determines, and the power of ten."""
    exponent, fraction = divmod(float(logarithm) / math.log(10), 1)
    digits = max(int(-math.log10(np.spacing(abs(logarithm)))) - 1, 1)
    mantissa = sign.item() * 10**fraction
    power = f"e{exponent:+.0f}"
    imaginary = f"{mantissa.imag:+.{digits}f}{power}j" if isinstance(mantissa, complex) else ""
    return f"{mantissa.real:.{digits}f}{power}{imaginary}"
