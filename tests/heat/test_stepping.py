"""Each stepping kernel against the reference, and the promises that runs and slabs rest on."""

import itertools
import re
import tracemalloc
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from heat.reference import random_problem, reference_steps

from gausskit.device.info import Limits
from gausskit.device.selection import host_info
from gausskit.device.tuning import Tuning
from gausskit.heat import Convective, Flux, evolve
from gausskit.heat.problem.statement import COEFFICIENTS, make_problem
from gausskit.heat.transient import tilings
from gausskit.heat.transient.scheme import Scheme
from gausskit.heat.transient.steppers import make_stepper
from gausskit.heat.transient.tilings import choose_tiling

COOL, WARM = Convective(h=2, ambient=3), Flux(0.4)
F32, F64 = np.float32, np.float64

# Shape, type, boundary and per-cell coefficients. Each spans several of `small_tiles`' tiles.
CASES = {
    "rod": ((1301,), F32, "fixed", ()),
    "rod-mixed": ((1301,), F64, [(COOL, WARM)], COEFFICIENTS),
    "plane": ((75, 261), F32, "fixed", ()),
    "plane-mixed": ((41, 131), F64, [(WARM, COOL), "periodic"], COEFFICIENTS),
    "volume": ((40, 27, 35), F32, ["periodic", (WARM, "fixed"), (COOL, "insulated")], ()),
    "volume-mixed": ((9, 27, 35), F32, [(COOL, "fixed"), COOL, (WARM, COOL)], COEFFICIENTS),
}
cases = pytest.mark.parametrize("case", CASES)


def small_tiles(device, **changes):
    """Sizes at which a small grid has tiles of every kind."""
    if device == "host":
        return nullcontext()
    if device.limits.cpu_kernels:
        sizes = {"rod": {"depth": 40, "cells": 300}, "plane": {"depth": 5, "cells": 70, "rows": 17}}
        sizes["volume"] = {"depth": 3, "cells": 20, "rows": 8}
    else:
        common = {"threads": 32, "cells": 4, "groups": 1, "unroll": 1}
        sizes = {"rod": {**common, "depth": 40, "cells": 8}, "plane": {**common, "depth": 3}}
        sizes["volume"] = {**common, "depth": 2, "threads_across": 4, "rows": 2}
    table = {
        f"{grid}_{kind}{key}": value
        for grid, values in sizes.items()
        for key, value in (values | changes).items()
        for kind in ("", "mixed_")
    }
    return device.tuning.trying("heat", {"resident_cells": 0, **table})


def started(u, arguments, device, tol=None):
    problem = make_problem(u.shape, u.dtype, **arguments)
    stepper = make_stepper(problem, None if device == "host" else device)
    stepper.write(u)
    stepper.dt = 0.9 * stepper.stable_dt()
    stepper.prepare(stepper.dt, tol)
    return stepper


def assert_matches_reference(field, u, steps, dt, arguments):
    expected = reference_steps(u, steps, dt, **arguments)
    bound = (steps + 4) * np.finfo(u.dtype).eps * np.abs(expected).max()
    assert np.abs(field - expected).max() <= bound


def check_against_reference(device, shape, dtype, boundary, per_cell, steps):
    u, arguments = random_problem(0, shape, dtype, boundary, per_cell)
    run = evolve(u, steps=steps, tol=1e-30, device=device, **arguments)
    assert run.dt == pytest.approx(evolve(u, steps=0, device="host", **arguments).dt, rel=1e-6)
    assert_matches_reference(run.u, u, run.steps, run.dt, arguments)


@cases
def test_matches_the_reference(case, any_device):
    with small_tiles(any_device):
        check_against_reference(any_device, *CASES[case], steps=90 if "rod" in case else 12)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 3), (3, 4, 5)])
def test_grids_of_a_few_cells(shape, any_device):
    boundary = ["periodic", (WARM, "insulated"), (COOL, WARM)]
    check_against_reference(any_device, shape, F32, boundary, (), steps=40)


def test_every_runtime_at_its_own_sizes(each_runtime):
    check_against_reference(each_runtime, (150, 1100), F32, "fixed", (), steps=35)


@cases
def test_passes_and_sweeps_can_be_cut_anywhere(case, device):
    u, arguments = random_problem(1, *CASES[case])
    with small_tiles(device):
        fused, single, cut = (started(u, arguments, device) for _ in range(3))
    steps = min(2 * fused.depth + 1, 81)
    fused.advance(steps)
    for _ in range(steps):
        single.advance(1)
    assert np.array_equal(fused.read(), single.read())

    rng = np.random.default_rng(1)
    while steps:
        count = min(steps, int(rng.choice([cut.depth, rng.integers(1, cut.depth + 1)])))
        edges = [0, *np.sort(rng.integers(0, len(u), 3)).tolist(), len(u)]
        for part in rng.permutation(4):
            cut.sweep(count, range(edges[part], edges[part + 1]))
        cut.swap()
        steps -= count
    assert np.array_equal(fused.read(), cut.read())


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("passes", [(2,), (1, 1)], ids=str)
def test_two_steps_fused_or_not(passes, tiled, device):
    u = np.array([1, 0, 0, 0, 0, 10], F32 if tiled else F64)
    with small_tiles(device) if tiled else nullcontext():
        stepper = started(u, {}, device)
    stepper.prepare(0.5, None)
    for steps in passes:
        stepper.advance(steps)
    assert stepper.read().tolist() == [1, 0.5, 0.25, 2.5, 5, 10]


