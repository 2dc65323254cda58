"""Ctrl-C and SIGTERM wait for a save."""

import signal
import time

import pytest

import gausskit as gk


class Terminated(Exception):
    pass


@pytest.fixture(autouse=True)
def handlers():
    def terminate(*_):
        raise Terminated

    ours = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: terminate}
    before = {number: signal.signal(number, handler) for number, handler in ours.items()}
    yield
    after = {number: signal.signal(number, handler) for number, handler in before.items()}
    assert after == ours


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, Terminated)]
)
def test_a_signal_takes_effect_after_the_save(tmp_path, number, raised):
    checkpoint = gk.Checkpoint(tmp_path / "c")
    with checkpoint.open({}) as run:
        assert not run.due()
        signal.raise_signal(number)
        signal.raise_signal(number)  # a launcher's echo
        assert run.due()
        with pytest.raises(raised):
            run.save({"step": 4}, {}, note="")
    with checkpoint.open({}) as run:
        assert run.restored.values == {"step": 4}


def test_a_signal_after_the_last_save_is_not_lost(tmp_path):
    with pytest.raises(Terminated), gk.Checkpoint(tmp_path / "c").open({}):
        signal.raise_signal(signal.SIGTERM)


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    with gk.Checkpoint(tmp_path / "c").open({}):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.3)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
