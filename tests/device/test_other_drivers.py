"""Drivers that offer less than those at hand, or that are known to misreport."""

import os
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from gausskit import DeviceError, devices
from gausskit.device import auto, selection, source
from gausskit.device.array import Array
from gausskit.device.backends import opencl_discovery

cl = pytest.importorskip("pyopencl")


def card(**differences):
    """What the driver of a small GPU says about it."""
    answers = {
        "name": "Small card",
        "vendor": "Example",
        "platform": SimpleNamespace(name="Example", version="OpenCL 1.2"),
        "driver_version": "1.0",
        "version": "OpenCL 1.2 Example",
        "profile": "FULL_PROFILE",
        "extensions": "",
        "type": cl.device_type.GPU,
        "single_fp_config": cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST,
        "global_mem_size": 1 << 30,
        "max_mem_alloc_size": 1 << 28,
        "local_mem_size": 1 << 15,
        "mem_base_addr_align": 1024,
        "max_work_group_size": 256,
        "max_work_item_sizes": [256, 256, 64],
        "max_compute_units": 4,
        "max_clock_frequency": 1000,
        "native_vector_width_float": 1,
        "host_unified_memory": False,
    }
    return SimpleNamespace(**answers | differences)


@pytest.fixture
def install(monkeypatch):
    """Makes the given cards the machine's only devices."""

    def only(*cards):
        listed = [(opencl_discovery.describe(c, f"opencl:{i}:0"), c) for i, c in enumerate(cards)]
        monkeypatch.setattr(opencl_discovery, "found", lambda: listed)
        monkeypatch.setattr(selection, "_find_cuda", lambda: ((), ""))
        monkeypatch.setattr(selection, "_opened", {})

    return only


@pytest.mark.parametrize(
    ("differences", "lacking"),
    [
        ({"version": "OpenCL 1.1 Mesa 22.3.6"}, "OpenCL 1.2"),
        ({"profile": "EMBEDDED_PROFILE"}, "64-bit integers"),
        ({"single_fp_config": cl.device_fp_config.ROUND_TO_NEAREST}, "NaN"),
        ({"max_work_item_sizes": [32, 32, 32]}, "work-groups of 64"),
        ({"local_mem_size": 1 << 14}, "32 KiB of local memory"),
    ],
)
def test_device_that_falls_short_is_refused_and_never_preferred(install, differences, lacking):
    short = card(max_compute_units=64, **differences)
    install(short)
    assert selection.best_device() is None
    with pytest.raises(DeviceError, match=f"needs {lacking}"):
        selection.open_device("opencl")
    install(short, card(profile="EMBEDDED_PROFILE", extensions="cles_khr_int64"))
    assert [info.id for info in selection.devices()] == ["opencl:1:0", "opencl:0:0", "host"]


def test_gpu_in_software_gets_gpu_kernels_and_is_never_chosen(install):
    software = card(name="llvmpipe (LLVM 15.0.6, 256 bits)", type=cl.device_type.CPU)
    install(software)
    assert selection.best_device() is None
    assert not opencl_discovery.limits_of(software).cpu_kernels


def test_group_too_large_for_a_kernel_names_the_remedy(oclgrind_log):
    device = selection.open_device("opencl:oclgrind")
    remedy = "square in groups of at most 256, not 512. Set GAUSSKIT_MAX_GROUP=256"
    with device.session():
        value = device.empty((1,), np.int32)
        square = device.kernel(source.KERNELS / "self_test.cl", "square", group=512)
        with pytest.raises(DeviceError, match=remedy):
            square((1,), value)


def test_variable_only_lowers_the_largest_group(monkeypatch):
    monkeypatch.setenv("GAUSSKIT_MAX_GROUP", "128")
    assert opencl_discovery.limits_of(card()).max_group == 128
    assert opencl_discovery.limits_of(card(max_work_group_size=64)).max_group == 64
    monkeypatch.setenv("GAUSSKIT_MAX_GROUP", "100")
    with pytest.raises(DeviceError, match="64, 128, 256"):
        opencl_discovery.limits_of(card())


