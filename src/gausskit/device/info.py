"""What a device is, and what it can do."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """One entry of `gausskit.devices`.

    Attributes
    ----------
    id
        What ``device=`` takes to choose it: ``"cuda:0"``, ``"opencl:0:1"`` or ``"host"``.
    backend
        ``"cuda"``, ``"opencl"`` or ``"host"``.
    name, vendor, driver
        As the driver spells them.
    is_gpu
        False for CPUs and simulators.
    memory
        Bytes of memory.
    float64
        Whether it has double precision.
    """

    id: str
    backend: Literal["cuda", "opencl", "host"]
    name: str
    vendor: str
    driver: str
    is_gpu: bool
    memory: int
    float64: bool


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What kernels and their launches must respect. The defaults hold on any device."""

    compute_units: int
    max_allocation: int
    alignment: int  # of a buffer's base address, in bytes
    max_group: int = 256
    # For SHARED arrays. CUDA can give more through DYNAMIC_SHARED, up to max_dynamic_local.
    local_memory: int = 32 * 1024
    max_dynamic_local: int = 0
    # Barriers are 5 to 50 times too slow on CPUs, which get kernels with groups of one.
    cpu_kernels: bool = False
    vector_bytes: int = 16
    # The prelude's lane_* functions exist, over 32 lanes.
    shuffles: bool = False
    # The driver may do a float32 fma in software, many times slower than a product and a sum.
    emulated_fma: bool = False
    # NVIDIA's compute capability as a number, such as 90, through either backend. Otherwise 0.
    nvidia_arch: int = 0
    # Sections of the tuning table that apply, the most general first.
    families: tuple[str, ...] = ("default",)

    @property
    def matrix_units(self) -> bool:
        """Only Hopper's beat its plain float64 units, and take matrix_units.cl's deep fragments."""
        return self.nvidia_arch == 90
