"""The discretisation of a regular grid as the few constants that the fused kernels take.

Those kernels store no links: they work them out from these numbers and the cells' materials, and
treat each face as a layer of ghost cells. They all compute, in this order and in the field's type,

    flow  = g_high * (u_high - u) - g_low * (u - u_low)       along axis 0
    flow += source
    flow += g_high * (u_high - u);  flow -= g_low * (u - u_low)    along each further axis
    u    += gain * flow

Conductances and sources are per unit volume, and divided by one reference conductance. In a uniform
material that is the conductance along axis 0, so ``g`` is 1 there and needs no multiplication.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

import numpy as np

from gausskit.heat.problem.conditions import Condition, Convective, Flux
from gausskit.heat.problem.statement import Problem

# Which of the kernels' axes (Z, Y, X) each axis of the array is, by the number of dimensions.
_KERNEL_AXES = {1: (0,), 2: (0, 2), 3: (0, 1, 2)}
_HELD = ("fixed", "halo")
# Far under any material's 1/k, yet the conductance between two ghosts does not overflow.
_LEAST_CONTACT = 1e-20


class Scheme:
    """It depends on no array's values, so it is alike for all slabs. Lists run over Z, Y and X."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._axes = problem, _KERNEL_AXES[problem.ndim]
        k = problem.conductivity[0] if isinstance(problem.conductivity[0], float) else None
        spacing = [axis.typical_width for axis in problem.axes]
        first_dx = spacing[0]
        reference = (k or 1.0) / first_dx / first_dx
        self._rate = reference / (problem.capacity if isinstance(problem.capacity, float) else 1.0)
        self._source = (problem.source if isinstance(problem.source, float) else 1.0) / reference
        self.sizes = [1, 1, 1]
        # In a uniform material the conductance; otherwise that is weight / (1/k[i] + 1/k[j]).
        self._weight = [0.0] * 3
        # For each face. In a uniform material a contact is the link to a ghost, or else its 1/k.
        self._held, self._ambient, self._contact, self._inflow = ([0.0] * 6 for _ in range(4))
        for axis, size, dx, pair in zip(
            self._axes, problem.shape, spacing, problem.faces, strict=True
        ):
            weight = (2 if k is None else k > 0) * (first_dx / dx) * (first_dx / dx)
            self.sizes[axis], self._weight[axis] = size, weight
            for face, condition in enumerate(pair, 2 * axis):
                self._held[face], film = condition in _HELD, 0.0
                if isinstance(condition, Convective):
                    self._ambient[face], film = condition.ambient, condition.h * dx
                elif isinstance(condition, Flux):
                    self._inflow[face] = condition.inflow / dx / reference
                if k is None:
                    self._contact[face] = max(2 / film, _LEAST_CONTACT) if film else math.inf
                elif film:
                    self._contact[face] = 2 * weight * film / (film + 2 * k)

    def limit(self, fastest: float) -> float:
        """The longest stable step, given the largest ``Σ g`` of any cell, over its own capacity."""
        rate = fastest * self._rate
        return 1 / rate if rate else math.inf

    def uniform_limit(self) -> float:
        """That step where conductivity and capacity are the same in all cells."""
        fastest = 0.0
        for axis, periodic in zip(self._axes, self.problem.periodic, strict=True):
            size, weight, faces = self.sizes[axis], self._weight[axis], (2 * axis, 2 * axis + 1)
            totals = [weight + self._contact[face] for face in faces if not self._held[face]]
            if periodic or size > 2:
                totals.append(2 * weight)
            elif size == 1:
                totals = [sum(self._contact[face] for face in faces)] * (len(totals) == 2)
            if not totals:
                return math.inf
            fastest += max(totals)
        return self.limit(fastest)

    def defines(self) -> dict[str, int]:
        """What kernels are specialised by. No size or value is among it, so builds are reused."""

        def axes_with(test: Callable[[Condition], bool]) -> int:
            pairs = zip(self._axes, self.problem.faces, strict=True)
            return sum(1 << axis for axis, pair in pairs if any(map(test, pair)))

        per_cell = self.problem.per_cell()
        flux_axes = axes_with(lambda face: isinstance(face, Flux))
        return {
            "NDIM": self.problem.ndim,
            "PER_CELL_K": "conductivity" in per_cell,
            "PER_CELL_C": "capacity" in per_cell,
            "PER_CELL_S": "source" in per_cell,
            "HAS_SOURCE": bool(self._source or flux_axes),
            "UNIT_WEIGHT": self._weight[0] == 1,
            "WRAPPED_AXES": axes_with(lambda face: face == "periodic"),
            "OPEN_AXES": axes_with(lambda face: face not in (*_HELD, "periodic")),
            "FLUX_AXES": flux_axes,
            "COOLED_AXES": axes_with(lambda face: isinstance(face, Convective)),
        }

    def pack(self, pitch: int, dt: float = 0.0, threshold: float = 0.0) -> bytes:
        """The ``Grid`` struct of kernels/grid.cl, for lines of cells `pitch` apart."""
        ends = (size - high for size, high in zip(self.sizes, self._held[1::2], strict=True))
        integers = struct.pack("10q", *map(int, (*self.sizes, *self._held[::2], *ends, pitch)))
        reals = [*self._weight, *self._ambient, *self._contact, *self._inflow]
        reals += [dt * self._rate, self._source, threshold]
        # What overflows here overflows the field, which the run loop reports.
        with np.errstate(over="ignore"):
            return integers + np.array(reals).astype(self.problem.dtype).tobytes()
