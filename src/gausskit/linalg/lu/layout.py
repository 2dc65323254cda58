"""Which kernel takes matrices of a size and type, and how it spreads them over work-items."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.contract import Device
from gausskit.device.info import Limits
from gausskit.linalg.blas.batched import (
    WARP,
    Job,
    Mapped,
    Option,
    Variant,
    by_lanes,
    columns_in_grid,
    is_batch,
    teams_in_group,
)
from gausskit.linalg.blas.launching import groups_for

KERNELS = Path(__file__).with_name("kernels")

_REGISTER_FILE = 65536
# Work-items down and across, smallest first.
_GRIDS = ((8, 8), (16, 8), (16, 16))


def fits_on_chip(device: Device, dtype: np.dtype[Any], n: int, count: int = 1) -> bool:
    """Kernels for the largest tiles are slow to build, so only a batch gets them."""
    limits, sizes = device.limits, device.tuning("batched", dtype)
    is_many = is_batch(limits, count)
    grid = _grid_size(limits, sizes, dtype, n)
    most = sizes["batch_registers" if is_many else "most_registers"]
    fits = limits.cpu_kernels or (grid is not None and grid[2] <= most)
    return fits and n <= sizes["batch_order" if is_many else "largest_order"]


def choose(device: Device, dtype: np.dtype[Any], n: int, variant: Variant) -> Mapped:
    """For matrices that fit on chip."""
    limits, sizes = device.limits, device.tuning("batched", dtype)
    if limits.cpu_kernels:
        defines = {"OPERATION": variant.job, "ADJOINT": bool(variant.options & Option.ADJOINT)}
        return by_lanes(KERNELS / "interleaved.cl", limits, dtype, n, sizes["columns"], defines)
    return by_rows(limits, sizes, dtype, n, variant) or _by_grid(limits, sizes, dtype, n, variant)


def by_rows(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> Mapped | None:
    is_plain_solve = variant.job is Job.SOLVE and variant.packed and not variant.several_sides
    if is_plain_solve and sizes["tiled_from"] <= n <= sizes["tiled_to"]:
        own = {**_job_defines(n, 1, variant), "UNITS": limits.compute_units}
        own["SHUFFLES"] = limits.shuffles and sizes["shuffles"]
        return Mapped(KERNELS / "tiled.cl", "by_tiles", WARP, WARP // 4, own)
    team = _team_size(sizes, dtype, n, variant)
    if team is None:
        return None
    shuffles = limits.shuffles and team > 1 and bool(sizes["shuffles"])
    group = teams_in_group(limits, sizes, dtype, n, team)
    if not group:
        return None
    defines = {
        **_job_defines(n, sizes["columns"], variant),
        "STEPS": sizes["steps"],
        "TEAM": team,
        "SHUFFLES": shuffles,
        "PACKED": variant.packed,
        "STAGE": 1 if team == 1 else max(sizes["stage"], groups_for(n, 8)),
        "RESIDENT": 0,
    }
    return Mapped(KERNELS / "rows.cl", "by_rows", group, group // team, defines)


def _team_size(
    sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> int | None:
    """The smallest team whose lanes have the registers for their rows."""
    row = n * _words(dtype)
    if n * row <= sizes["matrix_registers"]:
        return 1
    # LU frees its registers as it goes, and has more exchanges for larger teams to repeat.
    room = sizes["inverse_registers" if variant.job is Job.INVERT else "lu_registers"]
    for team in (2, 4, 8, 16, WARP):
        if groups_for(n, team) <= min(sizes["rows_per_lane"], room // row):
            return team
    return WARP if groups_for(n, WARP) * row <= sizes["warp_registers"] else None


def _grid_size(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int
) -> tuple[int, int, int] | None:
    """The smallest grid whose tiles are comfortable, or else the largest, and a tile's size."""
    registers = {
        (down, across): groups_for(n, down) * groups_for(n, across) * _words(dtype)
        for down, across in _GRIDS
        if down * across <= limits.max_group
    }
    if not registers:
        return None
    comfortable = [grid for grid, count in registers.items() if count <= sizes["tile_registers"]]
    down, across = comfortable[0] if comfortable else max(registers)
    fits = columns_in_grid(limits, sizes, dtype, n, down)
    return (down, across, registers[down, across]) if fits else None


def _by_grid(
    limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int, variant: Variant
) -> Mapped:
    grid = _grid_size(limits, sizes, dtype, n)
    assert grid
    down, across, registers = grid
    resident = _resident(sizes, down * across, registers)
    defines = _job_defines(n, columns_in_grid(limits, sizes, dtype, n, down), variant)
    defines |= {"ACROSS": across, "RESIDENT": resident}
    defines["SHUFFLES"] = limits.shuffles and sizes["shuffles"]
    return Mapped(KERNELS / "grid.cl", "by_grid", down * across, 1, defines)


def _job_defines(n: int, columns: int, variant: Variant) -> dict[str, int]:
    columns = columns if variant.several_sides else 1
    return {
        "N": n,
        "OPERATION": variant.job,
        "COLUMNS": columns if variant.job in (Job.SOLVE, Job.SUBSTITUTE) else 0,
        "ADJOINT": bool(variant.options & Option.ADJOINT),
        "DETERMINANT": bool(variant.options & Option.DETERMINANT),
    }


def _resident(sizes: Mapping[str, int], group: int, registers: int) -> int:
    """How many groups CUDA should leave registers for. With 0 the compiler chooses."""
    spare = sizes["spare_registers"]
    return spare and min(max(_REGISTER_FILE // (group * (registers + spare)), 1), 1024 // group)


def _words(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize // 4
