"""Public calls judged by LAPACK's ratios (xPOT01, xPOT02, xPOT03 and xTRT02).

Each matrix is scaled to a unit diagonal first. That is stricter than LAPACK's own tests, in which
a large variable hides the errors in a small one.
"""

import contextlib

import numpy as np
import scipy.linalg
from cholesky.matrices import adjoint, definite, half, nine_types, triangle, turned
from engines import poisoned, put
from lapack import THRESHOLD, random, roundoff, solve_ratio, true_rcond

import gausskit as gk


def fetch(array):
    return array.get() if hasattr(array, "get") else array


def run(device, function, /, *arrays, **options):
    """On the device's own arrays, so that their strides reach the kernels."""
    if isinstance(device, str):
        return function(*arrays, **options)
    arrays = [put(device, array) for array in arrays]
    with poisoned(device):
        return function(*arrays, **options)


def tuned(device, **sizes):
    if isinstance(device, str):
        return contextlib.nullcontext()
    return device.tuning.trying("cholesky", sizes)


def compiles_for_each_order(device):
    return not isinstance(device, str) and not device.limits.cpu_kernels


def _wide(array):
    return array.astype(np.result_type(array, np.float64))


def _norm(matrices):
    return np.abs(matrices).sum(axis=-2).max(axis=-1)


def _scaled(a):
    """Exactly, by the powers of two that bring the diagonal nearest to one."""
    diagonal = np.diagonal(a, axis1=-2, axis2=-1).real
    roots = np.exp2(np.round(np.log2(diagonal) / 2))[..., None]
    return a / roots / adjoint(roots), roots


def unit_rcond(a):
    roots = np.sqrt(np.diagonal(_wide(a), axis1=-2, axis2=-1).real)[..., None]
    return true_rcond(a / roots / adjoint(roots))


def assert_factor(a, factor, lower):
    np.testing.assert_array_equal(factor, triangle(factor, lower))
    diagonal = np.diagonal(factor, axis1=-2, axis2=-1)
    assert (diagonal.real > 0).all()
    assert (diagonal.imag == 0).all()
    unit, roots = _scaled(a)
    low = _wide(factor if lower else adjoint(factor)) / roots
    ratio = _norm(low @ adjoint(low) - unit) / (a.shape[-1] * _norm(unit) * roundoff(a))
    assert ratio.max() < THRESHOLD


def assert_solution(a, b, x):
    unit, roots = _scaled(a)
    assert solve_ratio(unit, b / roots, x * roots).max() < THRESHOLD


def assert_inverse(a, inverse):
    n, (unit, roots) = a.shape[-1], _scaled(a)
    scaled = _wide(inverse) * roots * adjoint(roots)
    ratio = _norm(unit @ scaled - np.eye(n)) / (n * _norm(unit) * _norm(scaled) * roundoff(a))
    assert ratio.max() < THRESHOLD


def sides_for(a, sides):
    """Right-hand sides whose solutions are of order one in each variable's own unit."""
    diagonal = np.diagonal(a, axis1=-2, axis2=-1).real
    roots = np.sqrt(np.where(diagonal > 0, diagonal, 1))[..., None]
    return a @ (random(np.random.default_rng(sides), (*a.shape[:-1], sides), a.dtype) / roots)


def check(device, a, lower, sides=1, failing=None, jobs=("factor", "solve", "inv", "kept")):
    """``a`` is a batch, of which only one triangle is handed over."""
    good = np.ones(len(a), bool) if failing is None else ~failing
    given, b, truth = half(a, lower), sides_for(a, sides), unit_rcond(a[good])
    options = {"lower": lower, "device": device}

    def judged(result, value):
        value, status, rcond = map(fetch, (value, result.status, result.rcond))
        assert value.dtype == a.dtype
        assert (status[~good] == gk.Status.NOT_POSITIVE_DEFINITE).all()
        assert (rcond[~good] == 0).all()
        assert np.isnan(value[~good]).all()
        np.testing.assert_array_equal(status[good], rcond[good] < np.finfo(a.dtype).eps)
        assert np.maximum(rcond[good] / truth, truth / rcond[good]).max() < THRESHOLD
        return value[good]

    if "factor" in jobs:
        result = run(device, gk.cholesky_ex, given, **options)
        assert_factor(a[good], judged(result, result.value), lower)
    if "solve" in jobs:
        result = run(device, gk.solve_ex, given, b, assume_a="pos", **options)
        assert_solution(a[good], b[good], judged(result, result.value))
    if "inv" in jobs:
        result = run(device, gk.inv_ex, given, assume_a="pos", **options)
        assert_inverse(a[good], judged(result, result.value))
    if "kept" in jobs:
        kept = run(device, gk.cho_factor_ex, given, **options)
        assert_solution(a[good], b[good], judged(kept, run(device, kept.solve, b)))


def check_nine_types(device, dtype, n, lower, sides=1, **options):
    a, failing = nine_types(np.random.default_rng(n), n, dtype)
    check(device, a, lower, sides, failing, **options)


def check_triangle(device, dtype, n, sides, lower, trans, unit, count=2):
    rng = np.random.default_rng([n, sides])
    # A complex diagonal, so that a missing conjugate shows there too.
    t = triangle(definite((count, n, n), dtype) / 6, lower)
    t[:, range(n), range(n)] = 1 if unit else 2 + random(rng, (count, n), dtype) / 4
    b, options = random(rng, (count, n, sides), dtype), {"trans": trans, "unit_diagonal": unit}
    given = half(t, lower, unit=unit)
    x = fetch(run(device, gk.solve_triangular, given, b, lower=lower, device=device, **options))
    assert x.dtype == dtype
    assert solve_ratio(turned(t, trans), b, x).max() < THRESHOLD
    theirs = scipy.linalg.solve_triangular(t[0], b[0], lower=lower, **options)
    assert np.abs(x[0] - theirs).max() < THRESHOLD * np.finfo(dtype).eps * np.abs(theirs).max()
