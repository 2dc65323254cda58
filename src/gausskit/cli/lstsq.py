"""``gausskit lstsq``."""

from typing import Annotated

import typer

from gausskit.cli import matrices, options
from gausskit.cli.reading import with_reading_options
from gausskit.formats.table import Hints

app = options.new_app()


@app.command(
    epilog=options.examples(
        "gausskit lstsq predictors.csv responses.csv -o coefficients.csv",
        "gausskit lstsq observations.csv",
        "gausskit lstsq designs.npy signals.npy -o fits.npy --keep-going",
    )
)
@with_reading_options
def lstsq(
    a: matrices.MatrixArgument,
    b: Annotated[
        str | None,
        typer.Argument(
            metavar="B",
            help="A row, a column or a matrix. Without it, b is the first file's last column.",
        ),
    ] = None,
    *,
    output: matrices.OutputOption = None,
    device: options.DeviceOption = None,
    dtype: options.DtypeOption = None,
    keep_going: matrices.KeepGoingOption = False,
    checkpoint: matrices.CheckpointOption = None,
    checkpoint_every: matrices.CheckpointEveryOption = None,
    as_json: options.JsonOption = False,
    timing: options.TimingOption = False,
    quiet: options.QuietOption = False,
    hints: Hints,
) -> None:
    """Find the X that brings A X closest to B, and of several such the shortest.

    No constant term is added: give A a column of ones for that.
    """
    from gausskit.cli.matrices import answers

    answers.fit(a, b, matrices.Request.of(locals()))
