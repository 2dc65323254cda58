"""Determinants that come in the launch that factors, call after call."""

import numpy as np
import pytest
from engines import poisoned, put
from lapack import TYPES
from linalg.support import regular

import gausskit as gk
from gausskit.linalg.blas import batched

F32, F64, C64, C128 = TYPES


def check(device, a):
    """The later calls take the launch that the plan has kept."""
    signs, sizes = np.linalg.slogdet(a.astype(np.result_type(a, float)))
    near = {"rtol": 100 * np.finfo(a.dtype).eps, "atol": 100 * np.finfo(a.dtype).eps}
    for _ in range(3):
        with poisoned(device):
            sign, size = gk.slogdet(put(device, a), device=device)
        np.testing.assert_allclose(sign.get(), signs, **near)
        np.testing.assert_allclose(size.get(), sizes, **near)


def shuffled(shape, dtype):
    a, rng = regular(shape, dtype), np.random.default_rng(0)
    for index in np.ndindex(shape[:-2]):
        a[index] = rng.permutation(a[index])
    return a


@pytest.mark.parametrize(("dtype", "n"), [(F64, 3), (F32, 11), (C64, 35)], ids=str)
def test_signs_and_verdicts(device, dtype, n):
    a = shuffled((2, 21, n, n), dtype)
    a[0, 1, :, 2] = 0
    a[1, 3] *= np.finfo(dtype).max ** 0.4
    check(device, a)
    with pytest.warns(RuntimeWarning, match=r"\[1, 3\]"):
        gk.det(a / np.abs(a[0, 0]).max(), device=device)
    a[1, 20, 1, 0] = np.nan
    with pytest.raises(ValueError, match=r"\[1, 20\]"):
        gk.slogdet(a, device=device)


def test_in_several_launches(device, monkeypatch, request):
    request.addfinalizer(gk.release_memory)
    gk.release_memory()
    monkeypatch.setattr(batched, "_LAUNCH_WORK", 20_000)
    check(device, shuffled((3, 7, 11, 11), F32))


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "n"), [(F32, 200), (C128, 70), (C128, 140)], ids=str)
def test_batches_that_fill_a_card(device, dtype, n):
    check(device, shuffled((70, n, n), dtype))
