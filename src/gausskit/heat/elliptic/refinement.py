"""The rounds of a steady solve.

Each round computes the cells' imbalance from the field itself, solves for the correction by
`multigrid`, and adds it. So the solver's rounding never stays in the answer, and the last
correction, which is not added, says how far off the field is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from numpy.linalg import LinAlgError

from gausskit.heat.elliptic import algebraic
from gausskit.heat.elliptic.conjugate import ConjugateGradients, largest
from gausskit.heat.elliptic.islands import Islands, cluster_errors, cluster_thresholds
from gausskit.heat.elliptic.multigrid import Multigrid, Network, V
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import HostArray, extremes, on_host
from gausskit.heat.problem.grid import volumes
from gausskit.host_memory import available_memory

# The default tolerance as a share of the range of temperatures, by the type's size.
_RELATIVE_TOLERANCE = {4: 1e-5, 8: 1e-9}
# At a contrast of c a multigrid cycle may see as little as 1/c of an error, and the iteration
# cannot know that until it has met the error. So it goes that much further, down to this share.
# Beyond that, clusters are balanced apart.
_LEAST_EXPECTED_COVERAGE = 1e-6
_MOST_CLUSTER_ROUNDS = 8
# In epsilons: how far one round can reduce its residual before rounding takes over.
_DEEPEST_REDUCTION = 30
# The iterations after which `algebraic` takes over, if as many lie ahead: about what it costs.
# A GPU's own iterations are the cheaper beside it the larger the grid is.
_PATIENCE = 60
_GPU_CELLS_PER_PATIENCE = 50_000


@dataclass(frozen=True)
class Goal:
    dtype: np.dtype[Any]
    """The type of the result, which may be narrower than the problem's."""
    tol: float | None
    max_iterations: int
    progress: Callable[[float], None] | None
    on_gpu: bool
    strict: bool


