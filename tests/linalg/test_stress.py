"""Long use, threads, forks, a full device and Ctrl-C."""

import contextlib
import dataclasses
import gc
import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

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


def definite(shape, seed=0):
    a = regular(shape, seed=seed)
    return a @ a.swapaxes(-1, -2)


def lu_calls(place, turn):
    a, singular = regular((1 + turn % 64, 4, 4)), np.ones((4, 4))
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
        gk.heat.evolve(noise((12, 12)), steps=3, device=place)
    elif turn % 32 == 1:
        gk.inv(regular((130, 130)), device=place)
    else:
        gk.slogdet(a, device=place)


def cholesky_calls(place, turn):
    a = definite((1 + turn % 64, 4, 4) if turn % 32 else (130, 130), turn)
    b, inverse = noise(a.shape[-1], seed=turn), np.linalg.inv(a)
    low, kept = gk.cholesky(a, device=place), gk.cho_factor(a, device=place)
    assert_close(low, np.linalg.cholesky(a))
    assert_close(gk.cho_solve(kept, b), inverse @ b)
    assert_close(kept.inv(), inverse)
    assert_close(gk.cho_solve((low, True), b, device=place), inverse @ b)
    assert_close(gk.solve_triangular(low, b, lower=True, device=place), np.linalg.solve(low, b))
    assert_close(gk.solve(a, b, assume_a="pos", device=place), inverse @ b)
    a.reshape(-1, len(b), len(b))[-1, 1, 1] = -1
    assert np.flatnonzero(gk.cholesky_ex(a, device=place).status) == turn % 64 * (a.ndim - 2)
    with pytest.raises(np.linalg.LinAlgError, match="minor of order 2"):
        gk.cholesky(a, device=place)
    with pytest.raises(np.linalg.LinAlgError, match="zero on the diagonal"):
        gk.solve_triangular(0 * low, b, device=place)


def lstsq_calls(place, turn):
    """On chip, and now and then blocked or as a tree."""
    shape = {0: (1, 150, 130), 1: (1, 3000, 5)}.get(turn % 32, (1 + turn % 64, 20, 5))
    a, x = noise(shape, seed=turn), noise(shape[-1], seed=turn + 1)
    b, wide = a @ x[:, None], a.swapaxes(1, 2)
    for _ in range(3):
        np.testing.assert_allclose(gk.lstsq(a, b, device=place).solution[-1, :, 0], x, atol=1e-12)
        np.testing.assert_allclose(gk.lstsq(wide, x, device=place)[0][-1] @ a[-1], x, atol=1e-12)
    assert (gk.lstsq(a[0], b, device=place).rank == len(x)).all()
    a[-1, :, 0] = 0
    assert np.flatnonzero(gk.lstsq_ex(a, b, device=place).status) == len(a) - 1
    assert gk.lstsq(a, b, device=place).rank[-1] == len(x) - 1
    with pytest.raises(ValueError, match="NaN"):
        gk.lstsq(a, b * np.nan, device=place)


def heated_wall(shape, power=1.0):
    """A room behind its last two layers takes all the heat of its source."""
    room = np.zeros(shape, bool)
    room[-2:] = True
    regions = {"room": (room, gk.heat.Convective(h=5, ambient=0))}
    return {"u": np.zeros(shape), "source": power, "boundary": "insulated", "regions": regions}


def heat_calls(place, turn):
    for power in range(turn + 1, turn + 6):
        rest = gk.heat.steady(**heated_wall((12, 12), power), device=place)
        assert rest.flows["room"] == pytest.approx(-120 * power)
        ramp = {"source": gk.heat.Series([0, 2], [0, power]), "boundary": "insulated"}
        run = gk.heat.evolve(noise((12, 12)), time=2, accuracy=0.01, device=place, **ramp)
        assert run.u.mean() == pytest.approx(noise((12, 12)).mean() + power, abs=0.01)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.fixture(autouse=True)
def _lost_rank_is_expected(_no_stray_warnings):
    """Threads share the filters, so they cannot each catch their own warning."""
    warnings.filterwarnings("ignore", ".*rank-deficient")


@pytest.mark.parametrize("ten_calls", [lu_calls, cholesky_calls, lstsq_calls, heat_calls])
def test_device_memory_does_not_wait_for_the_cycle_collector(place, ten_calls):
    """Which runs by the count of Python's objects, however large their buffers are."""
    if place == "host":
        pytest.skip("for a device's pool")
    ten_calls(place, 0)
    gc.collect()
    gc.disable()
    try:
        before = device_bytes(place)[0]
        ten_calls(place, 0)
        assert device_bytes(place)[0] <= before
    finally:
        gc.enable()


@pytest.mark.parametrize("ten_calls", slow(lu_calls, cholesky_calls, lstsq_calls, heat_calls))
def test_memory_stays_flat_over_ten_thousand_calls(place, ten_calls):
    def run(turns):
        for turn in range(turns):
            ten_calls(place, turn)
        gc.collect()
        return psutil.Process().memory_info().rss, *device_bytes(place)

    host_before, used_before, held_before = run(128)
    host_between = run(500)[0]
    host, used, held = run(500)
    # A leak shows in both halves. The heap may also grow once, as a cache of plans first fills.
    assert min(host_between - host_before, host - host_between) < 2 << 20
    assert used <= used_before
    assert held <= held_before


