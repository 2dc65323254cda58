"""The backward passes through small solves and Cholesky factors, each in one launch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.device.interop import NUMPY, Home, Viewed
from gausskit.device.selection import DeviceChoice
from gausskit.linalg.blas.batched import WARP, Job, Mapped, Variant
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
SMALLEST_KEPT = 12
_GROUP = 128


def gpu_for(choice: DeviceChoice, home: Home = NUMPY) -> Device | None:
    """Where the kernels would run, if anywhere."""
    wanted = home.choose(choice)
    return None if isinstance(wanted, str) or wanted.limits.cpu_kernels else wanted


class KeptSolves:
    """Both passes through packed solves of one column each, the first of which keeps its factors.

    Each is a launch that is made ready once. Every array must be packed.
    """

    def __init__(
        self, gpu: Device, shape: Shape, dtype: np.dtype[Any], *, masks: bool, bare: bool = False
    ) -> None:
        """With ``masks`` each matrix has a verdict, and NaN if it is unstable; without, there is
        only a summary. With ``bare`` the launches take CUDA's addresses in place of arrays.
        """
        stack, columns = (prod(shape[:-2]), *shape[-2:]), (*shape[:-1], 1)
        self._a = Array(None, dtype, stack, packed_strides(stack))
        self._gpu, self._masks, self._is_bare = gpu, masks, bare
        # The shapes and types of x, the factors and their order.
        self.outputs = (columns, dtype), (shape, dtype), (columns, np.dtype(np.int32))

    @cached_property
    def solve(self) -> Callable[..., None]:
        """Takes the factors, a, b, x, the order and a report's three arrays."""
        a, sizes, masks = self._a, _sizes(self._gpu, self._a), self._masks
        mapped = layout.by_rows(self._gpu.limits, sizes, a.dtype, a.shape[1], Variant(Job.SOLVE))
        assert mapped
        mapped = replace(mapped, defines={**mapped.defines, "KEEPS": 1, "MASKS": masks})
        numbers = _numbers(a, (a.shape[1], 1, 1), EACH if masks else SUMMARY, 0)
        return _prepared(self._gpu, mapped, a, numbers, 8 * self._is_bare)

    @cached_property
    def pull(self) -> Callable[..., None]:
        """Takes g, x, the factors, their order, and the gradients of b and a."""
        count, n, _ = self._a.shape
        team, shuffles = WARP if n > WARP // 2 else WARP // 2, self._gpu.limits.shuffles
        defines = {"N": n, "TEAM": team, "SHUFFLES": shuffles, "MASKS": self._masks}
        mapped = Mapped(KERNELS / "kept.cl", "pull_back", _GROUP, _GROUP // team, defines)
        return _prepared(self._gpu, mapped, self._a, (count,), 6 * self._is_bare)


def at_addresses(step: str, shape: Shape, dtype: np.dtype[Any], gpu: Device) -> Callable[..., None]:
    """``solve_and_keep`` or its pull, on the addresses of all its operands and then its outputs."""
    solves = KeptSolves(gpu, shape, dtype, masks=True, bare=True)
    if step == "pull":
        return lambda _, *others: solves.pull(*others)
    return lambda a, b, x, status, rcond, lu, order: solves.solve(
        lu, a, b, x, order, status, rcond, status
    )


def _kept_solves(gpu: Device, a: Viewed) -> KeptSolves:
    key = a.operand.shape, a.operand.dtype
    return gpu.cached((KeptSolves, key), lambda: KeptSolves(gpu, *key, masks=True))


def solve_and_keep(a: Viewed, b: Viewed, *, device: DeviceChoice) -> list[Any]:
    """A solve's three outputs, its factors and their order. The operands are packed."""
    home, gpu, batch = a.home, gpu_for(device, a.home), a.operand.shape[:-2]
    assert gpu
    solves, real = _kept_solves(gpu, a), real_type(a.operand.dtype)
    with gpu.session(home.queue):
        x, lu, order = (home.empty(gpu, *output) for output in solves.outputs)
        status, rcond = home.empty(gpu, batch, np.dtype(np.int8)), home.empty(gpu, batch, real)
        solves.solve(lu, *_on(gpu, a, b), x, order, status, rcond, status)
        return [home.give(gpu, output) for output in (x, status, rcond, lu, order)]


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
            _kept_solves(gpu, kept[0]).pull(*_on(gpu, given, x, *kept), of_b, of_a)
        elif of_a.size:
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

    def prepare() -> Callable[..., None]:
        variant = Variant(Job.GRADIENT, a.is_packed)
        rows = layout.by_rows(device.limits, _sizes(device, a), a.dtype, a.shape[1], variant)
        assert rows
        merged = {**rows.defines, "COLUMNS": 1, **defines}
        mapped = replace(rows, source=KERNELS / name, entry="pull_back", defines=merged)
        return _prepared(device, mapped, a, _numbers(a, b.strides, 0, options))

    launch = device.cached((name, a.dtype, a.shape, a.strides, b.strides, options), prepare)
    # It has no order and makes no report.
    launch(*own, a, b, out, a, a, a, a)


def _sizes(device: Device, a: Array) -> dict[str, int]:
    """Whatever the tuning, a warp takes the largest."""
    return {**device.tuning("batched", a.dtype), "warp_registers": WARP * a.dtype.itemsize // 4}


def _numbers(a: Array, b_strides: Shape, wants: int, options: int) -> tuple[int, ...]:
    """What follows the arrays among job.cl's arguments."""
    return 0, wants, *a.strides, *b_strides, a.shape[0], 1, 1, options


def _prepared(
    device: Device, mapped: Mapped, a: Array, numbers: tuple[int, ...], addresses: int = 0
) -> Callable[..., None]:
    """A launch for the matrices of ``a``, which takes arrays or else so many ``addresses``."""
    source, groups = mapped.source, (groups_for(a.shape[0], mapped.problems),)
    kernel = device.kernel(
        source, mapped.entry, dtype=a.dtype, group=mapped.group, **mapped.defines
    )
    if addresses:
        return kernel.prepare_bare(groups, addresses, *numbers)
    return repeatable(kernel, groups, *numbers)
