"""The public functions."""

from __future__ import annotations

from typing import Any, Literal

from numpy.typing import NDArray

from gausskit.device.selection import DeviceChoice
from gausskit.linalg.factors import LUFactors
from gausskit.linalg.on_device import Progress
from gausskit.linalg.results import Result, SlogdetResult
from gausskit.linalg.run.call import Call, run
from gausskit.linalg.run.tasks import Determinant, Inverse, LogDeterminant, Solution
from gausskit.resume import Checkpointer

Precision = Literal["mixed", "tensor"] | None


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

    Parameters
    ----------
    a : (..., n, n)
        A NumPy, CuPy, PyTorch, JAX, PyOpenCL or Dask array. Leading axes are a batch.
    b : (n,) or (..., n, k)
        Broadcast against ``a`` as in NumPy 2. A matrix that meets many right-hand sides is
        factored once.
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
    return run(Solution, (a, b), Call(True, device, precision, out, progress, checkpoint))[0][0]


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

    A system with no answer gets NaN and leaves the others alone. ``status`` and ``rcond`` have the
    shape of the broadcast batch.

    Examples
    --------
    >>> result = solve_ex([[[2, 0], [0, 2]], [[1, 1], [1, 1]]], [2, 4])
    >>> result.value
    array([[ 1.,  2.],
           [nan, nan]])
    >>> result.status == Status.SINGULAR
    array([False,  True])
    """
    call = Call(False, device, precision, out, progress, checkpoint)
    (value, status, rcond), where = run(Solution, (a, b), call)
    return Result(value, status, rcond, where)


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
    return run(Inverse, (a,), Call(True, device, precision, out, progress, checkpoint))[0][0]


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
    call = Call(False, device, precision, out, progress, checkpoint)
    (value, status, rcond), where = run(Inverse, (a,), call)
    return Result(value, status, rcond, where)


def lu_factor(
    a: Any, *, device: DeviceChoice = None, progress: Progress | None = None
) -> LUFactors:
    """Factor a matrix or a batch once, for any number of later solves.

    The options, errors and warnings are those of :func:`solve`: a singular matrix is refused here,
    and an ill-conditioned one is warned of here and not again.

    Examples
    --------
    >>> lu = lu_factor([[0, 5], [-2, 0]])
    >>> lu.solve([10, 6])
    array([-3.,  2.])
    """
    return LUFactors(a, device, progress)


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
    call = Call(True, device, progress=progress, checkpoint=checkpoint)
    return SlogdetResult(*run(LogDeterminant, (a,), call)[0])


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
    call = Call(True, device, progress=progress, checkpoint=checkpoint)
    return run(Determinant, (a,), call)[0][0]
