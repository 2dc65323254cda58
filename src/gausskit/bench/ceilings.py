"""The hardware's measured limits, and the time that they leave a row no way to beat."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gausskit.bench import KERNELS, bandwidth, clock
from gausskit.bench.peers import Peer
from gausskit.bench.problems import make_problem
from gausskit.bench.rows import Row, parse
from gausskit.device.contract import Device
from gausskit.errors import DeviceError

_ROUNDS = 4096
_GROUPS_PER_UNIT = 32
_BUDGET = 0.05


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float
    flops: dict[str, float]  # by type

    def floor(self, row: Row) -> float:
        """In seconds. Heat's is one pass over memory per step, which fusing steps can beat."""
        operations, traffic = row.least_work()
        dtype = "float32" if row.variant == "mixed" else row.real_dtype
        return max(traffic / self.bytes_per_second, operations / self.flops[dtype])


def measure(devices: Sequence[Device], peers: Sequence[Peer]) -> Ceilings:
    """The best that any backend or peer gets out of one piece of hardware."""
    gpu = devices[0].info.is_gpu
    multiplier = next((peer for peer in peers if peer.multiplies), None)
    flops = {}
    for dtype in ("float32", "float64") if devices[0].info.float64 else ("float32",):
        # Only a library reaches a GPU's matrix units, or the full width of a CPU's vectors.
        rates = [_product_rate(multiplier, dtype)] if multiplier else []
        rates += [_multiply_add_rate(device, dtype) for device in devices if gpu]
        flops[dtype] = max(rates)
    return Ceilings(max(map(bandwidth.memory_ceiling, devices)), flops)


def _multiply_add_rate(device: Device, type_name: str) -> float:
    dtype, group = np.dtype(type_name), min(256, device.limits.max_group)
    groups = device.limits.compute_units * _GROUPS_PER_UNIT
    with device.session():
        kernel = device.kernel(
            KERNELS / "peak.cl", "count_up", dtype=dtype, group=group, ROUNDS=_ROUNDS
        )
        totals = device.empty((groups * group,), dtype)
        device.zero(totals)
        seconds = clock.device_time(
            device, lambda: kernel((groups,), totals, dtype.type(1)), _BUDGET
        )
        if (device.to_host(totals) != 8 * _ROUNDS).any():
            raise DeviceError(f"{device} miscounted in {dtype}. Its driver or hardware is faulty.")
    return 2 * 8 * _ROUNDS * totals.size / seconds


def _product_rate(peer: Peer, dtype: str) -> float:
    device = peer.device
    n = 4096 if device.info.is_gpu else 1536
    row = parse(f"inv/{n}/{dtype}", gpu=True)
    with device.session():
        left, right = (peer.take(make_problem(device, row, seed).inputs[0], row) for seed in (1, 2))
        device.finish()
    seconds = clock.wall_time(lambda: peer.wait(operator.matmul(left, right)), _BUDGET)[0]
    return float(2 * n**3 / seconds)
