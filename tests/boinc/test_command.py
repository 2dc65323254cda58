"""`gausskit boinc`, standalone and with the test playing the client."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gausskit as gk
from gausskit.boinc import inversion, samples
from gausskit.cli import main

SWAP = "0 2\n4 0\n"
SWAP_OUTPUT = """
----------------- Before being inversed ----------------

       0.000000           2.000000    \n\
       4.000000           1.000000    \n\


----------------- Final inversion #501 ----------------

      -0.125000           0.250000    \n\
       0.500000           0.000000    \n\
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


def boinc(*arguments):
    return main(["boinc", *map(str, arguments)])


def inversions_in(log):
    return [int(number) for number in re.findall(r"^inversion (\d+):", log, re.MULTILINE)]


def test_the_samples_output_layout_and_no_change_to_the_input():
    Path("input").write_text("0 2\n4 1\n")
    assert boinc("--generate", 5) == 0
    assert Path("output").read_text().replace("-0.000000", " 0.000000") == SWAP_OUTPUT
    assert Path("input").read_text() == "0 2\n4 1\n"
    assert sorted(os.listdir()) == ["boinc_finish_called", "input", "output"]


def test_the_default_input_is_the_samples_kind_and_always_the_same():
    assert boinc("--iterations", 1) == 0
    text = Path("input").read_text()
    assert {len(line) for line in text.splitlines()} == {150}
    noise = np.loadtxt("input") - np.sqrt(10) * np.eye(10)
    assert -1 <= noise.min() < -0.9 < 0.9 < noise.max() <= 1
    assert noise[0, 1] == round(np.random.default_rng(10).uniform(-1, 1, 2)[1], 6)


@pytest.mark.parametrize("options", [["host"], ["opencl"], ["opencl", "--textbook"], ["cuda"]])
def test_each_method_inverts_and_reports(options, capsys):
    if options[0] not in {device.backend for device in gk.devices()}:
        pytest.skip(f"needs {options[0]}")
    assert boinc("--generate", 4, "--dtype", "float64", "--verify", "--device", *options) == 0
    first, last, _ = samples.read_output(Path("output"))
    np.testing.assert_allclose(last, np.linalg.inv(first), rtol=0, atol=5.1e-7)
    log = capsys.readouterr().err
    assert f"on {options[0]}" in log
    errors = [float(error) for error in re.findall(r"n = 4 .* ms .* GFLOP/s +(\S+) SSE", log)]
    assert len(errors) == 501
    assert 0 < max(errors) < 1e-28


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        ("1 2\n2 4\n", [], 1, "singular"),
        ("1 2 3\n4 5 6\n", [], 2, "square"),
        ("1 2\n3 1e60\n", [], 2, "too large for float32"),
        (SWAP, ["--heat", "--batch"], 2, "give one kind"),
        (SWAP, ["--batch", "-run_slow"], 2, "give one kind"),
        (SWAP, ["--batch"], 2, "needs a stack"),
        (SWAP, ["--heat"], 2, "not a TOML"),
        (SWAP, ["-cpu_time", "inf"], 2, "seconds"),
        (SWAP, ["--textbook", "--device", "host"], 2, "needs an OpenCL or CUDA device"),
        (SWAP, ["--device", "0"], 2, "cuda:0"),
        (SWAP, ["--device", "cuda:99"], 3, "cuda"),
    ],
)
def test_bad_input_writes_nothing(text, options, status, message, capsys):
    Path("input").write_text(text)
    assert boinc(*options) == status
    assert message in capsys.readouterr().err
    assert not {"output", "boinc_finish_called"} & set(os.listdir())


@pytest.mark.filterwarnings("default:the result's largest")
@pytest.mark.parametrize(("entry", "warned"), [(1e3, False), (1e5, True)])
def test_a_result_that_six_decimals_cannot_hold_gets_a_warning(entry, warned, capsys):
    Path("input").write_text(f"{entry} 0\n0 {entry}\n")
    assert boinc("--iterations", 1) == 0
    assert ("under three digits" in capsys.readouterr().err) == warned


@pytest.mark.filterwarnings("default:the matrix is ill-conditioned")
def test_a_warning_suggests_no_option_that_is_missing(capsys):
    Path("input").write_text("1 0\n0 1e-9\n")
    assert boinc("--iterations", 1) == 0
    message = capsys.readouterr().err
    assert "Use double precision" in message
    assert "equilibrate" not in message


def test_early_exit(capsys):
    assert boinc("-early_exit") == -10
    assert inversions_in(capsys.readouterr().err) == list(range(1, 31))
    assert os.listdir() == ["input"]


def start(*arguments):
    command = [sys.executable, "-m", "gausskit", "boinc", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="ends by a signal")
def test_early_crash():
    with start("-early_crash") as run:
        assert inversions_in(run.communicate()[1])[-1] == 30
    assert run.returncode == -signal.SIGABRT


@pytest.mark.skipif(sys.platform == "win32", reason="ends by a signal")
def test_a_stalled_run_keeps_out_a_second_and_saves_on_sigterm(capsys):
    with start("-early_sleep") as run:
        try:
            next(line for line in run.stderr if line.startswith("inversion 30:"))
            assert boinc() == 2
        finally:
            run.terminate()
        assert "saved" in run.stderr.read()
    assert "another process" in capsys.readouterr().err
    assert boinc() == 0
    assert inversions_in(capsys.readouterr().err) == list(range(31, 502))
    resumed = Path("output").read_bytes()
    assert boinc() == 0
    assert Path("output").read_bytes() == resumed


