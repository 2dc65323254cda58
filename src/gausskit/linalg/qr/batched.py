"""Least squares on a device, where the triangle fits on chip. kernels/fits.cl has the method."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.batched import WARP, Job
from gausskit.linalg.blas.launching import cpu_vector_reals, groups_for, repeatable, round_up
from gausskit.linalg.factorisation import Goal
from gausskit.linalg.places import OnDevice
from gausskit.linalg.qr import host
from gausskit.linalg.report import EACH, SUMMARY, Report, trouble_in
from gausskit.linalg.shapes import real_type

KERNELS = Path(__file__).with_name("kernels")

_GROUP = 128
_MOST_CPU_COLUMNS = 32
# Every share of b factors A again, which this many columns pay for.
_SIDES_IN_SHARE = 16
# A part of a tree has this many rows, or those of this many triangles. Rounding grows along a part.
_ROWS_IN_PART = 512
_TRIANGLES_IN_PART = 8
# Multiply-adds in one launch: some tenths of a second on a slow card.
_LAUNCH_WORK = 2**35


class FitKernel(NamedTuple):
    source: Path
    entry: str
    group: int
    # How many problems a group works on.
    problems: int
    defines: dict[str, int]


def choose(device: Device, dtype: np.dtype[Any], m: int, n: int, k: int) -> FitKernel | None:
    """None for a shape that is left to the host."""
    limits = device.limits
    if not (m >= n > 0 and k):
        return None
    for sides in (_SIDES_IN_SHARE, 4, 1):
        if sides > 1 and 2 * k < sides + 2:
            continue
        defines = {"N": n, "SIDES": sides, "OPERATION": int(Job.SOLVE)}
        if limits.cpu_kernels:
            width = max(cpu_vector_reals(device, dtype), 2)
            defines |= {"ROWS": 16, "WIDTH": width}
            on_cpu = FitKernel(KERNELS / "interleaved.cl", "by_lanes", 1, width, defines)
            return on_cpu if n <= _MOST_CPU_COLUMNS else None
        rows, columns = 16 if m <= 16 or dtype.itemsize > 8 else 32, n + sides
        # An upper bound on a team's share of columns.cl's local memory.
        nbytes = ((n + 4) * columns + 2 * rows) * dtype.itemsize + 8 * columns + 80
        wanted = max(min(_GROUP, limits.max_group) // columns, 1)
        teams = min(wanted, (limits.local_memory - 256) // nbytes)
        group = round_up(teams * columns, WARP)
        if teams and group <= limits.max_group:
            defines |= {"ROWS": rows, "TEAMS": teams}
            return FitKernel(KERNELS / "columns.cl", "by_columns", group, teams, defines)
    return None


class BatchedFit(host.HostFit):
    place: OnDevice

    def solve(self, goal: Goal, operands: Sequence[Array], out: Any, report: Report) -> None:
        a, b = operands
        (count, m, k), n = b.shape, self.n
        key = BatchedFit, self.dtype, n, b.shape
        kernel = self.place.cached(key, lambda: choose(self.place.device, self.dtype, m, n, k))
        if kernel is None:
            self._on_host(a, b, out, report)
            return
        at_once = _LAUNCH_WORK // (max(m, WARP) * (n + k) * (n + 8)) or 1
        if count <= at_once:
            self._fit(kernel, a, b, out, report, host.tolerance(m, n))
            return
        flat = [array.reshape(count, array.size // count) for array in out]
        for start in range(0, count, at_once):
            part = slice(start, min(start + at_once, count))
            own, results = report.part(start, part.stop, count), [array[part] for array in flat]
            self._fit(kernel, a[part], b[part], results, own, host.tolerance(m, n))

    def _fit(
        self, kernel: FitKernel, a: Array, b: Array, out: Any, report: Report, tolerance: int
    ) -> None:
        device, (count, m, k), n = self.place.device, b.shape, self.n
        height = round_up(max(_ROWS_IN_PART, _TRIANGLES_IN_PART * (n + 1)))
        parts, shares = groups_for(m, height), groups_for(k, kernel.defines["SIDES"])
        problems, (x, residuals, rank) = count * parts * shares, out
        sizes = *a.strides, *b.strides, problems, m, k, parts, min(m, height), shares, tolerance

        def build(entry: str) -> Any:
            defines: Any = kernel.defines
            return device.kernel(
                kernel.source, entry, dtype=self.dtype, group=kernel.group, **defines
            )

        def launch(triangles: Array, sides: Array, report: Report) -> None:
            numbers, groups = (*report[3:5], *sizes), (groups_for(problems, kernel.problems),)
            prepared: Callable[..., None] = device.cached(
                (BatchedFit, self.dtype, n, *kernel.defines.values(), numbers),
                lambda: repeatable(build(kernel.entry), groups, *numbers),
            )
            prepared(a, b, triangles, sides, residuals, rank, *report[:3])

        if parts > 1:
            shorter = [device.empty((count, parts * (n + 1), size), self.dtype) for size in (n, k)]
            launch(shorter[0], shorter[1], report)
            self._fit(kernel, shorter[0], shorter[1], out, report, tolerance)
        elif shares > 1:
            each = [device.empty((problems,), kind) for kind in (np.int8, real_type(self.dtype))]
            launch(x, x, Report.of_each(each[0], each[1]))
            groups = (groups_for(count, kernel.group),)
            build("merge")(groups, *each, x, *report.arguments, count, shares, k)
        else:
            launch(x, x, report)

    def _on_host(self, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
        place = self.place
        *results, status, rcond = host.fit(
            place.download(a if a.strides[0] else a[:1]), place.download(b)
        )
        pairs = list(zip(out, results, strict=True))
        if report.wants & EACH:
            pairs += (report.status, status), (report.rcond, rcond)
        if report.wants & SUMMARY and trouble_in(status):
            # The summary's word that asks for each matrix's verdict.
            pairs.append((report.summary[:1], np.ones(1, np.uint32)))
        for target, result in pairs:
            place.device.upload(target, np.ascontiguousarray(result))
