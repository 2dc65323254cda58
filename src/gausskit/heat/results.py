"""What a run hands to its callback and to its caller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from gausskit.heat.flows import Readings, Temperatures, temperatures


class Measured:
    """What can be read off a result's field. Each is worked out from `u` when first asked for."""

    _readings: Readings

    def _with(self, readings: Readings) -> Self:
        object.__setattr__(self, "_readings", readings)
        return self

    @property
    def flows(self) -> dict[str, float]:
        """The heat into the solid through each face (``"x_min"``, ...), patch and region.

        In SI units that is in watts: per metre of depth in two dimensions, and per m² in one.
        """
        self._readings.check_flows(steady=isinstance(self, SteadyState) and self.converged)
        return {name: tally.flow for name, tally in self._readings.totals.items()}

    @property
    def power(self) -> float:
        """The sum of the sources, in the units of `flows`."""
        return self._readings.power

    @property
    def balance(self) -> float:
        """The sum of `flows` and `power`: the rate at which heat is stored, or zero if steady."""
        return sum(self.flows.values()) + self.power

    @property
    def surfaces(self) -> dict[str, Temperatures]:
        """The ``min``, ``mean`` and ``max`` temperature on each of those that touches the solid."""
        return temperatures(self._readings.totals)

    @property
    def probes(self) -> dict[str, float]:
        """The temperature at each probe of a problem file."""
        return dict(self._readings.named["probes"])

    @property
    def boxes(self) -> dict[str, Temperatures]:
        """The ``min``, ``mean`` and ``max`` temperature in each named box of a problem file."""
        return dict(self._readings.named["boxes"])

    def at(self, point: Any) -> Any:
        """The temperature at a point, or at each of an array of points whose last axis is x, y, z.

        It is second-order accurate, on surfaces and on interfaces between materials too.

        Raises
        ------
        ValueError
            If a point is outside the grid, or inside a region.
        """
        return self._readings.at(point)


@dataclass(frozen=True, kw_only=True, eq=False)
class Run(Measured):
    """The result of `evolve`.

    Attributes
    ----------
    u : array
        The final field: the kind of array that went in, on the same device.
    steps : int
        The number of steps taken.
    time, dt : float
        The simulated time, and the length of one step; with `accuracy`, of the last.
    max_change : float
        The largest change of any cell in the last step; 0 if there was none.
    converged : bool
        Whether the run ended because that change was under `tol`.
    distance : float or None
        If it did, an estimate of how far the furthest cell still is from the steady state, or
        infinity if there is no steady state.
    device : str
        Where the steps were computed.
    error : float or None
        With `accuracy`, a bound on how far any cell is from the grid's exact solution.
    flows, power, balance, surfaces, at
        What can be read off the final field.
    """

    u: Any = field(repr=False)
    steps: int
    time: float
    dt: float
    max_change: float
    converged: bool
    distance: float | None
    device: str
    error: float | None = None

    @property
    def heat(self) -> dict[str, float]:
        """The heat that has entered the solid over the run, by the names of `flows`: joules in SI.

        It costs a steady solve, when first asked for.
        """
        if self._readings.heat is None:
            raise ValueError("heat needs a steady solve, which does not work under MPI")
        return self._readings.heat()

    @property
    def history(self) -> dict[str, Any]:
        """For a problem file with probes, each one's ``(times, temperatures)`` through the run."""
        named = self._readings.named
        if callable(named["history"]):
            named["history"] = named["history"]()
        return dict(named["history"])


@dataclass(kw_only=True, eq=False)
class Snapshot:
    """A run in progress, as the callback of `evolve` sees it.

    Attributes
    ----------
    steps, time, max_change
        As in `Run`, so far.
    total_steps : int or None
        The most steps that the run will take; None if only `tol` ends it, or with `accuracy`.
    """

    steps: int
    time: float
    max_change: float
    total_steps: int | None
    _fetch: Callable[[], Any] | None = field(repr=False)
    _u: Any = field(default=None, repr=False)
    _at: Callable[[Any], Any] | None = field(default=None, repr=False)

    def at(self, point: Any) -> Any:
        """As `Run.at`, inside the callback. The field stays on its device."""
        if self._at is None:
            raise RuntimeError("the run has moved on; call snapshot.at inside the callback")
        return self._at(point)

    @property
    def u(self) -> Any:
        """A copy of the field, yours to keep. It is made on first use, inside the callback."""
        if self._u is None:
            if self._fetch is None:
                raise RuntimeError("the run has moved on; read snapshot.u inside the callback")
            self._u = self._fetch()
        return self._u


@dataclass(frozen=True, kw_only=True, eq=False)
class SteadyState(Measured):
    """The result of `steady`.

    Attributes
    ----------
    u : array
        The steady field: the kind of array that went in, on the same device.
    converged : bool
        Whether `distance` is within the tolerance.
    distance : float
        An estimate of the largest error of any cell, in the units of `u`.
    residual : float
        The largest ``|div(conductivity * grad u) + source|`` of any cell, in the units of `source`.
        On a graded grid it is per volume of a typical cell.
    iterations : int
        The number of conjugate-gradient iterations.
    device : str
        Where it was computed.
    flows, power, balance, surfaces, at
        What can be read off the field.
    """

    u: Any = field(repr=False)
    converged: bool
    distance: float
    residual: float
    iterations: int
    device: str
