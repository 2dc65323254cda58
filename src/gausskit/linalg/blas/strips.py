"""Launch the kernels that solve with triangles of any strides where they lie.

strips.cl runs on any GPU. NVIDIA cards have cascade.cl for few right-hand sides, and Hopper has
strips_mma.cl for many in double precision.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.launching import KERNELS, groups_for, power_of_two_within, repeatable
from gausskit.linalg.blas.trsm import MOST_SWEPT_SIDES, Triangle
from gausskit.linalg.factorisation import Launch
from gausskit.linalg.report import Report

# As in division.cl.
_STEP_BITS, _CONJUGATED, _REORDERED = 4, 1 << 8, 1 << 9
_LONGEST_MOVE = 2**31
_WIDE, _NARROW, _WARP = 32, 8, 32
# Multiply-adds in one launch: some tenths of a second on a slow card.
_LAUNCH_WORK = 2**35
_GROUPS_PER_UNIT = 8
_FULL_SIDES_PER_UNIT = 96
_REGISTER_FILE = 65536
# One group gets through this many rows, over all its passes, sooner than a second launch is made.
_ROWS_FOR_ONE_GROUP = 256
# Over all the chains of a launch, each of which takes memory for its rows.
_MOST_RELAYED_ROWS = 1 << 17
# Up to this order, other kernels read a triangle once for two sides.
_LARGEST_ON_CHIP = 128
_LEAST_WORDS = 1 << 16


class _Layout(NamedTuple):
    source: Path
    entry: str
    group: int
    groups: tuple[int, ...]
    # The groups of each matrix.
    shares: int
    defines: dict[str, int]
    # The words that each matrix needs for relays.
    relayed: int = 0


def suits(
    device: Device, dtype: np.dtype[Any], n: int, sides: int, count: int = 0, on_chip: bool = True
) -> bool:
    """``on_chip`` says that a kernel could hold the whole triangle. A count of 0 is unknown."""
    sizes = device.tuning("strips", dtype)
    if not 0 < n * n * sides <= _LAUNCH_WORK:
        return False
    if count and _cascades(device, dtype, count, n, sides):
        return True
    if _uses_matrix_units(device, dtype, sides) and n >= sizes["mma_least_order"]:
        return n <= sizes["mma_order"]
    is_tiny = n < sizes["least_order"] and not _are_few(device, dtype, count)
    if on_chip and (sides < sizes["least_sides"] or is_tiny):
        return False
    if sides <= MOST_SWEPT_SIDES:
        return n <= sizes["largest_order"]
    is_full = count * sides >= _FULL_SIDES_PER_UNIT * device.limits.compute_units
    return n <= max(sizes["widest_order"], sizes["full_order"] * is_full)


def beats_fusing(device: Device, dtype: np.dtype[Any], n: int, sides: int, count: int = 0) -> bool:
    """Whether matrices that are factored on chip had better meet their right-hand sides here."""
    order = "least_order" if _are_few(device, dtype, count) else "fused_order"
    return n > device.tuning("strips", dtype)[order] and suits(device, dtype, n, sides)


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
    at_once = max(_LAUNCH_WORK // (n * n * max(sides, _WIDE)), 1)
    if count <= at_once:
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


def _are_few(device: Device, dtype: np.dtype[Any], count: int) -> bool:
    """The kernels that hold a triangle take few sides at a time, which only a large batch hides."""
    return 0 < count <= device.tuning("strips", dtype)["few_matrices"] * device.limits.compute_units


def _uses_matrix_units(device: Device, dtype: np.dtype[Any], sides: int) -> bool:
    is_there = device.limits.matrix_units and dtype.char in "dD"
    return is_there and sides > _NARROW and bool(device.tuning("strips", dtype)["mma_order"])


def _cascades(device: Device, dtype: np.dtype[Any], count: int, n: int, sides: int) -> bool:
    """Each side reads the triangle again, so they must be few, or the whole of the work small."""
    sizes, warps = device.tuning("strips", dtype), groups_for(n, _WARP)
    if not sizes["cascade_warps"]:
        return False
    if warps > sizes["cascade_warps"] and count * sides * n > _MOST_RELAYED_ROWS:
        return False
    if n >= sizes["cascade_order"] and sides <= (2 if n > _LARGEST_ON_CHIP else 1):
        return True
    # Most of a warp idles on a triangle of under 16 rows.
    share = min((n - 2) / 14, 1)
    return count * sides * warps <= share * sizes["cascade_load"] * device.limits.compute_units


def _in_cascades(
    device: Device, dtype: np.dtype[Any], count: int, n: int, sides: int, divisions: int
) -> _Layout:
    sizes, source = device.tuning("strips", dtype), KERNELS / "cascade.cl"
    if (warps := groups_for(n, _WARP)) <= sizes["cascade_warps"]:
        return _Layout(source, "cascade", warps * _WARP, (count * sides,), sides, {"RELAYED": 0})
    group = sizes["relayed_warps"] * _WARP
    places = divisions * groups_for(n, group)
    words = 2 * sides * (1 + divisions * n * dtype.itemsize // 4)
    groups = places, sides, count
    return _Layout(source, "cascade", group, groups, places * sides, {"RELAYED": 1}, words)


def _on_matrix_units(
    device: Device, dtype: np.dtype[Any], count: int, n: int, sides: int
) -> _Layout:
    sizes, units = device.tuning("strips", dtype), device.limits.compute_units
    columns, warps = sizes["mma_columns"] if sides > 16 else 16, sizes["mma_warps"]
    slots, registers = sizes["mma_slots"], sizes["mma_registers"]
    if count * groups_for(sides, 16) <= units:
        # Each group can have a compute unit to itself.
        columns, warps, slots, registers = 16, 8, 4, 256
    warps = min(warps, power_of_two_within(2 * groups_for(n, 8 * sizes["mma_slots"]) - 1))
    slots = min(power_of_two_within(2 * groups_for(n, 8 * warps) - 1), slots)
    shares = min(groups_for(sides, columns), groups_for(units * sizes["mma_groups"], count))
    group = warps * _WARP
    resident = max(_REGISTER_FILE // (group * registers), 1)
    defines = {"COLUMNS": columns, "SLOTS": slots, "RESIDENT": resident}
    return _Layout(KERNELS / "strips_mma.cl", "divide", group, (count * shares,), shares, defines)


def _in_strips(device: Device, dtype: np.dtype[Any], count: int, n: int, sides: int) -> _Layout:
    sizes, limits = device.tuning("strips", dtype), device.limits
    is_short = not limits.shuffles and groups_for(sides, _WIDE) * n <= _ROWS_FOR_ONE_GROUP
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
    return _Layout(KERNELS / "strips.cl", "divide", group, (count * shares,), shares, defines)


def _zeros(device: Device, words: int) -> Array:
    found = device.empty((words,), np.uint32)
    device.zero(found)
    return found


def _prepare(
    device: Device,
    steps: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    a_strides: tuple[int, ...],
    b_strides: tuple[int, ...],
    reported: tuple[int, int],
) -> Launch:
    count, n, sides = shape
    is_near = max(sides, *map(abs, a_strides[1:] + b_strides[1:])) * dtype.itemsize < _LONGEST_MOVE
    if is_near and _cascades(device, dtype, count, n, sides):
        layout = _in_cascades(device, dtype, count, n, sides, 1 + (steps >> _STEP_BITS & 1))
    elif is_near and _uses_matrix_units(device, dtype, sides):
        layout = _on_matrix_units(device, dtype, count, n, sides)
    else:
        layout = _in_strips(device, dtype, count, n, sides)
    source, entry, group, groups, shares, defines, relayed = layout

    def launcher(name: str, groups: tuple[int, ...]) -> Launch:
        kernel = device.kernel(source, name, dtype=dtype, group=group, **defines)
        return repeatable(
            kernel, groups, *reported, *a_strides, *b_strides, n, sides, shares, steps
        )

    divide = launcher(entry, groups)
    if not relayed and (shares == 1 or not reported[1]):
        return lambda *arrays: divide(arrays[2], *arrays)
    if device.limits.shuffles:
        # Launches leave it as they found it, so all of about one size share it.
        words = max(2 * power_of_two_within(count * (2 + relayed)), _LEAST_WORDS)
        kept = partial(device.keep, (_zeros, words), 4 * words, partial(_zeros, device, words))
        return lambda *arrays: divide(kept(), *arrays)
    conclude = launcher("conclude", (count,))

    def launch(*arrays: Array) -> None:
        found = device.empty((count, shares), np.uint32)
        divide(found, *arrays)
        conclude(found, *arrays)

    return launch
