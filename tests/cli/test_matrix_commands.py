"""gausskit solve, inv and det, as a user meets them."""

import dataclasses
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.linalg

import gausskit as gk
from gausskit.cli import main
from gausskit.cli.matrices import operands, residuals
from gausskit.device import selection

A = np.array([[0.0, 5], [-2, 0]])
FILES = {
    "a.csv": "0,5\n-2,0\n",
    "b.txt": "10\n6\n",
    "labelled.csv": ",x,y\nfirst,0,5\nsecond,-2,0\n",
    "german.csv": "0;5,0\n-2;0\n",
    "semicolons.csv": "0;5\n-2;0\n",
    "spaces.txt": "0 5\n-2 0\n",
    "singular.txt": "1 1 1\n1 1 1\n1 1 1\n",
    "wide.txt": "1 2 3\n4 5 6\n",
    "three.txt": "1\n2\n3\n",
    "nan.txt": "1 2\nnan 4\n",
    "huge.txt": "1e200 0\n0 -2e200\n",
    "tiny.txt": "1e-50\n0\n",
    "complex.txt": "1j 0\n0 2\n",
    "cut.mtx": "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n2 2 1\n",
    "vast.mtx": "%%MatrixMarket matrix coordinate real general\n9000000 9000000 0\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)

    def run(line, status=0, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        found = main(line.split())
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return run


def stack(count, n=3):
    return np.random.default_rng(4).normal(size=(count, n, n)) + 5 * np.eye(n)


def test_result_and_report_go_separate_ways(run):
    printed = run("solve a.csv b.txt")
    assert printed.out == "-3.0\n2.0\n"
    assert re.fullmatch(
        r"device: +host \(.*\)\nmatrix: +2 x 2, float64\nresidual: +0.0e\+00 = .*\n"
        r"condition: about 2.5e\+00\ntrusted: +about 15 digits\n",
        printed.err,
    )
    assert run("solve a.csv b.txt -q -o -").err == ""


@pytest.mark.parametrize(
    ("arguments", "piped", "expected"),
    [
        ("a.csv -", "10,6", [-3, 2]),
        ("a.csv -", "10,20\n6,12", [[-3, -6], [2, 4]]),
        ("-", "0 5 | 10\n-2 0 | 6", [-3, 2]),
        ("-", "0 5 10 20\n-2 0 6 12", [[-3, -6], [2, 4]]),
        ("-", "0,1,2\n1,0,3", [3, 2]),
        ("-", "0,1,2\n0.0,5.0,10.0\n-2.0,0.0,6.0", [-3, 2]),
        ("-", "2\n\n0 5\n-2 0\n\n10 6\n\n9 9", [-3, 2]),
        ("-", "4 2", [0.5]),
        ("a.csv -", "0\n10.0\n6.0", [-3, 2]),
        ("german.csv -", "12,5\n6,5", [-3.25, 2.5]),
        ("german.csv -", "12,5\n6", [-3, 2.5]),
        ("german.csv -", "12.5\n6", [-3, 2.5]),
        ("semicolons.csv -", "12,5\n6,5", [-3.25, 2.5]),
        ("a.csv - --label-columns 1", "0,10.0\n1,6.0", [-3, 2]),
        ("a.csv - --decimal ,", "12,5\n6,5", [-3.25, 2.5]),
        ("labelled.csv -", "second,6\nfirst,10", [-3, 2]),
        ("- b.txt --header --label-columns 1", "0,7,8\n1,0,5\n2,-2,0", [-3, 2]),
    ],
)
def test_forms_of_a_system(run, arguments, piped, expected):
    assert json.loads(run(f"solve {arguments} --json", stdin=piped).out)["value"] == expected


@pytest.mark.parametrize(
    ("arguments", "piped", "option", "expected"),
    [
        ("spaces.txt -", "12,5\n6,5", "--delimiter space", [-3.25, 2.5]),
        ("spaces.txt -", "10,20\n6,12", "--delimiter ,", [[-3, -6], [2, 4]]),
        ("semicolons.csv -", "1.000\n6", "--decimal ,", [-3, 200]),
        ("semicolons.csv -", "1.000\n6", "--decimal .", [-3, 0.2]),
        ("a.csv -", "0,10.0\n1,6.0", "--label-columns 1", [-3, 2]),
        ("-", "equation,x,y,b\n1,0,5,10\n2,-2,0,6", "--label-columns 1", [-3, 2]),
    ],
)
def test_a_doubtful_system_names_the_option_that_settles_it(
    run, arguments, piped, option, expected
):
    assert option in run(f"solve {arguments}", 2, piped).err.replace("'", "")
    found = json.loads(run(f"solve {arguments} {option} --json", stdin=piped).out)
    assert found["value"] == expected


def test_an_index_beside_b_is_no_right_side(run):
    np.save("identity.npy", np.eye(3))
    printed = run("solve identity.npy - --json", stdin="0,1.5\n1,2.5\n2,3.5")
    assert json.loads(printed.out)["value"] == [1.5, 2.5, 3.5]
    assert "--label-columns 1" in run("solve identity.npy -", 2, "k,b\n1,7\n2,5\n3,9").err


def test_a_suitesparse_problem_brings_its_right_side(run):
    scipy.io.savemat("problem.mat", {"Problem": {"A": A, "b": [[10.0], [6.0]]}})
    assert run("solve problem.mat").out == "-3.0\n2.0\n"


def test_labels_are_carried(run):
    run("solve labelled.csv - -o x.csv", stdin="name,=load\nfirst,10\nsecond,6")
    assert Path("x.csv").read_text() == '"","\'=load"\n"x",-3.0\n"y",2.0\n'
    assert run("solve -", stdin="x,y,rhs\n0,5,10\n-2,0,6").out == '"" "rhs"\n"x" -3.0\n"y" 2.0\n'
    run("inv labelled.csv -o inverse.csv")
    values, *labels = gk.load_table("inverse.csv")
    assert (values.tolist(), labels) == ([[0, -0.5], [0.2, 0]], [("x", "y"), ("first", "second")])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("inv singular.txt", 1, "singular"),
        ("solve singular.txt three.txt --keep-going", 1, "singular"),
        ("inv singular.txt --repeat 3", 1, "singular"),
        ("inv wide.txt", 2, "must be square, but it is 2 x 3"),
        ("det three.txt", 2, "must be square, but it is a vector of 3"),
        ("solve a.csv", 2, "no right-hand side"),
        ("solve a.csv three.txt", 2, "three.txt: the right-hand side has 3 rows.* has 2"),
        ("inv nan.txt", 2, "nan.txt: row 2, column 1 is nan"),
        ("solve a.csv nan.txt", 2, "nan.txt: row 2, column 1 is nan"),
        ("det cut.mtx", 2, "cut short"),
        ("inv vast.mtx", 2, "needs 589 TiB"),
        ("inv missing.csv", 2, "missing.csv: No such file"),
        ("inv .", 2, "[Ii]s a directory|Permission denied"),
        ("solve - -", 2, "not both"),
        ("inv complex.txt --dtype float64", 2, "imaginary parts"),
        ("inv huge.txt --dtype float32", 2, "too large for float32"),
        ("solve a.csv tiny.txt --dtype float32", 2, "tiny.txt.*too small for float32"),
        ("det huge.txt", 2, "--log"),
        ("inv a.csv --dtype float32 --precision mixed", 2, "refines to double"),
        ("inv a.csv --decimal x", 2, "decimal mark"),
        ("inv a.csv --checkpoint-every 5", 2, "needs --checkpoint"),
        ("inv a.csv --checkpoint out.npy", 2, "a file of their own"),
        ("inv a.csv --checkpoint a.csv", 2, "a file of their own"),
        ("inv a.csv --device abacus", 2, "unknown device"),
        ("inv a.csv --device opencl:no-such-card", 3, "(?i)no.* opencl"),
    ],
)
def test_refusals(run, line, status, message):
    printed = run(f"{line} -o out.npy", status)
    assert re.fullmatch(r"error: [^\n]*\n", printed.err)
    assert re.search(message, printed.err)
    assert (printed.out, set(os.listdir())) == ("", set(FILES))


