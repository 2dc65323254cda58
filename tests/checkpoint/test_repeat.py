"""Repeated inversion, and runs that move between devices."""

import logging
import signal

import numpy as np
import pytest

import gausskit as gk
from gausskit.linalg import repeat
from gausskit.linalg.keywords import assuming
from gausskit.linalg.repeat import invert_repeatedly


def matrix(*shape):
    return np.random.default_rng(shape).standard_normal(shape) + 2 * np.sqrt(shape[-1]) * np.eye(
        shape[-1]
    )


def interrupt_at(fraction):
    """A progress callback that presses Ctrl-C once."""
    pressed = []

    def progress(done):
        if done >= fraction and not pressed:
            pressed.append(signal.raise_signal(signal.SIGINT))

    return progress


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_each_inverse_is_the_next_input(any_device):
    a, seen = matrix(4, 4), []
    result = invert_repeatedly(a.T, 5, device=any_device, progress=seen.append)
    np.testing.assert_allclose(result.value, np.linalg.inv(a.T), atol=1e-14)
    assert (result.status, result.rcond.shape) == (gk.Status.OK, ())
    assert seen == sorted(seen)
    assert {0.2, 1.0} <= set(seen)
    np.testing.assert_allclose(invert_repeatedly(a, 6, device=any_device).value, a, atol=1e-13)


def test_a_stack_keeps_each_matrix_first_failure(any_device, tmp_path):
    stack = np.array([np.diag([2.0, 4, 8, 16]), np.ones((4, 4)), np.diag([1, 1, 1, 1e-18])] * 2)
    stack[4, 0, 0] = np.nan
    checkpoint = gk.Checkpoint(tmp_path / "c")
    for count in (2, 3):
        result = invert_repeatedly(
            stack.reshape(2, 3, 4, 4), count, device=any_device, checkpoint=checkpoint
        )
    assert result.status.tolist() == [[0, 2, 1], [0, 3, 1]]
    assert result.rcond[0, 1] == 0
    assert np.diag(result.value[1, 0]).tolist() == [1 / 2, 1 / 4, 1 / 8, 1 / 16]


def test_a_singular_matrix_ends_the_run_at_once():
    assert invert_repeatedly(np.zeros((2, 2)), 10**12).status == gk.Status.SINGULAR


def test_bad_input():
    for a, count, options in [
        (np.ones((2, 3)), 1, {}),
        (np.eye(2), 0, {}),
        (np.eye(2), 1, {"operation": assuming("inv", "half")}),
        (np.eye(2), 1, {"device": "abacus"}),
    ]:
        with pytest.raises(ValueError, match=r"square|1 or more|precision must|unknown device"):
            invert_repeatedly(a, count, **options)


def test_ctrl_c_then_resume_then_extend(tmp_path, caplog):
    a, checkpoint = matrix(6, 6), gk.Checkpoint(tmp_path / "c")
    with pytest.raises(KeyboardInterrupt):
        invert_repeatedly(a, 10, checkpoint=checkpoint, progress=interrupt_at(0.3))
    caplog.set_level(logging.INFO)
    for count, resumed_at in ((10, "3 of 10"), (10, "10 of 10"), (15, "10 of 10")):
        caplog.clear()
        result = invert_repeatedly(a, count, checkpoint=checkpoint)
        assert f"at inversion {resumed_at}" in caplog.text
        assert np.array_equal(result.value, invert_repeatedly(a, count).value)
    with pytest.raises(gk.CheckpointError, match="at inversion 15, past the 14"):
        invert_repeatedly(a, 14, checkpoint=checkpoint)
    with pytest.raises(gk.CheckpointError, match="another job"):
        invert_repeatedly(a.T, 15, checkpoint=checkpoint)


def test_ctrl_c_does_not_wait_for_the_end_of_a_long_inversion(tmp_path):
    def halve(a, progress):
        if a[0, 0] == 2:
            signal.raise_signal(signal.SIGINT)
            progress(0.5)
            pytest.fail("the inversion went on")
        return gk.Result(a / 2, 0, 1.0, "")

    a, checkpoint = np.array([[8.0]]), gk.Checkpoint(tmp_path / "c")
    with pytest.raises(KeyboardInterrupt):
        repeat.repeat(
            repeat.Inversions(halve, ""), a, 9, None, checkpoint=checkpoint, progress=None
        )
    assert invert_repeatedly(a, 3, checkpoint=checkpoint).value == 0.5


def inversions(device, progress=None, checkpoint=None, n=4):
    options = {"device": device, "progress": progress, "checkpoint": checkpoint}
    return invert_repeatedly(matrix(n, n), 21, **options).value


def large_inversions(*arguments):
    return inversions(*arguments, n=300)


def heat(device, progress=None, checkpoint=None):
    def callback(now):
        if progress:
            progress(now.steps / 200)

    options = {"device": device, "callback": callback, "checkpoint": checkpoint}
    return gk.heat.evolve(matrix(40, 40), steps=200, every=20, **options).u


def batch(device, progress=None, checkpoint=None):
    options = {"device": device, "progress": progress, "checkpoint": checkpoint}
    return gk.inv_ex(matrix(1000, 4, 4), **options).value


def check_move(work, first, second, tmp_path, monkeypatch, caplog):
    for device in {first, second} - {"host"}:
        if device not in {d.backend for d in gk.devices()}:
            pytest.skip(f"needs {device}")
    for name in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(f"gausskit.linalg.run.streaming.{name}", 20_000)
    checkpoint, seen = gk.Checkpoint(tmp_path / "c"), []
    with pytest.raises(KeyboardInterrupt):
        work(first, interrupt_at(0.4), checkpoint)
    with caplog.at_level(logging.INFO):
        resumed = work(second, seen.append, checkpoint)
    assert "resuming from" in caplog.text
    assert 0.4 < seen[0] < 1
    np.testing.assert_allclose(resumed, work("host"), rtol=0, atol=1e-12 * abs(resumed).max())


@pytest.mark.parametrize("work", [inversions, heat, batch])
@pytest.mark.parametrize(("first", "second"), [("opencl", "host"), ("host", "opencl")])
def test_a_run_resumes_on_another_device(work, first, second, tmp_path, monkeypatch, caplog):
    check_move(work, first, second, tmp_path, monkeypatch, caplog)


@pytest.mark.gpu
@pytest.mark.parametrize("work", [inversions, large_inversions, heat, batch])
@pytest.mark.parametrize("second", ["opencl", "host"])
def test_a_cuda_checkpoint_resumes_elsewhere(work, second, tmp_path, monkeypatch, caplog):
    check_move(work, "cuda", second, tmp_path, monkeypatch, caplog)
