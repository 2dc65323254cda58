"""Cholesky of large matrices, with its condition estimate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import prod

from gausskit.device.array import Array
from gausskit.device.contract import URGENT_LANE, Device
from gausskit.linalg.blas import copies, forms, stacks
from gausskit.linalg.blas.blocked import Blocked, PaddedFactors
from gausskit.linalg.blas.launching import UNIT, groups_for, power_of_two_within, round_up, stack
from gausskit.linalg.blas.substitution import Substitution
from gausskit.linalg.blas.trsm import LOWER, MOST_SWEPT_SIDES, UPPER
from gausskit.linalg.blas.workspace import Extent, Workspace
from gausskit.linalg.cholesky.batched import BatchedCholesky
from gausskit.linalg.cholesky.elimination import COPIES, WIDEST_BAND, CholeskyBlocks, widest_block
from gausskit.linalg.cholesky.layout import KERNELS, fits_on_chip
from gausskit.linalg.determinants import Pivots
from gausskit.linalg.factorisation import Goal, Launch
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Report
from gausskit.linalg.shapes import real_type

_HERMITIAN = forms.MIRRORED | forms.HERMITIAN
# A factor that is made in its result's memory starts this share of it in, and moves up in as many
# launches.
_STRIDES_TO_THE_TOP = 32
_LOADING_GROUP = 128
_LONG_COPY_BYTES = 1 << 24


def _store_triangle(
    device: Device, out: Array, square: Array, verdicts: Array, *, lower: bool, step: int
) -> None:
    """``verdicts`` are the matrices' statuses, which are bytes, or their flags."""
    n, told = out.shape[1], (verdicts.dtype.itemsize == 1, verdicts, verdicts)
    for top in range(0, n, step):
        kernel, groups = copies.walker(device, COPIES, "store_triangle", out[:, top : top + step])
        kernel(groups, out, *stack(square), n, top, min(top + step, n), not lower, *told)


class CholeskyWorkspace(Workspace):
    probes = 2  # as in probes.cl
    flops = 1 / 3
    _condition_source = KERNELS / "condition.cl"
    _blocks: CholeskyBlocks

    def __init__(self, device: Device, extent: Extent, stored: Array | None = None) -> None:
        super().__init__(device, extent, stored)
        self._roots = device.empty((extent.count, extent.n), real_type(extent.dtype))
        # Of the shares in which the matrix is loaded.
        self._height = round_up(groups_for(extent.size, self._sums.shape[1]))
        self._shares = groups_for(extent.size, self._height)
        self._rows_at_once = extent.n if stored is None else _lead_rows(extent.n)
        # The probes' sweep leaves the device mostly idle, so a long copy can pass meanwhile.
        is_copied = extent.goal == "triangle" and stored is None
        looks_ahead = device.tuning("cholesky", extent.dtype)["look_ahead"]
        self._sweeps_aside = is_copied and looks_ahead and extent.nbytes > _LONG_COPY_BYTES
        invert, tensor = extent.goal == "invert", extent.tensor
        self._blocks = CholeskyBlocks(device, self._work, self._flags, invert=invert, tensor=tensor)

    @staticmethod
    def spare_rows(extent: Extent) -> int:
        return WIDEST_BAND + 2 * widest_block(extent.count, extent.size) * (extent.goal == "invert")

    def _loader(self, a: Array) -> Callable[[Array], None]:
        device, extent, limits = self._device, self._extent, self._device.limits
        most = power_of_two_within(min(_LOADING_GROUP, limits.max_group))
        group = 1 if limits.cpu_kernels else most
        kernel = device.kernel(KERNELS / "load.cl", "load", dtype=a.dtype, group=group)
        upper = stacks.transposed(a) if extent.lower else a
        probed = extent.probed * (self.probes if extent.sides else UNIT)
        counters = self._blocks.counters or self._findings[:, :0]
        return kernel.prepare(
            (self._shares, self._shares, extent.count),
            *(None, *stack(self._square), *upper.strides, extent.lower, extent.n, extent.size),
            *(self._height, probed, self._roots, self._sums, self._flags),
            *(counters, counters.shape[1]),
        )

    def _launch(self) -> None:
        self._blocks.forward()
        if self._extent.probed and not self._sweeps_aside:
            self._sweep()

    def _sweep(self) -> None:
        sides = self.probes + self._extent.sides
        # A GPU's sweep reads neighbouring rows of U sooner as columns of L.
        by_columns = sides <= MOST_SWEPT_SIDES and not self._device.limits.cpu_kernels
        which = LOWER.adjoint() if by_columns else UPPER
        self._blocks.triangles.solve_sides(self._square, self._probes, sides, which)

    @contextmanager
    def _beside_sweep(self) -> Iterator[None]:
        device = self._device
        factored = device.mark()
        with device.lane(URGENT_LANE):
            device.wait(factored)
            self._sweep()
            swept = device.mark()
        try:
            yield
        finally:
            device.wait(swept)

    def _store(self, out: Array) -> None:
        device, extent, square = self._device, self._extent, self._square
        if extent.goal == "triangle":
            lower, step = extent.lower, self._rows_at_once
            verdicts = self._own.status if self._is_judged else self._flags
            with self._beside_sweep() if self._sweeps_aside else nullcontext():
                _store_triangle(device, out, square, verdicts, lower=lower, step=step)
            return
        kernel, groups = copies.walker(device, COPIES, "store_inverse", out, self._sums.shape[1])
        given = forms.triangle(False, _HERMITIAN).arguments(square)
        kernel(groups, out, *given, extent.n, self._roots, self._inverse_sums, self._flags)

    def _conclude(self, report: Report) -> None:
        extent = self._extent
        self._per_matrix(
            "conclude",
            *(*report.arguments, self._flags, extent.n, self._shares, self._sums),
            *(self._sums.shape[1] * (extent.goal == "invert"), self._inverse_sums, extent.probed),
            *(*stack(self._square), extent.size, self._roots),
        )


