"""Factor in single precision and refine to double, as LAPACK's dsgesv does.

A matrix is solved again in double precision if its single-precision factors are not OK, or if
refinement does not meet the stopping rule in time. Both functions take stacks, treat columns as
independent, and return the verdicts of the matrices alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.device.copying import copy, packed
from gausskit.linalg import on_device
from gausskit.linalg.lu import host
from gausskit.linalg.lu.host import Stack
from gausskit.linalg.on_device import Options
from gausskit.linalg.results import Status
from gausskit.linalg.shapes import single_type
from gausskit.linalg.summary import summaries_of

MOST_STEPS = 30

_SOURCE = on_device.KERNELS / "refine.cl"
_COLUMNS = 4  # of the residual, for each pass over the matrix
_TEAM = 64
_CONVERGED, _PENDING = -1, 0
_DOUBLE = np.dtype(np.float64)


def pays(n: int, k: int) -> bool:
    """With more right-hand sides, the residuals alone cost more than factoring in double."""
    return 0 < k <= max(_COLUMNS, n // 16)


def refine_on_device(device: Device, a: Array, options: Options, b: Array) -> on_device.Answer:
    count, n, k = b.shape
    single = single_type(b.dtype)
    factored = on_device.factor(device, a, single, options)
    x, r = device.empty(b.shape, b.dtype), device.empty(b.shape, b.dtype)
    row_sums = device.empty((count, n), _DOUBLE)
    state = device.empty((count,), np.int8)
    device.zero(x)
    copy(device, r, b)
    copy(device, state, factored.status)

    launch = partial(on_device.launch_each, device, _SOURCE, COLUMNS=_COLUMNS)
    wide = n >= _TEAM and not device.limits.cpu_kernels and device.limits.max_group >= _TEAM
    team = _TEAM if wide else 1
    summaries = summaries_of(device)
    for step in range(1 + MOST_STEPS):
        correction = factored.solve(packed(device, r, single))[0]
        launch("advance", x.nbytes // _DOUBLE.itemsize, x, correction, state, count, n * k)
        for first in range(0, k, _COLUMNS):
            operands: tuple[Argument, ...] = a, *a.strides, b, *b.strides, x, state
            sizes = count, n, k, first, int(step == first == 0)
            launch("residual", count * n, r, row_sums, *operands, *sizes, team=team)
        word = summaries.take()
        launch("assess", count, r, row_sums, x, state, word, count, n, k, team=team)
        unfinished = summaries.redeem(word)[0]
        if not unfinished & 1 << _PENDING:
            break
    status, rcond = factored.status, packed(device, factored.rcond, _DOUBLE)
    del factored
    if not unfinished:
        return x, status, rcond

    failed = np.flatnonzero(device.to_host(state) != _CONVERGED).astype(np.int64)
    if len(failed) == count:
        return on_device.factor(device, a, b.dtype, Options()).solve(b)
    chosen = device.to_device(failed)

    def exchange(whole: Array, part: Array | None = None) -> Array:
        """Put ``part`` in the failed matrices' places, or without it take those out."""
        moved = part or device.empty((len(failed), *whole.shape[1:]), whole.dtype)
        sizes = *moved.shape, int(part is not None)
        launch("exchange", moved.size, moved, whole, *whole.strides, chosen, *sizes)
        return moved

    again, *verdicts = on_device.factor(device, exchange(a), b.dtype, Options()).solve(exchange(b))
    exchange(x, again)
    for whole, part in zip((status, rcond), verdicts, strict=True):
        patched = device.to_host(whole)
        patched[failed] = device.to_host(part)
        device.upload(whole, patched)
    return x, status, rcond


def refine_on_host(device: Device | None, a: Stack, b: Stack) -> host.Answer:
    """All double precision is the host's. ``device``, in a session, does the single precision."""
    n = a.shape[-1]
    x = np.zeros(b.shape, b.dtype)
    with np.errstate(all="ignore"):
        solve = _single_solver(device, a.astype(single_type(b.dtype)))
        allowed = np.abs(a).sum(axis=2).max(axis=1)[:, None] * np.sqrt(n) * 2.0**-53
        correction, status, rcond = solve(b)
        pending, failed = status == Status.OK, status != Status.OK
        for step in range(1 + MOST_STEPS):
            x[pending] += correction[pending]
            r = b - a @ x
            x_norms = _rough_norms(x)
            failed |= ~np.isfinite(x_norms).all(axis=1)
            pending &= ~failed & ~(_rough_norms(r) <= allowed * x_norms).all(axis=1)
            if step == MOST_STEPS or not pending.any():
                break
            correction = solve(r)[0]
    rcond = rcond.astype(_DOUBLE)
    failed |= pending
    if failed.any():
        x[failed], status[failed], rcond[failed] = host.solve_columns(a[failed], b[failed])
    return x, status, rcond


def _single_solver(device: Device | None, a: Stack) -> Callable[[Stack], Sequence[Stack]]:
    if device is None:
        factors = host.factor(a, a.dtype)
        return lambda b: factors.solve(b.astype(a.dtype))
    factored = on_device.factor(device, device.to_device(a), a.dtype, Options())
    return lambda b: [*map(device.to_host, factored.solve(device.to_device(b.astype(a.dtype))))]


def _rough_norms(stack: Stack) -> Stack:
    norms: Stack = (np.abs(stack.real) + np.abs(stack.imag)).max(axis=1)
    return norms
