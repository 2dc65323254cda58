"""Check an answer against its input, on the host and in double precision.

Each figure is a relative residual in the 1-norm, the worst over the matrices and columns. Where
checking everything would take longer than the device took to answer, an even sample is checked.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.cli.matrices.operands import pieces

_MOST_ELEMENTS = 1 << 20
_MOST_OPERATIONS = 1 << 28
_FEWEST_COLUMNS = 8


class Residual(NamedTuple):
    value: float
    formula: str
    sampled: bool
    # Whether it is the error itself, which the condition number does not enlarge.
    is_error: bool = False


def of_solution(
    a: NDArray[Any], b: NDArray[Any], x: NDArray[Any], answered: NDArray[np.bool_]
) -> Residual:
    if b.ndim == 1:
        b, x = b[:, np.newaxis], x[..., np.newaxis]
    columns = _sample_columns(*x.shape[-2:])
    (a, b, x), sampled = _sample_matrices(answered, a, b, x)
    b, x = (_double(array[..., columns]) for array in (b, x))
    with np.errstate(all="ignore"):
        errors = np.abs(b - _product(a, x)).sum(axis=-2)
        ratios = errors / _norm(a)[..., np.newaxis] / np.abs(x).sum(axis=-2)
    worst = np.max(ratios, where=errors != 0, initial=0.0)
    return Residual(float(worst), "|b - A x| / (|A| |x|)", sampled or columns != slice(0, None, 1))


def of_inverse(a: NDArray[Any], x: NDArray[Any], answered: NDArray[np.bool_]) -> Residual:
    """A stable method promises a small residual on one side only, so the smaller one counts."""
    n = a.shape[-1]
    columns = _sample_columns(n, n)
    (a, x), sampled = _sample_matrices(answered, a, x)
    identity = np.arange(n)[:, np.newaxis] == np.arange(n)[columns]
    with np.errstate(all="ignore"):
        left, right = (
            _norm(identity - _product(first, _double(second[..., columns])))
            for first, second in ((x, a), (a, x))
        )
        worst = np.max(np.minimum(left, right) / _norm(a) / _norm(x), initial=0.0)
    return Residual(float(worst), "|I - A X| / (|A| |X|)", sampled or columns != slice(0, None, 1))


def of_factor(
    a: NDArray[Any], x: NDArray[Any], answered: NDArray[np.bool_], *, upper: bool
) -> Residual:
    """The transpose of an upper factor is the lower factor of the transpose."""
    if upper:
        a, x = a.swapaxes(-1, -2), x.swapaxes(-1, -2)
    columns = _sample_columns(*a.shape[-2:])
    (a, x), sampled = _sample_matrices(answered, a, x)
    with np.errstate(all="ignore"):
        adjoint = _double(x.swapaxes(-1, -2)[..., columns]).conj()
        worst = np.max(_norm(a[..., columns] - _product(x, adjoint)) / _norm(a), initial=0.0)
    formula = "|A - U' U| / |A|" if upper else "|A - L L'| / |A|"
    return Residual(float(worst), formula, sampled or columns != slice(0, None, 1))


def of_round_trip(a: NDArray[Any], x: NDArray[Any], answered: NDArray[np.bool_]) -> Residual:
    """An even number of inversions should give the matrix back."""
    (a, x), sampled = _sample_matrices(answered, a, x)
    with np.errstate(all="ignore"):
        worst = np.max(_norm(x - a) / _norm(a), initial=0.0)
    return Residual(float(worst), "|X - A| / |A|", sampled, is_error=True)


def of_fit(
    a: NDArray[Any], b: NDArray[Any], x: NDArray[Any], squares: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """The residuals' norms, and each system's largest tangent of the angle from b to its fit."""
    if b.ndim == 1:
        b, x = b[:, np.newaxis], x[..., np.newaxis]
    limits, norms = np.finfo(b.dtype), np.sqrt(squares)
    with np.errstate(all="ignore"):
        parts = (b.real, b.imag) if b.dtype.kind == "c" else (b,)
        lengths = np.sqrt(sum(np.einsum("...ik,...ik->...k", p, p, dtype=float) for p in parts))
        is_short = (lengths < np.sqrt(limits.tiny) / limits.eps) & b.any(axis=-2)
        # Here the squares leave the range, although the norms do not.
        if is_short.any() or (lengths > np.sqrt(limits.max)).any():
            norms, lengths = (np.hypot.reduce(np.abs(v), axis=-2) for v in (b - a @ x, b))
        sines = np.minimum(norms / lengths, 1)
        tangents = sines / np.sqrt(1 - sines**2)
    return norms, np.asarray(np.max(tangents, axis=-1, where=norms > 0, initial=0.0))


def _sample_columns(n: int, k: int) -> slice:
    return slice(0, None, -(-k // max(_MOST_OPERATIONS // max(n * n, 1), _FEWEST_COLUMNS)) or 1)


def _sample_matrices(
    answered: NDArray[np.bool_], *stacks: NDArray[Any]
) -> tuple[list[NDArray[Any]], bool]:
    if not answered.ndim:
        return list(stacks), False
    places = np.flatnonzero(answered)
    size = max(stack.shape[-2] * stack.shape[-1] for stack in stacks)
    step = -(-len(places) // max(_MOST_ELEMENTS // max(size, 1), 1)) or 1
    chosen = np.unravel_index(places[::step], answered.shape)
    whole = (np.broadcast_to(stack, answered.shape + stack.shape[-2:]) for stack in stacks)
    return [stack[chosen] for stack in whole], step > 1


def _double(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array, np.promote_types(array.dtype, np.float64))


def _product(a: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    if a.ndim > 2 or not a.size:
        return np.asarray(_double(a) @ x)
    return np.concatenate([_double(a[rows]) @ x for rows in pieces(a)])


def _norm(a: NDArray[Any]) -> NDArray[np.float64]:
    parts = [a] if a.ndim > 2 or not a.size else (a[rows] for rows in pieces(a))
    sums = sum(np.abs(part).sum(axis=-2, dtype=np.float64) for part in parts)
    return np.asarray(np.max(sums, axis=-1, initial=0.0))
