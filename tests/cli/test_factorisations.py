"""gausskit cholesky, and the flags --assume, --transpose and --equilibrate."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gausskit.cli import main
from gausskit.cli.matrices import operands, residuals

FILES = {
    "definite.csv": ",x,y\nx,4,2\ny,2,10\n",
    "b.txt": "8\n22\n",
    "indefinite.txt": "1 0 0\n0 1 2\n0 2 1\n",
    "lopsided.txt": "4 2\n3 10\n",
    "triangle.txt": "4 0\n2 10\n",
    "labelled.csv": ",x,y\nfirst,0,5\nsecond,-2,0\n",
    "costs.csv": "y,10\nx,6\n",
    "units.txt": "2 1e-20\n1 3e-20\n",
}
ASSUMING = ["cholesky {}", "cholesky {} --upper", "inv {} --assume pos", "det {} --assume pos"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)

    def run(line, status=0):
        found = main(line.split())
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err, json="--json" in line and json.loads(out))

    return run


def definite(*shape):
    """Hermitian, with rows and columns in very different units."""
    rng = np.random.default_rng(1)
    root = rng.normal(size=shape) + 1j * rng.normal(size=shape) + 9 * np.eye(shape[-1])
    root *= np.logspace(-9, 9, shape[-1])[:, None]
    return root @ root.conj().mT


def test_cholesky(run):
    found = run("cholesky definite.csv --json").json
    assert found["value"] == [[2, 0], [1, 3]]
    assert found["rows"] == found["columns"] == ["x", "y"]
    assert run("cholesky definite.csv --upper --json").json["value"] == [[2, 1], [0, 3]]
    assert re.search(r"= \|A - L L'\| / \|A\|\n.* after scaling", run("cholesky definite.csv").err)
    assert "tensor" in run("cholesky definite.csv --precision mixed", 2).err


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("shape", [(5, 5), (2, 3, 5, 5)])
def test_factors_and_their_residuals(run, monkeypatch, shape, upper):
    monkeypatch.setattr(operands, "LARGE_BYTES", 100)
    np.save("a.npy", a := definite(*shape))
    found = run(f"cholesky a.npy -o x.npy --json {'--upper' * upper}").json
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.cholesky(a, upper=upper), rtol=1e-12)
    assert found["residual"] < 1e-15
    assert found["trusted_digits"] >= 13
    wrong = residuals.of_factor(a, 2 * np.load("x.npy"), np.ones(shape[:-2], bool), upper=upper)
    assert wrong.value == pytest.approx(3)


@pytest.mark.parametrize(
    ("line", "expected", "operations"),
    [
        ("solve definite.csv b.txt", [1, 2], 8 / 3 + 8),
        ("solve definite.csv b.txt --precision mixed --equilibrate", [1, 2], 8 / 3 + 8),
        ("inv definite.csv", np.array([[10, -2], [-2, 4]]) / 36, 8),
        ("inv definite.csv --repeat 4", [[4, 2], [2, 10]], 32),
        ("det definite.csv", 36, 8 / 3),
    ],
)
def test_assuming_a_definite_matrix(run, line, expected, operations):
    found = run(f"{line} --assume pos --json --timing --device host").json
    np.testing.assert_allclose(found["value"], expected, rtol=1e-14)
    assert found["timing"]["gflops"] * found["timing"]["compute"] == pytest.approx(operations / 1e9)


@pytest.mark.parametrize("line", [*ASSUMING, "solve {} indefinite.txt --assume pos"])
def test_an_indefinite_matrix_has_its_minor_named(run, line):
    assert "leading minor of order 3" in run(line.format("indefinite.txt"), 1).err


def test_the_minor_is_named_on_a_device(run, each_runtime):
    assert "order 3" in run(f"cholesky indefinite.txt --device {each_runtime.info.id}", 1).err


@pytest.mark.parametrize("line", [*ASSUMING, "solve {} b.txt --assume pos"])
def test_triangles_that_disagree_are_refused(run, line):
    message = run(line.format("lopsided.txt"), 2).err
    assert "row 2, column 1 is 3.0, but row 1, column 2 is 2.0" in message
    assert "without --assume" in message
    assert "only one triangle" in run(line.format("triangle.txt"), 2).err


@pytest.mark.parametrize("piece", [100, 1 << 24])
def test_symmetry_is_judged_in_any_units(run, monkeypatch, piece):
    monkeypatch.setattr(operands, "_PIECE_BYTES", piece)
    a = definite(2, 3, 5, 5)
    a[..., 3, 4] *= 1 + 4e-15
    np.save("a.npy", a)
    run("cholesky a.npy -o x.npy")
    for index, factor, message in [
        ((1, 2, 0, 1), 1 + 1e-9, r"matrix \[1, 2\] .* not Hermitian: row 2, column 1"),
        ((0, 1, 2, 4), np.nan, r"matrix \[0, 1\] .* row 3, column 5 is \(nan"),
        ((1, 0, 3, 3), 1 + 1e-9j, r"row 4, column 4 .* must be real"),
    ]:
        spoilt = a.copy()
        spoilt[index] *= factor
        np.save("a.npy", spoilt)
        assert re.search(message, run("cholesky a.npy -o x.npy", 2).err)


def test_rounding_is_that_of_the_stored_type(run):
    np.save("a.npy", np.array([[4, 2.0000002], [2, 10]], np.float32))
    assert run("cholesky a.npy --dtype float64 --json").json["value"] == [[2, 0], [1, 3]]


@pytest.mark.parametrize("command", ["cholesky", "inv --assume pos"])
def test_bad_matrices_in_a_stack(run, command):
    a = np.tile(np.eye(3), (4, 1, 1))
    a[1, 1, 1] = -1
    np.save("stack.npy", a)
    message = run(f"{command} stack.npy", 1).err
    assert re.search(r"\[1\].*minor of order 2.*--keep-going gives", message)
    assert "_ex" not in message
    assert not re.search("_ex|--keep-going", run("det stack.npy --assume pos", 1).err)
    a[3, 2, 0] = np.nan
    np.save("stack.npy", a)
    assert run(f"{command} stack.npy --keep-going --json").json["status"] == [0, 4, 0, 3]
    message = run(f"{command} stack.npy --keep-going -o x.npy").err
    assert "2 of 4 matrices have no answer" in message
    assert "2 ok, 1 not finite, 1 not positive definite" in message
    np.testing.assert_array_equal(np.load("x.npy")[::2], a[::2])


def test_a_transposed_system_takes_its_labels_the_other_way(run):
    found = run("solve labelled.csv costs.csv --transpose --json").json
    assert (found["value"], found["rows"], found["residual"]) == ([2, -3], ["first", "second"], 0)
    Path("whole.csv").write_text(",x,y,b\ny,0,5,10\nx,-2,0,6\n")
    found = run("solve whole.csv --transpose --json").json
    assert (found["value"], found["rows"]) == ([2, -3], ["y", "x"])


@pytest.mark.parametrize("flags", ["--equilibrate", "--assume pos"])
def test_a_transpose_is_not_conjugated(run, flags):
    np.save("a.npy", a := np.array([[4, 2j], [-2j, 10]]))
    found = run(f"solve a.npy b.txt --transpose {flags} -o x.npy --json").json
    np.testing.assert_allclose(a.T @ np.load("x.npy"), [8, 22], atol=1e-14)
    assert found["residual"] < 1e-15


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("solve units.txt b.txt", [0.4, 7.2e20]),
        ("inv units.txt", [[0.6, -0.2], [-0.2e20, 0.4e20]]),
        ("inv units.txt --repeat 2", [[2, 1e-20], [1, 3e-20]]),
        ("det units.txt", 5e-20),
    ],
)
def test_the_warning_about_units_names_the_flag_that_ends_it(run, line, expected):
    assert re.search("warning: .*ill-conditioned.* try --equilibrate", run(line).err)
    printed = run(f"{line} --equilibrate --json")
    assert (printed.json["status"], printed.err) == (0, "")
    np.testing.assert_allclose(printed.json["value"], expected, rtol=1e-13)


@pytest.mark.parametrize("flag", ["--assume pos", "--equilibrate"])
@pytest.mark.parametrize("command", ["inv", "inv --repeat 3"])
def test_a_checkpoint_belongs_to_its_method(run, command, flag):
    np.save("stack.npy", np.tile(np.eye(3), (4, 1, 1)))
    line = f"{command} stack.npy -o x.npy --checkpoint job.ckpt --checkpoint-every 0"
    run(f"{line} {flag}")
    assert "resuming from" in run(f"{line} {flag}").err
    assert "job.ckpt" in run(line, 2).err
