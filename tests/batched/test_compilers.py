"""The GPU kernels without a GPU: races and bad accesses in a simulator, and CUDA's resources."""

import re
from types import SimpleNamespace

import lapack
import numpy as np
import pytest
from batched import harness
from lapack import TYPES

from gausskit.device.info import Limits
from gausskit.device.tuning import table
from gausskit.linalg.blas.batched import Job, Variant
from gausskit.linalg.lu.layout import choose

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = TYPES


@pytest.mark.parametrize(
    ("dtype", "n", "k"), [(FLOAT32, 2, 37), (COMPLEX64, 7, 1), (FLOAT64, 33, 2)], ids=str
)
def test_no_races_or_bad_accesses(oclgrind, dtype, n, k):
    rng = np.random.default_rng(0)
    a, singular = (part[3:5] for part in lapack.eleven_types(rng, n, dtype))
    b = lapack.right_sides(rng, a, k)
    harness.check_invert(oclgrind, a, singular)
    harness.check_solve(oclgrind, a, b, singular)
    harness.check_factor(oclgrind, a, b, singular)


@pytest.mark.slow
@pytest.mark.parametrize("n", [13, 20])
def test_nor_in_tiles(oclgrind, n):
    harness.check_tiled_solve(oclgrind, n)


@pytest.mark.parametrize(
    ("dtype", "n", "operation", "arch"),
    [
        (FLOAT32, 32, Job.INVERT, 90),
        (FLOAT32, 18, Job.SOLVE, 75),
        (FLOAT64, 16, Job.SOLVE, 90),
        (FLOAT64, 128, Job.INVERT, 90),
        (COMPLEX64, 4, Job.FACTOR, 75),
        (FLOAT32, 70, Job.SOLVE, 75),
    ],
    ids=str,
)
def test_a_matrix_stays_in_registers_on_cuda(nvrtc, dtype, n, operation, arch):
    limits = Limits(compute_units=1, max_allocation=1, alignment=1, shuffles=True, nvidia_arch=arch)
    sizes = {**table("batched")["default"], **table("batched")["nvidia"]}
    sizes |= sizes["float32"] if dtype == FLOAT32 else {}
    layout = choose(
        SimpleNamespace(limits=limits, tuning=lambda *_: sizes), dtype, n, Variant(operation)
    )
    report = nvrtc(layout.source, dtype=dtype, group=layout.group, arch=arch, **layout.defines)
    # The compiler may spill a few registers by choice. The least of these matrices has 128 bytes.
    assert int(re.search(r"(\d+) bytes stack frame", report)[1]) < 64
