"""``gausskit devices``."""

from __future__ import annotations

import platform
import textwrap
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gausskit import __version__
from gausskit.cli.console import note, print_json, print_table
from gausskit.cli.options import DeviceOption, JsonOption, examples, new_app
from gausskit.errors import DeviceError, format_bytes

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
_HEADER = ["device", "kind", "name", "driver", "memory", "float64"]

app = new_app()


@app.command(
    epilog=examples(
        "gausskit devices", "gausskit devices --json", "gausskit devices --check --device opencl"
    )
)
def devices(
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Run every kind of kernel on one device against known answers. "
            "Takes a minute or two.",
        ),
    ] = False,
    device: DeviceOption = None,
    json: JsonOption = False,
) -> None:
    """List the devices that --device can name, the best first, and say what is missing."""
    if check:
        _check(device, json=json)
    elif device is not None:
        raise ValueError("--device names the device for --check. Add that, or leave it out.")
    else:
        _list(json=json)


def _list(*, json: bool) -> None:
    from gausskit.device import selection
    from gausskit.device.backends.opencl_discovery import silent_drivers

    listed = selection.devices()
    if json:
        print_json({"devices": [asdict(info) for info in listed]})
    else:
        print_table(_HEADER, [_describe(info) for info in listed], left=4)
    for sentence in silent_drivers():
        note(sentence)
    backends = {info.backend for info in listed if selection.is_real(info)}
    if "opencl" not in backends:
        note(_NO_OPENCL)
    if "cuda" not in backends and any("NVIDIA" in info.vendor for info in listed):
        note(_NO_CUDA.format(reason=selection.why_no_cuda()))
    elif "cuda" in backends and selection.why_no_cuda():
        note(f"{selection.why_no_cuda()}.")


def _check(name: str | None, *, json: bool) -> None:
    from gausskit import selfcheck
    from gausskit.device import selection

    wanted = selection.requested(name)
    if wanted == "host":
        raise ValueError("the host runs no kernels. Name a CUDA or OpenCL device to check.")
    best = selection.best_device() if wanted == "auto" else None
    device = best or selection.open_device("opencl" if wanted == "auto" else wanted)
    setting = {
        "gausskit": __version__,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "libraries": selection.host_info().driver,
        "device": asdict(device.info),
        "limits": asdict(device.limits),
        "tuned": device.tuning.path.exists(),
    }

    def show(text: str, end: str = "\n") -> None:
        if not json:
            print(text, end=end, flush=True)

    for key, value in setting.items():
        parts = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else [value]
        show(textwrap.fill(f"{key}: {', '.join(map(str, parts))}", 100, subsequent_indent="  "))
    show(f"\n{'check':32}{'type':11}{'seconds':>8}{'error':>10}")
    rows = []
    for check in selfcheck.checks_for(device):
        # Named first, so that a driver which hangs or crashes leaves a report that shows where.
        show(f"{check.name:32}{check.dtype.name:11}", end="")
        start = time.perf_counter()
        error, failure = selfcheck.judge(check, device)
        seconds = time.perf_counter() - start
        show(f"{seconds:8.1f}{error:10.3g}  {f'FAILED: {failure}' if failure else 'ok'}")
        named = {"name": check.name, "type": check.dtype.name}
        rows.append(named | {"seconds": seconds, "error": error, "failure": failure})
    failed = sum(row["failure"] is not None for row in rows)
    show(f"\n{len(rows) - failed} of {len(rows)} checks passed.", end=" ")
    show(f"An error is in epsilons of its type, and passes up to {selfcheck.LIMIT}.")
    if json:
        print_json(setting | {"limit": selfcheck.LIMIT, "checks": rows})
    if failed:
        raise DeviceError(
            f"{device} failed {failed} of the checks, so do not trust it. Update its driver, and "
            "if that does not help, paste this output into a bug report."
        )


def _describe(info: DeviceInfo) -> list[str]:
    return [
        info.id,
        "GPU" if info.is_gpu else "CPU",
        info.name,
        info.driver,
        format_bytes(info.memory) if info.memory else "unknown",
        "yes" if info.float64 else "no",
    ]