def test_macos_update_counts_as_a_new_driver():
    platforms = (SimpleNamespace(name="Apple", version=f"OpenCL 1.2 ({y})") for y in (2024, 2025))
    old, new = (opencl_discovery.describe(card(platform=p), "opencl:0:0") for p in platforms)
    assert old.driver != new.driver


def test_apple_is_timed_by_the_host(device, monkeypatch):
    if device.info.backend != "opencl":
        pytest.skip("an OpenCL driver's fault")
    monkeypatch.setattr(opencl_discovery, "is_apple", lambda handle: True)
    clock = SimpleNamespace(perf_counter=iter([10.0, 13.0]).__next__)
    monkeypatch.setattr("gausskit.device.backends.opencl.time", clock)
    with device.session(), device.stopwatch() as watch:
        device.zero(device.empty((4,), np.int32))
    assert watch.seconds == 3


def test_intels_execution_units_do_not_outrank_a_larger_card(install):
    arc = card(vendor="Intel(R) Corporation", max_compute_units=448, max_clock_frequency=2400)
    rtx = card(vendor="NVIDIA Corporation", max_compute_units=128, max_clock_frequency=2520)
    install(arc, rtx)
    assert [info.vendor for info in devices()[:2]] == [rtx.vendor, arc.vendor]
    gpus = [SimpleNamespace(limits=opencl_discovery.limits_of(c)) for c in (arc, rtx)]
    slower, faster = (auto.gpu_flops(gpu, float64=False) for gpu in gpus)
    # Their makers give 17 and 83 TFLOPS.
    assert slower / faster == pytest.approx(17 / 83, rel=0.2)


def test_mesa_gets_a_product_and_a_sum_for_fma(oclgrind, tmp_path):
    from gausskit.device.backends.opencl import OpenCLDevice

    mesa = card(platform=SimpleNamespace(name="rusticl", version="OpenCL 3.0"))
    path = tmp_path / "fma.cl"
    # The simulator would fuse the two again, as a card that has the instruction may.
    kernel = "KERNEL rest(ARRAY(real, x)) { x[0] = fma(x[0], x[0], x[1]); }"
    path.write_text(f"#pragma OPENCL FP_CONTRACT OFF\n{kernel}")
    rests = []
    for answers in (card(), mesa):
        device = OpenCLDevice(oclgrind.handle, oclgrind.info, opencl_discovery.limits_of(answers))
        with device.session():
            x = device.to_device(np.array([1 + 2**-12, -1 - 2**-11], np.float32))
            device.kernel(path, "rest", dtype=x.dtype, group=1)((1,), x)
            rests.append(device.to_host(x)[0])
    assert rests == [2**-24, 0]


def test_no_fill_reaches_2_gib(oclgrind, monkeypatch):
    fills = []
    monkeypatch.setattr(cl, "enqueue_fill_buffer", lambda *given: fills.append(given[3:5]))
    array = Array(None, np.dtype(np.complex128), (300_000_001,), (1,), 7)
    with oclgrind.session():
        oclgrind.zero(array)
    starts, sizes = np.array(fills).T
    assert [*starts, 7 * 16 + array.nbytes] == [7 * 16, *(starts + sizes)]
    assert sizes.max() < 2**31
    assert not (sizes % 16).any()


def listing(preface="", **environment):
    code = f"{preface}\nfrom gausskit.cli import main; main(['devices'])"
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_a_named_driver_that_gives_no_device_is_reported():
    assert "driver missing.so cannot be loaded" in listing(OCL_ICD_FILENAMES="missing.so").stderr


def test_the_cpu_extra_is_listed_or_its_absence_explained():
    try:
        metadata.version("intel-opencl-rt")
    except metadata.PackageNotFoundError:
        pytest.skip("needs the opencl-cpu extra")
    plain = listing()
    assert "Intel(R) OpenCL" in plain.stdout
    assert "gave no device" not in plain.stderr
    # A loader that has started already ignores the variable, as older ones always do.
    late = listing("import pyopencl as cl\ntry: cl.get_platforms()\nexcept cl.Error: pass")
    assert "Intel(R) OpenCL" in late.stdout or "gave no device" in late.stderr
