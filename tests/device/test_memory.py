"""What a device keeps between calls, and when it lets go."""

import gc
import time
import weakref

import numpy as np
import pytest

import gausskit as gk
from gausskit.device import selection


def test_cached_values_last_until_the_tuning_changes_or_memory_is_released(device):
    first = device.cached(weakref, object)
    assert device.cached(weakref, object) is first
    with device.tuning.trying("blocked", {}):
        assert device.cached(weakref, object) is not first
    second = device.cached(weakref, object)
    device.release_memory()
    assert device.cached(weakref, object) is not second


def test_the_cache_is_bounded(device):
    values = [weakref.ref(device.cached((weakref, number), set)) for number in range(3000)]
    assert (values[0](), values[-1]()) == (None, set())


def test_release_memory_gives_back_all_but_what_the_caller_holds(each_runtime):
    device, name = each_runtime, each_runtime.info.id
    a = np.eye(3) + np.ones((200_000, 3, 3))

    def held():
        if device.info.backend == "opencl":
            return device._pool.managed_bytes
        return pytest.importorskip("cupy").get_default_memory_pool().total_bytes()

    gk.release_memory()
    factors = gk.lu_factor(a[0], device=name)
    before = held()
    gk.inv(a, device=name)
    used = held() - before
    gk.release_memory()
    assert held() - before < used / 10
    np.testing.assert_allclose(factors.inv(), np.linalg.inv(a[0]))


@pytest.mark.parametrize("with_queue", [True, False])
def test_a_dropped_opencl_context_is_freed(with_queue):
    if not any(info.backend == "opencl" for info in gk.devices()):
        pytest.skip("needs an OpenCL device")
    import pyopencl as cl
    import pyopencl.array

    def work(queue):
        for a in (np.eye(3) + np.ones((5, 3, 3)), np.eye(200) + np.ones((200, 200))):
            own = pyopencl.array.to_device(queue, a.astype("f"))
            own = own if with_queue else own.with_queue(None)
            gk.inv(own)
            gk.solve_ex(own, own)
            factors = gk.lu_factor(own)
            factors.solve(own)
        gk.heat.evolve(own, steps=2)
        return factors

    context = cl.Context([selection.open_device("opencl").handle])
    alone = context.reference_count
    queue = cl.CommandQueue(context)
    factors = work(queue)
    device = weakref.ref(selection.open_opencl_context(context, queue.device))
    del queue
    gc.collect()
    assert factors.slogdet().logabsdet.base_data.context == context
    del factors
    gc.collect()
    assert device() is None
    # Most drivers count a context's buffers, queues and programs here, and let go a little late.
    deadline = time.monotonic() + 5
    while context.reference_count > alone and time.monotonic() < deadline:
        time.sleep(0.01)
    assert context.reference_count == alone
