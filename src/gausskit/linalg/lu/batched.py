"""The engine for matrices of order 128 or less, which stay on chip: see ``linalg.engine``.

``Factors.pivots`` holds, for each row of the factors, the number of the row of A that it came from.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.batched import Plan
from gausskit.linalg.factorisation import Factors, Prepared, PreparedSubstitution, Verdicts
from gausskit.linalg.lu.layout import KERNELS, Operation, Variant, choose
from gausskit.linalg.summary import summaries_of

_HELPER_GROUP = 64


def supports(device: Device, dtype: np.dtype[Any], n: int) -> bool:
    return _fits(device, device.tuning.revision, dtype, n)


def workspace_bytes(device: Device, dtype: np.dtype[Any], count: int, n: int, k: int) -> int:
    plan = _plan(device, device.tuning.revision, dtype, n, Operation.SOLVE, True, k > 1, True)
    shares = plan.shares(count, k)
    verdict_bytes = count * shares * (dtype.itemsize + 1) if shares > 1 else 0
    return plan.workspace_bytes(count * shares) + verdict_bytes


def prepare(device: Device, dtype: np.dtype[Any], count: int, n: int, k: int) -> Prepared | None:
    operation = Operation.SOLVE if k else Operation.INVERT
    plan = _plan(device, device.tuning.revision, dtype, n, operation, True, k > 1, k > 0)
    if count > plan.most_at_once(k or n) or plan.shares(count, k) > 1:
        return None
    return plan.prepare(count, k or n, summaries_of(device).ignored)


def invert(device: Device, a: Array, out: Array, verdicts: Verdicts) -> None:
    plan = _plan_for(device, a, Operation.INVERT)
    plan(a, a, out, out, verdicts.status, verdicts.rcond, verdicts.summary)


def solve(device: Device, a: Array, b: Array, out: Array, verdicts: Verdicts) -> None:
    plan, shares = _plan_with_shares(device, a, b, Operation.SOLVE)
    if shares == 1:
        plan(a, b, out, out, verdicts.status, verdicts.rcond, verdicts.summary)
        return
    count, n, sides = b.shape
    statuses = device.empty((count * shares,), np.int8)
    rconds = device.empty((count * shares,), verdicts.rcond.dtype)
    plan(a, b, out, out, statuses, rconds, summaries_of(device).ignored, shares)
    merge = device.kernel(KERNELS / "merge.cl", "merge", dtype=a.dtype, group=_helper_group(device))
    merge(
        (count,),
        *(statuses, rconds, shares, out, n * sides),
        *(verdicts.status, verdicts.rcond, verdicts.summary),
    )


def factor(device: Device, a: Array, verdicts: Verdicts, *, estimate: bool = True) -> Factors:
    lu = device.empty(a.shape, a.dtype)
    order = device.empty(a.shape[:2], np.int32)
    plan = _plan_for(device, a, Operation.FACTOR, estimate=estimate)
    plan(a, a, lu, order, verdicts.status, verdicts.rcond, verdicts.summary)
    return Factors(lu, order, verdicts.status)


def solve_factored(device: Device, factors: Factors, b: Array, out: Array) -> None:
    plan, shares = _plan_with_shares(device, factors.lu, b, Operation.SUBSTITUTE)
    plan(factors.lu, b, out, factors.pivots, factors.status, out, out, shares)


def prepare_factored(device: Device, factors: Factors, k: int) -> PreparedSubstitution:
    return partial(solve_factored, device, factors)


def slogdet(device: Device, factors: Factors, sign: Array, logarithm: Array) -> None:
    lu, order, status = factors.lu, factors.pivots, factors.status
    count, n, _ = lu.shape
    group = _helper_group(device)
    kernel = device.kernel(KERNELS / "slogdet.cl", "slogdet", dtype=lu.dtype, group=group)
    kernel(
        (-(-count // group),),
        *(lu, lu.strides[0], lu.strides[1] + lu.strides[2]),
        *(order, order.strides[0], status, status.strides[0]),
        *(sign, logarithm, count, n),
    )


def _helper_group(device: Device) -> int:
    return min(_HELPER_GROUP, device.limits.max_group)


def _plan_with_shares(device: Device, a: Array, b: Array, operation: Operation) -> tuple[Plan, int]:
    count, n, sides = b.shape
    revision, estimate = device.tuning.revision, operation is Operation.SOLVE
    plan = _plan(device, revision, a.dtype, n, operation, a.is_packed, sides > 1, estimate)
    shares = plan.shares(count, sides)
    if shares > 1:
        # Neighbouring problems then have the same matrix, not the next one in memory.
        plan = _plan(device, revision, a.dtype, n, operation, False, True, estimate)
    return plan, shares


def _plan_for(device: Device, a: Array, operation: Operation, *, estimate: bool = False) -> Plan:
    revision = device.tuning.revision
    return _plan(device, revision, a.dtype, a.shape[1], operation, a.is_packed, False, estimate)


# Choosing a layout takes longer than a small launch. ``revision`` is there to be part of the key.
@lru_cache(maxsize=1024)
def _plan(
    device: Device,
    revision: int,
    dtype: np.dtype[Any],
    n: int,
    operation: Operation,
    packed: bool,
    several_sides: bool,
    estimate: bool,
) -> Plan:
    return Plan(device, dtype, n, Variant(operation, packed, several_sides, estimate))


@lru_cache(maxsize=1024)
def _fits(device: Device, revision: int, dtype: np.dtype[Any], n: int) -> bool:
    sizes = device.tuning("batched", dtype)
    return choose(device.limits, sizes, dtype, n, Variant(Operation.INVERT)) is not None
