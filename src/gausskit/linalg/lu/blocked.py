"""LU of large matrices, with its condition estimate and its growth."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies, stacks
from gausskit.linalg.blas.blocked import Blocked, PaddedFactors
from gausskit.linalg.blas.blocks import scratch_rows
from gausskit.linalg.blas.launching import fills, groups_for, stack
from gausskit.linalg.blas.substitution import Substitution
from gausskit.linalg.blas.trsm import MOST_SWEPT_SIDES, UNIT_LOWER, UPPER
from gausskit.linalg.blas.workspace import Extent, Workspace
from gausskit.linalg.determinants import Pivots, Swaps
from gausskit.linalg.factorisation import Goal, Launch
from gausskit.linalg.lu import crout
from gausskit.linalg.lu.batched import BatchedLU
from gausskit.linalg.lu.elimination import Elimination
from gausskit.linalg.lu.layout import fits_on_chip
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Report
from gausskit.linalg.shapes import real_type

_KERNELS = Path(__file__).with_name("kernels")


class LUWorkspace(Workspace):
    probes = 4  # as in condition.cl
    flops = 2 / 3
    _condition_source = _KERNELS / "condition.cl"
    _blocks: Elimination
    swaps: Array

    def __init__(self, device: Device, extent: Extent, stored: Array | None = None) -> None:
        super().__init__(device, extent, stored)
        self.swaps = device.empty((extent.count, extent.size), np.int32)
        self._position = device.empty((extent.count, extent.size), np.int32)
        self._bound = device.empty((extent.count,), real_type(extent.dtype))
        self._peaks, self.verdicts = self._findings[1], self._own
        diagonals = stacks.diagonals(self._square[:, : extent.n, : extent.n])
        self.pivots = Pivots(diagonals, (Swaps.SEQUENCE, self.swaps))
        invert, tensor = extent.goal == "invert", extent.tensor
        self._blocks = Elimination(
            device, self._work, self.swaps, self._flags, invert=invert, tensor=tensor
        )

    @staticmethod
    def spare_rows(extent: Extent) -> int:
        return scratch_rows(extent.size) * (extent.goal == "invert")

    def _loader(self, a: Array) -> Callable[[Array], None]:
        return copies.matrix_loader(self._device, self._square, a, self._sums, self._flags)

    def _launch(self) -> None:
        device, extent, square, probes = self._device, self._extent, self._square, self._probes
        triangles = self._blocks.triangles
        if extent.probed and not extent.sides:
            copies.load_sides(device, probes, probes[:, :0, :0])
        if extent.probed:
            self._per_matrix("plant_probes", *stack(probes), extent.size, extent.n)
        self._blocks.forward()
        # A batch has groups enough without short shares.
        shares = groups_for(extent.size, 64) if fills(device, extent.count) else None
        measure, groups = copies.walker(
            device, _KERNELS / "growth.cl", "measure_growth", square, shares
        )
        measure(groups, *stack(square), extent.n, self._peaks)
        if extent.goal == "invert":
            self._blocks.backward()
            copies.find_positions(device, self._position, self.swaps)
        if extent.probed:
            triangles.solve_sides(square, probes, self.probes + extent.sides, UPPER)
            self._per_matrix("turn_probes", *stack(probes), extent.n, self._bound)
            triangles.sweep(square, probes, self.probes, UPPER.adjoint())
            triangles.sweep(square, probes, self.probes, UNIT_LOWER.adjoint())

    def _store(self, out: Array) -> None:
        arrays = self._square, self._position, self._inverse_sums, self._flags
        copies.store_inverse(self._device, out, *arrays)

    def _conclude(self, report: Report) -> None:
        extent = self._extent
        self._per_matrix(
            "conclude",
            *(*report.arguments, self._flags, self._peaks, extent.n, self._sums.shape[1]),
            *(self._sums, extent.goal == "invert", self._inverse_sums),
            *(extent.probed, *stack(self._probes), self._bound),
        )


class _PaddedLU(PaddedFactors):
    def __init__(self, place: OnDevice, extent: Extent) -> None:
        super().__init__(place, extent)
        square = self.stored[:, :, : extent.size]
        self._substitution = Substitution(place.device, square, (UNIT_LOWER, UPPER), self.swaps)

    def solve(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        self._substitution(b, out, adjoint=adjoint)

    def pivots(self) -> Pivots:
        return Pivots(stacks.diagonals(self.lu), (Swaps.SEQUENCE, self.swaps))


class BlockedLU(Blocked):
    _workspace, _factors = LUWorkspace, _PaddedLU

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        if crout.suits(self.place.device, self.dtype, goal, count, self.n, sides):
            return crout.workspace_bytes(self.place.device, self.dtype, count, self.n)
        return super().workspace_bytes(goal, count, sides)

    def solve(
        self, goal: Goal, operands: Sequence[Array], out: Array, report: Report
    ) -> Launch | None:
        place, (count, n, sides) = self.place, operands[-1].shape
        if crout.suits(place.device, self.dtype, goal, count, n, sides):
            return crout.solve(place.device, operands, out, report)
        # A kernel sweeps a few sides at a time, which for many is slower than products.
        suits = goal == "invert" or sides <= MOST_SWEPT_SIDES
        if suits and fits_on_chip(place.device, self.dtype, n, count):
            on_chip = BatchedLU(place, self.dtype, n, self.operation)
            return on_chip.solve(goal, operands, out, report)
        return super().solve(goal, operands, out, report)

    def determinants(self, a: Array, values: Sequence[Array], report: Report) -> Launch | None:
        """The pivots are read where a kept workspace leaves them."""
        place, count = self.place, a.shape[0]
        if fits_on_chip(place.device, self.dtype, self.n, count):
            on_chip = BatchedLU(place, self.dtype, self.n, self.operation)
            return on_chip.determinants(a, values, report)
        whole = self._whole("factor", count, 0, estimate=False)
        if self._is_in_place(whole):
            return super().determinants(a, values, report)
        for part, extent, own in self._parts(whole, report):
            workspace = self._kept(extent)
            assert isinstance(workspace, LUWorkspace)
            workspace.run(a[part], None, None, workspace.verdicts._replace(progress=own.progress))
            out = [value.reshape(count)[part] for value in values]
            place.determinants(workspace.pivots, workspace.verdicts.status, out, own)
        return None
