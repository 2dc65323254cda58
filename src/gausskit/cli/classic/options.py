"""The option that the classic commands add to their originals."""

from typing import Annotated

import typer

ClassicDevice = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="NAME",
        help="cuda[:N] or opencl[:PLATFORM:DEVICE or :PART_OF_NAME]. Default: OCL_PLATFORM and "
        "OCL_DEVICE, then GAUSSKIT_DEVICE, then the best device.",
    ),
]
