"""Output files that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the ``OSError`` that writing `path` would raise after the work is done."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "This is a folder; name a file in it", str(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only; choose another", str(path))
    if _is_stream(target):
        return
    folder = Path(os.path.realpath(target)).parent
    if not folder.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Its folder does not exist; create it", str(path))
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "Its folder is read-only; choose another", str(path))


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty scratch file with `path`'s extension, which becomes `path` on success.

    A symbolic link is followed, not replaced.
    """
    check_writable(path)
    if _is_stream(Path(path)):
        with TemporaryDirectory() as folder:
            scratch = Path(folder, Path(path).name)
            scratch.touch()
            yield scratch
            with scratch.open("rb") as finished, open(path, "wb") as stream:
                shutil.copyfileobj(finished, stream)
        return

    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}{Path(path).suffix}")
    try:
        with replacing(target, scratch):
            scratch.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, scratch)
            yield scratch
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


@contextmanager
def replacing(target: Path, scratch: Path, backup: Path | None = None) -> Iterator[None]:
    """Sync the file `scratch` that the block writes and closes, and rename it to `target`.

    An older `target` becomes `backup`. On any exception it stays as it was, and `scratch` goes.
    """
    try:
        yield
        _sync(scratch, os.O_RDWR)
        if backup and target.exists():
            os.replace(target, backup)
        os.replace(scratch, target)
    finally:
        with suppress(OSError):
            scratch.unlink()
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        _sync(target.parent, os.O_RDONLY)


@contextmanager
def atomic_output(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Like `atomic_path`, but yield the scratch file open for binary writing."""
    with atomic_path(path) as scratch, scratch.open("w+b") as stream:
        yield stream


def _is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which a rename would destroy."""
    return path.exists() and not path.is_file()


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
