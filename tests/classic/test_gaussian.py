"""`gausskit classic gaussian`."""

import re

import numpy as np
import pytest

from gausskit.classic import gaussian

SYSTEM = "3\n\n2 1 -1\n4 5\t0\n-2 8 11\n\n1 14 47\n\n"
SOLUTION = "1 2 3\n"
PRINTED = [
    "The input matrix a is:",
    "2.00e+00 1.00e+00 -1.00e+00 ",
    "4.00e+00 5.00e+00 0.00e+00 ",
    "-2.00e+00 8.00e+00 1.10e+01 ",
    "",
    "The input array b is:",
    "1.00e+00 1.40e+01 4.70e+01 ",
    "",
    "The result of matrix m is: ",
    "0.00e+00 0.00e+00 0.00e+00 ",
    "2.00e+00 0.00e+00 0.00e+00 ",
    "-1.00e+00 3.00e+00 0.00e+00 ",
    "",
    "The result of matrix a is: ",
    "2.00e+00 1.00e+00 -1.00e+00 ",
    "0.00e+00 3.00e+00 2.00e+00 ",
    "0.00e+00 0.00e+00 4.00e+00 ",
    "",
    "The result of array b is: ",
    "1.00e+00 1.20e+01 1.20e+01 ",
    "",
    "The final solution is: ",
    "1.00e+00 2.00e+00 3.00e+00 ",
    "",
]


@pytest.fixture
def write(tmp_path):
    def make(text):
        (tmp_path / "system.txt").write_text(text)
        return tmp_path / "system.txt"

    return make


@pytest.mark.parametrize("flag", [["-f"], []])
def test_every_printed_line(classic, write, each_runtime, flag):
    path = write(SYSTEM + SOLUTION)
    status, out, err = classic("gaussian", *flag, path, "--device", each_runtime.info.id)
    assert (status, out.splitlines()) == (0, PRINTED)
    assert each_runtime.info.name in err
    assert "stored solution: agrees to 0" in err


def test_the_timing_table(classic, each_runtime):
    status, out, err = classic("gaussian", "-s", 100, "-qt", "--device", each_runtime.info.id)
    header, row, blank = out.splitlines()
    assert (status, blank, err) == (0, "", "")
    assert header == "Matrix Size\tWrite(s) [size]\t\tKernel(s)\tRead(s)  [size]\t\tTotal(s)"
    seconds = r"(\d+\.\d{6})"
    transfer = rf"{seconds} \[0\.08MB\]"
    found = re.fullmatch(rf"100x100      \t{transfer}\t{seconds}\t{transfer}\t{seconds}", row)
    write, kernel, read, total = map(float, found.groups())
    assert kernel > 0
    assert total == pytest.approx(write + kernel + read, abs=2e-6)


@pytest.mark.parametrize(("n", "printed"), [(1, True), (32, True), (33, False)])
def test_generated_systems_are_printed_up_to_32(classic, opencl, n, printed):
    status, out, _ = classic("gaussian", "-s", n)
    assert status == 0
    assert ("The final solution is: " in out) == printed == bool(out)


@pytest.mark.parametrize("n", [2, 16, 17, 255, 256, 257, pytest.param(2048, marks=pytest.mark.gpu)])
def test_the_generated_system_has_its_closed_form(classic, each_runtime, tmp_path, n):
    path = tmp_path / "x.npy"
    assert classic("gaussian", "-s", n, "-q", "-o", path, "--device", each_runtime.info.id)[0] == 0
    r = np.exp(-0.01)
    expected = np.full(n, (1 - r) / (10 * (1 + r)))
    expected[[0, -1]] = 1 / (10 * (1 + r))
    # The condition number is near 40,000, and the largest element 0.05.
    np.testing.assert_allclose(np.load(path), expected, rtol=0, atol=4e4 * 6e-8 * 0.05)


@pytest.mark.parametrize(("n", "tolerance"), [(3, 1e-6), (4, 1e-5), (208, 5e-3)])
def test_rodinias_files(classic, each_runtime, test_data, tmp_path, n, tolerance):
    file, path = test_data / "rodinia" / f"matrix{n}.txt", tmp_path / "x.npy"
    status, _, err = classic("gaussian", file, "-o", path, "--device", each_runtime.info.id)
    assert status == 0
    assert "warning" not in err
    stored = np.array(file.read_text().split()[-n:], float)
    np.testing.assert_allclose(np.load(path), stored, rtol=0, atol=tolerance)


