"""Large work costs what its arithmetic says, and comes in pieces that can be interrupted.

Work is counted, not timed, so that a busy machine changes nothing.
"""

import cProfile
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from linalg.support import TYPES, assert_close, noise, regular
from linalg.test_stress import heated_wall, slow

import gausskit as gk
from gausskit.device import selection
from gausskit.linalg.blas import batched, gemm, lapack

LONGEST = 1 << 18
# The portable kernels are left out: they take long to build, and are launched by the same code.
BACKENDS = sorted({d.backend for d in gk.devices() if selection.is_real(d)} - {"host"})


@pytest.fixture(params=BACKENDS)
def driven(request):
    return selection.open_device(request.param)


@pytest.fixture
def product_launches(driven, monkeypatch):
    """The multiply-adds of each matrix product, with launches held to `LONGEST`."""
    sizes = []
    monkeypatch.setattr(gemm, "_LONGEST_PER_UNIT", LONGEST // driven.limits.compute_units)
    for name in ("_on_cuda", "_on_matrix_units", "_on_gpu", "_on_cpu"):
        real = getattr(gemm.Products, name)

        def spy(products, c, a, *rest, real=real):
            # Not those of the rehearsal, which only finds the kernels to build.
            if products._device is driven:
                sizes.append(c.size * a.shape[2])
            real(products, c, a, *rest)

        monkeypatch.setattr(gemm.Products, name, spy)
    # A kept plan has its limit, and replays its launches unseen.
    monkeypatch.setattr(driven, "keep", lambda key, nbytes, make: make())
    return sizes


def test_a_large_inverse_is_cut_into_short_launches(driven, product_launches):
    a, fractions = regular((512, 512)), []
    assert_close(gk.inv(a, device=driven, progress=fractions.append), np.linalg.inv(a))
    assert max(product_launches) <= LONGEST
    # Solving against the identity would take 4n³/3.
    assert 0.5 * 512**3 < sum(product_launches) < 1.1 * 512**3
    assert len(fractions) > 100
    assert fractions == sorted(fractions)


def test_ctrl_c_stops_a_large_inverse_part_way(driven, product_launches):
    a = regular((512, 512))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            gk.inv(a, device=driven, progress=lambda f: f and signal.raise_signal(signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, before)
    assert 0 < sum(product_launches) < 0.1 * 512**3
    assert_close(gk.inv(a, device=driven), np.linalg.inv(a))


INTERRUPTED_OFTEN = """
import signal, sys, threading, numpy as np, gausskit as gk

def solve():
    return gk.solve(2 * np.eye(4), np.ones(4), device=sys.argv[1]).sum()

solve(), solve()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for delay in np.random.default_rng(0).uniform(1e-5, 5e-4, 2000):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            solve()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
other = threading.Thread(target=lambda: print(solve()), daemon=True)
other.start()
other.join(20)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_ctrl_c_at_any_instant_leaves_the_device_free(driven):
    command = [sys.executable, "-c", INTERRUPTED_OFTEN, driven.info.id]
    assert subprocess.check_output(command, text=True) == "2.0\n"


@pytest.mark.parametrize("dtype", TYPES)
def test_long_lapack_calls_give_the_same_answers_aside(monkeypatch, dtype):
    a, b = regular((2, 50, 50), dtype), noise((2, 50, 3), dtype)
    directly = gk.inv(a, device="host"), gk.solve(a, b, device="host")
    monkeypatch.setattr(lapack, "_LONG_FROM_ORDER", 50)
    np.testing.assert_array_equal(gk.inv(a, device="host"), directly[0])
    np.testing.assert_array_equal(gk.solve(a, b, device="host"), directly[1])


# LAPACK is stood in for by a call that never returns, and is as deaf to signals.
ENDLESS_LAPACK = """
import ctypes, os, signal, sys, scipy.linalg
from gausskit.cli import main

def getrf(*arguments, **options):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    os.kill(os.getpid(), signal.SIGINT)
    ctypes.CDLL(None).sleep(1000)

find = scipy.linalg.get_lapack_funcs
scipy.linalg.get_lapack_funcs = lambda names, **options: [
    getrf if name == "getrf" else routine for name, routine in zip(names, find(names, **options))
]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signal masks")
def test_ctrl_c_does_not_wait_for_lapack(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(1024))
    command = [sys.executable, "-c", ENDLESS_LAPACK, "det", "a.npy", "--device", "host"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60).returncode == 130


AFTER_THE_MAIN_THREAD = """
import atexit, threading, numpy as np, gausskit as gk, scipy.linalg

def work():
    from gausskit.device.staging import Copiers

    copy = np.zeros(1 << 20)
    Copiers().copy(copy, np.ones(copy.size))
    print(gk.inv(2 * np.eye(1024), device="host").trace() + 100 * copy.mean())

atexit.register(work)
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
"""


def test_work_goes_on_after_the_main_thread_has_ended():
    printed = subprocess.check_output([sys.executable, "-c", AFTER_THE_MAIN_THREAD], text=True)
    assert printed.split() == ["612.0"] * 2


def test_a_long_batch_is_cut_into_short_launches(driven, monkeypatch, request):
    request.addfinalizer(gk.release_memory)
    counts, launch = [], batched.launch

    def spy(device, choose, job, arrays, *rest, **options):
        counts.append(arrays[0].shape[0])
        launch(device, choose, job, arrays, *rest, **options)

    for name in ("_LAUNCH_WORK", "_CPU_LAUNCH_WORK"):
        monkeypatch.setattr(batched, name, LONGEST)
    monkeypatch.setattr(batched, "launch", spy)
    gk.release_memory()
    a = regular((10_000, 4, 4))
    assert_close(gk.inv(a, device=driven), np.linalg.inv(a))
    assert sum(counts[1:]) == len(a)
    assert max(counts[1:]) * 4**3 <= LONGEST


def cost(job):
    """Calls, which include every launch and transfer, and the most host memory held."""
    job()
    tracemalloc.start()
    try:
        with cProfile.Profile() as profile:
            job()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return np.array([sum(entry.callcount for entry in profile.getstats()), peak])


def copies(matrix, count):
    return np.broadcast_to(matrix, (count, *matrix.shape))


JOBS = {
    "matrices": lambda k, on: gk.inv(copies(regular((4, 4)), 20_000 * k), device=on),
    "right-hand sides": lambda k, on: gk.solve(
        regular((130, 130)), noise((130, 200 * k)), device=on
    ),
    "cells": lambda k, on: gk.heat.evolve(noise((100 * k, 100)), steps=50, device=on),
    "steps": lambda k, on: gk.heat.evolve(noise((100, 100)), steps=50 * k, device=on),
}
SLOW_JOBS = {
    "factors": lambda k, on: gk.cholesky(copies(np.eye(4), 20_000 * k), device=on),
    "substitutions": lambda k, on: gk.cho_solve(
        (np.eye(130), True), noise((130, 200 * k)), device=on
    ),
    # Enough to be streamed at both sizes, which holds the result and a chunk at once.
    "triangles": lambda k, on: gk.solve_triangular(
        copies(np.eye(4), 30_000 * k), noise(4), device=on
    ),
    "fits": lambda k, on: gk.lstsq(noise((2000 * k, 20, 5)), noise(20), device=on),
    "rows": lambda k, on: gk.lstsq(noise((50_000 * k, 5)), noise(50_000 * k), device=on),
    "slabs": lambda k, on: gk.lstsq(noise((5000 * k, 130)), noise(5000 * k), device=on),
    "span": lambda k, on: gk.heat.evolve(noise((100, 100)), time=1e4 * k, accuracy=0.01, device=on),
    "cells over a span": lambda k, on: gk.heat.evolve(
        noise((100 * k, 100)), time=1e3, accuracy=0.01, device=on
    ),
    "cells at rest": lambda k, on: gk.heat.steady(**heated_wall((100, 100 * k)), device=on),
}


@pytest.mark.parametrize("name", [*JOBS, *slow(*SLOW_JOBS)])
@pytest.mark.parametrize("place", [*BACKENDS, "host"])
def test_ten_times_the_work_costs_at_most_ten_times_as_much(name, place):
    job = (JOBS | SLOW_JOBS)[name]
    usual, tenfold = (cost(lambda k=k: job(k, place)) for k in (1, 10))
    assert (tenfold < 11 * usual).all(), tenfold / usual
