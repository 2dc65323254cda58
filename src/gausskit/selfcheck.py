"""Every kind of kernel against known answers, for the owner of a device that nobody has tried.

A check makes public calls, and yields each result beside the right one. To cover a new function,
write one such generator and add its lines to ``_TABLE``.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit import heat
from gausskit.device.contract import Device
from gausskit.device.interop.native import native
from gausskit.heat.problem.fields import on_host, view
from gausskit.linalg import api, definite, fitting
from gausskit.linalg.results import Status

# In units of the type's epsilon, relative to the answer's largest entry. Every problem is well
# conditioned, so a sound device stays far under this and a wrong kernel far over it.
LIMIT = 1000

Pairs = Iterator[tuple[Any, Any]]
_REAL = ("float32", "float64")
_ALL = (*_REAL, "complex64", "complex128")


class Check(NamedTuple):
    name: str
    pairs: Callable[[Device, np.dtype[Any]], Pairs]
    dtype: np.dtype[Any]


def checks_for(device: Device) -> list[Check]:
    return [check for check in CHECKS if device.info.float64 or check.dtype.char not in "dD"]


def judge(check: Check, device: Device) -> tuple[float, str | None]:
    """The worst error in the units of LIMIT, or NaN, and what went wrong if anything did."""
    pairs = check.pairs(device, check.dtype)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            errors = [np.abs(got - right).max() / np.abs(right).max() for got, right in pairs]
    except Exception as error:  # Whatever a driver brings about belongs in the report.
        return np.nan, f"{type(error).__name__}: {error}"
    worst = float(np.max(errors) / np.finfo(check.dtype).eps)
    return worst, None if worst <= LIMIT else "a wrong answer"


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    real, imaginary = np.random.default_rng(prod(shape)).uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype)


def _matrices(count: int, n: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Well conditioned, with their rows shuffled so that elimination must pivot."""
    heavy = _noise((count, n, n), dtype) / np.sqrt(n) + 4 * np.eye(n)
    return np.asarray(heavy[:, np.random.default_rng(n).permutation(n)], dtype)


def _wide(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.result_type(array, np.float64))


def _lu(count: int, n: int, device: Device, dtype: np.dtype[Any]) -> Pairs:
    a, b = _matrices(count, n, dtype), _noise((count, n, 20), dtype)
    inverse = np.linalg.inv(_wide(a))
    yield api.inv(a, device=device), inverse
    yield api.solve(a, b[..., :1], device=device), inverse @ b[..., :1]
    factors = api.lu_factor(a, device=device)
    yield factors.solve(b), inverse @ b
    yield from zip(factors.slogdet(), np.linalg.slogdet(_wide(a)), strict=True)


def _cholesky(count: int, n: int, device: Device, dtype: np.dtype[Any]) -> Pairs:
    noise, b = _noise((count, n, n), dtype) / n**0.5, _noise((count, n, 1), dtype)
    whole = _wide(noise + noise.conj().swapaxes(1, 2)) + 8 * np.eye(n, dtype=dtype)
    # The upper triangle is not to be read.
    a, inverse = np.tril(whole).astype(dtype), np.linalg.inv(whole)
    yield api.solve(a, b, lower=True, assume_a="pos", device=device), inverse @ b
    yield api.inv(a, lower=True, assume_a="pos", device=device), inverse
    yield definite.solve_triangular(a, b, lower=True, device=device), np.linalg.solve(_wide(a), b)
    a[0, -1, -1] = 0
    result = definite.cholesky_ex(
        np.concatenate([a[:1], np.tril(whole)], dtype=dtype), device=device
    )
    yield result.value[1:], np.linalg.cholesky(whole)
    yield result.status, np.array([Status.NOT_POSITIVE_DEFINITE] + [Status.OK] * count)


