"""float32 products on tensor cores, from operands that are split into 16-bit parts.

Hopper has kernels of our own, which mostly need three products. Other cards give cuBLAS six.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas.launching import groups_for, round_up, stack

# The most that is split at once.
DEPTH = 1024

_KERNELS = Path(__file__).with_name("kernels")
_SINGLE = np.dtype(np.float32)
_HOPPER = 90
# A100, B200 and B300. Elsewhere six bfloat16 products cost more than one in float32.
_OTHER_FAST_ARCHS = (80, 100, 103)
_TERMS = 6  # as in split.cl
_PLANES, _SLICE = 3, 64  # as in planes.cl
_HEIGHT, _WIDTH, _STAGES = 128, 256, 4


def room_per_line(device: Device) -> int:
    """Elements of scratch for each row of A and column of B, or 0 if tensor cores never pay."""
    arch = device.limits.nvidia_arch * (device.info.backend == "cuda")
    if arch == _HOPPER:
        # The last few hold the scales and flags, and keep the rooms aligned.
        return _PLANES * DEPTH // 2 + 4
    return _TERMS * DEPTH // 2 * (arch in _OTHER_FAST_ARCHS)


def pays(device: Device, c: Array, depth: int) -> bool:
    """Whether splitting the operands costs less than it saves."""
    side = min(c.shape[1:])
    if depth < 128:
        return False
    return side >= 512 or (
        side >= 256 and c.size * depth >= 1 << 29 and device.limits.nvidia_arch == _HOPPER
    )


def subtract(
    device: Device,
    c: Array,
    a: Array,
    b: Array,
    room: Array,
    upper_only: bool,
    by_cublas: Callable[[Array, Array], None],
) -> None:
    """With ``upper_only``, ``a`` is the transpose of the first columns of ``b``."""
    for first in range(0, a.shape[2], DEPTH):
        operands = a[:, :, first : first + DEPTH], b[:, first : first + DEPTH]
        if device.limits.nvidia_arch == _HOPPER:
            _in_planes(device, c, *operands, room, upper_only)
        else:
            by_cublas(*_sixfold(device, *operands, room))


def _in_planes(device: Device, c: Array, a: Array, b: Array, room: Array, upper_only: bool) -> None:
    (count, rows, columns), depth = c.shape, a.shape[2]
    a_lines, slices = 0 if upper_only else rows, groups_for(depth, _SLICE)
    lines = a_lines + columns
    is_wide, scales = room[:count], room[round_up(count) :]
    parts = scales[count * lines :], scales, is_wide
    device.zero(is_wide)
    for is_second in (False, True):
        largest = 16, 2 * DEPTH // _SLICE
        split = device.kernel(
            _KERNELS / "planes.cl", "split", dtype=_SINGLE, group=largest, IS_SECOND=is_second
        )
        arguments = *parts, *stack(a), *stack(b), a_lines, depth
        split((lines // 16, 1, count), *arguments, group=(16, 2 * slices))
    multiply = device.kernel(
        _KERNELS / "gemm_planes.cl",
        "subtract_product",
        dtype=_SINGLE,
        group=3 * 128,
        # With room to start on a multiple of 1,024 bytes.
        dynamic_local=_STAGES * (_HEIGHT + _WIDTH) * _SLICE * 2 + 1024,
        HEIGHT=_HEIGHT,
        WIDTH=_WIDTH,
        STAGES=_STAGES,
    )
    tiles = groups_for(rows, _HEIGHT) * groups_for(columns, _WIDTH)
    multiply((tiles, 1, count), *stack(c), *parts, rows, columns, slices, a_lines, upper_only)


def _sixfold(device: Device, a: Array, b: Array, room: Array) -> tuple[Array, Array]:
    """Operands of bfloat16 with the same product."""
    (count, rows, depth), columns = a.shape, b.shape[2]
    split = device.kernel(_KERNELS / "split.cl", "split", group=(32, 8))
    room = Array(room.buffer, np.dtype("H"), (2 * room.size,), (1,), 2 * room.offset)
    a_parts = room[: count * rows * _TERMS * depth].reshape(count, rows, _TERMS * depth)
    b_parts = room[a_parts.size :][: count * columns * _TERMS * depth]
    b_parts = b_parts.reshape(count, columns, _TERMS * depth)
    split((rows // 32, depth // 32, count), a_parts, *stack(a), rows, depth, 0)
    split((columns // 32, depth // 32, count), b_parts, *stack(b), columns, depth, 1)
    return a_parts, b_parts.transpose(0, 2, 1)
