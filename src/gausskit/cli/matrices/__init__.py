"""What the commands on matrices share. This module, which holds their options, is light."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

import typer

from gausskit.formats.table import Hints


class Precision(StrEnum):
    mixed = "mixed"
    tensor = "tensor"


class Assumption(StrEnum):
    pos = "pos"


MatrixArgument = Annotated[
    str,
    typer.Argument(
        metavar="A",
        help="A matrix, or a stack of them: FILE, FILE:NAME, or - for standard input.",
    ),
]
OutputOption = Annotated[
    str | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Where the result goes: .npy, .csv, .tsv, .txt, .mtx, .npz, .mat, .h5 or .xlsx. "
        "Default: standard output.",
    ),
]
PrecisionOption = Annotated[
    Precision | None,
    typer.Option(
        "--precision",
        help="mixed: factor in single precision and refine to double. "
        "tensor: float32 on CUDA's tensor cores.",
    ),
]
AssumeOption = Annotated[
    Assumption | None,
    typer.Option(
        "--assume",
        help="pos: A is symmetric or Hermitian, and positive definite. This halves the work.",
    ),
]
EquilibrateOption = Annotated[
    bool,
    typer.Option(
        "--equilibrate", help="Scale rows and columns first, so that their units do not matter."
    ),
]
KeepGoingOption = Annotated[
    bool,
    typer.Option(
        "--keep-going", help="Give NaN and a warning for matrices of a stack that have no answer."
    ),
]
CheckpointOption = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="FILE", help="Save the work here, and resume from here."),
]
CheckpointEveryOption = Annotated[
    float | None,
    typer.Option(
        "--checkpoint-every", metavar="SECONDS", help="The time between saves. Default: about 60."
    ),
]


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options as given."""

    hints: Hints
    output: str | None
    device: str | None
    dtype: str | None
    as_json: bool
    timing: bool
    quiet: bool
    precision: str | None = None
    assume: str | None = None
    equilibrate: bool = False
    transpose: bool = False
    upper: bool = False
    keep_going: bool = False
    checkpoint: Path | None = None
    checkpoint_every: float | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick them out of a command's arguments."""
        names = {field.name for field in fields(cls)}
        given = {name: value for name, value in arguments.items() if name in names}
        return cls(**{**given, "hints": replace(given["hints"], output=given["output"])})

    @property
    def file(self) -> str | None:
        """The output file, or None for standard output."""
        return None if self.output == "-" else self.output
