"""The few calls of NVIDIA's driver that CuPy does not offer."""

import ctypes
import struct
import sys
from ctypes import byref, c_int, c_ulonglong, c_void_p
from functools import cache
from typing import Any

from cupy.cuda import driver

_USE_NODE_PRIORITY = 8
# CUlaunchConfig: the grid, the block, shared bytes, the stream, and a list of attributes.
_LAUNCH_CONFIG = struct.Struct("3I3IIPPI0P")


def instantiate(graph: int) -> int:
    """CuPy's own call cannot ask for the urgent lane's launches to keep their priority."""
    executable, flags = c_void_p(), c_ulonglong(_USE_NODE_PRIORITY)
    _call("cuGraphInstantiateWithFlags", byref(executable), c_void_p(graph), flags)
    return executable.value or 0


def has_context(ordinal: int) -> bool:
    """Whether this process is using that card. Asking does not start to."""
    handle, flags, active = c_int(), c_int(), c_int()
    _call("cuDeviceGet", byref(handle), ordinal)
    _call("cuDevicePrimaryCtxGetState", handle, byref(flags), byref(active))
    return bool(active.value)


def largest_cluster(function: int, blocks: int, threads: int, shared_bytes: int) -> int:
    """The most blocks of such a launch that can form one cluster."""
    size = c_int()
    config = _LAUNCH_CONFIG.pack(blocks, 1, 1, threads, 1, 1, shared_bytes, 0, 0, 0)
    _call("cuOccupancyMaxPotentialClusterSize", byref(size), c_void_p(function), config)
    return size.value


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise driver.CUDADriverError(status)
