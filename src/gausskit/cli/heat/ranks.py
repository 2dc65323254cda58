"""Running the command on several ranks, with one voice."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import typer

from gausskit.cli.exits import explain
from gausskit.heat.transient.team import Team, join, load_mpi
from gausskit.resume import Ranks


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
def warnings_pooled(ranks: Ranks) -> Iterator[None]:
    """A rank sees only its own slab, and the first must speak for all."""
    with warnings.catch_warnings(record=True, action="always") as seen:
        yield
    parts = ranks.allgather([str(warning.message) for warning in seen or ()])
    for message in dict.fromkeys(message for part in parts for message in part):
        warnings.warn(message, stacklevel=1)


@contextmanager
def world() -> Iterator[Team]:
    with spoken_by_first(), join(load_mpi().COMM_WORLD) as team:
        yield team
