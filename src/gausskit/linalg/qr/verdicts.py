"""When rank is lost, and one verdict on a problem whose right-hand sides were judged apart."""

from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.qr.layout import KERNELS
from gausskit.linalg.report import Report
from gausskit.linalg.shapes import real_type


def tolerance(m: int, n: int) -> int:
    """The rcond, in epsilons, under which rank is lost: over what rounding leaves of a column."""
    return 8 + min(max(m, n), 128)


def report_on_shares(device: Device, dtype: np.dtype[Any], count: int, shares: int) -> Report:
    shape = count, shares
    return Report.of_each(device.empty(shape, np.int8), device.empty(shape, real_type(dtype)))


def merge(device: Device, each: Report, x: Array, report: Report) -> None:
    count, shares = each.status.shape
    group = 1 if device.limits.cpu_kernels else min(64, device.limits.max_group)
    kernel = device.kernel(KERNELS / "merge.cl", "merge", dtype=x.dtype, group=group)
    kernel((count,), each.status, each.rcond, x, *report.arguments, shares, x.size // count)
