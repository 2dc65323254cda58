"""The public functions for least squares."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from gausskit.device.selection import DeviceChoice
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends.routing import dispatch, judged, traceable
from gausskit.linalg.qr import LeastSquares
from gausskit.linalg.report import Progress
from gausskit.linalg.results import LstsqResult, Result
from gausskit.linalg.run.call import Options
from gausskit.resume import Checkpointer

FITTING = Operation("lstsq", LeastSquares)


@traceable
def lstsq(
    a: Any,
    b: Any,
    *,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    device: DeviceChoice = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> LstsqResult:
    """The ``x`` that makes ``a @ x - b`` least, and of several such the shortest, by QR.

    ``a`` is (..., m, n), tall or wide, and ``b`` is (m,) or (..., m, k). Batches broadcast, and
    the options are those of `solve`.

    Returns
    -------
    solution
        Of shape (..., n) or (..., n, k).
    residuals
        The sum of squares of each column of ``a @ x - b``, of shape (..., 1) or (..., k).
    rank
        Of each matrix, as int32, in the shape of the batch.

    Raises
    ------
    ValueError
        If there is NaN or infinity in the input, or the shapes do not match.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a matrix has lost rank. It gets the solution and rank of ``numpy.linalg.lstsq``,
        whose cut-off is finer than the warning's and is double precision's for every type. So
        columns that depend on each other only to within rounding may still count as full rank.

    Examples
    --------
    >>> lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).solution.round(12)
    array([1., 2.])
    """
    options = Options(True, device, out, progress, checkpoint)
    return LstsqResult(*dispatch(FITTING, (a, b), options)[0])


@traceable
def lstsq_ex(
    a: Any,
    b: Any,
    *,
    device: DeviceChoice = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Result:
    """As `lstsq`, with a verdict on each problem in place of errors and warnings.

    A matrix that has lost rank is ``SINGULAR``, and its solution is NaN. ``rcond`` is that of the
    triangle R, when the columns of ``a``, or the rows of a wide one, have unit length.
    """
    return judged(FITTING, (a, b), Options(False, device, out, progress, checkpoint))
