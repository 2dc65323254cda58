"""The checkpoint's files, through the loop that every long run uses."""

import errno
import itertools
import logging
import os
import shutil
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gausskit as gk
from gausskit.checkpoint import container, session
from gausskit.resume import Rows, open_session

JOB = {"kind": "test", "a": np.arange(6.0).reshape(2, 3), "dt": 0.1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def save_steps(path, *steps):
    with gk.Checkpoint(path).open(JOB) as run:
        for step in steps:
            run.save({"step": step}, {"u": np.full(1000, step / 3)}, note=f"step {step}")


def restored_step(path, job=JOB):
    with gk.Checkpoint(path).open(job) as run:
        if run.restored is None:
            return None
        step = run.restored.values["step"]
        assert np.array_equal(run.restored.read("u"), np.full(1000, step / 3))
        return step


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def full_disk(_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_the_newest_state_is_restored_and_announced(path, caplog):
    assert restored_step(path) is None
    save_steps(path, 1, 2, 3)
    with caplog.at_level(logging.INFO):
        assert restored_step(path) == 3
    assert f"resuming from {path} at step 3" in caplog.text
    assert sorted(os.listdir(path.parent)) == ["run.ckpt", "run.ckpt.previous"]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    array=hnp.arrays(
        st.sampled_from(["<f4", ">f8", "<c8", "<c16", "u1", ">i8", "?"]),
        hnp.array_shapes(min_side=0),
    ),
    number=st.floats(allow_nan=False),
    turned=st.booleans(),
)
def test_any_array_and_number_come_back_exactly(tmp_path_factory, array, number, turned):
    array = array.T[::-1] if turned else array
    checkpoint = gk.Checkpoint(tmp_path_factory.mktemp("any") / "c")
    with checkpoint.open({"a": array}) as run:
        run.save({"x": np.float64(number), "k": np.int32(7)}, {"a": array}, note="")
    native = array.astype(array.dtype.newbyteorder("="), order="C")
    with checkpoint.open({"a": native}) as run:
        assert run.restored.values == {"x": number, "k": 7}
        back = run.restored.read("a")
    assert (back.dtype, back.shape, back.tobytes()) == (native.dtype, array.shape, native.tobytes())


def test_a_strided_array_of_many_chunks(path):
    array = np.random.default_rng(0).random((300_000, 2, 2)).T[:, ::-1]
    with gk.Checkpoint(path).open({"a": array}) as run:
        run.save({}, {"a": array}, note="")
    with gk.Checkpoint(path).open({"a": array.copy()}) as run:
        assert np.array_equal(run.restored.read("a"), array)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data + b"\0",
        *(lambda data, at=at: flip(data, at) for at in (0, 8, 15, 30, 4000, -2)),
    ],
)
def test_a_damaged_checkpoint_falls_back_and_never_displaces_the_sound_one(path, damage):
    save_steps(path, 1, 2)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(RuntimeWarning, match="resuming from the checkpoint before"):
        assert restored_step(path) == 1
    with pytest.warns(RuntimeWarning):
        save_steps(path, 3)
    assert restored_step(path) == 3
    path.unlink()
    assert restored_step(path) == 1


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(path):
    path.write_text("a year of somebody's measurements")
    with pytest.raises(gk.CheckpointError, match=r"does not begin as a checkpoint.*delete"):
        save_steps(path, 1)
    assert path.read_text() == "a year of somebody's measurements"


def test_an_empty_file_is_a_fresh_start(path):
    path.touch()
    assert restored_step(path) is None


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"a": JOB["a"] + np.eye(2, 3) * 1e-15}, "a was float64 2x3"),
        ({"a": JOB["a"].reshape(3, 2)}, "is float64 3x2"),
        ({"a": JOB["a"].astype("f4")}, "is float32"),
        ({"dt": 0.2}, "dt was 0.1 and is 0.2"),
        ({"kind": "heat"}, "kind was test and is heat"),
    ],
)
def test_another_jobs_checkpoint_is_refused_and_kept(path, change, named):
    save_steps(path, 1, 2)
    before = snapshot(path.parent)
    with pytest.raises(gk.CheckpointError, match=f"another job.*{named}"):
        restored_step(path, JOB | change)
    assert snapshot(path.parent) == before


def test_a_loop_may_change_its_start_in_place(path):
    for expected in (1, 2):
        u = np.zeros(3)
        with gk.Checkpoint(path).open({"start": u, 1: "a name that is no string"}) as run:
            if run.restored:
                u = run.restored.read("u")
            u += 1
            run.save({}, {"u": u}, note="")
        assert u.tolist() == [expected] * 3


