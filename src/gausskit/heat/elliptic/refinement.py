"""The rounds of a steady solve.

Each round computes the cells' imbalance from the field itself, solves for the correction by
`multigrid`, and adds it. So the solver's rounding never stays in the answer, and the last
correction, which is not added, says how far off the field is. For the same reason a correction may
be found in float32, with half the traffic, unless the conductances are far apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from numpy.linalg import LinAlgError

from gausskit.errors import DeviceMemoryError
from gausskit.heat.elliptic import islands
from gausskit.heat.elliptic.conjugate import ConjugateGradients, largest
from gausskit.heat.elliptic.multigrid import (
    Level,
    Network,
    Transfer,
    V,
    aggregation_cycle,
    halving_cycle,
)
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import extremes

# The default tolerance as a share of the range of temperatures, by the type's size.
_RELATIVE_TOLERANCE = {4: 1e-5, 8: 1e-9}
# At a contrast of c a multigrid cycle may see as little as 1/c of an error, and the iteration
# cannot know that until it has met the error. So it goes that much further, down to this share.
_LEAST_EXPECTED_COVERAGE = 1e-6
# Beyond that, aggregation has the last word, since each cluster is a node on one of its levels.
_AGGREGATION_COVERAGE = 1e-4
# Beyond these contrasts, by the type's size, rounding may hide a cluster even from that. Clusters
# are then balanced apart, on the host.
_MOST_SEEN_CONTRAST = {4: 1e6, 8: 1e13}
_MOST_CLUSTER_ROUNDS = 8
# In epsilons: how far one round can reduce its residual before rounding takes over.
_DEEPEST_REDUCTION = 30
# Up to this contrast, an error that a cycle hardly sees still shows within that reach in float32.
_MOST_NARROW_CONTRAST = 1e5
_LONGEST_NARROW_AXIS = 1 << 13
# Aggregation takes over once a round has spent so many iterations, and so many for each digit.
_PATIENCE = 24
_SLOWEST_PACE = 12


@dataclass(frozen=True)
class Goal:
    dtype: np.dtype[Any]
    """The type of the result, which may be narrower than the problem's."""
    tol: float | None
    max_iterations: int
    progress: Callable[[float], None] | None
    strict: bool


@dataclass(frozen=True)
class System(Generic[V]):
    """A network with its sources, and the two things that the host and a device do differently."""

    network: Network[V]
    source: V
    pin_islands: Callable[[Any, V, V, float], islands.Pinned[V]]
    aggregates: Callable[[Any], Iterable[tuple[Level[V], Transfer[V]]]]


