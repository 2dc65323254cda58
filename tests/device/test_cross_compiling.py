"""Kernels build, and stay in registers, for cards that we lack.

The calls of `gausskit devices --check` are made on a device that only notes what it should build.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from device.notebook import Notebook, nvidia

from gausskit import selfcheck

pytestmark = pytest.mark.slow

# For one work-item. A compiler may spill a few registers by choice; a tile in memory is far more.
MOST_SPILLED_BYTES = 256
ROCM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")


@pytest.fixture(autouse=True)
def arrays_stay_numpys(monkeypatch):
    monkeypatch.setattr(selfcheck, "_sent", lambda device, u: u)


def programs_of(device):
    failures = [selfcheck.judge(check, device)[1] or "" for check in selfcheck.CHECKS]
    assert not [f for f in failures if f.startswith(("AttributeError", "TypeError", "DeviceError"))]
    return device.programs


def assert_few_spills(programs, spilled_by):
    assert len(programs) > 50
    spills = [(spilled_by(text), name, text) for text, name in programs.items()]
    heavy = [
        f"{name} spills {spilled} bytes: {' '.join(text.partition('#line')[0].split('#define'))!r}"
        for spilled, name, text in spills
        if spilled > MOST_SPILLED_BYTES
    ]
    assert not heavy, "\n".join(heavy)


@pytest.mark.parametrize(("arch", "shared_kib"), [(75, 64), (86, 99), (120, 99)])
def test_geforce(nvrtc_text, arch, shared_kib):
    def spilled_by(text):
        return max(map(int, re.findall(r"(\d+) bytes stack frame", nvrtc_text(text, arch))))

    assert_few_spills(programs_of(nvidia(arch, shared_kib)), spilled_by)


def test_radeon():
    if not (shutil.which("clang-15") and ROCM_LIBRARIES.is_dir()):
        pytest.skip("needs Debian's clang-15 and rocm-device-libs")
    command = ["clang-15", "-x", "cl", "-cl-std=CL1.2", "-target", "amdgcn-amd-amdhsa", "-O3", "-w"]
    command += ["-mcpu=gfx1030", f"--rocm-device-lib-path={ROCM_LIBRARIES}", "-S", "-o-", "-"]

    def spilled_by(text):
        built = subprocess.run(command, input=text, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        return max(map(int, re.findall(r"ScratchSize: (\d+)", built.stdout)))

    device = Notebook("opencl", alignment=256, local_memory=64 << 10)
    assert_few_spills(programs_of(device), spilled_by)


def test_generic_address_space():
    """NVIDIA's OpenCL has one, and then refuses a struct's array for an array parameter."""
    if not shutil.which("clang-15"):
        pytest.skip("needs Debian's clang-15")
    command = ["clang-15", "-x", "cl", "-cl-std=CL2.0", "-target", "nvptx64", "-fsyntax-only", "-w"]
    command.append("-Dasm=__asm__")
    for text in programs_of(nvidia(90, backend="opencl")):
        built = subprocess.run([*command, "-"], input=text, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
