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
from gausskit.device.interop import NUMPY
from gausskit.device.interop.native import native
from gausskit.errors import CheckpointError
from gausskit.linalg.api import stable_result
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.lu import LU
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Result, Status
from gausskit.linalg.run import cost
from gausskit.linalg.run.work import work_of
from gausskit.linalg.shapes import real_type, working_type
from gausskit.resume import Checkpointer, open_session

Verdicts = tuple[NDArray[Any], NDArray[Any]]

# The matrix, its inverse and the workspace.
_COPIES_ON_DEVICE = 4
_PLAIN = Operation("inv", LU)


class Inverter(Protocol):
    """Holds the current matrix or stack, and replaces it by its inverse."""

    device_name: str

    def load(self, a: NDArray[Any]) -> None: ...

    def invert(self, number: int, progress: Progress) -> Verdicts:
        """Do inversion `number`, from 1. The matrix stays as it was while `progress` is called."""

    def fetch(self) -> NDArray[Any]: ...


class Inversions:
    """Inverts with a function. With a ``device`` the matrix stays there, and only verdicts move."""

    def __init__(
        self, function: Callable[[Any, Progress], Result], name: str, device: Device | None = None
    ) -> None:
        self._function, self.device_name, self._device = function, name, device

    def load(self, a: NDArray[Any]) -> None:
        self._matrix: Any = a
        if device := self._device:
            with device.session():
                self._matrix = native(device, device.to_device(np.ascontiguousarray(a)))

    def invert(self, number: int, progress: Progress) -> Verdicts:
        result = self._function(self._matrix, progress)
        self._matrix = result.value
        return self._on_host(result.status), self._on_host(result.rcond)

    def fetch(self) -> NDArray[Any]:
        return self._on_host(self._matrix)

    def _on_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get() if self._device else array)


def invert_repeatedly(
    a: NDArray[Any],
    count: int,
    *,
    operation: Operation = _PLAIN,
    device: selection.DeviceChoice = None,
    checkpoint: Checkpointer | None = None,
    progress: Progress | None = None,
) -> Result:
    """Invert a matrix or a stack `count` times, with each matrix's worst verdict along the way."""
    a = np.asarray(a, working_type(a.dtype))
    inverter = tuned_inverter(a, count, device, operation)
    # Stored checkpoints hold the precision alone here, or None.
    words = operation.precision, "cholesky" * operation.method.reads_triangle
    method = " ".join(filter(None, (*words, "equilibrated" * operation.equilibrate))) or None
    return repeat(inverter, a, count, method, checkpoint=checkpoint, progress=progress)


def tuned_inverter(
    a: NDArray[Any], count: int, choice: selection.DeviceChoice, operation: Operation = _PLAIN
) -> Inverter:
    """The fastest way to invert `a` `count` times. The device is chosen once for all of them."""
    wanted = NUMPY.choose(choice)
    place = cost.choose(wanted, work_of(operation, [a]), from_host=True, repeats=count)
    device, where = place.device, place.single.device or "host"
    return Inversions(
        lambda a, told: stable_result(operation, a, device=where, progress=told),
        place.name,
        device if device and a.size and _stays_on(device, a) else None,
    )


def _stays_on(device: Device, a: NDArray[Any]) -> bool:
    if a.nbytes > device.limits.max_allocation:
        return False
    with device.session():
        return _COPIES_ON_DEVICE * a.nbytes <= device.available_bytes()


@dataclass
class _Rounds:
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
    record = _Rounds(done, np.zeros(prod(batch), np.int8), np.ones(prod(batch), real_type(a.dtype)))
    job = {"kind": "repeated inversion", "a": a, "method": method}
    with open_session(checkpoint, job, device=inverter.device_name) as session:
        if restored := session.restored:
            matrix = restored.read("matrix")
            record = _Rounds(restored.values["done"], *map(restored.read, ("status", "rcond")))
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