@pytest.mark.parametrize("ten_calls", slow(cholesky_calls, lstsq_calls, heat_calls))
def test_eight_threads_get_their_own_answers(place, ten_calls):
    turns = [turn for start in range(0, 256, 32) for turn in range(start, start + 4)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(ten_calls, place), turns))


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
    for call in (
        gk.devices,
        lambda: lu.solve(a[0]),
        lambda: gk.inv(a[0], device=name),
        lambda: gk.cholesky(a[0], device=name),
        lambda: gk.cho_factor(a[0], device=name),
        lambda: gk.cho_solve((a[0], True), a[0], device=name),
        lambda: gk.solve_triangular(a[0], a[0], device=name),
        lambda: gk.lstsq(a[0], a[0], device=name),
        lambda: gk.heat.evolve(a[0], time=1, accuracy=0.1, device=name),
        lambda: gk.heat.steady(a[0], device=name),
    ):
        with pytest.raises(gk.DeviceError, match="forked.*spawn"):
            call()
    for result in (gk.inv_ex(a), gk.cholesky_ex(a), gk.lstsq_ex(a, a), gk.heat.steady(a[:9999])):
        assert result.device == "host"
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

        # A new pool, as the default one has room in the blocks that earlier tests have split.
        pool = cupy.cuda.MemoryPool()
        pool.set_limit(size=nbytes)
        with (
            cupy.cuda.using_allocator(pool.malloc),
            mock.patch.object(cupy, "get_default_memory_pool", return_value=pool),
        ):
            yield
    else:
        info = device.info
        device.info = dataclasses.replace(info, memory=device._pool.active_bytes + nbytes)
        try:
            yield
        finally:
            device.info = info


@pytest.mark.parametrize("factor", [gk.lu_factor, *slow(gk.cho_factor)])
def test_running_out_of_device_memory_leaves_the_process_usable(place, factor):
    if place == "host":
        pytest.skip("needs a device")
    a = definite((20_000, 4, 4))
    with memory_limit(selection.open_device(place), 32 << 20):
        kept = []
        with pytest.raises(gk.DeviceError, match=r"needs .* bytes\), but .* free"):
            kept.extend(factor(a, device=place) for _ in range(100))
        assert 3 < len(kept) < 13
        lu = kept.pop()
        kept.clear()
        assert_close(lu.inv(), np.linalg.inv(a))
        assert_close(gk.inv(a, device=place), np.linalg.inv(a))


LARGE = {
    "cholesky": lambda on: gk.cholesky(np.eye(1500), device=on),
    "solve_triangular": lambda on: gk.solve_triangular(np.eye(1500), np.ones(1500), device=on),
    "lstsq": lambda on: gk.lstsq(np.eye(3000, 700), np.ones(3000), device=on).solution,
    "evolve": lambda on: gk.heat.evolve(np.eye(1000), time=9, accuracy=0.1, device=on).u,
    "steady": lambda on: gk.heat.steady(**heated_wall((600, 600)), device=on).u,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_a_shortage_at_any_stage_is_explained_and_spoils_nothing(place, name):
    if place == "host":
        pytest.skip("needs a device")
    right, refusals = LARGE[name](place), []
    for mebibytes in range(8, 400, 8):
        with memory_limit(selection.open_device(place), mebibytes << 20):
            try:
                found = LARGE[name](place)
                break
            except gk.DeviceError as error:
                refusals.append(str(error))
    assert refusals
    assert all(re.search(r"needs .* bytes\), but .* free", message) for message in refusals)
    assert_close(found, right)


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_ctrl_c_at_any_stage_spoils_nothing(place, name):
    def call_until(last):
        """Python takes a signal as a function starts. This counts our own."""

        def trace(frame, *_):
            is_ours = frame.f_globals.get("__name__", "").startswith("gausskit.")
            # No context manager that is written in Python survives one as its exit starts.
            if is_ours and frame.f_code.co_name != "__exit__" and next(calls) == last:
                raise KeyboardInterrupt

        calls, before = itertools.count(), sys.gettrace()
        sys.settrace(trace)
        try:
            LARGE[name](place)
        finally:
            sys.settrace(before)
        return next(calls)

    right = LARGE[name](place)
    total = min(call_until(None), call_until(None))
    for share in (0.1, 0.3, 0.5, 0.7, 0.9):
        # A call that has just come to be replayed is shorter, and gives its length to a second try.
        with pytest.raises(KeyboardInterrupt):
            call_until(int(share * call_until(int(share * total))))
        assert_close(LARGE[name](place), right)


def fit_ones(a, **options):
    return gk.lstsq(a, np.ones(a.shape[-1]), **options)


def divide_ones(a, **options):
    return gk.solve_triangular(a, np.ones(a.shape[-1]), **options)


@pytest.mark.parametrize("n", [4, 130])
@pytest.mark.parametrize("call", [gk.slogdet, *slow(gk.cholesky, fit_ones, divide_ones)])
def test_ctrl_c_answers_and_leaves_the_process_usable(place, call, n):
    matrix = definite((n, n))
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
        call(endless, device=place, progress=interrupt_soon)
    signaller.join()
    # It stopped within the chunk that was under way.
    assert len(fractions) <= sent[0] + 1
    assert fractions[-1] < 0.5
    assert_close(gk.inv(endless[:3], device=place), np.linalg.inv(endless[:3]))
