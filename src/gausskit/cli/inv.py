"""``gausskit inv``."""

from typing import Annotated

import typer

from gausskit.cli import matrices, options
from gausskit.cli.reading import with_reading_options
from gausskit.formats.table import Hints

app = options.new_app()


@app.command(
    epilog=options.examples(
        "gausskit inv table.csv -o inverse.xlsx",
        "gausskit inv stack.npy -o inverses.npy --keep-going --checkpoint stack.ckpt",
        "gausskit inv a.npy -o a2.npy --repeat 1000 --device cuda --timing",
    )
)
@with_reading_options
def inv(
    a: matrices.MatrixArgument,
    *,
    output: matrices.OutputOption = None,
    repeat: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="Invert N times in all, each time the last result."),
    ] = 1,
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
    """Invert a matrix or a stack of matrices, and report how far the result can be trusted."""
    from gausskit.cli.matrices import answers

    answers.invert(a, repeat, matrices.Request.of(locals()))
