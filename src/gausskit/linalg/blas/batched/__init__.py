"""Launch the kernels that keep small matrices on chip, which all take job.cl's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.info import Limits
from gausskit.linalg.blas.launching import groups_for, repeatable, round_up
from gausskit.linalg.factorisation import Launch
from gausskit.linalg.report import Report

# Multiply-adds in one launch: some tenths of a second on a slow card, or on a few cores.
_LAUNCH_WORK = 2**35
_CPU_LAUNCH_WORK = 2**32
# What a problem costs besides its arithmetic. It also keeps a launch within 2³¹ work-items.
_PROBLEM_WORK = 2**9

WARP = 32
_WIDEST_VECTOR = 16

# Several runs to a core even out the load.
_RUNS_PER_CORE = 4
_GROUPS_PER_UNIT = 8
_FEWEST_SIDES_IN_SHARE = 16


class Job(IntEnum):
    """The OPERATION of job.cl."""

    INVERT = 0
    SOLVE = 1
    FACTOR = 2
    SUBSTITUTE = 3
    GRADIENT = 4


class Option:
    """The bits of job.cl's `options`. The last three only choose the kernel."""

    ESTIMATES, FORWARD, BACKWARD, CONJUGATED, UNIT, LOGARITHM = (1 << bit for bit in range(6))
    GIVEN, ADJOINT, DETERMINANT = (1 << bit for bit in range(6, 9))


class Variant(NamedTuple):
    """What a call asks of a kernel, apart from the size and type of its matrices."""

    job: Job
    packed: bool = True
    several_sides: bool = False
    # Packed, but column-major.
    transposed: bool = False
    options: int = 0


@dataclass(frozen=True, slots=True)
class Mapped:
    """A kernel, and how it maps matrices to work-items."""

    source: Path
    entry: str
    group: int
    # How many problems a group works on at once.
    problems: int
    defines: Mapping[str, int]
    # The scalars of global memory that a CPU's work-item needs.
    workspace: int = 0


Chooser = Callable[[Device, np.dtype[Any], int, Variant], Mapped]


