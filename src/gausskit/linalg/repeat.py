"""Repeated inversion, each inverse being the next input, for ``inv --repeat`` and for BOINC."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.errors import CheckpointError
from gausskit.linalg import on_device
from gausskit.linalg.api import Precision, inv_ex
from gausskit.linalg.on_device import Options, Progress
from gausskit.linalg.results import Result, Status
from gausskit.linalg.run import cost as placement
from gausskit.linalg.shapes import order_of, real_type, working_type
from gausskit.resume import Checkpointer, open_session

Verdicts = tuple[NDArray[Any], NDArray[Any]]

# With fewer elements an inversion is all latency, and many of them do not add up to a batch.
_THROUGHPUT_SIZE = 1 << 16
# The matrix, its inverse and the engine's workspace.
_COPIES_ON_DEVICE = 4


class Inverter(Protocol):
    """Holds the current matrix or stack, and replaces it by its inverse."""

    device_name: str

    def load(self, a: NDArray[Any]) -> None: ...

    def invert(self, number: int, progress: Progress) -> Verdicts:
        """Do inversion `number`, from 1. The matrix stays as it was while `progress` is called."""

    def fetch(self) -> NDArray[Any]: ...


class ThroughHost:
    """Inverts with a function of NumPy arrays."""

    def __init__(self, function: Callable[[NDArray[Any], Progress], Result], name: str) -> None:
        self._function, self.device_name = function, name

    def load(self, a: NDArray[Any]) -> None:
        self._matrix = a

    def invert(self, number: int, progress: Progress) -> Verdicts:
        result = self._function(self._matrix, progress)
        self._matrix = result.value
        return result.status, result.rcond

    def fetch(self) -> NDArray[Any]:
        return self._matrix


class _OnDevice:
    """Only the verdicts cross the bus."""

    def __init__(self, device: Device, tensor: bool) -> None:
        self._device, self._tensor, self.device_name = device, tensor, device.info.id

    def load(self, a: NDArray[Any]) -> None:
        self._shape = a.shape
        with self._device.session():
            self._stack = self._device.to_device(np.ascontiguousarray(a))

    def invert(self, number: int, progress: Progress) -> Verdicts:
        device, options = self._device, Options(tensor=self._tensor, progress=progress)
        with device.session():
            inverse, *verdicts = on_device.invert(device, self._stack, self._stack.dtype, options)
            status, rcond = (device.to_host(v).reshape(self._shape[:-2]) for v in verdicts)
        self._stack = inverse
        return status, rcond

    def fetch(self) -> NDArray[Any]:
        with self._device.session():
            return self._device.to_host(self._stack).reshape(self._shape)


def invert_repeatedly(
    a: NDArray[Any],
    count: int,
    *,
    device: selection.DeviceChoice = None,
    precision: Precision = None,
    checkpoint: Checkpointer | None = None,
    progress: Progress | None = None,
) -> Result:
    """Invert a matrix or a stack `count` times, with each matrix's worst verdict along the way."""
    a = np.asarray(a, working_type(a.dtype))
    inverter = tuned_inverter(a, count, device, precision)
    return repeat(inverter, a, count, precision, checkpoint=checkpoint, progress=progress)


def tuned_inverter(
    a: NDArray[Any], count: int, choice: selection.DeviceChoice, precision: Precision = None
) -> Inverter:
    """The fastest way to invert `a` `count` times. The device is chosen once for all of them."""
    n = order_of(a.shape)
    inv_ex(np.empty((0, 1, 1), a.dtype), device=choice, precision=precision)  # checks the options
    wanted = selection.requested(choice)
    if wanted == "auto" and precision != "tensor":
        work = prod(a.shape[:-2]) * (count if a.size >= _THROUGHPUT_SIZE else 1)
        device = placement.choose_automatically(a.dtype, work, n, 0)
    elif wanted == "host":
        device = None
    else:
        device = selection.open_device("cuda" if wanted == "auto" else wanted)
    if device is not None and a.size and _stays_on(device, a):
        return _OnDevice(device, precision == "tensor")
    return ThroughHost(
        lambda a, told: inv_ex(a, device=device or "host", precision=precision, progress=told),
        device.info.id if device else "host",
    )


def _stays_on(device: Device, a: NDArray[Any]) -> bool:
    if placement.lacks_float64(device, a.dtype) or a.nbytes > device.limits.max_allocation:
        return False
    with device.session():
        return _COPIES_ON_DEVICE * a.nbytes <= device.available_bytes()


@dataclass
class _Record:
    """How many inversions are done, and the worst that they have said of each matrix."""

    done: int
    status: NDArray[Any]
    rcond: NDArray[Any]

    def add(self, status: NDArray[Any], rcond: NDArray[Any]) -> None:
        # A singular matrix turns into NaN, which must not then be reported in its place.
        alive = self.status < Status.SINGULAR
        np.maximum(self.status, np.ravel(status), out=self.status, where=alive)
        np.minimum(self.rcond, np.ravel(rcond), out=self.rcond, where=alive)
        self.done += 1

    @property
    def all_failed(self) -> bool:
        return bool((self.status >= Status.SINGULAR).all())


def repeat(
    inverter: Inverter,
    a: NDArray[Any],
    count: int,
    method: str | None,
    *,
    checkpoint: Checkpointer | None,
    progress: Progress | None,
    start: tuple[int, NDArray[Any]] | None = None,
) -> Result:
    """The loop. `start` is a number of inversions of `a` done elsewhere, with their result.

    `count` is no part of the job, so a finished run can be taken further.
    """
    if count < 1:
        raise ValueError(f"the number of inversions must be 1 or more, not {count}")
    batch = a.shape[:-2]
    done, matrix = start or (0, a)
    record = _Record(done, np.zeros(prod(batch), np.int8), np.ones(prod(batch), real_type(a.dtype)))
    job = {"kind": "repeated inversion", "a": a, "method": method}
    with open_session(checkpoint, job) as session:
        if restored := session.restored:
            matrix = restored.read("matrix")
            record = _Record(restored.values["done"], *map(restored.read, ("status", "rcond")))
        if record.done > count:
            raise CheckpointError(
                f"the checkpoint is at inversion {record.done}, past the {count} asked for. It is "
                "left as it was; ask for more, or name another file"
            )
        inverter.load(matrix)
        del matrix

        def save() -> None:
            arrays = {"matrix": inverter.fetch(), "status": record.status, "rcond": record.rcond}
            session.save({"done": record.done}, arrays, note=f"inversion {record.done} of {count}")

        def midway(part: float) -> None:
            # One large inversion may take minutes, which a request to stop does not wait for.
            if part < 1 and session.due():
                save()
            if progress:
                progress((record.done + part) / count)

        while record.done < count and not record.all_failed:
            record.add(*inverter.invert(record.done + 1, midway))
            if session.due() or (checkpoint is not None and record.done == count):
                save()
            if progress:
                progress(record.done / count)
        status, rcond = record.status.reshape(batch), record.rcond.reshape(batch)
        return Result(inverter.fetch(), status, rcond, inverter.device_name)
