"""The engine for matrices of any size: blocked LU, wholly on the device. See ``linalg.engine``."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gausskit.device import copying
from gausskit.device.array import WHOLE, Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.gemm import Pacer
from gausskit.linalg.blas.padding import round_up, stack
from gausskit.linalg.blas.substitution import Substitution
from gausskit.linalg.factorisation import Factors, Prepared, PreparedSubstitution, Verdicts
from gausskit.linalg.lu.workspace import SURELY_SHORT_MULTIPLY_ADDS, Plan, Task, per_matrix
from gausskit.linalg.shapes import real_type

Progress = Callable[[float], None] | None

# Matrices go along the launch's last axis, which CUDA limits to this.
_MOST_AT_ONCE = 65535
# Factors up to this size come from a kept plan and are copied out. Larger ones are made in
# place, by launches that cannot be recorded but are long enough to hide Python's time.
_LARGEST_COPIED_FACTORS = 1 << 32
# Beside larger work, the general path's decisions take no time.
_LARGEST_PREPARED = 1 << 28
_LARGEST_KEPT_SIDES = 1 << 24

# The device idles while a task's sizes are worked out, so each is made once.
_task = lru_cache(maxsize=256)(Task)


def supports(device: Device, dtype: np.dtype[Any], n: int) -> bool:
    return True


@lru_cache(maxsize=256)
def workspace_bytes(device: Device, dtype: np.dtype[Any], count: int, n: int, k: int) -> int:
    task = _solve_or_invert(dtype, count, n, k)
    return replace(task, count=min(count, _at_once(device, task))).nbytes


def prepare(device: Device, dtype: np.dtype[Any], count: int, n: int, k: int) -> Prepared | None:
    task = _solve_or_invert(dtype, count, n, k)
    if count > _at_once(device, task) or task.nbytes > min(_LARGEST_PREPARED, _room(device)):
        return None
    status, rcond = device.empty((count,), np.int8), device.empty((count,), real_type(dtype))
    square, columns = (count, n, n), (count, n, k or n)

    def launch(a: Array, b: Array, out: Array, summary: Array) -> None:
        operands = a.reshape(*square), b.reshape(*columns) if k else None, out.reshape(*columns)
        _kept_plan(device, task).run(*operands, Verdicts(status, rcond, summary), None)

    return launch


def invert(
    device: Device,
    a: Array,
    out: Array,
    verdicts: Verdicts,
    *,
    tensor: bool = False,
    progress: Progress = None,
) -> None:
    count, n, _ = a.shape
    whole = _task("invert", a.dtype, count, n, tensor=tensor)
    for part, task, report in _parts(device, whole, progress):
        _kept_plan(device, task).run(a[part], None, out[part], _within(verdicts, part), report)


def solve(
    device: Device,
    a: Array,
    b: Array,
    out: Array,
    verdicts: Verdicts,
    *,
    tensor: bool = False,
    progress: Progress = None,
) -> None:
    count, n, sides = b.shape
    whole = _task("solve", a.dtype, count, n, sides, probed=True, tensor=tensor)
    for part, task, report in _parts(device, whole, progress):
        _kept_plan(device, task).run(a[part], b[part], out[part], _within(verdicts, part), report)


def factor(
    device: Device,
    a: Array,
    verdicts: Verdicts,
    *,
    estimate: bool = True,
    tensor: bool = False,
    progress: Progress = None,
) -> Factors:
    count, n, _ = a.shape
    whole = _task("factor", a.dtype, count, n, probed=estimate, tensor=tensor)
    stored = device.empty(whole.stored_shape, a.dtype)
    pivots = device.empty((count, whole.size), np.int32)
    for part, task, report in _parts(device, whole, progress):
        in_place = task.nbytes > min(_LARGEST_COPIED_FACTORS, device.info.memory // 16)
        plan = Plan(device, task, stored[part]) if in_place else _kept_plan(device, task)
        plan.run(a[part], None, None, _within(verdicts, part), report)
        copying.copy(device, pivots[part], plan.pivots)
        if not in_place:
            copying.copy(device, stored[part, :, : task.size], plan.stored[:, :, : task.size])
    return Factors(stored[:, :n, :n], pivots[:, :n], verdicts.status)


def solve_factored(device: Device, factors: Factors, b: Array, out: Array) -> None:
    count, n, sides = b.shape
    whole = _task("solve", b.dtype, count, n, sides)
    pacer = Pacer(device, whole.multiply_adds, None)
    for part, _, _ in _parts(device, whole, None):
        own = Factors(factors.lu[part], factors.pivots[part], factors.status[part])
        Substitution(device, own, sides, pacer)(b[part], out[part])


def prepare_factored(device: Device, factors: Factors, k: int) -> PreparedSubstitution | None:
    count, n, _ = factors.lu.shape
    # The workspace stays with the factors, so it must be small, and small beside them.
    nbytes = count * round_up(n) * round_up(k) * factors.lu.dtype.itemsize
    is_large = nbytes > _LARGEST_KEPT_SIDES or 4 * round_up(k) > round_up(n)
    if is_large or count * n * n * k > SURELY_SHORT_MULTIPLY_ADDS:
        return None
    return Substitution(device, factors, k, None)


def slogdet(device: Device, factors: Factors, sign: Array, logarithm: Array) -> None:
    lu, pivots, status = factors.lu, factors.pivots, factors.status
    per_matrix(
        *(device, "find_determinant", lu.dtype, lu.shape[0], lu.shape[1], sign, logarithm),
        *(*stack(lu), lu.shape[1], pivots, pivots.strides[0], status, status.strides[0]),
    )


def _solve_or_invert(dtype: np.dtype[Any], count: int, n: int, k: int) -> Task:
    return Task("solve" if k else "invert", dtype, count, n, k, probed=k > 0)


def _room(device: Device) -> int:
    return min(device.limits.max_allocation, device.info.memory // 16)


def _at_once(device: Device, task: Task) -> int:
    return max(min(_MOST_AT_ONCE, _room(device) // replace(task, count=1).nbytes), 1)


def _parts(
    device: Device, whole: Task, progress: Progress
) -> Iterator[tuple[slice, Task, Progress]]:
    """A batch in as few parts as the device's limits allow, each with its share of the progress."""
    step = 1 if whole.count == 1 else _at_once(device, whole)
    if step >= whole.count:
        yield WHOLE, whole, progress
        return
    for first in range(0, whole.count, step):
        count = min(step, whole.count - first)

        def report(fraction: float, first: int = first, count: int = count) -> None:
            if progress:
                progress((first + fraction * count) / whole.count)

        yield slice(first, first + count), replace(whole, count=count), report


def _kept_plan(device: Device, task: Task) -> Plan:
    return device.keep((task, device.tuning.revision), task.nbytes, lambda: Plan(device, task))


def _within(verdicts: Verdicts, part: slice) -> Verdicts:
    return Verdicts(verdicts.status[part], verdicts.rcond[part], verdicts.summary)
