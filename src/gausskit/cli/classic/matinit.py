"""``gausskit classic matinit``: fill and map a matrix with padded rows."""

import math
from typing import Annotated

import typer

from gausskit.cli.classic.options import ClassicDevice
from gausskit.cli.console import report
from gausskit.cli.options import examples

EXAMPLES = examples(
    "gausskit classic matinit 4096 4001 16",
    "OCL_PLATFORM=1 OCL_DEVICE=0 gausskit classic matinit 1000 1000 8",
)


def command(
    rows: Annotated[int, typer.Argument(min=1, metavar="ROWS")],
    columns: Annotated[int, typer.Argument(min=1, metavar="COLS")],
    side: Annotated[
        int, typer.Argument(min=1, metavar="LWS", help="The side of the square work-groups.")
    ],
    device: ClassicDevice = None,
) -> None:
    """Fill an int32 matrix with row - column, then map, check and unmap it."""
    from gausskit.classic import launching, matinit

    chosen = launching.choose_device(device)
    filling = matinit.fill_and_check(chosen, rows, columns, side)
    report({"device": chosen})
    print(f"pitch: {columns} => {filling.pitch}")
    print(f"{100 * (filling.pitch - columns) / columns:g}% extra memory")
    for name, seconds in filling.seconds.items():
        rate = 4e-9 * rows * columns / seconds if seconds else math.inf
        print(f"{name}: {1e3 * seconds:g}ms, {rate:g}GB/s")