def test_a_bad_output_is_refused_before_the_input_is_read(run):
    assert "names no format" in run("inv missing.csv -o x.png", 2).err
    assert "folder does not exist" in run("inv missing.csv -o nowhere/x.npy", 2).err


def test_too_large_for_the_device(run, monkeypatch):
    if not any(device.backend == "opencl" for device in gk.devices()):
        pytest.skip("needs an OpenCL device")
    device = selection.open_device("opencl")
    monkeypatch.setattr(device, "info", dataclasses.replace(device.info, memory=1 << 20))
    monkeypatch.setattr(device, "available_bytes", lambda: 1 << 20)
    np.save("large.npy", np.eye(1000, dtype=np.float32))
    assert re.search(r"needs [\d.]+ MiB", run("inv large.npy -o out.npy --device opencl", 3).err)
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(("n", "digits", "warned"), [(4, 11, False), (13, 0, True)])
def test_condition_and_trusted_digits(run, n, digits, warned):
    np.save("hilbert.npy", scipy.linalg.hilbert(n))
    printed = run("inv hilbert.npy --json")
    found = json.loads(printed.out)
    assert (found["trusted_digits"], "ill-conditioned" in printed.err) == (digits, warned)
    if not warned:
        assert found["condition"] == pytest.approx(28_375)
        exact = scipy.linalg.invhilbert(n)
        np.testing.assert_allclose(found["value"], exact, rtol=10.0**-digits)


