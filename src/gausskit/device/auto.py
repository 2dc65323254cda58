"""The rule behind ``device="auto"`` for arrays in host memory.

Starting a driver and building kernels are paid for once, and nobody says how many calls will
follow. So, as in the ski rental problem, calls stay on the host until the time that they have lost
there would have paid. The figures are rough: where two choices cross, both are as good.
"""

import logging
import math
from collections.abc import Callable, Hashable

from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.errors import DeviceError

# A shorter call gains next to nothing from a device, and never counts towards starting one.
TINY_SECONDS = 1e-3
_DRIVER_SECONDS = 0.5
# Most kernels come from the cache on disk, in far less. The first build takes several times this.
_BUILD_SECONDS = 0.1

_FLOPS_PER_UNIT = 50e9
_DOUBLE_SLOWDOWN = 16
# NVIDIA's cards for data centres: P100, V100, A100, H100 and B200.
_ARCHS_WITH_FAST_DOUBLE = (60, 70, 80, 90, 100)

_log = logging.getLogger(__name__)
_host_seconds_asked = 0.0


def choose(
    host_seconds: float,
    device_seconds: Callable[[Device], float],
    *,
    float64: bool,
    kernels: Hashable = None,
) -> Device | None:
    """Where to make one call. None stands for the host.

    ``device_seconds`` estimates it on a device whose kernels are built, with transfers, and is
    infinite where the device does not suit. Calls that use the same kernels give equal ``kernels``.
    """
    global _host_seconds_asked
    if host_seconds < TINY_SECONDS:
        return None
    _host_seconds_asked += host_seconds
    devices = [selection.running_device(float64=float64)]
    if _host_seconds_asked >= _DRIVER_SECONDS:
        try:
            devices.insert(0, selection.best_device(float64=float64))
        except DeviceError as error:
            _log.warning("computing on the host, because %s", error)
            _host_seconds_asked = -math.inf
    # One that has paid already keeps the calls until a better one has too.
    for device in dict.fromkeys(devices):
        if device is not None and (gain := host_seconds - device_seconds(device)) > 0:
            gains: list[float] = device.cached((choose, kernels), lambda: [0.0])
            gains[0] += gain
            if gains[0] >= _BUILD_SECONDS:
                return device
    return None


def gpu_flops(gpu: Device, *, float64: bool) -> float:
    """The operations in a second that an estimate may count on."""
    is_slow = float64 and gpu.limits.nvidia_arch not in _ARCHS_WITH_FAST_DOUBLE
    return gpu.limits.compute_units * _FLOPS_PER_UNIT / (_DOUBLE_SLOWDOWN if is_slow else 1)
