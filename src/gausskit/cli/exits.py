"""From exceptions to one-line messages and exit statuses."""

import os
from enum import IntEnum

from gausskit.cli.console import note
from gausskit.errors import DeviceError


class ExitStatus(IntEnum):
    NO_ANSWER = 1
    BAD_INPUT = 2
    DEVICE_TROUBLE = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class NoAnswer(Exception):
    """The input was well formed but gave no trustworthy result: it did not converge, say."""


def explain(error: BaseException) -> int:
    """Print what went wrong and return the exit status for it.

    An exception of any other kind is a bug, and is raised again to keep its traceback. Setting
    GAUSSKIT_TRACEBACK does the same for all of them.
    """
    status = _status(error)
    if status is None or os.environ.get("GAUSSKIT_TRACEBACK"):
        raise error
    note(f"error: {_message(error)}")
    return int(status)


def _status(error: BaseException) -> ExitStatus | None:
    if isinstance(error, KeyboardInterrupt):
        return ExitStatus.INTERRUPTED
    if isinstance(error, DeviceError | MemoryError):
        return ExitStatus.DEVICE_TROUBLE
    from numpy.linalg import LinAlgError

    # LinAlgError is a ValueError, so it goes first.
    if isinstance(error, NoAnswer | LinAlgError):
        return ExitStatus.NO_ANSWER
    if isinstance(error, ValueError | OSError | ImportError):
        return ExitStatus.BAD_INPUT
    return None


def _message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of host memory. {error}".strip()
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return str(error)