@pytest.mark.parametrize(
    ("state", "status", "first", "message"),
    [
        ("499 2  0.000000 0.250000 0.500000 0.000000", 0, [500], "samples' text checkpoint"),
        ("500 2  0.000000 2.000000 4.000000 0.000000", 0, [501], "samples' text checkpoint"),
        ("500 2  0.000000 2.000000 4.000000 0.00", 0, [1], "damaged"),
        ("500 2  0.000000 2.000000", 0, [1], "damaged"),
        ("500 2  1.000000 0.000000 0.000000 1.000000", 2, [], "another input"),
        ("500 1  1.000000", 2, [], "another input"),
    ],
)
def test_the_samples_text_checkpoint(state, status, first, message, capsys):
    Path("input").write_text(SWAP)
    Path("matrix_inversion_state").write_text(state)
    assert boinc() == status
    log = capsys.readouterr().err
    assert message in log
    assert inversions_in(log)[:1] == first
    if status:
        assert Path("matrix_inversion_state").read_text() == state
    else:
        assert samples.read_output(Path("output"))[1].tolist() == [[0, 0.25], [0.5, 0]]


def test_cpu_time_is_the_second_half_and_outlasts_a_quit(slot, monkeypatch, capsys):
    slot.link("input").write_text(SWAP)
    output = slot.link("output")
    slot.describe(ncpus=2.5)
    fractions, report = [], inversion.App.progress

    def progress(app, fraction):
        if fraction > 0.7 >= max(fractions, default=0):
            slot.post("<quit/>")
        fractions.append(fraction)
        report(app, fraction)

    monkeypatch.setattr(inversion.App, "progress", progress)
    arguments = ["-cpu_time", 0.3, "--iterations", 2, "--device", 0]
    assert boinc(*arguments) == 0
    assert not slot.finished
    assert {0.25, 0.5} <= set(fractions)
    assert os.environ["OPENBLAS_NUM_THREADS"] == "2"
    assert Path(os.environ["XDG_CACHE_HOME"]).parent.samefile(slot.path)
    fractions.clear()
    monkeypatch.setattr(inversion.App, "progress", lambda _, fraction: fractions.append(fraction))
    assert boinc(*arguments) == 0
    assert slot.finished
    assert min(fraction for fraction in fractions if fraction > 0.5) > 0.7
    assert inversions_in(capsys.readouterr().err) == [1, 2]
    assert samples.read_output(output)[1].tolist() == [[0, 2], [4, 0]]
    assert (slot.path / "output").read_text().startswith("<soft_link>")


def test_abort_and_a_missing_gpu(slot):
    slot.link("input").write_text(SWAP)
    slot.leave("<abort/>")
    assert boinc("-early_sleep") == 194
    slot.describe(gpu_type="ATI", gpu_device_num=9, gpu_opencl_dev_index=9)
    assert boinc() == 0
    assert "ATI GPU 9" in (slot.path / "boinc_temporary_exit").read_text()
    assert not slot.finished


def test_a_batch_workunit(slot):
    with slot.link("input").open("wb") as file:
        np.save(file, [np.diag([2.0, 4]), np.ones((2, 2))])
    output = slot.link("output")
    assert boinc("--batch") == 0
    with np.load(output) as result:
        assert result["status"].tolist() == [0, 2]
        assert result["value"][0].tolist() == [[0.5, 0], [0, 0.25]]
    assert boinc("compare", output, output) == 0


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("steps = 2\ndt = 0.5", [1, 0.5, 0.25, 2.5, 5, 10]),
        ("steady = true", np.linspace(1, 10, 6)),
        ("time = 500\naccuracy = 1e-9", np.linspace(1, 10, 6)),
    ],
)
def test_a_heat_workunit_finds_its_arrays_by_their_logical_names(slot, run, expected):
    slot.link("input").write_text(f'version = 1\n[material]\ninitial = "u.npy"\n[run]\n{run}\n')
    np.save(slot.link("u.npy"), [1.0, 0, 0, 0, 0, 10])
    output = slot.link("output")
    assert boinc("--heat") == 0
    np.testing.assert_allclose(np.load(output), expected, rtol=1e-12)
    assert slot.finished


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cuda", "opencl"])
def test_an_assigned_nvidia_gpu_gives_a_result_that_validates(slot, backend, capsys):
    if not any(d.backend == backend and "NVIDIA" in d.vendor for d in gk.devices()):
        pytest.skip(f"needs an NVIDIA card through {backend}")
    slot.link("input")
    output = slot.link("output")
    slot.describe(gpu_type="NVIDIA", gpu_device_num=0, gpu_opencl_dev_index=0)
    assert boinc("--generate", 200, "--iterations", 51, "--device", backend) == 0
    assert f"on {backend}:" in capsys.readouterr().err
    first, _, _ = samples.read_output(output)
    samples.write_output(Path("exact"), first, np.linalg.inv(first), 51, pause=lambda: None)
    assert boinc("compare", output, "exact") == 0
