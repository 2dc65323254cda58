"""Refuse an array that would not fit in memory, before allocating it."""

import math
from collections.abc import Sequence

from gausskit import host_memory
from gausskit.errors import DeviceMemoryError
from gausskit.formats.messages import spell_shape
from gausskit.formats.table import FormatError


def require_memory(size: int, what: str) -> None:
    """Raise unless `size` bytes are free for `what`. Here the fault is the file's."""
    try:
        host_memory.require_host_memory(
            size, what, "Check that it is the right file, or use a machine with more memory."
        )
    except DeviceMemoryError as error:
        raise FormatError(str(error)) from None


def require_array(shape: Sequence[int], itemsize: int) -> None:
    """Raise unless a dense array of this shape fits."""
    sizes = [int(size) for size in shape]
    require_memory(math.prod(sizes) * itemsize, f"a dense {spell_shape(sizes)} array")
