"""The public functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from gausskit.device.interop import uncompiled
from gausskit.device.selection import DeviceChoice
from gausskit.labels import split_labels
from gausskit.linalg.factorisation import Operation, Precision
from gausskit.linalg.factors import LUFactors
from gausskit.linalg.frontends import in_order_of, is_lazy, needs_frontend
from gausskit.linalg.lu import LU
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Result, SlogdetResult
from gausskit.linalg.run import call
from gausskit.linalg.run.call import Options
from gausskit.resume import Checkpointer


@uncompiled
def solve(
    a: Any,
    b: Any,
    *,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """Solve ``a @ x = b`` by LU with partial pivoting.

    The rare matrix for which that is unstable is solved again by QR, on the host.

    Parameters
    ----------
    a : (..., n, n)
        A NumPy, CuPy, PyTorch, JAX, PyOpenCL or Dask array. Leading axes are a batch.
    b : (n,) or (..., n, k)
        Broadcast against ``a`` as in NumPy 2. A matrix that meets many right-hand sides is
        factored once. Rows that pandas labels are matched to those of ``a``.
    device
        ``"auto"``, ``"host"``, ``"cuda"``, ``"opencl"``, or an id from :func:`devices`. The default
        is ``GAUSSKIT_DEVICE``, or else ``"auto"``: where the input lives, and for NumPy input
        whichever is fastest for its size.
    precision
        ``"mixed"`` factors double-precision input in single precision and refines the answer to
        double. ``"tensor"`` lets large float32 matrices use tensor cores, on CUDA.
    out
        A C-contiguous NumPy array for the result, such as a memory-mapped file.
    progress
        Called with the fraction that is done.
    checkpoint
        A :class:`Checkpoint`, with which an interrupted batch of NumPy input resumes.

    Returns
    -------
    x
        The kind of array that went in, on the same device. Inputs are never changed.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is exactly zero.
    ValueError
        For NaN, infinity or a wrong shape.
    DeviceError
        If the device is missing, fails, or has too little memory.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If the reciprocal condition number is under the type's epsilon.

    Examples
    --------
    >>> solve([[0, 5], [-2, 0]], [10, 6])
    array([-3.,  2.])
    """
    options = Options(True, device, out, progress, checkpoint)
    return _run(Operation("solve", LU, precision), (a, b), options)[0][0]


@uncompiled
def solve_ex(
    a: Any,
    b: Any,
    *,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Result:
    """As :func:`solve`, but with a verdict on each system in place of errors and warnings.

    A system with no answer gets NaN and leaves the others alone. An ``UNSTABLE`` one is not solved
    again. ``status`` and ``rcond`` have the shape of the broadcast batch.

    Examples
    --------
    >>> result = solve_ex([[[2, 0], [0, 2]], [[1, 1], [1, 1]]], [2, 4])
    >>> result.value
    array([[ 1.,  2.],
           [nan, nan]])
    >>> result.status == Status.SINGULAR
    array([False,  True])
    """
    options = Options(False, device, out, progress, checkpoint)
    return _result(Operation("solve", LU, precision), (a, b), options)


@uncompiled
def inv(
    a: Any,
    *,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """Invert a matrix, or each matrix of a batch of shape (..., n, n).

    The options, errors and warnings are those of :func:`solve`. Refining an inverse costs more than
    inverting in double precision, so ``"mixed"`` acts only on a device that has no float64.

    Examples
    --------
    >>> inv([[2, 0], [0, 4]])
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    options = Options(True, device, out, progress, checkpoint)
    return _run(Operation("inv", LU, precision), (a,), options)[0][0]


@uncompiled
def inv_ex(
    a: Any,
    *,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Result:
    """As :func:`inv`, but with a verdict on each matrix in place of errors and warnings.

    A matrix with no inverse gets NaN and leaves the others alone.

    Examples
    --------
    >>> inv_ex([[[2, 0], [0, 4]], [[1, 1], [1, 1]]]).rcond
    array([0.5, 0. ])
    """
    options = Options(False, device, out, progress, checkpoint)
    return _result(Operation("inv", LU, precision), (a,), options)


@uncompiled
def lu_factor(
    a: Any, *, device: DeviceChoice = None, progress: Progress | None = None
) -> LUFactors:
    """Factor a matrix or a batch once, for any number of later solves.

    The options, errors and warnings are those of :func:`solve`: a singular matrix is refused here,
    and an ill-conditioned or unstable one is warned of here and not again.

    Examples
    --------
    >>> lu = lu_factor([[0, 5], [-2, 0]])
    >>> lu.solve([10, 6])
    array([-3.,  2.])
    """
    return LUFactors(a, LU, Options(True, device, progress=progress))


@uncompiled
def slogdet(
    a: Any,
    *,
    device: DeviceChoice = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> SlogdetResult:
    """The sign of each determinant, and the natural logarithm of its magnitude.

    A singular matrix gives 0 and -inf, and a complex one a sign on the unit circle. NaN or infinity
    raises ``ValueError``. The options are those of :func:`solve`.

    Examples
    --------
    >>> sign, logabsdet = slogdet([[0, 1], [1, 0]])
    >>> float(sign), float(logabsdet)
    (-1.0, 0.0)
    """
    options = Options(True, device, progress=progress, checkpoint=checkpoint)
    return SlogdetResult(*_run(Operation("slogdet", LU), (a,), options)[0])


@uncompiled
def det(
    a: Any,
    *,
    device: DeviceChoice = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """The determinant of a matrix, or of each matrix of a batch.

    One that overflows or underflows gives a ``RuntimeWarning``; :func:`slogdet` has the range for
    it. NaN or infinity raises ``ValueError``. The options are those of :func:`solve`.

    Examples
    --------
    >>> float(det([[0, 1], [1, 0]]))
    -1.0
    """
    options = Options(True, device, progress=progress, checkpoint=checkpoint)
    return _run(Operation("det", LU), (a,), options)[0][0]


def stable_result(name: Any, *values: Any, precision: Precision = None, **options: Any) -> Result:
    """``solve_ex`` or ``inv_ex``, with nothing left UNSTABLE. For the commands, and not public."""
    stable = Options(False, stabilises=True, **options)
    return _result(Operation(name, LU, precision), values, stable)


def stable_determinants(a: Any, **options: Any) -> Result:
    """The signs, logarithms and determinants as the value, with the verdicts. For the commands."""
    kept = LUFactors(a, LU, Options(False, stabilises=True, **options))
    return Result((*kept.slogdet(), kept.det()), kept._status, kept.rcond, kept.device)


def _result(operation: Operation, values: Sequence[Any], options: Options) -> Result:
    (value, status, rcond), device = _run(operation, values, options)
    return Result(value, status, rcond, device)


def _run(operation: Operation, values: Sequence[Any], options: Options) -> tuple[list[Any], str]:
    if needs_frontend(*map(type, values)):
        values = values[0], *(in_order_of(split_labels(values[0])[1], b) for b in values[1:])
        if any(map(is_lazy, values)):
            from gausskit.linalg.frontends import dask

            return dask.run(operation, values, options)
    outputs, plan, _ = call.run(operation, values, options)
    return outputs, plan.place.name
