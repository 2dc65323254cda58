"""The validator's comparison accepts another device's rounding and nothing else."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import gausskit as gk
from gausskit.boinc import samples
from gausskit.cli import main

A = np.random.default_rng(0).uniform(-1, 1, (4, 4)) + 2 * np.eye(4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compare(*arguments):
    status = main(["boinc", "compare", *arguments])
    assert main(["boinc", "compare", arguments[1], arguments[0], *arguments[2:]]) == status
    return status


def write(name, last, count=501):
    samples.write_output(Path(name), A, last, count, pause=lambda: None)
    return name


def test_two_devices_agree_after_501_inversions():
    if not any(device.backend == "opencl" for device in gk.devices()):
        pytest.skip("needs OpenCL")
    for device in ("host", "opencl"):
        assert main(["boinc", "--device", device, "--quiet"]) == 0
        Path("output").rename(device)
    assert compare("host", "opencl") == 0


def test_inversions():
    inverse = np.linalg.inv(A)
    good = write("good", inverse)
    assert compare(good, write("near", inverse * 1.0002)) == 0
    from_cuda_sample = Path("near").read_text().replace("#501 -", "#501-")
    Path("near").write_text(from_cuda_sample)
    assert compare(good, "near") == 0
    assert compare(good, "near", "--tolerance", "1e-5") == 1
    assert compare(good, write("far", inverse + 0.002 * np.eye(4))) == 1
    assert compare(good, write("fewer", inverse, 499)) == 1
    for value in (np.nan, np.inf):
        assert compare(write("broken", np.where(np.eye(4), value, inverse)), "broken") == 1
        assert compare(good, "broken") == 1
    assert compare(good, good, "--tolerance", "nan") == 2


def test_files_that_are_no_results(capsys):
    whole = Path(write("good", A)).read_bytes()
    np.save("words.npy", ["a"])
    np.savez("other.npz", x=A)
    np.save("field.npy", np.ones(4))
    field = Path("field.npy").read_bytes()
    np.savez_compressed("packed.npz", value=A)
    packed = Path("packed.npz").read_bytes()
    with zipfile.ZipFile("text.npz", "w") as archive:
        for name in ("value", "status", "rcond"):
            archive.writestr(name, "text")
    for data in (
        *(b"", whole[:-30], whole[:-77], b"PK\3\4", b"\x93NUMPY", bytes(range(256))),
        field.replace(b"'<f8'", b"((f8'"),
        field.replace(b"(4,), }" + b" " * 15, b"(4" + b"0" * 15 + b",), }"),
        packed[:60] + b"\xff" * 20 + packed[80:],
    ):
        Path("bad").write_bytes(data)
        assert compare("good", "bad") == 2
        assert "bad is not a result" in capsys.readouterr().err
    for name in ("words.npy", "other.npz", "text.npz", "absent"):
        assert compare("good", name) == 2


def test_fields_are_judged_by_their_range():
    u = 300 + np.linspace(0, 1, 9, dtype="f4")
    for name, field in {"u": u, "near": u + 1e-4, "far": u + 0.05, "short": u[1:]}.items():
        np.save(name, field)
    assert [compare("u.npy", f"{name}.npy") for name in ("near", "far", "short")] == [0, 1, 1]


def test_each_matrix_of_a_batch_is_judged_by_its_own_condition():
    stack = np.array([A, A * 1e9, np.diag([1, 1, 1, 1e-9]), np.ones((4, 4)), A * np.nan])
    honest = gk.inv_ex(stack, device="host")

    def altered(index, scale=1.0, **verdicts):
        arrays = {name: getattr(honest, name).copy() for name in ("value", "status", "rcond")}
        arrays["value"][index] *= scale
        for name, verdict in verdicts.items():
            arrays[name][index] = verdict
        np.savez("other", **arrays)
        return compare("honest.npz", "other.npz")

    np.savez("honest", value=honest.value, status=honest.status, rcond=honest.rcond)
    assert altered(0, 1 + 1e-12) == 0
    assert altered(1, 1 + 1e-6) == 1  # tiny beside its neighbours, and wrong all the same
    assert altered(2, 1 + 1e-6) == 0
    assert altered(2, 1 + 1e-4) == 1
    assert altered(3, status=1, rcond=1e-17) == 0
    assert altered(0, np.nan, status=2, rcond=0) == 1
    assert altered(0, 1 + 1e-6, rcond=1e-15) == 1
    assert altered(0, np.nan, status=3, rcond=np.nan) == 1
    assert altered(4, status=0, rcond=0.5) == 1
