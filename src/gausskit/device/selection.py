"""List devices, and open the one that a name stands for."""

from __future__ import annotations

import gc
import os
import platform
import threading
from collections.abc import Callable, Hashable, MutableMapping
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gausskit.device import source
from gausskit.device.backends import opencl_discovery
from gausskit.device.contract import Device, refuse_forked_child
from gausskit.device.info import DeviceInfo
from gausskit.errors import DeviceError

# What ``device=`` takes. Open devices are accepted inside the project, for tests and tuning.
DeviceChoice = str | DeviceInfo | Device | None

INSTALL_OPENCL = (
    "Install your GPU vendor's OpenCL driver, or for the CPU either the opencl-cpu extra or the "
    "system's PoCL (pocl-opencl-icd on Debian)."
)
INSTALL_CUDA = "CUDA needs an NVIDIA card, its driver, and the cuda12 or cuda13 extra."

_lock = threading.RLock()
# Devices that were opened by name last as long as the process. Those in callers' contexts do not.
_opened: dict[Hashable, Device] = {}
_by_context: MutableMapping[Hashable, Device] = WeakValueDictionary()
_driver_process: int | None = None


def devices() -> list[DeviceInfo]:
    """List the devices that ``device=`` can name: CUDA, then OpenCL, best first, then the host."""
    return [*_cuda_devices(), *(info for info, _ in _opencl_devices()), host_info()]


def release_memory() -> None:
    """Give the memory that gausskit keeps between calls back to the drivers.

    That is its plans, its workspaces and the idle blocks of its pools, on every device in use. On
    CUDA the pools are CuPy's own. Results and kept factors stay as they are, and later calls
    allocate again.
    """
    if _driver_process != os.getpid():
        return
    gc.collect()
    for device in {*_opened.values(), *_by_context.values()}:
        with device.session():
            device.release_memory()


@cache
def host_info() -> DeviceInfo:
    import psutil
    import scipy

    return DeviceInfo(
        id="host",
        backend="host",
        name=platform.machine(),
        vendor="",
        driver=f"NumPy {np.__version__}, SciPy {scipy.__version__}",
        is_gpu=False,
        memory=psutil.virtual_memory().total,
        float64=True,
    )


def requested(choice: DeviceChoice) -> str | Device:
    """What was asked for, GAUSSKIT_DEVICE included: "auto", "host", a name or an open device."""
    if choice is None and not (choice := os.environ.get("GAUSSKIT_DEVICE")):
        return "auto"
    if isinstance(choice, Device):
        return choice
    if isinstance(choice, DeviceInfo):
        return choice.id
    if not isinstance(choice, str):
        raise TypeError(f"device must be a name such as 'cuda' or 'opencl:0:1', not {choice!r}")
    name = choice.strip().lower()
    if name not in ("auto", "host") and name.partition(":")[0] not in ("cuda", "opencl"):
        raise ValueError(
            f"unknown device {choice!r}. Use 'auto', 'host', 'cuda', 'cuda:INDEX', 'opencl', "
            "'opencl:PLATFORM:INDEX' or 'opencl:NAME'; `gausskit devices` lists them."
        )
    return name


def open_device(choice: str | Device) -> Device:
    """The CUDA or OpenCL device of that name, or a refusal. Never another one in its place."""
    if choice in _opened:
        return _opened[choice]
    if isinstance(choice, Device):
        return choice
    backend, _, which = choice.partition(":")
    device = _open_cuda(which) if backend == "cuda" else _open_opencl(which)
    _opened[choice] = device
    return device


def open_opencl_context(context: Any, handle: Any) -> Device:
    """The device in which a caller's PyOpenCL arrays live."""
    key = (context.int_ptr, handle.int_ptr)
    if device := _by_context.get(key):
        return device
    # Devices hold cycles, and nothing tells the collector how much memory hangs on them.
    gc.collect()
    known = (info for info, listed in _opencl_devices() if listed == handle)
    info = next(known, None) or opencl_discovery.describe(handle, "opencl")
    return _once(_by_context, key, lambda: _start_opencl(handle, info, context))


def best_device(*, float64: bool = False) -> Device | None:
    """The best real device, a GPU if there is one. Starts the drivers."""
    if _driver_process not in (None, os.getpid()):
        return None
    if _cuda_devices():
        return open_device("cuda")
    for info, handle in _opencl_devices():
        usable = is_real(info) and not opencl_discovery.shortcoming(handle)
        if usable and (info.float64 or not float64):
            return open_device(info.id)
    return None


