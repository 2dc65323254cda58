"""Checks that the binary readers share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.memory import require_array

NUMERIC_KINDS = "biufc"


def densify(sparse: Any) -> NDArray[Any]:
    """A SciPy sparse matrix from a file, as an array."""
    require_array(sparse.shape, sparse.dtype.itemsize)
    if hasattr(sparse, "check_format"):
        # SciPy trusts the indices, and would write outside the array.
        sparse.check_format(full_check=True)
    return np.ascontiguousarray(sparse.toarray())
