"""The ranks of an MPI run, which fail together or not at all.

Every collective call here begins with the same reduction, which carries a flag for failure. So a
rank that fails can go straight to that reduction, meet the others at whichever call they have
reached, and have them all raise.
"""

from __future__ import annotations

import os
import pickle
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VALUES_PER_REDUCTION = 128
_EAGER_SECONDS = 2e-3
_NAP_SECONDS = 1e-4
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


def load_mpi() -> Any:
    """mpi4py's MPI module, initialised."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "MPI needs mpi4py and an MPI library: pip install mpi4py, and also "
            f"pip install mpich if the system has no MPI ({str(error).splitlines()[0]})"
        ) from error
    return MPI


class Team:
    """A private communicator, made by `join`. It serves as a checkpoint's `Ranks` too."""

    def __init__(self, comm: Any) -> None:
        self._mpi = load_mpi()
        if not isinstance(comm, self._mpi.Intracomm):
            raise TypeError(
                "comm must be an mpi4py communicator such as MPI.COMM_WORLD, "
                f"not {type(comm).__name__}"
            )
        self.comm = comm.Dup()
        self.rank: int = comm.rank
        self.size: int = comm.size
        node = self.comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        self.rank_on_node: int = node.rank
        node.Free()
        self._failure: BaseException | None = None
        self._shared_failure: BaseException | None = None

    def largest(self, values: NDArray[Any]) -> NDArray[Any]:
        """The largest of each of `values`, floats or flags, over all ranks."""
        result = np.empty_like(values)
        for start in range(0, max(len(values), 1), _VALUES_PER_REDUCTION):
            part = values[start : start + _VALUES_PER_REDUCTION]
            message = np.zeros(_VALUES_PER_REDUCTION + 1)
            message[: len(part)], message[-1] = part, self._failure is not None
            self.wait([self.comm.Iallreduce(self._mpi.IN_PLACE, message, self._mpi.MAX)])
            if message[-1]:
                self._raise_together()
            result[start : start + len(part)] = message[: len(part)]
        return result

    def agree(self) -> None:
        """Raise on all ranks if any has failed."""
        self.largest(np.zeros(0))

    def allgather(self, value: Any, /) -> list[Any]:
        self.agree()
        return list(self.comm.allgather(value))

    def wait(self, requests: Sequence[Any]) -> None:
        """Like Waitall, whose spinning would take the core from a CPU device or another rank."""
        started = time.perf_counter()
        while not self._mpi.Request.Testall(requests):
            if time.perf_counter() - started < _EAGER_SECONDS:
                _give_way()
            else:
                time.sleep(_NAP_SECONDS)

    @property
    def failed(self) -> bool:
        return self._failure is not None

    def fail(self, error: BaseException) -> None:
        """Have the next collective call raise `error`; until then, keep exchanging halos."""
        if self._failure is None:
            self._failure = error

    def has_shared(self, error: BaseException) -> bool:
        return error is self._shared_failure

    def _raise_together(self) -> None:
        failures = self.comm.allgather(_portable(self._failure))
        rank, first = next(found for found in enumerate(failures) if found[1] is not None)
        if None in failures and len(first.args) == 1 and isinstance(first.args[0], str):
            first.args = (f"on rank {rank}: {first.args[0]}",)
        self._shared_failure = self._failure if self._failure is not None else first
        raise self._shared_failure


def _portable(error: BaseException | None) -> Any:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


@contextmanager
def join(comm: Any) -> Iterator[Team]:
    """A block that every rank leaves with an exception if any rank does."""
    if isinstance(comm, Team):
        yield comm
        return
    team = Team(comm)
    try:
        with _interrupts_deferred(team):
            try:
                yield team
            except BaseException as error:
                if team.has_shared(error):
                    raise
                team.fail(error)
            team.agree()
    finally:
        team.comm.Free()


@contextmanager
def _interrupts_deferred(team: Team) -> Iterator[None]:
    """Ctrl-C at a random moment would leave a neighbour waiting for its halo."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: team.fail(KeyboardInterrupt()))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
