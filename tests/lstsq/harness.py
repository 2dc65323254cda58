"""LAPACK's ratios for least squares, and the forms that a problem can take on a device."""

from contextlib import nullcontext

import numpy as np
from engines import poisoned
from lapack import THRESHOLD

import gausskit as gk

BLOCKED = {"largest_order": 0, "chain_registers": 0}
SLABS = BLOCKED | {"slab": 256}
CHAIN = {"chain_order": 1, "chain_rows": 1, "chain_registers": 96, "chain_width": 4}
GRID = {"team": 1, "grid_rows": 0, "grid_registers": 64, "grid_group": 32}


def tuned(device, sizes):
    return nullcontext() if isinstance(device, str) else device.tuning.trying("qr", sizes)


def size(stack):
    return np.linalg.norm(stack, axis=(-2, -1))


def adjoint(stack):
    return stack.conj().swapaxes(-1, -2)


def check(device, a, b):
    """qrt17, qrt16 and qrt14 in Frobenius norms, without the factor max(m, n) that they allow."""
    with nullcontext() if isinstance(device, str) else poisoned(device):
        x, residuals, rank = gk.lstsq(a, b, device=device)
    assert (x.dtype, residuals.dtype, rank.dtype) == (a.dtype, a.real.dtype, np.int32)
    m, n = a.shape[-2:]
    assert (rank == min(m, n)).all()
    allowed = THRESHOLD * np.finfo(a.dtype).eps / 2
    a, b, x = (array.astype(np.result_type(array, float)) for array in (a, b, x))
    left, scale = b - a @ x, size(a) * size(x) + size(b)
    assert (size(adjoint(a) @ left) < allowed * size(a) * scale).all()
    errors = np.abs(np.sqrt(residuals) - np.linalg.norm(left, axis=-2))
    assert (errors < allowed * scale[..., None]).all()
    if m <= n:
        assert (size(left) < allowed * scale).all()
        rows = np.linalg.qr(adjoint(a))[0]
        outside = size(x - rows @ (adjoint(rows) @ x))
        assert (outside < allowed * np.linalg.cond(a) * size(x)).all()
    return x
