"""Callers' CuPy, PyTorch, JAX and PyOpenCL arrays: in and out, in place and in order."""

import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from linalg.growth import wilkinson
from linalg.support import TYPES, assert_close, noise, regular
from scipy.linalg import LinAlgWarning

import gausskit as gk
from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.linalg.report import Summaries

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def needs_cuda():
    if not any(d.backend == "cuda" for d in gk.devices()):
        pytest.skip("needs CUDA")


@pytest.fixture(scope="module")
def opencl():
    """A context of the caller's own, with two queues."""
    if not any(d.backend == "opencl" for d in gk.devices()):
        pytest.skip("needs an OpenCL device")
    import pyopencl as cl
    import pyopencl.array

    context = cl.Context([selection.open_device("opencl").handle])
    queue, other = cl.CommandQueue(context), cl.CommandQueue(context)
    return SimpleNamespace(
        cl=cl,
        context=context,
        queue=queue,
        other=other,
        put=lambda host, queue=queue: pyopencl.array.to_device(queue, np.ascontiguousarray(host)),
    )


@pytest.fixture
def cupy():
    needs_cuda()
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return jax


KINDS = ["pyopencl", "torch", "jax"]
CUDA_KINDS = [
    pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "torch-cuda", "jax-gpu")
]


@pytest.fixture(params=KINDS + CUDA_KINDS)
def kind(request):
    """How to make such an array, read it, and tell where it lives."""
    name, _, place = request.param.partition("-")
    if place:
        needs_cuda()
    library = request.getfixturevalue("opencl" if name == "pyopencl" else name)
    if name == "pyopencl":
        ways = library.put, lambda x: x.get(), lambda x: x.queue
    elif name == "cupy":
        ways = library.asarray, lambda x: x.get(), lambda x: x.device.id
    elif name == "torch":
        if place and not library.cuda.is_available():
            pytest.skip("PyTorch has no CUDA")
        put = lambda host: library.tensor(host, device=place or "cpu")  # noqa: E731
        ways = put, lambda x: x.cpu().numpy(), lambda x: x.device
    else:
        if place and library.default_backend() != place:
            pytest.skip("JAX has no CUDA")
        put = lambda host: library.device_put(host, library.devices(place or "cpu")[0])  # noqa: E731
        ways = put, np.asarray, lambda x: x.devices()
    put, get, where = ways

    def read(result, like):
        assert (type(result), where(result)) == (type(like), where(like))
        return get(result)

    on_device = request.param not in ("torch", "jax")
    return SimpleNamespace(put=put, read=read, on_device=on_device, is_opencl=name == "pyopencl")


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("batch", [(), (5,), (0,)])
def test_the_same_kind_comes_out(kind, dtype, batch):
    a, b = regular((*batch, 3, 3), dtype), noise((*batch, 3, 1), dtype)
    own_a, own_b = kind.put(a), kind.put(b)
    lu, result = gk.lu_factor(own_a), gk.solve_ex(own_a, own_b)
    pairs = [
        (gk.inv(own_a), np.linalg.inv(a)),
        (gk.det(own_a), np.linalg.det(a)),
        (gk.slogdet(own_a).logabsdet, np.linalg.slogdet(a).logabsdet),
        (lu.inv(), np.linalg.inv(a)),
        (result.value, np.linalg.solve(a, b)),
        *((x, np.linalg.solve(a, b)) for x in (lu.solve(own_b), lu.solve(b), gk.solve(a, own_b))),
    ]
    for ours, expected in pairs:
        assert_close(kind.read(ours, own_a), expected)
    np.testing.assert_array_equal(
        kind.read(result.status, own_a), np.zeros(batch, np.int8), strict=True
    )
    assert np.all(kind.read(result.rcond, own_a) > 0.1)
    assert np.all(kind.read(lu.rcond, own_a) > 0.1)
    np.testing.assert_array_equal(kind.read(own_a, own_a), a)


@pytest.mark.parametrize("n", [3, 130])
def test_views_and_promotion(kind, n):
    whole, b = regular((5, n + 2, n + 2), np.float32), np.arange(2 * n, dtype=np.int32)
    whole[:, 1:-1, 1:-1] = regular((5, n, n), np.float32)
    own, own_b = kind.put(whole), kind.put(b)
    for key in (np.s_[1::2, 1:-1, 1:-1], np.s_[3, 1:-1, 1:-1]):
        assert_close(kind.read(gk.inv(own[key]), own), np.linalg.inv(whole[key]))
        x = gk.solve(own[key], own_b[1::2])
        assert_close(kind.read(x, own), np.linalg.solve(whole[key], b[1::2]))
    assert_close(kind.read(gk.inv(own[key].T), own), np.linalg.inv(whole[key].T))
    # Packed, but not on the boundary that wide loads need.
    shifted = kind.put(np.concatenate([[0], regular((5, n, n)).ravel()]).astype("f"))[1:]
    inverse = gk.inv(shifted.reshape(5, n, n))
    assert_close(kind.read(inverse, own), np.linalg.inv(regular((5, n, n), np.float32)))


