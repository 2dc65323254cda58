"""Find the CUDA cards that the installed compiler can build for."""

from cupy.cuda import nvrtc, runtime

from gausskit.device.info import DeviceInfo, Limits


def found() -> tuple[tuple[DeviceInfo, ...], str]:
    """The usable cards, and why there are no others. Makes no context."""
    if runtime.is_hip:
        return (), "this CuPy is built for ROCm, and AMD's cards are used through OpenCL"
    ordinals = range(runtime.getDeviceCount())
    reasons = [
        f"CUDA {nvrtc.getVersion()[0]} no longer compiles for cuda:{ordinal} "
        f"({describe(ordinal).name}), which needs the cuda12 extra or OpenCL"
        for ordinal in ordinals
        if not target_for(_arch_of(ordinal))
    ]
    usable = tuple(describe(ordinal) for ordinal in ordinals if target_for(_arch_of(ordinal)))
    return usable, "; ".join(reasons) or ("" if usable else "no card was found")


def target_for(arch: int) -> str | None:
    """Machine code, or PTX for the driver to finish where the card is newer than the compiler."""
    known = max((known for known in nvrtc.getSupportedArchs() if known <= arch), default=None)
    return known and (f"sm_{arch}" if known == arch else f"compute_{known}")


def describe(ordinal: int) -> DeviceInfo:
    properties = runtime.getDeviceProperties(ordinal)
    version = runtime.driverGetVersion()
    return DeviceInfo(
        id=f"cuda:{ordinal}",
        backend="cuda",
        name=properties["name"].decode(),
        vendor="NVIDIA Corporation",
        driver=f"CUDA {version // 1000}.{version % 1000 // 10}",
        is_gpu=True,
        memory=properties["totalGlobalMem"],
        float64=True,
    )


def limits_of(ordinal: int) -> Limits:
    properties = runtime.getDeviceProperties(ordinal)
    arch = _arch_of(ordinal)
    shuffles = arch >= 70
    return Limits(
        compute_units=properties["multiProcessorCount"],
        max_allocation=properties["totalGlobalMem"],
        alignment=properties["textureAlignment"],
        max_group=properties["maxThreadsPerBlock"],
        local_memory=properties["sharedMemPerBlock"],
        max_dynamic_local=properties["sharedMemPerBlockOptin"],
        shuffles=shuffles,
        nvidia_arch=arch,
        families=("default", *["nvidia", "cuda"] * shuffles, *["hopper"] * (arch == 90)),
    )


def _arch_of(ordinal: int) -> int:
    properties = runtime.getDeviceProperties(ordinal)
    return int(10 * properties["major"] + properties["minor"])
