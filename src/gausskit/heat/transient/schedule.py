"""How long a run lasts, and in what steps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from numbers import Integral
from typing import Any

import numpy as np

from gausskit.heat.problem.conditions import finite_number
from gausskit.heat.problem.statement import positive_number

# At the limit itself the finest pattern in the field would never decay.
_DEFAULT_SHARE_OF_LIMIT = 0.9


@dataclass(frozen=True)
class Schedule:
    """The user's wishes, checked. `make_schedule` builds one."""

    steps: int | None
    time: float | None
    dt: float | None
    tol: float | None
    every: int | None

    def resolve(self, limit: float, dtype: np.dtype[Any]) -> tuple[float, int | None]:
        """The length of a step under the stability `limit`, and their number if it is bounded."""
        if not limit > 0:
            raise ValueError(
                f"conductivity / (capacity * dx²) overflows {dtype}; change units or use float64"
            )
        if self.dt is not None:
            # The limit itself is allowed, however the caller's arithmetic has rounded it.
            allowed = limit * (1 + 8 * float(np.finfo(dtype).eps))
            if self.dt > allowed:
                shown = float(Context(prec=6, rounding=ROUND_DOWN).create_decimal(allowed))
                raise ValueError(
                    f"dt = {self.dt!r} is unstable: the limit for this grid and material is "
                    f"{shown:g}. Give a smaller dt, or none to have a safe one chosen"
                )
            dt = self.dt
        elif math.isfinite(limit):
            dt = _DEFAULT_SHARE_OF_LIMIT * limit
        else:
            dt = self.time or 1.0
        if self.time is None:
            return dt, self.steps

        count = self.time / dt
        if count > 2**53:
            raise ValueError(
                f"time = {self.time:g} would take {count:.3g} steps of {dt:g}; check the units, "
                "or use gausskit.heat.steady (--steady) for the final state"
            )
        if math.isclose(count, round(count), rel_tol=1e-12):
            return dt, round(count)
        return self.time / math.ceil(count), math.ceil(count)


def make_schedule(
    *, steps: Any = None, time: Any = None, dt: Any = None, tol: Any = None, every: Any = None
) -> Schedule:
    """Check the arguments of `evolve` that concern time."""
    if steps is not None and time is not None:
        raise ValueError("give steps or time, not both")
    if steps is None and time is None and tol is None:
        raise ValueError("say when to stop: give steps, time or tol")
    if time is not None and (time := finite_number("time", time)) < 0:
        raise ValueError(f"time must not be negative, not {time:g}")
    return Schedule(
        steps=None if steps is None else whole_number("steps", steps, least=0),
        time=time,
        dt=None if dt is None else positive_number("dt", dt),
        tol=None if tol is None else positive_number("tol", tol),
        every=None if every is None else whole_number("every", every, least=1),
    )


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
