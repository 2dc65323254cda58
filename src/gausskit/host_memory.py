"""How much of the host's memory is free."""

from contextlib import suppress
from pathlib import Path

from gausskit.errors import DeviceMemoryError, format_bytes

# Asking costs more than work this small.
NEVER_REFUSED = 1 << 24
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """The bytes that this process may expect to get without swapping."""
    import psutil

    available: int = psutil.virtual_memory().available
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available = min(available, int(Path(limit).read_text()))
    return available


def require_host_memory(nbytes: int, what: str, remedy: str) -> None:
    """The system promises memory that it does not have, and kills the process that uses it."""
    if nbytes > NEVER_REFUSED and nbytes > (available := available_memory()):
        raise DeviceMemoryError(
            f"{what} needs {format_bytes(nbytes)} ({nbytes:,} bytes), but the host has "
            f"{format_bytes(available)} free. {remedy}"
        )
