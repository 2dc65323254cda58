"""Choose where to compute for arrays in host memory, and refuse a device that cannot.

The rates are rough on purpose: near the point where two choices cross, both are as good.
"""

import logging
import os
from typing import Any

import numpy as np

from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.device.info import Limits
from gausskit.errors import DeviceError

# Seconds of the host's work. Less than this is not worth a kernel that may need building.
_WORTH_A_DEVICE = 0.005
# Starting a driver takes about a second. Calls of at least the first size add up towards the
# second, so that a loop or a Dask worker comes to use its GPU while small calls never pay for it.
_NOTICEABLE = 0.05
_WORTH_A_DRIVER = 2.0
_host_seconds_spent = 0.0

_HOST_FLOPS_PER_CORE = 30e9
_GPU_FLOPS_PER_UNIT = 50e9
_GPU_DOUBLE_SLOWDOWN = 16
# NVIDIA's cards for data centres: P100, V100, A100, H100 and B200.
_ARCHS_WITH_FAST_DOUBLE = (60, 70, 80, 90, 100)
_TRANSFER_BYTES_PER_SECOND = 6e9
_GPU_SECONDS_PER_COLUMN = 5e-6
# Beyond this order LAPACK beats our kernels on a CPU.
_LARGEST_FOR_CPU_KERNELS = 32

_log = logging.getLogger(__name__)


def choose_automatically(dtype: np.dtype[Any], count: int, n: int, k: int) -> Device | None:
    """The fastest place for ``count`` solves of ``k`` columns, or inverses if that is 0.

    None stands for the host.
    """
    global _host_seconds_spent
    double = dtype.char in "dD"
    flops = count * n * n * (2 * n / 3 + 2 * k if k else 2 * n) * (4 if dtype.kind == "c" else 1)
    overheads = count * (2e-7 + 2e-8 * n * (n + k) / (1 + n / 256))
    if overheads + flops / _HOST_FLOPS_PER_CORE < _WORTH_A_DEVICE:
        return None
    cores = min(os.cpu_count() or 1, 1 + n // 256)
    on_host = overheads + flops / (_HOST_FLOPS_PER_CORE * cores * (1 if double else 2))
    if not selection.driver_started():
        if on_host < _NOTICEABLE:
            return None
        _host_seconds_spent += on_host
        if _host_seconds_spent < _WORTH_A_DRIVER:
            return None
    try:
        device = selection.best_device(float64=double)
    except DeviceError as error:
        _log.warning("computing on the host, because %s", error)
        return None
    if device is None:
        return None
    if not device.info.is_gpu:
        return device if n <= _LARGEST_FOR_CPU_KERNELS else None
    moved = count * n * (n + (2 * k or n)) * dtype.itemsize
    on_gpu = (
        moved / _TRANSFER_BYTES_PER_SECOND
        + flops / _flops_of(device.limits, double=double)
        + n * _GPU_SECONDS_PER_COLUMN
    )
    return device if on_gpu < on_host else None


def _flops_of(gpu: Limits, *, double: bool) -> float:
    is_slow = double and gpu.nvidia_arch not in _ARCHS_WITH_FAST_DOUBLE
    return gpu.compute_units * _GPU_FLOPS_PER_UNIT / (_GPU_DOUBLE_SLOWDOWN if is_slow else 1)


def check_suits(
    device: Device | None, dtype: np.dtype[Any], precision: str | None, *, from_host: bool
) -> None:
    """``device`` is None for the host."""
    if precision == "tensor" and (device is None or device.info.backend != "cuda"):
        raise ValueError(
            f"precision='tensor' needs CUDA, but the device is {device or 'the host'}. Pass "
            "device='cuda', or leave precision out."
        )
    if lacks_float64(device, dtype) and not (precision == "mixed" and from_host):
        raise DeviceError(
            f"{device} has no float64, which this {dtype} work needs. Convert to single precision, "
            "choose another device, or give solve or inv NumPy arrays and precision='mixed'."
        )


def lacks_float64(device: Device | None, dtype: np.dtype[Any]) -> bool:
    return device is not None and not device.info.float64 and dtype.char in "dD"