def launch(
    device: Device,
    choose: Chooser,
    job: Job,
    arrays: tuple[Array, Array, Array, Array],
    report: Report,
    options: int = 0,
) -> Launch | None:
    """``arrays`` are a, b, out and order. A job with no right-hand sides is given a for b."""
    a, b = arrays[:2]
    key = choose, job, a.dtype, b.shape, a.strides, b.strides, report[3:5], options
    prepared = device.cached(key, lambda: _prepare(device, *key))
    if not isinstance(prepared, int):
        prepared(*arrays, *report[:3])
        return prepared
    count = b.shape[0]
    at_once, out = prepared, arrays[2].reshape(count, arrays[2].size // count)
    for start in range(0, count, at_once):
        part = slice(start, min(start + at_once, count))
        own = report.part(part.start, part.stop, count)
        parts = a[part], b[part], out[part], arrays[3][part]
        launch(device, choose, job, parts, own, options)
    return None


def _at_once(device: Device, n: int, sides: int) -> int:
    budget = _CPU_LAUNCH_WORK if device.limits.cpu_kernels else _LAUNCH_WORK
    return budget // (n * n * (n + sides) + _PROBLEM_WORK) or 1


def is_batch(limits: Limits, count: int) -> bool:
    return count > max(limits.compute_units // 4, 1)


def by_lanes(
    source: Path,
    limits: Limits,
    dtype: np.dtype[Any],
    n: int,
    columns: int,
    defines: dict[str, int],
    fewest_lanes: int = 2,
) -> Mapped:
    """A CPU's kernel, on the blocks of interleaving.cl."""
    native = limits.vector_bytes // np.finfo(dtype).dtype.itemsize
    width = min(max(native, fewest_lanes), _WIDEST_VECTOR)
    defines = {**defines, "WIDTH": width, "COLUMNS": columns}
    return Mapped(source, "by_lanes", 1, width, defines, n * (2 * n + 4 + columns) * width)


def teams_in_group(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, team: int
) -> int:
    """The size of a group whose teams each have a tile of tiles.cl, or 0 if none fits."""
    shuffles = limits.shuffles and team > 1 and bool(sizes.get("shuffles", 1))
    # Upper bounds on a team's tile and on its two mailboxes and its order.
    team_bytes = (n * (n | 1) + 2 * team) * dtype.itemsize + n + 3
    if team > 1 and not shuffles:
        team_bytes += 2 * (max(n, sizes["columns"] + 1) * dtype.itemsize + 32)
    # Lone lanes wait on memory, and groups of one warp would keep too few loads under way.
    wanted = max(sizes["group"], 2 * WARP) if team == 1 else sizes["group"]
    group = max(min(wanted, limits.max_group), team)
    while group // team * team_bytes > limits.local_memory - 64:
        group //= 2
    return group if group >= (WARP if shuffles else team) else 0


def columns_in_grid(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, down: int
) -> int:
    """How many right-hand sides a grid has the local memory for in a pass, or 0 if not two."""
    padded = round_up(n, down)
    # What an upper bound on a Board, its scales and the mailboxes leaves, in scalars.
    room = (limits.local_memory - 2048) // dtype.itemsize - (6 if dtype.kind == "c" else 8) * padded
    # blocks.cl also keeps the probe, and the block itself.
    columns = min(room // (padded + down * (down + 1)) - 2, sizes["columns"])
    return columns if columns > 1 and down * (padded + 1) <= room else 0


def shares_of(device: Device, mapped: Mapped, count: int, n: int, sides: int) -> int:
    """Into how many problems to deal a matrix's right-hand sides, to fill the device.

    Each share reads the factors again, so it gets enough sides to pay for that.
    """
    groups = _RUNS_PER_CORE if device.limits.cpu_kernels else _GROUPS_PER_UNIT
    places = device.limits.compute_units * groups * mapped.problems
    return max(min(sides // max(n // 2, _FEWEST_SIDES_IN_SHARE), places // count), 1)


def _prepare(
    device: Device,
    choose: Chooser,
    job: Job,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    a_strides: tuple[int, ...],
    b_strides: tuple[int, ...],
    reported: tuple[int, int],
    options: int,
) -> Launch | int:
    """The launch, or if the work is too long for one, how many matrices one may take."""
    count, n, sides = shape
    if count > (at_once := _at_once(device, n, sides)):
        return at_once
    a = Array(None, dtype, (count, n, n), a_strides)
    is_transposed = not a.is_packed and a.transpose(0, 2, 1).is_packed
    several_sides = sides > 1 and job in (Job.SOLVE, Job.SUBSTITUTE)
    variant = Variant(job, a.is_packed, several_sides, is_transposed, options)
    mapped = choose(device, dtype, n, variant)
    shares = shares_of(device, mapped, count, n, sides) if job is Job.SUBSTITUTE else 1
    if shares > 1:
        # Neighbouring problems then have the same matrix, not the next one in memory.
        mapped = choose(device, dtype, n, variant._replace(packed=False, transposed=False))
    kernel = device.kernel(
        mapped.source, mapped.entry, dtype=dtype, group=mapped.group, **mapped.defines
    )
    problems = count * shares
    arguments = *reported, *a_strides, *b_strides, problems, sides, shares, options
    if not device.limits.cpu_kernels:
        return repeatable(kernel, (groups_for(problems, mapped.problems),), *arguments)
    # Each work-item gets a run of whole vectors.
    most = device.limits.compute_units * _RUNS_PER_CORE
    run = groups_for(problems, most * mapped.problems) * mapped.problems
    groups = groups_for(problems, run)
    prepared = repeatable(kernel, (groups,), *arguments, n, run)
    return lambda *arrays: prepared(device.empty((groups, mapped.workspace), dtype), *arrays)
