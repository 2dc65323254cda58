"""``gausskit cholesky``."""

from enum import StrEnum
from typing import Annotated

import typer

from gausskit.cli import matrices, options
from gausskit.cli.reading import with_reading_options
from gausskit.formats.table import Hints

app = options.new_app()


class FactorPrecision(StrEnum):
    """A factor cannot be refined, so "mixed" is not among these."""

    tensor = "tensor"


@app.command(
    epilog=options.examples(
        "gausskit cholesky covariance.csv -o factor.csv",
        "gausskit cholesky stack.npy --upper -o factors.npy --keep-going",
    )
)
@with_reading_options
def cholesky(
    a: matrices.MatrixArgument,
    *,
    output: matrices.OutputOption = None,
    upper: Annotated[
        bool, typer.Option("--upper", help="Give the upper triangle U, with A = U' U.")
    ] = False,
    device: options.DeviceOption = None,
    dtype: options.DtypeOption = None,
    precision: Annotated[
        FactorPrecision | None, typer.Option(help="tensor: float32 on CUDA's tensor cores.")
    ] = None,
    keep_going: matrices.KeepGoingOption = False,
    checkpoint: matrices.CheckpointOption = None,
    checkpoint_every: matrices.CheckpointEveryOption = None,
    as_json: options.JsonOption = False,
    timing: options.TimingOption = False,
    quiet: options.QuietOption = False,
    hints: Hints,
) -> None:
    """Factor a positive definite matrix, or each of a stack, as A = L L', and give L."""
    from gausskit.cli.matrices import answers

    answers.cholesky(a, matrices.Request.of({**locals(), "assume": matrices.Assumption.pos}))
