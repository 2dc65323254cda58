"""What the modules that launch kernels share: padded sizes, and arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.linalg.shapes import real_type

KERNELS = Path(__file__).with_name("kernels")

# Working matrices are padded with the identity to a multiple of this, so kernels meet few edges.
UNIT = 32


def groups_for(count: int, per_group: int) -> int:
    return -(-count // per_group)


def round_up(count: int, step: int = UNIT) -> int:
    return groups_for(count, step) * step


def fills(device: Device, count: int) -> bool:
    """Whether a batch of so many large matrices keeps the device busy."""
    return 4 * count > device.limits.compute_units


def pitch_for(columns: int) -> int:
    """Rows a power of two apart would all compete for the same cache sets."""
    return columns + UNIT * (columns % 256 == 0)


def power_of_two_within(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)


def stack(matrices: Array) -> tuple[Array, int, int]:
    """A stack of row-major matrices as kernels take it: array, row pitch, matrix stride."""
    return matrices, matrices.strides[1], matrices.strides[0]


def cpu_vector_bytes(device: Device) -> int:
    return min(device.limits.vector_bytes, 64)


def cpu_vector_reals(device: Device, dtype: np.dtype[Any]) -> int:
    return cpu_vector_bytes(device) // real_type(dtype).itemsize


def repeatable(kernel: Kernel, groups: tuple[int, ...], *numbers: int) -> Callable[..., None]:
    """A launch that takes the arrays, which come first. It is packed once it proves to recur."""
    packed: Callable[..., None] | None = None
    has_run = False

    def launch(*arrays: Array) -> None:
        nonlocal packed, has_run
        if packed is None:
            if not has_run:
                has_run = True
                return kernel(groups, *arrays, *numbers)
            packed = kernel.prepare(groups, *[None] * len(arrays), *numbers)
        return packed(*arrays)

    return launch
