"""Copy between device arrays of any strides and types."""

from functools import lru_cache
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.device.source import KERNELS

_SOURCE = KERNELS / "copy.cl"
_AXES = 4
_ELEMENTS_PER_ITEM = 8
_ELEMENTS_PER_CPU_ITEM = 16384

_C_TYPES = {
    "b1": "unsigned char",
    "i1": "signed char",
    "u1": "unsigned char",
    "i2": "short",
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned int",
    "i8": "index_t",
    "u8": "u64",
    "f4": "float",
    "f8": "double",
    "c8": "float",
    "c16": "double",
}


def copy(device: Device, target: Array, origin: Array) -> None:
    """``target[...] = origin``, for equal shapes. A stride of zero in ``origin`` repeats it."""
    if target.shape != origin.shape:
        raise ValueError(f"cannot copy {origin} into {target}")
    numbers = _axes(target.shape, target.strides, origin.strides)
    if len(numbers) > 3 * _AXES:
        for index in range(target.shape[0]):
            copy(device, target[index], origin[index])
        return
    types = target.dtype, origin.dtype
    kernel, per_group = device.cached((copy, *types), lambda: _kernel(device, *types))
    kernel((-(-target.size // per_group),), target, origin, *numbers)


def _kernel(device: Device, target: np.dtype[Any], origin: np.dtype[Any]) -> tuple[Kernel, int]:
    """With the number of elements that one group copies."""
    on_cpu = device.limits.cpu_kernels
    group = 1 if on_cpu else min(256, device.limits.max_group)
    per_item = _ELEMENTS_PER_CPU_ITEM if on_cpu else _ELEMENTS_PER_ITEM
    kernel = device.kernel(
        _SOURCE,
        "copy",
        group=group,
        PER_ITEM=per_item,
        TARGET=_c_type(target),
        ORIGIN=_c_type(origin),
        TARGET_PARTS=2 if target.kind == "c" else 1,
        ORIGIN_PARTS=2 if origin.kind == "c" else 1,
    )
    return kernel, group * per_item


def packed(device: Device, array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """``array`` itself if it is packed and of that type, or else such a copy."""
    dtype = array.dtype if dtype is None else dtype
    if array.is_packed and array.dtype == dtype:
        return array
    result = device.empty(array.shape, dtype)
    copy(device, result, array)
    return result


def _c_type(dtype: np.dtype[Any]) -> str:
    if dtype.str[1:] not in _C_TYPES:
        raise TypeError(
            f"{dtype} arrays cannot be used on a device. Convert to float32 or float64."
        )
    return _C_TYPES[dtype.str[1:]]


@lru_cache(maxsize=256)
def _axes(
    shape: tuple[int, ...], to_strides: tuple[int, ...], from_strides: tuple[int, ...]
) -> tuple[int, ...]:
    """Extent and both strides for each axis, with neighbours joined where both arrays allow."""
    axes: list[tuple[int, int, int]] = []
    for extent, to_step, from_step in zip(shape, to_strides, from_strides, strict=True):
        if axes and axes[-1][1:] == (extent * to_step, extent * from_step):
            axes[-1] = (axes[-1][0] * extent, to_step, from_step)
        elif extent != 1:
            axes.append((extent, to_step, from_step))
    padded = [(1, 0, 0)] * (_AXES - len(axes)) + axes
    return tuple(number for axis in padded for number in axis)
