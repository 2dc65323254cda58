"""``gausskit bench``."""

from typing import Annotated

import typer

from gausskit.cli.console import note, print_json, progress_bar, report
from gausskit.cli.exits import NoAnswer
from gausskit.cli.options import (
    DeviceOption,
    JsonOption,
    PlotOption,
    QuietOption,
    examples,
    new_app,
)

_OTHERS = ("cupy", "pytorch", "jax", "numpy", "scipy", "numba", "textbook")

app = new_app()


@app.command(
    epilog=examples(
        "gausskit bench --plot speed.png",
        "gausskit bench batch-inv 'heat/*/float32' --device opencl",
        "gausskit bench solve/3000/float64 --peers cupy,scipy --json",
    )
)
def bench(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ROW",
            help="TASK/SIZE/TYPE[/VARIANT] of any size, or a glob or the first parts of the usual "
            "rows' names. Default: all the usual rows.",
        ),
    ] = None,
    list_rows: Annotated[
        bool, typer.Option("--list", help="Print the rows' names and time nothing.")
    ] = False,
    peers: Annotated[
        str,
        typer.Option(
            metavar="NAMES",
            show_default=False,
            help=f"none, or some of {','.join(_OTHERS)}. Default: all that are installed.",
        ),
    ] = ",".join(_OTHERS),
    seconds: Annotated[
        float, typer.Option(min=0, max=60, metavar="S", help="How long to repeat each call for.")
    ] = 0.05,
    device: DeviceOption = None,
    json: JsonOption = False,
    plot: PlotOption = None,
    quiet: QuietOption = False,
) -> None:
    """Time gausskit beside the other installed libraries and the textbook methods.

    Each figure is the median wall time of a public call with its default checks, on random data
    that is already on the device; rows that end in /numpy start and end on the host. Every result
    is verified. Without --device, the best card is timed through both CUDA and OpenCL.
    """
    others = [name.strip().lower() for name in peers.split(",")]
    if unknown := [name for name in others if name not in (*_OTHERS, "none")]:
        raise ValueError(f"unknown peer {unknown[0]!r}. Choose from none, {', '.join(_OTHERS)}.")

    from gausskit.bench import rows, runner
    from gausskit.cli.bench import chart, table
    from gausskit.device.selection import requested
    from gausskit.formats.figures import check_plot

    if plot:
        check_plot(plot)
    chosen = runner.choose_device(device)
    selected = rows.select(patterns or [], gpu=chosen.info.is_gpu)
    if list_rows:
        print("\n".join(row.name for row in selected))
        return

    benchmark = runner.Benchmark(
        chosen, both_backends=requested(device) == "auto", others=others, budget=seconds
    )
    report(table.preamble(benchmark.document([])), quiet=quiet)
    lines = table.Scoreboard(selected)

    def show(text: str) -> None:
        if not json:
            print(text, flush=True)
        elif not quiet:
            note(text)

    show(lines.header)
    outcomes = []
    with progress_bar("timing", quiet=quiet) as progress:
        for row in selected:
            outcomes.append(benchmark.run(row, insist=row.name in (patterns or [])))
            show(lines.format(outcomes[-1]))
            for entry in outcomes[-1].entries:
                if entry.failure:
                    note(f"warning: {entry.name} failed on {row.name}: {entry.failure}")
            if progress:
                progress(len(outcomes) / len(selected))

    if json:
        print_json(benchmark.document(outcomes))
    if plot:
        chart.draw(plot, chosen.info.name, outcomes)
    ours = [entry for done in outcomes for entry in done.entries if entry.role == "gausskit"]
    if failures := sum(entry.failure is not None for entry in ours):
        raise NoAnswer(f"{failures} of gausskit's {len(ours)} results failed")
