"""Refuse an array that would not fit in memory, before allocating it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gausskit.errors import format_bytes
from gausskit.formats.table import FormatError, spell_shape

_NEVER_REFUSED = 1 << 24
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """The bytes that this process may expect to get without swapping."""
    available: int = psutil.virtual_memory().available
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available = min(available, int(Path(limit).read_text()))
    return available


def require_memory(size: float, what: str) -> None:
    """Raise unless `size` bytes are free for `what`."""
    if size > _NEVER_REFUSED and size > (available := available_memory()):
        raise FormatError(
            f"{what} needs {format_bytes(size)} of memory, but only {format_bytes(available)} "
            "is free; check that the file is the right one, or use a machine with more memory"
        )


def require_array(shape: Sequence[int], itemsize: int) -> None:
    """Raise unless a dense array of this shape fits."""
    sizes = [int(size) for size in shape]
    require_memory(math.prod(sizes) * itemsize, f"a dense {spell_shape(sizes)} array")
