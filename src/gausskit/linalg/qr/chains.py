"""Middling least squares, by a chain of groups that hold the columns in registers: chain.cl."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.batched import WARP
from gausskit.linalg.blas.launching import groups_for, power_of_two_within, repeatable
from gausskit.linalg.factorisation import FIT_WORKSPACE
from gausskit.linalg.qr import verdicts
from gausskit.linalg.qr.blocked import THRIFTY_BYTES
from gausskit.linalg.qr.layout import KERNELS
from gausskit.linalg.report import EACH, Report
from gausskit.linalg.shapes import real_type

_SOURCE = KERNELS / "chain.cl"
_GROUP = 128
_GOOD_WIDTH = 4
_TALL = 8
# In groups for each compute unit. A longer chain loses to blocks.
_MOST_ROUNDS = 4
_MOST_SIDES = 16
_MOST_AT_ONCE = 2**15


class Chain(NamedTuple):
    group: int
    rows: int
    extra: int
    width: int
    # Of one matrix's workspace.
    nbytes: int

    @property
    def at_once(self) -> int:
        return min(FIT_WORKSPACE // self.nbytes or 1, _MOST_AT_ONCE)


def choose(device: Device, a: Array, k: int, *, on_chip: bool) -> Chain | None:
    """``on_chip`` is whether one group could also take a whole problem."""
    (count, m, n), sizes, limits = a.shape, device.tuning("qr", a.dtype), device.limits
    size, is_shared = a.dtype.itemsize, count > 1 and not a.strides[0]
    if not sizes["chain_order"] <= n <= m or k > _MOST_SIDES or is_shared or limits.cpu_kernels:
        return None
    # Small groups spend least on their sums, and wide ones on passing vectors.
    four_rows_each = power_of_two_within(max(m - 1, 2 * WARP)) // 2
    for group in (min(four_rows_each, _GROUP), _GROUP, 2 * _GROUP):
        rows, extra = groups_for(m, group), groups_for(n, group)
        width = 4 * sizes["chain_registers"] // ((rows + extra) * size) - 2
        if width >= _GOOD_WIDTH:
            break
    if width < 2 or group > limits.max_group or m * n * size > THRIFTY_BYTES:
        return None
    width = power_of_two_within(min(width, sizes["chain_width"]))
    rounds = groups_for(n + k, width) / limits.compute_units
    # Every group reads all earlier vectors, which many tall problems cannot afford.
    if on_chip and (m < sizes["chain_rows"] or (m > _TALL * n and count * rounds > 2)):
        return None
    nbytes = (n * ((rows + extra) * group + n + k) + group) * size
    return Chain(group, rows, extra, width, nbytes) if rounds <= _MOST_ROUNDS else None


class Fit:
    """The launches for one layout of a and b."""

    def __init__(self, device: Device, chain: Chain, a: Array, b: Array, report: Report) -> None:
        (count, m, n), k, dtype, real = a.shape, b.shape[2], a.dtype, real_type(a.dtype)
        self._device, self._nbytes = device, count * chain.nbytes
        reals = n * (chain.rows + chain.extra) * dtype.itemsize // real.itemsize
        self._scratch: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...] = (
            ((count, 1 + reals, chain.group), real),
            ((count, n + k, n), dtype),
            ((count, n + k), np.dtype(np.uint32)),
            ((count, 3, n), real),
        )
        defines = {"ROWS": chain.rows, "EXTRA": chain.extra, "WIDTH": chain.width}
        factor, solve = (
            device.kernel(_SOURCE, name, dtype=dtype, group=chain.group, **defines)
            for name in ("factor_chain", "solve_chain")
        )
        groups = groups_for(n + k, chain.width), 1, count
        self._factor = repeatable(factor, groups, *a.strides, *b.strides, m, n, k)
        self._solve = repeatable(solve, (k, 1, count), n, k)
        reported = (report.first, report.wants) if k == 1 else (0, EACH)
        self._conclude = verdicts.per_side(device, dtype, "conclude").prepare(
            (count * k,),
            *(*[None] * 6, *reported, *[None] * 3, 0, 0),
            *(n, n, k, verdicts.tolerance(m, n)),
        )

    def __call__(self, a: Array, b: Array, out: Sequence[Array], report: Report) -> None:
        device, (x, residuals), (count, _, k) = self._device, out[:2], b.shape
        mail, triangle, peaks, measures = device.keep(self._scratch, self._nbytes, self._allocate)
        device.zero(mail)
        self._factor(a, b, residuals, mail, triangle, peaks, measures)
        self._solve(x, triangle)
        each = verdicts.report_on_shares(device, a.dtype, count, k) if k > 1 else report
        self._conclude(*out, *each[:3], peaks, measures, triangle)
        if k > 1:
            verdicts.merge(device, each, x, report)

    def _allocate(self) -> list[Array]:
        return [self._device.empty(*array) for array in self._scratch]
