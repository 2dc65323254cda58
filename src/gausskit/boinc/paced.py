"""A checkpoint that keeps to the client's timing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from gausskit.checkpoint import store
from gausskit.checkpoint.session import Checkpoint
from gausskit.resume import Job, Ranks, Restored, Rows, Session


class ClientTiming(Protocol):
    """What these checkpoints ask of the app."""

    @property
    def standalone(self) -> bool: ...
    def resolve(self, name: str) -> Path: ...
    def checkpoint_due(self) -> bool: ...
    def checkpoint_done(self) -> None: ...


class PacedCheckpoint(Checkpoint):
    def __init__(self, app: ClientTiming, path: Path) -> None:
        super().__init__(path, every=math.inf)
        self._app = app
        # Under a client nobody is there to decide, and a failed task would lose the work as well.
        self._discard_damaged = not app.standalone

    @contextmanager
    def open(self, job: Job, *, ranks: Ranks | None = None) -> Iterator[Session]:
        with super().open(job, ranks=ranks) as session:
            yield _PacedSession(self._app, session)


@dataclass(frozen=True)
class _PacedSession:
    app: ClientTiming
    session: Session

    @property
    def restored(self) -> Restored | None:
        return self.session.restored

    def due(self) -> bool:
        # The session itself is due only after a signal, which must not wait out a suspension.
        return self.session.due() or self.app.checkpoint_due()

    def save(
        self,
        values: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any] | Rows],
        *,
        note: str,
        append: bool = False,
    ) -> None:
        self.session.save(values, arrays, note=note, append=append)
        self.app.checkpoint_done()


def forget_checkpoints(app: ClientTiming, *names: str) -> None:
    """Leave a standalone folder ready for the next job, once the output is safe.

    A client empties the slot itself, and until then it may yet start the task again.
    """
    for name in names if app.standalone else ():
        store.delete(app.resolve(name))
