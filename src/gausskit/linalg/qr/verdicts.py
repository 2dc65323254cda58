"""When rank is lost, and one verdict on a problem whose right-hand sides were judged apart."""

from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.linalg.blas.launching import power_of_two_within
from gausskit.linalg.qr.layout import KERNELS
from gausskit.linalg.report import Report
from gausskit.linalg.shapes import real_type


def tolerance(m: int, n: int) -> int:
    """The rcond, in epsilons, under which rank is lost: over what rounding leaves of a column."""
    return 8 + min(max(m, n), 128)


def report_on_shares(device: Device, dtype: np.dtype[Any], count: int, shares: int) -> Report:
    shape = count, shares
    return Report.of_each(device.empty(shape, np.int8), device.empty(shape, real_type(dtype)))


def per_side(device: Device, dtype: np.dtype[Any], name: str) -> Kernel:
    """A kernel of conclude.cl whose groups each take one right-hand side."""
    limits = device.limits
    group = 1 if limits.cpu_kernels else power_of_two_within(min(256, limits.max_group))
    return device.kernel(KERNELS / "conclude.cl", name, dtype=dtype, group=group)


def merge(device: Device, each: Report, x: Array, report: Report) -> None:
    count, shares = each.status.shape
    group = 1 if device.limits.cpu_kernels else min(64, device.limits.max_group)
    kernel = device.kernel(KERNELS / "merge.cl", "merge", dtype=x.dtype, group=group)
    kernel((count,), each.status, each.rcond, x, *report.arguments, shares, x.size // count)
