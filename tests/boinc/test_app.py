"""The application's side of the protocol."""

import logging
import os
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gausskit as gk
from gausskit.boinc import App, Exit, Task, gpu
from gausskit.boinc import app as app_module
from gausskit.device.info import DeviceInfo


def exit_status(program):
    with pytest.raises(SystemExit) as stop, App() as app:
        program(app)
    return stop.value.code


def test_init_data_is_read_leniently_and_the_account_key_never(slot, caplog):
    slot.describe(wu_name="a&amp;b", ncpus="2.000000", checkpoint_period=0, gpu_device_num="?")
    with caplog.at_level(logging.DEBUG), App() as app:
        slot.post("<resume/>")
        assert not app.standalone
        assert app.task == Task(wu_name="a&b", ncpus=2, slot=2, client_pid=os.getpid())
        assert slot.account_key not in repr(app.task) + repr(vars(app)) + caplog.text


def test_logical_names(slot):
    linked = slot.link("input")
    (slot.path / "copied").write_bytes(b"\xff\x00<soft_link>" + bytes(range(256)))
    (slot.path / "dangling").symlink_to(slot.project / "out")
    with App() as app:
        assert app.resolve("input") == linked
        assert app.resolve("dangling") == slot.project / "out"
        for name in ("copied", "absent"):
            assert app.resolve(name) == slot.path / name


def test_progress_and_cpu_time_reach_the_client(slot):
    slot.describe(wu_cpu_time=1e6, fraction_done_start=0.5, fraction_done_end=0.7)
    with App() as app:
        app.progress(0.25)
        status = slot.status()
        assert status["fraction_done"] == pytest.approx(0.55)
        assert status["checkpoint_cpu_time"] == 1e6 < status["current_cpu_time"]
        seen = set()
        for _ in range(2):  # microseconds of work apart, on top of a million seconds
            app.checkpoint_done()
            seen.add(slot.status()["checkpoint_cpu_time"])
        assert len(seen - {1e6}) == 2


def test_the_last_status_waits_for_a_full_channel(slot, monkeypatch):
    monkeypatch.setattr(gk.boinc.link, "_TICKS_FOR_LAST_WORDS", 5000)
    slot.leave("stale", 5120)
    with ThreadPoolExecutor() as pool, App():
        client = pool.submit(lambda: time.sleep(0.2) or slot.take(5120))
    assert client.result() == "stale"
    assert "<fraction_done>1.0" in slot.take(5120)


def test_checkpoints_follow_the_volunteers_period(slot):
    slot.describe(checkpoint_period=1e6, wu_cpu_time=5)
    with App() as app:
        assert not app.checkpoint_due()
        slot.describe(checkpoint_period=1e-9, wu_cpu_time=99)
        slot.post("<reread_app_info/>")
        assert app.checkpoint_due()
        assert app.task.wu_cpu_time == 5


@pytest.mark.parametrize(
    ("ending", "code"), [("<resume/>", None), ("<quit/>", 0), ("<abort/>", 194)]
)
def test_a_suspended_task_waits_for_the_client(slot, ending, code):
    with ThreadPoolExecutor() as pool, App() as app:
        slot.post("<suspend/>")
        work = pool.submit(app.progress, 0.5)
        time.sleep(0.05)
        waited = not work.done()
        slot.post(ending)
        assert waited
        assert getattr(work.exception(30), "code", None) == code


def test_quit_lets_the_program_checkpoint_first(slot):
    (slot.path / "boinc_finish_called").touch()

    def program(app):
        with app.checkpoint().open({}) as run:
            assert not run.due()
            slot.post("<quit/>")
            app.progress(0.5)
            assert run.due()
            run.save({"step": 9}, {}, note="")

    assert exit_status(program) == 0
    assert not slot.finished
    with App() as app, app.checkpoint().open({}) as run:
        assert run.restored.values == {"step": 9}
    assert (slot.path / "boinc_finish_called").read_text() == "0\n"
    assert not (slot.path / "boinc_lockfile").exists()


def test_quit_does_not_wait_long_for_a_checkpoint(slot, monkeypatch):
    monkeypatch.setattr(app_module, "_QUIT_GRACE_SECONDS", 0.0)
    assert exit_status(lambda app: (app.checkpoint(), slot.post("<quit/>"), app.progress(0))) == 0
    assert not slot.finished


def test_a_task_starts_again_when_all_its_checkpoints_are_damaged(slot):
    (slot.path / "checkpoint").write_bytes(bytes(99))
    warns = pytest.warns(RuntimeWarning, match="starting again")
    with App() as app, warns, app.checkpoint().open({}) as run:
        assert run.restored is None
    assert not (slot.path / "checkpoint").exists()


@pytest.mark.parametrize("by_pid", [True, False])
def test_a_dead_client_ends_the_task_unfinished(slot, by_pid):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as client:
        pass
    slot.describe(client_pid=client.pid if by_pid else 0)
    assert exit_status(lambda app: slot.wait_for(lambda: app.progress(0.1))) == 0
    assert not slot.finished


def test_a_live_client_needs_no_heartbeat(slot, monkeypatch):
    monkeypatch.setattr(gk.boinc.link, "_TICKS_WITHOUT_HEARTBEAT", 1)
    with App() as app:
        slot.status()
        assert not app.checkpoint_due()


