"""Output is whole or absent, is understood by other programs, and never holds a formula."""

import csv
import errno
import itertools
import os
import stat
import threading

import numpy as np
import pytest
import scipy.io

import gausskit as gk
from gausskit.atomic import atomic_output

A = np.array([[0.1, 2], [3, 1 / 3]])
FORMULAS = ["=1+1", "@SUM(A1)"], ["+A1", "\t-2+3"]


def test_other_programs_read_it(tmp_path):
    readers = {
        "csv": lambda path: np.loadtxt(path, delimiter=",", dtype=complex),
        "txt.gz": lambda path: np.loadtxt(path, dtype=complex),
        "mtx": scipy.io.mmread,
        "mat": lambda path: scipy.io.loadmat(path)["A"],
    }
    for extension, read in readers.items():
        for matrix in (A, A * (1 - 2j)):
            gk.save(tmp_path / f"a.{extension}", matrix)
            np.testing.assert_array_equal(read(tmp_path / f"a.{extension}"), matrix)


def test_labels_never_become_formulas(tmp_path):
    gk.save(tmp_path / "a.csv", A, rows=FORMULAS[0], columns=FORMULAS[1])
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert [row[0] for row in rows] + header[1:] == [f"'{x}" for pair in FORMULAS for x in pair]

    openpyxl = pytest.importorskip("openpyxl")
    gk.save(tmp_path / "a.xlsx", A, rows=FORMULAS[0], columns=FORMULAS[1])
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [sheet[cell].data_type for cell in ("A2", "A3", "B1", "C1", "B2")] == [*"ssssn"]
    assert sheet["A2"].value == "=1+1"


@pytest.mark.parametrize("extension", ["csv", "txt", "xlsx"])
def test_empty_labels_read_back_whole(tmp_path, extension):
    for labels in itertools.product([("", "y"), ("x", ""), ("", "")], repeat=2):
        gk.save(tmp_path / f"a.{extension}", A, rows=labels[0], columns=labels[1])
        values, *found = gk.load_table(tmp_path / f"a.{extension}")
        assert (values.tolist(), tuple(found)) == (A.tolist(), labels)


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_pandas_brings_its_labels(tmp_path, extension):
    pandas = pytest.importorskip("pandas")

    def saved(array, **labels):
        gk.save(tmp_path / f"a.{extension}", array, **labels)
        values, *found = gk.load_table(tmp_path / f"a.{extension}")
        np.testing.assert_array_equal(values, np.asarray(array, float))
        return found

    frame = pandas.DataFrame(A, ["x", "y"], ["a", "b"])
    assert saved(frame) == [("x", "y"), ("a", "b")]
    assert saved(frame, rows="uv") == [("u", "v"), ("a", "b")]
    assert saved(frame["b"]) == [("x", "y"), ("b",)]
    assert saved(frame["b"].rename(None)) == [("x", "y"), None]
    assert saved(frame.set_axis([1, 0])) == [("1", "0"), ("a", "b")]
    assert saved(pandas.concat({"DE": frame}))[0] == ("DE x", "DE y")
    assert saved(pandas.DataFrame(A)) == [None, None]


def test_a_nullable_frame_is_numbers_unless_one_is_missing(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1, 3], "b": [0.5, 2.5]}, ["x", "y"]).convert_dtypes()
    gk.save(tmp_path / "a.npy", frame)
    np.testing.assert_array_equal(gk.load(tmp_path / "a.npy"), [[1, 0.5], [3, 2.5]], strict=True)
    frame.loc["y", "a"] = pandas.NA
    with pytest.raises(gk.FormatError, match="row 'y' has no value in column 'a'"):
        gk.save(tmp_path / "a.npy", frame)


@pytest.mark.parametrize(
    "extension", ["npy", "npz:file", "npz:allow_pickle", "mat:stack", "h5:runs/stack"]
)
def test_stacks(tmp_path, extension):
    stack = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    gk.save(f"{tmp_path}/a.{extension}", stack)
    np.testing.assert_array_equal(gk.load(f"{tmp_path}/a.{extension}"), stack, strict=True)


@pytest.mark.parametrize(
    ("name", "array", "options", "message"),
    [
        ("a.png", A, {}, "names no format"),
        ("a.csv", np.ones((2, 2, 2)), {}, "3 dimensions"),
        ("a.csv", np.ones((0, 0)), {}, "empty shape"),
        ("a.xlsx", np.ones((1, 20_000)), {}, "cannot hold the shape"),
        ("a.npy", ["word"], {}, "only numbers"),
        ("a.csv", np.ma.masked_less(A, 1), {}, "mask"),
        ("folder/", A, {}, "names a folder"),
        ("a.mat:_x", A, {}, "cannot name an array"),
        ("a.csv", A, {"rows": ["one"]}, "1 row labels for 2 rows"),
    ],
)
def test_refusals_leave_nothing(tmp_path, name, array, options, message):
    with pytest.raises(ValueError, match=message):
        gk.save(f"{tmp_path}/{name}", array, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_failed_write_keeps_the_older_file(tmp_path, error):
    path = tmp_path / "a.txt"
    path.write_text("old")

    def fail():
        with atomic_output(path) as stream:
            stream.write(b"new")
            raise error

    with pytest.raises(type(error)) as caught:
        fail()
    assert getattr(caught.value, "filename", str(path)) == str(path)
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_links_modes_and_pipes_survive(tmp_path):
    real, link, pipe = tmp_path / "real.txt", tmp_path / "link.txt", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    gk.save(link, A)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600

    os.mkfifo(pipe)
    writer = threading.Thread(target=gk.save, args=(pipe, gk.load(real)), daemon=True)
    writer.start()
    np.testing.assert_array_equal(gk.load(pipe), A)
    writer.join()
    assert pipe.is_fifo()


def test_a_mask_over_nan_loses_nothing(tmp_path):
    gk.save(tmp_path / "a.npy", np.ma.masked_invalid([1, np.nan]))
    np.testing.assert_array_equal(gk.load(tmp_path / "a.npy"), [1, np.nan])
