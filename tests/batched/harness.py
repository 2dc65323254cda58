"""LAPACK's test matrices and ratios, and the engine called with NumPy arrays."""

from types import SimpleNamespace

import numpy as np
import scipy.linalg

from gausskit.linalg import batched
from gausskit.linalg.engine import Verdicts

TYPES = [np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")]
OK, ILL_CONDITIONED, SINGULAR, NOT_FINITE = range(4)
THRESHOLD = 30


def random(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def eleven_types(rng, n, dtype):
    """The matrices of LAPACK's getrf tests in their order, and which of them are singular."""
    eps, tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
    wide = np.result_type(dtype, np.float64)

    def conditioned(kappa):
        left, right = (np.linalg.qr(random(rng, (n, n), wide))[0] for _ in range(2))
        return left * np.geomspace(1, 1 / kappa, n) @ right

    def without(columns):
        matrix = conditioned(2)
        matrix[:, columns] = 0
        return matrix

    upper = np.linalg.qr(conditioned(2))[1]
    small = 0.25 * tiny / eps
    matrices = [
        np.diag(rng.choice([-1, 1], n) * np.geomspace(1, 0.5, n)),
        upper,
        upper.T,
        conditioned(2),
        without(0),
        without(n - 1),
        without(slice(n // 2, None)),
        conditioned(np.sqrt(0.1 / eps)),
        conditioned(0.1 / eps),
        conditioned(2) * small,
        conditioned(2) / small,
    ]
    return np.array(matrices).astype(dtype), np.isin(np.arange(1, 12), [5, 6, 7])


def _verdicts(device, a):
    summary = device.to_device(np.zeros(1, np.uint32))
    status = device.to_device(np.full(len(a), 99, np.int8))
    return Verdicts(status, _poisoned(device, (len(a),), np.finfo(a.dtype).dtype), summary)


def _poisoned(device, shape, dtype):
    return device.to_device(np.full(shape, 12345, dtype))


def _collect(device, verdicts, **arrays):
    arrays.update(status=verdicts.status, rcond=verdicts.rcond, summary=verdicts.summary)
    result = SimpleNamespace(**{name: device.to_host(array) for name, array in arrays.items()})
    assert result.summary[0] == sum(1 << int(s) for s in np.unique(result.status) if s)
    return result


def upload(device, host):
    """A device array with the strides of a view of a packed array."""
    base = host if host.base is None or host.flags.c_contiguous else host.base
    array = device.to_device(base)
    array.offset += (host.ctypes.data - base.ctypes.data) // host.itemsize
    array.shape = host.shape
    array.strides = tuple(stride // host.itemsize for stride in host.strides)
    return array


def invert(device, a):
    with device.session():
        verdicts, out = _verdicts(device, a), _poisoned(device, a.shape, a.dtype)
        batched.invert(device, upload(device, a), out, verdicts)
        return _collect(device, verdicts, value=out)


def solve(device, a, b):
    with device.session():
        verdicts, out = _verdicts(device, a), _poisoned(device, b.shape, a.dtype)
        batched.solve(device, upload(device, a), upload(device, b), out, verdicts)
        return _collect(device, verdicts, value=out)


def factor(device, a, b=None, *, estimate=True):
    """The factors and the determinant, and with ``b`` the solution from those factors."""
    with device.session():
        verdicts = _verdicts(device, a)
        factors = batched.factor(device, upload(device, a), verdicts, estimate=estimate)
        sign = _poisoned(device, (len(a),), a.dtype)
        logarithm = _poisoned(device, (len(a),), verdicts.rcond.dtype)
        batched.slogdet(device, factors, sign, logarithm)
        arrays = {"lu": factors.lu, "order": factors.pivots, "sign": sign, "logarithm": logarithm}
        if b is not None:
            arrays["value"] = _poisoned(device, b.shape, a.dtype)
            batched.solve_factored(device, factors, upload(device, b), arrays["value"])
        return _collect(device, verdicts, **arrays)


def _precise(array):
    return array.astype(np.result_type(array.dtype, np.longdouble if _is_double(array) else float))


def _is_double(array):
    return array.dtype.char in "dD"


def _norm(matrices):
    return np.abs(matrices).sum(axis=-2).max(axis=-1)


def _roundoff(array):
    return float(np.finfo(array.dtype).eps) / 2


def inverse_ratio(a, inverse):
    """The smaller of the left and right residuals."""
    n, wide_a, wide_inverse = a.shape[-1], _precise(a), _precise(inverse)
    left, right = (_norm(p - np.eye(n)) for p in (wide_inverse @ wide_a, wide_a @ wide_inverse))
    return np.minimum(left, right) / (_norm(wide_a) * _norm(wide_inverse) * n * _roundoff(a))


def solve_ratio(a, b, x):
    residual = np.abs(b - _precise(a) @ _precise(x)).sum(axis=-2)
    worst = (residual / np.abs(_precise(x)).sum(axis=-2)).max(axis=-1)
    return worst / _norm(_precise(a)) / _roundoff(a)


def factor_ratio(a, lu, order):
    n, wide = a.shape[-1], _precise(lu)
    assert (np.sort(order) == np.arange(n)).all()
    product = (np.tril(wide, -1) + np.eye(n)) @ np.triu(wide)
    residual = _norm(product - np.take_along_axis(a, order[:, :, None], axis=1))
    return residual / np.maximum(_norm(_precise(a)), np.finfo(a.dtype).tiny) / (n * _roundoff(a))


def true_rcond(a):
    wide = a.astype(np.result_type(a.dtype, float))
    return 1 / np.linalg.cond(wide / np.abs(wide).max(axis=(1, 2), keepdims=True), 1).real


def _check_verdicts(result, a, singular):
    assert (result.status[singular] == SINGULAR).all()
    assert (result.rcond[singular] == 0).all()
    rcond, truth = result.rcond[~singular], true_rcond(a[~singular])
    assert (result.status[~singular] == (rcond < np.finfo(a.dtype).eps)).all()
    assert np.maximum(rcond / truth, truth / rcond).max() < THRESHOLD
    if hasattr(result, "value"):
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
    theirs = [scipy.linalg.lu_solve(scipy.linalg.lu_factor(m), r) for m, r in zip(a, b, strict=True)]
    error = (np.abs(x - theirs).max(axis=1) / np.abs(theirs).max(axis=1)).max(axis=1)
    assert (error * true_rcond(a) / _roundoff(a)).max() < THRESHOLD


def right_sides(rng, a, k):
    """Right-hand sides whose solutions are of order one."""
    return a @ random(rng, (*a.shape[:2], k), a.dtype)


def check_solve(device, a, b, singular):
    _check_solution(solve(device, a, b), a, b, singular)


def check_factor(device, a, b, singular):
    result = factor(device, a, b)
    assert factor_ratio(a, result.lu, result.order).max() < THRESHOLD
    assert np.abs(np.tril(result.lu, -1)).max() < (1.42 if a.dtype.kind == "c" else 1.001)
    _check_solution(result, a, b, singular)

    assert (result.sign[singular] == 0).all()
    assert (result.logarithm[singular] == -np.inf).all()
    sign, logarithm = np.linalg.slogdet(a[~singular].astype(np.result_type(a.dtype, float)))
    allowed = THRESHOLD * _roundoff(a) * (a.shape[-1] + 1 / true_rcond(a[~singular]))
    assert (np.abs(result.sign[~singular] - sign) < allowed).all()
    error = np.abs(result.logarithm[~singular] - logarithm)
    assert (error < allowed + THRESHOLD * _roundoff(a) * np.abs(logarithm)).all()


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
