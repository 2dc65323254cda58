"""The backward pass through the Cholesky factors of small matrices, in one launch."""

from functools import partial
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop import Viewed
from gausskit.device.selection import DeviceChoice
from gausskit.linalg.blas.launching import groups_for
from gausskit.linalg.blas.stacks import transposed
from gausskit.linalg.cholesky.layout import KERNELS
from gausskit.linalg.places import place_of

# A column must fit a work-item's registers.
LARGEST_ORDER = 32
_GROUP = 128
_LOCAL_BYTES = 32 << 10


def pull_back(
    factor: Viewed, given: Viewed, *, lower: bool, device: DeviceChoice, mirrors: bool = False
) -> Any:
    """The gradient of the triangle that was read, from that of its factor.

    With ``mirrors`` it is shared equally between the two triangles.
    """
    home, wanted = factor.home, factor.home.choose(device)
    shape = np.broadcast_shapes(factor.operand.shape, given.operand.shape)
    dtype = factor.operand.dtype
    place = place_of(None if isinstance(wanted, str) or wanted.limits.cpu_kernels else wanted)
    with place.session(home.queue):
        stacks = [
            place.stack(place.broadcast(place.upload(x.operand, dtype), shape), dtype)
            for x in (factor, given)
        ]
        out: Any = (
            home.empty(place.device, shape, dtype) if place.device else np.empty(shape, dtype)
        )
        if out.size:
            stacks.append(out.reshape(*stacks[0].shape))
            # The transpose of an upper factor is the lower one of the conjugate problem.
            stacks = stacks if lower else [*map(transposed, stacks)]
            # A real mirrored result is its own transpose, so it can follow the factor's layout.
            if (
                mirrors
                and dtype.kind == "f"
                and (stacks[0].strides[1] < stacks[0].strides[2]) == lower
            ):
                stacks[2] = transposed(stacks[2])
            (partial(_on_device, place.device) if place.device else _on_host)(
                *stacks, mirrors=mirrors
            )
        return home.give(place.device, out)


def _on_host(low: Any, given: Any, out: Any, *, mirrors: bool) -> None:
    n, up = low.shape[1], low.mT.conj()
    half = (np.tri(n) - np.eye(n) / 2).astype(out.dtype)
    with np.errstate(all="ignore"):
        x = up @ np.tril(given) * half
        for _ in range(2):
            for k in reversed(range(n)):
                x[:, k] -= (up[:, k, None, k + 1 :] @ x[:, k + 1 :])[:, 0]
                x[:, k] /= up[:, k, k, None]
            x = np.array(x.mT.conj(), order="C")
        x = x + x.mT.conj()
        out[...] = x / 2 if mirrors else np.tril(x * half)


def _on_device(device: Device, low: Array, given: Array, out: Array, *, mirrors: bool) -> None:
    (count, n, _), limits = low.shape, device.limits
    each = (n * (n | 1) + (n * (n + 1) // 2 | 1)) * low.dtype.itemsize
    teams = min(min(_GROUP, limits.max_group) // n, min(_LOCAL_BYTES, limits.local_memory) // each)
    kernel = device.kernel(
        KERNELS / "gradient.cl", "gradient", dtype=low.dtype, group=teams * n, N=n, TEAMS=teams
    )
    arguments: Any = (
        out,
        *out.strides[1:],
        low,
        *low.strides,
        given,
        *given.strides,
        count,
        int(mirrors),
    )
    kernel((groups_for(count, teams),), *arguments)
