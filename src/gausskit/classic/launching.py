"""What the textbook methods share: the choice of device, group sizes, pacing and pivot checks."""

import os
import time
from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device import selection
from gausskit.device.contract import Device, Kernel
from gausskit.errors import DeviceError

KERNELS = Path(__file__).with_name("kernels")

_QUEUED_SECONDS = 0.1


def choose_device(choice: selection.DeviceChoice = None, *, gpu: bool | None = None) -> Device:
    """The device named by `choice`, by OCL_PLATFORM and OCL_DEVICE, or by GAUSSKIT_DEVICE.

    Failing those, the best one: a GPU before a CPU, and OpenCL before CUDA. `gpu` insists on a GPU
    or on a CPU.
    """
    name = selection.requested(_named_by_environment() if choice is None else choice)
    if name == "host":
        raise ValueError("the textbook kernels need an OpenCL or CUDA device, not the host")
    kind = {True: "GPU", False: "CPU", None: "device"}[gpu]
    if name == "auto":
        fitting = [
            info
            for info in selection.devices()
            if selection.is_real(info) and gpu in (None, info.is_gpu)
        ]
        if not fitting:
            raise DeviceError(f"there is no OpenCL or CUDA {kind}. {selection.INSTALL_OPENCL}")
        name = max(fitting, key=lambda info: (info.is_gpu, info.backend == "opencl")).id
    device = selection.open_device(name)
    if gpu not in (None, device.info.is_gpu):
        raise ValueError(f"a {kind} was asked for, and also {device}, which is not one")
    return device


def gpu_present() -> bool:
    return any(info.is_gpu for info in selection.devices())


def _named_by_environment() -> str | None:
    indices = {name: os.environ.get(name, "").strip() for name in ("OCL_PLATFORM", "OCL_DEVICE")}
    if not any(indices.values()):
        return None
    for name, index in indices.items():
        if index and not index.isdecimal():
            raise ValueError(f"{name} must be an index from 0, not {index!r}")
    return ":".join(["opencl", *(str(int(index or 0)) for index in indices.values())])


def largest_group(device: Device, kernel: Kernel) -> int:
    """For a kernel that needs few registers."""
    # NVIDIA's OpenCL driver reports 256 for any kernel, and runs a small one with its full 1,024.
    return device.limits.max_group if device.limits.nvidia_arch else kernel.max_group


def check_group(
    device: Device, kernel: Kernel, group: tuple[int, ...], remedy: str, *, most: int = 0
) -> None:
    """Refuse a work-group that the device cannot run this kernel with."""
    most = min(largest_group(device, kernel), most or device.limits.max_group)
    if prod(group) > most:
        raise ValueError(
            f"a work-group of {' x '.join(map(str, group))} is too large: {device} runs this "
            f"kernel with at most {most} work-items in a group. {remedy}"
        )


def groups_for(items: int, group: int) -> int:
    """How many groups cover so many work-items."""
    return -(-items // group)


def paced(
    device: Device, rounds: range, progress: Callable[[float], None] | None = None
) -> Iterator[int]:
    """Yield `rounds`, waiting for the device often enough that Ctrl-C finds a short queue."""
    done, batch = 0, 1
    while done < len(rounds):
        start = time.perf_counter()
        yield from rounds[done : done + batch]
        device.finish()
        done = min(done + batch, len(rounds))
        quick = time.perf_counter() - start < _QUEUED_SECONDS
        batch = 2 * batch if quick else max(batch // 2, 1)
        if progress:
            progress(done / len(rounds))


def check_finite(values: NDArray[Any], what: str) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"{what} holds NaN, infinity or a value too large for {values.dtype}")


def check_elimination(pivots: NDArray[Any], remedy: str, *results: NDArray[Any]) -> None:
    """Raise if a pivot was zero or anything overflowed.

    A pivot is never changed once it has been used, so the first bad one is the cause.
    """
    bad = np.flatnonzero((pivots == 0) | ~np.isfinite(pivots))
    if bad.size and pivots[bad[0]] == 0:
        trouble = f"the pivot in row {bad[0] + 1} of {pivots.size} is zero"
    elif bad.size or not all(np.isfinite(result).all() for result in results):
        trouble = f"the elimination overflowed {pivots.dtype}"
    else:
        return
    raise np.linalg.LinAlgError(f"{trouble}, and the textbook method never swaps rows. {remedy}")
