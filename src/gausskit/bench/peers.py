"""The other libraries, each called as its own users would, on the same kind of hardware."""

import os
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from gausskit.bench import slicing
from gausskit.bench.contestants import Contestant, Routine
from gausskit.bench.problems import HEAT_TOLERANCE, time_step
from gausskit.bench.rows import Row
from gausskit.device import interop
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop.native import native


class WrongHardware(Exception):
    """The library is installed, but cannot use this kind of device."""


class Peer(Contestant):
    role = "peer"
    package: str
    # Whether its matrix product keeps full precision, and can so stand as a ceiling.
    multiplies = False

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.library: Any = import_module(self.package)
        self.version = str(self.library.__version__)


class HostPeer(Peer):
    """Beside a GPU these enter only the rows that start from NumPy arrays."""

    def enters(self, row: Row) -> bool:
        return row.variant == "numpy" or not self.device.info.is_gpu


class NumPy(HostPeer):
    name, package = "NumPy", "numpy"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.multiplies = not device.info.is_gpu

    def routine(self, row: Row) -> Routine | None:
        if not self.enters(row):
            return None
        if row.task == "heat":
            return partial(slicing.step_in_place, self.steps(row), time_step(row))
        return partial(getattr(np.linalg, row.operation))


class SciPy(HostPeer):
    name, package = "SciPy", "scipy"

    def routine(self, row: Row) -> Routine | None:
        if not self.enters(row) or row.task == "heat":
            return None
        # Before 1.17 SciPy has no batches, or loops over them in Python.
        if row.shape[0] > 1 and np.lib.NumpyVersion(self.version) < "1.17.0":
            return None
        return partial(getattr(import_module("scipy.linalg"), row.operation))


class Numba(HostPeer):
    name, package = "Numba", "numba"

    def steps(self, row: Row) -> int:
        return max(row.steps // 4, 1)

    def routine(self, row: Row) -> Routine | None:
        if not self.enters(row) or len(row.shape) != 2 or row.variant == "materials":
            return None
        from gausskit.bench.numba_heat import step_plate

        return partial(step_plate, self.steps(row), time_step(row))


class DevicePeer(Peer):
    """A library with arrays of its own. On CUDA they share our memory through DLPack."""

    linalg: Any

    def from_numpy(self, array: Any) -> Any:
        raise NotImplementedError

    def to_numpy(self, array: Any) -> Any:
        raise NotImplementedError

    def from_cupy(self, array: Any) -> Any:
        return self.library.from_dlpack(array)

    def heat(self, row: Row) -> Routine:
        return partial(slicing.step_in_place, self.steps(row), time_step(row))

    def steps(self, row: Row) -> int:
        # Transfers are paid once per call, so from NumPy everybody takes the same steps.
        from_host = row.variant == "numpy" and self.device.info.is_gpu
        return row.steps if from_host else super().steps(row)

    def routine(self, row: Row) -> Routine | None:
        work: Routine = (
            self.heat(row) if row.task == "heat" else getattr(self.linalg, row.operation)
        )
        if row.variant != "numpy":
            return work
        return lambda *inputs: self.to_numpy(work(*map(self.from_numpy, inputs)))

    def take(self, array: Array, row: Row) -> Any:
        if row.variant == "numpy":
            return super().take(array, row)
        if self.device.info.backend == "cuda":
            return self.from_cupy(native(self.device, array))
        return self.from_numpy(super().take(array, row))

    def view(self, result: Any) -> interop.Operand:
        if self.device.info.backend == "cuda" or isinstance(result, np.ndarray):
            return super().view(result)
        return np.asarray(self.to_numpy(result))


def _ordinal(device: Device) -> int:
    """Which of its GPUs a library should use."""
    return int(device.info.id.partition(":")[2]) if device.info.backend == "cuda" else 0


class CuPy(DevicePeer):
    name, package = "CuPy", "cupy"
    multiplies = True

    def __init__(self, device: Device) -> None:
        if device.info.backend != "cuda":
            raise WrongHardware
        super().__init__(device)
        self.linalg = self.library.linalg
        self.library.cuda.Device(_ordinal(device)).use()

    def from_numpy(self, array: Any) -> Any:
        return self.library.asarray(array)

    def to_numpy(self, array: Any) -> Any:
        return array.get()

    def from_cupy(self, array: Any) -> Any:
        return array


class PyTorch(DevicePeer):
    name, package = "PyTorch", "torch"
    multiplies = True

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        torch = self.library
        self.linalg = torch.linalg
        self._place, self._runtime = "cpu", None
        if device.info.is_gpu:
            # ROCm goes by the name of CUDA.
            vendor = device.info.vendor.lower()
            kind = "mps" if "apple" in vendor else "xpu" if "intel" in vendor else "cuda"
            self._place, self._runtime = f"{kind}:{_ordinal(device)}", getattr(torch, kind, None)
            if self._runtime is None or not self._runtime.is_available():
                raise WrongHardware
            if kind == "cuda":
                if ("nvidia" in vendor) == bool(torch.version.hip):
                    raise WrongHardware
                self._runtime.set_device(self._place)

    def from_numpy(self, array: Any) -> Any:
        return self.library.from_numpy(array).to(self._place)

    def to_numpy(self, array: Any) -> Any:
        return array.cpu().numpy()

    def wait(self, result: Any) -> None:
        if self._runtime:
            self._runtime.synchronize()

    def tidy(self) -> None:
        if self._runtime:
            self._runtime.empty_cache()


class Jax(DevicePeer):
    name, package = "JAX", "jax"

    def __init__(self, device: Device) -> None:
        # By default JAX takes three quarters of a card's memory at once.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        super().__init__(device)
        jax = self.library
        jax.config.update("jax_enable_x64", True)
        self.linalg = jax.numpy.linalg
        try:
            self._place = jax.devices("gpu" if device.info.is_gpu else "cpu")[_ordinal(device)]
        except RuntimeError as error:
            raise WrongHardware from error
        if device.info.is_gpu and ("NVIDIA" in device.info.vendor) != ("cuda" in str(self._place)):
            raise WrongHardware

    def from_numpy(self, array: Any) -> Any:
        return self.library.device_put(array, self._place)

    def to_numpy(self, array: Any) -> Any:
        return np.asarray(array)

    def from_cupy(self, array: Any) -> Any:
        return self.library.dlpack.from_dlpack(array)

    def wait(self, result: Any) -> None:
        self.library.block_until_ready(result)

    def heat(self, row: Row) -> Routine:
        jax, steps = self.library, self.steps(row)

        def evolve(initial: Any, *materials: Any) -> Any:
            change_of = slicing.change_rule(time_step(row), *materials)

            def unfinished(state: Any) -> Any:
                return (state[0] < steps) & (state[1] >= HEAT_TOLERANCE)

            def step(state: Any) -> Any:
                change = jax.numpy.pad(change_of(state[2]), 1)
                return state[0] + 1, abs(change).max(), state[2] + change

            return jax.lax.while_loop(unfinished, step, (0, initial.dtype.type(1), initial))[2]

        return partial(jax.jit(evolve))


PEERS: tuple[type[Peer], ...] = (CuPy, PyTorch, Jax, NumPy, SciPy, Numba)


def installed(device: Device, wanted: list[type[Peer]]) -> list[Peer]:
    """Those of `wanted` that are there and can use this hardware."""
    peers = []
    for kind in wanted:
        if find_spec(kind.package) is None:
            continue
        try:
            peers.append(kind(device))
        except WrongHardware:
            continue
        except Exception as error:
            warnings.warn(f"leaving out {kind.name}, which did not start: {error}", stacklevel=2)
    return peers
