"""``gausskit det``."""

from typing import Annotated

import typer

from gausskit.cli import matrices, options
from gausskit.cli.reading import with_reading_options
from gausskit.formats.table import Hints

app = options.new_app()


@app.command(
    epilog=options.examples("gausskit det a.csv", "gausskit det stack.npy --log -o logarithms.npy")
)
@with_reading_options
def det(
    a: matrices.MatrixArgument,
    *,
    output: matrices.OutputOption = None,
    log: Annotated[
        bool, typer.Option("--log", help="Give the sign and the natural logarithm of the size.")
    ] = False,
    assume: matrices.AssumeOption = None,
    equilibrate: matrices.EquilibrateOption = False,
    device: options.DeviceOption = None,
    dtype: options.DtypeOption = None,
    as_json: options.JsonOption = False,
    timing: options.TimingOption = False,
    quiet: options.QuietOption = False,
    hints: Hints,
) -> None:
    """Print the determinant of a matrix, or of each matrix of a stack. A singular one has 0."""
    from gausskit.cli.matrices import determinants

    determinants.run(a, log, matrices.Request.of(locals()))
