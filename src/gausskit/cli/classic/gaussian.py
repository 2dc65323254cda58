"""``gausskit classic gaussian``: Rodinia's Gaussian elimination."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gausskit.cli.classic.options import ClassicDevice
from gausskit.cli.console import progress_bar, report
from gausskit.cli.exits import NoAnswer
from gausskit.cli.options import examples

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gausskit.device.timing import Timing

EXAMPLES = examples(
    "gausskit classic gaussian -f matrix4.txt",
    "gausskit classic gaussian -s 2048 -t -p 0 -d 0 --wg-size-0 128 --wg-size-1 8",
)

_LARGEST_PRINTED = 32
# Without pivoting, float32 leaves three digits of Rodinia's own systems.
_STORED_TOLERANCE = 0.01
_WORST_BACKWARD_ERROR = 1e-4


def _group(suffix: str, what: str) -> Any:
    build_option = f"RD_WG_SIZE{suffix.replace('-', '_')}"
    return typer.Option(f"--wg-size{suffix}", min=1, metavar="N", help=f"{what} ({build_option}).")


def command(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The same as -f.")] = None,
    named_file: Annotated[
        Path | None, typer.Option("-f", metavar="FILE", help="Read n, A, b and perhaps x.")
    ] = None,
    size: Annotated[
        int | None, typer.Option("-s", min=1, metavar="N", help="Make a system of N equations.")
    ] = None,
    timing: Annotated[bool, typer.Option("-t", help="Print the timing table.")] = False,
    quiet: Annotated[bool, typer.Option("-q", help="Print no matrices.")] = False,
    platform: Annotated[
        int | None, typer.Option("-p", min=0, metavar="P", help="OpenCL platform. Needs -d.")
    ] = None,
    index: Annotated[
        int | None, typer.Option("-d", min=0, metavar="D", help="OpenCL device. Needs -p.")
    ] = None,
    gpu: Annotated[
        int | None, typer.Option("-g", min=0, max=1, metavar="0|1", help="1: a GPU. 0: a CPU.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", metavar="FILE", help="Save the solution in full.")
    ] = None,
    wg_size: Annotated[int | None, _group("", "Every group size below")] = None,
    wg_size_0: Annotated[int | None, _group("-0", "The multipliers' group")] = None,
    wg_size_1: Annotated[int | None, _group("-1", "Both sides of the update's group")] = None,
    wg_size_1_0: Annotated[int | None, _group("-1-0", "Its width")] = None,
    wg_size_1_1: Annotated[int | None, _group("-1-1", "Its height")] = None,
    device: ClassicDevice = None,
) -> None:
    """Solve A x = b as Rodinia's gaussian does, without pivoting."""
    if [file, named_file, size].count(None) != 2:
        raise ValueError("give one system: FILE, -f FILE or -s N")
    if (platform is None) != (index is None):
        raise ValueError("-p and -d go together; `gausskit devices` lists opencl:P:D")
    if platform is not None:
        if device is not None:
            raise ValueError("choose the device with -p and -d or with --device, not both")
        device = f"opencl:{platform}:{index}"

    import numpy as np

    from gausskit.classic import gaussian, launching
    from gausskit.formats import writing
    from gausskit.formats.arrays import rodinia

    if output:
        writing.check_output(output, 1)
    chosen = launching.choose_device(device, gpu=None if gpu is None else bool(gpu))
    stored = None
    if path := file or named_file:
        wide_a, wide_b, stored = rodinia.read_system(path)
        with np.errstate(over="ignore"):
            a, b = wide_a.astype(np.float32), wide_b.astype(np.float32)
    else:
        assert size is not None
        gaussian.require_memory(chosen, size)
        a, b = gaussian.generate_system(size)

    side = wg_size_1 or wg_size
    with progress_bar("eliminating", quiet=quiet) as progress:
        result = gaussian.eliminate(
            chosen,
            a,
            b,
            column_group=wg_size_0 or wg_size,
            update_group=(wg_size_1_0 or side, wg_size_1_1 or side),
            progress=progress,
        )

    shown = not quiet and (size or 0) <= _LARGEST_PRINTED
    if shown:
        _print_values("The input matrix a is:", a)
        _print_values("The input array b is:", b)
    if timing:
        _print_timing(len(b), result.timing)
    if shown:
        _print_values("The result of matrix m is: ", result.multipliers)
        _print_values("The result of matrix a is: ", result.reduced_a)
        _print_values("The result of array b is: ", result.reduced_b)
        _print_values("The final solution is: ", result.solution)

    error = gaussian.backward_error(a, b, result.solution)
    report({"device": chosen, "backward error": f"{error:.2g}"}, quiet=quiet)
    if error > _WORST_BACKWARD_ERROR:
        warnings.warn(
            f"small pivots spoiled the solution (backward error {error:.2g}). "
            "Use `gausskit solve`, which swaps rows.",
            stacklevel=1,
        )
    if stored is not None:
        _compare(result.solution, stored, quiet)
    if output:
        writing.save(output, result.solution)


def _print_values(heading: str, values: NDArray[Any]) -> None:
    print(heading)
    for row in values.reshape(-1, values.shape[-1]):
        # Rodinia pads matrix values to 8 characters, which every such number already has.
        print("".join(f"{value:.2e} " for value in row.tolist()))
    print()


def _print_timing(n: int, timing: Timing) -> None:
    megabytes = 4 * n * (2 * n + 1) / 1e6
    print("Matrix Size\tWrite(s) [size]\t\tKernel(s)\tRead(s)  [size]\t\tTotal(s)")
    print(
        f"{n}x{n}      ",
        f"{timing.upload:f} [{megabytes:.2f}MB]",
        f"{timing.kernel:f}",
        f"{timing.download:f} [{megabytes:.2f}MB]",
        f"{timing.upload + timing.kernel + timing.download:f}\n",
        sep="\t",
    )


def _compare(solution: NDArray[Any], stored: NDArray[Any], quiet: bool) -> None:
    difference = abs(solution - stored).max()
    if not difference <= _STORED_TOLERANCE * abs(solution).max():
        raise NoAnswer(
            f"the solution differs from the one in the file by up to {difference:.3g}. "
            "`gausskit solve`, which pivots and uses float64, will tell which is right."
        )
    report({"stored solution": f"agrees to {difference:.2g}"}, quiet=quiet)
