"""Inputs on which other libraries have gone wrong, through the public functions."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from linalg.support import assert_close, noise, regular
from scipy.linalg import LinAlgWarning, hilbert

import gausskit as gk

OK, ILL_CONDITIONED, SINGULAR, NOT_FINITE, *_ = gk.Status


def test_rows_are_exchanged(any_device):
    assert_close(gk.solve([[0, 5], [-2, 0]], [10, 6], device=any_device), [-3.0, 2.0])
    a, b = np.float32([[1e-8, 1], [1, 1]]), np.float32([1, 2])
    assert_close(gk.solve(a, b, device=any_device), np.float32([1, 1]))


def test_a_singular_matrix_raises(any_device):
    with pytest.raises(np.linalg.LinAlgError, match="singular: a zero pivot in column 1"):
        gk.inv([[0]], device=any_device)
    with pytest.raises(np.linalg.LinAlgError, match="singular: a zero pivot in column 2"):
        gk.solve(np.ones((3, 3)), np.ones(3), device=any_device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_singularity_hidden_by_rounding_is_never_silent(any_device, dtype):
    a = np.arange(1, 10, dtype=dtype).reshape(3, 3)
    for call in (gk.inv, gk.lu_factor, lambda a, device: gk.solve(a, a[0], device=device)):
        with pytest.raises((np.linalg.LinAlgError, LinAlgWarning)):
            call(a, device=any_device)


def test_one_matrix_does_not_spoil_a_batch(any_device):
    a = np.tile(np.eye(5), (8, 1, 1))
    a[2], a[4, 4, 4], a[6, 1, 3] = 1, 1e-18, np.nan
    result = gk.inv_ex(a, device=any_device)
    assert result.status.tolist() == [OK, OK, SINGULAR, OK, ILL_CONDITIONED, OK, NOT_FINITE, OK]
    assert (result.value[result.status == OK] == np.eye(5)).all()
    assert np.isnan(result.value[[2, 6]]).all()
    np.testing.assert_allclose(result.value[4], np.diag([1, 1, 1, 1, 1e18]), rtol=1e-15)
    np.testing.assert_allclose(result.rcond, [1, 1, 0, 1, 1e-18, 1, np.nan, 1], rtol=1e-6)


@pytest.mark.parametrize("batch", [(), (7,)])
def test_condition_estimate(any_device, batch):
    a = np.tile(hilbert(4), (*batch, 1, 1))
    for result in (
        gk.inv_ex(a, device=any_device),
        gk.solve_ex(a, np.ones(4), device=any_device),
        gk.lu_factor(a, device=any_device),
    ):
        assert result.rcond.shape == batch
        assert np.all(abs(np.log(result.rcond * 28375)) < np.log(3))


@pytest.mark.parametrize("shape", [(4, 4), (3, 4, 4), (130, 130)])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scale(any_device, shape, scale):
    a, b = regular(shape), noise(shape[-1])
    inverse = gk.inv_ex(a * scale, device=any_device)
    solution = gk.solve_ex(a * scale, b, device=any_device)
    assert np.all(inverse.status == OK)
    assert np.all(solution.status == OK)
    assert_close(inverse.value * scale, np.linalg.inv(a))
    assert_close(solution.value * scale, np.linalg.solve(a, b))


VIEWS = {
    "offset": lambda x: x[1:, 1:5, 3:7],
    "transposed": lambda x: x[:, :4, :4].transpose(0, 2, 1),
    "column-major": lambda x: np.asfortranarray(x[0, :4, :4]),
    "reversed": lambda x: x[::-1, 3::-1, 3::-1],
    "strided": lambda x: x[::2, ::2, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0, :4, :4], (3, 4, 4)),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder())[:, :4, :4],
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_as_good_as_a_copy(any_device, view):
    whole = noise((5, 8, 8))
    a = VIEWS[view](whole)
    a.flags.writeable = False
    copy = np.array(a, np.float64, order="C")
    np.testing.assert_array_equal(gk.inv(a, device=any_device), gk.inv(copy, device=any_device))
    solutions = (gk.solve(x, x[..., ::-1, :1], device=any_device) for x in (a, copy))
    np.testing.assert_array_equal(*solutions)
    np.testing.assert_array_equal(whole, noise((5, 8, 8)))


@pytest.mark.parametrize("count", [65_535, 65_536, 1_000_003])
def test_batches_beyond_a_grid_axis(any_device, count):
    factors = np.arange(1.0, count + 1)[:, None, None]
    inverse = gk.inv(factors * [[3, 1], [5, 2]], device=any_device)
    assert abs(inverse * factors - [[2, -1], [-5, 3]]).max() < 1e-13


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 2, 2), (2, 2)),
        ((1, 2, 2), (3, 2, 1)),
        ((0, 0), (0,)),
        ((3, 0, 0), (0, 2)),
        ((0, 2, 2), (2,)),
        ((2, 2), (0, 2, 1)),
        ((2, 2), (2, 0)),
    ],
)
def test_shapes_are_numpys(any_device, a, b):
    a, b = regular(a), noise(b)
    lu = gk.lu_factor(a, device=any_device)
    assert_close(gk.solve(a, b, device=any_device), np.linalg.solve(a, b))
    assert_close(lu.solve(b), np.linalg.solve(a, b))
    for name in ("inv", "det"):
        assert_close(getattr(gk, name)(a, device=any_device), getattr(np.linalg, name)(a))
        assert_close(getattr(lu, name)(), getattr(np.linalg, name)(a))


def test_no_hidden_low_precision(any_device):
    b = np.full((512, 512), 2049.25, np.float32)
    x = gk.solve(np.eye(512, dtype=np.float32), b, device=any_device)
    assert x.dtype == np.float32
    assert (x == 2049.25).all()


def test_work_that_cannot_fit_is_refused_at_once(any_device):
    a = np.broadcast_to(np.float32(1), (1_000_000, 1_000_000))
    with pytest.raises(gk.DeviceError, match=r"needs .* TiB \([\d,]{17,} bytes\), but"):
        gk.solve(a, a[0], device=any_device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cuda", "opencl"])
class TestOffsetsBeyond32Bits:
    """The input is made on the device, so that no batch is cut into chunks."""

    @staticmethod
    def empty(name, shape):
        from gausskit.device import selection

        try:
            device = selection.open_device(name)
        except gk.DeviceError as error:
            pytest.skip(str(error))
        if device.info.memory < 40 << 30:
            pytest.skip("needs 40 GiB on the device")
        if name == "cuda":
            import cupy

            return cupy.zeros(shape, np.float32), cupy.asarray
        import pyopencl.array

        queue = device.default_queue
        zeros = pyopencl.array.zeros(queue, shape, np.float32)
        return zeros, lambda host: pyopencl.array.to_device(queue, host)

    def test_one_matrix(self, name):
        from gausskit.device.array import Array
        from gausskit.device.copying import copy
        from gausskit.device.interop import home_of

        n = 46_400
        a, _ = self.empty(name, (n, n))
        home = home_of(a)
        entries = np.arange(1, n + 1, dtype=np.float32)
        with home.device.session(home.queue):
            antidiagonal = Array(home.view(a).buffer, a.dtype, (n,), (n - 1,), n - 1)
            copy(home.device, antidiagonal, home.device.to_device(entries))
        x = gk.solve(a, entries**2)
        np.testing.assert_allclose(x.get(), entries[::-1], rtol=1e-6)

    def test_a_batch(self, name):
        count = 2**31 // 16 + 3
        a, upload = self.empty(name, (count, 4, 4))
        last = regular((3, 4, 4), np.float32)
        a[-3:] = upload(last)
        result = gk.inv_ex(a)
        assert result.status[-4:].get().tolist() == [SINGULAR, OK, OK, OK]
        assert_close(result.value[-3:].get(), np.linalg.inv(last))


def test_a_device_without_float64_refines_or_refuses(no_float64_device):
    a, b = regular((6, 6)), noise(6)
    single = a.astype(np.float32), b.astype(np.float32)
    assert_close(gk.solve(*single, device=no_float64_device), np.linalg.solve(*single))
    refined = gk.solve(a, b, device=no_float64_device, precision="mixed")
    assert_close(refined, np.linalg.solve(a, b))
    for call in (gk.inv, gk.det, gk.lu_factor, lambda a, device: gk.solve(a, b, device=device)):
        with pytest.raises(gk.DeviceError, match=r"no float64.*precision='mixed'"):
            call(a, device=no_float64_device)


NO_DRIVER = """
import numpy as np, pytest, gausskit as gk
assert not [d for d in gk.devices() if d.backend == "opencl"]
assert gk.inv_ex(np.eye(8) + np.zeros((300_000, 1, 1))).device[:4] in ("host", "cuda")
np.testing.assert_allclose(gk.solve([[0, 5], [-2, 0]], [10, 6]), [-3, 2])
with pytest.raises(gk.DeviceError, match="no OpenCL device.* Install"):
    gk.solve([[1]], [1], device="opencl")
"""


def test_solve_needs_no_opencl_driver(tmp_path):
    # Drivers also come from pip, so the loader itself is made to find none.
    hide = "import pyopencl; pyopencl.get_platforms = list\n"
    environment = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path)}
    subprocess.run([sys.executable, "-c", hide + NO_DRIVER], env=environment, check=True)


@pytest.mark.parametrize("n", [16, 17, 255, 256, 257, pytest.param(2048, marks=pytest.mark.slow)])
def test_block_edges(any_device, n):
    a = 10 * np.exp(-0.01 * abs(np.subtract.outer(np.arange(n), np.arange(n))))
    r = np.exp(-0.01)
    expected = np.full(n, (1 - r) / (10 * (1 + r)))
    expected[[0, -1]] = 1 / (10 * (1 + r))
    np.testing.assert_allclose(gk.solve(a, np.ones(n), device=any_device), expected, rtol=1e-8)


@pytest.mark.parametrize("shape", [(500, 3, 3), (130, 130)])
def test_factors_on_the_host_can_be_sent_to_another_process(shape):
    lu, b = gk.lu_factor(regular(shape), device="host"), np.ones(shape[-1])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lu)).solve(b), lu.solve(b))
