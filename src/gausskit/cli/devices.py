"""``gausskit devices``."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from gausskit.cli.console import note, print_json, print_table
from gausskit.cli.options import JsonOption, examples, new_app
from gausskit.errors import format_bytes

if TYPE_CHECKING:
    from gausskit.device.info import DeviceInfo

_NO_OPENCL = """\
No OpenCL driver was found. Install one for your hardware:
  NVIDIA  the graphics driver, with its OpenCL part (nvidia-opencl-icd on Debian)
  AMD     ROCm's rocm-opencl-runtime, or Mesa's mesa-opencl-icd with RUSTICL_ENABLE=radeonsi
  Intel   intel-opencl-icd
  CPU     the system's PoCL (pocl-opencl-icd on Debian), or Intel's proprietary runtime:
          pip install ".[opencl-cpu]" in gausskit's folder
On Windows and macOS the graphics driver includes OpenCL."""
_NO_CUDA = """\
CUDA is faster than OpenCL on this NVIDIA card, but is not available ({reason}).
Install it with pip install ".[cuda13]" in gausskit's folder, or ".[cuda12]" for an older driver."""

app = new_app()


@app.command(epilog=examples("gausskit devices", "gausskit devices --json"))
def devices(json: JsonOption = False) -> None:
    """List the devices that --device can name, the best first, and say what is missing."""
    from gausskit.device import selection

    listed = selection.devices()
    if json:
        print_json({"devices": [asdict(info) for info in listed]})
    else:
        header = ["device", "kind", "name", "driver", "memory", "float64"]
        print_table(header, [_describe(info) for info in listed], left=4)
    backends = {info.backend for info in listed if selection.is_real(info)}
    if "opencl" not in backends:
        note(_NO_OPENCL)
    if "cuda" not in backends and any("NVIDIA" in info.vendor for info in listed):
        note(_NO_CUDA.format(reason=selection.why_no_cuda()))


def _describe(info: DeviceInfo) -> list[str]:
    return [
        info.id,
        "GPU" if info.is_gpu else "CPU",
        info.name,
        info.driver,
        format_bytes(info.memory) if info.memory else "unknown",
        "yes" if info.float64 else "no",
    ]
