"""The backward passes through small solves and Cholesky factors, each in one launch."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.device.interop import NUMPY, Home, Viewed
from gausskit.device.selection import DeviceChoice
from gausskit.linalg.blas.batched import WARP, Job, Variant
from gausskit.linalg.blas.launching import groups_for, repeatable
from gausskit.linalg.blas.stacks import transposed
from gausskit.linalg.lu import layout
from gausskit.linalg.places import Place, place_of
from gausskit.linalg.report import EACH, SUMMARY
from gausskit.linalg.shapes import Shape, real_type

KERNELS = Path(__file__).with_name("kernels")

# A row must fit a work-item's registers.
LARGEST_ORDER = 32
# Smaller solves wait on memory, so factoring again takes less time than keeping the factors.
SMALLEST_KEPT = 17
# With its factors given, a backward pass only waits on memory, which many light warps keep busiest.
_WARP_FOR_EACH = {"rows_per_lane": 1, "group": 256, "steps": 8}


def gpu_for(choice: DeviceChoice, home: Home = NUMPY) -> Device | None:
    """Where the kernels would run, if anywhere."""
    wanted = home.choose(choice)
    return None if isinstance(wanted, str) or wanted.limits.cpu_kernels else wanted


class KeptSolves:
    """Both passes through packed solves of one column each, the first of which keeps its factors.

    Each is a launch that is made ready once. Every array must be packed.
    """

    def __init__(self, gpu: Device, shape: Shape, dtype: np.dtype[Any], *, masks: bool) -> None:
        """With ``masks`` there is a verdict for each matrix, and otherwise only a summary."""
        stack, columns = (prod(shape[:-2]), *shape[-2:]), (*shape[:-1], 1)
        a = Array(None, dtype, stack, packed_strides(stack))
        self._prepared = partial(_prepared, gpu, a, (shape[-1], 1, 1))
        self._masks = masks
        # The shapes and types of x, the factors and their order.
        self.outputs = (columns, dtype), (shape, dtype), (columns, np.dtype(np.int32))

    def solve(self, a: Array, b: Array, x: Array, lu: Array, order: Array, *report: Array) -> None:
        self._solve(lu, a, b, x, order, *report)

    def pull(self, lu: Array, order: Array, x: Array, g: Array, of_a: Array, of_b: Array) -> None:
        self._pull(x, of_b, lu, g, of_a, order, lu, lu, lu)

    @cached_property
    def _solve(self) -> Callable[..., None]:
        return self._prepared(None, 0, EACH if self._masks else SUMMARY, KEEPS=1)

    @cached_property
    def _pull(self) -> Callable[..., None]:
        return self._prepared("solve.cl", int(self._masks), KEPT=1)


def _kept_solves(gpu: Device, a: Viewed) -> KeptSolves:
    key = a.operand.shape, a.operand.dtype
    return gpu.cached((KeptSolves, key), lambda: KeptSolves(gpu, *key, masks=True))


def solve_and_keep(a: Viewed, b: Viewed, *, device: DeviceChoice) -> list[Any]:
    """A solve's three outputs, its factors and their order. The operands are packed."""
    home, gpu, batch = a.home, gpu_for(device, a.home), a.operand.shape[:-2]
    assert gpu
    solves, real = _kept_solves(gpu, a), real_type(a.operand.dtype)
    with gpu.session(home.queue):
        x, *kept = (home.empty(gpu, *output) for output in solves.outputs)
        status, rcond = home.empty(gpu, batch, np.dtype(np.int8)), home.empty(gpu, batch, real)
        solves.solve(*_on(gpu, a, b), x, *kept, status, rcond, status)
        return [home.give(gpu, output) for output in (x, status, rcond, *kept)]


def of_solve(
    a: Viewed, given: Viewed, x: Viewed, *kept: Viewed, device: DeviceChoice, masks: bool
) -> list[Any]:
    """The gradients of one column b and of the matrix, from that of x. Only for a GPU.

    With ``masks`` an unstable matrix gives NaN. With what ``solve_and_keep`` has ``kept``, all but
    ``a`` are packed and of one batch.
    """
    home, dtype, gpu = a.home, a.operand.dtype, gpu_for(device, a.home)
    assert gpu
    place, batch, n = place_of(gpu), _batch_of(a, given, x), a.operand.shape[-1]
    with gpu.session(home.queue):
        of_b, of_a = home.empty(gpu, (*batch, n, 1), dtype), home.empty(gpu, (*batch, n, n), dtype)
        if kept and of_a.size:
            arrays = *_on(gpu, *kept, x, given), of_a, of_b
            _kept_solves(gpu, kept[0]).pull(*arrays)
        elif of_a.size:
            matrices, sides, answers = _stacks(place, batch, a, given, x)
            arrays = packed(gpu, answers), of_b
            _launch(gpu, "solve.cl", arrays, matrices, sides, of_a, int(masks), KEPT=0)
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


def _on(gpu: Device, *operands: Viewed) -> list[Array]:
    return [x if isinstance(x, Array) else gpu.to_device(x) for _, x in operands]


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
    key = name, a.dtype, a.shape, a.strides, b.strides, options
    launch = device.cached(key, lambda: _prepared(device, a, b.strides, name, options, **defines))
    # It has no order and makes no report.
    launch(*own, a, b, out, a, a, a, a)


def _prepared(
    device: Device,
    a: Array,
    b_strides: Shape,
    name: str | None,
    options: int,
    wants: int = 0,
    **defines: int,
) -> Callable[..., None]:
    """The launch of a backward pass, or with no ``name`` of the solve that keeps its factors."""
    (count, n, _), sizes = a.shape, device.tuning("batched", a.dtype)
    # Whatever the tuning, a warp takes the largest.
    sizes = {**sizes, "warp_registers": WARP * a.dtype.itemsize // 4}
    if defines.get("KEPT") and device.limits.shuffles:
        sizes |= _WARP_FOR_EACH
    variant = Variant(Job.GRADIENT if name else Job.SOLVE, a.is_packed)
    mapped = layout.by_rows(device.limits, sizes, a.dtype, n, variant)
    assert mapped
    source, entry = (KERNELS / name, "pull_back") if name else (mapped.source, mapped.entry)
    defines = {**mapped.defines, "COLUMNS": 1, **defines}
    kernel = device.kernel(source, entry, dtype=a.dtype, group=mapped.group, **defines)
    numbers = 0, wants, *a.strides, *b_strides, count, 1, 1, options
    return repeatable(kernel, (groups_for(count, mapped.problems),), *numbers)
