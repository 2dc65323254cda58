"""What the commands make of other people's files, and of a full disk."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gausskit as gk

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


@pytest.mark.parametrize(
    ("arguments", "matrix"),
    [
        ("spring.rua", [[4, -1, 0], [-2, 3, -1], [0, -1, 2]]),
        ("count_then_values.txt", [[4.5, 0.5], [0.5, 2.5]]),
        ("io_table.csv --last-line 3 --last-column 3", [[10, 30], [20, 50]]),
    ],
)
def test_sound_files(run, arguments, matrix):
    inverse = json.loads(run(f"inv {arguments} --json").out)["value"]
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), rtol=1e-13)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("abaqus_STIF1.mtx", "Abaqus.*FORMAT=COORDINATE"),
        ("octave_binary.dat", "Octave's own binary format.*-v7"),
        ("io_table.csv --last-line 3", "2 x 5.*--last-column 3"),
    ],
)
def test_refusals_name_the_remedy(run, arguments, message):
    assert re.search(message, run(f"inv {arguments}", 2).err)


def test_a_command_says_what_it_set_aside(run):
    np.save("eye.npy", np.eye(2))
    printed = run("solve eye.npy given.csv", text="20.5x\n21.5\n22.5\n")
    assert "read given.csv as 2 values: below line 1; column label '20.5x'\n" in printed.err
    assert (
        "as 2 x 2 values: below line 3; column labels 'a', 'b'; row labels 'x', 'y'\n"
        in run("det given.csv", text="Title\n\n,a,b\nx,1,2\ny,3,4\n").err
    )
    assert run("det given.csv --quiet").err == ""
    assert "'2O.5' is not" in run("solve eye.npy given.csv", 2, "2O.5\n21.5\n22.5\n").err


def test_a_column_of_totals_is_no_right_side_unless_the_user_says_so(run):
    error = run("solve given.csv", 2, ",a,b,Total\nx,10,30,40\ny,20,50,70\n").err
    assert re.search("'Total', adds up.*--last-column 4.*--last-column 3", error)
    assert json.loads(run("solve given.csv --last-column 4 --json").out)["value"] == [1, 1]
    bills = run("solve given.csv --json", text="apples,pears,Total\n2,0,6\n0,4,2\n")
    assert json.loads(bills.out)["value"] == [3, 0.5]


def test_an_escape_sequence_never_reaches_the_terminal(run):
    label = "\x1b]0;owned\x07\x9b2Jx"
    printed = run("inv given.csv", text=f",{label},b\n{label},1,0\ny,0,1\n")
    assert printed.out.count(r"\x1b]0;owned\x07\x9b2Jx") == 2
    np.savez("both.npz", **{label: np.eye(2), "b": np.eye(2)})
    shown = printed.out + printed.err + run("inv both.npz", 2).err
    assert shown.replace("\n", "").isprintable()
    run("inv given.csv -o inverse.csv")
    assert gk.load_table("inverse.csv").rows == (label, "b")


def test_a_stored_solution_that_differs_is_pointed_out(run):
    printed = run("solve rodinia_wrong_x.txt")
    assert [*map(float, printed.out.split())] == pytest.approx([1, 2, 3])
    assert "the solution stored in the file differs from this one by up to 6\n" in printed.err
    right = Path("rodinia_wrong_x.txt").read_text().replace("1 2 9", "1 2 3")
    assert "stored" not in run("solve given.csv", text=right).err


@pytest.mark.parametrize("line", ["inv stack.npy", "inv stack.npy --repeat 3"])
def test_resuming_on_another_device_is_pointed_out(run, line, each_runtime):
    other = each_runtime.info.id
    np.save("stack.npy", np.tile(2 * np.eye(3, dtype=np.float32), (4, 1, 1)))
    line += " -o x.npy --checkpoint c --checkpoint-every 0 --device"
    run(f"{line} host")
    assert re.match("resuming from[^\n]*\n(?!.*another device)", run(f"{line} host").err)
    assert f"on host and resumes on another device, {other}" in run(f"{line} {other}").err


def under_limit(name, size, line):
    """Run a command in a process of its own, under a resource limit."""
    script = (
        "import resource, sys, gausskit.cli as cli\n"
        f"resource.setrlimit(resource.RLIMIT_{name}, ({size}, {size}))\n"
        "sys.exit(cli.main(sys.argv[1:]))"
    )
    command = [sys.executable, "-B", "-c", script, *line.split()]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)


@linux_only
@pytest.mark.parametrize("extension", ["xlsx", "h5", "npz", "mat", "mtx", "csv.gz"])
def test_a_full_disk_is_one_line(run, extension):
    np.save("a.npy", np.random.default_rng(0).random((60, 60)))
    before = set(os.listdir())
    done = under_limit("FSIZE", 2000, f"inv a.npy -o x.{extension} --device host")
    assert (done.returncode, done.stderr) == (2, f"error: x.{extension}: File too large\n")
    assert set(os.listdir()) == before


@linux_only
@pytest.mark.parametrize(
    ("start", "piece", "count", "message"),
    [
        ("", "1,", 30_000_000, "4,194,304 values"),
        ("1 2\n" * 9000, "1 ", 30_000_000, "4,194,304 values"),
        ("", "1", 200_000_000, "67,108,864 characters"),
        ("[", "1,\n", 30_000_000, "33,554,432 characters"),
    ],
    ids=["values", "late values", "characters", "brackets"],
)
def test_input_past_a_limit_is_refused_within_a_gibibyte(run, start, piece, count, message):
    member = gzip.compress(piece.encode() * (count // 100))
    Path("vast").write_bytes(gzip.compress(start.encode()) + member * 100)
    done = under_limit("DATA", 1 << 30, "inv vast")
    assert done.returncode == 2
    assert re.fullmatch(f"error: [^\n]*limit[^\n]*{message}[^\n]*\n", done.stderr)
