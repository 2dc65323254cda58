"""Find OpenCL devices, including those of drivers that the loader has not been told about."""

import ctypes
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from gausskit.device.info import DeviceInfo, Limits
from gausskit.errors import DeviceError

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
# GPUs in software. They are slow whatever type they claim, and take the GPU kernels.
_SIMULATORS = ("Oclgrind", "llvmpipe", "Microsoft Basic Render Driver")

# The smallest groups that every GPU kernel can be cut down to.
LEAST_GROUP = 64
_MOST_PLATFORMS = 16
_INTEL_UNITS_PER_CORE = 16
_GROUP_CAPS = ("64", "128", "256")


@cache
def found() -> tuple[tuple[DeviceInfo, Any], ...]:
    """Every device that has a compiler, with its PyOpenCL handle, in the loader's order."""
    listed = os.environ.get("OCL_ICD_FILENAMES")
    if names := _named_drivers():
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(names)
    try:
        return tuple(_enumerate())
    finally:
        # The loader reads this once, and child processes should see what the user set.
        os.environ.pop("OCL_ICD_FILENAMES", None)
        if listed is not None:
            os.environ["OCL_ICD_FILENAMES"] = listed


def silent_drivers() -> list[str]:
    """A sentence on each driver that was named to the loader and gave no device."""
    platforms = {device.platform.int_ptr for _, device in found()}
    sentences = []
    for name in _named_drivers():
        try:
            offered = _platforms_of(name)
        except (OSError, AttributeError, ValueError) as error:
            sentences.append(f"The OpenCL driver {name} cannot be loaded ({error}).")
            continue
        if not offered:
            sentences.append(f"The OpenCL driver {name} finds no hardware that it can use.")
        elif not offered & platforms:
            sentences.append(
                f"The OpenCL driver {name} gave no device. Its loader must read OCL_ICD_FILENAMES, "
                "as PyOpenCL's does from 2026.1.5 on, and not have been used before gausskit."
            )
    return sentences


def describe(device: Any, identifier: str) -> DeviceInfo:
    import pyopencl as cl

    platform = device.platform
    # Apple's driver keeps one version number through all system updates. Its platform has a date.
    version = platform.version if is_apple(device) else device.driver_version
    return DeviceInfo(
        id=identifier,
        backend="opencl",
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        driver=f"{platform.name.strip()} {version.strip()}",
        is_gpu=bool(device.type & cl.device_type.GPU) and not is_simulator(device.name),
        memory=device.global_mem_size,
        float64="cl_khr_fp64" in device.extensions.split(),
    )


def is_simulator(name: str) -> bool:
    return any(simulator in name for simulator in _SIMULATORS)


def is_apple(device: Any) -> bool:
    """Whether the driver is macOS's own, whoever made the device."""
    return bool(device.platform.name.strip() == "Apple")


def shortcoming(device: Any) -> str | None:
    """What the kernels need and this device lacks. Older and embedded drivers may lack any."""
    import pyopencl as cl

    version = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    if version and (int(version[1]), int(version[2])) < (1, 2):
        return "OpenCL 1.2"
    if "EMBEDDED" in device.profile and "cles_khr_int64" not in device.extensions.split():
        return "64-bit integers"
    ieee = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
    if device.single_fp_config & ieee != ieee:
        return "NaN, infinity and rounding to nearest"
    if _is_cpu(device):
        return None
    if _largest_group(device) < LEAST_GROUP:
        return f"work-groups of {LEAST_GROUP}"
    if device.local_mem_size < Limits.local_memory:
        return f"{Limits.local_memory // 1024} KiB of local memory"
    return None