class Refinement(Generic[V]):
    """`run` takes `u` to the steady field."""

    def __init__(
        self, discretisation: Discretisation, network: Network[V], source: V, u: V, goal: Goal
    ) -> None:
        problem = self._problem = discretisation.problem
        self._network, self._source, self.u, self._goal = network, source, u, goal
        self._eps = float(np.finfo(problem.dtype).eps)
        self._negligible = self._eps**2 * largest(network, u)
        widths = [axis.typical_width / discretisation.length for axis in problem.axes]
        self._source_unit = 1 / (discretisation.per_volume * math.prod(widths))
        self._ambients = problem.ambients()
        weakest, strongest = problem.conductivity_range
        grading = min(float(np.min(axis.spacing) / np.max(axis.spacing)) for axis in problem.axes)
        self._expected_coverage = max(
            weakest / (strongest or 1.0) * grading, _LEAST_EXPECTED_COVERAGE
        )
        self._islands: Islands | None = None
        self._known: HostArray | None = None
        self._weak_links: list[float] = []
        grounded = not problem.regions and discretisation.is_grounded
        if not grounded or self._expected_coverage == _LEAST_EXPECTED_COVERAGE:
            self._pin_islands(discretisation)
        spacing = [axis.widths(slice(None)) for axis in problem.axes]
        # Along an axis that conducts better, cells are in effect closer together.
        for axis, k in enumerate(problem.conductivity if len(problem.conductivity) > 1 else ()):
            best = k if isinstance(k, float) else extremes(k)[1]
            spacing[axis] = spacing[axis] / (math.sqrt(best) or 1e-150)
        self._solver = ConjugateGradients(network, Multigrid(network, spacing).cycle)
        self._patience = _PATIENCE
        if goal.on_gpu:
            self._patience *= math.ceil(math.prod(network.shape) / _GPU_CELLS_PER_PATIENCE)
        self._iterations, self._first_error, self._done = 0, 0.0, 0.0

    def run(self) -> dict[str, Any]:
        """Returns the figures of a `SteadyState`."""
        for attempt in range(1, _MOST_CLUSTER_ROUNDS + 1):
            distance, residual = self._refine()
            if not self._weak_links:
                break
            u, hidden = self._balance_clusters()
            distance = max(distance, hidden)
            exhausted = self._iterations >= self._goal.max_iterations
            if hidden <= self.tolerance() or exhausted or attempt == _MOST_CLUSTER_ROUNDS:
                break
            self.u = self._network.from_host(u)
        converged = distance <= self.tolerance()
        if self._islands:
            u, given = self._network.to_host(self.u), self._problem.capacity
            capacity = volumes(self._problem.axes, list(map(range, u.shape)))
            capacity = capacity * (given if isinstance(given, float) else on_host(given))
            gained = self._islands.mean((u - self._start.astype(np.float64)) * capacity, capacity)
            self.u = self._network.from_host(u - gained)
        if self._known is not None:
            u = self._network.to_host(self.u)
            self.u = self._network.from_host(np.where(np.isnan(self._known), u, self._known))
        figures = {"distance": distance, "residual": residual, "iterations": self._iterations}
        return {"converged": converged, **figures}

    def _refine(self) -> tuple[float, float]:
        """Correct the field while that helps. Returns its distance and its residual."""
        network, previous = self._network, math.inf
        while True:
            r = network.residual(self._source, self.u)
            scale, tolerance = self._finite(largest(network, r)), self.tolerance()
            if scale < float(np.finfo(self._problem.dtype).tiny):
                return 0.0, scale * self._source_unit
            # Scaled so that neither the flows nor the temperatures overflow when multiplied.
            r = network.combine(1 / scale, r, 0, r)
            x, left = self._solve(r, scale, tolerance)
            del r
            distance = self._finite(scale * largest(network, x)) + left
            if self._goal.dtype != self._problem.dtype:
                distance += largest(network, self.u) * float(np.finfo(self._goal.dtype).eps) / 2
            if distance <= tolerance or not distance < previous / 2:
                return distance, scale * self._source_unit
            self.u, previous = network.combine(1, self.u, scale, x), distance

    def _solve(self, r: V, scale: float, tolerance: float) -> tuple[V, float]:
        """The correction in units of `scale`, and an estimate of the error that it leaves."""
        solver, first = self._solver, 0.0
        for count, (x, correction) in enumerate(solver.iterates(r)):
            self._iterations += count > 0
            correction = self._finite(scale * correction)
            first = first or correction
            floor = _DEEPEST_REDUCTION * self._eps * first
            if count == 1:
                # The first guess may know nothing of the range of temperatures.
                tolerance = max(tolerance, self.tolerance(scale * largest(self._network, x)) / 4)
            cautious = min(solver.coverage, self._expected_coverage)
            enough = tolerance / 4 * cautious
            self._report(correction, enough)
            if correction <= max(enough, floor):
                break
            if self._iterations >= self._goal.max_iterations:
                return x, correction / cautious
            # At the pace so far, the share `done` of the way has taken `count` iterations.
            done = math.log(first / correction) / math.log(max(first / max(enough, floor), 2))
            if (
                count
                and self._iterations >= self._patience
                and count * (1 - done) > self._patience * done
            ):
                self._patience = self._goal.max_iterations
                if math.prod(self._network.shape) * algebraic.BYTES_PER_CELL < available_memory():
                    cycle = algebraic.algebraic_cycle(self._network)
                    self._solver = ConjugateGradients(self._network, cycle)
                    return self._solve(r, scale, tolerance)
        return x, correction / solver.coverage

    def tolerance(self, change: float = 0.0) -> float:
        if self._goal.tol is not None:
            return self._goal.tol
        lowest, highest = self._network.extremes(self.u)
        rounding = 4 * float(np.finfo(self._goal.dtype).eps) * max(-lowest, highest)
        present = [lowest, highest, *self._ambients]
        span = max(present) - min(present)
        share = _RELATIVE_TOLERANCE[self._goal.dtype.itemsize]
        return max(share * max(span, change), rounding, self._negligible)

    def _report(self, error: float, enough: float) -> None:
        self._first_error = self._first_error or error
        if self._goal.progress and 0 < enough < error <= self._first_error:
            fallen = math.log(self._first_error / error) / math.log(self._first_error / enough)
            self._done = max(self._done, fallen)
            self._goal.progress(self._done)

    def _finite(self, value: float) -> float:
        if not value <= float(np.finfo(self._goal.dtype).max):
            raise ValueError(
                f"the steady state overflows {self._goal.dtype}; check the units of the source, "
                "the fluxes and the conductivity"
            )
        return value

    def _pin_islands(self, discretisation: Discretisation) -> None:
        network, source = self._network, self._network.to_host(self._source)
        host = self._host = network.on_host()
        islands, gross = Islands(host), np.abs(source)
        rounding = max(16 * float(np.finfo(self._goal.dtype).eps), 1e-12)
        net = islands.net_source(source, gross, rounding) * discretisation.conductance_unit
        if net and self._goal.strict:
            raise LinAlgError(
                f"no steady state exists: a region {'gains' if net > 0 else 'loses'} heat at a net "
                f"rate of {abs(net):.6g}, with no path to any surroundings. Give it "
                "one, or make its sources and fluxes cancel"
            )
        if isinstance(self._problem.source, float) and not self._problem.source:
            # These need no solving, and no flow through a blocked sample is left by rounding.
            known = islands.isothermal(discretisation.surfaces)
            if np.isfinite(known).any():
                self._known = known
                self.u = network.from_host(
                    np.where(np.isnan(known), network.to_host(self.u), known)
                )
        if islands.pins.any():
            self._islands, self._start = islands, network.to_host(self.u)
            source = source - islands.mean(source, gross) * gross + islands.pins * self._start
            self._source, host.ground = network.from_host(source), host.ground + islands.pins
            network.set_ground(host.ground)
        self._weak_links = list(cluster_thresholds(host))

    def _balance_clusters(self) -> tuple[HostArray, float]:
        """The field with its clusters in balance, and the most that this moves any cell."""
        source, before = map(self._network.to_host, (self._source, self.u))
        u = before.astype(np.float64)
        for weak in self._weak_links:
            u += cluster_errors(self._host, source, u, weak)
        return u, self._finite(float(np.abs(u - before).max()))
