"""`gausskit classic heat`."""

import re

import numpy as np
import pytest

from gausskit.classic import launching, rod

NUMBER = r"[\d.]+(e[-+]\d+)?"


def multiple_on(device):
    options = {"max_steps": 1, "threshold": 1, "work_items": 1024, "group_factor": 1}
    return rod.diffuse(device, rod.cold_rod(1), **options).group_size


def by_numpy(points, max_steps, threshold):
    u = rod.cold_rod(points)
    for step in range(1, max_steps + 1):
        inside = u[1:-1] + np.float32(0.5) * (u[:-2] - 2 * u[1:-1] + u[2:])
        change, u[1:-1] = np.abs(inside - u[1:-1]).max(), inside
        if change < threshold:
            return u, step
    return u, max_steps


def test_every_printed_line_and_the_file(classic, each_runtime, tmp_path):
    size, path = 2 * multiple_on(each_runtime), tmp_path / "rod.txt"
    status, out, _ = classic(
        "heat", 4, 2, "1e-3", 3 * size, 2, path, "--device", each_runtime.info.id
    )
    phases = ("set-up", "build", "copy to device", "steps", "copy from device")
    expected = [
        re.escape(f"device: {each_runtime}"),
        *(f"time for {phase} = {NUMBER}" for phase in phases),
        f"OpenCL program with 3 work groups of size {size}",
        "nx = 4, maxsteps = 2, threshold = 0.001",
        "failed to converge in 2 iterations, maxdiff = 2.5",
        f"execution time = {NUMBER}",
    ]
    assert status == 0
    assert re.fullmatch("\n".join(expected) + "\n", out)
    assert path.read_text().splitlines() == [
        "uk[0000000000] =   1.0000000000",
        "uk[0000000001] =   0.5000000000",
        "uk[0000000002] =   0.2500000000",
        "uk[0000000003] =   2.5000000000",
        "uk[0000000004] =   5.0000000000",
        "uk[0000000005] =  10.0000000000",
    ]


def test_converged_comes_with_the_distance_from_steady(classic, each_runtime):
    status, out, err = classic(
        "heat", 1000, 5000, "1e-3", 1024, 1, "--device", each_runtime.info.id
    )
    assert status == 0
    assert f"\nconverged in {by_numpy(1000, 5000, 1e-3)[1]} iterations\n" in out
    assert "still up to 8.35 from its steady state" in err


@pytest.mark.parametrize(("points", "groups", "factor"), [(1, 1, 1), (50, 2, 3), (1001, 1, 1)])
def test_any_launch_gives_numpys_values(each_runtime, points, groups, factor):
    items = groups * factor * multiple_on(each_runtime)
    options = {"max_steps": 300, "threshold": 0.02, "work_items": items, "group_factor": factor}
    run = rod.diffuse(each_runtime, rod.cold_rod(points), **options)
    values, steps = by_numpy(points, 300, 0.02)
    assert (run.steps, run.groups) == (steps, groups)
    # Halving is exact, so a fused multiply-add changes only subnormal numbers.
    np.testing.assert_allclose(run.values, values, rtol=0, atol=1e-30)


def test_nan_does_not_count_as_converged(each_runtime):
    values = np.zeros(500, np.float32)
    values[77] = np.nan
    options = {"max_steps": 3, "threshold": 1, "work_items": 1024, "group_factor": 1}
    run = rod.diffuse(each_runtime, values, **options)
    assert (run.steps, run.converged) == (3, False)


@pytest.mark.parametrize("order", [1, -1])
def test_cpu_and_the_file_come_in_either_order(classic, opencl, tmp_path, order):
    status, _, err = classic("heat", 4, 2, 1, 1024, 1, *["CPU", tmp_path / "rod.txt"][::order])
    if status == 3:
        pytest.skip(err)
    assert (status, err) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["rod.txt"]


def test_says_so_when_there_is_no_gpu(classic, opencl):
    status, _, err = classic("heat", 4, 2, 1, 1024, 1)
    assert status == 0
    assert ("no GPU found, using the CPU" in err) == (not launching.gpu_present())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("10 10 1e-3 1024", 2, "GROUP_FACTOR"),
        ("ten 10 1e-3 1024 1", 2, "POINTS"),
        ("-10 10 1e-3 1024 1", 2, "POINTS"),
        ("10 0 1e-3 1024 1", 2, "MAX_STEPS"),
        ("10 10 0 1024 1", 2, "THRESHOLD must be a positive number"),
        ("10 10 -1e-3 1024 1", 2, "THRESHOLD must be a positive number"),
        ("10 10 nan 1024 1", 2, "THRESHOLD must be a positive number"),
        ("10 10 1e-3 1025 2", 2, "must be a multiple of the group size"),
        ("10 10 1e-3 1024 100000", 2, "is too large"),
        ("10 10 1e-3 1024 1 a.txt b.txt", 2, "only CPU and one file"),
        ("10 10 1e-3 1024 1 --verbose", 2, "no such option: --verbose"),
        ("10 10 1e-3 1024 1 missing/rod.txt", 2, "missing"),
        ("10000000000000 10 1e-3 1024 1", 3, "TiB"),
    ],
)
def test_bad_arguments(classic, opencl, words, status, message):
    outcome = classic("heat", *words.split())
    assert outcome[:2] == (status, "")
    assert message in outcome[2]