def test_a_job_that_cannot_be_stored_is_refused_before_any_work(path):
    with pytest.raises(TypeError, match="numbers, strings and arrays"):
        restored_step(path, {"input": path})


def test_the_librarys_runs_read_their_input_only_to_save_or_resume(path, monkeypatch):
    monkeypatch.setattr("gausskit.checkpoint.store.fingerprint", lambda *_: pytest.fail("read"))
    result = gk.inv(np.full((3, 1, 1), 2.0), device="host", checkpoint=gk.Checkpoint(path))
    assert result.ravel().tolist() == [0.5] * 3


def test_a_newer_format_is_refused_rather_than_taken_for_damage(path):
    save_steps(path, 1, 2)
    data = path.read_bytes()
    data = data[:8] + struct.pack("<I", 2) + data[12:-4]
    path.write_bytes(data + struct.pack("<I", zlib.crc32(data)))
    with pytest.raises(gk.CheckpointError, match=r"format 2.*newer gausskit"):
        restored_step(path)


def test_version_1_files_stay_readable(tmp_path):
    shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "kept")
    with gk.Checkpoint(tmp_path / "kept" / "run.ckpt").open(JOB) as run:
        assert run.restored.values == {"step": 7, "time": 0.1 + 0.2}
        assert run.restored.read("u").tolist() == [1 / 3, -2.5e-300]
        assert run.restored.read("x").tolist() == [[1 + 2j], [3j], [-4]]


@pytest.mark.parametrize("rows", [False, True])
def test_a_full_disk_leaves_the_last_checkpoint_whole(path, monkeypatch, rows):
    save_steps(path, 1, 2)
    before = snapshot(path.parent)
    monkeypatch.setattr(container.os, "fsync", full_disk)
    u = np.zeros(9)
    with (
        gk.Checkpoint(path, every=1).open(JOB) as run,
        pytest.raises(gk.CheckpointError, match=r"No space left.*last checkpoint is intact"),
    ):
        run.save({}, {"u": Rows(u, 0) if rows else u}, note="", append=rows)
    assert snapshot(path.parent) == before


def test_a_place_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    places = [tmp_path / "absent" / "c", tmp_path / "file" / "c", tmp_path]
    (tmp_path / "read-only").mkdir(mode=0o555)
    if not os.access(tmp_path / "read-only", os.W_OK):  # root may write anywhere
        places.append(tmp_path / "read-only" / "c")
    for place in places:
        with pytest.raises(gk.CheckpointError, match=r"cannot write|is a folder"):
            restored_step(place)


def test_a_second_run_is_refused_even_through_a_link(path):
    link = path.with_name("link")
    link.symlink_to(path)
    with gk.Checkpoint(path).open(JOB):
        for name in (path, link):
            with pytest.raises(gk.CheckpointError, match="another run is using"):
                restored_step(name)
    save_steps(link, 1)
    assert link.is_symlink()
    assert restored_step(path) == 1


def test_bad_arguments(path):
    for every in (-1, float("nan")):
        with pytest.raises(ValueError, match="0 seconds or more"):
            gk.Checkpoint(path, every=every)
    with pytest.raises(ValueError, match="name of a file"):
        gk.Checkpoint("")
    for wrong in (path, str(path)):
        with pytest.raises(TypeError, match=r"gausskit.Checkpoint\(path\)"):
            open_session(wrong, JOB)
    with gk.Checkpoint(path).open(JOB) as run, pytest.raises(TypeError, match="numbers only"):
        run.save({}, {"u": np.array([object()])}, note="")


