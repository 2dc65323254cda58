"""`gausskit classic matinit`, and the choice of device that all the classic commands share."""

import re

import pytest

from gausskit.classic import launching, matinit
from gausskit.errors import DeviceError


def test_every_printed_line(classic, each_runtime):
    status, out, _ = classic("matinit", 301, 1001, 7, "--device", each_runtime.info.id)
    step = each_runtime.limits.alignment // 4
    pitch = -(-1001 // step) * step
    lines = out.splitlines()
    assert status == 0
    assert lines[:2] == [f"pitch: 1001 => {pitch}", f"{(pitch - 1001) / 10.01:g}% extra memory"]
    for name, line in zip(("init", "map", "unmap"), lines[2:], strict=True):
        milliseconds, rate = map(float, re.fullmatch(rf"{name}: (\S+)ms, (\S+)GB/s", line).groups())
        if milliseconds or name == "init":
            assert rate * milliseconds == pytest.approx(301 * 1001 * 4e-6, rel=1e-4)


def test_more_rows_than_one_grid_has(each_runtime):
    assert matinit.fill_and_check(each_runtime, 70000, 2, 1).pitch >= 2


def test_the_largest_square_group_runs(each_runtime):
    side = 32 if each_runtime.limits.nvidia_arch else 16
    assert matinit.fill_and_check(each_runtime, 70, 70, side).pitch >= 70


@pytest.mark.gpu
@pytest.mark.slow
def test_more_than_two_to_the_31_elements(each_runtime):
    assert matinit.fill_and_check(each_runtime, 46400, 46400, 16).pitch >= 46400


def test_an_element_left_unwritten_fails_the_run(classic, opencl, monkeypatch, tmp_path):
    # The first run leaves the right values in the pool.
    assert classic("matinit", 9, 9, 4)[0] == 0
    faulty = tmp_path / "matinit.cl"
    text = matinit._SOURCE.read_text()
    faulty.write_text(text.replace("if (", "if (!(row == 5 && column == 5) && "))
    monkeypatch.setattr(matinit, "_SOURCE", faulty)
    status, out, err = classic("matinit", 9, 9, 4)
    assert (status, out) == (3, "")
    assert "element (5, 5) is -2147483648, not 0" in err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("4 4", 2, "LWS"),
        ("0 4 1", 2, "ROWS"),
        ("4 -4 1", 2, "COLS"),
        ("4 4 1.5", 2, "LWS"),
        ("4 4 300", 2, "300 x 300 is too large"),
        ("3000000000 1 1", 2, "int32"),
        ("2000000 2000000 8", 3, "TiB"),
    ],
)
def test_bad_arguments(classic, opencl, words, status, message):
    outcome = classic("matinit", *words.split())
    assert outcome[:2] == (status, "")
    assert message in outcome[2]


@pytest.mark.parametrize("words", ["gaussian -s 2", "heat 4 2 1 1024 1", "matinit 2 2 1"])
def test_the_environment_chooses_the_device(classic, each_runtime, monkeypatch, words):
    if each_runtime.info.backend == "opencl":
        _, platform, index = each_runtime.info.id.split(":")
        monkeypatch.setenv("OCL_PLATFORM", platform)
        monkeypatch.setenv("OCL_DEVICE", index)
    else:
        monkeypatch.setenv("GAUSSKIT_DEVICE", each_runtime.info.id)
    status, out, err = classic(*words.split())
    assert status == 0
    assert str(each_runtime) in out + err


@pytest.mark.parametrize(
    ("index", "status", "message"), [("99", 3, "0:99"), ("a", 2, "OCL_DEVICE")]
)
def test_a_bad_index_in_the_environment(classic, opencl, monkeypatch, index, status, message):
    monkeypatch.setenv("OCL_DEVICE", index)
    outcome = classic("matinit", 2, 2, 1)
    assert outcome[0] == status
    assert message in outcome[2]
    _, platform, position = opencl.info.id.split(":")
    assert classic("gaussian", "-s", 2, "-p", platform, "-d", position)[0] == 0


def test_a_kind_of_device_is_given_or_refused(opencl):
    gpu = opencl.info.is_gpu
    assert launching.choose_device(gpu=gpu).info.is_gpu == gpu
    with pytest.raises(ValueError, match="which is not one"):
        launching.choose_device(opencl.info.id, gpu=not gpu)
    if not launching.gpu_present():
        with pytest.raises(DeviceError, match="no OpenCL or CUDA GPU"):
            launching.choose_device(gpu=True)
