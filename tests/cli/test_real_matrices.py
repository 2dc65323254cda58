"""The commands' answers on real matrices pass LAPACK's acceptance test on every backend."""

import json

import numpy as np
import pytest
import scipy.sparse

import gausskit as gk
from gausskit.cli import main

REGULAR = [
    *(f"collection/{name}.mtx" for name in ["Hamrle1", "ibm32", "bcsstk01", "west0067"]),
    *(f"collection/{name}.mtx" for name in ["west0479", "494_bus", "young1c", "nnc1374"]),
    *(f"rodinia/matrix{n}.txt" for n in [3, 4, 208]),
]
ROUNDOFF = 2.0**-53


@pytest.fixture(params=["opencl", "cuda"])
def answer(request, tmp_path, capsys):
    """Runs a command on that backend, and returns what it wrote."""
    backend = request.param
    wanted = request.config.getoption("--device") or [backend]
    if backend not in wanted or all(device.backend != backend for device in gk.devices()):
        pytest.skip(f"needs a {backend} device")

    def run(*arguments):
        output = tmp_path / "answer.npy"
        assert main([*map(str, arguments), "-o", str(output), "--device", backend, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["device"].startswith(backend)
        return np.load(output)

    return run


def norm(matrix):
    return np.abs(matrix).sum(axis=0).max()


def product(a, x):
    """In extended precision, which is affordable because these matrices are sparse or small."""
    wide = np.promote_types(a.dtype, np.longdouble)
    return scipy.sparse.csr_array(a).astype(wide) @ x.astype(wide)


def solve_ratio(a, b, x):
    return norm(b - product(a, x)) / (norm(a) * norm(x) * ROUNDOFF)


def inverse_ratio(a, x):
    identity = np.eye(len(a))
    residual = min(norm(identity - product(a, x)), norm(identity - product(a.T, x.T).T))
    return residual / (len(a) * norm(a) * norm(x) * ROUNDOFF)


def check(answer, path, folder):
    a = gk.load(path)
    b = a @ np.random.default_rng(5).normal(size=len(a))
    np.save(folder / "b.npy", b)
    solved = solve_ratio(a, b, answer("solve", path, folder / "b.npy"))
    inverted = inverse_ratio(a, answer("inv", path))
    print(f"{path.name}: solve {solved:.2g}, inverse {inverted:.2g}")
    assert solved < 30
    assert inverted < 30


@pytest.mark.parametrize("name", REGULAR)
def test_public_matrix(test_data, answer, name, tmp_path):
    check(answer, test_data / name, tmp_path)


def test_gaussian_process(answer, tmp_path):
    """It exposes unstable shortcuts in a blocked inverse, which random matrices hide."""
    points = np.linspace(0, 1, 400)
    kernel = np.exp(-((points[:, None] - points) ** 2) / 0.01) + 1e-10 * np.eye(400)
    np.save(tmp_path / "kernel.npy", kernel)
    check(answer, tmp_path / "kernel.npy", tmp_path)


def test_right_sides_that_come_with_the_matrices(test_data, answer):
    for path in test_data.glob("rodinia/*"):
        np.testing.assert_allclose(answer("solve", path), gk.load(f"{path}:x"), atol=1e-11)
    paths = [test_data / f"collection/Hamrle1{part}.mtx" for part in ("", "_b")]
    assert solve_ratio(*map(gk.load, paths), answer("solve", *paths)) < 30


def test_a_singular_matrix_is_never_passed_in_silence(test_data, capsys):
    status = main(["inv", str(test_data / "collection/gent113.mtx"), "--quiet"])
    assert {0: "ill-conditioned", 1: "singular"}[status] in capsys.readouterr().err
