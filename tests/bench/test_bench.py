"""`gausskit bench`, and the script that renders its JSON. Nothing here depends on a speed."""

import json
import runpy
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

import gausskit
from gausskit.bench import bandwidth, ceilings, peers, rows, runner
from gausskit.cli import main
from gausskit.device import selection

RENDER = Path(__file__).parents[2] / "benchmarks" / "render.py"


@pytest.fixture
def best():
    device = selection.best_device(float64=True)
    if device is None:
        pytest.skip("needs a device")
    return device


@pytest.fixture
def known_ceilings(monkeypatch):
    known = ceilings.Ceilings(1e10, {"float32": 2e11, "float64": 1e11})
    monkeypatch.setattr(ceilings, "measure", lambda *_: known)


@pytest.fixture
def bench(best, capsys):
    def run(*words, others="numpy,scipy,cupy,textbook"):
        status = main(["bench", *map(str, words), "--seconds=0", f"--peers={others}"])
        return status, *capsys.readouterr()

    return run


def test_the_usual_rows_parse_and_patterns_choose_among_them():
    for gpu, usual in ((True, rows.GPU_ROWS), (False, rows.CPU_ROWS)):
        assert [row.name for row in rows.select([], gpu=gpu)] == list(usual)
    chosen = rows.select(
        ["inv/1024", "batch-[is]*/4/*64", "inv/1024/float32", "inv/7/float64"], gpu=True
    )
    assert [(row.name, row.shape) for row in chosen] == [
        ("inv/1024/float32", (1, 1024, 1024)),
        ("inv/1024/float64", (1, 1024, 1024)),
        ("batch-inv/4/float64", (1 << 22, 4, 4)),
        ("batch-solve/4/float64", (1 << 22, 4, 4)),
        ("inv/7/float64", (1, 7, 7)),
    ]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("lu", "matches no row"),
        ("inv/0/float32", "matches no row"),
        ("inv/4x4/float32", "one number"),
        ("inv/4/float64/tensor", "not for float64"),
        ("inv/4/float32/materials", "no variant"),
        ("cholesky/4/complex64/tensor", "not for complex64"),
        ("cholesky/4/float64/mixed", "no variant"),
        ("lstsq/4x9/float32", "rows x columns"),
        ("heat/9/complex64", "float32 or float64"),
        ("heat/2x9/float32", "3 cells"),
        ("--plot=speed.doc", ".png"),
        ("--device=host", "OpenCL or CUDA"),
    ],
)
def test_bad_arguments(bench, word, message):
    status, out, err = bench(word)
    assert (status, out) == (2, "")
    assert message in err


def test_an_unknown_peer(bench):
    assert bench("inv", others="numpy,matlab")[0] == 2


def test_json_holds_checked_times_and_their_ratios(bench, best, known_ceilings):
    names = ["inv/256/float32", "solve/30/float64/numpy", "heat/99/float32", "inv/900000/float32"]
    status, out, errors = bench(*names, "--json", "--device", best.info.id)
    inverse, solve, heat, huge = runner.outcomes_of(json.loads(out))
    assert status == 0, errors
    assert (huge.entries, huge.skipped) == ([], "too large for the device's memory")
    assert {best.info.id, "auto", "NumPy", "SciPy"} <= {entry.name for entry in solve.entries}
    assert "textbook" in {entry.name for entry in heat.entries}
    for outcome in (inverse, solve, heat):
        assert all(entry.seconds > 0 and entry.error <= 1 for entry in outcome.entries)
        ours, rest = outcome.entries[0], [e.seconds for e in outcome.entries if e.role == "peer"]
        assert ours.speedup == (min(rest) / ours.seconds if rest else None)
    ours = inverse.entries[0]
    assert ours.ceiling_share == pytest.approx(2 * 256**3 / 2e11 / ours.seconds)


def test_a_definite_solve_meets_the_fastest_of_a_peers_ways(bench, best, known_ceilings):
    pytest.importorskip("torch")
    _, out, errors = bench(
        "pos-solve/6/complex64", "--json", "--device", best.info.id, others="pytorch"
    )
    ours, *ways = runner.outcomes_of(json.loads(out))[0].entries
    if not ways:
        pytest.skip("PyTorch cannot use this device")
    names = ["PyTorch cholesky_solve", "PyTorch triangles", "PyTorch LU"]
    assert [way.name for way in ways if way.seconds] == names, errors
    assert ours.speedup == min(way.seconds for way in ways) / ours.seconds


