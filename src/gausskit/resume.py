"""What a long computation knows about checkpoints: when to save, and what was saved.

A computation takes a `Checkpointer` (`gausskit.Checkpoint` is one) and runs this loop::

    with open_session(checkpoint, {"kind": "heat", "u": u, "dt": dt}) as session:
        if session.restored:
            step, u = session.restored.values["step"], session.restored.read("u")
        while step < steps:
            ...  # well under a second of work, because Ctrl-C waits for it
            if session.due():
                session.save({"step": step}, {"u": download(u)}, note=f"step {step}")

`due` and `save` are all that it takes to stop cleanly too. Ctrl-C and SIGTERM are held back while
a session is open; they make `due` true, and take effect as `save` returns.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Rows(NamedTuple):
    """The part ``whole[start : start + len(array)]`` of an array that is not held in one piece."""

    array: NDArray[Any]
    start: int


Job: TypeAlias = Mapping[str, Any]
"""All that decides the result, by name; a checkpoint is refused if any entry differs.

Values are None, numbers, strings, NumPy arrays, `Rows`, and lists, tuples or dicts of those. The
ranks' `Rows` of an array count as that array, however it is cut. Leave out the device, tuning and
the number of ranks.
"""


class ConstantJob(dict[str, Any]):
    """A job whose arrays do not change during the run, so that they need not be read at its start.

    A batch that ends before its first save then never reads itself twice.
    """

    device: str | None = None  # Where it runs, which is no part of its fingerprint.


class Ranks(Protocol):
    """The processes that share one run; an mpi4py communicator is one."""

    @property
    def rank(self) -> int: ...

    def allgather(self, value: Any, /) -> list[Any]: ...


class Restored(Protocol):
    """The newest sound state, with its checksums already verified."""

    @property
    def values(self) -> Mapping[str, Any]:
        """The values that were saved; floats come back exactly."""

    def read(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """A new array with those rows of a saved array, whichever ranks or saves wrote them.

        Read before the session's first `save`. Not collective.
        """


class Session(Protocol):
    """One run's hold on its checkpoint.

    With `Ranks`, opening, `due` and `save` are collective: every rank calls them in the same order,
    and gets the same answer or the same exception.
    """

    @property
    def restored(self) -> Restored | None:
        """Where an earlier run of this job got to, if there was one."""

    def due(self) -> bool:
        """Whether to call `save` now: the period has passed, or a stop was requested. Cheap."""

    def save(
        self,
        values: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any] | Rows],
        *,
        note: str,
        append: bool = False,
    ) -> None:
        """Store the state durably, then raise (KeyboardInterrupt, say) if a stop was requested.

        `values` is what JSON can hold, and equal on all ranks. `note` tells the user where the run
        is, such as "step 500 of 2000". Each rank passes its own `Rows`; plain arrays are taken from
        rank 0. With `append`, the `Rows` appended before, by this run or the restored one, are kept
        without being written again, so a batch passes only what it has finished since. Those rows
        must not change afterwards: they may be written while the run goes on.
        """


class Checkpointer(Protocol):
    """What the ``checkpoint=`` argument of a long computation accepts."""

    def open(self, job: Job, *, ranks: Ranks | None = None) -> AbstractContextManager[Session]:
        """Lock the checkpoint and restore it; another job's is refused and left as it is."""


class _Unsaved:
    restored = None

    def due(self) -> bool:
        return False

    def save(self, *state: object, **options: object) -> None:
        pass


def open_session(
    checkpoint: Checkpointer | None,
    job: Job,
    *,
    ranks: Ranks | None = None,
    device: str | None = None,
) -> AbstractContextManager[Session]:
    """Open `checkpoint` for `job`, whose arrays must not change meanwhile.

    For None, the session restores and saves nothing. A run that resumes on another `device` than
    the one that saved says so.
    """
    if checkpoint is None:
        return nullcontext(_Unsaved())
    if not hasattr(checkpoint, "open") or hasattr(checkpoint, "__fspath__"):
        raise TypeError(
            f"checkpoint must be a gausskit.Checkpoint, not {type(checkpoint).__name__}; "
            "write checkpoint=gausskit.Checkpoint(path)"
        )
    constant = ConstantJob(job)
    constant.device = device
    return checkpoint.open(constant, ranks=ranks)
