"""What a device keeps between calls, and when it lets go."""

import weakref

import numpy as np
import pytest

import gausskit as gk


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
