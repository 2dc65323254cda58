"""Lock files that the operating system releases when their holder dies."""

import errno
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class LockHeldError(OSError):
    """Somebody else holds the lock."""


@contextmanager
def locked(path: Path, *, posix: bool = False) -> Iterator[None]:
    """Hold the lock file `path`, without waiting for it, and delete it afterwards.

    The default kind of lock also keeps out other threads; BOINC's programs use the `posix` kind.
    """
    descriptor = _acquire(path, posix)
    try:
        yield
    finally:
        # Deleted while still held, so that it is never somebody else's lock that goes. Windows
        # deletes no open file, which also makes it safe there to delete afterwards.
        is_deleted = _delete(path)
        os.close(descriptor)
        if not is_deleted:
            _delete(path)


def _delete(path: Path) -> bool:
    with suppress(OSError):
        path.unlink(missing_ok=True)
        return True
    return False


def _acquire(path: Path, posix: bool) -> int:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock(descriptor, posix)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                os.close(descriptor)
                raise LockHeldError(f"{path} is locked") from error
            warnings.warn(
                f"the file system of {path} has no locks, so nothing keeps a second run out",
                RuntimeWarning,
                stacklevel=1,
            )
        # The last holder may have deleted the file between our opening and our locking it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


def _lock(descriptor: int, posix: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        (fcntl.lockf if posix else fcntl.flock)(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
