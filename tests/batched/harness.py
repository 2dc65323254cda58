"""Small matrices on a device, judged by LAPACK's ratios."""

import numpy as np
import scipy.linalg
from engines import call, factor
from lapack import (
    SINGULAR,
    THRESHOLD,
    eleven_types,
    factor_ratio,
    inverse_ratio,
    random,
    right_sides,
    roundoff,
    solve_ratio,
    true_rcond,
)

from gausskit import Status


def invert(device, a):
    return call(device, "inv", a)


def solve(device, a, b):
    return call(device, "solve", a, b)


def _check_verdicts(result, a, singular):
    assert (result.status[singular] == SINGULAR).all()
    assert (result.rcond[singular] == 0).all()
    rcond, truth = result.rcond[~singular], true_rcond(a[~singular])
    assert (result.status[~singular] == (rcond < np.finfo(a.dtype).eps)).all()
    assert np.maximum(rcond / truth, truth / rcond).max() < THRESHOLD
    assert np.isnan(result.value[singular].view(result.rcond.dtype)).all()


def check_invert(device, a, singular):
    result = invert(device, a)
    _check_verdicts(result, a, singular)
    assert inverse_ratio(a[~singular], result.value[~singular]).max() < THRESHOLD


def _check_solution(result, a, b, singular):
    _check_verdicts(result, a, singular)
    a, b, x = a[~singular], b[~singular], result.value[~singular]
    assert solve_ratio(a, b, x).max() < THRESHOLD
    # Both are within the forward error ratio of the truth.
    theirs = [
        scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), r) for m, r in zip(a, b, strict=True)
    ]
    error = (np.abs(x - theirs).max(axis=1) / np.abs(theirs).max(axis=1)).max(axis=1)
    assert (error * true_rcond(a) / roundoff(a)).max() < THRESHOLD


def check_solve(device, a, b, singular):
    _check_solution(solve(device, a, b), a, b, singular)


def check_tiled_solve(device, n):
    rng = np.random.default_rng(n)
    a, singular = eleven_types(rng, n, np.dtype(np.float32))
    a[0, -1, 0] = np.inf
    a[1] = np.eye(n) - np.tri(n, k=-1)
    a[1, :, -1] = 1
    b = right_sides(rng, a, 1)
    with device.tuning.trying("batched", {"tiled_from": n, "tiled_to": n}):
        assert solve(device, a, b).status[:2].tolist() == [Status.NOT_FINITE, Status.UNSTABLE]
        check_solve(device, a[2:], b[2:], singular[2:])


def check_factor(device, a, b, singular):
    result = factor(device, a, b)
    assert factor_ratio(a, result.lu, result.swaps).max() < THRESHOLD
    assert np.abs(np.tril(result.lu, -1)).max() < (1.42 if a.dtype.kind == "c" else 1.001)
    _check_solution(result, a, b, singular)

    assert (result.sign[singular] == 0).all()
    assert (result.logarithm[singular] == -np.inf).all()
    sign, logarithm = np.linalg.slogdet(a[~singular].astype(np.result_type(a.dtype, float)))
    allowed = THRESHOLD * roundoff(a) * (a.shape[-1] + 1 / true_rcond(a[~singular]))
    assert (np.abs(result.sign[~singular] - sign) < allowed).all()
    error = np.abs(result.logarithm[~singular] - logarithm)
    assert (error < allowed + THRESHOLD * roundoff(a) * np.abs(logarithm)).all()


def check_everything(device, dtype, n, k, *, extra=0):
    """All operations on the eleven types and ``extra`` random matrices."""
    rng = np.random.default_rng([n, k])
    a, singular = eleven_types(rng, n, dtype)
    a = np.concatenate([a, random(rng, (extra, n, n), dtype)])
    singular = np.concatenate([singular, np.zeros(extra, bool)])
    b = right_sides(rng, a, k)
    check_invert(device, a, singular)
    check_solve(device, a, b, singular)
    check_factor(device, a, b, singular)
