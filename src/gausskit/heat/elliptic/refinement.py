"""The rounds of a steady solve.

Each round computes the cells' imbalance from the field itself, solves for the correction by
`multigrid`, and adds it. So the solver's rounding never stays in the answer, and the last
correction, which is not added, says how far off the field is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gausskit.heat.elliptic.conjugate import ConjugateGradients, largest
from gausskit.heat.elliptic.islands import Islands, drains, fluid_temperatures, free_box
from gausskit.heat.elliptic.multigrid import Multigrid, V
from gausskit.heat.problem.discretisation import Balance, HostBalance
from gausskit.heat.problem.statement import Problem, check_values
from gausskit.heat.transient.scheme import make_scheme
from gausskit.host_memory import available_memory

# The default tolerance as a share of the range of temperatures, by the type's size.
_RELATIVE_TOLERANCE = {4: 1e-5, 8: 1e-9}
# At a contrast of c a multigrid cycle may see as little as 1/c of an error, and the iteration
# cannot know that until it has met the error. So it goes that much further, down to this share.
_LEAST_EXPECTED_COVERAGE = 1e-6
# In epsilons: how far one round can reduce its residual before rounding takes over.
_DEEPEST_REDUCTION = 30
# The iterations after which `aggregation` takes over: about as many as it costs. A GPU's own
# iterations are the cheaper beside it the larger the grid is.
_PATIENCE = 60
_GPU_CELLS_PER_PATIENCE = 50_000
_FALLBACK_BYTES_PER_CELL = 700


@dataclass(frozen=True)
class Goal:
    dtype: np.dtype[Any]
    """The type of the result, which may be narrower than the problem's."""
    tol: float | None
    max_iterations: int
    progress: Callable[[float], None] | None
    on_gpu: bool = False


class Outcome(NamedTuple):
    converged: bool
    distance: float
    residual: float
    iterations: int


def refine(problem: Problem, balance: Balance[V], u: V, goal: Goal) -> Outcome:
    """Turn `u` into the steady field."""
    if all(part.start < part.stop for part in free_box(problem.shape, problem.faces)):
        return _Refinement(problem, balance, u, goal).run()
    values = balance.to_host(u)
    check_values("u", float(values.min()), float(values.max()), problem.dtype)
    return Outcome(converged=True, distance=0.0, residual=0.0, iterations=0)


