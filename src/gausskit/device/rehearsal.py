"""Learn which kernels some work needs without doing it, so that they can be built side by side."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent import futures
from functools import partial
from typing import Any

from gausskit.device.contract import Device, Kernel

_MOST_THREADS = 8


def build_ahead(device: Device, work: Callable[[Device], None]) -> None:
    """``work`` gets a stand-in for the device, and may only allocate and launch on it."""
    # Once the main thread has ended, executors can be neither imported nor used.
    has_threads = threading.main_thread().is_alive()
    if not (device.info.is_gpu and has_threads) or isinstance(device, _StandIn):
        return
    stand_in = _StandIn(device)  # type: ignore[abstract]
    work(stand_in)
    device._end_phase()
    pool = futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        list(pool.map(lambda build: build(), stand_in.builds.values()))
    finally:
        pool.shutdown(cancel_futures=True)


class _Idle(Kernel):
    """A kernel, and a cuBLAS, that do nothing."""

    def __call__(self, *arguments: Any, **options: Any) -> None:
        pass

    def prepare(self, *arguments: Any) -> Callable[..., None]:
        return self

    subtract_product = subtract_square = __call__


class _StandIn(Device):
    """What is left out of the contract does nothing."""

    _driver_errors = ()
    cublas = _Idle()

    def __init__(self, device: Device) -> None:
        super().__init__(device.info, device.limits)
        self._real, self.tuning = device, device.tuning
        self.largest_cluster = device.largest_cluster
        self.builds: dict[Hashable, Callable[[], Kernel]] = {}

    def kernel(self, *arguments: Any, **options: Any) -> Kernel:
        key = *arguments, *options.items()
        self.builds[key] = partial(self._real.kernel, *arguments, **options)
        return self.cublas

    def _allocate(self, nbytes: int) -> Any:
        return self