def test_group_sizes_do_not_change_the_answer(each_runtime):
    a, b = gaussian.generate_system(37)
    usual = gaussian.eliminate(each_runtime, a, b)
    odd = gaussian.eliminate(each_runtime, a, b, column_group=7, update_group=(5, 3))
    np.testing.assert_array_equal(odd.solution, usual.solution)
    lower = odd.multipliers + np.eye(37)
    np.testing.assert_allclose(lower @ odd.reduced_a, a, rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "groups"),
    [
        ("--wg-size 4", (4, (4, 4))),
        ("--wg-size 4 --wg-size-0 8 --wg-size-1 2", (8, (2, 2))),
        ("--wg-size-1 2 --wg-size-1-0 16", (None, (16, 2))),
        ("--wg-size 4 --wg-size-1-1 1", (4, (4, 1))),
    ],
)
def test_the_more_specific_group_size_wins(classic, opencl, monkeypatch, flags, groups):
    seen, eliminate = [], gaussian.eliminate

    def watched(*arguments, **options):
        seen.append((options["column_group"], options["update_group"]))
        return eliminate(*arguments, **options)

    monkeypatch.setattr(gaussian, "eliminate", watched)
    assert classic("gaussian", "-s", 5, *flags.split())[0] == 0
    assert seen == [groups]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("2\n0 5\n-2 0\n10 6\n", 1, "pivot in row 1 of 2 is zero.*gausskit solve"),
        ("3\n1 1 1 1 1 1 1 1 1\n1 2 3\n", 1, "pivot in row 2 of 3 is zero"),
        ("2\n1 2\n2 4\n1 1\n", 1, "pivot in row 2 of 2 is zero"),
        ("2\n1e-30 1e30\n1 1\n1 1\n", 1, "overflowed"),
        ("1\n1e-30\n1e30\n", 1, "overflowed"),
        (SYSTEM + "1 2 4\n", 1, "differs from the one in the file by up to 1"),
        ("3\n1 2 3\n4 5\n", 2, "5 follow"),
        ("2\n1 2\n3 4\n", 2, "right-hand side"),
        ("2\n1 2\n3 x\n1 1\n", 2, "'x'"),
        ("2\n1 2\n3 1e60\n1 1\n", 2, "too large for float32"),
        ("2\n1 2\n3 4\n1 nan\n", 2, "NaN"),
    ],
)
def test_a_bad_system(classic, opencl, write, tmp_path, text, status, message):
    outcome = classic("gaussian", "-q", write(text), "-o", tmp_path / "x.txt")
    assert outcome[:2] == (status, "")
    assert re.search(message, outcome[2])
    assert not (tmp_path / "x.txt").exists()


def test_a_tiny_pivot_is_not_passed_over_in_silence(classic, opencl, write):
    status, _, err = classic("gaussian", "-q", write("2\n1e-8 1\n1 1\n1 2\n"))
    assert status == 0
    assert "warning: small pivots" in err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "give one system"),
        ("-s 4 -f a.txt", 2, "give one system"),
        ("missing.txt", 2, "missing.txt"),
        ("-s 0", 2, "'-s'"),
        ("-s four", 2, "'-s'"),
        ("-s 4 -g 2", 2, "'-g'"),
        ("-s 4 -p 0", 2, "-p and -d go together"),
        ("-s 4 -p 0 -d 0 --device opencl", 2, "not both"),
        ("-s 4 -p 99 -d 0", 3, "no device opencl:99:0"),
        ("-s 4 --device host", 2, "not the host"),
        ("-s 4 --wg-size-1 300", 2, "300 x 300 is too large"),
        ("-s 4 --wg-size-0 1000000", 2, "--wg-size-0"),
        ("-s 3000000", 3, "TiB"),
    ],
)
def test_bad_arguments(classic, opencl, words, status, message):
    outcome = classic("gaussian", *words.split())
    assert outcome[:2] == (status, "")
    assert message in outcome[2]
