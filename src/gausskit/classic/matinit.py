"""``matinit``: fill a matrix with padded rows, map it, check it and unmap it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.classic import launching
from gausskit.classic.launching import groups_for
from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.errors import DeviceError

_SOURCE = launching.KERNELS / "matinit.cl"
_MOST_GROUPS_DOWN = 65535
_CHECKED_AT_ONCE = 1 << 22
_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Filling:
    pitch: int  # in elements
    seconds: dict[str, float]  # for init, map and unmap


def fill_and_check(device: Device, rows: int, columns: int, side: int) -> Filling:
    """Run in square work-groups of `side`. A wrong element raises ``DeviceError``."""
    if max(rows, columns) > _INT32.max:
        raise ValueError(f"row - column must fit in int32: use at most {_INT32.max} of each")
    with device.session():
        fill = device.kernel(_SOURCE, "fill_differences")
        launching.check_group(device, fill, (side, side), "Lower LWS.")
        matrix = device.pitched((rows, columns), np.int32)
        pitch = matrix.strides[0]
        padded = Array(matrix.buffer, matrix.dtype, (rows, pitch), matrix.strides)

        # Pooled memory may still hold the right values. No difference equals this one.
        poison = device.to_device(np.array([_INT32.min], np.int32))
        copying.copy(device, padded, Array(poison.buffer, poison.dtype, padded.shape, (0, 0)))
        # Some drivers compile at the first launch.
        fill((1, 1), matrix, 0, 0, 0, pitch, group=(side, side))

        with device.stopwatch() as filling:
            for first in range(0, rows, side * _MOST_GROUPS_DOWN):
                down = min(groups_for(rows - first, side), _MOST_GROUPS_DOWN)
                grid = groups_for(columns, side), down
                fill(grid, matrix, first, rows, columns, pitch, group=(side, side))
        with device.stopwatch() as mapping:
            mapped = device.map(padded)
        mismatch = _first_mismatch(mapped[:, :columns])
        with device.stopwatch() as unmapping:
            device.unmap(padded, mapped)
    if mismatch:
        raise DeviceError(f"mismatch on {device}: {mismatch}. Its memory or driver is faulty.")
    seconds = {"init": filling.seconds, "map": mapping.seconds, "unmap": unmapping.seconds}
    return Filling(pitch, seconds)


def _first_mismatch(matrix: NDArray[Any]) -> str | None:
    rows, columns = matrix.shape
    across = np.arange(columns, dtype=np.int32)
    height = groups_for(_CHECKED_AT_ONCE, columns)
    for first in range(0, rows, height):
        down = np.arange(first, min(first + height, rows), dtype=np.int32)
        wrong = matrix[first : first + height] != down[:, None] - across
        if wrong.any():
            row, column = np.argwhere(wrong)[0] + (first, 0)
            return f"element ({row}, {column}) is {matrix[row, column]}, not {row - column}"
    return None
