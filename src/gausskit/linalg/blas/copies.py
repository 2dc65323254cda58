"""Copies into, within and out of padded working matrices."""

from collections.abc import Callable
from pathlib import Path

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device, Kernel
from gausskit.linalg.blas.launching import KERNELS, groups_for, stack

_SOURCE = KERNELS / "copies.cl"
_WIDE_ROWS_SOURCE = KERNELS / "wide_rows.cl"
_POSITIONS_SOURCE = KERNELS / "positions.cl"

Arguments = tuple[Argument, ...]
Loader = Callable[[Array], None]

_CPU_RUN = 512
_MOST_SHARES = 32


def shares_of(size: int) -> int:
    """Into how many shares the rows are cut when their column sums are kept."""
    # A small matrix is loaded sooner in short shares, but a large one's would take up memory.
    return min(groups_for(size, 16), _MOST_SHARES // (2 if size <= 1024 else 1))


def matrix_loader(device: Device, work: Array, a: Array, sums: Array, flags: Array) -> Loader:
    """Loads any array of the shape and strides of ``a``."""
    kernel, groups = walker(device, _SOURCE, "load", work, sums.shape[1])
    given: Arguments = (*a.strides, *a.shape[1:], 1, flags, False, sums, flags)
    return kernel.prepare(groups, *stack(work), *work.shape[1:], None, *given)


def sides_loader(device: Device, work: Array, b: Array) -> Loader:
    """Loads any array of the shape and strides of ``b``."""
    kernel, groups = walker(device, _SOURCE, "load", work)
    return kernel.prepare(groups, *stack(work), *work.shape[1:], None, *_given_sides(work, b, None))


def load_sides(device: Device, work: Array, b: Array, position: Array | None = None) -> None:
    kernel, groups = walker(device, _SOURCE, "load", work)
    kernel(groups, *stack(work), *work.shape[1:], b, *_given_sides(work, b, position))


def store_sides(device: Device, out: Array, work: Array, position: Array) -> None:
    kernel, groups = walker(device, _SOURCE, "store_sides", out)
    kernel(groups, out, *out.shape[1:], *stack(work), work.shape[1], position)


def store_inverse(
    device: Device, out: Array, work: Array, position: Array, sums: Array, flags: Array
) -> None:
    kernel, groups = walker(device, _SOURCE, "store_inverse", out, sums.shape[1])
    count, n, _ = out.shape
    arguments = out, n, *stack(work), work.shape[1], position
    is_wide = 0 < device.tuning("blocked", out.dtype)["wide_inverse"] <= n
    kernel(groups, *arguments, sums, flags, is_wide)
    if is_wide:
        group = min(1024, device.limits.max_group)
        kernel = device.kernel(_WIDE_ROWS_SOURCE, "store_rows", dtype=out.dtype, group=group)
        kernel((n, 1, count), *arguments, flags)


def lift(
    device: Device, target: Array, origin: Array, *, upper_only: bool, reset: bool, corner: int = 0
) -> None:
    kernel, groups = walker(device, _SOURCE, "lift", origin)
    kernel(groups, *stack(target), *stack(origin), *origin.shape[1:], upper_only, reset, corner)


def find_positions(device: Device, position: Array, pivots: Array) -> None:
    count, size = position.shape
    group = min(64, device.limits.max_group)
    kernel = device.kernel(_POSITIONS_SOURCE, "find_positions", group=group)
    kernel((groups_for(size, group), 1, count), position, pivots, pivots.strides[0], size)


def _given_sides(work: Array, b: Array, position: Array | None) -> Arguments:
    """The arguments of the kernel ``load`` that come after ``b`` itself."""
    return *b.strides, *b.shape[1:], 0, position or work, position is not None, work, work


def walker(
    device: Device, source: Path, name: str, area: Array, shares: int | None = None
) -> tuple[Kernel, tuple[int, ...]]:
    """A kernel that walks a rectangle as those of copies.cl do, and its groups."""
    count, rows, columns = area.shape
    on_cpu = device.limits.cpu_kernels
    group, run = (1, _CPU_RUN) if on_cpu else (min(64, device.limits.max_group), 1)
    if shares is None:
        shares = min(groups_for(rows, 64 if on_cpu else 16), 4096)
    kernel = device.kernel(source, name, dtype=area.dtype, group=group, RUN=run)
    return kernel, (groups_for(columns, group * run), shares, count)
