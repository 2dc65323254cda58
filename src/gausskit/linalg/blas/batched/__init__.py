"""Launch the kernels that take job.cl's arguments."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.linalg.lu.layout import Layout, Operation, Variant, choose

# Multiply-adds in one launch: some tenths of a second on a slow card, or on a few cores.
_LAUNCH_WORK = 2**35
_CPU_LAUNCH_WORK = 2**32
# What a problem costs besides its arithmetic. It also keeps a launch within 2³¹ work-items.
_PROBLEM_WORK = 2**9

# Several runs to a core even out the load.
_RUNS_PER_CORE = 4
_GROUPS_PER_UNIT = 8
# merge.cl reads a matrix's shares one after another.
_MOST_SHARES = 8192
_FEWEST_SIDES_IN_SHARE = 16


class Plan:
    """The kernel for one size, type and variant on one device."""

    def __init__(self, device: Device, dtype: np.dtype[Any], n: int, variant: Variant) -> None:
        layout = choose(device.limits, device.tuning("batched", dtype), dtype, n, variant)
        if layout is None:
            raise ValueError(f"{dtype} matrices of order {n} do not fit on chip on {device}")
        self.layout: Layout = layout
        self._device = device
        self._dtype = dtype
        self._n = n
        self._variant = variant
        self._on_cpu = device.limits.cpu_kernels

    def shares(self, count: int, sides: int) -> int:
        """Into how many problems to deal a matrix's right-hand sides, to fill the device.

        Each share factors the matrix again, so it gets enough sides to pay for that.
        """
        affordable = sides // max(self._n // 2, _FEWEST_SIDES_IN_SHARE)
        if affordable < 2:
            return 1
        groups = _RUNS_PER_CORE if self._on_cpu else _GROUPS_PER_UNIT
        places = self._device.limits.compute_units * groups * self.layout.problems
        return max(min(affordable, places // count, _MOST_SHARES), 1)

    def most_at_once(self, sides: int) -> int:
        """How many matrices one launch takes."""
        budget = _CPU_LAUNCH_WORK if self._on_cpu else _LAUNCH_WORK
        return budget // (self._n * self._n * (self._n + sides) + _PROBLEM_WORK) or 1

    def workspace_bytes(self, problems: int) -> int:
        if not self._on_cpu:
            return 0
        return self._runs(problems)[0] * self._run_workspace() * self._dtype.itemsize

    def __call__(
        self,
        a: Array,
        b: Array,
        out: Array,
        order: Array,
        status: Array,
        rcond: Array,
        summary: Array,
        shares: int = 1,
    ) -> None:
        """Arrays that the operation has no use for may be any others of that rank or more."""
        count, _, sides = out.shape
        at_once = self.most_at_once(sides)
        if count <= at_once:
            self._launch(a, b, out, order, status, rcond, summary, shares)
            return
        verdicts_each = 1 if self._variant.operation is Operation.SUBSTITUTE else shares
        for first in range(0, count, at_once):
            part = slice(first, first + at_once)
            verdicts = slice(first * verdicts_each, (first + at_once) * verdicts_each)
            matrices = a[part], b[part], out[part], order[part]
            self._launch(*matrices, status[verdicts], rcond[verdicts], summary, shares)

    def prepare(self, count: int, sides: int, unused: Array) -> Callable[..., None]:
        """One launch on packed stacks that takes a, b, out and a summary, and gives no verdicts."""
        n = self._n
        # A step of zero tells the kernel that nobody wants each matrix's verdict.
        job = None, n * n, n, 1, None, n * sides, sides, 1, None, unused, 0, unused, 0, unused, None
        if not self._on_cpu:
            groups = -(-count // self.layout.problems)
            return self._kernel.prepare((groups,), *job, count, sides, 1)
        groups, run = self._runs(count)
        rest = count, sides, 1, None, n, run, int(self._variant.estimate)
        launch = self._kernel.prepare((groups,), *job, *rest)
        shape = groups, self._run_workspace()
        return lambda *arrays: launch(*arrays, self._device.empty(shape, self._dtype))

    def _launch(
        self,
        a: Array,
        b: Array,
        out: Array,
        order: Array,
        status: Array,
        rcond: Array,
        summary: Array,
        shares: int,
    ) -> None:
        layout, device = self.layout, self._device
        count, n, sides = out.shape
        problems = count * shares
        job: list[Array | int] = [a, *a.strides, b, *b.strides, out]
        job += (order, order.strides[0], status, status.strides[0], rcond, summary)
        job += (problems, sides, shares)
        if self._on_cpu:
            groups, run = self._runs(problems)
            workspace = device.empty((groups, self._run_workspace()), self._dtype)
            self._kernel((groups,), *job, workspace, n, run, int(self._variant.estimate))
        else:
            self._kernel((-(-problems // layout.problems),), *job)

    @cached_property
    def _kernel(self) -> Kernel:
        layout = self.layout
        return self._device.kernel(
            layout.source,
            layout.entry,
            dtype=self._dtype,
            group=layout.group,
            dynamic_local=0,
            **layout.defines,
        )

    def _runs(self, problems: int) -> tuple[int, int]:
        """How many work-items a CPU gets, and how many problems each has: whole vectors."""
        width = self.layout.problems
        most = self._device.limits.compute_units * _RUNS_PER_CORE
        run = -(-problems // (most * width)) * width
        return -(-problems // run), run

    def _run_workspace(self) -> int:
        """In scalars, as interleaved.cl lays it out."""
        return self._n * (2 * self._n + 4 + self.layout.defines["COLUMNS"]) * self.layout.problems