@pytest.mark.parametrize("case", ["rod", "plane"])
def test_the_field_does_not_depend_on_tiles_or_depth(case, device):
    u, arguments = random_problem(2, *CASES[case])
    with small_tiles(device):
        small = evolve(u, steps=100, device=device, **arguments)
    assert np.array_equal(small.u, evolve(u, steps=100, device=device, **arguments).u)


@cases
def test_a_sweep_keeps_to_its_rows(case, any_device):
    u, arguments = random_problem(3, *CASES[case])
    rows = range(len(u) // 3, 2 * len(u) // 3)
    with small_tiles(any_device):
        expected = started(u, arguments, any_device)
        steps = min(expected.depth, 2)
        changes = []
        for _ in range(steps):
            expected.advance(1)
            changes.append(expected.survey(rows).change)
        for tol, moves in ((changes[-1], True), (np.nextafter(changes[-1], np.inf), False)):
            stepper = started(u, arguments, any_device, tol)
            poisoned = np.full_like(u, np.nan)
            stepper.swap()
            stepper.write(poisoned)
            stepper.swap()
            needed = slice(rows.start - steps, rows.stop + steps)
            poisoned[needed] = u[needed]
            stepper.write(poisoned)
            stepper.sweep(steps, rows, thorough=True)
            written = stepper.read(spare=True)
            assert np.array_equal(written[rows], expected.read(rows))
            assert np.isnan(np.delete(written, rows, axis=0)).all()
            assert stepper.moving(steps)[-1] == moves


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "boundary", "per_cell"),
    [
        CASES["volume-mixed"][1:],
        pytest.param(
            F64, [WARM, (WARM, "fixed"), "fixed"], ["conductivity"], marks=pytest.mark.slow
        ),
    ],
)
def test_short_lines_give_the_field_of_any_others(dtype, boundary, per_cell, device, monkeypatch):
    if not device.limits.cpu_kernels:
        pytest.skip("only CPUs have a kernel for them")
    u, arguments = random_problem(6, (7, 70, 37), dtype, boundary, per_cell)
    tol = 1.001 * evolve(u, steps=20, device=device, **arguments).max_change
    short = evolve(u, steps=40, tol=tol, device=device, **arguments)
    monkeypatch.setattr(tilings, "_SHORT_LINES", range(1, 2))
    with small_tiles(device):
        other = evolve(u, steps=40, tol=tol, device=device, **arguments)
    assert short.steps == other.steps <= 20
    assert np.array_equal(short.u, other.u)


