"""Devices as test parameters.

``device``      each distinct way of running: CUDA, the best OpenCL device, and the portable GPU
                kernels on that device, held to the limits that every GPU meets
``any_device``  those and the host, for tests through the public functions
``each_runtime`` every OpenCL runtime and CUDA card as it is, for one short test per kernel
``oclgrind``    the simulator; fails the test on a race or a bad access
``nvrtc``       compiles a kernel for CUDA without a card
``test_data``   the folder of public matrices

``--device NAME`` keeps only the parameters of that name.
"""

import dataclasses
import functools
import os
import tempfile
from pathlib import Path

import pytest

_scratch = tempfile.TemporaryDirectory(prefix="gausskit-tests-")
OCLGRIND_LOG = Path(_scratch.name, "oclgrind.log")
os.environ.pop("GAUSSKIT_DEVICE", None)
os.environ.update(
    GAUSSKIT_TUNING_DIR=str(Path(_scratch.name, "tuning")),
    OCLGRIND_LOG=str(OCLGRIND_LOG),
    OCLGRIND_DATA_RACES="1",
    OCLGRIND_LOCAL_MEM_SIZE="32768",
    OCLGRIND_MAX_WGSIZE="256",
    OCLGRIND_NUM_THREADS="1",
)

from gausskit.device import selection, source  # noqa: E402
from gausskit.device.info import Limits  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--device", action="append", help="cuda, opencl, portable or host")
    parser.addoption(
        "--unpooled",
        action="store_true",
        help="allocate each CUDA buffer apart, so that compute-sanitizer knows where it ends",
    )


def pytest_configure(config):
    if config.getoption("--unpooled"):
        import cupy

        cupy.cuda.set_allocator(None)


@functools.cache
def real_devices():
    return [d for d in selection.devices() if d.backend != "host" and "Oclgrind" not in d.name]


@functools.cache
def restricted(*, float64=True):
    """The best OpenCL device, posing as the least that a GPU may be."""
    from gausskit.device.backends.opencl import OpenCLDevice

    real = selection.open_device("opencl")
    limits = Limits(
        compute_units=real.limits.compute_units,
        max_allocation=real.limits.max_allocation,
        alignment=real.limits.alignment,
    )
    device = OpenCLDevice(real.handle, dataclasses.replace(real.info, float64=float64), limits)
    # On these kernels, which no user runs on a CPU, Intel's optimiser (2026.2) reads memory that it
    # has freed, and builds wrong code for AVX-512. PoCL is right but takes over ten times as long.
    if "Intel" in real.info.driver and not real.info.is_gpu:
        device._options.append("-cl-opt-disable")
    return device


def _open(name):
    if name == "host":
        return name
    return restricted() if name == "portable" else selection.open_device(name)


def pytest_generate_tests(metafunc):
    wanted = metafunc.config.getoption("--device")
    for fixture in {"device", "any_device", "each_runtime"} & set(metafunc.fixturenames):
        backends = {d.backend for d in real_devices()}
        if fixture == "each_runtime":
            names = [d.id for d in real_devices()]
        else:
            names = sorted(backends) + ["portable"] * ("opencl" in backends)
            names += ["host"] * (fixture == "any_device")
        kept = [name for name in names if not wanted or name.partition(":")[0] in wanted]
        metafunc.parametrize(fixture, kept, indirect=True)


def pytest_runtest_setup(item):
    is_portable = "portable" in item.name.partition("[")[2]
    is_slow = item.get_closest_marker("slow") or (
        is_portable and item.get_closest_marker("slow_if_portable")
    )
    if is_slow and not item.config.getoption("--slow"):
        pytest.skip("slow: pass --slow")
    if item.get_closest_marker("gpu") and not any(d.is_gpu for d in real_devices()):
        pytest.skip("needs a GPU")


@pytest.fixture
def device(request):
    return _open(request.param)


@pytest.fixture
def any_device(request):
    return _open(request.param)


@pytest.fixture
def each_runtime(request):
    return _open(request.param)


@pytest.fixture
def no_float64_device():
    if not any(d.backend == "opencl" for d in real_devices()):
        pytest.skip("needs an OpenCL device")
    return restricted(float64=False)


@pytest.fixture
def oclgrind_log():
    """Returns what the simulator has reported since the test began."""
    if not any("Oclgrind" in d.name for d in selection.devices()):
        pytest.skip("needs Oclgrind: install pyopencl[oclgrind]")
    selection.open_device("opencl:oclgrind")
    start = len(OCLGRIND_LOG.read_text())
    return lambda: OCLGRIND_LOG.read_text()[start:]


@pytest.fixture
def oclgrind(oclgrind_log):
    simulator = selection.open_device("opencl:oclgrind")
    yield simulator
    with simulator.session():
        simulator.finish()
    assert oclgrind_log()[:3000] == ""


@pytest.fixture
def nvrtc(nvrtc_text):
    """``nvrtc(path, dtype=, group=, arch=, **defines)`` returns the compiler's resource report."""

    def compile_kernel(path, *, dtype=None, group=None, arch=90, **defines):
        limits = Limits(
            compute_units=1, max_allocation=1, alignment=1, shuffles=True, nvidia_arch=arch
        )
        sizes = (group,) if isinstance(group, int) else group
        return nvrtc_text(source.assemble(path, limits, dtype, sizes, defines), arch)

    return compile_kernel


@pytest.fixture
def nvrtc_text():
    api = pytest.importorskip("cuda.bindings.nvrtc")

    def compile_text(text, arch):
        _, program = api.nvrtcCreateProgram(text.encode(), b"kernel", 0, [], [])
        options = [f"-arch=sm_{arch}".encode(), b"-std=c++17", b"--ptxas-options=-v"]
        # A program that comes from the driver's cache has no report.
        options.append(b"--no-cache")
        (status,) = api.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(api.nvrtcGetProgramLogSize(program)[1])
        api.nvrtcGetProgramLog(program, log)
        api.nvrtcDestroyProgram(program)
        assert status == api.nvrtcResult.NVRTC_SUCCESS, log.decode()
        return log.decode()

    return compile_text


@pytest.fixture
def test_data():
    if not os.environ.get("GAUSSKIT_TEST_DATA"):
        pytest.skip("set GAUSSKIT_TEST_DATA to the folder of public test matrices")
    return Path(os.environ["GAUSSKIT_TEST_DATA"])