@pytest.mark.parametrize(
    ("every", "save_takes", "period"), [(None, 0.1, 60), (None, 2, 200), (5, 2, 5)]
)
def test_the_period_counts_from_the_end_of_a_save(path, monkeypatch, every, save_takes, period):
    now = [0.0]
    monkeypatch.setattr(session.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(session.Store, "prepare", lambda *_: lambda: now.insert(0, save_takes))
    with gk.Checkpoint(path, every=every).open(JOB) as run:
        run.save({}, {}, note="")
        now[0] += period - 0.01
        assert not run.due()
        now[0] += 0.02
        assert run.due()


def test_appended_rows_are_written_once_and_survive_a_damaged_last_part(path):
    x = np.random.default_rng(1).random((40, 3, 3))
    parts = path.with_name("run.ckpt.parts")

    def append(start, stop):
        with gk.Checkpoint(path, every=1).open(JOB) as run:
            assert (run.restored.values["done"] if run.restored else 0) == start
            run.save({"done": stop}, {"x": Rows(x[start:stop], start)}, note="", append=True)

    append(0, 10)
    append(10, 25)
    early = snapshot(parts)
    append(25, 30)
    (last,) = snapshot(parts).keys() - early.keys()
    assert last.stat().st_size < x[:8].nbytes
    last.write_bytes(flip(last.read_bytes(), 200))
    with pytest.warns(RuntimeWarning, match="checksum"):
        append(25, 40)
    assert early.items() < snapshot(parts).items()
    assert not last.exists()
    with gk.Checkpoint(path).open(JOB) as run:
        assert np.array_equal(run.restored.read("x"), x)
        assert np.array_equal(run.restored.read("x", 9, 26), x[9:26])
        with pytest.raises(gk.CheckpointError, match="lacks row 40"):
            run.restored.read("x", 30, 41)


def test_by_default_rows_are_written_while_the_run_goes_on(path, monkeypatch):
    x, disk_ready, write = np.arange(30.0), threading.Event(), container.write

    def slow_write(path, header, arrays, cancel):
        while not (disk_ready.wait(0.001) or cancel.is_set()):
            pass
        return write(path, header, arrays, cancel)

    def append(start, stop):
        run.save({"done": stop}, {"x": Rows(x[start:stop], start)}, note="", append=True)

    monkeypatch.setattr(container, "write", slow_write)
    monkeypatch.setattr(session, "DEFAULT_PERIOD", 0.0)
    with gk.Checkpoint(path).open(JOB) as run:
        append(0, 10)
        assert not run.due()
        assert not path.exists()
        disk_ready.set()
        append(10, 20)
        while not run.due():
            disk_ready.wait(0.001)
        disk_ready.clear()
        append(20, 30)  # the run ends first, and this one is dropped
    assert len(os.listdir(f"{path}.parts")) == 2
    with gk.Checkpoint(path).open(JOB) as run:
        assert run.restored.values == {"done": 20}
        assert np.array_equal(run.restored.read("x"), x[:20])
        disk_ready.set()
        monkeypatch.setattr(container.os, "fsync", full_disk)
        append(20, 30)
        with pytest.raises(gk.CheckpointError, match="No space left"):
            any(run.due() for _ in itertools.count())


def on_ranks(count, work):
    """Run `work(ranks)` in `count` threads that stand for MPI's processes."""
    barrier, slots = threading.Barrier(count, timeout=20), [None] * count

    class Ranks:
        def __init__(self, rank):
            self.rank, self.size = rank, count

        def allgather(self, value):
            slots[self.rank] = value
            barrier.wait()
            gathered = list(slots)
            barrier.wait()
            return gathered

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, map(Ranks, range(count))))


def test_slabs_resume_on_any_number_of_ranks(path):
    field = np.random.default_rng(2).random((37, 5))

    def three_steps(ranks):
        lo, hi = (len(field) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        with gk.Checkpoint(path).open({"u": Rows(field[lo:hi], lo)}, ranks=ranks) as run:
            u = run.restored.read("u", lo, hi) if run.restored else field[lo:hi]
            for _ in range(3):
                u = u * 2
                run.save({}, {"u": Rows(u, lo)}, note="")

    for count in (3, 1, 4, 2):
        on_ranks(count, three_steps)
    assert len(os.listdir(f"{path}.parts")) == 2 * 2
    with gk.Checkpoint(path).open({"u": field}) as run:
        assert np.array_equal(run.restored.read("u"), field * 2**12)


def test_one_ranks_failure_is_every_ranks(path):
    def work(ranks):
        u = np.array(["text" if ranks.rank == 1 else 1.0])
        with gk.Checkpoint(path, every=0 if ranks.rank == 2 else 99).open({}, ranks=ranks) as run:
            assert run.due()
            with pytest.raises(TypeError, match="numbers only"):
                run.save({}, {"u": Rows(u, ranks.rank)}, note="")

    on_ranks(3, work)
    assert not path.exists()


def test_a_state_larger_than_the_write_cache_comes_back_whole(tmp_path):
    state = np.arange(9_000_000.0)
    checkpoint = gk.Checkpoint(tmp_path / "run.ckpt", every=0)
    with checkpoint.open({"kind": "ramp"}) as session:
        session.save({}, {"state": state}, note="the end")
    with checkpoint.open({"kind": "ramp"}) as session:
        np.testing.assert_array_equal(session.restored.read("state"), state)
