"""A card that only notes what it is asked to build."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

from gausskit.device.contract import Device
from gausskit.device.info import DeviceInfo, Limits


class Notebook(Device):
    """Runs nothing, so every result is zero. What is left out of the contract returns None."""

    _driver_errors = ()

    def __init__(self, backend, **limits):
        names = dict.fromkeys(("id", "name", "vendor", "driver"), backend)
        info = DeviceInfo(backend=backend, is_gpu=True, memory=1 << 33, float64=True, **names)
        super().__init__(info, Limits(compute_units=40, max_allocation=1 << 31, **limits))
        self.programs, self.cublas = {}, MagicMock()

    def _build(self, text, name, group, dynamic_local):
        self.programs.setdefault(text, name)

        def launch(*arguments, **options):
            pass

        launch.prepare, launch.max_group = lambda *arguments: launch, self.limits.max_group
        return launch

    def _download(self, host, origin, wait):
        host[...] = 0

    def _allocate(self, nbytes):
        return SimpleNamespace(ptr=0)

    def available_bytes(self):
        return self.info.memory

    def pinned(self, shape, dtype):
        return np.zeros(shape, dtype)

    def record(self, commands):
        commands()
        return lambda: None


def nvidia(arch, shared_kib=99, backend="cuda"):
    cuda = "cuda", *["hopper"] * (arch == 90)
    return Notebook(
        backend,
        alignment=512,
        max_group=1024,
        local_memory=48 << 10,
        max_dynamic_local=shared_kib << 10,
        shuffles=True,
        nvidia_arch=arch,
        families=("default", "nvidia", *(cuda if backend == "cuda" else ())),
    )
