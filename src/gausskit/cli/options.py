"""The options that several commands share, and the look of their help.

Use one as a parameter's type: ``def solve(device: DeviceOption = None)``.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gausskit.cli.console import hush_library


class RealType(StrEnum):
    float32 = "float32"
    float64 = "float64"


class Dtype(StrEnum):
    """Each member is a string that NumPy takes as a type."""

    float32 = "float32"
    float64 = "float64"
    complex64 = "complex64"
    complex128 = "complex128"


DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="NAME",
        help="auto, host, cuda[:N] or opencl[:PLATFORM:DEVICE or :PART_OF_NAME]. "
        "Default: GAUSSKIT_DEVICE, or else auto.",
    ),
]
DtypeOption = Annotated[
    Dtype | None, typer.Option("--dtype", help="The type to compute in. Default: the input's.")
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object on standard output.")
]
TimingOption = Annotated[bool, typer.Option("--timing", help="Report where the time went.")]
QuietOption = Annotated[
    bool,
    typer.Option(
        "--quiet",
        "-q",
        callback=hush_library,
        help="No report or progress bar. Warnings still appear.",
    ),
]
PlotOption = Annotated[
    Path | None,
    typer.Option("--plot", metavar="FILE", help="Draw the result into a .png, .svg or .pdf file."),
]


def new_app() -> typer.Typer:
    """A Typer application with plain help: Rich's panels would double the time of --help."""
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def examples(*command_lines: str) -> str:
    """An ``epilog`` for a command's help. The backspace stops its lines from being rewrapped."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in command_lines)])
