"""Which kernel takes triangles of a size and type, and how it spreads them over work-items."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.contract import Device
from gausskit.device.info import Limits
from gausskit.linalg.blas.batched import (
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


def fits_on_chip(device: Device, dtype: np.dtype[Any], n: int, count: int = 1) -> bool:
    """Kernels for the largest tiles are slow to build, so only a batch gets them."""
    limits, sizes = device.limits, device.tuning("cholesky", dtype)
    largest = sizes["batch_order" if is_batch(limits, count) else "largest_order"]
    return n <= largest and bool(limits.cpu_kernels or _side(limits, sizes, dtype, n))


def choose(device: Device, dtype: np.dtype[Any], n: int, variant: Variant) -> Mapped:
    """For matrices that fit on chip."""
    limits, sizes, job = device.limits, device.tuning("cholesky", dtype), variant.job
    is_given = bool(variant.options & Option.GIVEN)
    writes = not is_given and job in (Job.FACTOR, Job.INVERT)
    defines = {
        "OPERATION": job,
        "GIVEN": is_given,
        "TRANSPOSED": variant.transposed,
        "WRITES_UPPER": writes and bool(variant.options & Option.CONJUGATED),
    }
    if limits.cpu_kernels:
        source, columns = KERNELS / "interleaved.cl", sizes["columns"]
        return by_lanes(source, limits, dtype, n, columns, defines, sizes["lanes"])
    columns = sizes["columns"] if variant.several_sides else int(job in (Job.SOLVE, Job.SUBSTITUTE))
    defines |= {"N": n, "COLUMNS": columns, "STEPS": sizes["steps"], "RESIDENT": 0}
    team = _team(sizes, dtype, n) if n <= sizes["rows_order"] else 0
    group = team and teams_in_group(limits, sizes, dtype, n, team)
    if group:
        is_packed = variant.packed or variant.transposed
        skips = is_packed and n * dtype.itemsize >= sizes["skipping_row"]
        defines |= {"TEAM": team, "SHUFFLES": limits.shuffles and team > 1, "PACKED": is_packed}
        defines["TRIANGLE"] = skips * (-1 if variant.transposed else 1)
        return Mapped(KERNELS / "rows.cl", "by_rows", group, group // team, defines)
    side = _side(limits, sizes, dtype, n)
    defines["COLUMNS"] = min(columns, columns_in_grid(limits, sizes, dtype, n, side))
    is_paired = side == 16 and _tile_words(dtype, n, side) <= sizes["paired_registers"]
    defines |= {"SIDE": side, "SHUFFLES": limits.shuffles, "RESIDENT": 2 * is_paired}
    return Mapped(KERNELS / "grid.cl", "by_grid", side * side, 1, defines)


def _team(sizes: Mapping[str, int], dtype: np.dtype[Any], n: int) -> int:
    """The smallest whose lanes have the registers for their rows, or 0."""
    for team in (1, 2, 4, 8, 16, 32):
        entries = sum(min(top + team, n) for top in range(0, n, team))
        is_few = groups_for(n, team) <= sizes["rows_per_lane"] or (
            team == 1 and n <= sizes["solo_order"]
        )
        if is_few and entries * dtype.itemsize <= 4 * sizes["row_registers"]:
            return team
    return 0


def _side(limits: Limits, sizes: Mapping[str, int], dtype: np.dtype[Any], n: int) -> int:
    """Of the smallest grid whose tiles are comfortable, or else the largest if they fit, or 0."""
    for side, room in [(8, "tile_registers"), (16, "most_registers"), (8, "most_registers")]:
        fits = side * side <= limits.max_group and columns_in_grid(limits, sizes, dtype, n, side)
        if fits and _tile_words(dtype, n, side) <= sizes[room]:
            return side
    return 0


def _tile_words(dtype: np.dtype[Any], n: int, side: int) -> int:
    stages = groups_for(n, side)
    return stages * (stages + 1) // 2 * dtype.itemsize // 4
