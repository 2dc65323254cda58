"""Arrays and verdicts for calling a device engine directly, in its session."""

from types import SimpleNamespace

import numpy as np

from gausskit.linalg.factorisation import Verdicts
from gausskit.linalg.summary import summaries_of, trouble_in, trouble_in_summary


def new_verdicts(device, a):
    summary = summaries_of(device).take()
    status = device.to_device(np.full(len(a), 99, np.int8))
    return Verdicts(status, poisoned(device, (len(a),), np.finfo(a.dtype).dtype), summary)


def poisoned(device, shape, dtype):
    return device.to_device(np.full(shape, 12345, dtype))


def collect(device, verdicts, **arrays):
    arrays.update(status=verdicts.status, rcond=verdicts.rcond)
    result = SimpleNamespace(**{name: device.to_host(array) for name, array in arrays.items()})
    summed_up = trouble_in_summary(
        summaries_of(device).redeem(verdicts.summary), result.rcond.dtype
    )
    trouble = trouble_in(result.status, result.rcond)
    assert (summed_up and summed_up[:3]) == (trouble and trouble[:3])
    if trouble and trouble.status == 1:
        np.testing.assert_allclose(summed_up.lowest_rcond, trouble.lowest_rcond, rtol=2**-20)
    return result


def upload(device, host):
    """A device array with the strides of a view of a packed array."""
    base = host if host.base is None or host.flags.c_contiguous else host.base
    array = device.to_device(base)
    array.offset += (host.ctypes.data - base.ctypes.data) // host.itemsize
    array.shape = host.shape
    array.strides = tuple(stride // host.itemsize for stride in host.strides)
    return array