@pytest.mark.parametrize("shape", [(5, 5), (1000, 1000), (300_000, 2, 2)], ids=str)
def test_the_residual_notices_a_wrong_answer(shape):
    a = np.broadcast_to(2 * np.eye(shape[-1]), shape)
    b, answered = np.ones(shape[-1]), np.ones(shape[:-2], bool)
    for error in (0, 0.25):
        inverse = residuals.of_inverse(a, a / 4 * (1 + error), answered)
        solution = residuals.of_solution(a, b, a @ b / 4 * (1 + error), answered)
        assert [inverse.value, solution.value] == pytest.approx([error / (1 + error)] * 2)
    assert inverse.sampled == (shape != (5, 5))


def test_timing_on_a_device(run, each_runtime):
    np.save("stack.npy", stack(50))
    line = f"inv stack.npy -o x.npy --timing --device {each_runtime.info.id}"
    found = json.loads(run(f"{line} --json").out)
    times = found["timing"]
    assert found["device"] == each_runtime.info.id
    assert min(times["upload"], times["kernel"], times["download"]) > 0
    assert times["gflops"] == pytest.approx(50 * 2 * 27 / times["kernel"] / 1e9)
    report = run(line).err
    assert each_runtime.info.name in report
    assert re.search(r"upload: .*\nkernel: .*\ndownload: .*\n.*\nspeed: .* GFLOP/s", report)


def test_types_and_precision(run):
    np.save("a.npy", stack(1, 200)[0])
    np.save("b.npy", np.ones(200, np.int8))
    for options, dtype, bound in [
        ("--dtype float32", np.float32, 1e-6),
        ("--precision mixed", np.float64, 1e-14),
    ]:
        assert (
            json.loads(run(f"solve a.npy b.npy -o x.npy --json {options}").out)["residual"] < bound
        )
        assert np.load("x.npy").dtype == dtype


@pytest.mark.parametrize("large", [False, True])
def test_stacks(run, monkeypatch, large):
    if large:
        monkeypatch.setattr(operands, "LARGE_BYTES", 100)
    a, b = stack(7).astype(np.float32), np.arange(21.0).reshape(7, 3)
    np.savez("both.npz", a=a, b=b)
    np.save("stack.npy", a)
    assert "7 ok" in run("inv stack.npy -o x.npy --dtype float64").err
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.inv(a.astype(float)), atol=1e-14)
    run("solve stack.npy both.npz:b -o x.npy")
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.solve(a, b[..., None]), atol=1e-13)
    run("solve stack.npy three.txt -o x.npy")
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.solve(a, [1.0, 2, 3]), atol=1e-13)
    assert run("inv stack.npy").out.count("\n\n") == 6
    assert "3 dimensions" in run("inv stack.npy -o x.csv", 2).err
    np.save("cube.npy", stack(3))
    assert "3 x 3 x 1 or 1 x 3 x 3" in run("solve cube.npy singular.txt", 2).err


