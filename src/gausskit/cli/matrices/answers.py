"""Read, solve or fit or invert or factor, judge, write and report."""

import io
import math
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gausskit as gk
from gausskit.cli.console import progress_bar
from gausskit.cli.matrices import Request, operands, reports, residuals, symmetry, verdicts
from gausskit.device import selection
from gausskit.formats import systems, writing
from gausskit.formats.source import spell_path, split_name
from gausskit.formats.table import Labels, Table
from gausskit.linalg.api import stable_result
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.fitting import FITTING
from gausskit.linalg.frontends.routing import dispatch
from gausskit.linalg.keywords import assuming
from gausskit.linalg.results import Result, Status
from gausskit.linalg.run.call import Options
from gausskit.linalg.shapes import Systems

# A file gives its solution to a few digits.
_STATED_TOLERANCE = 1e-2


@dataclass(frozen=True, kw_only=True)
class _Computation:
    verb: str
    operation: Operation
    a: NDArray[Any]
    compute: Callable[..., Result]
    check: Callable[[NDArray[Any], NDArray[np.bool_]], residuals.Residual] | None
    operations: float
    shape: tuple[int, ...]
    rows: Labels
    columns: Labels
    stated: NDArray[Any] | None = None  # the answer according to the input file
    takes_out: bool = True


def solve(a_path: str, b_path: str | None, request: Request) -> None:
    clock, operation = reports.Clock(), operation_of("solve", request)
    a_table, b_table, stated = _read_system(a_path, b_path, request, clock, square=True)
    a, b = a_table.values, b_table.values
    n, shape = a.shape[-1], Systems(a.shape, b.shape).answer_shape
    unknowns_per_matrix = math.prod(shape) / max(math.prod(a.shape[:-2]), 1)
    unknowns = a_table.rows if request.transpose else a_table.columns
    job = _Computation(
        verb="Solving",
        operation=operation,
        a=a,
        compute=partial(stable_result, operation, a, b),
        check=partial(residuals.of_solution, a.swapaxes(-1, -2) if request.transpose else a, b),
        operations=operation.method.flops * n**3 + 2 * n * unknowns_per_matrix,
        shape=shape,
        stated=stated,
        rows=unknowns if len(shape) == b.ndim <= 2 else None,
        columns=b_table.columns if len(shape) == b.ndim <= 2 else None,
    )
    _run(job, request, clock)


def fit(a_path: str, b_path: str | None, request: Request) -> None:
    clock = reports.Clock()
    a_table, b_table, _ = _read_system(a_path, b_path, request, clock, square=False)
    a, b = a_table.values, b_table.values

    def compute(**options: Any) -> Result:
        outputs, device = dispatch(FITTING, (a, b), Options(False, stabilises=True, **options))
        x, squares, rank, status, rcond = outputs
        norms, tangents = residuals.of_fit(a, b, x, squares)
        return reports.Fitted(x, status, rcond, device, norms, rank, tangents)

    pairs = Systems(a.shape, b.shape, square=False)
    (short, long), shape = sorted(a.shape[-2:]), pairs.answer_shape
    job = _Computation(
        verb="Fitting",
        operation=FITTING,
        a=a,
        compute=compute,
        check=None,
        operations=2 * short**2 * (long - short / 3) + 4 * short * long * pairs.shape[-1],
        shape=shape,
        rows=a_table.columns if len(shape) == b.ndim <= 2 else None,
        columns=b_table.columns if len(shape) == b.ndim <= 2 else None,
    )
    _run(job, request, clock)


def invert(path: str, repeat: int, request: Request) -> None:
    clock, operation = reports.Clock(), operation_of("inv", request)
    a, rows, columns = read_matrix(path, request, clock)
    compute: Callable[..., Result] = partial(stable_result, operation, a)
    if repeat > 1:
        from gausskit.linalg.repeat import invert_repeatedly

        compute = partial(invert_repeatedly, a, repeat, operation=operation)
    is_inverse = repeat % 2 == 1
    job = _Computation(
        verb="Inverting",
        operation=operation,
        a=a,
        compute=compute,
        check=partial(residuals.of_inverse if is_inverse else residuals.of_round_trip, a),
        operations=3 * operation.method.flops * a.shape[-1] ** 3 * repeat,
        shape=a.shape,
        rows=columns if is_inverse else rows,
        columns=rows if is_inverse else columns,
        takes_out=repeat == 1,
    )
    _run(job, request, clock)


def cholesky(path: str, request: Request) -> None:
    clock, operation = reports.Clock(), operation_of("cholesky", request)
    a, rows, columns = read_matrix(path, request, clock)
    job = _Computation(
        verb="Factoring",
        operation=operation,
        a=a,
        compute=partial(stable_result, operation, a),
        check=partial(residuals.of_factor, a, upper=request.upper),
        operations=operation.method.flops * a.shape[-1] ** 3,
        shape=a.shape,
        rows=rows,
        columns=columns,
    )
    _run(job, request, clock)


def operation_of(name: str, request: Request) -> Operation:
    precision: Any = request.precision and str(request.precision)
    return assuming(
        name, precision, request.assume, not request.upper, request.transpose, request.equilibrate
    )