def test_calls_of_one_shape_may_differ_in_all_else(kind):
    rng = np.random.default_rng(0)
    whole = np.rint(9 * regular((2, 6, 4, 4))).astype(np.int32)
    for _ in range(2):
        for step in rng.permutation(4):
            a, b = whole.astype(np.float64 if step % 2 else np.int32), rng.random((2, 3, 4, 2))
            part = np.s_[:, ::2] if step < 2 else np.s_[:, 3:]
            expected, given = np.linalg.solve(a[part], b), kind.put(a)[part]
            for first in (a[part], given, given):
                assert_close(kind.read(gk.solve(first, kind.put(b)), given), expected)
            assert_close(kind.read(gk.solve_ex(given, b).value, given), expected)


def test_a_repeated_call_keeps_every_check(kind):
    n = 20
    good, x = regular((n, n), np.float32), noise((n,), np.float32)
    for a in (good, good, wilkinson(n).astype(np.float32), good):
        given = kind.put(a)
        assert_close(kind.read(gk.solve(given, kind.put(a @ x)), given), x)
    with pytest.raises(np.linalg.LinAlgError, match="column 1"):
        gk.solve(kind.put(good * 0), kind.put(x))
    with pytest.warns(LinAlgWarning, match="ill-conditioned"):
        gk.solve(kind.put(np.diag(np.logspace(0, 10, n, dtype=np.float32))), kind.put(x))


def test_only_a_few_bytes_cross_to_the_host(kind, monkeypatch):
    a, b = kind.put(regular((1000, 3, 3))), kind.put(noise((1000, 3, 1)))
    doubtful = regular((1000, 3, 3))
    doubtful[::7] = np.diag([1, 1, 1e-20])
    doubtful = kind.put(doubtful)
    gk.release_memory()
    gk.inv(a)
    moved = []
    for name, position in (("upload", 1), ("download", 0)):
        real = getattr(Device, name)

        def spy(device, *arrays, real=real, position=position, **options):
            moved.append(arrays[position].nbytes)
            real(device, *arrays, **options)

        monkeypatch.setattr(Device, name, spy)
    gk.inv_ex(a)
    gk.solve_ex(a, b)
    assert moved == []
    gk.inv(a)
    gk.solve(a, b)
    with pytest.warns(LinAlgWarning, match=r"143 matrices of 1,000 \(\[0\], \[7\], .* 1e-20"):
        gk.inv(doubtful)
    # On CUDA only trouble is fetched.
    assert moved == [80] * (3 if kind.is_opencl else kind.on_device)


def test_a_call_within_a_call_hides_no_trouble(kind, monkeypatch):
    """As one that a signal's handler makes, between a launch and the reading of its verdicts."""
    good, bad = regular((3, 4, 4)), regular((3, 4, 4))
    bad[1, :, 2] = 0
    good, bad, read = kind.put(good), kind.put(bad), Summaries.trouble

    def interrupted(*arguments):
        monkeypatch.undo()
        for _ in range(2):
            gk.inv(good)
        return read(*arguments)

    for _ in range(3):
        monkeypatch.setattr(Summaries, "trouble", interrupted)
        with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[1\]"):
            gk.inv(bad)
        gk.inv(good)


