"""Fit again, by the SVD on the host, just those least-squares problems that have lost rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gausskit.linalg.places import Numbers, Place
from gausskit.linalg.qr.host import as_columns_of, as_systems
from gausskit.linalg.run.stabilise import fetch, numbers_in
from gausskit.linalg.run.work import Work

_BYTES_AT_ONCE = 1 << 26


def refit(
    place: Place, work: Work, operands: Sequence[Any], outputs: Sequence[Any], lost: Numbers
) -> None:
    """Give those systems NumPy's solution and rank, and that solution's residuals."""
    (m, k), dtype = work.systems.shape[-2:], work.dtype
    step = _BYTES_AT_ONCE // (m * (work.n * (work.matrices > 1) + k + 1) * dtype.itemsize + 1) + 1
    for start in range(0, len(lost), step):
        systems = lost[start : start + step]
        matrices, sides = (numbers_in(operand.shape, work, systems) for operand in operands)
        matrices = matrices[:1] if work.matrices == 1 else matrices
        a = fetch(place, operands[0], matrices).astype(dtype)
        b = fetch(place, operands[1], sides).astype(dtype)
        fits = [np.linalg.lstsq(*pair) for pair in zip(a, as_columns_of(len(a), b), strict=True)]
        x = as_systems(np.array([fit[0] for fit in fits]), len(b), k)
        rank = np.broadcast_to([fit[2] for fit in fits], len(b))
        with np.errstate(over="ignore"):
            residuals = np.linalg.norm(b - a @ x, axis=1) ** 2
        for output, result in zip(outputs, (x, residuals, rank), strict=False):
            if result.size:
                part = result.astype(output.dtype).ravel()
                place.scatter(output, systems, place.upload(part, part.dtype))
