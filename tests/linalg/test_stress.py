"""Long use, threads, forks, a full device and Ctrl-C."""

import contextlib
import dataclasses
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from linalg.support import assert_close, noise, regular

import gausskit as gk
from gausskit.device import selection


def device_bytes(place):
    """In use, and held by the pool as well."""
    if place == "host":
        return 0, 0
    if place == "cuda":
        import cupy

        pool = cupy.get_default_memory_pool()
        return pool.used_bytes(), pool.total_bytes()
    pool = selection.open_device(place)._pool
    return pool.active_bytes, pool.managed_bytes


def test_memory_stays_flat_over_ten_thousand_calls(place):
    matrices, large, field = regular((64, 4, 4)), regular((130, 130)), noise((12, 12))
    singular = np.ones((4, 4))

    def ten_calls(turn):
        a = matrices[: 1 + turn % 64]
        gk.inv(a, device=place)
        gk.inv_ex(singular, device=place)
        gk.solve(a, a[0, 0], device=place)
        gk.solve(a[0], a, device=place)
        gk.solve_ex(a, a[0, 0], device=place, precision="mixed")
        gk.lu_factor(a, device=place).solve(a)
        gk.det(a, device=place)
        with contextlib.suppress(np.linalg.LinAlgError):
            gk.inv(singular, device=place)
        if turn % 32 == 0:
            gk.heat.evolve(field, steps=3, device=place)
        elif turn % 32 == 1:
            gk.inv(large, device=place)
        else:
            gk.slogdet(a, device=place)

    def run(turns):
        for turn in range(turns):
            ten_calls(turn)
        gc.collect()
        return psutil.Process().memory_info().rss, *device_bytes(place)

    host_before, used_before, held_before = run(128)
    host, used, held = run(1000)
    assert host - host_before < 4 << 20
    assert used <= used_before
    assert held <= held_before


def test_eight_threads_at_once(place):
    shared = regular((40, 40))
    lu = gk.lu_factor(shared, device=place)
    start = threading.Barrier(8)

    def work(seed):
        a, large = regular((50, 4, 4), seed=seed), regular((130, 130), seed=seed)
        start.wait()
        assert_close(gk.inv(large, device=place), np.linalg.inv(large))
        for turn in range(15):
            b = noise(40, seed=100 * seed + turn)
            assert_close(lu.solve(b), np.linalg.solve(shared, b))
            assert_close(gk.inv(a, device=place), np.linalg.inv(a))
            # Each thread must get its own verdict, and nobody else's.
            spoilt = a.copy()
            spoilt[seed] = 0
            with pytest.raises(np.linalg.LinAlgError, match=rf"matrix \[{seed}\]"):
                gk.lu_factor(spoilt, device=place)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


FORK = """
import os, signal, sys, threading, numpy as np, pytest, gausskit as gk
from gausskit.device import selection
name, a = sys.argv[1], np.eye(4) + np.zeros((100_000, 1, 1))
lu = gk.lu_factor(a[0], device=name)
held, release = threading.Event(), threading.Event()
def hold():
    with selection.open_device(name).session():
        held.set()
        release.wait()
threading.Thread(target=hold).start()
held.wait()
child = os.fork()
if not child:
    signal.alarm(60)
    for call in (lambda: gk.inv(a[0], device=name), lambda: lu.solve(a[0]), gk.devices):
        with pytest.raises(gk.DeviceError, match="forked.*spawn"):
            call()
    assert gk.inv_ex(a).device == "host"
    os._exit(0)
status = os.waitpid(child, 0)[1]
release.set()
assert status == 0, status
assert (lu.inv() == a[0]).all()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_and_never_hangs(place):
    if place == "host":
        pytest.skip("the host has no driver to inherit")
    subprocess.run([sys.executable, "-c", FORK, place], check=True, timeout=200)


@contextlib.contextmanager
def memory_limit(device, nbytes):
    """The pool itself refuses, so that other programs on the card are not starved."""
    with device.session():
        device.release_memory()
    if device.info.backend == "cuda":
        import cupy

        pool = cupy.get_default_memory_pool()
        pool.set_limit(size=pool.total_bytes() + nbytes)
        try:
            yield
        finally:
            pool.set_limit(size=0)
    else:
        info = device.info
        device.info = dataclasses.replace(info, memory=device._pool.active_bytes + nbytes)
        try:
            yield
        finally:
            device.info = info


def test_running_out_of_device_memory_leaves_the_process_usable(place):
    if place == "host":
        pytest.skip("needs a device")
    a = regular((20_000, 4, 4))
    with memory_limit(selection.open_device(place), 32 << 20):
        kept = []
        with pytest.raises(gk.DeviceError, match=r"needs .* bytes\), but .* free"):
            kept.extend(gk.lu_factor(a, device=place) for _ in range(100))
        assert 3 < len(kept) < 13
        lu = kept.pop()
        kept.clear()
        assert_close(lu.inv(), np.linalg.inv(a))
        assert_close(gk.inv(a, device=place), np.linalg.inv(a))


@pytest.mark.parametrize("n", [4, 130])
def test_ctrl_c_answers_and_leaves_the_process_usable(place, n):

    matrix = regular((n, n))
    endless = np.broadcast_to(matrix, (2**29 // n // n, n, n))
    fractions = []

    def interrupt_soon(fraction):
        fractions.append(fraction)
        if len(fractions) == 1:
            signaller.start()

    def send():
        sent.append(len(fractions))
        signal.raise_signal(signal.SIGINT)

    sent, signaller = [], threading.Timer(0.01, send)
    with pytest.raises(KeyboardInterrupt):
        gk.slogdet(endless, device=place, progress=interrupt_soon)
    signaller.join()
    # It stopped within the chunk that was under way.
    assert len(fractions) <= sent[0] + 1
    assert fractions[-1] < 0.5
    assert_close(gk.inv(endless[:3], device=place), np.linalg.inv(endless[:3]))
