"""The errors that every layer shares."""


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
