"""Work again, by QR on the host, on just those matrices whose elimination grew too much."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.linalg.factorisation import Factors
from gausskit.linalg.places import HOST, Numbers, Place
from gausskit.linalg.qr.square import QR
from gausskit.linalg.report import Report
from gausskit.linalg.results import Status
from gausskit.linalg.run.plan import plan_for
from gausskit.linalg.run.work import Work, work_of
from gausskit.linalg.shapes import Shape

_BYTES_AT_ONCE = 1 << 26


def stabilise(place: Place, work: Work, operands: Sequence[Any], outputs: Sequence[Any]) -> Numbers:
    """Mend all the outputs, verdicts included. Returns the numbers of those systems."""
    unstable = np.flatnonzero(place.download(outputs[work.values]) == Status.UNSTABLE)
    operation = work.operation._replace(method=QR, precision=None, trans="N")
    # Other operands were transposed on their way in.
    trans = work.operation.trans if isinstance(operands[0], Factors) else "N"
    for systems, matrices in _groups(work, unstable):
        parts = [fetch(place, operands[0], matrices)]
        if trans != "N":
            parts[0] = parts[0].swapaxes(1, 2) if trans == "T" else parts[0].swapaxes(1, 2).conj()
        parts += [fetch(place, b, numbers_in(b.shape, work, systems)) for b in operands[1:]]
        parts = [part.astype(work.dtype, copy=False) for part in parts]
        plan = plan_for(HOST, work_of(operation, parts))
        results = [np.empty(*signature) for signature in plan.work.results]
        report = Report.of_each(results[work.values], results[-1])
        plan.run(plan.upload(parts), results[: work.values], report)
        for output, result in zip(outputs, results, strict=True):
            place.scatter(output, systems, place.upload(result.ravel(), result.dtype))
    return unstable


def fetch(place: Place, operand: Any, numbers: Numbers) -> NDArray[Any]:
    """Some of an operand's matrices, on the host."""
    if isinstance(operand, Factors):
        return np.stack([operand.unstable[number] for number in numbers])
    source = HOST if isinstance(operand, np.ndarray) else place
    return source.download(source.gather(operand, numbers))


def _groups(work: Work, systems: Numbers) -> Iterator[tuple[Numbers, Numbers]]:
    """Systems with their matrices: one that they share, or else one for each."""
    matrices = numbers_in(work.operands[0][0], work, systems)
    if work.systems.is_shared:
        for matrix in np.unique(matrices):
            yield systems[matrices == matrix], np.array([matrix])
        return
    step = _BYTES_AT_ONCE // (work.n**2 * work.dtype.itemsize + work.output_bytes) + 1
    for start in range(0, len(systems), step):
        yield systems[start : start + step], matrices[start : start + step]


def numbers_in(shape: Shape, work: Work, systems: Numbers) -> Numbers:
    """Where an operand of that shape, which is broadcast, holds what those systems use."""
    own = (1,) * (len(work.batch) + 3 - len(shape)) + shape[:-2]
    return np.ravel_multi_index(np.unravel_index(systems, (1, *work.batch)), own, mode="clip")