def test_ways_to_end(slot):
    with pytest.raises(ZeroDivisionError), App() as app:
        app.progress(1 / 0)
    assert not slot.finished
    assert exit_status(lambda _: signal_ctrl_c()) == 0
    assert not slot.finished
    assert exit_status(lambda app: app.temporary_exit(9.5, "GPU\nbusy", notice=True)) == 0
    assert (slot.path / "boinc_temporary_exit").read_text() == "10\nGPU busy\nnotice\n"
    assert not slot.finished
    assert exit_status(lambda _: sys.exit(7)) == 7
    assert (slot.path / "boinc_finish_called").read_text() == "7\n"
    with pytest.raises(RuntimeError, match="not running"):
        app.progress(0)


def signal_ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.skipif(sys.platform == "win32", reason="holds a POSIX lock")
def test_a_slot_that_another_process_holds(slot, monkeypatch):
    monkeypatch.setattr(app_module, "_LOCK_WAIT_SECONDS", 0.05)
    hold = "import fcntl; f = open('boinc_lockfile', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); input(1)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", hold], **pipes) as other:
        other.stdout.read(1)
        with pytest.raises(Exit):
            App().__enter__()
        assert (slot.path / "boinc_temporary_exit").read_text().startswith("600\nanother")
        (slot.path / "init_data.xml").unlink()
        with pytest.raises(OSError, match="another process"):
            App().__enter__()
        other.communicate(b"\n")
    with App():  # the file that it left means nothing
        pass
    assert slot.finished


def test_trickles_go_up_one_at_a_time(slot):
    message = slot.path / "trickle_up.xml"
    with App() as app:
        for number in range(3):
            app.trickle_up("news", f"<n>{number}</n>")
        for number in range(3):
            assert "<have_new_trickle_up/>" in slot.take(6144)
            assert message.read_text() == f"<variety>news</variety>\n<n>{number}</n>"
            message.unlink()


def test_the_graphics_segment_has_the_samples_layout(slot):
    layout = "=3d5i4x2d3i4x"
    segment = slot.path / "boinc_matrix_inversion_2"

    def read():
        return struct.unpack(layout, segment.read_bytes())

    with App() as app:
        app.share_graphics("matrix_inversion")
        app.progress(0.75)
        slot.post(
            "<heartbeat/><wss>1.5e+06</wss><max_wss>8000.0</max_wss><network_suspended/>", 4096
        )
        slot.post("<suspend/>")
        slot.wait_for(lambda: read()[0])
        assert not any(read()[1:])  # no viewer yet
        with segment.open("r+b") as viewer:
            viewer.seek(72)
            viewer.write(struct.pack("=i", 2))
        slot.wait_for(lambda: read()[1] and read()[12] == 0)
        updated, fraction, _, *rest = read()
    assert updated == pytest.approx(time.time(), abs=60)
    assert (fraction, rest) == (0.75, [0, 1, 0, 0, 0, 1.5e6, 8000, 1, 0, 0])
    assert segment.stat().st_mode & 0o777 == 0o660


def test_standalone(slot):
    slot.describe(shm_key=1234)
    with pytest.warns(RuntimeWarning, match="api_version"), App() as app:
        assert app.standalone
    (slot.path / "init_data.xml").unlink()
    with App() as app:
        app.progress(0.5)
        assert (app.standalone, app.task, app.device()) == (True, Task(), None)
    assert slot.finished
    assert not any(slot.memory[:])


MACHINE = {
    "cuda:0": "NVIDIA",
    "cuda:1": "NVIDIA",
    "opencl:2:1": "NVIDIA Corporation",
    "opencl:2:0": "NVIDIA Corporation",
    "opencl:0:0": "CPU",
    "opencl:0:1": "Intel(R) Corporation",
    "opencl:0:2": "Advanced Micro Devices, Inc.",
    "opencl:1:0": "ARM",
}


@pytest.mark.parametrize(
    ("gpu_type", "number", "index", "backend", "client", "expected"),
    [
        ("", -1, -1, None, 7, "host"),
        ("", -1, -1, "opencl", 7, "opencl:0:0"),
        ("", -1, -1, "cuda", 7, None),
        ("NVIDIA", 1, 0, None, 7, "cuda:1"),
        ("NVIDIA", 0, 1, "opencl", 7, "opencl:2:1"),
        ("NVIDIA", 3, 0, None, 7, "opencl:2:0"),
        ("NVIDIA", 3, 0, "cuda", 7, None),
        ("NVIDIA", 1, -1, "opencl", 7, None),
        ("NVIDIA", 1, -1, "opencl", 6, "opencl:2:1"),
        ("intel_gpu", 0, 0, None, 7, "opencl:0:1"),
        ("ATI", 0, 1, None, 7, "opencl:0:2"),
        ("ATI", 0, 0, None, 7, None),
        ("ARM", 0, 0, None, 7, "opencl:1:0"),
    ],
)
def test_the_assigned_gpu(slot, monkeypatch, gpu_type, number, index, backend, client, expected):
    unused = {"name": "", "driver": "", "memory": 0, "float64": True}
    listed = [
        DeviceInfo(id=name, backend=name.split(":")[0], vendor=v, is_gpu=v != "CPU", **unused)
        for name, v in MACHINE.items()
    ]
    monkeypatch.setattr(gpu.selection, "devices", lambda: listed)
    slot.describe(
        gpu_type=gpu_type, gpu_device_num=number, gpu_opencl_dev_index=index, major_version=client
    )
    with App() as app:
        if expected is None:
            with pytest.raises(gk.DeviceError, match="the client assigned"):
                app.device(backend=backend)
        else:
            assert app.device(backend=backend) == expected