def _fits(count: int, m: int, n: int, k: int, device: Device, dtype: np.dtype[Any]) -> Pairs:
    a, b = _noise((count + 2, m, n), dtype), _noise((count + 2, m, k), dtype)
    x = np.linalg.pinv(_wide(a)) @ b
    fit = fitting.lstsq(a, b, device=device)
    yield fit.solution, x
    if m > n:
        yield fit.residuals, np.linalg.norm(b - a @ x, axis=1) ** 2
    tall = a if m > n else a.swapaxes(1, 2)
    if min(m, n) <= 4:  # A larger problem's condition may be an estimate.
        r = np.linalg.qr(_wide(tall) / np.linalg.norm(tall, axis=1, keepdims=True), mode="r")
        yield fitting.lstsq_ex(a, b, device=device).rcond, 1 / np.linalg.cond(r, 1)
    tall[0, :, -1], b[1, -1, -1] = tall[0, :, 0], np.nan
    right = [Status.SINGULAR, Status.NOT_FINITE] + [Status.OK] * count
    yield fitting.lstsq_ex(a, b, device=device).status, np.array(right)


def _scaled_and_transposed(count: int, n: int, device: Device, dtype: np.dtype[Any]) -> Pairs:
    """Unscaled, these rows would make the matrices ill-conditioned."""
    a, b = _matrices(count, n, dtype), _noise((count, n, 20), dtype)
    units = np.geomspace(1e-10, 1e10, n, dtype=np.finfo(dtype).dtype)[:, None]
    factors = api.lu_factor(units * a, equilibrate=True, device=device)
    yield units * factors.solve(b, trans="T"), np.linalg.solve(_wide(a).swapaxes(1, 2), b)


def _verdicts(n: int, device: Device, dtype: np.dtype[Any]) -> Pairs:
    a = _matrices(5, n, dtype)
    a[1, :, 1] *= np.finfo(dtype).eps / 1000
    a[2, :, 1] = 0
    a[3, 1, 1] = np.nan
    # Wilkinson's matrix, whose last column doubles in each step of elimination.
    a[4] = np.eye(n)
    a[4, :20, :20] -= np.tri(20, k=-1)
    a[4, :20, 19] = 1
    right = [Status.OK, Status.ILL_CONDITIONED, Status.SINGULAR, Status.NOT_FINITE, Status.UNSTABLE]
    yield api.inv_ex(a, device=device).status, np.array(right)
    yield api.solve_ex(a, np.ones((5, n, 1), dtype), device=device).status, np.array(right)


def _mixed(device: Device, dtype: np.dtype[Any]) -> Pairs:
    """The second system is beyond single precision, and is picked out to be solved in double."""
    scales = np.array([1, 1e60]).reshape(2, 1, 1)
    a, b = _matrices(2, 300, dtype) * scales, _noise((2, 300, 1), dtype) * scales
    yield api.solve(a, b, device=device, precision="mixed"), np.linalg.solve(a, b)


def _decay(shape: tuple[int, ...], device: Device, dtype: np.dtype[Any]) -> Pairs:
    """A product of sines shrinks by a known factor in each step. They end on the fixed faces."""
    steps, dt, period = 37, 0.1, 16
    angle = 2 * np.pi / period
    mode = np.asarray(prod(np.ix_(*(np.sin(angle * (np.arange(n) % period)) for n in shape))))
    factor = 1 - dt * len(shape) * (2 - 2 * np.cos(angle))
    ours = heat.evolve(mode.astype(dtype), steps=steps, dt=dt, device=device)
    yield ours.u, mode * factor**steps


