"""``gausskit boinc``: the BOINC application, and the comparison of its results."""

import math
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gausskit.atomic import check_writable
from gausskit.boinc import App
from gausskit.cli.exits import ExitStatus, NoAnswer
from gausskit.cli.options import QuietOption, RealType, examples, new_app
from gausskit.errors import DeviceError, DeviceMemoryError

app = new_app()

_DEFAULT_ITERATIONS = 501
_GPU_RETRY_SECONDS = 600
# Read by the BLAS libraries, PoCL and Intel's OpenCL runtime when they load.
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "POCL_MAX_PTHREAD_COUNT",
    "DPCPP_CPU_NUM_CUS",
)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def _count(name: str, text: str) -> Any:
    return typer.Option(name, metavar="N", min=1, help=text)


@app.callback(
    invoke_without_command=True,
    subcommand_metavar="[compare ...]",
    epilog=examples(
        "gausskit boinc --generate 1000 --iterations 21 --verify --device opencl",
        "gausskit boinc -run_slow -cpu_time 60",
        "gausskit boinc --heat",
    ),
)
def work(
    context: typer.Context,
    iterations: Annotated[
        int | None, _count("--iterations", f"Invert N times. Default: {_DEFAULT_ITERATIONS}.")
    ] = None,
    generate: Annotated[
        int | None, _count("--generate", "Write a random N x N input, unless there is an input.")
    ] = None,
    dtype: Annotated[
        RealType | None, _flag("--dtype", "The type to invert in. Default: float32.")
    ] = None,
    textbook: Annotated[
        bool, _flag("--textbook", "Use the samples' own method, which does not pivot.")
    ] = False,
    verify: Annotated[
        bool, _flag("--verify", "Report each inversion's sum of squared errors.")
    ] = False,
    run_slow: Annotated[bool, _flag("-run_slow", "Sleep for 1 s after each inversion.")] = False,
    cpu_time: Annotated[
        float, typer.Option("-cpu_time", metavar="N", min=0, help="Then burn N s of CPU time.")
    ] = 0.0,
    early_exit: Annotated[bool, _flag("-early_exit", "Exit with -10 after inversion 30.")] = False,
    early_crash: Annotated[bool, _flag("-early_crash", "Crash after inversion 30.")] = False,
    early_sleep: Annotated[bool, _flag("-early_sleep", "Stall after inversion 30.")] = False,
    heat: Annotated[
        bool, _flag("--heat", "The input is a heat problem file, and the output a .npy field.")
    ] = False,
    batch: Annotated[
        bool, _flag("--batch", "The input is a stack to invert once, and the output a .npz file.")
    ] = False,
    device: Annotated[
        str | None,
        typer.Option(
            "--device",
            metavar="NAME",
            help="Standalone, any device. Under a client, cuda or opencl says how to use the "
            "device that was assigned.",
        ),
    ] = None,
    nthreads: Annotated[
        int | None, _count("--nthreads", "Use N CPU threads. Default: what the client allots.")
    ] = None,
    quiet: QuietOption = False,
) -> None:
    """Run as a BOINC application, from the file "input" to the file "output".

    By default it does what BOINC's OpenCL and CUDA samples do: it inverts a matrix again and
    again. With no client it runs standalone in the current folder, and resumes if interrupted.
    """
    if context.invoked_subcommand:
        return
    switches = {"textbook": textbook, "verify": verify, "run_slow": run_slow}
    switches |= {"early_exit": early_exit, "early_crash": early_crash, "early_sleep": early_sleep}
    if heat + batch + any([iterations, generate, dtype, cpu_time, *switches.values()]) > 1:
        raise ValueError(
            "--heat, --batch and the options of repeated inversion are for three kinds of "
            "workunit; give one kind"
        )
    if not math.isfinite(cpu_time):
        raise ValueError(f"-cpu_time must be a number of seconds, not {cpu_time}")
    if textbook and device == "host":
        raise ValueError("--textbook runs kernels, so it needs an OpenCL or CUDA device, not host")
    with App() as boinc:
        _limit_threads(nthreads or (boinc.task.ncpus and max(int(boinc.task.ncpus), 1)))
        check_writable(boinc.resolve("output"))
        if not boinc.standalone:
            # Compiled kernels go here: the client's user may have no home that it can write to.
            os.environ["XDG_CACHE_HOME"] = str(boinc.resolve("cache"))
            boinc.share_graphics("matrix_inversion")
        chosen = _choose_device(boinc, device)
        try:
            if heat:
                _heat(boinc, chosen)
            elif batch:
                from gausskit.boinc.workunits import run_batch

                run_batch(boinc, chosen)
            else:
                from gausskit.boinc.inversion import Settings, run

                settings = Settings(
                    iterations=iterations or _DEFAULT_ITERATIONS,
                    generate=generate,
                    dtype=dtype or "float32",
                    cpu_time=cpu_time,
                    **switches,
                )
                run(boinc, chosen, settings)
        except DeviceMemoryError as error:
            _try_later(boinc, error)
            raise


def _limit_threads(count: float) -> None:
    """This must come before NumPy is imported."""
    if count:
        os.environ.update(dict.fromkeys(_THREAD_LIMITS, str(int(count))))


def _choose_device(boinc: App, name: str | None) -> str | None:
    if name is not None and name.isdigit():
        # Clients append a number for old applications. init_data.xml says the same and more.
        if boinc.standalone and not boinc.task.gpu_type:
            raise ValueError(
                f"without a client, write --device cuda:{name} or opencl:PLATFORM:{name}"
            )
        name = None
    if name not in (None, "auto", "cuda", "opencl"):
        if not boinc.standalone and name != "host":
            raise ValueError(f"the client assigns the device; write cuda or opencl, not {name}")
        return name
    try:
        return boinc.device(backend=None if name == "auto" else name) or name
    except DeviceError as error:
        _try_later(boinc, error)
        raise


def _try_later(boinc: App, error: DeviceError) -> None:
    """A volunteer's GPU is often busy or absent for a while: a game, a driver's update."""
    if not boinc.standalone and boinc.task.gpu_type:
        boinc.temporary_exit(_GPU_RETRY_SECONDS, str(error))


def _heat(boinc: App, device: str | None) -> None:
    from gausskit.boinc.workunits import run_heat

    if not run_heat(boinc, device):
        raise NoAnswer(
            "the run ended before reaching its tolerance; the output shows how far it got"
        )


@app.command(epilog=examples("gausskit boinc compare result_0 result_1 --tolerance 1e-4"))
def compare(
    first: Annotated[Path, typer.Argument(metavar="OUTPUT")],
    second: Annotated[Path, typer.Argument(metavar="OTHER_OUTPUT")],
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="T",
            help="The difference allowed, relative to a matrix's largest entry or a field's "
            "range. Default: 1e-3 for text and single precision, and 1e-9 for double.",
        ),
    ] = None,
) -> None:
    """Say whether two results agree, for a validator.

    Exit status: 0 they agree, 1 they differ, 2 one cannot be read.
    """
    from gausskit.boinc import compare

    outcome = compare.compare(first, second, tolerance)
    print(f"{'agree' if outcome.agree else 'differ'}: {outcome.detail}")
    if not outcome.agree:
        raise typer.Exit(ExitStatus.NO_ANSWER)
