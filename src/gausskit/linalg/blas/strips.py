"""Launch strips.cl, which solves with triangles of any strides where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.launching import KERNELS, groups_for, power_of_two_within, repeatable
from gausskit.linalg.blas.trsm import MOST_SWEPT_SIDES, Triangle
from gausskit.linalg.factorisation import Launch
from gausskit.linalg.report import Report

_SOURCE = KERNELS / "strips.cl"
# As in strips.cl.
_STEP_BITS, _CONJUGATED, _REORDERED = 4, 1 << 8, 1 << 9
_WIDE, _NARROW = 32, 8
# Multiply-adds in one launch: some tenths of a second on a slow card.
_LAUNCH_WORK = 2**35
_GROUPS_PER_UNIT = 8
_REGISTER_FILE = 65536
# One group gets through this many rows, over all its passes, sooner than a second launch is made.
_ROWS_FOR_ONE_GROUP = 256


def suits(device: Device, dtype: np.dtype[Any], n: int, sides: int, on_chip: bool = True) -> bool:
    """``on_chip`` says that a kernel could hold the whole triangle."""
    sizes = device.tuning("strips", dtype)
    if on_chip and (n < sizes["least_order"] or sides < sizes["least_sides"]):
        return False
    largest = sizes["widest_order" if sides > MOST_SWEPT_SIDES else "largest_order"]
    return n <= largest and 0 < n * n * sides <= _LAUNCH_WORK


def beats_fusing(device: Device, dtype: np.dtype[Any], n: int, sides: int) -> bool:
    """Whether matrices that are factored on chip had better meet their right-hand sides here."""
    return n > device.tuning("strips", dtype)["fused_order"] and suits(device, dtype, n, sides)


def encode(steps: Sequence[Triangle], *, conjugated: bool = False, reordered: bool = False) -> int:
    """One or two divisions. With ``reordered``, row i of the sides is row order[i] of b."""
    codes = [1 | s.is_upper << 1 | s.is_unit << 2 | s.is_adjoint << 3 for s in steps]
    packed = sum(code << _STEP_BITS * place for place, code in enumerate(codes))
    return packed | _CONJUGATED * conjugated | _REORDERED * reordered


def solve(
    device: Device, steps: int, arrays: tuple[Array, Array, Array, Array], report: Report
) -> Launch | None:
    """``arrays`` are a, b, out and order. If the report wants nothing, nothing is checked."""
    a, b = arrays[:2]
    count, n, sides = b.shape
    at_once = _LAUNCH_WORK // (n * n * max(sides, _WIDE))
    if count <= max(at_once, 1):
        key = _prepare, steps, a.dtype, b.shape, a.strides, b.strides, report[3:5]
        prepared = device.cached(key, lambda: _prepare(device, *key[1:]))
        prepared(*arrays, *report[:3])
        return prepared
    out = arrays[2].reshape(count, n, sides)
    for start in range(0, count, at_once):
        part = slice(start, min(start + at_once, count))
        own = report.part(part.start, part.stop, count)
        solve(device, steps, (a[part], b[part], out[part], arrays[3][part]), own)
    return None


def _prepare(
    device: Device,
    steps: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    a_strides: tuple[int, ...],
    b_strides: tuple[int, ...],
    reported: tuple[int, int],
) -> Launch:
    (count, n, sides), sizes, limits = shape, device.tuning("strips", dtype), device.limits
    is_short = groups_for(sides, _WIDE) * n <= _ROWS_FOR_ONE_GROUP
    columns, slots = (_NARROW, sizes["slots"]) if sides > 2 else (1, 1)
    most, depth, each = sizes["group"], sizes["depth"], 1
    if sides > _NARROW and (is_short or count * sides >= _WIDE * limits.compute_units):
        columns = _WIDE
        most, depth, each = sizes["wide_group"], sizes["wide_depth"], sizes["wide_each"]
    most = power_of_two_within(min(most, limits.max_group))
    height = min(power_of_two_within(2 * max(n, 32) - 1), most * slots * each // columns)
    places = limits.compute_units * _GROUPS_PER_UNIT
    shares = 1 if is_short else min(groups_for(sides, columns), groups_for(places, count))
    defines = {"COLUMNS": columns, "SLOTS": slots, "EACH": each, "DEPTH": depth}
    group = height * columns // (slots * each)
    defines["RESIDENT"] = _REGISTER_FILE // (group * sizes["registers"])

    def launcher(name: str, groups: int) -> Launch:
        kernel = device.kernel(_SOURCE, name, dtype=dtype, group=group, **defines)
        return repeatable(
            kernel, (groups,), *reported, *a_strides, *b_strides, n, sides, shares, steps
        )

    divide = launcher("divide", count * shares)
    if shares == 1 or not reported[1]:
        return lambda *arrays: divide(arrays[2], *arrays)
    conclude = launcher("conclude", count)

    def launch(*arrays: Array) -> None:
        found = device.empty((count, shares), np.uint32)
        divide(found, *arrays)
        conclude(found, *arrays)

    return launch