class Refinement(Generic[V]):
    """`run` takes `u` to the steady field. It may write over the array that it was given."""

    def __init__(self, discretisation: Discretisation, system: System[V], u: V, goal: Goal) -> None:
        problem = self._problem = discretisation.problem
        self._system, self._network, self._goal = system, system.network, goal
        self._move_to(u)
        self._negligible = float(np.finfo(problem.dtype).eps) ** 2 * max(map(abs, self._extremes))
        widths = [axis.typical_width / discretisation.length for axis in problem.axes]
        self._source_unit = 1 / (discretisation.per_volume * math.prod(widths))
        self._ambients = problem.ambients()
        weakest, strongest = problem.conductivity_range
        grading = min(float(np.min(axis.spacing) / np.max(axis.spacing)) for axis in problem.axes)
        contrast = weakest / (strongest or 1.0) * grading
        self._expected_coverage = max(contrast, _LEAST_EXPECTED_COVERAGE)
        self._finish: Callable[[V], V] | None = None
        # A link far weaker than that may have been rounded to nothing.
        is_whole = contrast > math.sqrt(np.finfo(problem.dtype).tiny) and not problem.regions
        if not (is_whole and discretisation.is_grounded):
            self._pin_islands(discretisation.conductance_unit)
        weakest, strongest = self._network.link_range()
        self._contrast = strongest / weakest
        is_short = max(problem.shape) <= _LONGEST_NARROW_AXIS
        is_mild = self._contrast <= _MOST_NARROW_CONTRAST
        self._is_narrow = problem.dtype == np.float64 and is_mild and is_short
        self._solver: ConjugateGradients[V] | None = None
        self._wants_aggregates = self._has_aggregates = False
        self._iterations, self._first_error, self._done = 0, 0.0, 0.0

    def run(self) -> dict[str, Any]:
        """Returns the figures of a `SteadyState`."""
        distance, residual = self._refine()
        if self._contrast * _LEAST_EXPECTED_COVERAGE > 1:
            is_seen = self._contrast <= _MOST_SEEN_CONTRAST[self._problem.dtype.itemsize]
            if is_seen and not self._wants_aggregates and distance:
                self._wants_aggregates, self._solver = True, None
                distance, residual = self._refine()
            if not (is_seen and self._has_aggregates):
                distance, residual = self._settle_clusters(distance, residual)
        converged, self._solver = distance <= self.tolerance(), None
        if self._finish:
            self._move_to(self._finish(self.u))
        figures = {"distance": distance, "residual": residual, "iterations": self._iterations}
        return {"converged": converged, **figures}

    def _move_to(self, u: V) -> None:
        self.u, self._extremes = u, self._network.extremes(u)

    def _refine(self) -> tuple[float, float]:
        """Correct the field while that helps. Returns its distance and its residual."""
        network, previous = self._network, math.inf
        while True:
            r = network.residual(self._system.source, self.u)
            scale = self._finite(largest(network, r))
            if scale < float(np.finfo(self._problem.dtype).tiny):
                return 0.0, scale * self._source_unit
            solver = self._solver = self._solver or self._make_solver()
            # Scaled so that neither the flows nor the temperatures overflow when multiplied.
            network.combine(1 / scale, r, 0, r, solver.r)
            del r
            x, distance = self._solve(solver, scale)
            if x is not None:
                distance += self._finite(scale * largest(solver.network, x))
            del solver
            if self._goal.dtype != self._problem.dtype:
                distance += (
                    max(map(abs, self._extremes)) * float(np.finfo(self._goal.dtype).eps) / 2
                )
            is_stuck = x is None or not distance < previous / 2
            if distance <= self.tolerance():
                return distance, scale * self._source_unit
            if self._solver is None:
                previous = math.inf
            elif not is_stuck:
                assert x is not None
                self._move_to(network.combine(1, self.u, scale, x, self.u))
                previous = distance
            elif self._is_narrow and self._iterations < self._goal.max_iterations:
                self._is_narrow, self._solver, previous = False, None, math.inf
            else:
                return distance, scale * self._source_unit
            del x

    def _make_solver(self) -> ConjugateGradients[V]:
        network = self._network.narrowed() if self._is_narrow else self._network
        self._has_aggregates = False
        if self._wants_aggregates:
            # Where memory is short, the slower cycle goes on.
            with suppress(DeviceMemoryError, MemoryError):
                cycle = aggregation_cycle(network, self._system.aggregates(network))
                solver, self._has_aggregates = ConjugateGradients(network, cycle), True
                return solver
        problem = self._problem
        spacing = [axis.widths(slice(None)) for axis in problem.axes]
        # Along an axis that conducts better, cells are in effect closer together.
        for axis, k in enumerate(problem.conductivity if len(problem.conductivity) > 1 else ()):
            best = k if isinstance(k, float) else extremes(k)[1]
            spacing[axis] = spacing[axis] / (math.sqrt(best) or 1e-150)
        return ConjugateGradients(network, halving_cycle(network, spacing))

    def _solve(self, solver: ConjugateGradients[V], scale: float) -> tuple[V | None, float]:
        """The correction in units of `scale`, and an estimate of the error that it leaves.

        A solver that is too slow is dropped instead.
        """
        first, least, tolerance = 0.0, math.inf, self.tolerance()
        expected = _AGGREGATION_COVERAGE if self._has_aggregates else self._expected_coverage
        for count, (x, correction) in enumerate(solver.iterates()):
            self._iterations += count > 0
            correction = self._finite(scale * correction)
            first, least = first or correction, min(least, correction)
            floor = _DEEPEST_REDUCTION * float(np.finfo(solver.network.dtype).eps) * first
            if count == 1 and x is not None:
                # The first guess may know nothing of the range of temperatures.
                tolerance = max(tolerance, self.tolerance(scale * largest(solver.network, x)) / 4)
            cautious = min(solver.coverage, expected)
            enough = tolerance / 4 * cautious
            self._report(correction, enough)
            if correction <= max(enough, floor):
                break
            if self._iterations >= self._goal.max_iterations:
                return x, correction / cautious
            is_slow = count >= max(_PATIENCE, _SLOWEST_PACE * math.log10(first / least))
            if is_slow and not self._wants_aggregates:
                self._wants_aggregates, self._solver = True, None
                return None, math.inf
        else:
            # Rounding ended the iteration, before it could have met a hidden error.
            return x, correction / cautious
        return x, correction / solver.coverage

    def tolerance(self, change: float = 0.0) -> float:
        if self._goal.tol is not None:
            return self._goal.tol
        lowest, highest = self._extremes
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

    def _pin_islands(self, conductance_unit: float) -> None:
        rounding = max(16 * float(np.finfo(self._goal.dtype).eps), 1e-12)
        pinned = self._system.pin_islands(self._network, self._system.source, self.u, rounding)
        if (net := pinned.excess * conductance_unit) and self._goal.strict:
            raise LinAlgError(
                f"no steady state exists: a part {'gains' if net > 0 else 'loses'} heat at a net "
                f"rate of {abs(net):.6g}, with no path to any surroundings. Give it "
                "one, or make its sources and fluxes cancel"
            )
        self._finish = pinned.finish
        self._move_to(pinned.u)

    def _settle_clusters(self, distance: float, residual: float) -> tuple[float, float]:
        """Balance each cluster's heat and refine again, in turns. Returns the new figures."""
        network, host = self._network, self._network.on_host()
        weak_links, source = (
            list(islands.cluster_thresholds(host)),
            network.to_host(self._system.source),
        )
        for attempt in range(1, _MOST_CLUSTER_ROUNDS + 1):
            before = network.to_host(self.u)
            u = before.astype(np.float64)
            for weak in weak_links:
                u += islands.cluster_errors(host, source, u, weak)
            hidden = self._finite(float(np.abs(u - before).max()))
            exhausted = self._iterations >= self._goal.max_iterations
            if hidden <= self.tolerance() or exhausted or attempt == _MOST_CLUSTER_ROUNDS:
                break
            self._move_to(network.from_host(u))
            distance, residual = self._refine()
        return max(distance, hidden), residual
