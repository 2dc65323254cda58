"""How long a run lasts, and in what steps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from numbers import Integral
from typing import Any

import numpy as np

from gausskit.heat.problem.signals import finite_number, finite_values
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
    accuracy: float | None
    times: tuple[float, ...] | None

    def resolve(self, limit: float, dtype: np.dtype[Any]) -> tuple[float, int | None]:
        """The length of a step under the stability `limit`, and their number if it is bounded."""
        check_limit(limit, dtype)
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
                "give accuracy, or use gausskit.heat.steady (--steady) for the final state"
            )
        if math.isclose(count, round(count), rel_tol=1e-12):
            return dt, round(count)
        return self.time / math.ceil(count), math.ceil(count)


def check_limit(limit: float, dtype: np.dtype[Any]) -> None:
    if not limit > 0:
        raise ValueError(
            f"conductivity / (capacity * dx²) overflows {dtype}; change units or use float64"
        )


def make_schedule(
    *, steps: Any, time: Any, dt: Any, tol: Any, every: Any, accuracy: Any, times: Any
) -> Schedule:
    """Check the arguments of `evolve` that concern time."""
    if accuracy is not None:
        given = {"steps": steps, "dt": dt, "tol": tol, "every": every}
        for name in (name for name, value in given.items() if value is not None):
            remedy = "; times= says when to call the callback" * (name == "every")
            raise ValueError(f"accuracy chooses the steps itself, so leave out {name}{remedy}")
        if time is None:
            raise ValueError("accuracy needs the time to reach")
    elif times is not None:
        raise ValueError("times needs accuracy, as explicit steps are all of one length; use every")
    if steps is not None and time is not None:
        raise ValueError("give steps or time, not both")
    if steps is None and time is None and tol is None:
        raise ValueError("say when to stop: give steps, time or tol")
    if time is not None and (time := finite_number("time", time)) < 0:
        raise ValueError(f"time must not be negative, not {time:g}")
    if times is not None:
        times = np.ravel(finite_values("times", times))
        if (np.diff(times) <= 0).any() or (times < 0).any() or (times > time * (1 + 1e-12)).any():
            raise ValueError(f"times must increase, and lie between 0 and time = {time:g}")
    return Schedule(
        accuracy=None if accuracy is None else positive_number("accuracy", accuracy),
        times=None if times is None else tuple(np.minimum(times, time).tolist()),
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
