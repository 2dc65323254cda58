"""The inversion of BOINC's GPU samples: elimination on ``[A | I]``, one pivot per launch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.classic import launching
from gausskit.classic.launching import groups_for
from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.selection import DeviceChoice

_SOURCE = launching.KERNELS / "inversion.cl"
_DEFAULT_GROUP = 64


def invert(
    a: NDArray[Any],
    device: DeviceChoice = None,
    *,
    group: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> NDArray[Any]:
    """The inverse of a float32 or float64 matrix. A zero pivot raises ``LinAlgError``."""
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise ValueError(f"the textbook method inverts one square matrix, not shape {a.shape}")
    if a.dtype not in (np.float32, np.float64):
        raise ValueError(f"the textbook method takes float32 or float64, not {a.dtype}")
    launching.check_finite(a, "the matrix")
    chosen = launching.choose_device(device)
    with chosen.session():
        chosen.require(4 * a.nbytes, f"inverting a matrix of order {len(a)}", largest=2 * a.nbytes)
        inverse, pivots = eliminate(chosen, chosen.to_device(a), group=group, progress=progress)
        result = chosen.to_host(inverse)
        launching.check_elimination(chosen.to_host(pivots), "Leave out --textbook.", result)
    return result


def eliminate(
    device: Device,
    a: Array,
    *,
    group: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> tuple[Array, Array]:
    """The inverse and the pivots, unchecked, inside the caller's session."""
    n = a.shape[0]
    below = device.kernel(_SOURCE, "eliminate_below", dtype=a.dtype)
    above = device.kernel(_SOURCE, "eliminate_above", dtype=a.dtype)
    size = group or min(_DEFAULT_GROUP, below.max_group, above.max_group)
    for kernel in (below, above):
        launching.check_group(device, kernel, (size,), "Choose a smaller one.")

    both = device.pitched((n, 2 * n), a.dtype)
    pitch = both.strides[0]
    device.zero(Array(both.buffer, a.dtype, (n * pitch,), (1,)))
    copying.copy(device, both[:, :n], a)
    copying.copy(device, _diagonal(both[:, n:]), device.to_device(np.ones(n, a.dtype)))

    for launch in launching.paced(device, range(2 * n), progress):
        if launch < n:
            columns = 2 * n - 1 - launch
            below((groups_for(columns, size),), both, n, pitch, launch, group=(size,))
        else:
            above((groups_for(n, size),), both, n, pitch, 2 * n - 1 - launch, group=(size,))
    return copying.packed(device, both[:, n:]), copying.packed(device, _diagonal(both))


def _diagonal(matrix: Array) -> Array:
    step = sum(matrix.strides)
    return Array(matrix.buffer, matrix.dtype, matrix.shape[:1], (step,), matrix.offset)
