"""The GPU kernels without a GPU, in a simulator and in CUDA's compiler, and the memory they use."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cholesky import harness, matrices
from engines import put
from lapack import TYPES
from linalg.support import assert_close, noise, regular

import gausskit as gk
from gausskit.device.info import Limits
from gausskit.device.tuning import table
from gausskit.linalg.blas.batched import Job, Option, Variant
from gausskit.linalg.cholesky.layout import choose

F32, F64, C64, C128 = TYPES


def check_with_one_failure(device, dtype, n, lower, sides):
    a, failing = (part[1:4:2] for part in matrices.nine_types(np.random.default_rng(0), n, dtype))
    harness.check(device, a, lower, sides, failing)


@pytest.mark.parametrize(
    ("dtype", "n", "lower", "sides"),
    [
        (C64, 7, False, 5),
        (F64, 33, True, 1),
        pytest.param(F32, 2, True, 37, marks=pytest.mark.slow),
        pytest.param(F32, 20, True, 1, marks=pytest.mark.slow),
        pytest.param(C64, 50, False, 2, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_no_races_or_bad_accesses_on_chip(oclgrind, dtype, n, lower, sides):
    check_with_one_failure(oclgrind, dtype, n, lower, sides)
    harness.check_triangle(oclgrind, dtype, n, sides, lower, "T", False)


def test_no_races_or_bad_accesses_in_blocks(oclgrind):
    small = {"largest_order": 0, "product_side": 8, "sweep_group": 32}
    narrow = {"largest_order": 0, "band": 32, "band_side": 8, "band_columns": 32, "kept_mib": 0}
    with oclgrind.tuning.trying("blocked", small), harness.tuned(oclgrind, **narrow):
        harness.check(oclgrind, matrices.definite((1, 40, 40), F32), lower=True)
        with oclgrind.tuning.trying("strips", {"largest_order": 0}):
            harness.check_triangle(oclgrind, F32, 40, 1, False, "T", True, count=1)


@pytest.mark.parametrize(
    ("dtype", "n", "sides"), [(F32, 70, 97), (C64, 20, 9), (F64, 70, 1)], ids=str
)
def test_no_races_or_bad_accesses_in_strips(oclgrind, dtype, n, sides):
    small = {"group": 64, "wide_group": 64}
    with harness.tuned(oclgrind, largest_order=0), oclgrind.tuning.trying("strips", small):
        harness.check_triangle(oclgrind, dtype, n, sides, sides > 1, "C", False, count=1)


def test_no_races_or_bad_accesses_in_scaled_and_transposed_lu(oclgrind):
    a, b = regular((2, 7, 7), C64), noise((2, 7, 2), C64)
    x = gk.lu_factor(a, equilibrate=True, device=oclgrind).solve(b, "T")
    assert_close(x, np.linalg.solve(a.transpose(0, 2, 1), b))


@pytest.mark.parametrize(
    ("dtype", "n", "variant", "arch"),
    [
        (F32, 32, Variant(Job.FACTOR), 90),
        (F64, 16, Variant(Job.SOLVE, packed=False, transposed=True), 90),
        (C64, 4, Variant(Job.INVERT), 75),
        (F32, 64, Variant(Job.SUBSTITUTE, several_sides=True, options=Option.GIVEN), 75),
        pytest.param(F64, 128, Variant(Job.FACTOR), 90, marks=pytest.mark.slow),
        pytest.param(F32, 70, Variant(Job.INVERT), 75, marks=pytest.mark.slow),
    ],
)
def test_a_triangle_stays_in_registers_on_cuda(nvrtc, dtype, n, variant, arch):
    limits = Limits(compute_units=1, max_allocation=1, alignment=1, shuffles=True, nvidia_arch=arch)
    sizes = {**table("cholesky")["default"], **table("cholesky")["nvidia"]}
    layout = choose(SimpleNamespace(limits=limits, tuning=lambda *_: sizes), dtype, n, variant)
    report = nvrtc(layout.source, dtype=dtype, group=layout.group, arch=arch, **layout.defines)
    # The compiler may spill a few registers by choice. The least of these has 80 bytes.
    assert int(re.search(r"(\d+) bytes stack frame", report)[1]) < 64


@pytest.mark.slow
def test_the_solve_on_matrix_units_compiles_for_cuda(nvrtc):
    path = Path(gk.__file__).with_name("linalg") / "blas/kernels/strips_mma.cl"
    assert "registers" in nvrtc(path, dtype=C128, group=128, COLUMNS=16, SLOTS=2, RESIDENT=4)


@pytest.mark.parametrize(
    ("dtype", "arch"), [(F32, 90), pytest.param(C128, 75, marks=pytest.mark.slow)], ids=str
)
def test_blocked_kernels_compile_for_cuda(nvrtc, dtype, arch):
    for name, group, defines in [
        ("cholesky/kernels/panel.cl", 256, {"N": 32, "SIDE": 16, "EXTRA": 4}),
        ("cholesky/kernels/copies.cl", 64, {"RUN": 1}),
        ("cholesky/kernels/load.cl", 256, {}),
        ("cholesky/kernels/condition.cl", 256, {}),
        ("kernels/transform.cl", 256, {}),
        ("blas/kernels/cascade.cl", 128, {"RELAYED": 1}),
    ]:
        path = Path(gk.__file__).with_name("linalg") / name
        assert "registers" in nvrtc(path, dtype=dtype, group=group, arch=arch, **defines)


@pytest.mark.parametrize("n", [2048, pytest.param(4097, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("function", [gk.cholesky, gk.cho_factor])
def test_a_large_factorisation_needs_little_memory(each_runtime, monkeypatch, function, n):
    """Every allocation is counted, the result's too, as if none were ever freed."""
    device = each_runtime
    a = put(device, np.eye(n, dtype=F32) * 4)
    allocate, sizes = device._allocate, []
    monkeypatch.setattr(device, "_allocate", lambda size: sizes.append(size) or allocate(size))
    with harness.tuned(device, kept_mib=8):
        result = function(a, device=device)
    assert 1 <= sum(sizes) / a.nbytes <= 1.2
    factor = result if function is gk.cholesky else result[0]
    np.testing.assert_array_equal(factor.get(), np.eye(n) * 2)


def test_a_batch_that_is_too_large_to_copy_is_solved_where_it_lies(device, monkeypatch):
    if device.limits.cpu_kernels:
        pytest.skip("GPUs only")
    a, b = matrices.definite((70, 40, 40), F32), noise((70, 40, 8), F32)
    given, allocate, sizes = (put(device, a), put(device, b)), device._allocate, []
    monkeypatch.setattr("gausskit.linalg.blas.stacks.room_on", lambda _: a.nbytes - 1)
    monkeypatch.setattr(device, "_allocate", lambda size: sizes.append(size) or allocate(size))
    x = gk.solve(*given, assume_a="pos", device=device)
    assert max(sizes) < a.nbytes
    assert_close(x.get(), np.linalg.solve(a, b))
