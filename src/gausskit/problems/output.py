"""Writing a field, each rank its own slab."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.atomic import atomic_path
from gausskit.checkpoint.ranks import on_each, on_first
from gausskit.formats.fields import ENCODERS, Encoded, Lattice
from gausskit.problems.case import Case
from gausskit.resume import Ranks

SERIES = ".pvd"


def check(path: Path, *, graded: bool = False) -> None:
    if path.suffix.lower() not in (*ENCODERS, SERIES):
        raise ValueError(
            f"{path}: an output's name must end in .npy, .csv, or for VTK in .vti, .vtr or {SERIES}"
        )
    if graded and path.suffix.lower() == ".vti":
        raise ValueError(f"{path}: a .vti file cannot hold a graded grid; name a .vtr file")


def write_field(path: Path, slab: NDArray[Any], case: Case, ranks: Ranks) -> None:
    """Collective. The file appears once every rank has written its part."""
    head, chunks, tail = _encode(path.suffix.lower(), slab, case, ranks)
    lengths = ranks.allgather(sum(map(len, chunks)))
    offset = len(head) + sum(lengths[: ranks.rank])
    if ranks.rank == 0:
        chunks, offset = [head, *chunks], 0
    if ranks.rank == len(lengths) - 1:
        chunks = [*chunks, tail]

    def write_own_part() -> None:
        if not scratch.exists():
            raise OSError(f"{path}: write to a folder that all ranks share")
        with scratch.open("r+b") as file:
            file.seek(offset)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())

    with ExitStack() as stack:
        scratch = on_first(ranks, lambda: stack.enter_context(atomic_path(path)))
        on_each(ranks, write_own_part)


def print_field(field: NDArray[Any], case: Case, ranks: Ranks) -> None:
    head, chunks, _ = _encode(".csv", field, case, ranks)
    sys.stdout.writelines(bytes(chunk).decode() for chunk in (head, *chunks))


def _encode(suffix: str, slab: NDArray[Any], case: Case, ranks: Ranks) -> Encoded:
    grid = case.grid
    if suffix in (".vti", ".vtr") and case.physics["regions"]:
        # ParaView leaves NaN out of its colour scale.
        slab = np.where(case.materials < 0, np.nan, slab)
    cuts = (*ranks.allgather(grid.rows.start), grid.shape[0])
    lattice = Lattice(grid.axes, cuts)
    return ENCODERS[suffix](slab, grid.rows.start, lattice)
