"""Batches in host memory that go through a device a chunk at a time."""

import contextlib
import dataclasses
import tracemalloc
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from linalg.support import assert_close, noise, regular

import gausskit as gk
from gausskit.linalg.run import streaming


@pytest.fixture
def small_chunks(monkeypatch):
    for name in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(streaming, name, 8000)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=1, max_side=4),
    size=st.integers(1, 20),
    stop=st.floats(0, 1),
)
def test_chunks_tile_a_broadcast_batch_from_any_start(tmp_path_factory, shapes, size, stop):
    a, b = (noise((*shape, 1, 1), seed=seed) for seed, shape in enumerate(shapes.input_shapes))
    checkpoint = gk.Checkpoint(tmp_path_factory.mktemp("chunks") / "run", every=0)
    fractions = [0]

    def interrupt(fraction):
        fractions.append(fraction)
        if fraction > stop:
            raise Stop

    with mock.patch.object(streaming, "CPU_CHUNK", 16 * size), contextlib.suppress(Stop):
        gk.solve(a, b, device="host", checkpoint=checkpoint, progress=interrupt)
    np.testing.assert_allclose(gk.solve(a, b, device="host", checkpoint=checkpoint), b / a, 1e-15)
    steps = np.diff(fractions) * (a + b).size
    assert ((steps > 0) & (steps < size + 1.5)).all()


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("a", "b"), [((500,), (500,)), ((), (900,)), ((500,), ()), ((3, 1), (300,)), ((7,), (60, 1))]
)
def test_chunks_give_the_whole_answer(any_device, a, b):
    a, b = regular((*a, 4, 4)), noise((*b, 4, 1), np.float32)
    fractions = []
    x = gk.solve(a, b, device=any_device, progress=fractions.append)
    assert_close(x, np.linalg.solve(a, b))
    assert len(fractions) >= 3
    assert all(earlier < later for earlier, later in pairwise(fractions))
    assert fractions[-1] == 1


@pytest.mark.usefixtures("small_chunks")
def test_verdicts_keep_their_places(any_device):
    a = regular((20, 30, 4, 4))
    a[17, 3, :, 2] = 0
    assert np.argwhere(gk.inv_ex(a, device=any_device).status).tolist() == [[17, 3]]
    assert_close(gk.det(a, device=any_device), np.linalg.det(a))
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[17, 3\] .* column 3"):
        gk.inv(a, device=any_device)


@pytest.mark.usefixtures("small_chunks")
def test_a_shared_matrix_is_factored_once(place, factored):
    a, b = regular((2, 1, 40, 40)), noise((100, 40, 1))
    assert_close(gk.solve(a, b, device=place), np.linalg.solve(a, b))
    assert factored == [("float64", 1)] * 2


def test_a_file_larger_than_the_device_streams_in_bounded_memory(device, tmp_path, monkeypatch):
    count, memory = 100_000, 4 << 20
    a = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float64, (count, 4, 4))
    out = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (count, 4, 4))
    a[:] = regular(a.shape)
    gk.inv(a[:2], device=device)
    monkeypatch.setattr(device, "available_bytes", lambda: memory)
    monkeypatch.setattr(device, "info", dataclasses.replace(device.info, memory=memory))
    tracemalloc.start()
    try:
        assert gk.inv(a, device=device, out=out) is out
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert a.nbytes > 3 * memory
    assert peak < a.nbytes / 5
    assert_close(out, np.linalg.inv(a))


class Stop(Exception):
    pass


def stop_halfway(fraction):
    if fraction > 0.5:
        raise Stop


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("resume_on_host", [False, True])
def test_an_interrupted_batch_resumes(any_device, tmp_path, resume_on_host):
    a = regular((3, 70, 4, 4))
    a[0, 5] = 0
    checkpoint = gk.Checkpoint(tmp_path / "run", every=0)
    whole = gk.inv_ex(a, device=any_device)
    with pytest.raises(Stop):
        gk.inv_ex(a, device=any_device, checkpoint=checkpoint, progress=stop_halfway)
    with pytest.raises(gk.CheckpointError, match="operands"):
        gk.inv_ex(a + 1, device=any_device, checkpoint=checkpoint)

    fractions = []
    device = "host" if resume_on_host else any_device
    resumed = gk.inv_ex(a, device=device, checkpoint=checkpoint, progress=fractions.append)
    assert fractions[0] > 0.5
    np.testing.assert_array_equal(resumed.status, whole.status)
    for field in ("value", "rcond"):
        ours, expected = getattr(resumed, field), getattr(whole, field)
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-14 * resume_on_host)
