"""``gausskit bandwidth``."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gausskit.cli.console import print_json, print_table, progress_bar, report
from gausskit.cli.options import (
    DeviceOption,
    JsonOption,
    PlotOption,
    QuietOption,
    examples,
    new_app,
)

if TYPE_CHECKING:
    from gausskit.bench.bandwidth import Rate

# The rates by series, then by group size or by kind of host memory.
Series = dict[str, dict[str, float]]

app = new_app()


@app.command(
    epilog=examples("gausskit bandwidth", "gausskit bandwidth --device opencl --plot rates.png")
)
def bandwidth(
    size: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="MIB", help="Of each buffer. Default: 1024 on a GPU, 256 on a CPU."
        ),
    ] = None,
    device: DeviceOption = None,
    json: JsonOption = False,
    plot: PlotOption = None,
    quiet: QuietOption = False,
) -> None:
    """Measure how fast a device fills, copies, uploads, downloads and maps memory, in GB/s.

    Kernels run on packed rows and on rows padded to the device's alignment, with each group size.
    A copy counts the bytes read and the bytes written. Every buffer is verified.
    """
    from gausskit.bench import bandwidth
    from gausskit.bench.runner import choose_device
    from gausskit.formats.figures import check_plot

    if plot:
        check_plot(plot)
    chosen = choose_device(device)
    size = size or bandwidth.default_mib(chosen)
    with progress_bar("measuring", quiet=quiet) as progress:
        rates = bandwidth.probe(chosen, size, progress)
    report({"device": chosen, "buffers": f"{size} MiB"}, quiet=quiet)

    kernels, transfers = _sort(rates)
    if json:
        listed = [{**asdict(rate), "bytes_per_second": rate.bytes_per_second} for rate in rates]
        print_json({"version": 1, "device": asdict(chosen.info), "rates": listed})
    else:
        _print_series("GB/s by group size", kernels)
        print()
        _print_series("GB/s", transfers)
    if plot:
        _draw(plot, str(chosen), kernels, transfers)


def _sort(rates: list[Rate]) -> tuple[Series, Series]:
    kernels: Series = {}
    transfers: Series = {}
    for rate in rates:
        speed = rate.bytes_per_second / 1e9
        if rate.group:
            kernels.setdefault(f"{rate.operation}, {rate.memory}", {})[str(rate.group)] = speed
        else:
            transfers.setdefault(rate.operation, {})[rate.memory] = speed
    return dict(sorted(kernels.items(), reverse=True)), transfers


def _print_series(corner: str, series: Series) -> None:
    columns = list(next(iter(series.values())))
    rows = [
        [name, *(f"{speeds[column]:.1f}" if column in speeds else "-" for column in columns)]
        for name, speeds in series.items()
    ]
    print_table([corner, *columns], rows)


def _draw(path: Path, title: str, kernels: Series, transfers: Series) -> None:
    from gausskit.formats.figures import new_figure, save_figure

    figure = new_figure(10, 4)
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    for name, speeds in kernels.items():
        left.plot(list(speeds), list(speeds.values()), marker="o", label=name)
    left.set(xlabel="work-items in a group", ylabel="GB/s", ylim=(0, None), title="On the device")
    for shift, memory in ((-0.2, "pageable"), (0.2, "pinned")):
        heights = [speeds.get(memory, float("nan")) for speeds in transfers.values()]
        places = [place + shift for place in range(len(transfers))]
        right.bar_label(right.bar(places, heights, 0.4, label=memory), fmt="%.3g")
    right.set_xticks(range(len(transfers)), list(transfers))
    # Where host and device share memory, mapping moves nothing and is thousands of times faster.
    right.set(ylabel="GB/s", yscale="log", ylim=(1, None), title="To and from the host")
    left.legend()
    right.legend()
    save_figure(figure, path)
