"""Take a call from the caller's arrays to a plan, and its verdicts to errors and warnings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.device.contract import Device, end_interrupted_session
from gausskit.device.interop import NUMPY, Home, home_of
from gausskit.device.selection import DeviceChoice
from gausskit.errors import DeviceMemoryError
from gausskit.linalg import verdicts
from gausskit.linalg.blas.stacks import as_columns, transposed
from gausskit.linalg.factorisation import Factors, Operation
from gausskit.linalg.places import HOST, Place
from gausskit.linalg.report import EACH, SUMMARY, Progress, Report, Trouble, trouble_in
from gausskit.linalg.results import Status
from gausskit.linalg.run import cost, rank, streaming
from gausskit.linalg.run.plan import Plan, plan_for
from gausskit.linalg.run.stabilise import fetch, stabilise
from gausskit.linalg.run.work import Work, work_of
from gausskit.linalg.shapes import Shape
from gausskit.resume import Checkpointer


class Options(NamedTuple):
    # Raise and warn, and give no verdicts. This also stabilises.
    strict: bool
    device: DeviceChoice = None
    out: NDArray[Any] | None = None
    progress: Progress | None = None
    checkpoint: Checkpointer | None = None
    # Leave no matrix UNSTABLE, and no fit without an answer for lost rank.
    stabilises: bool = False
    # Where these matrices start in a Dask array.
    origin: Shape = ()
    # Gets the numbers of the systems that were stabilised.
    mended: list[int] | None = None


# The work's outputs as the caller's kind of array (if strict, only its values), the plan that made
# them, and any factors.
Answer = tuple[list[Any], Plan, Factors | None]


def run(operation: Operation, values: Sequence[Any], options: Options) -> Answer:
    home = home_of(*values)
    operands = [*map(home.view, values)]
    if operation.trans != "N" and len(operands[0].shape) > 1:
        operands[0] = transposed(operands[0])
    wanted, from_host = home.choose(options.device), home.device is None
    a, b, asked = operands[0], operands[-1], (operation, operands, wanted, from_host)
    if isinstance(wanted, str):
        plan = _find_plan(*asked)
    else:
        # Where the place is given, one look-up is enough.
        key = operation, a.shape, a.dtype, b.shape, b.dtype, from_host
        plan = wanted.cached(key, _find_plan, *asked)
    if options.out is not None:
        _check_out(options.out, home, plan.work, operands)
    if options.checkpoint is not None and not from_host:
        raise TypeError(f"checkpoint= is for NumPy input, but this is {home.kind}'s, on a device")
    try:
        return _again(plan, home, a, b, options) or run_plan(plan, home, operands, options)
    except DeviceMemoryError:
        if plan.place is HOST or wanted != "auto" or operation.precision == "tensor":
            raise
    return run_plan(plan_for(HOST, plan.work), home, operands, options)


def _find_plan(
    operation: Operation, operands: Sequence[Any], wanted: str | Device, from_host: bool
) -> Plan:
    work = work_of(operation, operands)
    return plan_for(cost.choose(wanted, work, from_host=from_host), work)


def _again(plan: Plan, home: Home, a: Any, b: Any, options: Options) -> Answer | None:
    """A strict call of one value whose launch the plan has kept, unless a matrix proves unstable.

    The device idles until the launch, and `run_plan` would make a short call a tenth longer.
    """
    work, device = plan.work, plan.place.device
    if not (options.strict and device and work.values == 1) or options.progress:
        return None
    launch = plan.kept_launch(a, as_columns(b) if work.has_vector else b, 0, SUMMARY)
    if not (launch and (summaries := plan.summaries)):
        return None
    try:
        with device.session(home.queue):
            value, summary = home.empty(device, *plan.results[0]), summaries.take()
            launch(a, b, value, value, summary, summary, summary)
            given = home.give(device, value)
            if trouble := summaries.trouble(summary, work.dtype):
                if trouble.status == Status.UNSTABLE:
                    return None
                _announce(plan.place, work, [a], trouble, options)
    except KeyboardInterrupt as interrupt:
        end_interrupted_session(interrupt)
        raise
    return [given], plan, None


def run_plan(plan: Plan, home: Home, operands: list[Any], options: Options) -> Answer:
    place, work, factors = plan.place, plan.work, None
    out, progress, checkpoint = options.out, options.progress, options.checkpoint
    if work.has_vector:
        operands[1] = as_columns(operands[1])
    try:
        with place.session(home.queue):
            if work.is_empty:
                # A 0 x 0 matrix is OK, with a determinant and an rcond of 1.
                pairs = zip(work.outputs, work.results, strict=True)
                arrays = [np.full(x[0], name in ("value", "rcond"), x[1]) for name, x in pairs]
                outputs = _give(home, place, arrays, work, options)
            elif home.device is None and streaming.is_needed(work, operands, out, checkpoint):
                arrays = streaming.compute(place, work, operands, out, progress, checkpoint)
                _settle(place, HOST, work, operands, arrays, options)
                outputs = _give(home, HOST, arrays, work, options)
            else:
                outputs, factors = _run_whole(plan, home, operands, options)
    except KeyboardInterrupt as interrupt:
        end_interrupted_session(interrupt)
        raise
    if out is not None:
        outputs[0] = out
    if progress:
        progress(1.0)
    return outputs, plan, factors


def _run_whole(
    plan: Plan, home: Home, operands: Sequence[Any], options: Options
) -> tuple[list[Any], Factors | None]:
    place, work, progress, device = plan.place, plan.work, options.progress, plan.place.device
    arrays = plan.upload(operands)
    empty: Any = home.empty if device else lambda _, *result: np.empty(*result)
    if options.strict and device and plan.summaries:
        # Only a summary of the verdicts is read, and only kept factors need any more written.
        outputs = [empty(device, *result) for result in plan.results[: work.values or None]]
        summary = plan.summaries.take()
        report = Report(summary, summary, summary, 0, SUMMARY, progress)
        if not work.values:
            report = Report(outputs[0], outputs[1], summary, 0, SUMMARY | EACH, progress)
        factors = plan.run(arrays, outputs, report)
        if work.goal == "triangle":
            outputs[0] = plan.trimmed(outputs[0])
        # Done before the wait below, so that it passes while the device works.
        given = [home.give(device, output) for output in outputs]
        trouble = plan.summaries.trouble(summary, work.dtype)
        if trouble is None:
            return given, factors
        if trouble.status != Status.UNSTABLE and not work.is_fit:
            _announce(place, work, operands, trouble, options)
            return given, factors
        del outputs, given, factors
        progress = None
    outputs = [empty(device, *result) for result in plan.results]
    report = Report.of_each(outputs[work.values], outputs[-1], progress)
    factors = plan.run(arrays, outputs[: work.values], report)
    outputs[0] = plan.trimmed(outputs[0])
    _settle(place, place, work, operands, outputs, options, factors)
    return _give(home, place, outputs, work, options), factors


def _settle(
    place: Place,
    holder: Place,
    work: Work,
    operands: Sequence[Any],
    outputs: Sequence[Any],
    options: Options,
    factors: Factors | None = None,
) -> None:
    """Act on each matrix's verdict. The work was done at ``place``; ``holder`` has the outputs."""
    if not (options.strict or options.stabilises):
        return
    status = holder.download(outputs[work.values])
    if not status.any():
        return
    if work.is_fit:
        lost, rcond = status == Status.SINGULAR, holder.download(outputs[-1])
        # Lost rank is only warned of, so it must hide no other trouble.
        for some in (status * ~lost, status * lost) if options.strict else ():
            _announce(place, work, operands, trouble_in(some, rcond), options)
        rank.refit(holder, work, operands, outputs, np.flatnonzero(lost))
        return
    unstable = stabilise(holder, work, operands, outputs)
    if options.mended is not None:
        options.mended.extend(unstable.tolist())
    if options.strict:
        trouble = trouble_in(*map(holder.download, outputs[work.values :]))
        _announce(place, work, operands, trouble, options)
    if unstable.size and factors and not work.values:
        factors.unstable = dict(zip(unstable, fetch(place, operands[0], unstable), strict=True))
        if options.strict:
            verdicts.warn_of_growth(unstable, work.batch)


