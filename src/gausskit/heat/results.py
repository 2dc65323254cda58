"""What a run hands to its callback and to its caller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """The result of `evolve`.

    Attributes
    ----------
    u : array
        The final field: the kind of array that went in, on the same device.
    steps : int
        The number of steps taken.
    time, dt : float
        The simulated time, and the length of one step.
    max_change : float
        The largest change of any cell in the last step; 0 if there was none.
    converged : bool
        Whether the run ended because that change was under `tol`.
    distance : float or None
        If it did, an estimate of how far the furthest cell still is from the steady state, or
        infinity if there is no steady state.
    device : str
        Where the steps were computed.
    """

    u: Any = field(repr=False)
    steps: int
    time: float
    dt: float
    max_change: float
    converged: bool
    distance: float | None
    device: str


@dataclass(kw_only=True, eq=False)
class Snapshot:
    """A run in progress, as the callback of `evolve` sees it.

    Attributes
    ----------
    steps, time, max_change
        As in `Run`, so far.
    total_steps : int or None
        The most steps that the run will take; None if only `tol` ends it.
    """

    steps: int
    time: float
    max_change: float
    total_steps: int | None
    _fetch: Callable[[], Any] | None = field(repr=False)
    _u: Any = field(default=None, repr=False)

    @property
    def u(self) -> Any:
        """A copy of the field, yours to keep. It is made on first use, inside the callback."""
        if self._u is None:
            if self._fetch is None:
                raise RuntimeError("the run has moved on; read snapshot.u inside the callback")
            self._u = self._fetch()
        return self._u


@dataclass(frozen=True, kw_only=True, eq=False)
class SteadyState:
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
    iterations : int
        The number of conjugate-gradient iterations.
    device : str
        Where it was computed.
    """

    u: Any = field(repr=False)
    converged: bool
    distance: float
    residual: float
    iterations: int
    device: str
