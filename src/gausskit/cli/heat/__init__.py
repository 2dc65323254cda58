"""``gausskit heat``. This file holds the flags alone, so that --help need not load NumPy."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gausskit.cli.matrices import CheckpointEveryOption, CheckpointOption
from gausskit.cli.options import (
    DeviceOption,
    JsonOption,
    QuietOption,
    TimingOption,
    examples,
    new_app,
)
from gausskit.cli.reading import with_reading_options
from gausskit.formats.table import Hints

app = new_app()


def _option(name: str, metavar: str, text: str, *short: str) -> Any:
    return typer.Option(name, *short, metavar=metavar, help=text)


class _OnceForAllRanks(TyperCommand):
    """Under --mpi, only the first rank answers --help or complains of a flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--mpi" not in args:
            return super().parse_args(ctx, args)
        from gausskit.cli.heat.ranks import spoken_by_first

        with spoken_by_first():
            return super().parse_args(ctx, args)


@app.command(
    cls=_OnceForAllRanks,
    epilog=examples(
        "gausskit heat chip.toml --plot chip.png -o chip.vti",
        "gausskit heat chip.toml --time 100 --accuracy 0.01 --probes chip.csv",
        "gausskit heat --initial u.npy --time 60 --dx 0.01 --conductivity 1e-4 -o later.npy",
        "gausskit heat --shape 200,100 --boundary x_min=fixed:100 --steady --plot plate.png",
        "mpiexec -n 4 gausskit heat big.toml --mpi --checkpoint big.ckpt -o big.npy",
    ),
)
@with_reading_options
def heat(
    problem: Annotated[
        Path | None,
        typer.Argument(metavar="PROBLEM.toml", help="A problem file. Flags override it."),
    ] = None,
    initial: Annotated[
        str | None,
        _option("--initial", "U", "The starting temperature: a number or an array file."),
    ] = None,
    shape: Annotated[
        str | None, _option("--shape", "NX[,NY[,NZ]]", "Cells along each axis.")
    ] = None,
    dx: Annotated[
        str | None, _option("--dx", "DX[,DY[,DZ]]", "The spacing of the cells. Default: 1.")
    ] = None,
    conductivity: Annotated[
        str | None, _option("--conductivity", "K", "A number or an array file. Default: 1.")
    ] = None,
    capacity: Annotated[
        str | None, _option("--capacity", "C", "Density times specific heat, likewise. Default: 1.")
    ] = None,
    source: Annotated[
        str | None, _option("--source", "Q", "Heating per unit volume, likewise. Default: 0.")
    ] = None,
    boundary: Annotated[
        list[str] | None,
        _option(
            "--boundary",
            "[FACE=]KIND",
            "fixed[:TEMPERATURE] (the default), held:TEMPERATURE, insulated, periodic, "
            "flux:INFLOW, convective:H,AMBIENT or radiative:EMISSIVITY,AMBIENT[,OFFSET[,H]], "
            "on all faces or on x, x_min, x_max, y, ... Repeatable.",
        ),
    ] = None,
    steps: Annotated[int | None, _option("--steps", "N", "Take this many steps.")] = None,
    time: Annotated[float | None, _option("--time", "T", "Run to this time.")] = None,
    steady: Annotated[
        bool, typer.Option("--steady", help="Solve for the steady state, without stepping.")
    ] = False,
    dt: Annotated[
        float | None, _option("--dt", "DT", "The length of a step. Default: a stable one.")
    ] = None,
    accuracy: Annotated[
        float | None,
        _option(
            "--accuracy", "DEGREES", "With --time: choose the steps to keep within this error."
        ),
    ] = None,
    tol: Annotated[
        float | None,
        _option(
            "--tol",
            "TOL",
            "Stop once no cell changes by this much in a step. With --steady, the error allowed.",
        ),
    ] = None,
    output: Annotated[
        list[Path] | None,
        _option(
            "--output",
            "FILE",
            "Write the final field to .npy, .csv, .vti or .vtr, or every frame to .pvd "
            "(the last three for ParaView). Repeatable.",
            "-o",
        ),
    ] = None,
    plot: Annotated[
        list[Path] | None,
        _option("--plot", "FILE", "Draw to .png, .svg or .pdf, or animate to .gif. Repeatable."),
    ] = None,
    probes: Annotated[
        Path | None,
        _option("--probes", "FILE", "Write the probes' temperatures at every frame, as CSV."),
    ] = None,
    plot_probes: Annotated[
        Path | None,
        _option("--plot-probes", "FILE", "Draw the probes against time, to .png, .svg or .pdf."),
    ] = None,
    frames: Annotated[
        int, typer.Option("--frames", metavar="N", min=1, help="About how many frames to record.")
    ] = 48,
    checkpoint: CheckpointOption = None,
    checkpoint_every: CheckpointEveryOption = None,
    mpi: Annotated[
        bool, typer.Option("--mpi", help="Share the grid among the processes of mpiexec or srun.")
    ] = False,
    device: DeviceOption = None,
    dtype: Annotated[
        str | None,
        _option("--dtype", "TYPE", "float32 or float64. Default: the initial field's, or float64."),
    ] = None,
    as_json: JsonOption = False,
    timing: TimingOption = False,
    quiet: QuietOption = False,
    *,
    hints: Hints,
) -> None:
    """Simulate heat conduction on a grid of 1, 2 or 3 dimensions.

    With no file to write and no --json, the final field goes to standard output as CSV.
    """
    from gausskit.cli.heat.run import Invocation, run

    values = {
        "initial": initial,
        "conductivity": conductivity,
        "capacity": capacity,
        "source": source,
    }
    flags: dict[str, Any] = {name: _number_or_text(text) for name, text in values.items()}
    flags |= {"shape": _numbers(shape), "dx": _numbers(dx), "dtype": dtype, "boundary": boundary}
    flags["accuracy"] = accuracy
    flags |= {"steps": steps, "time": time, "steady": steady, "dt": dt, "tol": tol}
    request = Invocation(
        problem=problem,
        flags=flags,
        hints=hints,
        outputs=output or [],
        plots=plot or [],
        probes=probes,
        plot_probes=plot_probes,
        frames=frames,
        checkpoint=checkpoint,
        checkpoint_every=checkpoint_every,
        mpi=mpi,
        device=device,
        as_json=as_json,
        timing=timing,
        quiet=quiet,
    )
    run(request)


def _number_or_text(text: str | None) -> float | str | None:
    if text is not None:
        for kind in (int, float):
            with suppress(ValueError):
                return kind(text)
    return text


def _numbers(text: str | None) -> Any:
    if text is None or "," not in text:
        return _number_or_text(text)
    return [_number_or_text(part) for part in text.split(",")]
