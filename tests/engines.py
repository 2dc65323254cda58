"""Public calls on a device's own arrays, with new buffers poisoned and the verdicts compared."""

import contextlib
import re
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gausskit as gk
from gausskit.device import copying
from gausskit.device.interop.native import native
from gausskit.linalg.keywords import assuming
from gausskit.linalg.run.call import Options


def put(device, host):
    """A CuPy or PyOpenCL array with the strides of a view of a packed array."""
    base = host if host.base is None or host.flags.c_contiguous else host.base
    with device.session():
        whole = native(device, device.to_device(base))
    offset = host.ctypes.data - base.ctypes.data
    if device.info.backend == "cuda":
        return type(whole)(host.shape, host.dtype, whole.data + offset, host.strides)
    layout = {"data": whole.base_data, "offset": offset, "strides": host.strides}
    return type(whole)(whole.queue, host.shape, host.dtype, **layout)


@contextlib.contextmanager
def poisoned(device):
    """Otherwise pooled memory could hold the right answer from an earlier call."""
    empty = device.empty

    def filled(shape, dtype):
        array = empty(shape, dtype)
        if array.dtype.kind in "fc" or array.dtype == np.int8:
            device.upload(array, np.full(shape, 99, dtype))
        return array

    with mock.patch.object(device, "empty", filled):
        yield


def call(device, name, *arrays, **options):
    """An `_ex` function's result on the host. The plain function must say the same."""
    arrays = [put(device, array) for array in arrays]
    with poisoned(device):
        result = getattr(gk, f"{name}_ex")(*arrays, device=device, **options)
    value, status, rcond = (array.get() for array in (result.value, result.status, result.rcond))
    if gk.Status.UNSTABLE not in status:
        check_message(lambda: getattr(gk, name)(*arrays, device=device, **options), status, rcond)
    return SimpleNamespace(value=value, status=status, rcond=rcond)


def check_message(plain, status, rcond):
    with warnings.catch_warnings(action="error"):
        try:
            plain()
            message = ""
        except (ValueError, Warning) as error:
            message = str(error)
    worst = np.flatnonzero(status == status.max())
    assert ["", "ill-conditioned", "singular", "NaN"][status.max()] in message
    assert bool(message) == status.any()
    if message:
        assert ", ".join(f"[{number}]" for number in worst[:5]) in message
        assert len(worst) == 1 or f"{len(worst):,} matrices" in message
    if lowest := re.search(r"rcond = (\S+)", message):
        np.testing.assert_allclose(float(lowest[1]), rcond[worst].min(), rtol=0.006)


def factor(device, a, b=None):
    """The factors and the determinant, and with ``b`` the solution from those factors."""
    with poisoned(device):
        kept = gk.LUFactors(put(device, a), assuming("factor"), Options(False, device))
        sign, logarithm = (array.get() for array in kept.slogdet())
        value = None if b is None else kept.solve(put(device, b)).get()
    inner = kept._kept._factors
    with device.session():
        lu, status, swaps = (
            device.to_host(copying.packed(device, array))
            for array in (inner.lu, inner.status, inner.pivots().swaps[1][:, : a.shape[1]])
        )
    return SimpleNamespace(
        lu=lu,
        swaps=swaps,
        sign=sign,
        logarithm=logarithm,
        value=value,
        status=status,
        rcond=kept.rcond.get(),
    )