def _materials(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    noise = _noise((4, *shape), dtype)
    faces = [(heat.Convective(h=2, ambient=3), heat.Flux(0.4)), "periodic", "fixed"]
    given = {"u": noise[0], "conductivity": 2 + noise[1], "source": noise[2] / 100}
    return given | {"boundary": faces[: len(shape)]}


def _mixture(shape: tuple[int, ...], device: Device, dtype: np.dtype[Any]) -> Pairs:
    given = _materials(shape, dtype) | {"capacity": 2 + _noise(shape, dtype)}
    ours = heat.evolve(**given, steps=37, device=device)
    yield ours.u, heat.evolve(**given, steps=37, dt=ours.dt, device="host").u


def _steady(device: Device, dtype: np.dtype[Any]) -> Pairs:
    given = _materials((20, 18, 17), dtype)
    tol = LIMIT / 4 * float(np.finfo(dtype).eps)
    ours, right = (heat.steady(**given, tol=tol, device=place).u for place in (device, "host"))
    yield ours, right


def _part(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """On a graded grid, with air in a notch, and a void that cuts off a sealed corner."""
    given, labels = _materials(shape, dtype), np.zeros(shape, np.uint8)
    labels[4:8, 3:6, 2:5], labels[9:12, 7:10, 5:8] = 1, 2
    labels[10, 8, 6], given["source"][10, 8, 6] = 0, 0
    regions = {
        "air": (labels == 1, heat.Convective(h=3, ambient=1)),
        "void": (labels == 2, "insulated"),
    }
    return given | {"dx": [np.geomspace(1, 3, n) for n in shape], "regions": regions}


def _sent(device: Device, u: NDArray[Any]) -> Any:
    """As the device's own kind of array, whose flows are summed there."""
    with device.session():
        return native(device, device.to_device(u))


def _in_a_part(
    solve: Callable[..., Any], shape: tuple[int, ...], device: Device, dtype: np.dtype[Any]
) -> Pairs:
    given = _part(shape, dtype)
    right = solve(**given, device="host")
    ours = solve(**given | {"u": _sent(device, given["u"])}, device=device)
    yield on_host(view(ours.u)), right.u
    yield np.array([*ours.flows.values()]), np.array([*right.flows.values()])


_LONG_SPAN = partial(heat.evolve, time=1e5, accuracy=2e-4)
_TABLE: list[tuple[str, Callable[..., Pairs], tuple[str, ...]]] = [
    ("LU, 1000 of order 3", partial(_lu, 1000, 3), _ALL),
    ("LU, 100 of order 20", partial(_lu, 100, 20), ("float32", "complex128")),
    ("LU, 10 of order 70", partial(_lu, 10, 70), _REAL),
    ("LU, order 200", partial(_lu, 1, 200), ("float64",)),
    ("LU, order 300", partial(_lu, 1, 300), _ALL),
    ("LU, order 1100", partial(_lu, 1, 1100), ("float32",)),
    ("LU, transposed, order 20", partial(_scaled_and_transposed, 100, 20), ("float32",)),
    ("LU, transposed, order 300", partial(_scaled_and_transposed, 1, 300), ("complex64",)),
    ("Cholesky, 1000 of order 3", partial(_cholesky, 1000, 3), ("float64",)),
    ("Cholesky, 100 of order 20", partial(_cholesky, 100, 20), ("complex64",)),
    ("Cholesky, 10 of order 70", partial(_cholesky, 10, 70), ("float32",)),
    ("Cholesky, order 300", partial(_cholesky, 1, 300), ("float32", "complex128")),
    ("least squares, 1000 of 16 x 4", partial(_fits, 1000, 16, 4, 1), ("float32",)),
    ("least squares, 100 of 3 x 9", partial(_fits, 100, 3, 9, 20), ("complex64",)),
    ("least squares, 5000 x 20", partial(_fits, 1, 5000, 20, 2), _REAL),
    ("least squares, 600 x 140", partial(_fits, 1, 600, 140, 1), ("float32",)),
    ("least squares, 40 x 300", partial(_fits, 1, 40, 300, 2), ("complex128",)),
    ("verdicts, order 20", partial(_verdicts, 20), _REAL),
    ("verdicts, order 300", partial(_verdicts, 300), _REAL),
    ("mixed precision", _mixed, ("float64",)),
    ("evolve, 1-D", partial(_decay, (70001,)), _REAL),
    ("evolve, 2-D", partial(_decay, (305, 201)), _REAL),
    ("evolve, 3-D", partial(_decay, (41, 49, 73)), _REAL),
    ("evolve, small", partial(_mixture, (20, 30)), _REAL),
    ("evolve, materials", partial(_mixture, (41, 50, 67)), _REAL),
    ("evolve, a part", partial(_in_a_part, partial(heat.evolve, steps=37), (41, 50, 67)), _REAL),
    ("evolve, a long span", partial(_in_a_part, _LONG_SPAN, (14, 12, 10)), ("float32",)),
    ("steady", _steady, _REAL),
    (
        "steady, a part",
        partial(_in_a_part, partial(heat.steady, tol=5e-5), (14, 12, 10)),
        ("float32",),
    ),
]
CHECKS = [Check(name, pairs, np.dtype(kind)) for name, pairs, types in _TABLE for kind in types]