@pytest.mark.parametrize("large", [False, True])
def test_bad_matrices_in_a_stack(run, monkeypatch, large):
    if large:
        monkeypatch.setattr(operands, "LARGE_BYTES", 100)
    a = np.tile(np.eye(5), (8, 1, 1))
    a[2] = 1
    np.save("stack.npy", a)
    assert re.search(r"\[2\].*singular.*--keep-going", run("inv stack.npy -o x.npy", 1).err)
    assert set(os.listdir()) == {*FILES, "stack.npy"}
    a[4, 4, 4], a[6, 0, 0] = 1e-18, np.nan
    np.save("stack.npy", a)
    printed = run("inv stack.npy -o x.npy --keep-going --json")
    assert json.loads(printed.out)["status"] == [0, 0, 2, 0, 1, 0, 3, 0]
    assert "2 of 8 matrices have no answer" in printed.err
    assert np.isnan(np.load("x.npy")).all(axis=(1, 2)).nonzero()[0].tolist() == [2, 6]


def test_determinants(run):
    assert float(run("det a.csv").out) == pytest.approx(10)
    assert complex(run("det complex.txt").out) == pytest.approx(2j)
    assert run("det singular.txt").out == "0.0\n"
    assert re.fullmatch(r"-2\.0{9,}e\+400\n", run("det huge.txt").out)
    assert re.fullmatch(r"1\.0{9,}e\+400\n", run("det -", stdin="1e200 0\n0 1e200").out)
    logarithm = np.log(2) + 400 * np.log(10)
    assert [*map(float, run("det huge.txt --log").out.split())] == pytest.approx([-1, logarithm])
    found = json.loads(run("det huge.txt --json").out)
    assert (found["value"], found["sign"], found["logabsdet"]) == (
        None,
        -1,
        pytest.approx(logarithm),
    )
    assert found["trusted_digits"] == 12
    a = stack(4)
    a[1] = 0
    np.save("stack.npy", a)
    assert "3 ok, 1 singular" in run("det stack.npy -o d.txt").err
    np.testing.assert_allclose(gk.load("d.txt"), np.linalg.det(a))


def test_repeat(run):
    found = json.loads(run("inv labelled.csv --repeat 4 --json").out)
    assert (found["value"], found["rows"]) == (A.tolist(), ["first", "second"])
    assert run("inv labelled.csv --repeat 5").out == run("inv labelled.csv").out


@pytest.mark.parametrize(
    "line", ["inv stack.npy", "solve stack.npy three.txt", "inv a.csv --repeat 7"]
)
def test_checkpoints(run, line):
    np.save("stack.npy", stack(10))
    run(f"{line} -o plain.npy")
    saved = "-o x.npy --checkpoint job.ckpt --checkpoint-every 0"
    assert "resuming" not in run(f"{line} {saved}").err
    assert "resuming from" in run(f"{line} {saved}").err
    assert Path("x.npy").read_bytes() == Path("plain.npy").read_bytes()
    assert "job.ckpt" in run(f"{line} --dtype float32 {saved}", 2).err


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_stopped_run_leaves_no_file(run, monkeypatch, stop, status):
    def stopped(*arguments, out, **options):
        assert Path(out.filename).exists()
        signal.raise_signal(stop)

    monkeypatch.setattr(operands, "LARGE_BYTES", 100)
    monkeypatch.setattr("gausskit.cli.matrices.answers.stable_result", stopped)
    np.save("stack.npy", stack(10))
    run("inv stack.npy -o x.npy", status)
    assert set(os.listdir()) == {*FILES, "stack.npy"}