def _lead_rows(n: int) -> int:
    return -(-n // _STRIDES_TO_THE_TOP)


class _PaddedCholesky(PaddedFactors):
    def __init__(self, place: OnDevice, extent: Extent) -> None:
        super().__init__(place, extent)
        self._lower, square = extent.lower, self.stored[:, :, : extent.size]
        self._substitution = Substitution(place.device, square, (LOWER, UPPER))

    def solve(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        self._substitution(b, out)

    def pivots(self) -> Pivots:
        return Pivots(stacks.diagonals(self.lu), power=2)

    def store_triangle(self, out: Array) -> None:
        lu, device = self.lu, self.place.device
        out, step = out.reshape(*lu.shape), stacks.at_once(device, 1)
        for part in (slice(start, start + step) for start in range(0, lu.shape[0], step)):
            _store_triangle(
                device, out[part], lu[part], self.status[part], lower=self._lower, step=lu.shape[1]
            )


class BlockedCholesky(Blocked):
    _workspace, _factors = CholeskyWorkspace, _PaddedCholesky

    def room(self, goal: Goal, count: int) -> int:
        whole = self._whole(goal, count, 0)
        if goal != "triangle" or count > 1 or not self._is_in_place(whole):
            return 0
        return round_up(_lead_rows(self.n) * self.n, 128) + prod(whole.stored_shape)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        result = self.n**2 * self.dtype.itemsize if self.room(goal, count) else 0
        return super().workspace_bytes(goal, count, sides) - result

    def solve(
        self, goal: Goal, operands: Sequence[Array], out: Array, report: Report
    ) -> Launch | None:
        place, a, (count, n, sides) = self.place, operands[0], operands[-1].shape
        suits = goal != "solve" or sides <= MOST_SWEPT_SIDES
        if suits and fits_on_chip(place.device, self.dtype, n, count):
            on_chip = BatchedCholesky(place, self.dtype, n, self.operation)
            return on_chip.solve(goal, operands, out, report)
        if out.size <= a.size or goal != "triangle":
            return super().solve(goal, operands, out, report)
        extent = self._whole(goal, 1, 0)
        stored = out[out.size - prod(extent.stored_shape) :].reshape(*extent.stored_shape)
        workspace = self._working_in(stored, extent)
        workspace.run(a, None, out[: a.size].reshape(*a.shape), report)
        return None

    def _is_in_place(self, extent: Extent) -> bool:
        most = self.place.device.tuning("cholesky", self.dtype)["kept_mib"] << 20
        return extent.nbytes > most * extent.count or super()._is_in_place(extent)