class _Refinement(Generic[V]):
    def __init__(self, problem: Problem, balance: Balance[V], u: V, goal: Goal) -> None:
        self._problem, self._balance, self._u, self._goal = problem, balance, u, goal
        network = self._network = balance.network()
        extremes = {name: network.extremes(a) for name, a in {"u": u, **balance.arrays}.items()}
        for name, (lowest, highest) in extremes.items():
            check_values(name, lowest, highest, problem.dtype)
        self._eps = float(np.finfo(problem.dtype).eps)
        self._negligible = self._eps**2 * max(map(abs, extremes["u"]))
        # `scheme` scales a uniform conductivity to 1, and leaves one per cell as it is.
        weakest, strongest = extremes.get("conductivity", (1.0, 1.0))
        if isinstance(problem.conductivity, float) and not problem.conductivity:
            weakest = 0.0
        self._typical_flow = math.sqrt(strongest or 1.0)
        self._expected_coverage = max(weakest / (strongest or 1.0), _LEAST_EXPECTED_COVERAGE)
        self._source_unit = 1 / make_scheme(replace(problem, source=1.0)).source
        self._islands = None
        if not weakest or not any(drains(face) for pair in problem.faces for face in pair):
            self._islands = self._find_islands()
        self._solver = ConjugateGradients(network, Multigrid(network, problem.spacing).cycle)
        self._patience = _PATIENCE
        if goal.on_gpu:
            self._patience *= math.ceil(math.prod(network.shape) / _GPU_CELLS_PER_PATIENCE)
        self._iterations, self._first_error, self._done = 0, 0.0, 0.0

    def run(self) -> Outcome:
        balance, previous = self._balance, math.inf
        while True:
            r = balance.imbalance(self._u)
            residual = self._finite(largest(self._network, r)) * self._source_unit
            if self._islands:
                r = balance.from_host(self._islands.balanced(balance.to_host(r)))
            tolerance = self._tolerance()
            # Scaled so that neither the flows nor the temperatures overflow when multiplied.
            scale = largest(self._network, r) / self._typical_flow
            if scale < float(np.finfo(self._problem.dtype).tiny):
                return Outcome(True, 0.0, residual, self._iterations)
            r = self._network.combine(1 / scale, r, 0, r)
            x, left = self._solve(r, scale, tolerance)
            del r
            if self._islands:
                x = self._without_heat(x, self._islands)
            distance = self._finite(scale * largest(self._network, x)) + left
            if self._goal.dtype != self._problem.dtype:
                distance += (
                    largest(self._network, self._u) * float(np.finfo(self._goal.dtype).eps) / 2
                )
            if distance <= tolerance or not distance < previous / 2:
                return Outcome(distance <= tolerance, distance, residual, self._iterations)
            balance.correct(self._u, scale, x)
            previous = distance

    def _solve(self, r: V, scale: float, tolerance: float) -> tuple[V, float]:
        """The correction in units of `scale`, and an estimate of the error that it leaves."""
        solver, floor = self._solver, None
        for count, (x, correction) in enumerate(solver.iterates(r)):
            self._iterations += count > 0
            correction = self._finite(scale * correction)
            floor = floor or _DEEPEST_REDUCTION * self._eps * correction
            if count == 1:
                # The first guess may know nothing of the range of temperatures.
                tolerance = max(tolerance, self._tolerance(scale * largest(self._network, x)) / 4)
            cautious = min(solver.coverage, self._expected_coverage)
            enough = tolerance / 4 * cautious
            self._report(correction, enough)
            if correction <= max(enough, floor):
                break
            if self._iterations >= self._goal.max_iterations:
                return x, correction / cautious
            if count and self._iterations >= self._patience and self._fall_back():
                return self._solve(r, scale, tolerance)
        return x, correction / solver.coverage

    def _fall_back(self) -> bool:
        """Change to the preconditioner that suits any material, if the host has room for it."""
        self._patience = self._goal.max_iterations
        if math.prod(self._network.shape) * _FALLBACK_BYTES_PER_CELL > available_memory():
            return False
        from gausskit.heat.elliptic.algebraic import Aggregation

        balance, aggregation = self._balance, Aggregation(self._network.on_host())

        def cycle(b: V) -> V:
            heat = balance.to_host(b)
            x = aggregation.cycle(heat.astype(np.float64).ravel())
            return balance.from_host(x.astype(heat.dtype).reshape(heat.shape))

        self._solver = ConjugateGradients(self._network, cycle)
        return True

    def _tolerance(self, change: float = 0.0) -> float:
        if self._goal.tol is not None:
            return self._goal.tol
        lowest, highest = self._network.extremes(self._u)
        rounding = 4 * float(np.finfo(self._goal.dtype).eps) * max(-lowest, highest)
        present = [lowest, highest, *fluid_temperatures(self._problem.faces)]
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

    def _find_islands(self) -> Islands:
        problem = self._problem = self._problem.on_host()
        islands = Islands(problem.shape, problem.faces, np.asarray(problem.conductivity))
        sources = HostBalance(problem).sources()
        net = islands.net_source(
            sources, np.abs(sources), max(16 * float(np.finfo(self._goal.dtype).eps), 1e-12)
        )
        if net:
            power = net * self._source_unit * math.prod(problem.spacing)
            raise LinAlgError(
                f"no steady state exists: a region {'gains' if net > 0 else 'loses'} heat at a net "
                f"rate of {abs(power):.6g}, with no path to a fixed or convective face. Give it "
                "one, or make its sources and fluxes cancel"
            )
        return islands

    def _without_heat(self, x: V, islands: Islands) -> V:
        """`x` less the constant in each island that would change the heat it holds."""
        problem, values = self._problem, self._balance.to_host(x)
        capacity = np.broadcast_to(np.asarray(problem.capacity), problem.shape)
        mean = islands.mean(values, capacity[free_box(problem.shape, problem.faces)])
        return self._balance.from_host(np.asarray(values - mean, values.dtype))
