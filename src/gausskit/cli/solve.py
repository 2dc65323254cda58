"""``gausskit solve``."""

from typing import Annotated

import typer

from gausskit.cli import matrices, options
from gausskit.cli.reading import with_reading_options
from gausskit.formats.table import Hints

app = options.new_app()


@app.command(
    epilog=options.examples(
        "gausskit solve a.mtx b.mtx -o x.npy",
        "gausskit solve augmented.csv",
        "gausskit solve stiffness.mtx loads.csv --assume pos",
        "gausskit solve model.mat:K model.mat:f --device opencl --precision mixed --timing",
    )
)
@with_reading_options
def solve(
    a: matrices.MatrixArgument,
    b: Annotated[
        str | None,
        typer.Argument(
            metavar="B",
            help="A row, a column or a matrix. Without it, the first file holds [A | B].",
        ),
    ] = None,
    *,
    output: matrices.OutputOption = None,
    transpose: Annotated[
        bool, typer.Option("--transpose", help="Solve with the transpose of A, not conjugated.")
    ] = False,
    assume: matrices.AssumeOption = None,
    equilibrate: matrices.EquilibrateOption = False,
    device: options.DeviceOption = None,
    dtype: options.DtypeOption = None,
    precision: matrices.PrecisionOption = None,
    keep_going: matrices.KeepGoingOption = False,
    checkpoint: matrices.CheckpointOption = None,
    checkpoint_every: matrices.CheckpointEveryOption = None,
    as_json: options.JsonOption = False,
    timing: options.TimingOption = False,
    quiet: options.QuietOption = False,
    hints: Hints,
) -> None:
    """Solve A X = B, and report how far the solution can be trusted."""
    from gausskit.cli.matrices import answers

    answers.solve(a, b, matrices.Request.of(locals()))