def test_progress_bar_on_a_terminal(run, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Inverting" in run("inv a.csv").err
    assert run("inv a.csv --quiet").err == ""


def test_labels_are_printed_whatever_the_code_page(run, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    run("solve -", stdin="日,b\n2,4")
    assert '"日" 2.0' in output.buffer.getvalue().decode()


@pytest.mark.parametrize(
    "line",
    [
        "solve m.mat:K m.mat:f -o m.mat:x",
        "solve a.csv m.mat:f -o ./m.mat",
        "inv m.mat -o m.mat:inverse",
        "inv a.csv -o new.mat:K --checkpoint new.mat",
    ],
)
def test_one_array_never_replaces_a_file_of_inputs(run, line):
    scipy.io.savemat("m.mat", {"K": A, "f": [10.0, 6]})
    assert re.search("another file|file of their own", run(line, 2).err)
    assert gk.load("m.mat:K").tolist() == A.tolist()


@pytest.mark.parametrize("output", ["k.npz", "k.npz:K"])
def test_a_result_may_replace_the_only_array_of_its_input(run, output):
    np.savez("k.npz", K=[[4.0]])
    run(f"inv k.npz:K -o {output}")
    assert gk.load(output).tolist() == [[0.25]]


def test_keep_going_passes_a_matrix_that_underflows(run):
    np.save("s.npy", [[[4.0]], [[1e-50]]])
    assert "too small for float32" in run("inv s.npy --dtype float32 --keep-going -o x.npy").err
    np.testing.assert_array_equal(np.load("x.npy").ravel(), [0.25, np.nan])


@pytest.mark.parametrize(
    ("line", "table", "value"),
    [
        ("det", "Date,x\n45000,1\n45002,1\n", -2),
        ("det", "Date,x,y\n45000,1,2\n45002,3,4\n", -2),
        ("lstsq", "Date,x,y\n45000,1,2\n45002,2,4\n", [2]),
    ],
)
def test_dates_are_labels_where_a_command_can_do_without_them(run, line, table, value):
    assert json.loads(run(f"{line} - --json", 0, table).out)["value"] == pytest.approx(value)


@pytest.mark.parametrize("count", [3, 9])
def test_a_fit_asks_whether_its_first_row_is_an_observation(run, count):
    piped = "0,1\n" + "0.5,1.5\n" * count
    assert "--no-header" in run("lstsq -", 2, piped).err
    for flag, norm in [("--header", 0), ("--no-header", 1)]:
        found = json.loads(run(f"lstsq - {flag} --json", stdin=piped).out)
        assert found["residual_norm"] == pytest.approx([norm])
    assert "--header" in run("lstsq a.csv -", 2, "0\n10\n6\n").err


def test_a_misspelt_label_that_undoes_the_matching_is_a_warning(run):
    for piped in ("second,6\nfrist,10", "Second,6\nFirst,10"):
        assert "paired with A's 'first'" in run("solve labelled.csv - -q", stdin=piped).err
    assert run("solve labelled.csv - -q", stdin="First,10\nother,6").err == ""


@pytest.mark.parametrize(("closed", "printed"), [("stderr", "-3.0\n2.0\n"), ("stdout", "")])
def test_a_closed_stream_loses_only_its_own_text(run, monkeypatch, closed, printed):
    with monkeypatch.context() as patch:
        patch.setattr(sys, closed, None)
        assert run("solve a.csv b.txt").out == printed


TERMINATED_IN_LAPACK = """
import os, signal, sys, time, scipy.linalg, gausskit.cli

def endless(*arguments, **options):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(100)

find = scipy.linalg.get_lapack_funcs
scipy.linalg.get_lapack_funcs = lambda names, **options: [
    endless if name == "getrf" else find(name, **options) for name in names
]
sys.exit(gausskit.cli.main())
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_does_not_wait_for_lapack(run):
    np.save("a.npy", np.eye(1024))
    command = [sys.executable, "-c", TERMINATED_IN_LAPACK, "inv", "a.npy", "--device", "host"]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == 143
