"""Each call beside the same thing in a framework's own linalg, which is ``xp.linalg``."""

import os
from importlib import import_module

import numpy as np
import pytest

import gausskit as gk


def needs(module, remedy):
    if os.environ.get("GAUSSKIT_REQUIRE_FRAMEWORKS"):
        return import_module(module)
    return pytest.importorskip(module, reason=f"needs {module}: {remedy}")


def quick(names, few):
    """All but those few are slow."""
    return [x if x in few else pytest.param(x, marks=pytest.mark.slow) for x in names]


def operands(dtype, n=3, of_a=(2, 1), of_b=(3,)):
    """Every triangle of ``a`` is that of a positive definite matrix, but no two agree."""
    rng = np.random.default_rng(0)
    a, b = (
        rng.uniform(-1, 1, shape) + 1j * rng.uniform(-1, 1, shape)
        for shape in ((*of_a, n, n), (*of_b, n, 2))
    )
    a = a / n + 2 * np.eye(n)
    return [(x if np.dtype(dtype).kind == "c" else x.real).astype(dtype) for x in (a, b)]


def h(a):
    return a.mT.conj()


def her(xp, a):
    """From the lower triangle."""
    return xp.tril(a, -1) + h(xp.tril(a, -1)) + xp.triu(xp.tril(a)).real


def unit(xp, a):
    return xp.tril(a, -1) + xp.triu(xp.tril(xp.ones_like(a)))


def both(pair):
    return pair[0] * 3 + pair[1]


def solved(matrix):
    return lambda xp, a, b: xp.linalg.inv(matrix(xp, a)) @ b


def pinv(xp, tall):
    return xp.linalg.inv(h(tall) @ tall) @ h(tall)


def squares(r):
    return (r * r.conj()).real.sum(-2)


def fitted(x, residuals):
    return x + residuals[..., None, :]


CALLS = {
    "solve": (lambda a, b: gk.solve(a, b), solved(lambda xp, a: a)),
    "column": (
        lambda a, b: gk.solve(a, b[0, :, :1]),
        lambda xp, a, b: xp.linalg.inv(a) @ b[0, :, :1],
    ),
    "vector": (
        lambda a, b: gk.solve_ex(a[0, 0], b[0, :, 0], transposed=True).value,
        lambda xp, a, b: xp.linalg.inv(a[0, 0].mT) @ b[0, :, 0],
    ),
    "pos": (
        lambda a, b: gk.solve(a, b, assume_a="pos", transposed=True),
        solved(lambda xp, a: her(xp, h(a)).mT),
    ),
    "sym": (
        lambda a, b: gk.solve(a, b, assume_a="sym", lower=True, equilibrate=True),
        solved(lambda xp, a: xp.tril(a) + xp.tril(a, -1).mT),
    ),
    "tridiagonal": (
        lambda a, b: gk.solve(a, b, assume_a="tridiagonal"),
        solved(lambda xp, a: xp.triu(xp.tril(a, 1), -1)),
    ),
    "inv": (lambda a, b: gk.inv(a), lambda xp, a, b: xp.linalg.inv(a)),
    "det": (lambda a, b: gk.det(a), lambda xp, a, b: xp.linalg.det(a)),
    "slogdet": (lambda a, b: both(gk.slogdet(a)), lambda xp, a, b: both(xp.linalg.slogdet(a))),
    "cholesky": (lambda a, b: gk.cholesky(a), lambda xp, a, b: xp.linalg.cholesky(her(xp, a))),
    "upper": (
        lambda a, b: gk.cholesky_ex(a, upper=True).value,
        lambda xp, a, b: h(xp.linalg.cholesky(her(xp, h(a)))),
    ),
    "cho_solve": (
        lambda a, b: gk.cho_solve((a, False), b),
        solved(lambda xp, a: h(xp.triu(a)) @ xp.triu(a)),
    ),
    "triangular": (
        lambda a, b: gk.solve_triangular(a, b, "C", lower=True, unit_diagonal=True),
        solved(lambda xp, a: h(unit(xp, a))),
    ),
    "tall": (
        lambda a, b: fitted(*gk.lstsq(a[..., :-1], b)[:2]),
        lambda xp, a, b: fitted(x := pinv(xp, a[..., :-1]) @ b, squares(a[..., :-1] @ x - b)),
    ),
    "wide": (
        lambda a, b: gk.lstsq_ex(a[..., :-1, :], b[..., :-1, :]).value,
        lambda xp, a, b: h(pinv(xp, h(a[..., :-1, :]))) @ b[..., :-1, :],
    ),
    "kept_lu": (lambda a, b: gk.lu_factor(a).solve(b, "T"), solved(lambda xp, a: a.mT)),
    "kept_cholesky": (
        lambda a, b: (
            gk.cho_solve(f := gk.cho_factor_ex(a, True), b) * f.slogdet()[1][..., None, None]
        ),
        lambda xp, a, b: solved(her)(xp, a, b) * xp.linalg.slogdet(her(xp, a))[1][..., None, None],
    ),
}


def troubled(n=60):
    """Matrices that are OK, ill-conditioned, singular, not finite and unstable."""
    a = np.stack([np.eye(n)] * 5)
    a[1, 0, 0], a[2, 0, 0], a[3, 0, 0] = 1e-20, 0, np.nan
    a[4] -= np.tril(np.ones((n, n)), -1)
    a[4, :, -1] = 1
    return a, np.linspace(1, 2, n)
