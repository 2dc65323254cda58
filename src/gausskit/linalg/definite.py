"""The public functions for positive definite matrices and for triangles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.interop import uncompiled
from gausskit.device.selection import DeviceChoice, open_device, requested
from gausskit.linalg.factorisation import Operation, Precision
from gausskit.linalg.factors import CholeskyFactors
from gausskit.linalg.frontends.routing import dispatch, judged, traceable
from gausskit.linalg.keywords import Trans, assuming, substituting
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Result
from gausskit.linalg.run.call import Options
from gausskit.resume import Checkpointer


@traceable
def cholesky(
    a: Any,
    lower: bool | None = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    upper: bool | None = None,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """The lower triangle ``L`` with ``L @ L.conj().T == a``, for each matrix of a batch.

    As in NumPy, only the lower triangle of ``a`` is read. With ``upper=True``, or SciPy's
    ``lower=False``, the upper one is read and the adjoint of ``L`` is given. SciPy's default is
    that other one. The remaining options are those of `solve`; a factor cannot be refined,
    so ``precision="mixed"`` does not apply.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a matrix is not positive definite. The message names it and its failing minor.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a matrix is ill-conditioned even when it is scaled to a unit diagonal.

    Examples
    --------
    >>> cholesky([[4, 2], [2, 10]])
    array([[2., 0.],
           [1., 3.]])
    """
    options = Options(True, device, out, progress, checkpoint)
    return dispatch(_factoring(lower, upper, precision), (a,), options)[0][0]


@traceable
def cholesky_ex(
    a: Any,
    lower: bool | None = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    upper: bool | None = None,
    device: DeviceChoice = None,
    precision: Precision = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Result:
    """As `cholesky`, but with a verdict on each matrix in place of errors and warnings.

    A matrix with no factor gets NaN and leaves the others alone.

    Examples
    --------
    >>> cholesky_ex([[[4, 2], [2, 10]], [[1, 2], [2, 1]]]).status == Status.NOT_POSITIVE_DEFINITE
    array([False,  True])
    """
    options = Options(False, device, out, progress, checkpoint)
    return judged(_factoring(lower, upper, precision), (a,), options)


@uncompiled
def cho_factor(
    a: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    device: DeviceChoice = None,
    progress: Progress | None = None,
) -> CholeskyFactors:
    """Factor a positive definite matrix or a batch once, for any number of later solves.

    As in SciPy, the upper triangle is read unless ``lower`` is set. The other options, the
    errors and the warnings are those of `cholesky`.

    Examples
    --------
    >>> cho_factor([[4, 2], [2, 10]]).solve([8, 22])
    array([1., 2.])
    """
    operation = assuming("factor", None, "pos", lower)
    return CholeskyFactors(a, operation, Options(True, device, progress=progress))


@uncompiled
def cho_factor_ex(
    a: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    device: DeviceChoice = None,
    progress: Progress | None = None,
) -> CholeskyFactors:
    """As `cho_factor`, but with a ``status`` for each matrix in place of errors and warnings.

    Later solves give NaN for a matrix with no factor, and leave the others alone.

    Examples
    --------
    >>> cho_factor_ex([[[4, 0], [0, 4]], [[1, 2], [2, 1]]]).solve([4, 8])
    array([[ 1.,  2.],
           [nan, nan]])
    """
    operation = assuming("factor", None, "pos", lower)
    return CholeskyFactors(a, operation, Options(False, device, progress=progress))


@traceable
def cho_solve(
    c_and_lower: CholeskyFactors | tuple[Any, bool],
    b: Any,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    device: DeviceChoice = None,
) -> Any:
    """Solve ``a @ x = b`` from what `cho_factor` gave, or from a pair ``(factor, lower)``.

    Kept factors solve where they are. Of a pair's factor, only the triangle that ``lower`` names is
    read. Its shapes, options and errors are those of `solve_triangular`.

    Examples
    --------
    >>> cho_solve(([[2, 0], [1, 3]], True), [8, 22])
    array([1., 2.])
    """
    if isinstance(c_and_lower, CholeskyFactors):
        if device is not None:
            _require_on(device, c_and_lower.device)
        return c_and_lower.solve(b)
    is_pair = isinstance(c_and_lower, tuple | list) and len(c_and_lower) == 2
    factor, lower = c_and_lower if is_pair else (None, None)
    # For a batch, SciPy's cho_factor repeats the flag for each matrix.
    if isinstance(lower, np.ndarray) and lower.dtype == bool and lower.all() == lower.any():
        lower = lower.all()
    if lower.__hash__ is None or lower not in (False, True):
        raise TypeError("cho_solve takes what cho_factor gave, or a pair: (factor, lower)")
    operation = substituting("hermitian", bool(lower), "N", False)
    return dispatch(operation, (factor, b), Options(True, device))[0][0]


@traceable
def solve_triangular(
    a: Any,
    b: Any,
    trans: Trans = "N",
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    device: DeviceChoice = None,
    out: NDArray[Any] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpointer | None = None,
) -> Any:
    """Solve with one triangle of ``a``, which alone is read, as SciPy does.

    ``trans`` is ``"N"``, ``"T"`` or ``"C"`` (or 0, 1, 2) for the triangle, its transpose or its
    adjoint. With ``unit_diagonal`` the diagonal is not read either. Shapes and the other options
    are those of `solve`. No condition number is estimated: substitution is backward stable
    for every triangle.

    Raises
    ------
    numpy.linalg.LinAlgError
        If there is a zero on the diagonal.

    Examples
    --------
    >>> solve_triangular([[2, 0], [1, 3]], [2, 7], lower=True)
    array([1., 2.])
    """
    options = Options(True, device, out, progress, checkpoint)
    return dispatch(substituting("triangular", lower, trans, unit_diagonal), (a, b), options)[0][0]


def _require_on(choice: DeviceChoice, own: str) -> None:
    wanted = requested(choice)
    if wanted in ("auto", own, own.partition(":")[0]):
        return
    if wanted == "host" or open_device(wanted).info.id != own:
        raise ValueError(
            f"the factors are on {own}, but {wanted} was asked for. Pass device= to cho_factor."
        )


def _factoring(lower: bool | None, upper: bool | None, precision: Precision) -> Operation:
    if lower is not None and upper is not None and bool(lower) == bool(upper):
        raise ValueError(f"lower={lower} contradicts upper={upper}. Pass one of them.")
    if precision == "mixed":
        raise ValueError(
            "a factor cannot be refined, so precision='mixed' does not apply to it. "
            "Use solve with assume_a='pos', or convert the matrix to single precision."
        )
    return assuming("cholesky", precision, "pos", not upper if lower is None else lower)
