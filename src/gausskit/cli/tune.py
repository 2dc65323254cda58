"""``gausskit tune``."""

from dataclasses import asdict
from typing import Annotated

import typer

from gausskit.cli.console import note, print_json, print_table, progress_bar, report
from gausskit.cli.options import DeviceOption, JsonOption, QuietOption, RealType, examples, new_app

app = new_app()


@app.command(
    epilog=examples(
        "gausskit tune",
        "gausskit tune large batches --dtype float64 --device opencl:radeon --seconds 300",
    )
)
def tune(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PART",
            help="large, batches, cholesky, lstsq, heat-1d, heat-2d or heat-3d. Default: all.",
        ),
    ] = None,
    dtype: Annotated[RealType, typer.Option(help="The type to tune for.")] = RealType.float32,
    seconds: Annotated[
        int, typer.Option(min=1, metavar="S", help="About how long to search for.")
    ] = 60,
    reset: Annotated[
        bool, typer.Option("--reset", help="Remove all of the device's saved sizes instead.")
    ] = False,
    device: DeviceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
) -> None:
    """Find the fastest tile and group sizes for a device, and save them for later calls.

    Every candidate's result is checked. Another run goes on from the saved sizes, and gets further
    because it finds the kernels already compiled. Leave the device otherwise idle.
    """
    from gausskit.atomic import check_writable
    from gausskit.bench import tuner
    from gausskit.bench.runner import choose_device

    known = {search.name: search for search in tuner.SEARCHES}
    if unknown := [part for part in parts or [] if part not in known]:
        raise ValueError(f"unknown part {unknown[0]!r}. Choose from {', '.join(known)}.")
    if reset and parts:
        raise ValueError("--reset removes the sizes of every part and type, so name no part")
    chosen = choose_device(device)
    path = chosen.tuning.path
    if reset:
        removed = chosen.tuning.reset()
        report({"device": chosen, "removed": path if removed else "nothing"}, quiet=quiet)
        if json:
            print_json({"device": asdict(chosen.info), "file": path, "removed": removed})
        return

    path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    searches = [known[part] for part in dict.fromkeys(parts or known)]
    with progress_bar("tuning", quiet=quiet) as progress:
        findings = list(tuner.tune(chosen, dtype.value, searches, seconds, progress))

    if json:
        listed = [asdict(finding) for finding in findings]
        print_json({"device": asdict(chosen.info), "dtype": dtype, "file": path, "parts": listed})
    else:
        rows = [
            [
                finding.search,
                ", ".join(f"{key} {value}" for key, value in finding.sizes.items()) or "built in",
                f"{finding.speedup:.2f}×",
                *map(str, (finding.tried, finding.rejected, finding.untried)),
            ]
            for finding in findings
        ]
        print_table(["part", "sizes", "speed-up", "tried", "rejected", "untried"], rows, left=2)
    report({"device": chosen, "type": dtype, "saved in": path}, quiet=quiet)
    if not quiet and any(finding.untried for finding in findings):
        note("Time ran out before every size was tried. Run it again, or raise --seconds.")