def read_matrix(path: str, request: Request, clock: reports.Clock) -> Table:
    """The one input of a command, ready to compute on."""
    _check_request(request, path)
    with clock.phase("read"):
        values, rows, columns = systems.read_square(path, request.hints)
        dtype = operands.choose_type(request.dtype, values)
        return Table(_prepare_matrix(path, values, dtype, request), rows, columns)


def _read_system(
    a_path: str, b_path: str | None, request: Request, clock: reports.Clock, *, square: bool
) -> systems.Equations:
    _check_request(request, a_path, b_path)
    with clock.phase("read"):
        a, b, stated = systems.read_system(
            a_path, b_path, request.hints, transposed=request.transpose, square=square
        )
        dtype = operands.choose_type(request.dtype, a.values, b.values)
        a = a._replace(values=_prepare_matrix(a_path, a.values, dtype, request))
        b_name = spell_path(b_path or a_path) + " (its right-hand side)" * (b_path is None)
        b = b._replace(values=operands.prepare(b_name, b.values, dtype, request.keep_going))
    return systems.Equations(a, b, stated)


def _prepare_matrix(
    path: str, values: NDArray[Any], dtype: np.dtype[Any], request: Request
) -> NDArray[Any]:
    a = operands.prepare(spell_path(path), values, dtype, request.keep_going)
    if request.assume:
        symmetry.require_hermitian(spell_path(path), a, values.dtype, lower=not request.upper)
    return a


def _check_request(request: Request, *inputs: str | None) -> None:
    """Refuse what is wrong with the options before a large file is read."""
    selection.requested(request.device)
    if request.checkpoint_every is not None and request.checkpoint is None:
        raise ValueError("--checkpoint-every needs --checkpoint FILE")
    files = [(Path(file).resolve(), name) for file, name in map(split_name, filter(None, inputs))]
    if request.file is not None:
        writing.check_output(request.file)
        output = writing.file_of(request.file)
        target = Path(output).resolve()
        names = {name for file, name in files if file == target}
        is_added = request.file not in (output, *(f"{output}:{name}" for name in names))
        if names and (is_added or (any(names) and systems.holds_several(output, request.hints))):
            raise ValueError(
                f"{output} is an input, and writing one array would replace all that it holds; "
                "give -o another file"
            )
        files.append((target, None))
    if request.checkpoint and request.checkpoint.resolve() in dict(files):
        raise ValueError("the inputs, the output and the checkpoint each need a file of their own")


def _run(job: _Computation, request: Request, clock: reports.Clock) -> None:
    options: dict[str, Any] = {"device": request.device}
    if request.checkpoint:
        options["checkpoint"] = gk.Checkpoint(request.checkpoint, every=request.checkpoint_every)
    # How much work a resumed run has left is not known here, so it gets no rate.
    if not (request.checkpoint and request.checkpoint.exists()):
        clock.operations = reports.count_operations(job.operations, job.a)

    with _unwinding_on_sigterm(), ExitStack() as stack:
        mapped: list[NDArray[Any]] = []
        if request.file is not None:
            writing.check_output(request.file, len(job.shape))
            is_large = math.prod(job.shape) * job.a.itemsize > operands.LARGE_BYTES
            if is_large and job.takes_out and job.a.ndim > 2 and writing.is_plain_npy(request.file):
                mapped = stack.enter_context(
                    writing.mapped_output(request.file, job.shape, job.a.dtype)
                )
        result, residual = _compute(job, request, clock, options, mapped)
        with clock.phase("write"):
            if mapped:
                result = replace(result, value=None)
                stack.close()
            else:
                deliver(Table(result.value, job.rows, job.columns), request)
    inline = {"rows": job.rows, "columns": job.columns, "value": result.value}
    reports.conclude(request, job.a, result, residual, clock, {} if request.file else inline)


def _compute(
    job: _Computation,
    request: Request,
    clock: reports.Clock,
    options: dict[str, Any],
    mapped: list[NDArray[Any]],
) -> tuple[Result, residuals.Residual | None]:
    out = {"out": mapped[0]} if mapped else {}
    with progress_bar(job.verb, quiet=request.quiet) as progress, clock.computing(request):
        result = job.compute(progress=progress, **options, **out)
    verdicts.announce(job.operation, job.a, result, keep_going=request.keep_going)
    if job.stated is not None:
        difference = np.abs(result.value - job.stated).max()
        if not difference <= _STATED_TOLERANCE * np.abs(result.value).max():
            message = "the solution stored in the file differs from this one"
            warnings.warn(f"{message} by up to {difference:.3g}", stacklevel=1)
    answered = np.asarray(result.status) <= Status.ILL_CONDITIONED
    if (
        job.check
        and result.value.size
        and answered.any()
        and (request.as_json or not request.quiet)
    ):
        return result, job.check(result.value, answered)
    return result, None


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let a half-written output, which may be huge, be removed before the process ends."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def deliver(table: Table, request: Request) -> None:
    """Write the result to its file or print it, unless it is to go into the JSON object."""
    if request.file is not None:
        with progress_bar("Writing", quiet=request.quiet) as progress:
            writing.write(request.file, table, progress)
    elif not request.as_json:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # Windows' code pages lack most letters.
        writing.write_text(sys.stdout, *table)
        sys.stdout.flush()
