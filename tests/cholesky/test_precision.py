"""``precision=`` with Cholesky, and with transposed systems."""

import numpy as np
import pytest
from cholesky import harness, matrices
from lapack import THRESHOLD, solve_ratio
from linalg.support import noise, regular

import gausskit as gk


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_mixed_precision_reaches_double(place, dtype, lower):
    """Single precision finds the second matrix indefinite, and holds the third only when scaled."""
    n, options = 140, {"assume_a": "pos", "precision": "mixed", "device": place}
    easy = matrices.definite((n, n), dtype)
    a = np.array([easy, matrices.gaussian_process(n, 1e-10), easy * 1e60, -easy])
    b = harness.sides_for(a, 2)
    result = gk.solve_ex(matrices.half(a, lower), b, lower, **options)
    assert result.status.tolist() == [0, 0, 0, gk.Status.NOT_POSITIVE_DEFINITE]
    harness.assert_solution(a[:3], b[:3], result.value[:3])
    assert np.isnan(result.value[3]).all()


@pytest.mark.parametrize("lower", [True, False])
def test_mixed_precision_does_not_depend_on_units(place, lower):
    n, options = 140, {"assume_a": "pos", "precision": "mixed", "device": place}
    plain, b = matrices.definite((n, n), "float64"), noise((n, 2))
    units = np.geomspace(1e-6, 1e6, n)[:, None]
    x = gk.solve(matrices.half(units * plain * units.T, lower), units * b, lower, **options)
    assert solve_ratio(plain, b, units * x) < THRESHOLD


def test_mixed_precision_transposed(place):
    a, b = regular((140, 140)), noise((140, 2))
    x = gk.solve(a, b, transposed=True, precision="mixed", device=place)
    assert solve_ratio(a.T, b, x) < THRESHOLD


def test_a_factor_is_not_refined():
    with pytest.raises(ValueError, match="cannot be refined"):
        gk.cholesky(np.eye(2), precision="mixed")


@pytest.mark.gpu
def test_tensor_products_meet_the_same_ratios(device):
    if device.info.backend != "cuda":
        pytest.skip("CUDA only")
    a, options = matrices.definite((2100, 2100), np.float32), {"device": device}
    b = harness.sides_for(a, 1)
    # Blocks as wide as a far larger matrix gets: shallow products stay off the tensor cores.
    with harness.tuned(device, block=512, block_fraction=1):
        plain = gk.cholesky(a, **options)
        options["precision"] = "tensor"
        factor = gk.cholesky(a, **options)
        assert (factor != plain).any()
        harness.assert_factor(a, factor, lower=True)
        harness.assert_solution(a, b, gk.solve(a, b, assume_a="pos", **options))
        harness.assert_inverse(a, gk.inv(a, assume_a="pos", **options))
