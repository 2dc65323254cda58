"""The library's errors and warnings, with flags where those name Python's keywords."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.selection import open_device
from gausskit.linalg import verdicts
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.places import place_of
from gausskit.linalg.report import trouble_in
from gausskit.linalg.results import Result, Status, has_answer
from gausskit.linalg.run import call
from gausskit.linalg.shapes import Shape


def announce(operation: Operation, a: NDArray[Any], result: Result, *, keep_going: bool) -> None:
    """Raise or warn over the worst verdict. With `keep_going` a stack only warns."""
    status = np.asarray(result.status)
    # A fit that has lost rank has been given an answer, and its warning must hide no other.
    refitted = (status == Status.SINGULAR) & (operation.name == "lstsq")
    failed = ~has_answer(status) & ~refitted & (keep_going and status.ndim > 0)
    _announce_worst(operation, a, np.where(failed | refitted, Status.OK, status), result)
    _announce_worst(operation, a, np.where(refitted, status, Status.OK), result)
    if failed.any():
        first = [int(index) for index in np.argwhere(failed)[0]]
        warnings.warn(
            f"{np.count_nonzero(failed):,} of {status.size:,} matrices have no answer and got NaN, "
            f"the first at {first}; --json gives the status of each",
            RuntimeWarning,
            stacklevel=1,
        )


def _announce_worst(
    operation: Operation, a: NDArray[Any], status: NDArray[Any], result: Result
) -> None:
    trouble = trouble_in(status, result.rcond)
    if trouble is None:
        return

    def minor(index: Shape) -> int:
        matrix = np.broadcast_to(a, status.shape + a.shape[-2:])[index]
        # Mixed precision may have run on a device that has no float64.
        device = "host" if operation.precision == "mixed" else result.device
        return _failing_minor(operation, matrix, device)

    subject = verdicts.Subject(trouble, status.shape)
    breakdown = minor if trouble.status == Status.NOT_POSITIVE_DEFINITE else None
    # det, whose operation keeps factors, has no --keep-going.
    flags = verdicts.Remedies("--equilibrate", "--keep-going" * (operation.name != "factor"))
    verdicts.announce(subject, a.dtype, operation, breakdown, flags)


def _failing_minor(operation: Operation, matrix: NDArray[Any], device: str) -> int:
    """Factor that matrix again. 0 if it passes, as when it failed in a later round of --repeat."""
    place = place_of(None if device == "host" else open_device(device))
    with place.session(None):
        factors = call.factor_again(place, operation, matrix, matrix.dtype)
        return factors.breakdown() if place.download(factors.status).any() else 0
