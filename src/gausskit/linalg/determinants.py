"""Determinants as products of pivots, whose powers of two are carried apart.

``pivots`` and ``swaps`` are those of ``Factors.pivots``. ``outputs`` is the determinants, or their
signs and logarithms. One that does not fit its type is reported as ILL_CONDITIONED.
"""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg.blas.host import exponents_of, times_power_of_two
from gausskit.linalg.blas.launching import groups_for
from gausskit.linalg.report import Report
from gausskit.linalg.results import Status

_SOURCE = Path(__file__).with_name("kernels") / "determinant.cl"
# This many mantissas have a product that even float32 holds.
_RUN = 64


class Swaps(IntEnum):
    """How a device records the rows' swaps, as in determinant.cl."""

    SEQUENCE = 1
    ORDER = 2


def on_host(
    pivots: NDArray[Any],
    swaps: NDArray[Any],
    status: NDArray[Any],
    outputs: Sequence[NDArray[Any]],
    report: Report,
) -> None:
    """Here the record of the swaps is the factor that they give to each determinant."""
    value = outputs[0].reshape(-1)
    with np.errstate(all="ignore"):
        product, exponent = swaps.astype(pivots.dtype), np.zeros(len(swaps), np.int32)
        for start in range(0, pivots.shape[1], _RUN):
            run = pivots[:, start : start + _RUN]
            powers = exponents_of(run)
            product *= times_power_of_two(run, -powers).prod(axis=1)
            carried = exponents_of(product)
            product = times_power_of_two(product, -carried)
            exponent += powers.sum(axis=1, dtype=np.int32) + carried
        product[status == Status.SINGULAR] = 0
        size = np.abs(product, dtype=np.float64)
        if outputs[1:]:
            # In [1, 2), a determinant of one has a logarithm of exactly zero.
            outputs[1].reshape(-1)[:] = np.log(2 * size) + (exponent - 1) * np.log(2)
            value[:], in_range = np.sign(product), np.isfinite(size)
        else:
            value[:] = times_power_of_two(product, exponent)
            # A subnormal determinant is sound if it lost no digit.
            lost = np.abs(times_power_of_two(value, -exponent) - product)
            in_range = lost <= np.finfo(value.dtype).eps * size
    report.status.reshape(-1)[:] = np.where(status >= Status.NOT_FINITE, status, ~in_range)


def on_device(
    device: Device,
    pivots: Array,
    swaps: tuple[Swaps, Array],
    status: Array,
    outputs: Sequence[Array],
    report: Report,
) -> None:
    (count, n), (kind, record) = pivots.shape, swaps
    group = min(64, device.limits.max_group)
    team = 1 if kind is Swaps.ORDER or device.limits.cpu_kernels else group
    kernel = device.kernel(
        _SOURCE, "determinant", dtype=pivots.dtype, group=group, TEAM=team, SWAPS=kind
    )
    given: tuple[Argument, ...] = pivots, *pivots.strides, record, record.strides[0], status
    sizes = count, n, len(outputs) - 1
    groups = groups_for(count * team, group)
    kernel((groups,), outputs[0], outputs[-1], *given, *report.arguments, *sizes)