def running_device(*, float64: bool = False) -> Device | None:
    """The best real device that has been opened by name. Starts nothing."""
    if _driver_process != os.getpid():
        return None
    named = list(_opened.values())
    usable = [d for d in named if is_real(d.info) and (d.info.float64 or not float64)]
    return max(usable, key=lambda d: (d.info.is_gpu, d.info.backend == "cuda"), default=None)


def is_real(info: DeviceInfo) -> bool:
    """Whether it runs kernels, and is no simulator."""
    return info.backend != "host" and not opencl_discovery.is_simulator(info.name)


def why_no_cuda() -> str:
    """Why there is no CUDA device, or why some card is left out. Empty if none is."""
    return _find_cuda()[1]


def _claim_drivers() -> None:
    global _driver_process
    if _driver_process is None:
        _driver_process = os.getpid()
    refuse_forked_child(_driver_process)


def _cuda_devices() -> tuple[DeviceInfo, ...]:
    _claim_drivers()
    with _lock:
        return _find_cuda()[0]


@cache
def _find_cuda() -> tuple[tuple[DeviceInfo, ...], str]:
    """The devices, and why there are no others."""
    try:
        from gausskit.device.backends import cuda_discovery

        return cuda_discovery.found()
    except (ImportError, RuntimeError, OSError) as error:
        return (), str(error).strip()


def _opencl_devices() -> list[tuple[DeviceInfo, Any]]:
    _claim_drivers()
    with _lock:
        listed = opencl_discovery.found()
    return sorted(listed, key=lambda entry: opencl_discovery.preference(*entry), reverse=True)


def _open_cuda(which: str) -> Device:
    listed = _cuda_devices()
    if not listed:
        raise DeviceError(f"there is no CUDA device ({why_no_cuda()}). {INSTALL_CUDA}")
    info = listed[_match("cuda", which, list(listed))]
    from gausskit.device.backends.cuda import CudaDevice

    return _once(_opened, info.id, lambda: CudaDevice(int(info.id.removeprefix("cuda:"))))


def _open_opencl(which: str) -> Device:
    listed = _opencl_devices()
    if not listed:
        reasons = opencl_discovery.silent_drivers()
        raise DeviceError(" ".join(["there is no OpenCL device.", *reasons, INSTALL_OPENCL]))
    info, handle = listed[_match("opencl", which, [info for info, _ in listed])]
    return _once(_opened, info.id, lambda: _start_opencl(handle, info, None))


def _match(backend: str, which: str, listed: list[DeviceInfo]) -> int:
    by_index = which.replace(":", "").isdigit()
    for position, info in enumerate(listed):
        if by_index:
            if f"{info.id}:".startswith(f"{backend}:{which}:"):
                return position
        elif which in f"{info.name} {info.vendor} {info.driver}".lower():
            return position
    choices = ", ".join(f"{info.id} ({info.name})" for info in listed)
    why = f" ({why_no_cuda()})" if backend == "cuda" and why_no_cuda() else ""
    raise DeviceError(f"there is no device {backend}:{which}{why}. Choose from {choices}.")


def _once(
    opened: MutableMapping[Hashable, Device], key: Hashable, start: Callable[[], Device]
) -> Device:
    with _lock:
        try:
            return opened.get(key) or opened.setdefault(key, start())
        except DeviceError:
            raise
        except Exception as error:
            raise DeviceError(
                f"the device did not start: {error}. Check its driver and free memory, or "
                "choose another device."
            ) from error


def _start_opencl(handle: Any, info: DeviceInfo, context: Any) -> Device:
    from gausskit.device.backends.opencl import OpenCLDevice

    if lacking := opencl_discovery.shortcoming(handle):
        raise DeviceError(
            f"gausskit needs {lacking}, which {info.id} ({info.name}) does not offer under "
            f"{info.driver}. Install a newer driver, or choose another device."
        )
    device = OpenCLDevice(handle, info, opencl_discovery.limits_of(handle), context)
    if device.limits.cpu_kernels:
        _check_runs_kernels(device)
    _by_context.setdefault((device.context.int_ptr, handle.int_ptr), device)
    return device


def _check_runs_kernels(device: Device) -> None:
    """A CPU runtime that cannot find a linker may skip kernels and report success."""
    with device.session():
        value = device.to_device(np.array([7], np.int32))
        device.kernel(source.KERNELS / "self_test.cl", "square", group=1)((1,), value)
        if device.to_host(value)[0] != 49:
            raise DeviceError(
                f"{device} gave a wrong answer to a trivial kernel. If it is PoCL, install a "
                "linker (binutils); otherwise choose another device."
            )
