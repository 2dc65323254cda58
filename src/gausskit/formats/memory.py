"""Dense arrays, each refused before it is allocated if it would not fit in memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def densify(sparse: Any) -> NDArray[Any]:
    """A SciPy sparse matrix from a file, as an array."""
    require_array(sparse.shape, sparse.dtype.itemsize)
    if hasattr(sparse, "check_format"):
        # SciPy trusts the indices, and would write outside the array.
        sparse.check_format(full_check=True)
    return np.ascontiguousarray(sparse.toarray())
