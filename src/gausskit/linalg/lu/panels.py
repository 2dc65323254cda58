"""Factor the narrow panels at the bottom of the blocking: the critical path of a large LU."""

from math import prod
from pathlib import Path
from typing import NamedTuple

from gausskit.device.array import Array
from gausskit.device.contract import Device, Kernel
from gausskit.linalg.blas.launching import (
    UNIT,
    cpu_vector_reals,
    groups_for,
    power_of_two_within,
    stack,
)
from gausskit.linalg.blas.trsm import Triangles

KERNELS = Path(__file__).with_name("kernels")

_GPU_SOURCE = KERNELS / "panel.cl"
_CPU_SOURCE = KERNELS / "panel_cpu.cl"
_MULTIPLIERS_SOURCE = KERNELS / "multipliers.cl"


class _Shape(NamedTuple):
    group: int
    each: int  # rows to a work-item
    blocks: int = 1


class Panels:
    """Factors leaves of ``work``, noting swaps in ``pivots`` and zero pivots in ``flags``."""

    def __init__(
        self, device: Device, work: Array, pivots: Array, flags: Array, triangles: Triangles
    ) -> None:
        self._device = device
        self._work = work
        self._pivots = pivots
        self._flags = flags
        self._triangles = triangles
        self._sizes = device.tuning("blocked", work.dtype)
        self._group = min(self._sizes["panel_group"], power_of_two_within(device.limits.max_group))
        count, size, _ = work.shape
        self._leaf = UNIT if device.limits.cpu_kernels else self._sizes["leaf"]
        self._cluster = min(self._sizes["cluster"], device.largest_cluster)
        self._is_crowded = count * self._cluster > device.limits.compute_units
        nominees = groups_for(size, self._group) * self._leaf
        self._nominees = device.empty((2, count, nominees), pivots.dtype)
        self._head = device.empty((count, self._leaf, self._leaf), work.dtype)

    def factor(self, top: int, swapped: range, solved_to: int) -> int:
        """Factor the leaf at (top, top), swap rows across ``swapped``, and extend its rows of U.

        Returns where the leaf ends.
        """
        bottom = top + self._width_at(top, solved_to)
        panel = self._work[:, top:, top:bottom]
        pivots = self._pivots[:, top:bottom]
        own = range(top - swapped.start, bottom - swapped.start)
        whole = self._factor_whole(panel, pivots, top)
        if not whole:
            self._run_tournament(panel, pivots, top)
        self._triangles.swap_and_solve(
            self._work[:, top:, swapped.start : swapped.stop],
            panel if whole else self._head,
            pivots,
            top,
            unswapped=own if whole else range(0),
            solved=range(own.stop, solved_to - swapped.start),
        )
        if not whole:
            count, rows, _ = panel.shape
            group = min(self._group, 64)
            kernel = self._device.kernel(
                _MULTIPLIERS_SOURCE,
                "find_multipliers",
                dtype=panel.dtype,
                group=group,
                WIDTH=self._leaf,
            )
            kernel((groups_for(rows, group), 1, count), *stack(panel), rows, self._head)
        return bottom

    def _width_at(self, top: int, stop: int) -> int:
        """A short panel needs fewer rows to a work-item, whose registers then take two leaves."""
        rows, double = self._work.shape[1] - top, 2 * self._leaf
        is_allowed = rows <= self._sizes["doubled_rows"] and not self._is_crowded
        fits = top + double <= stop and double <= self._group and self._shape_for(rows, double)
        return double if is_allowed and fits else self._leaf

    def _factor_whole(self, panel: Array, pivots: Array, top: int) -> bool:
        """Factor the panel in one launch, if one group or one cluster can hold it."""
        count, rows, width = panel.shape
        device = self._device
        if device.limits.cpu_kernels:
            reals = cpu_vector_reals(device, panel.dtype)
            kernel = device.kernel(
                _CPU_SOURCE, "factor_panel", dtype=panel.dtype, group=1, VECTOR_REALS=reals
            )
            kernel((1, 1, count), *stack(panel), top, rows, pivots, pivots.strides[0], self._flags)
            return True
        shape = self._shape_for(rows, width)
        if shape is None:
            return False
        kernel = self._kernel(width, *shape)
        self._launch(kernel, shape.blocks, panel, top, rows, None, pivots, panel)
        return True

    def _shape_for(self, rows: int, width: int) -> _Shape | None:
        """More and smaller blocks are quicker, until a batch fills the card."""
        sizes, full = self._sizes, self._group
        small, most_blocks = min(sizes["small_group"], full), self._cluster
        most_each = sizes["panel_rows"] * self._leaf // width
        solo = most_blocks == 1 or rows <= sizes["solo_rows"] or self._is_crowded
        shapes = []
        if solo:
            shapes += [_Shape(small, 1), *(_Shape(full, each) for each in (1, 2, 4))]
        if not self._is_crowded:
            shapes += [_Shape(small, 1, blocks) for blocks in (4, 8, 16)]
        shapes += [_Shape(full, each, blocks) for each in (1, 2, 4) for blocks in (4, 8, 16)]
        fitting = (
            shape
            for shape in shapes
            if shape.blocks <= most_blocks and shape.each <= most_each and prod(shape) >= rows
        )
        return next(fitting, None)

    def _run_tournament(self, panel: Array, pivots: Array, top: int) -> None:
        entrants, listed, round_number = panel.shape[1], None, 0
        most = self._sizes["panel_rows"]
        while entrants > most * self._group:
            # The least work per group that still gets to the final in this round, if any does.
            each = next(
                (
                    each
                    for each in (1, 2)
                    if each < most
                    and groups_for(entrants, each * self._group) * self._leaf <= each * self._group
                ),
                most,
            )
            groups = groups_for(entrants, each * self._group)
            winners = self._nominees[round_number % 2]
            kernel = self._kernel(self._leaf, self._group, each)
            self._launch(kernel, groups, panel, top, entrants, listed, winners, None)
            entrants, listed, round_number = groups * self._leaf, winners, round_number + 1
        each = next(each for each in (1, 2, 4) if each * self._group >= entrants)
        final = self._kernel(self._leaf, self._group, each)
        self._launch(final, 1, panel, top, entrants, listed, pivots, self._head)

    def _kernel(self, width: int, group: int, each: int, cluster: int = 1) -> Kernel:
        return self._device.kernel(
            _GPU_SOURCE,
            "factor_panel",
            dtype=self._work.dtype,
            group=group,
            WIDTH=width,
            CHUNK=self._sizes["chunk"],
            ROWS=each,
            CLUSTER=cluster,
        )

    def _launch(
        self,
        kernel: Kernel,
        groups: int,
        panel: Array,
        top: int,
        entrants: int,
        listed: Array | None,
        chosen: Array,
        out: Array | None,
    ) -> None:
        nominees = chosen if listed is None else listed
        kernel(
            (groups, 1, panel.shape[0]),
            *(*stack(panel), top, entrants),
            *(nominees, nominees.strides[0], listed is not None),
            *(chosen, chosen.strides[0]),
            *(*stack(panel if out is None else out), 0 if out is None else out.shape[1]),
            self._flags,
        )
