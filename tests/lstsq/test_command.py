"""gausskit lstsq."""

from pathlib import Path

import numpy as np
import pytest
from cli.test_factorisations import run
from linalg.support import noise

import gausskit as gk

__all__ = ["run"]

# The least-squares line is 1.1 + 1.1 t, and its residuals are -0.1, 0.8, -1.3 and 0.6.
DESIGN = "day,one,t\nmon,1,0\ntue,1,1\nwed,1,2\nthu,1,3\n"
SALES = "day,sales\nthu,5\nmon,1\ntue,3\nwed,2\n"


@pytest.fixture(autouse=True)
def _no_stray_warnings(run):
    """The command prints its warnings."""
    Path("design.csv").write_text(DESIGN)
    Path("sales.csv").write_text(SALES)


def test_labels_reach_the_coefficients(run):
    found = run("lstsq design.csv sales.csv --json").json
    assert (found["rows"], found["columns"]) == (["one", "t"], ["sales"])
    assert (found["m"], found["n"], found["rank"], found["status"]) == (4, 2, 2, 0)
    np.testing.assert_allclose(np.ravel(found["value"]), [1.1, 1.1])
    np.testing.assert_allclose(found["residual_norm"], [2.7**0.5])
    report = " ".join(run("lstsq design.csv sales.csv -o x.csv").err.split())
    assert "4 x 2, float64 residual: 1.64317 = |b - A x| rank: 2 of 2 condition: about" in report
    assert gk.load_table("x.csv").rows == ("one", "t")


@pytest.mark.parametrize(
    "text",
    [
        "one,t,y\n1,0,1\n1,1,3\n1,2,2\n1,3,5\n",
        "one;t;y\r\n1;0;1,0\r\n1;1;3,0\r\n1;2;2,0\r\n1;3;5,0",
    ],
)
def test_one_table(run, text):
    Path("all.csv").write_text(text, encoding="utf-8-sig")
    found = run("lstsq all.csv --json").json
    assert found["rows"] == ["one", "t"]
    np.testing.assert_allclose(found["value"], [1.1, 1.1])


@pytest.mark.parametrize("header", ["t,x,y\n", ""])
def test_a_predictor_that_counts_is_not_dropped_as_an_index(run, header):
    rows = "".join(f"{t},{t * t + 0.25},{3 * t + 2 * (t * t + 0.25)}\n" for t in range(20))
    Path("all.csv").write_text(header + rows)
    assert "--label-columns 0" in run("lstsq all.csv", 2).err
    assert run("lstsq all.csv --label-columns 0 --json").json["value"] == pytest.approx([3, 2])
    Path("all.csv").write_text(",x,y\n" + rows)
    assert run("lstsq all.csv --json").json["rows"] == ["x"]


def test_one_column_and_one_row(run):
    Path("row.txt").write_text("3 4\n")
    Path("five.txt").write_text("5\n")
    assert run("lstsq b.txt b.txt --json").json["value"] == pytest.approx([1])
    np.testing.assert_allclose(run("lstsq row.txt five.txt --json").json["value"], [[0.6], [0.8]])


def test_lost_rank_warns_and_answers(run):
    Path("twice.txt").write_text("1 1\n2 2\n3 3\n")
    Path("y.txt").write_text("2\n4\n6\n")
    done = run("lstsq twice.txt y.txt")
    np.testing.assert_allclose(np.array(done.out.split(), float), [1, 1])
    assert "rank-deficient" in done.err
    assert "rank: 1 of 2" in " ".join(done.err.split())


def test_a_large_residual_costs_digits(run):
    a = np.vander(np.linspace(1, 1.1, 30), 4)
    np.save("a.npy", a)
    np.save("near.npy", a.sum(axis=1))
    np.save("far.npy", a.sum(axis=1) + 9 * np.linalg.qr(a, "complete")[0][:, -1])
    near, far = (run(f"lstsq a.npy {name}.npy --json").json for name in ("near", "far"))
    assert far["trusted_digits"] < near["trusted_digits"] - 3
    for found in (near, far):
        np.testing.assert_allclose(found["value"], 1, atol=10.0 ** (1 - found["trusted_digits"]))


def test_stacks(run):
    a, b = noise((4, 9, 5)), noise((4, 9), seed=1)
    a[1, :, 0], a[2, 0, 0] = 0, np.nan
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert "--keep-going" in run("lstsq a.npy b.npy -o x.npy", 2).err
    assert not Path("x.npy").exists()
    done = run("lstsq a.npy b.npy -o x.npy --keep-going --json")
    assert (done.json["status"], done.json["rank"]) == ([0, 2, 3, 0], [5, 4, 0, 5])
    assert "1 of 4 matrices have no answer" in done.err
    assert "matrix [1] of the batch is rank-deficient" in done.err
    kept = [0, 1, 3]
    np.testing.assert_allclose(
        np.load("x.npy")[kept], np.linalg.pinv(a[kept]) @ b[kept, :, None], atol=1e-13
    )
    assert "4 of 5, at worst" in run("lstsq a.npy b.npy -o x.npy --keep-going").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lstsq design.csv b.txt", "has 2 rows, but the matrix has 4"),
        ("lstsq b.txt", "no right-hand side"),
        ("solve design.csv sales.csv", "gausskit lstsq"),
        ("solve design.csv", "gausskit lstsq"),
    ],
)
def test_refusals(run, line, message):
    assert message in run(line, 2).err


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_the_residual_has_the_range_of_the_data(run, unit):
    np.save("a.npy", [[1.0, 0], [1, 1], [1, 2], [1, 3]])
    np.save("b.npy", np.array([1, 3, 2, 5]) * unit)
    found = run("lstsq a.npy b.npy --json").json
    np.testing.assert_allclose(np.ravel(found["residual_norm"]), 2.7**0.5 * unit)
    assert found["trusted_digits"] > 12
