"""Solves of middling order in one launch on Hopper, with a matrix to a group."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.batched import WARP
from gausskit.linalg.blas.launching import groups_for, repeatable, round_up
from gausskit.linalg.factorisation import Goal, Launch
from gausskit.linalg.lu.layout import KERNELS, fits_on_chip
from gausskit.linalg.report import Report

_MOST_SIDES = 4
# Each quarter of a compute unit has so many registers for a lane of all its warps.
_REGISTERS = 512
# Cubed orders in one launch: a tenth of a second at most.
_LAUNCH_WORK = 2**38


class _Groups(NamedTuple):
    group: int
    width: int
    resident: int
    # The factors of every group.
    room: tuple[int, int]


def suits(device: Device, dtype: np.dtype[Any], goal: Goal, count: int, n: int, sides: int) -> bool:
    limits, sizes = device.limits, device.tuning("crout", dtype)
    if not limits.matrix_units or goal != "solve" or sides > _MOST_SIDES:
        return False
    largest = sizes["batch_order" if 2 * count > limits.compute_units else "largest_order"]
    if not sizes["least_order"] <= n <= largest or round_up(n, WARP) > limits.max_group:
        return False
    # A matrix on chip is solved sooner, but leaves room for no other.
    return count > limits.compute_units or not fits_on_chip(device, dtype, n, count)


def workspace_bytes(device: Device, dtype: np.dtype[Any], count: int, n: int) -> int:
    return prod(_groups_of(device, dtype, count, n).room) * dtype.itemsize


def solve(device: Device, operands: Sequence[Array], out: Array, report: Report) -> Launch | None:
    a, b = operands
    count, n, sides = b.shape
    step = groups_for(count, groups_for(count * n**3, _LAUNCH_WORK))
    if step < count:
        for start in range(0, count, step):
            part = slice(start, min(start + step, count))
            own = report.part(part.start, part.stop, count)
            solve(device, (a[part], b[part]), out.reshape(count, n, sides)[part], own)
            if own.progress:
                device.finish()
                own.progress(1.0)
        return None
    key = a.dtype, b.shape, a.strides, b.strides, report[3:5]
    launch: Launch = device.cached((_prepare, key), lambda: _prepare(device, *key))
    launch(a, b, out, a, *report[:3])
    return launch


def _groups_of(device: Device, dtype: np.dtype[Any], count: int, n: int) -> _Groups:
    sizes, group = device.tuning("crout", dtype), round_up(n, WARP)
    usual, most = (
        4 * (_REGISTERS // sizes[key]) * WARP // group for key in ("registers", "fewest_registers")
    )
    resident, width = max(usual, min(most, 2), 1), sizes["width"]
    groups = min(count, resident * device.limits.compute_units)
    return _Groups(group, width, resident, (groups, (group + width) * (2 * group + width)))


def _prepare(
    device: Device,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    a_strides: tuple[int, ...],
    b_strides: tuple[int, ...],
    reported: tuple[int, int],
) -> Launch:
    count, n, sides = shape
    group, width, resident, room = _groups_of(device, dtype, count, n)
    registers = _REGISTERS // groups_for(resident * group, 4 * WARP)
    kernel = device.kernel(
        KERNELS / "crout.cl",
        "by_panels",
        dtype=dtype,
        group=group,
        WIDTH=width,
        COLUMNS=1 if sides == 1 else _MOST_SIDES,
        PACKED=a_strides[1:] == (n, 1),
        RESIDENT=resident,
        MOST_REGISTERS=min(registers // 8 * 8, 255),
    )
    numbers = *reported, *a_strides, *b_strides, count, sides, 1, 0, n
    prepared = repeatable(kernel, room[:1], *numbers)
    return lambda *arrays: prepared(device.empty(room, dtype), *arrays)
