"""`App`: the life of a BOINC task, from taking its slot to telling the client how it ended."""

from __future__ import annotations

import logging
import math
import mmap
import os
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

from gausskit.atomic import atomic_path
from gausskit.boinc import system
from gausskit.boinc.link import GRAPHICS_BYTES, TICK_SECONDS, Link
from gausskit.boinc.task import InitData, Task, resolve
from gausskit.locks import LockHeldError, locked

if TYPE_CHECKING:
    from gausskit.resume import Checkpointer

ABORTED = 194
_FINISH_FILE = "boinc_finish_called"
# An earlier process of this task may still be noticing that its client has died.
_LOCK_WAIT_SECONDS = 35.0
_LOCK_RETRY_SECONDS = 600
# How long a request to quit waits for a checkpoint. The client kills the task after 60 s.
_QUIT_GRACE_SECONDS = 10.0
_LONGEST_DELAY_SECONDS = 86_400

log = logging.getLogger("gausskit.boinc")


class Exit(SystemExit):
    """The task must stop without having finished. Let it pass: its code is the exit status."""


class App:
    """This process as a BOINC task. Do the whole job inside ``with App() as app:``.

    Leaving the block normally, or through `sys.exit`, tells the client that the task is finished.
    Any other exception fails the task. The client's requests take effect only inside `progress`,
    `checkpoint_due` and `checkpoint_done`, so call one of them about once a second or more often.
    They wait while the task is suspended, and raise `Exit` when it must stop.

    Where no client has prepared the working directory the program runs standalone, on the files
    in that directory.

    Examples
    --------
    >>> with gk.boinc.App() as app:
    ...     x = gk.solve([[2.0]], [1.0], device=app.device())
    ...     np.savetxt(app.resolve("output"), x)
    """

    def __init__(self) -> None:
        self._slot = Path.cwd()
        self._init_data = InitData(self._slot)
        self._memory: mmap.mmap | None = None
        self._running: Link | None = None
        self._cleanup = ExitStack()
        self._checkpoints = False
        self._last_checkpoint = 0.0
        self._quit_deadline = math.inf

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._init_data.found:
                self._attach(stack)
            self._lock_slot(stack)
            # Left behind if a request to quit crossed with the end of an earlier run.
            (self._slot / _FINISH_FILE).unlink(missing_ok=True)
            self._running = Link(self._slot, self._init_data.task(), self._memory)
            self._cleanup = stack.pop_all()
        self._last_checkpoint = time.monotonic()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        link, self._running = self._link, None
        status = _finishing_status(error)
        if status == 0:
            link.fraction_done = 1.0
        with self._cleanup:
            link.close()
            if status is not None:
                self._write(_FINISH_FILE, f"{status}\n")
        if isinstance(error, KeyboardInterrupt) and not self.standalone:
            # A Ctrl-C meant for a client in a terminal reaches its tasks too. It is no failure.
            raise Exit(0)

    def _attach(self, stack: ExitStack) -> None:
        try:
            self._memory = stack.enter_context(system.attach(self._slot, self._init_data))
        except OSError as error:
            message = f"running standalone, with no progress reports and no control: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        else:
            system.capture_stderr(self._slot / "stderr.txt")

    def _lock_slot(self, stack: ExitStack) -> None:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return stack.enter_context(locked(self._slot / "boinc_lockfile", posix=True))
            except LockHeldError:
                reason = f"another process is running the task in {self._slot}"
            if self.standalone:
                raise LockHeldError(f"{reason}; wait for it, or use another folder")
            if time.monotonic() >= deadline:
                self.temporary_exit(_LOCK_RETRY_SECONDS, reason)
            time.sleep(TICK_SECONDS)

    @property
    def _link(self) -> Link:
        if self._running is None:
            raise RuntimeError("the task is not running; use it inside `with App() as app:`")
        return self._running

    @property
    def standalone(self) -> bool:
        """Whether the program runs without a client."""
        return self._memory is None

    @property
    def task(self) -> Task:
        """What the client says about this task: its names, its limits and its GPU."""
        return self._link.task

    def resolve(self, name: str | os.PathLike[str]) -> Path:
        """The real path of the task's file `name`. Resolve outputs as well as inputs."""
        return resolve(self._slot, name)

    def device(self, *, backend: str | None = None) -> str | None:
        """The ``device=`` for the GPU that the client assigned, and "host" for a CPU task.

        An NVIDIA GPU is used through CUDA where CuPy is installed, unless `backend` is "opencl";
        `backend` "cuda" insists on CUDA. A standalone run that was assigned nothing gets `backend`.
        Raises `gausskit.DeviceError` if the GPU cannot be found.
        """
        from gausskit.boinc.gpu import assigned_device

        if backend not in (None, "cuda", "opencl"):
            raise ValueError(f"backend must be 'cuda', 'opencl' or None, not {backend!r}")
        if not self._init_data.found:
            return backend
        return assigned_device(self.task, backend, self._init_data.client_version())

    def progress(self, fraction: float) -> None:
        """Report how much of the task is done, from 0 to 1, and obey the client."""
        if math.isnan(fraction):
            raise ValueError("the fraction done is NaN")
        self._link.fraction_done = min(max(float(fraction), 0.0), 1.0)
        if self._must_quit():
            self._quit_deadline = min(self._quit_deadline, time.monotonic() + _QUIT_GRACE_SECONDS)
            if not self._checkpoints or time.monotonic() >= self._quit_deadline:
                raise Exit(0)

    def checkpoint_due(self) -> bool:
        """Whether to save the state now, and then call `checkpoint_done`.

        It is time when the volunteer's checkpoint period has passed, and before quitting.
        """
        self._checkpoints = True
        if self._must_quit():
            return True
        return time.monotonic() - self._last_checkpoint >= self.task.checkpoint_period

    def checkpoint_done(self) -> None:
        """Tell the client that the state is safe on disk."""
        self._link.checkpoint_cpu_time = self._link.cpu_time()
        self._last_checkpoint = time.monotonic()
        if self._must_quit():
            raise Exit(0)

    def checkpoint(self, name: str = "checkpoint") -> Checkpointer:
        """A `gausskit.Checkpoint` in the slot that saves when the client wants it to.

        It calls `checkpoint_due` and `checkpoint_done` itself.
        """
        from gausskit.boinc.paced import PacedCheckpoint

        self._checkpoints = True
        return PacedCheckpoint(self, self.resolve(name))

    def _must_quit(self) -> bool:
        """Wait out a suspension. An aborted task's state is worthless, so it stops here."""
        link = self._link
        while link.suspended and not (link.quit or link.abort):
            time.sleep(TICK_SECONDS)
        if link.abort:
            raise Exit(ABORTED)
        return link.quit

    def temporary_exit(self, seconds: float, reason: str, *, notice: bool = False) -> NoReturn:
        """Stop, and have the client start the task again after `seconds` (a day at most).

        With `notice`, the volunteer is alerted to `reason`.
        """
        if not 0 <= seconds <= _LONGEST_DELAY_SECONDS:
            raise ValueError(f"the delay must be 0 to {_LONGEST_DELAY_SECONDS} s, not {seconds}")
        # The client reads one line, and ignores the whole file if that is empty.
        reason = " ".join(reason.split()) or "no reason given"
        log.warning("stopping for %g s: %s", seconds, reason)
        lines = [str(math.ceil(seconds)), reason, *(["notice"] if notice else [])]
        self._write("boinc_temporary_exit", "\n".join(lines) + "\n")
        raise Exit(0)

    def trickle_up(self, variety: str, text: str) -> None:
        """Queue a message for the project's server. A standalone run drops it."""
        if not variety or not set(variety).isdisjoint("<>&\n"):
            raise ValueError(f"a trickle's variety must be a plain name, not {variety!r}")
        if not self.standalone:
            self._link.trickles.append(f"<variety>{variety}</variety>\n{text}")

    def share_graphics(self, name: str) -> None:
        """Keep progress and state, laid out as in BOINC's samples, where a viewer can map them.

        `name` is what the viewer gives to ``boinc_graphics_get_shmem``.
        """
        path = self._slot / f"boinc_{name}_{self.task.slot}"
        self._link.graphics = system.create_segment(path, GRAPHICS_BYTES)

    def _write(self, name: str, text: str) -> None:
        with atomic_path(self._slot / name) as path:
            path.write_text(text, "ascii", errors="backslashreplace")


def _finishing_status(error: BaseException | None) -> int | None:
    """The status of a program that has come to its end, and None for one that was cut off."""
    if error is None:
        return 0
    if isinstance(error, Exit) or not isinstance(error, SystemExit):
        return None
    return error.code if isinstance(error.code, int) else int(error.code is not None)
