"""The ``gausskit`` command.

Each subcommand is a module of this package with a Typer ``app`` that parses, calls the library
and prints. Only the module of the subcommand being run is imported.
"""

import io
import os
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from gausskit import __version__
from gausskit.cli.console import library_messages
from gausskit.cli.exits import ExitStatus, explain
from gausskit.cli.options import examples, new_app

COMMANDS = {
    "solve": "Solve A X = B.",
    "inv": "Invert a matrix or a batch of matrices.",
    "det": "Print a matrix's determinant.",
    "cholesky": "Factor a positive definite matrix.",
    "lstsq": "Fit A X to B by least squares.",
    "heat": "Simulate heat conduction on a grid.",
    "devices": "List the devices that gausskit can compute on.",
    "bandwidth": "Measure a device's memory and transfer rates.",
    "bench": "Time gausskit beside the other installed libraries.",
    "tune": "Find the fastest kernel sizes for a device.",
    "boinc": "Run as a BOINC application.",
    "classic": "Run a classic C program's textbook method.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (by default the process's own) and return its exit status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by 2>&-
            setattr(sys, name, io.StringIO())
    status = _run(list(sys.argv[1:] if argv is None else argv))
    if argv is None and status > 128:  # ended by a signal
        _leave_abandoned_work(status)
    return status


def _leave_abandoned_work(status: int) -> None:
    """Python would wait at exit for a LAPACK call that a signal left running in its thread."""
    if any(thread.name.startswith("lapack") for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _run(args: list[str]) -> int:
    try:
        with library_messages():
            if args and args[0] in COMMANDS:
                app = import_module(f"{__name__}.{args[0]}").app
                app(args[1:], prog_name=f"gausskit {args[0]}")
            else:
                _overview()(args, prog_name="gausskit")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer's 1 would mean "singular".
            return ExitStatus.PIPE_CLOSED
        return int(stop.code or 0)
    except (Exception, KeyboardInterrupt) as error:
        return explain(error)
    return 0


def _overview() -> typer.Typer:
    """The top level, which knows the subcommands only by name and summary."""
    app = new_app()

    @app.callback(
        no_args_is_help=True,
        epilog=examples(
            "gausskit solve a.mtx b.mtx -o x.npy",
            "gausskit inv a.npy -o inverse.npy --device opencl --timing",
            "gausskit heat --help",
        ),
    )
    def overview(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, help="Print the version.")
        ] = False,
    ) -> None:
        """Dense solves, matrix inverses and heat diffusion on any GPU.

        Exit status: 0 done, 1 no answer (singular, not positive definite, not converged),
        2 bad input or usage, 3 device trouble, 130 interrupted.
        """

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(_misplaced)
    return app


def _misplaced() -> None:
    raise ValueError("the subcommand must be the first argument")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gausskit {__version__}")
        raise typer.Exit
