"""The textbook inverse, and all the textbook kernels under the simulator and NVIDIA's compiler."""

import numpy as np
import pytest

from gausskit.classic import gaussian, inversion, launching, matinit, rod


def dominant(n, dtype):
    return (np.random.default_rng(n).uniform(-1, 1, (n, n)) + 2 * n**0.5 * np.eye(n)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 10, 64, 65, pytest.param(1001, marks=pytest.mark.gpu)])
def test_inverts(each_runtime, n, dtype):
    a = dominant(n, dtype)
    fractions = []
    inverse = inversion.invert(a.T, each_runtime, progress=fractions.append)
    expected = np.linalg.inv(a.T.astype(np.float64))
    assert inverse.dtype == dtype
    assert abs(inverse - expected).max() < 4 * n**0.5 * np.finfo(dtype).eps * abs(expected).max()
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("a", "error", "message"),
    [
        ([[0.0, 5], [-2, 0]], np.linalg.LinAlgError, "pivot in row 1 of 2 is zero"),
        ([[1.0, 2], [2, 4]], np.linalg.LinAlgError, "pivot in row 2 of 2 is zero"),
        ([[1e-320]], np.linalg.LinAlgError, "overflowed|is zero"),
        ([[1.0, np.inf], [0, 1]], ValueError, "infinity"),
        ([[1.0, 2]], ValueError, "square"),
        ([[1j]], ValueError, "complex128"),
    ],
)
def test_refuses(opencl, a, error, message):
    with pytest.raises(error, match=message):
        inversion.invert(np.array(a), opencl)


def test_takes_the_callers_group_size_or_refuses_it(opencl):
    a = dominant(10, np.float32)
    np.testing.assert_array_equal(inversion.invert(a, opencl, group=3), inversion.invert(a, opencl))
    with pytest.raises(ValueError, match="too large"):
        inversion.invert(a, opencl, group=1 << 20)


def test_no_kernel_races_or_strays(oclgrind):
    a = dominant(5, np.float32)
    np.testing.assert_allclose(inversion.invert(a, oclgrind, group=4) @ a, np.eye(5), atol=1e-6)
    solved = gaussian.eliminate(oclgrind, a, a[:, 0], column_group=3, update_group=(2, 3))
    np.testing.assert_allclose(solved.solution, np.eye(5)[0], atol=1e-6)
    options = {"max_steps": 2, "threshold": 1e-3, "work_items": 14, "group_factor": 7}
    assert rod.diffuse(oclgrind, rod.cold_rod(20), **options).max_change == 2.5
    matinit.fill_and_check(oclgrind, 5, 7, 3)


@pytest.mark.parametrize("path", sorted(launching.KERNELS.glob("*.cl")), ids=lambda path: path.name)
def test_compiles_for_cuda(nvrtc, path):
    assert "registers" in nvrtc(path, dtype=np.dtype(np.float64), LARGEST_GROUP=1024)
