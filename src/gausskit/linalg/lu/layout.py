"""Which kernel takes matrices of a size and type, and how it spreads them over work-items."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.info import Limits

KERNELS = Path(__file__).with_name("kernels")

# A pivot's key has seven bits for its row.
LARGEST_ORDER = 128

_WARP = 32
_REGISTER_FILE = 65536
_WIDEST_VECTOR = 16
# Work-items down and across, smallest first.
_GRIDS = ((8, 8), (16, 8), (16, 16))


class Operation(IntEnum):
    """As in job.cl."""

    INVERT = 0
    SOLVE = 1
    FACTOR = 2
    SUBSTITUTE = 3


@dataclass(frozen=True, slots=True)
class Variant:
    """What a call asks of a kernel, apart from the size and type of its matrices."""

    operation: Operation
    packed: bool = True
    several_sides: bool = False
    estimate: bool = False


@dataclass(frozen=True, slots=True)
class Layout:
    source: Path
    entry: str
    group: int
    # How many problems a group works on at once.
    problems: int
    defines: Mapping[str, int]


def choose(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> Layout | None:
    """None where such matrices do not fit on chip. That does not depend on the variant."""
    if n > LARGEST_ORDER:
        return None
    if limits.cpu_kernels:
        return _by_lanes(limits, sizes, dtype, variant)
    grid = _by_grid(limits, sizes, dtype, n, variant)
    return grid and (_by_rows(limits, sizes, dtype, n, variant) or grid)


def _by_lanes(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], variant: Variant
) -> Layout:
    width = min(max(limits.vector_bytes // np.finfo(dtype).dtype.itemsize, 2), _WIDEST_VECTOR)
    defines = {"OPERATION": variant.operation, "WIDTH": width, "COLUMNS": sizes["columns"]}
    return Layout(KERNELS / "interleaved.cl", "by_lanes", 1, width, defines)


def _by_rows(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> Layout | None:
    team = _team_size(sizes, dtype, n, variant)
    if team is None:
        return None
    shuffles = limits.shuffles and team > 1 and bool(sizes["shuffles"])
    # Upper bounds on a team's tile and on its two mailboxes and its order.
    team_bytes = (n * (n | 1) + 2 * team) * dtype.itemsize + n + 3
    if team > 1 and not shuffles:
        team_bytes += 2 * (max(n, sizes["columns"] + 1) * dtype.itemsize + 32)
    # Lone lanes wait on memory, and groups of one warp would keep too few loads under way.
    wanted = max(sizes["group"], 2 * _WARP) if team == 1 else sizes["group"]
    group = max(min(wanted, limits.max_group), team)
    while group // team * team_bytes > limits.local_memory - 64:
        group //= 2
    if group < (_WARP if shuffles else team):
        return None
    defines = {
        **_team_defines(sizes, n, variant),
        "TEAM": team,
        "SHUFFLES": shuffles,
        "PACKED": variant.packed,
        "STAGE": 1 if team == 1 else max(sizes["stage"], _ceiling(n, 8)),
        "RESIDENT": _resident(sizes, group, _ceiling(n, team) * n * _words(dtype)),
    }
    return Layout(KERNELS / "rows.cl", "by_rows", group, group // team, defines)


def _team_size(
    sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> int | None:
    """The smallest team whose lanes have the registers for their rows."""
    row = n * _words(dtype)
    if n * row <= sizes["matrix_registers"]:
        return 1
    # LU frees its registers as it goes, and has more exchanges for larger teams to repeat.
    room = sizes["inverse_registers" if variant.operation is Operation.INVERT else "lu_registers"]
    for team in (2, 4, 8, 16, _WARP):
        if _ceiling(n, team) <= min(sizes["rows_per_lane"], room // row):
            return team
    return _WARP if _ceiling(n, _WARP) * row <= sizes["warp_registers"] else None


def _by_grid(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> Layout | None:
    """The smallest grid whose tiles are comfortable, or else the largest if its tiles fit."""
    registers = {
        (down, across): _ceiling(n, down) * _ceiling(n, across) * _words(dtype)
        for down, across in _GRIDS
        if down * across <= limits.max_group
    }
    if not registers:
        return None
    comfortable = [grid for grid, count in registers.items() if count <= sizes["tile_registers"]]
    down, across = comfortable[0] if comfortable else max(registers)
    # The panel, and an upper bound on the other lines of grid.cl's Board and the mailboxes.
    local_bytes = (down * (n | 1) + 6 * (n + down)) * dtype.itemsize + 2048
    if registers[down, across] > sizes["most_registers"] or local_bytes > limits.local_memory:
        return None
    resident = _resident(sizes, down * across, registers[down, across])
    defines = {**_team_defines(sizes, n, variant), "ACROSS": across, "RESIDENT": resident}
    defines["SHUFFLES"] = limits.shuffles and sizes["shuffles"]
    return Layout(KERNELS / "grid.cl", "by_grid", down * across, 1, defines)


def _team_defines(sizes: Mapping[str, int], n: int, variant: Variant) -> dict[str, int]:
    columns = sizes["columns"] if variant.several_sides else 1
    return {
        "N": n,
        "OPERATION": variant.operation,
        "COLUMNS": columns if variant.operation in (Operation.SOLVE, Operation.SUBSTITUTE) else 0,
        "ESTIMATE": variant.estimate,
        "STEPS": sizes["steps"],
    }


def _resident(sizes: Mapping[str, int], group: int, registers: int) -> int:
    """How many groups CUDA should leave registers for. With 0 the compiler chooses."""
    spare = sizes["spare_registers"]
    return spare and min(max(_REGISTER_FILE // (group * (registers + spare)), 1), 1024 // group)


def _words(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize // 4


def _ceiling(count: int, step: int) -> int:
    return -(-count // step)