def _announce(
    place: Place, work: Work, operands: Sequence[Any], trouble: Trouble | None, options: Options
) -> None:
    if trouble is None:
        return
    subject = verdicts.Subject(trouble, work.batch, options.origin)
    if "rcond" not in work.outputs:
        verdicts.announce_determinants(subject)
        return
    breakdown = partial(_breakdown, place, work, operands[0])
    verdicts.announce(subject, work.dtype, work.operation, breakdown)


def _breakdown(place: Place, work: Work, a: Any, index: Shape) -> int:
    places = zip(index[len(index) + 2 - len(a.shape) :], a.shape, strict=False)
    matrix = a[tuple(min(place, extent - 1) for place, extent in places)]
    return factor_again(place, work.operation, matrix, work.dtype).breakdown()


def factor_again(place: Place, operation: Operation, matrix: Any, dtype: np.dtype[Any]) -> Factors:
    """One that has failed, as for a determinant, whose factors keep the pivots up to there."""
    matrix = place.stack(place.upload(matrix, dtype), dtype)
    plan = plan_for(place, work_of(operation._replace(name="det", precision=None), [matrix]))
    return plan.factor(matrix, None)


def _give(
    home: Home, place: Place, arrays: Sequence[Any], work: Work, options: Options
) -> list[Any]:
    wanted = arrays[: work.values] if options.strict and work.values else arrays
    return [home.give(place.device, array) for array in wanted]


def _check_out(out: Any, home: Home, work: Work, operands: Sequence[Any]) -> None:
    if home is not NUMPY or not isinstance(out, np.ndarray):
        raise TypeError("out= must be a NumPy array, memory-mapped or not, and so must the input")
    shape, dtype = work.results[0]
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if not (out.flags.writeable and out.flags.c_contiguous):
        raise ValueError("out must be writable and C-contiguous. Open a file with mode 'w+'.")
    if any(np.may_share_memory(out, operand) for operand in operands):
        raise ValueError("out overlaps an input, and inputs are never changed. Give a new array.")
