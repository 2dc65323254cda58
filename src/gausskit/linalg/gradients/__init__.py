"""The backward passes through small solves and Cholesky factors, each in one launch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.device.interop import NUMPY, Home, Viewed
from gausskit.device.selection import DeviceChoice
from gausskit.linalg.blas.batched import WARP, Job, Variant
from gausskit.linalg.blas.launching import groups_for, repeatable
from gausskit.linalg.blas.stacks import transposed
from gausskit.linalg.lu import layout
from gausskit.linalg.places import Place, place_of
from gausskit.linalg.shapes import Shape

KERNELS = Path(__file__).with_name("kernels")

# A row must fit a work-item's registers.
LARGEST_ORDER = 32


def gpu_for(choice: DeviceChoice, home: Home = NUMPY) -> Device | None:
    """Where the kernels would run, if anywhere."""
    wanted = home.choose(choice)
    return None if isinstance(wanted, str) or wanted.limits.cpu_kernels else wanted


def of_solve(
    a: Viewed, given: Viewed, x: Viewed, *, device: DeviceChoice, masks: bool
) -> list[Any]:
    """The gradients of one column b and of the matrix, from that of x. Only for a GPU.

    With ``masks`` an unstable matrix gives NaN.
    """
    home, dtype, gpu = a.home, a.operand.dtype, gpu_for(device, a.home)
    assert gpu
    place, batch, n = place_of(gpu), _batch_of(a, given, x), a.operand.shape[-1]
    with gpu.session(home.queue):
        of_b, of_a = home.empty(gpu, (*batch, n, 1), dtype), home.empty(gpu, (*batch, n, n), dtype)
        if of_a.size:
            matrices, sides, answers = _stacks(place, batch, a, given, x)
            arrays = packed(gpu, answers), of_b
            _launch(gpu, "solve.cl", arrays, matrices, sides, of_a, int(masks))
        return [home.give(gpu, of_b), home.give(gpu, of_a)]


def of_cholesky(
    factor: Viewed, given: Viewed, *, lower: bool, device: DeviceChoice, mirrors: bool = False
) -> Any:
    """The gradient of the triangle that was read, from that of its factor.

    With ``mirrors`` it is shared equally between the two triangles.
    """
    home, dtype, gpu = factor.home, factor.operand.dtype, gpu_for(device, factor.home)
    place, batch = place_of(gpu), _batch_of(factor, given)
    shape = *batch, *factor.operand.shape[-2:]
    with place.session(home.queue):
        out: Any = home.empty(gpu, shape, dtype) if gpu else np.empty(shape, dtype)
        if not out.size:
            return home.give(gpu, out)
        stacks = _stacks(place, batch, factor, given)
        # The transpose of an upper factor is the lower one of the conjugate problem.
        stacks = stacks if lower else [*map(transposed, stacks)]
        if gpu:
            low, change = (x if transposed(x).is_packed else packed(gpu, x) for x in stacks)
            orders = {"L_TRANSPOSED": not low.is_packed, "G_TRANSPOSED": not change.is_packed}
            _launch(gpu, "cholesky.cl", (), low, change, out, mirrors | (not lower) << 1, **orders)
        else:
            result = _cholesky_on_host(*stacks, mirrors=mirrors)
            out[...] = (result if lower else result.mT).reshape(shape)
        return home.give(gpu, out)


def _batch_of(*operands: Viewed) -> Shape:
    shapes = {x.operand.shape[:-2] for x in operands}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _stacks(place: Place, batch: Shape, *operands: Viewed) -> list[Any]:
    arrays = (place.upload(x.operand, x.operand.dtype) for x in operands)
    return [place.stack(place.broadcast(x, (*batch, *x.shape[-2:])), x.dtype) for x in arrays]


def _cholesky_on_host(low: Any, given: Any, *, mirrors: bool) -> Any:
    """As cholesky.cl."""
    n, twice = low.shape[1], np.empty(low.shape, low.dtype)
    with np.errstate(all="ignore"):
        for k in reversed(range(n)):
            rest, root = slice(k + 1, n), low[:, k, k, None].real
            column = low[:, rest, k]
            t = (given[:, rest, k] - np.einsum("bij,bj->bi", twice[:, rest, rest], column)) / root
            twice[:, rest, k], twice[:, k, rest] = t, t.conj()
            twice[:, k, k] = (given[:, k, k] - np.vecdot(t, column)).real / root[:, 0]
        return twice / 2 if mirrors else np.tril(twice) / (1 + np.eye(n, dtype=root.dtype))


def _launch(
    device: Device,
    name: str,
    own: Sequence[Array],
    a: Array,
    b: Array,
    out: Array,
    options: int,
    **defines: int,
) -> None:
    """The kernel takes its ``own`` arrays, and then job.cl's arguments."""

    def prepare() -> Callable[..., None]:
        (count, n, _), sizes = a.shape, device.tuning("batched", a.dtype)
        # Whatever the tuning, a warp takes the largest.
        sizes = {**sizes, "warp_registers": WARP * a.dtype.itemsize // 4}
        mapped = layout.by_rows(
            device.limits, sizes, a.dtype, n, Variant(Job.GRADIENT, a.is_packed)
        )
        assert mapped
        kernel = device.kernel(
            KERNELS / name,
            "pull_back",
            dtype=a.dtype,
            group=mapped.group,
            **{**mapped.defines, "COLUMNS": 1, **defines},
        )
        numbers = 0, 0, *a.strides, *b.strides, count, 1, 1, options
        return repeatable(kernel, (groups_for(count, mapped.problems),), *numbers)

    key = name, a.dtype, a.shape, a.strides, b.strides, options
    # It has no order and makes no report.
    device.cached(key, prepare)(*own, a, b, out, a, a, a, a)
