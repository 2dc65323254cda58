"""The other libraries, each called as its own users would, on the same kind of hardware."""

import os
import warnings
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from gausskit.bench import slicing
from gausskit.bench.contestants import Contestant, Routine, plain_call, scipy_style_call
from gausskit.bench.problems import HEAT_TOLERANCE, time_step
from gausskit.bench.rows import Row
from gausskit.device import interop
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop.native import native


class WrongHardware(Exception):
    """The library is installed, but cannot use this kind of device."""


def fit_by_triangle(
    join: Routine, triangle_of: Routine, substitute: Routine, a: Any, b: Any
) -> Any:
    """Least squares from the QR of [A | b], which needs no Q."""
    n, r = a.shape[-1], triangle_of(join([a, b], -1))
    return substitute(r[..., :n, :n], r[..., :n, n:])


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
        if not self.enters(row) or row.structure == "tri":
            return None
        if row.task == "heat":
            return partial(slicing.step_in_place, self.steps(row), time_step(row))
        if row.operation == "lstsq":
            # Its lstsq takes no batch, and is slower.
            triangle_of = partial(np.linalg.qr, mode="r")
            return partial(fit_by_triangle, np.concatenate, triangle_of, np.linalg.solve)
        return plain_call(np.linalg, row)


class SciPy(HostPeer):
    name, package = "SciPy", "scipy"

    def routine(self, row: Row) -> Routine | None:
        # Its det overflows, and it has no slogdet.
        if not self.enters(row) or row.operation in ("heat", "slogdet"):
            return None
        # Before 1.17 SciPy has no batches, or loops over them in Python, as for fits it still does.
        if row.shape[0] > 1 and np.lib.NumpyVersion(self.version) < "1.17.0":
            return None
        if row.task == "batch-lstsq":
            return None
        return scipy_style_call(import_module("scipy.linalg"), row)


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
        work = self.heat(row) if row.task == "heat" else plain_call(self.linalg, row)
        return self._with_transfers(row, work)

    @cached_property
    def structured(self) -> dict[str, dict[str, Routine]]:
        """By task, the ways to fit, and those for a positive definite or triangular matrix."""
        raise NotImplementedError

    def ways(self, row: Row) -> dict[str, Routine]:
        if not row.structure and row.operation != "lstsq":
            return super().ways(row)
        ways = self.structured.get(row.task, self.structured[row.task.removeprefix("batch-")])
        if "pos-" in row.task:
            ways = {**ways, "LU": plain_call(self.linalg, row)}
        return {name: self._with_transfers(row, work) for name, work in ways.items()}

    def _with_transfers(self, row: Row, work: Routine) -> Routine:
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

    def ways(self, row: Row) -> dict[str, Routine]:
        ways = super().ways(row)
        if row.task == "batch-pos-solve" and row.variant == "sides":
            del ways["posv"]  # It takes a batch's right-hand sides one at a time.
        return ways

    @cached_property
    def structured(self) -> dict[str, dict[str, Routine]]:
        substitute = import_module("cupyx.scipy.linalg").solve_triangular
        steps = self.library.concatenate, partial(self.linalg.qr, mode="r"), substitute
        return {
            # Its lstsq is an SVD, and its qr takes a batch one matrix at a time.
            "lstsq": {"qr": partial(fit_by_triangle, *steps)},
            "batch-lstsq": {},
            "cholesky": {"": self.linalg.cholesky},
            "pos-solve": {"posv": import_module("cupyx.lapack").posv},
            "pos-inv": {"invh": import_module("cupyx.linalg").invh},
            "batch-pos-inv": {},
            "tri-solve": {
                "": partial(substitute, lower=True),
                # In column order already, so that it need not be copied.
                "transposed": lambda a, b: substitute(a.swapaxes(-1, -2), b, trans="T"),
            },
        }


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

    @cached_property
    def structured(self) -> dict[str, dict[str, Routine]]:
        torch, substitute = self.library, self.linalg.solve_triangular

        def factor(a: Any) -> Any:
            # A symmetric matrix's transpose is itself, in the column order that LAPACK wants.
            return self.linalg.cholesky_ex(a if a.is_complex() else a.mT).L

        def substitute_twice(a: Any, b: Any) -> Any:
            lower = factor(a)
            return substitute(lower.mH, substitute(lower, b, upper=False), upper=True)

        steps = torch.cat, lambda whole: torch.geqrf(whole).a, partial(substitute, upper=True)
        return {
            "lstsq": {
                "": lambda a, b: self.linalg.lstsq(a, b, driver="gels").solution,
                "geqrf": partial(fit_by_triangle, *steps),
            },
            "cholesky": {"": factor},
            "pos-solve": {
                "cholesky_solve": lambda a, b: torch.cholesky_solve(b, factor(a)),
                "triangles": substitute_twice,
            },
            "pos-inv": {"cholesky_inverse": lambda a: torch.cholesky_inverse(factor(a))},
            "tri-solve": {"": partial(substitute, upper=False)},
        }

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

    def ways(self, row: Row) -> dict[str, Routine]:
        # Its batched QR is meant for small matrices, and takes seconds over these.
        is_hopeless = row.task == "batch-lstsq" and row.shape[0] > 4 and row.shape[2] >= 256
        return {} if is_hopeless else super().ways(row)

    @cached_property
    def structured(self) -> dict[str, dict[str, Routine]]:
        jax = self.library
        factor = partial(jax.lax.linalg.cholesky, symmetrize_input=False)
        substitute = partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)

        def solve(a: Any, b: Any) -> Any:
            lower = factor(a)
            return substitute(lower, substitute(lower, b), transpose_a=True, conjugate_a=True)

        def invert(a: Any) -> Any:
            identity = jax.numpy.eye(a.shape[-1], dtype=a.dtype)
            return solve(a, jax.numpy.broadcast_to(identity, a.shape))

        steps = (
            jax.numpy.concatenate,
            partial(self.linalg.qr, mode="r"),
            partial(substitute, lower=False),
        )
        return {
            # Its lstsq is an SVD.
            "lstsq": {"qr": jax.jit(partial(fit_by_triangle, *steps))},
            "cholesky": {"": jax.jit(factor)},
            "pos-solve": {"triangles": jax.jit(solve)},
            "pos-inv": {"triangles": jax.jit(invert)},
            "tri-solve": {"": jax.jit(substitute)},
        }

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
