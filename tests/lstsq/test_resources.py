"""The GPU kernels without a GPU, in a simulator and in CUDA's compiler, and the memory they use."""

import re

import numpy as np
import pytest
from device.notebook import Notebook, nvidia
from lapack import TYPES
from linalg.support import noise
from lstsq.harness import GRID, SLABS, check, tuned
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit.errors import DeviceMemoryError

F32, F64, C64, C128 = TYPES


@pytest.mark.parametrize(
    ("m", "n", "k", "sizes"),
    [
        (5, 2, 18, {}),
        (2, 9, 1, {"team": 2, "row_registers": 8}),
        (520, 2, 2, {"group": 32}),
        (70, 6, 1, GRID),
        pytest.param(300, 20, 1, SLABS | {"panel_group": 64}, marks=pytest.mark.slow),
        pytest.param(20, 40, 1, SLABS | {"panel_group": 64}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_no_races_or_bad_accesses(oclgrind, m, n, k, sizes):
    small = {"product_side": 8, "sweep_group": 32}
    with tuned(oclgrind, sizes), oclgrind.tuning.trying("blocked", small):
        check(oclgrind, noise((1, m, n), F32), noise((1, m, k), F32, 1))


def zeros(shape, dtype=F32):
    """With no memory behind them."""
    return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.mark.parametrize(
    ("dtype", "m", "n"),
    [
        (F32, 64, 7),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (F32, 64, 16),
                (C64, 8, 9),
                (F64, 9000, 64),
                (F64, 900, 200),
                (F64, 9000, 200),
            ]
        ),
    ],
    ids=str,
)
def test_cuda_builds_without_spills(nvrtc_text, dtype, m, n):
    card = nvidia(90)
    gk.lstsq_ex(zeros((m, n), dtype), zeros(m, dtype), device=card)
    assert card.programs
    for text, name in card.programs.items():
        assert set(re.findall(r"(\d+) bytes stack frame", nvrtc_text(text, 90))) == {"0"}, name


def allocated(card, shape, monkeypatch):
    """Beyond inputs and outputs, in copies of A, as if nothing were ever freed."""
    sizes, a, b = [], zeros(shape), zeros((*shape[:-1], 1))
    monkeypatch.setattr(card, "_allocate", lambda size: sizes.append(size) or object())
    monkeypatch.setattr("gausskit.linalg.run.streaming.is_needed", lambda *_: False)
    result = gk.lstsq_ex(a, b, device=card)
    outputs = result.value.nbytes + 13 * result.status.size
    return (sum(sizes) - a.nbytes - b.nbytes - outputs) / a.nbytes


@pytest.mark.parametrize("shape", [(2**16, 16, 4), (2**12, 128, 32), (5000, 1000, 8), (999, 7, 64)])
def test_a_batch_needs_no_workspace(monkeypatch, shape):
    assert allocated(nvidia(90), shape, monkeypatch) == 0


@pytest.mark.parametrize(
    "shape",
    [
        (8192, 2048),
        (3001, 3001),
        (2**17, 64),
        (2**17, 130),
        (130, 2**17),
        (32768, 129),
        (32768, 400),
    ],
)
def test_a_large_problem_needs_little_memory(monkeypatch, shape):
    assert 0 < allocated(nvidia(90), shape, monkeypatch) <= 1.3


@pytest.mark.parametrize(
    ("a", "b"),
    [((4000, 300, 200), (4000,)), ((30000, 20, 600), (30000,)), ((3000, 1, 64, 16), (100,))],
    ids=str,
)
def test_other_batches_go_in_pieces(monkeypatch, a, b):
    card, sizes, a, b = nvidia(90), [], zeros(a), zeros((*b, a[-2], 1))
    monkeypatch.setattr(card, "_allocate", lambda size: sizes.append(size) or object())
    monkeypatch.setattr("gausskit.linalg.run.streaming.is_needed", lambda *_: False)
    gk.lstsq_ex(a, b, device=card)
    assert 2**24 < max(size for size in sizes if size != a.nbytes) <= 2**27


@pytest.mark.parametrize("systems", [2, 7, 25])
def test_pieces_of_a_broadcast_batch(any_device, monkeypatch, systems):
    monkeypatch.setattr("gausskit.linalg.run.plan.FIT_WORKSPACE", systems * 16 * 5 * 8)
    a, b = noise((3, 1, 4, 16, 4), F64), noise((5, 1, 16, 1), F64, 1)
    a[2, 0, 1, :, 3] = a[2, 0, 1, :, 0]
    with pytest.warns(LinAlgWarning, match=r"2, 0, 1"):
        fit = gk.lstsq(a, b, device=any_device)
    np.testing.assert_allclose(fit.solution, np.linalg.pinv(a) @ b, atol=1e-12)
    np.testing.assert_array_equal(fit.rank, np.linalg.matrix_rank(a).repeat(5, 1))


def test_too_little_memory_is_explained():
    with pytest.raises(DeviceMemoryError, match=r"needs .* GiB.*Use a smaller type"):
        gk.lstsq(zeros((10**5, 10**5)), zeros(10**5), device=Notebook("opencl", alignment=256))
