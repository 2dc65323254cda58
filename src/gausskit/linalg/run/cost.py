"""Choose where work runs, and refuse a device that cannot run it.

The rates are rough on purpose: near the point where two choices cross, both are as good.
"""

import math
import os
from functools import partial

from gausskit.device import auto
from gausskit.device.contract import Device
from gausskit.device.selection import open_device
from gausskit.errors import DeviceError
from gausskit.linalg.places import Place, place_of
from gausskit.linalg.run.work import Work

_HOST_FLOPS_PER_CORE = 30e9
_TRANSFER_BYTES_PER_SECOND = 6e9
_GPU_SECONDS_PER_COLUMN = 5e-6
_DEVICE_SECONDS_PER_CALL = 3e-4
# Beyond this order LAPACK beats our kernels on a CPU.
_LARGEST_FOR_CPU_KERNELS = 32


def choose(wanted: str | Device, work: Work, *, from_host: bool, repeats: int = 1) -> Place:
    """``wanted`` is what ``Home.choose`` gave. ``repeats`` is how often the work will run there."""
    precision, is_double = work.operation.precision, work.dtype.char in "dD"
    device = None if isinstance(wanted, str) else wanted
    if wanted == "auto" and precision == "tensor":
        device = open_device("cuda")
    elif wanted == "auto":
        seconds = partial(_device_seconds, work, repeats)
        kernels = work.operation, work.dtype, work.n
        on_host = repeats * _host_seconds(work)
        device = auto.choose(on_host, seconds, float64=is_double, kernels=kernels)
    if precision == "tensor" and (device is None or device.info.backend != "cuda"):
        raise ValueError(
            f"precision='tensor' needs CUDA, but the device is {device or 'the host'}. Pass "
            "device='cuda', or leave precision out."
        )
    if device is None or device.info.float64 or not is_double:
        return place_of(device)
    if precision == "mixed" and from_host:
        return Place(helper=device)
    raise DeviceError(
        f"{device} has no float64, which this {work.dtype} work needs. Convert to single "
        "precision, choose another device, or give solve or inv NumPy arrays and precision='mixed'."
    )


def _flops(work: Work) -> float:
    count, n, k = work.systems.folded
    factoring = work.operation.method.flops * min(work.m, n)
    each = 3 * factoring if work.goal == "invert" else factoring + 2 * k
    return count * work.m * n * each * (4 if work.dtype.kind == "c" else 1)


def _host_seconds(work: Work) -> float:
    count, n, k = work.systems.folded
    cores = min(os.cpu_count() or 1, 1 + n // 256) if n >= 256 else 1
    rate = _HOST_FLOPS_PER_CORE * cores * (1 if work.dtype.char in "dD" else 2)
    return count * (1e-7 + 1.5e-8 * work.m * (n + k) / (1 + n / 256)) + _flops(work) / rate


def _device_seconds(work: Work, repeats: int, device: Device) -> float:
    (count, _, k), n = work.systems.folded, min(work.m, work.n)
    moved = (
        count * max(work.m, work.n) * (n + 2 * k) * work.dtype.itemsize / _TRANSFER_BYTES_PER_SECOND
    )
    if device.info.is_gpu:
        rate = auto.gpu_flops(device, float64=work.dtype.char in "dD")
        busy = _flops(work) / rate + n * _GPU_SECONDS_PER_COLUMN
    else:
        busy = _flops(work) / _HOST_FLOPS_PER_CORE if n <= _LARGEST_FOR_CPU_KERNELS else math.inf
    return moved + repeats * (busy + _DEVICE_SECONDS_PER_CALL)
