"""``gausskit classic heat``: the textbook heat rod."""

import math
import time
from pathlib import Path
from typing import Annotated

import typer

from gausskit.cli.classic.options import ClassicDevice
from gausskit.cli.console import note, progress_bar
from gausskit.cli.options import examples

EXAMPLES = examples(
    "gausskit classic heat 100 10000 1e-4 128 1",
    "gausskit classic heat 1000 100000 1e-3 256 2 CPU rod.txt",
)


def command(
    points: Annotated[int, typer.Argument(min=1, metavar="POINTS", help="Interior points.")],
    max_steps: Annotated[int, typer.Argument(min=1, metavar="MAX_STEPS")],
    threshold: Annotated[
        float,
        typer.Argument(metavar="THRESHOLD", help="Stop when no point changes by this much."),
    ],
    work_items: Annotated[
        int, typer.Argument(min=1, metavar="WORK_ITEMS", help="A multiple of the group size.")
    ],
    group_factor: Annotated[
        int,
        typer.Argument(
            min=1,
            metavar="GROUP_FACTOR",
            help="The group size, over the kernel's preferred multiple.",
        ),
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CPU] [OUTFILE]",
            help="In either order: the word CPU, to run on one, and a file for the values.",
        ),
    ] = None,
    device: ClassicDevice = None,
) -> None:
    """Heat a rod between ends held at 1 and 10, one step per launch."""
    if not 0 < threshold < math.inf:
        raise ValueError(f"THRESHOLD must be a positive number, not {threshold:g}")
    on_cpu, output = _sort_words(words or [])

    from gausskit.atomic import atomic_output, check_writable
    from gausskit.classic import launching, rod

    if output:
        check_writable(output)
    start = time.perf_counter()
    chosen = launching.choose_device(device, gpu=False if on_cpu else None)
    if not (on_cpu or chosen.info.is_gpu or launching.gpu_present()):
        note("no GPU found, using the CPU")
    with chosen.session():
        chosen.require(8 * points, f"a rod of {points} points", largest=4 * points)
    started = time.perf_counter()
    with progress_bar("stepping") as progress:
        run = rod.diffuse(
            chosen,
            rod.cold_rod(points),
            max_steps=max_steps,
            threshold=threshold,
            work_items=work_items,
            group_factor=group_factor,
            progress=progress,
        )
    elapsed = time.perf_counter() - start

    if output:
        with atomic_output(output) as file:
            file.writelines(b"uk[%010d] = %14.10f\n" % point for point in enumerate(run.values))
    print(f"device: {chosen}")
    for phase, seconds in {"set-up": started - start, **run.seconds}.items():
        print(f"time for {phase} = {seconds:g}")
    print(f"OpenCL program with {run.groups} work groups of size {run.group_size}")
    print(f"nx = {points}, maxsteps = {max_steps}, threshold = {threshold:g}")
    if run.converged:
        print(f"converged in {run.steps} iterations")
    else:
        print(f"failed to converge in {run.steps} iterations, maxdiff = {run.max_change:g}")
    print(f"execution time = {elapsed:g}")
    if run.converged:
        note(
            f"note: the rod is still up to {run.distance:.3g} from its steady state, which "
            "`gausskit heat --steady` finds directly"
        )


def _sort_words(words: list[str]) -> tuple[bool, Path | None]:
    """Whether the word CPU is there, and the output file."""
    files = [word for word in words if word != "CPU"]
    for word in files:
        if word.startswith("-"):
            raise ValueError(f"no such option: {word}")
    if len(files) > 1:
        raise ValueError(f"after the five numbers come only CPU and one file, not {files}")
    return "CPU" in words, Path(files[0]) if files else None