@pytest.mark.slow
def test_short_lines_keep_in_bounds(oclgrind, monkeypatch):
    limits = Limits(compute_units=2, max_allocation=1 << 24, alignment=64, cpu_kernels=True)
    monkeypatch.setattr(oclgrind, "limits", limits)
    monkeypatch.setattr(tilings, "_WHOLE_GRID_CPU_CELLS", 0)
    check_against_reference(oclgrind, (3, 4, 21), *CASES["volume-mixed"][1:], steps=3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", ["rod", "plane"])
@pytest.mark.parametrize("field", ["one hot cell", "rounding noise"])
@pytest.mark.slow_if_portable
def test_the_stopping_step_is_exact(case, field, device):
    u, arguments = random_problem(4, *CASES[case])
    if field == "one hot cell":
        # Samples of the cells miss this.
        u[:] = 0
        u[(21,) * u.ndim] = 1
    else:
        # Here the largest change falls and rises again.
        u = 1 + np.floor(u * 40) * np.finfo(u.dtype).eps
    with small_tiles(device):
        stepper = started(u, arguments, device)
        changes = np.array([stepper.step().change for _ in range(130)])
        for step in (1, 2, 3, 4, 7, 40, 41, 81, 120):
            tol = np.nextafter(changes[step - 1], np.inf)
            run = evolve(u, steps=130, tol=tol, device=device, **arguments)
            assert run.steps == 1 + np.argmax(changes < tol)
            assert np.array_equal(run.u, evolve(u, steps=run.steps, device=device, **arguments).u)


def test_a_uniform_run_holds_two_fields(device):
    u = np.zeros((150, 1100), F32)
    with small_tiles(device), mock.patch.object(device, "empty", wraps=device.empty) as empty:
        evolve(u, steps=20, device=device)
    sizes = [np.prod(call.args[0]) * np.dtype(call.args[1]).itemsize for call in empty.mock_calls]
    assert 2 * u.nbytes <= sum(sizes) < 2.2 * u.nbytes


def test_a_uniform_run_on_the_host_holds_two_fields():
    u = np.random.default_rng(0).random((2000, 2000), F32)
    tracemalloc.start()
    try:
        evolve(u, steps=2, tol=1e-9, device="host")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2 * u.nbytes <= peak < 2.2 * u.nbytes


def test_a_short_run_waits_for_its_device_three_times(device):
    """Once to check the field, once for all the fused steps, and once for the last step."""
    u = np.random.default_rng(0).random(100)
    # Unlike monkeypatch, this leaves no attribute on the shared device to hide its class's method.
    with mock.patch.object(device, "download", wraps=device.download) as download:
        assert evolve(u, steps=20_000, dt=0.01, tol=1e-30, device=device).steps == 20_000
    fetched = [call.args[0].size for call in download.mock_calls]
    assert len(fetched) == 3 + 1
    assert fetched[-1] == u.size


@pytest.mark.parametrize(
    ("shape", "boundary", "per_cell", "cpu_kernels"),
    [
        ((301,), "periodic", ("conductivity",), False),
        ((9, 131), [(WARM, COOL), "periodic"], (), False),
        ((8, 17, 18), ["periodic", COOL, (WARM, "fixed")], ("conductivity",), False),
        ((3, 4, 5), ["periodic", COOL, (WARM, "fixed")], COEFFICIENTS, False),
        ((3, 9, 21), ["periodic", COOL, (WARM, "fixed")], COEFFICIENTS, True),
    ],
)
def test_no_race_or_stray_access(shape, boundary, per_cell, cpu_kernels, oclgrind, monkeypatch):
    limits = Limits(
        compute_units=1 + cpu_kernels, max_allocation=1 << 24, alignment=64, cpu_kernels=cpu_kernels
    )
    monkeypatch.setattr(oclgrind, "limits", limits)
    with nullcontext() if np.prod(shape) < 100 else small_tiles(oclgrind, depth=2):
        check_against_reference(oclgrind, shape, F32, boundary, per_cell, steps=4)


@pytest.mark.parametrize("shape", [(1000,), (1 << 26,), (8192, 8192), (512, 512, 512)], ids=str)
def test_nvidia_sizes_compile_for_cuda(shape, nvrtc):
    class Card:
        limits = Limits(
            compute_units=100, max_allocation=1, alignment=1, max_group=1024,
            local_memory=48 * 1024, shuffles=True,
        )  # fmt: skip
        tuning = Tuning(host_info(), ("default", "nvidia", "cuda", "hopper"))

    problem = make_problem(shape, np.dtype(F32))
    tiling = choose_tiling(Card, Scheme(problem))
    report = tiling.build(lambda path, name, **options: nvrtc(path, **options))
    # An array that has left the registers would show as a large frame.
    assert int(re.search(r"(\d+) bytes stack frame", report)[1]) < 128


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("per_cell", [(), COEFFICIENTS], ids=["uniform", "mixed"])
@pytest.mark.parametrize("shape", [(70001,), (301, 1203), (50, 131, 141)], ids=str)
def test_full_sized_tiles(shape, per_cell, dtype, device):
    faces = itertools.cycle(
        [(COOL, WARM), "periodic", ("insulated", "fixed")][:: 1 if per_cell else -1]
    )
    boundary = [next(faces) for _ in shape]
    check_against_reference(
        device, shape, dtype, boundary, per_cell, 300 if len(shape) == 1 else 18
    )


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2**31 + 1001,), (46400, 46400), (1300, 1300, 1300)], ids=str)
def test_offsets_are_64_bit(shape):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.runtime.memGetInfo()[0] < 30 << 30:
        pytest.skip("needs 30 GiB")
    corner = (slice(-40, None),) * len(shape)
    small = np.zeros((40,) * len(shape), F32)
    small[(-3,) * len(shape)] = 1
    u = cupy.zeros(shape, F32)
    u[corner] = cupy.asarray(small)
    run, expected = (evolve(field, steps=20, device="cuda") for field in (u, small))
    assert np.array_equal(run.u[corner].get(), expected.u)
    assert run.max_change == expected.max_change


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(48))
def test_random_problems(seed, device):
    rng = np.random.default_rng(seed)
    ndim = (1, 2, 2, 3, 3)[seed % 5]
    faces = ["fixed", "insulated", COOL, WARM]
    boundary = [
        "periodic" if rng.random() < 0.3 else tuple(faces[i] for i in rng.integers(0, 4, 2))
        for _ in range(ndim)
    ]
    per_cell = [name for name in COEFFICIENTS if rng.random() < 0.35]
    dtype, longest = (F32, F64)[seed % 2], (40000, 700, 130)[ndim - 1]
    for _ in range(4):
        sizes = rng.integers(1, np.where(rng.random(ndim) < 0.2, 6, longest))
        steps = int(rng.integers(1, 300 if ndim == 1 else 20))
        check_against_reference(device, tuple(sizes.tolist()), dtype, boundary, per_cell, steps)