@pytest.mark.parametrize(
    ("name", "cuda"),
    [
        ("batch-cholesky/7/float32", 6),
        ("batch-cholesky/100/float32", 2),
        ("batch-pos-solve/64/float64", 3),
        ("batch-tri-solve/128/float32", 1),
        ("batch-solve/64/float32", 2),
        ("pos-inv/16384/float64", 2.2),
        ("batch-lstsq/64x7/float32", 6),
        ("batch-lstsq/128x32/float64", 4),
        ("lstsq/1000001x63/float32", 5),
        ("lstsq/16001x4001/float32", 1.5),
        ("cholesky/16384/float32/tensor", 2.5),
    ],
)
def test_a_row_finds_its_own_target(name, cuda):
    targets = tomllib.loads(RENDER.with_name("targets.toml").read_text())["gpu"]
    found = next(goal for glob, goal in targets.items() if fnmatchcase(name, glob))
    assert name in rows.GPU_ROWS
    assert found["speedup"]["cuda"] == cuda


@pytest.mark.parametrize("size", ["3", "20", "30000x3", "7x8x9"])
def test_a_small_grid_is_timed_before_it_comes_to_rest(bench, known_ceilings, size):
    status, _, errors = bench(f"heat/{size}/float32", others="none")
    assert status == 0, errors


def test_a_wrong_result_gets_no_time_and_fails_the_command(bench, known_ceilings, monkeypatch):
    monkeypatch.setattr(gausskit, "inv", lambda a, **_: np.linalg.inv(a.astype("f4")).astype("f8"))
    status, out, err = bench("inv/30/float64/numpy")
    assert status == 1
    assert "FAILED" in out.splitlines()[1]
    assert "NumPy" in out.splitlines()[1]
    assert "wrong result" in err


def test_a_peers_trouble_costs_only_its_own_entry(bench, known_ceilings, monkeypatch):
    monkeypatch.setattr(peers.NumPy, "routine", lambda self, row: lambda a: 1 / 0)
    status, out, err = bench("inv/30/float64/numpy")
    assert status == 0
    assert "NumPy FAILED" in out
    assert "NumPy failed on inv/30/float64/numpy: ZeroDivisionError" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "heat/300x301/float32",
        "heat/9x8x7/float64/materials",
        "batch-solve/5/float32",
        "batch-slogdet/32/float32",
        "slogdet/30/complex128",
        "cholesky/30/complex64",
        "pos-solve/30/float64",
        "pos-inv/30/float32",
        "batch-tri-solve/32/float32",
        "batch-lstsq/128x32/float32",
        "lstsq/90x40/complex128",
    ],
)
def test_every_installed_peer_is_right(bench, known_ceilings, name):
    status, out, err = bench(name, others="cupy,pytorch,jax,numpy,scipy,numba")
    assert status == 0
    assert "FAILED" not in out, err


def test_ceilings_are_measured_without_any_peer(best, monkeypatch):
    monkeypatch.setattr(bandwidth, "default_mib", lambda device: 1)
    monkeypatch.setattr(ceilings, "_BUDGET", 0)
    measured = runner.Benchmark(best, both_backends=False, others=[], budget=0).ceilings
    assert min(measured.bytes_per_second, *measured.flops.values()) > 0
    assert ceilings._multiply_add_rate(best, "float32") > 0


def test_rendering_shows_losses_and_missed_targets(capsys, tmp_path):
    pytest.importorskip("matplotlib")
    row = rows.parse("inv/1024/float32", gpu=True)
    entries = [
        runner.Entry("cuda:0", "gausskit", 1e-3, 0.1, speedup=2, ceiling_share=0.05),
        runner.Entry("opencl:0:0", "gausskit", 5e-3, 0.1, speedup=0.4, ceiling_share=0.01),
        runner.Entry("CuPy", "peer", 2e-3, 0.1),
        runner.Entry("JAX", "peer", failure="out of memory"),
        runner.Entry("textbook", "textbook", 0.27, 0.1),
    ]
    stored = {"row": vars(row), "entries": list(map(vars, entries)), "skipped": None}
    document = {
        "version": 1,
        "devices": [{"id": "cuda:0", "name": "A card", "driver": "CUDA 13.0", "is_gpu": True}],
        "peers": {"CuPy": "14"},
        "ceilings": {"bytes_per_second": 3e12, "flops": {"float32": 5e13}},
        "rows": [stored],
    }
    run, chart = tmp_path / "run.json", tmp_path / "chart.svg"
    run.write_text(json.dumps(document))
    runpy.run_path(str(RENDER))["main"]([str(run), "--targets", f"--chart={chart}"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[2] == "- Ceilings: copy 3,000 GB/s, float32 50.0 TFLOP/s"
    assert lines[-1] == (
        "| `inv/1024/float32` | 2.00 ms (CuPy) | 1.00 ms | 2.00× | 5% | 1.3× met "
        "| 5.00 ms | 0.40× | 1% | 1.1× **missed** | 270 ms | JAX failed |"
    )
    assert "inv/1024/float32" in chart.read_text()
