"""The numbers of one explicit step, scaled so that the usual cases take the fewest operations.

Every stepper computes, in this order and in the field's type,

    flow  = g_high * (u_high - u) - g_low * (u - u_low)       along axis 0
    flow += source
    flow += g_high * (u_high - u);  flow -= g_low * (u - u_low)    along each further axis
    u    += gain * flow

Conductances and sources are those of `problem`, divided by one reference conductance. In a uniform
material that is the conductance along axis 0, so ``g`` is 1 there and needs no multiplication.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from gausskit.heat.problem.conditions import Condition, Convective, Flux
from gausskit.heat.problem.statement import Problem

# Far under any material's 1/k, yet the conductance between two ghosts does not overflow.
_LEAST_CONTACT = 1e-20


@dataclass(frozen=True)
class Face:
    """One face, as a layer of ghost cells that never change."""

    fixed: bool
    ambient: float
    """The ghost cells' temperature."""
    contact: float
    """In a uniform material the conductance to the ghost cells; otherwise their 1/k."""
    inflow: float
    """Added to the source of the outermost layer."""


@dataclass(frozen=True)
class Axis:
    """The links between the cells along one axis."""

    weight: float
    """In a uniform material the conductance; otherwise that is ``weight / (1/k[i] + 1/k[j])``."""
    periodic: bool
    low: Face
    high: Face

    def uniform_totals(self, cells: int) -> list[float]:
        """In a uniform material, the sum of its two conductances for each kind of free cell."""
        if self.periodic:
            return [2 * self.weight]
        if cells == 1:
            is_fixed = self.low.fixed or self.high.fixed
            return [] if is_fixed else [self.low.contact + self.high.contact]
        ends = [self.weight + face.contact for face in (self.low, self.high) if not face.fixed]
        return [*ends, 2 * self.weight] if cells > 2 else ends


@dataclass(frozen=True)
class Scheme:
    """A problem's scaled constants."""

    axes: tuple[Axis, ...]
    rate: float
    """The gain per unit of dt; still to be divided by the capacity if that is given per cell."""
    source: float
    """The scaled source, or the factor that scales a source given per cell."""

    def limit(self, fastest: float) -> float:
        """The longest stable step, given the largest ``Σ g * gain / (dt * rate)`` of any cell."""
        rate = fastest * self.rate
        return 1 / rate if rate else math.inf

    def uniform_limit(self, shape: tuple[int, ...]) -> float:
        """That step where conductivity and capacity are the same in all cells."""
        totals = list(map(Axis.uniform_totals, self.axes, shape))
        return self.limit(sum(map(max, totals)) if all(totals) else 0.0)


def make_scheme(problem: Problem) -> Scheme:
    """Scale `problem`. The result depends on no array's values, so it is alike for all slabs."""
    k = problem.conductivity if isinstance(problem.conductivity, float) else None
    first_dx = problem.spacing[0]
    reference = (k or 1.0) / first_dx / first_dx
    if not (0 < reference < math.inf and max(problem.spacing) < 1e15 * min(problem.spacing)):
        raise ValueError(
            f"conductivity / dx² is out of range with dx = {problem.spacing}; change units"
        )

    def face(condition: Condition, dx: float, weight: float) -> Face:
        convective = condition if isinstance(condition, Convective) else None
        film = convective.h * dx if convective else 0.0
        if k is None:
            contact = max(2 / film, _LEAST_CONTACT) if film else math.inf
        else:
            contact = 2 * weight * film / (film + 2 * k) if film else 0.0
        return Face(
            fixed=condition == "fixed",
            ambient=convective.ambient if convective else 0.0,
            contact=contact,
            inflow=condition.inflow / dx / reference if isinstance(condition, Flux) else 0.0,
        )

    axes = []
    for dx, (low, high) in zip(problem.spacing, problem.faces, strict=True):
        weight = (2 if k is None else k > 0) * (first_dx / dx) * (first_dx / dx)
        axes.append(Axis(weight, low == "periodic", face(low, dx, weight), face(high, dx, weight)))
    return Scheme(
        axes=tuple(axes),
        rate=reference / (problem.capacity if isinstance(problem.capacity, float) else 1.0),
        source=(problem.source if isinstance(problem.source, float) else 1.0) / reference,
    )
