"""Running the command on several ranks, with one voice."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import typer

from gausskit.cli.exits import explain
from gausskit.heat.transient.team import Team, join, load_mpi


@contextmanager
def spoken_by_first() -> Iterator[None]:
    """On the other ranks, print nothing and turn any error into its exit status."""
    if load_mpi().COMM_WORLD.rank == 0:
        yield
        return
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            status = getattr(error, "exit_code", None)
            try:
                status = explain(error) if status is None else status
            except Exception:
                # A bug, whose traceback the first rank prints.
                status = 1
            raise typer.Exit(status) from None


@contextmanager
def world() -> Iterator[Team]:
    with spoken_by_first(), join(load_mpi().COMM_WORLD) as team:
        yield team
