"""The bandwidth probe's best fill and copy beside CuPy's, on one NVIDIA card.

python benchmarks/bandwidth_vs_cupy.py
"""

import cupy

from gausskit.bench import bandwidth, clock
from gausskit.device.selection import open_device

MIB = 1024


def cupy_rates(device):
    """Bytes per second, by the probe's own clock. A copy counts reads and writes."""
    first, second = (cupy.zeros(MIB << 18, cupy.uint32) for _ in range(2))
    with device.session():
        fill = clock.device_time(device, lambda: first.fill(7), 0.05)
        clear = clock.device_time(device, lambda: second.fill(0), 0.05)
        copy = clock.device_time(device, lambda: cupy.copyto(second, first), 0.05)
    if not (second == 7).all():
        raise SystemExit("CuPy's copy is wrong")
    # CuPy hands a fill with zeros to the driver's memset.
    return {"fill": first.nbytes / min(fill, clear), "copy": 2 * first.nbytes / copy}


def main():
    theirs = cupy_rates(open_device("cuda"))
    for device in map(open_device, ("cuda", "opencl:nvidia")):
        rates = bandwidth.probe(device, MIB)
        for operation, peer in theirs.items():
            best = max(rate.bytes_per_second for rate in rates if rate.operation == operation)
            print(
                f"{device} {operation}: {best / 1e9:.0f} GB/s, CuPy {peer / 1e9:.0f} GB/s, "
                f"ratio {best / peer:.3f}"
            )


if __name__ == "__main__":
    main()
