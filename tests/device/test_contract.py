import numpy as np
import pytest

from gausskit import DeviceError
from gausskit.device import copying, staging, timing
from gausskit.device.contract import URGENT_LANE

AXPY = """
KERNEL axpy(ARRAY(scalar, y), real factor, ARRAY(const scalar, x), index_t count)
{
    OPEN(x); OPEN(y);
    const index_t i = global_id(0);
    if (i < count) y[i] = minus_product(y[i], from_real(factor), reciprocal(x[i]));
}
"""


@pytest.fixture
def kernel_file(tmp_path):
    def write(text):
        path = tmp_path / "kernel.cl"
        path.write_text(text)
        return path

    return write


def axpy(device, path, y, factor, x):
    kernel = device.kernel(path, "axpy", dtype=y.dtype, group=32)
    kernel((-(-y.size // 32),), y, np.finfo(y.dtype).dtype.type(factor), x, y.size)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_kernel_sees_views_and_scalars(each_runtime, kernel_file, dtype):
    device = each_runtime
    host = np.arange(1, 101).astype(dtype) * (1 + 2j if dtype is np.complex128 else 1)
    with device.session():
        x, y = device.to_device(host), device.to_device(host)
        axpy(device, kernel_file(AXPY), y[3:53], 2, x[50:])
        result = device.to_host(y)
    host[3:53] -= 2 / host[50:]
    np.testing.assert_allclose(result, host, rtol=4 * np.finfo(dtype).eps)


def test_recording_runs_only_when_replayed_and_orders_its_lanes(each_runtime, kernel_file):
    device, path = each_runtime, kernel_file(AXPY)
    with device.session():
        ones = device.to_device(np.ones(64, np.float32))
        first = device.empty((64,), np.float32)
        second = device.to_device(np.zeros(64, np.float32))

        def commands():
            device.zero(first)
            cleared = device.mark()
            with device.lane(URGENT_LANE):
                device.wait(cleared)
                axpy(device, path, first, -4, ones)
                done = device.mark()
            device.wait(done)
            axpy(device, path, second, -1, first)

        replay = device.record(commands)
        assert not device.to_host(second).any()
        replay()
        replay()
        np.testing.assert_array_equal(device.to_host(second), 0.5)


def test_copy_converts_and_follows_any_strides(device):
    host = np.arange(2 * 3 * 4 * 5 * 6, dtype=np.int32).reshape(2, 3, 4, 5, 6)
    with device.session():
        view = device.to_device(host)[:, ::-1, 1:, :, ::2].transpose(4, 2, 0, 3, 1)
        result = device.to_host(copying.packed(device, view, np.dtype(np.complex64)))
    np.testing.assert_array_equal(result, host[:, ::-1, 1:, :, ::2].transpose(4, 2, 0, 3, 1))


def test_pitched_rows_are_aligned(device):
    with device.session():
        array = device.pitched((3, 5), np.float32)
    assert array.shape == (3, 5)
    assert array.strides[0] * 4 % device.limits.alignment == 0


def test_pinned_and_mapped_memory(each_runtime):
    device = each_runtime
    with device.session():
        pinned = device.pinned((10, 3), np.float64)
        pinned[:] = np.arange(30).reshape(10, 3)
        array = device.empty((10, 3), np.float64)
        device.upload(array, pinned, wait=False)
        mapped = device.map(array)
        mapped += 1
        device.unmap(array, mapped)
        np.testing.assert_array_equal(device.to_host(array), pinned + 1)


def test_timing_record_and_stopwatch(each_runtime, kernel_file):
    device, path = each_runtime, kernel_file(AXPY)
    with timing.record() as spent, device.session():
        x = device.to_device(np.ones(1 << 18, np.float32))
        axpy(device, path, x, -1, x)
        assert (device.to_host(x) == 2).all()
        with device.stopwatch() as watch:
            axpy(device, path, x, -1, x)
    assert min(spent.upload, spent.kernel, spent.download, watch.seconds) > 0


def test_too_large_an_array_is_refused_with_its_size(device):
    with device.session():
        with pytest.raises(DeviceError, match=r"needs 4 PiB.*has .* free"):
            device.empty((1 << 25, 1 << 25), np.float32)
        assert device.to_host(device.to_device(np.ones(1, np.float32))) == 1


def test_build_failure_carries_the_compiler_log(each_runtime, kernel_file):
    path = kernel_file("KERNEL broken(ARRAY(int, x)) { *x = misspelt; }")
    with pytest.raises(DeviceError, match="misspelt"), each_runtime.session():
        each_runtime.kernel(path, "broken", group=1)


def test_oclgrind_reports_a_planted_race(oclgrind_log, kernel_file):
    from gausskit.device.selection import open_device

    path = kernel_file(
        """KERNEL race(ARRAY(int, x)) {
            SHARED int slots[4];
            slots[local_id(0)] = local_id(0);
            x[local_id(0)] = slots[3 - local_id(0)];
        }"""
    )
    simulator = open_device("opencl:oclgrind")
    with simulator.session():
        x = simulator.empty((4,), np.int32)
        simulator.kernel(path, "race", group=4)((1,), x)
        simulator.finish()
    assert "data race" in oclgrind_log()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_prelude_is_cuda_too(nvrtc, kernel_file, dtype):
    assert "axpy" in nvrtc(kernel_file(AXPY), dtype=np.dtype(dtype), group=32)


@pytest.mark.parametrize("size", [128, 129, 191, 1000])
def test_large_transfers_go_in_pieces(device, monkeypatch, size):
    monkeypatch.setattr(staging, "PIECE_BYTES", 256)
    monkeypatch.setattr(staging, "_LEAST_SHARE_BYTES", 64)
    host = np.arange(2 * size, dtype=np.float32).reshape(size, 2)[:, 1]
    plainly = np.empty_like(host)
    with device.session():
        array = device.to_device(host)
        device.download(plainly, array)
        np.testing.assert_array_equal(plainly, host)
        np.testing.assert_array_equal(device.to_host(array[1:]), host[1:])


def test_pinned_memory_is_reused_only_when_its_last_view_is_gone(device):
    with device.session():
        view = device.pinned((3, 5000), np.float64)[1]
        view[:], address = 1, view.base.ctypes.data
        other = device.pinned((3, 5000), np.float64)
        other[:] = 2
        assert (view == 1).all()
        del view
        if device.info.backend == "opencl":
            assert device.pinned((3, 5000), np.float64).ctypes.data == address
