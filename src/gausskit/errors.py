"""The errors that every layer shares, and the way to warn."""

import sys
import warnings
from types import FrameType

_PACKAGE = __file__.removesuffix("errors.py")


class DeviceError(RuntimeError):
    """A device is missing, cannot build or run a kernel, or has too little memory."""


class DeviceMemoryError(DeviceError):
    """The work does not fit in the device's memory."""


class CheckpointError(OSError):
    """A checkpoint is another job's, in use, damaged beyond recovery, or cannot be written."""


def format_bytes(count: float) -> str:
    """Spell a size for a message, such as ``8.02 GiB``."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"


def warn_caller(message: str, category: type[Warning]) -> None:
    """Point at the caller's line, however deep in this package the trouble was found."""
    level = 3
    frame: FrameType | None = sys._getframe(level - 1)
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
