"""The public functions for square matrices of any kind."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from gausskit.device.interop import uncompiled
from gausskit.device.selection import DeviceChoice
from gausskit.linalg.factorisation import Operation, Precision
from gausskit.linalg.factors import LUFactors
from gausskit.linalg.frontends.routing import dispatch, judged, traceable
from gausskit.linalg.keywords import assuming
from gausskit.linalg.lu import LU
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Result, SlogdetResult
from gausskit.linalg.run.call import Options
from gausskit.resume import Checkpointer


@traceable
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
    *,
    equilibrate: bool = False,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """Solve ``a @ x = b`` by LU with partial pivoting, or by Cholesky's factorisation.

    The rare matrix for which LU is unstable is solved again by QR, on the host.

    Parameters
    ----------
    a : (..., n, n)
        A NumPy, CuPy, PyTorch, JAX, PyOpenCL or Dask array. Leading axes are a batch.
    b : (n,) or (..., n, k)
        Broadcast against ``a`` as in NumPy 2. A matrix that meets many right-hand sides is
        factored once. Rows that pandas labels are matched to those of ``a``.
    lower
        Which triangle is read, if ``assume_a`` says that one is enough.
    overwrite_a, overwrite_b, check_finite
        SciPy's, with no effect: inputs are never changed, and always checked.
    assume_a
        ``"pos"`` for a positive definite matrix, which halves the work. With SciPy's other values,
        such as ``"sym"`` or ``"tridiagonal"``, only the part that they name is read, and LU solves.
    transposed
        Solve ``a.T @ x = b``.
    equilibrate
        Scale rows and columns by powers of two first, so that their units do not matter. ``rcond``
        is then the scaled matrix's.
    device
        ``"auto"``, ``"host"``, ``"cuda"``, ``"opencl"``, or an id from `devices`. The default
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
        A `Checkpoint`, with which an interrupted batch of NumPy input resumes.

    Returns
    -------
    x
        The kind of array that went in, on the same device. Inputs are never changed.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is exactly zero, or a matrix is not positive definite as was assumed.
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
    operation = assuming("solve", precision, assume_a, lower, transposed, equilibrate)
    return dispatch(operation, (a, b), options)[0][0]


@traceable
def solve_ex(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
    *,
    equilibrate: bool = False,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Result:
    """As `solve`, but with a verdict on each system in place of errors and warnings.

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
    operation = assuming("solve", precision, assume_a, lower, transposed, equilibrate)
    return judged(operation, (a, b), options)


@traceable
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
    equilibrate: bool = False,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """Invert a matrix, or each matrix of a batch of shape (..., n, n).

    The options, errors and warnings are those of `solve`. Refining an inverse costs more than
    inverting in double precision, so ``"mixed"`` acts only on a device that has no float64.

    Examples
    --------
    >>> inv([[2, 0], [0, 4]])
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    options = Options(True, device, out, progress, checkpoint)
    operation = assuming("inv", precision, assume_a, lower, False, equilibrate)
    return dispatch(operation, (a,), options)[0][0]


@traceable
def inv_ex(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
    equilibrate: bool = False,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Result:
    """As `inv`, but with a verdict on each matrix in place of errors and warnings.

    A matrix with no inverse gets NaN and leaves the others alone.

    Examples
    --------
    >>> inv_ex([[[2, 0], [0, 4]], [[1, 1], [1, 1]]]).rcond
    array([0.5, 0. ])
    """
    options = Options(False, device, out, progress, checkpoint)
    operation = assuming("inv", precision, assume_a, lower, False, equilibrate)
    return judged(operation, (a,), options)


@uncompiled
def lu_factor(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    equilibrate: bool = False,
    device: DeviceChoice = None,
    progress: Progress | None = None,
) -> LUFactors:
    """Factor a matrix or a batch once, for any number of later solves.

    The options, errors and warnings are those of `solve`: a singular matrix is refused here,
    and an ill-conditioned or unstable one is warned of here and not again.

    Examples
    --------
    >>> lu = lu_factor([[0, 5], [-2, 0]])
    >>> lu.solve([10, 6])
    array([-3.,  2.])
    """
    operation = assuming("factor", equilibrate=equilibrate)
    return LUFactors(a, operation, Options(True, device, progress=progress))


@uncompiled
def lu_factor_ex(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    equilibrate: bool = False,
    device: DeviceChoice = None,
    progress: Progress | None = None,
) -> LUFactors:
    """As `lu_factor`, but with a ``status`` for each matrix in place of errors and warnings.

    Later solves give NaN for a matrix with no factors, and leave the others alone.

    Examples
    --------
    >>> lu_factor_ex([[[2, 0], [0, 2]], [[1, 1], [1, 1]]]).solve([2, 4])
    array([[ 1.,  2.],
           [nan, nan]])
    """
    operation = assuming("factor", equilibrate=equilibrate)
    return LUFactors(a, operation, Options(False, device, progress=progress))


@traceable
def slogdet(
    a: Any,
    *,
    device: DeviceChoice = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> SlogdetResult:
    """The sign of each determinant, and the natural logarithm of its magnitude.

    A singular matrix gives 0 and -inf, and a complex one a sign on the unit circle. NaN or infinity
    raises ``ValueError``. The options are those of `solve`.

    Examples
    --------
    >>> sign, logabsdet = slogdet([[0, 1], [1, 0]])
    >>> float(sign), float(logabsdet)
    (-1.0, 0.0)
    """
    options = Options(True, device, progress=progress, checkpoint=checkpoint)
    return SlogdetResult(*dispatch(Operation("slogdet", LU), (a,), options)[0])


@traceable
def det(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    device: DeviceChoice = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """The determinant of a matrix, or of each matrix of a batch.

    One that overflows or underflows gives a ``RuntimeWarning``; `slogdet` has the range for
    it. NaN or infinity raises ``ValueError``. The options are those of `solve`.

    Examples
    --------
    >>> float(det([[0, 1], [1, 0]]))
    -1.0
    """
    options = Options(True, device, progress=progress, checkpoint=checkpoint)
    return dispatch(Operation("det", LU), (a,), options)[0][0]


def stable_result(operation: Operation, *values: Any, **options: Any) -> Result:
    """An ``_ex`` call, with nothing left UNSTABLE. For the commands, and not public."""
    operation = operation._replace(precision=options.pop("precision", operation.precision))
    return judged(operation, values, Options(False, stabilises=True, **options))


def stable_determinants(a: Any, operation: Operation, **options: Any) -> Result:
    """The signs, logarithms and determinants as the value, with the verdicts. For the commands."""
    kept = LUFactors(a, operation, Options(False, stabilises=True, **options))
    return Result((*kept.slogdet(), kept.det()), kept.status, kept.rcond, kept.device)