def test_errors_name_the_matrix(kind):
    a = regular((4, 3, 3))
    a[2, :, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[2\] .* column 2"):
        gk.inv(kind.put(a))


def test_a_device_array_is_never_moved(kind):
    a = kind.put(np.eye(3))
    if kind.on_device:
        with pytest.raises(ValueError, match=r"lives on .*, but host was asked for"):
            gk.inv(a, device="host")
        with pytest.raises(TypeError, match="checkpoint= is for NumPy"):
            gk.inv(a, checkpoint=gk.Checkpoint("unused"))
    else:
        assert_close(kind.read(gk.inv(a, device=gk.devices()[0]), a), np.eye(3))


def test_two_contexts_do_not_mix(opencl):
    stranger = opencl.put(np.ones(3), selection.open_device("opencl").default_queue)
    with pytest.raises(TypeError, match="Convert them to one kind, on one device"):
        gk.solve(opencl.put(np.eye(3)), stranger)
    with pytest.raises(ValueError, match="lives on"):
        gk.lu_factor(opencl.put(np.eye(3))).solve(stranger)


@pytest.mark.parametrize("route", ["own queue", "other queue", "event", "out of order"])
def test_opencl_work_waits_for_its_input(opencl, route):
    """The right-hand side is filled only after the call has returned."""
    cl, queue = opencl.cl, opencl.queue
    if route == "out of order":
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        if not queue.device.queue_properties & unordered:
            pytest.skip("the device has no out-of-order queues")
        queue = cl.CommandQueue(opencl.context, properties=unordered)
    a, b = regular((50, 3, 3)), noise((50, 3, 1))
    own_a, filled, own_b = opencl.put(a, queue), opencl.put(b), opencl.put(b * 0, queue)
    gk.solve(own_a, own_b)
    writer = opencl.other if route in ("other queue", "event") else queue
    gate = cl.UserEvent(opencl.context)
    opener = threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE])
    opener.start()
    written = cl.enqueue_copy(writer, own_b.data, filled.data, wait_for=[gate])
    if route == "event":
        own_b.add_event(written)
    x = gk.solve_ex(own_a, own_b.with_queue(writer) if route == "other queue" else own_b).value
    if route == "other queue":
        cl.enqueue_fill_buffer(writer, own_b.data, np.float64(0), 0, own_b.nbytes)
        writer.flush()
    # A third queue knows of the result only through its events.
    assert_close(x.get(queue=cl.CommandQueue(opencl.context)), np.linalg.solve(a, b))
    opener.join()


def test_an_opencl_array_needs_no_queue(opencl):
    a = regular((3, 3))
    inverse = gk.inv(opencl.put(a).with_queue(None))
    assert inverse.queue is None
    assert_close(inverse.get(queue=opencl.queue), np.linalg.inv(a))


SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""
TENTH_OF_A_SECOND = 200_000_000


@pytest.mark.gpu
@pytest.mark.parametrize("n", [3, 200])
def test_cupy_work_follows_the_current_stream(cupy, n):
    a, spin = regular((4, n, n)), cupy.RawKernel(SPIN, "spin")
    filled = cupy.asarray(a)
    lu = gk.lu_factor(filled)
    for stream in (
        cupy.cuda.Stream(non_blocking=True),
        cupy.cuda.Stream.ptds,
        cupy.cuda.Stream.null,
    ):
        with stream:
            own = cupy.zeros_like(filled)
            gk.inv_ex(own).value + 0
            spin((1,), (1,), (np.int64(TENTH_OF_A_SECOND),))
            own[...] = filled
            inverse = gk.inv_ex(own).value + 0
            own[...] = 0
            assert_close(inverse.get(), np.linalg.inv(a))
            assert_close(lu.inv().get(), np.linalg.inv(a))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [3, 200])
def test_torch_work_follows_the_current_stream(cupy, torch, n):
    a = regular((4, n, n))
    filled = torch.tensor(a, device="cuda")
    torch.cuda.synchronize()
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
        # CuPy's own current stream must not matter.
        with torch.cuda.stream(stream), cupy.cuda.Stream(non_blocking=True):
            own = torch.zeros_like(filled)
            gk.inv_ex(own).value + 0
            torch.cuda._sleep(TENTH_OF_A_SECOND)
            own.copy_(filled)
            inverse = gk.inv_ex(own).value + 0
            own.zero_()
            assert_close(inverse.cpu().numpy(), np.linalg.inv(a))


@pytest.mark.gpu
def test_jax_work_waits_for_a_pending_array(cupy, jax):
    @jax.jit
    def slowly(x):
        return jax.lax.fori_loop(0, 5000, lambda _, y: y + x, x * 0) / 5000

    for seed in range(2):
        a = regular((20_000, 3, 3), seed=seed)
        inverse = gk.inv_ex(slowly(jax.numpy.asarray(a))).value + 0
        np.testing.assert_allclose(inverse, np.linalg.inv(a), atol=1e-11)


def test_torch_refusals_and_lazy_conjugates(torch):
    for tensor, message in (
        (torch.eye(3).to_sparse(), "dense"),
        (torch.eye(3, dtype=torch.bfloat16), "bfloat16"),
        (torch.eye(3, device="meta"), "cannot be used in place"),
    ):
        with pytest.raises(TypeError, match=message):
            gk.inv(tensor)
    a = regular((3, 3), complex)
    assert_close(gk.inv(torch.tensor(a).conj()).numpy(), np.linalg.inv(a.conj()))


def test_jax_refusals(jax):
    jax.config.update("jax_enable_x64", False)
    with pytest.raises(TypeError, match="JAX would narrow"):
        gk.solve(jax.numpy.eye(3), np.ones(3))
