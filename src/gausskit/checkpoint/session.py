"""`Checkpoint`: when a run saves, and how it stops."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gausskit.checkpoint.ranks import Alone
from gausskit.checkpoint.signals import HeldSignals
from gausskit.checkpoint.store import Store
from gausskit.errors import CheckpointError
from gausskit.resume import Job, Ranks, Restored, Rows, Session

DEFAULT_PERIOD = 60.0
# By default a run works at least this many times as long as its last save took.
_WORK_PER_SAVE = 100
_OTHER_DEVICE = (
    "it was saved on %s and resumes on another device, %s, so the last digits may differ"
)

log = logging.getLogger("gausskit.checkpoint")


class Checkpoint:
    """A file in which a long run keeps its state, so that the same call again resumes it.

    Pass it as ``checkpoint=`` to `gausskit.heat.evolve` or to a batched `gausskit.inv_ex` or
    `gausskit.solve_ex`. Ctrl-C and SIGTERM then save before they take effect. The run may resume
    on another device. The files stay when it has finished.

    Parameters
    ----------
    path
        The file. The state before the newest is kept in ``path + ".previous"``, and is used, with
        a warning, if the newest is damaged.
    every
        Seconds of work between saves. The default is 60, or 100 times as long as the last save
        held the run up if that is more; a batch then writes its finished part while it goes on.

    Raises
    ------
    gausskit.CheckpointError
        From the run, if the file is another job's, is in use, or cannot be written.

    Examples
    --------
    >>> rod = np.array([1.0, 0, 0, 0, 0, 10])
    >>> checkpoint = gk.Checkpoint("rod.ckpt", every=300)
    >>> gk.heat.evolve(rod, steps=2, dt=0.5, checkpoint=checkpoint).u.tolist()
    [1.0, 0.5, 0.25, 2.5, 5.0, 10.0]
    """

    # Whether to start again, rather than refuse, when no saved state is sound.
    _discard_damaged = False

    def __init__(self, path: str | os.PathLike[str], *, every: float | None = None) -> None:
        if every is not None and not every >= 0:
            raise ValueError(f"the time between checkpoints must be 0 seconds or more, not {every}")
        if not Path(path).name:
            raise ValueError(f"a checkpoint needs the name of a file, not {os.fspath(path)!r}")
        self.path = Path(path)
        self.every = every

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, every={self.every})"

    @contextmanager
    def open(self, job: Job, *, ranks: Ranks | None = None) -> Iterator[Session]:
        """Lock and restore the checkpoint, for a loop of your own.

        `job` maps names to the numbers, strings and arrays that decide the result. The session has
        ``restored`` (None, or ``.values`` and ``.read(name)``), ``due()`` and
        ``save(values, arrays, note=...)``. `ranks` is an MPI communicator.
        """
        ranks = Alone() if ranks is None else ranks
        # Absolute, to outlast a change of directory; and a rename must not replace a link.
        store = Store(Path(os.path.realpath(self.path)), job, ranks)
        with ExitStack() as stack:
            store.lock(stack)
            restored = store.restore(self._discard_damaged)
            if restored and ranks.rank == 0:
                log.info("resuming from %s at %s", restored.path, restored.note)
                if restored.device and store.device not in (None, restored.device):
                    log.info(_OTHER_DEVICE, restored.device, store.device)
            # Until here there is nothing to save, so Ctrl-C need not wait.
            signals = stack.enter_context(HeldSignals())
            session = _FileSession(store, restored, self.every, ranks, signals)
            stack.callback(session.close)
            yield session


@dataclass
class _FileSession:
    _store: Store
    restored: Restored | None
    _every: float | None
    _ranks: Ranks
    _signals: HeldSignals

    def __post_init__(self) -> None:
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._under_way: Future[Callable[[], None]] | None = None
        self._schedule(last_save_took=0.0)

    def _schedule(self, last_save_took: float) -> None:
        period = self._every
        if period is None:
            period = max(DEFAULT_PERIOD, _WORK_PER_SAVE * last_save_took)
        self._next_save = time.monotonic() + period

    def due(self) -> bool:
        if self._under_way and not self._signals.pending:
            if not self._under_way.done():
                return False
            self._commit_under_way()
        mine = bool(self._signals.pending) or time.monotonic() >= self._next_save
        return any(self._ranks.allgather(mine))

    def save(
        self,
        values: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any] | Rows],
        *,
        note: str,
        append: bool = False,
    ) -> None:
        began = time.monotonic()
        self._commit_under_way()
        state = dict(values), dict(arrays), note, append
        if append and self._may_write_behind(arrays):
            self._under_way = self._writer.submit(self._store.prepare, *state)
            self._schedule(last_save_took=0.0)
            return
        self._store.prepare(*state)()
        self._schedule(time.monotonic() - began)
        if number := max(self._ranks.allgather(self._signals.pending)):
            if self._ranks.rank == 0:
                log.info("saved %s at %s; run again to resume", self._store.path, note)
            self._signals.deliver(number)

    def _may_write_behind(self, arrays: Mapping[str, NDArray[Any] | Rows]) -> bool:
        """Appended rows cost as much however seldom they are saved, but they never change."""
        return (
            self._every is None
            and isinstance(self._ranks, Alone)
            and not self._signals.pending
            and all(isinstance(array, Rows) for array in arrays.values())
        )

    def _commit_under_way(self) -> None:
        if self._under_way:
            commit, self._under_way = self._under_way.result(), None
            commit()

    def close(self) -> None:
        """A run that has ended does not wait for rows that are still being written."""
        self._store.cancel.set()
        self._writer.shutdown()
        if self._under_way and self._under_way.exception() is None:
            # The run has its result, or an error of its own; neither gives way to a full disk.
            with suppress(CheckpointError):
                self._store.cancel.clear()
                self._commit_under_way()
