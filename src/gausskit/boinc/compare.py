"""Whether two results of one workunit agree, as far as two different devices can.

A result comes from a stranger's computer, so nothing in one of the two may widen the allowance.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.boinc import samples
from gausskit.linalg.results import Status

# By the bits of a real number.
_TOLERANCES = {32: 1e-3, 64: 1e-9}
# Rounding alone may cost this many epsilons, times the condition number where that is known.
_EPSILONS = 30
# Two estimates of one condition number may be this many times apart.
_ESTIMATE_SPREAD = 10

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Comparison:
    agree: bool
    detail: str


def compare(first: Path, second: Path, tolerance: float | None = None) -> Comparison:
    """Compare two outputs of any one kind of workunit. ValueError if one cannot be read."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance is relative: 0 or more and under 1, not {tolerance}")
    a, b = _read(first), _read(second)
    if _outline(a) != _outline(b):
        return Comparison(False, f"one holds {_outline(a)}, and the other {_outline(b)}")
    with np.errstate(all="ignore"):
        if "field" in a:
            return _compare_fields(a["field"], b["field"], tolerance)
        if "status" in a:
            return _compare_batches(a, b, tolerance)
        return _compare_inversions(a, b, _TOLERANCES[32] if tolerance is None else tolerance)


def _read(path: Path) -> Arrays:
    with path.open("rb") as file:
        is_binary = file.read(2) in (b"\x93N", b"PK")
    try:
        if not is_binary:
            first, last, count = samples.read_output(path)
            return {f"inversions 0 and {count}": np.stack([first, last])}
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if loaded.dtype not in (np.float32, np.float64) or not loaded.size:
                raise ValueError("it is not a field of temperatures")
            return {"field": loaded}
        with loaded:
            value, status, rcond = (np.asarray(loaded[key]) for key in ("value", "status", "rcond"))
        if value.dtype.char not in "fdFD" or (status.dtype.kind, rcond.dtype.kind) != ("i", "f"):
            raise ValueError("its arrays are not of a batch's types")
        if value.ndim < 3 or not value.shape[:-2] == status.shape == rcond.shape:
            raise ValueError("it does not have a status and an rcond for each matrix")
        return {"value": value, "status": status, "rcond": rcond}
    except Exception as error:  # the decoders under np.load have many ways to fail on a bad file
        raise ValueError(f"{path} is not a result: {error}") from error


def _outline(arrays: Arrays) -> str:
    return ", ".join(f"{name} as {array.dtype} {array.shape}" for name, array in arrays.items())


def _compare_inversions(a: Arrays, b: Arrays, tolerance: float) -> Comparison:
    (x,), (y,) = a.values(), b.values()
    # Either may have been rounded the other way in its last decimal.
    allowed = tolerance * np.minimum(_largest(x), _largest(y)) + 1.5 * samples.RESOLUTION
    return _judge(_largest(x - y), allowed)


def _compare_fields(x: NDArray[Any], y: NDArray[Any], tolerance: float | None) -> Comparison:
    precision = np.finfo(x.dtype)
    tolerance = _TOLERANCES[precision.bits] if tolerance is None else tolerance
    # Relative to the range, so that it means the same in kelvins as in degrees Celsius.
    allowed = min(tolerance * np.ptp(u) + _EPSILONS * precision.eps * abs(u).max() for u in (x, y))
    return _judge(abs(x - y).max(), allowed)


def _compare_batches(a: Arrays, b: Arrays, tolerance: float | None) -> Comparison:
    precision = np.finfo(a["value"].dtype)
    tolerance = _TOLERANCES[precision.bits] if tolerance is None else tolerance
    best, worst = (pick(a["rcond"], b["rcond"]) for pick in (np.maximum, np.minimum))
    rounding = _EPSILONS * precision.eps / best
    statuses = np.stack([a["status"], b["status"]])
    # Where both say that no digit is right, one device may find singular what another does not.
    no_digits = (worst >= 0) & (rounding >= 1) & (statuses < Status.NOT_FINITE).all(axis=0)
    judged = ~(no_digits | (statuses == Status.NOT_FINITE).all(axis=0))
    same_verdict = (a["status"] == b["status"]) & (best <= _ESTIMATE_SPREAD * worst)
    if (disputed := np.flatnonzero(judged & ~same_verdict)).size:
        return Comparison(False, f"the status or rcond of matrix {disputed[0]} differs")
    x, y = a["value"][judged], b["value"][judged]
    allowed = np.maximum(tolerance, rounding[judged]) * np.minimum(_largest(x), _largest(y))
    return _judge(_largest(x - y), allowed)


def _largest(matrices: NDArray[Any]) -> Any:
    return abs(matrices).max(axis=(-2, -1), initial=0)


def _judge(difference: Any, allowed: Any) -> Comparison:
    difference, allowed = np.ravel(difference), np.ravel(allowed)
    if not np.isfinite(difference).all():
        return Comparison(False, "there is NaN or infinity in a result")
    if not difference.any():
        return Comparison(True, "the values are identical")
    worst = np.where(difference > 0, difference / allowed, 0).argmax()
    return Comparison(
        bool(difference[worst] <= allowed[worst]),
        f"the values differ by {difference[worst]:.3g} where {allowed[worst]:.3g} is allowed",
    )
