"""Which kernel keeps a least-squares problem on chip, if any does."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.contract import Device
from gausskit.linalg.blas.batched import WARP, Job, is_batch
from gausskit.linalg.blas.launching import cpu_vector_reals, groups_for, round_up

KERNELS = Path(__file__).with_name("kernels")

# Every share of b factors A again, which this many columns pay for.
_SIDES_IN_SHARE = 16
_MOST_ROWS_PER_LANE = 16
_COLUMNS_PER_TEAM = 5
_MOST_ROWS_IN_GRID = 32
_CPU_BLOCK = 16
_LONGEST_WIDE_ON_CPU = 128


class FitKernel(NamedTuple):
    source: Path
    entry: str
    group: int
    # How many problems a group works on.
    problems: int
    defines: dict[str, Any]


def choose(
    device: Device, dtype: np.dtype[Any], m: int, n: int, k: int, count: int
) -> FitKernel | None:
    """For that many m x n matrices with k right-hand sides. None if they must be blocked."""
    order, length, sizes = min(m, n), max(m, n), device.tuning("qr", dtype)
    sides = 1 if k == 1 else 4 if k <= 4 else _SIDES_IN_SHARE
    defines = {"N": order, "SIDES": sides, "IS_WIDE": int(m < n), "OPERATION": int(Job.SOLVE)}
    if order > sizes["largest_order"]:
        return None
    if device.limits.cpu_kernels:
        width = max(cpu_vector_reals(device, dtype), 2)
        rows = round_up(n, _CPU_BLOCK) if m < n else _CPU_BLOCK
        defines |= {"ROWS": rows, "WIDTH": width}
        kernel = FitKernel(KERNELS / "interleaved.cl", "by_lanes", 1, width, defines)
        return kernel if rows <= _LONGEST_WIDE_ON_CPU else None
    whole = _by_rows(device, dtype, length, defines | {"SIDES": _SIDES_IN_SHARE if k > 1 else 1})
    if whole or m < n:
        return whole
    # Few problems cannot hide each other's waits, so each needs its rows in the fewest blocks.
    suits = m >= sizes["grid_rows"] or not is_batch(device.limits, count)
    grid = _by_grid(device, dtype, m, defines) if suits and sizes["grid_registers"] else None
    return grid or _by_columns(device, dtype, m, defines)


def _by_rows(
    device: Device, dtype: np.dtype[Any], length: int, defines: dict[str, int]
) -> FitKernel | None:
    sizes, order, limits = device.tuning("qr", dtype), defines["N"], device.limits
    words, team = dtype.itemsize // 4, 1

    def fits(registers: int) -> bool:
        rows = groups_for(length, team)
        # The rows of the two triangles take registers too, if they are many.
        held = max(rows, 2 * groups_for(order, team))
        return rows <= _MOST_ROWS_PER_LANE and held * order * words <= registers

    while team < sizes["team"] and not fits(sizes["row_registers"]):
        team *= 2
    if order > sizes["rows_order"] or not fits(sizes["most_registers"]):
        return None
    group, rows = min(sizes["rows_group"], limits.max_group), groups_for(length, team)
    defines |= {
        "ROWS": rows,
        "TEAM": team,
        "SHUFFLES": int(limits.shuffles),
        "RESIDENT": sizes["resident"],
    }
    return FitKernel(KERNELS / "rows.cl", "by_rows", group, group // team, defines)


def _by_grid(
    device: Device, dtype: np.dtype[Any], m: int, defines: dict[str, int]
) -> FitKernel | None:
    sizes, n, sides = device.tuning("qr", dtype), defines["N"], defines["SIDES"]
    limits, columns = device.limits, n + sides
    teams = 1 << (groups_for(columns, _COLUMNS_PER_TEAM) - 1).bit_length()
    group = sizes["grid_group"] * (1 if m >= sizes["grid_rows"] else 2)
    team = min(max(group // teams, 8), WARP)
    # The vector takes the registers of one more column. Rows come in whole packets.
    packets = sizes["grid_registers"] // 4 // (groups_for(columns, teams) + 1)
    rows = min(packets * 16 // dtype.itemsize, _MOST_ROWS_IN_GRID, round_up(groups_for(m, team), 4))
    if _local_bytes(dtype, n, sides, team * (rows + 4)) > limits.local_memory - 256:
        return None
    defines = defines | {"ROWS": rows, "TEAM": team, "SHUFFLES": int(limits.shuffles)}
    return FitKernel(KERNELS / "grid.cl", "by_grid", teams * team, 1, defines | {"RESIDENT": 0})


def _local_bytes(dtype: np.dtype[Any], n: int, sides: int, rows: int) -> int:
    """An upper bound for a triangle, the notes on its columns and two vectors."""
    entries = n * (n + 1) // 2 + sides * (n + 2) + 2 * rows + 3 * (n + sides) + 8
    return entries * dtype.itemsize + 8 * (n + sides) + 32


def _by_columns(
    device: Device, dtype: np.dtype[Any], m: int, defines: dict[str, int]
) -> FitKernel | None:
    sizes, n, sides = device.tuning("qr", dtype), defines["N"], defines["SIDES"]
    limits, columns = device.limits, n + sides
    rows = min(4 * sizes["column_registers"] // dtype.itemsize, round_up(m, 16))
    wanted = max(min(sizes["group"], limits.max_group) // columns, 1)
    teams = min(wanted, (limits.local_memory - 256) // _local_bytes(dtype, n, sides, rows))
    group = round_up(teams * columns, WARP)
    if not teams or group > limits.max_group:
        return None
    defines |= {"ROWS": rows, "TEAMS": teams}
    return FitKernel(KERNELS / "columns.cl", "by_columns", group, teams, defines)
