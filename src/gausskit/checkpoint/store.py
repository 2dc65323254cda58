"""The files of one checkpoint, and the order of steps that keeps one of them sound at all times.

``FILE`` is the newest state and ``FILE.previous`` the one before. Rows that are appended, or
that several ranks write, go into files under ``FILE.parts`` that are never changed, and that the
two list by name and checksum. A state counts once ``FILE.new`` has been renamed to ``FILE``.
"""

import secrets
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.atomic import replacing
from gausskit.checkpoint import container
from gausskit.checkpoint.container import DamagedCheckpointError, StoredRows
from gausskit.checkpoint.fingerprint import differences, fingerprint
from gausskit.checkpoint.ranks import on_each, on_first
from gausskit.errors import CheckpointError
from gausskit.locks import LockHeldError, locked
from gausskit.resume import ConstantJob, Job, Ranks, Rows

_PART_SUFFIX = ".part"


@dataclass(frozen=True)
class SavedState:
    """A verified state, whose arrays are read on demand."""

    path: Path
    note: str
    values: Mapping[str, Any]
    arrays: list[StoredRows]
    device: str | None

    def read(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        pieces = sorted((p for p in self.arrays if p.name == name), key=lambda p: p.start)
        if not pieces:
            raise CheckpointError(f"{self.path} holds no array {name!r}")
        stop = max(piece.stop for piece in pieces) if stop is None else stop
        out = np.empty((stop - start, *pieces[0].shape[1:]), pieces[0].dtype)
        row = start
        for piece in pieces:
            if piece.start <= row < (end := min(piece.stop, stop)):
                piece.read_into(out[row - start : end - start], row)
                row = end
        if row != stop:
            raise CheckpointError(f"{self.path} lacks row {row} of {name!r}")
        return out.astype(out.dtype.newbyteorder("="), copy=False)


class Store:
    """Saves and restores one job's state at `path`. Every method is collective."""

    def __init__(self, path: Path, job: Job, ranks: Ranks) -> None:
        self.path = path
        self.cancel = threading.Event()  # makes a `prepare` in another thread give up
        self._previous, self._new, self._lock, self._folder = (
            _beside(path, end) for end in ("previous", "new", "lock", "parts")
        )
        self._job = job
        self.device: str | None = getattr(job, "device", None)
        self._ranks = ranks
        self._rank_count = len(ranks.allgather(None))
        self._parts: dict[str, int] = {}  # those of the latest sound state, with their checksums
        self._newest_is_sound = False
        is_constant = isinstance(job, ConstantJob)
        self._described = None if is_constant else fingerprint(job, ranks, self.cancel)

    @property
    def _fingerprint(self) -> dict[str, Any]:
        if self._described is None:
            self._described = fingerprint(self._job, self._ranks, self.cancel)
        return self._described

    def lock(self, stack: ExitStack) -> None:
        """Keep other runs out until `stack` closes; fail now if saving would fail later."""

        def acquire() -> None:
            if self.path.is_dir():
                raise CheckpointError(f"the checkpoint {self.path} is a folder; name a file")
            with self._writing():
                try:
                    stack.enter_context(locked(self._lock))
                except LockHeldError:
                    raise CheckpointError(
                        f"another run is using the checkpoint {self.path}; "
                        "wait for it to end, or name another file"
                    ) from None
                # A killed run's lock file opens even where nothing can be created any more.
                self._new.touch()
                self._new.unlink()

        on_first(self._ranks, acquire)

    def restore(self, discard_damaged: bool) -> SavedState | None:
        """The newest sound state, or None if there has been none."""
        sizes = on_first(
            self._ranks,
            lambda: {p: p.stat().st_size for p in (self.path, self._previous) if p.exists()},
        )
        faults = []
        for path in sizes:
            try:
                state = self._load(path)
            except DamagedCheckpointError as fault:
                faults.append(str(fault))
                continue
            self._newest_is_sound = path == self.path
            if faults and self._ranks.rank == 0:
                message = f"{faults[0]}; resuming from the checkpoint before it"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            return state
        # An empty file, such as mktemp makes, has nothing in it to lose.
        if any(sizes.values()):
            if discard_damaged:
                warnings.warn(f"{faults[0]}; starting again", RuntimeWarning, stacklevel=1)
                on_first(self._ranks, lambda: delete(self.path))
                return None
            raise CheckpointError(
                f"{', and '.join(dict.fromkeys(faults))}. There is no sound checkpoint to resume "
                f"from. {self._how_to_start_again()}"
            )
        return None

    def _load(self, path: Path) -> SavedState:
        head = on_first(self._ranks, lambda: container.verify(path))
        try:
            job, note, values = (head.header[key] for key in ("job", "note", "values"))
            parts = dict(head.header["parts"])
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedCheckpointError(f"{path} is not the main file of a checkpoint") from error
        if changes := differences(job, self._fingerprint):
            raise CheckpointError(
                f"{path} is the checkpoint of another job: {changes}. It is left as it was. "
                f"{self._how_to_start_again()}"
            )
        mine = list(parts.items())[self._ranks.rank :: self._rank_count]
        shares = on_each(self._ranks, lambda: [a for p in mine for a in self._verify_part(*p)])
        self._parts = parts
        arrays = head.arrays + [array for share in shares for array in share]
        return SavedState(path, note, values, arrays, head.header.get("device"))

    def _verify_part(self, name: str, checksum: int) -> list[StoredRows]:
        path = self._folder / Path(name).name
        if not path.exists():
            raise DamagedCheckpointError(f"{path} is missing")
        manifest = container.verify(path)
        if manifest.checksum != checksum:
            raise DamagedCheckpointError(f"{path} is not the part that was saved under that name")
        return manifest.arrays

    def _how_to_start_again(self) -> str:
        files = [str(path) for path in (self.path, self._previous) if path.exists()]
        return f"Name another file, or delete {' and '.join(files)} to start from the beginning"

    def prepare(
        self,
        values: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any] | Rows],
        note: str,
        append: bool,
    ) -> Callable[[], None]:
        """Write the parts, and return the call that makes this the newest state."""
        rows = {name: item for name, item in arrays.items() if isinstance(item, Rows)}
        whole = {name: Rows(item, 0) for name, item in arrays.items() if not isinstance(item, Rows)}
        if self._rank_count == 1 and not append:  # one file is easier to copy than a folder
            rows, whole = {}, whole | rows
        parts = dict(self._parts) if append else {}
        header: dict[str, Any] = {
            "job": self._fingerprint,
            "note": note,
            "values": dict(values),
            "parts": parts,
        }
        header["device"] = self.device
        for written in on_each(self._ranks, lambda: self._write_part(rows)):
            parts.update(written)

        def replace_newest() -> None:
            # A damaged file must not take the place of the sound one before it.
            backup = self._previous if self._newest_is_sound else None
            with self._writing(), replacing(self.path, self._new, backup):
                container.write(self._new, header, whole, self.cancel)
            _delete_parts(self._folder, but={*parts, *self._parts})

        def commit() -> None:
            on_first(self._ranks, replace_newest)
            self._parts, self._newest_is_sound = parts, True

        return commit

    def _write_part(self, rows: Mapping[str, Rows]) -> dict[str, int]:
        if not rows:
            return {}
        part = self._folder / f"{secrets.token_hex(8)}{_PART_SUFFIX}"
        scratch = part.with_stem(f"{part.stem}.new")
        with self._writing(), replacing(part, scratch):
            self._folder.mkdir(exist_ok=True)
            return {part.name: container.write(scratch, {}, rows, self.cancel)}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError:
            raise
        except OSError as error:
            kept = " The last checkpoint is intact." if self._newest_is_sound else ""
            raise CheckpointError(
                f"cannot write the checkpoint {self.path}: {error.strerror or error}.{kept} "
                "Its folder must exist, be writable and have room for three copies of the state"
            ) from error


def delete(path: Path) -> None:
    """Remove the checkpoint at `path` with all that belongs to it."""
    _beside(path, "previous").unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    _delete_parts(_beside(path, "parts"), but=set())
    with suppress(OSError):
        _beside(path, "parts").rmdir()


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f"{path.name}.{ending}")


def _delete_parts(folder: Path, but: set[str]) -> None:
    for path in folder.glob(f"*{_PART_SUFFIX}"):
        if path.name not in but:
            with suppress(OSError):
                path.unlink()
