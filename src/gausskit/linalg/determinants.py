"""Determinants as products of pivots, whose powers of two are carried apart.

``outputs`` is the determinants, or their signs and logarithms. One that does not fit its type is
reported as ILL_CONDITIONED.
"""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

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

    NONE = 0
    SEQUENCE = 1
    ORDER = 2


class Pivots(NamedTuple):
    # (count, n), of which each counts ``power`` times.
    diagonal: Any
    # On the host, the factor that the swaps give to each determinant. On a device, their record.
    swaps: Any = None
    power: int = 1
    # Those of forms.py, if the matrices were equilibrated.
    scales: Any = None


def on_host(
    pivots: Pivots,
    status: NDArray[Any],
    outputs: Sequence[NDArray[Any]],
    report: Report,
) -> None:
    value, (diagonal, swaps, power, scales) = outputs[0].reshape(-1), pivots
    with np.errstate(all="ignore"):
        product = np.full(len(value), 1 if swaps is None else swaps, diagonal.dtype)
        exponent = np.zeros(len(value), np.int32)
        if scales is not None:
            exponent -= scales.sum(axis=(1, 2), dtype=np.int32)
        for start in [*range(0, diagonal.shape[1], _RUN)] * power:
            run = diagonal[:, start : start + _RUN]
            powers = exponents_of(run)
            product *= times_power_of_two(run, -powers).prod(axis=1)
            carried = exponents_of(product)
            product = times_power_of_two(product, -carried)
            exponent += powers.sum(axis=1, dtype=np.int32) + carried
        product[status == Status.SINGULAR] = 0
        product[(status == Status.NOT_FINITE) | (status == Status.NOT_POSITIVE_DEFINITE)] = np.nan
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
    pivots: Pivots,
    status: Array,
    outputs: Sequence[Array],
    report: Report,
) -> None:
    diagonal, swaps, power, scales = pivots
    (count, n), (kind, record) = diagonal.shape, swaps or (Swaps.NONE, status)
    group = min(64, device.limits.max_group)
    team = 1 if kind is Swaps.ORDER or device.limits.cpu_kernels else group
    kernel = device.kernel(
        _SOURCE, "determinant", dtype=diagonal.dtype, group=group, TEAM=team, SWAPS=kind
    )
    given: tuple[Argument, ...] = diagonal, *diagonal.strides, record, record.strides[0], status
    given += scales or status, scales is not None, power
    sizes = count, n, len(outputs) - 1
    groups = groups_for(count * team, group)
    kernel((groups,), outputs[0], outputs[-1], *given, *report.arguments, *sizes)