def limits_of(device: Any) -> Limits:
    is_cpu, max_group = _is_cpu(device), _largest_group(device)
    if cap := os.environ.get("GAUSSKIT_MAX_GROUP"):
        if cap not in _GROUP_CAPS:
            raise DeviceError(
                f"GAUSSKIT_MAX_GROUP is {cap!r}. Unset it, or choose from {', '.join(_GROUP_CAPS)}."
            )
        max_group = min(max_group, int(cap))
    arch = 0
    if "cl_nv_device_attribute_query" in device.extensions.split():
        arch = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    # The synchronised shuffles that the prelude uses came with Volta.
    shuffles = arch >= 70
    return Limits(
        compute_units=_compute_units(device),
        max_allocation=device.max_mem_alloc_size,
        alignment=device.mem_base_addr_align // 8,
        max_group=max_group,
        local_memory=device.local_mem_size,
        cpu_kernels=is_cpu,
        vector_bytes=max(4 * device.native_vector_width_float, 16),
        shuffles=shuffles,
        # Not by CL_FP_FMA, which Intel's CPU runtime leaves out although it has the instruction.
        emulated_fma=device.platform.name.strip() == "rusticl",
        nvidia_arch=arch,
        families=("default", *["cpu"] * is_cpu, *["nvidia"] * shuffles),
    )


def preference(info: DeviceInfo, device: Any) -> tuple[int, ...]:
    """Larger is better: usable, real, a GPU, with memory of its own, and then large."""
    import pyopencl as cl

    shares_memory = False
    with suppress(cl.Error):
        shares_memory = bool(device.host_unified_memory)
    return (
        shortcoming(device) is None,
        not is_simulator(info.name),
        info.is_gpu,
        not shares_memory,
        _compute_units(device) * (device.max_clock_frequency if info.is_gpu else 1),
        # Of two runtimes for one CPU, Intel's compiles faster and needs no linker.
        "Intel" in info.driver,
    )


def _is_cpu(device: Any) -> bool:
    import pyopencl as cl

    return bool(device.type & cl.device_type.CPU) and not is_simulator(device.name)


def _compute_units(device: Any) -> int:
    """In cores that run whole work-groups, of 64 to 128 lanes, as other vendors count them."""
    if "Intel" in device.vendor and not _is_cpu(device):
        # Intel counts execution units, of 8 lanes.
        return int(-(-device.max_compute_units // _INTEL_UNITS_PER_CORE))
    return int(device.max_compute_units)


def _largest_group(device: Any) -> int:
    return int(min(device.max_work_group_size, device.max_work_item_sizes[0]))


def _enumerate() -> list[tuple[DeviceInfo, Any]]:
    try:
        import pyopencl as cl
    except ImportError:
        return []
    platforms, devices = [], []
    # The loader reports "no platform" and "no device" as errors.
    with suppress(cl.Error):
        platforms = list(dict.fromkeys(cl.get_platforms()))
    for platform_index, platform in enumerate(platforms):
        with suppress(cl.Error):
            for index, device in enumerate(platform.get_devices()):
                if device.available and device.compiler_available:
                    devices.append((describe(device, f"opencl:{platform_index}:{index}"), device))
    return devices


def _named_drivers() -> list[str]:
    names = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    # Whoever names a vendor folder has chosen their drivers.
    if "OCL_ICD_VENDORS" not in os.environ:
        names += [name for name in _unregistered_drivers() if name not in names]
    return names


def _platforms_of(library: str) -> set[int]:
    """Ask a driver as the loader does, by the extension cl_khr_icd."""
    look_up = ctypes.CDLL(library).clGetExtensionFunctionAddress
    look_up.restype = ctypes.c_void_p
    if not (address := look_up(b"clIcdGetPlatformIDsKHR")):
        raise ValueError("it is no installable client driver")
    handles = (ctypes.c_void_p * _MOST_PLATFORMS)()
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    signature(address)(len(handles), handles, None)
    return {handle for handle in handles if handle}


def _unregistered_drivers() -> list[str]:
    drivers = []
    # The wheel's own .icd file holds a path from the machine that built it.
    with suppress(metadata.PackageNotFoundError):
        files = metadata.files("intel-opencl-rt") or []
        paths = [Path(str(file.locate())) for file in files if file.name in _INTEL_LIBRARIES]
        drivers += [str(path.resolve()) for path in paths[:1]]
    # Containers are often given NVIDIA's library without the .icd file that announces it.
    if sys.platform == "linux" and not any(Path("/etc/OpenCL/vendors").glob("*nvidia*")):
        with suppress(OSError):
            ctypes.CDLL(_NVIDIA_LIBRARY)
            drivers.append(_NVIDIA_LIBRARY)
    return drivers
