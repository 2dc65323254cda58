"""Drivers that offer less than those at hand, or that are known to misreport."""

from types import SimpleNamespace

import numpy as np
import pytest

from gausskit import DeviceError
from gausskit.device import selection, source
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
