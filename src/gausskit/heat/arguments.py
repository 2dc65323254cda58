"""From a caller's arrays, of whichever library, to a problem, and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import copy
from gausskit.device.interop import Home, home_of
from gausskit.device.selection import DeviceChoice
from gausskit.heat.problem.fields import DeviceArray, Field
from gausskit.heat.problem.signals import Varying
from gausskit.heat.problem.statement import Anisotropic, Problem, field_dtype, make_problem


@dataclass(eq=False)
class Tracked:
    """An initial field in host memory, whose owner wants to read the final one where it is made."""

    initial: Any
    final: Field | None = None


@dataclass(frozen=True, eq=False)
class Arguments:
    """The arguments that `evolve` and `steady` share, checked. `read_arguments` builds them."""

    problem: Problem
    u: Field
    """The caller's own memory, of any strides and real type. Its values are not yet checked."""
    place: str | Device
    """ "auto", "host" or the device."""
    home: Home
    queue: Any
    tracked: Tracked | None = None

    def export(self, field: Field, own_memory: bool = False) -> Any:
        """`field` as the caller's kind of array, which takes over its memory unless told not to."""
        if self.tracked:
            self.tracked.final = field
        if isinstance(field, np.ndarray):
            return self.home.give(None, field.copy() if own_memory else field)
        device, array = field.device, field.array
        with device.session(self.home.queue):
            if own_memory and self.home.device is not None:
                array = self.home.empty(device, field.shape, field.dtype)
                copy(device, array, field.array)
            return self.home.give(device, array)


def arrays_among(cells: dict[str, Any]) -> list[Any]:
    return [a for v in cells.values() for a in (v.along if isinstance(v, Anisotropic) else [v])]


def read_arguments(u: Any, device: DeviceChoice, cells: dict[str, Any], **grid: Any) -> Arguments:
    """`cells` are the coefficients, and `grid` the other arguments of `make_problem`."""
    tracked, u = (u, u.initial) if isinstance(u, Tracked) else (None, u)
    home = home_of(u, *arrays_among(cells))
    place = home.choose(device)

    def view(value: Any) -> Any:
        if isinstance(value, Anisotropic):
            return Anisotropic(*map(view, value.along))
        if isinstance(value, Varying) or callable(value):
            return value
        seen = value if type(value) is float else home.view(value)
        if not isinstance(seen, Array):
            return seen
        assert isinstance(place, Device)
        return DeviceArray(place, seen, home.queue)

    field = view(np.asarray(u) if type(u) is float else u)
    viewed = {name: view(value) for name, value in cells.items()}
    problem = make_problem(field.shape, field_dtype(field.dtype), **grid, **viewed)
    return Arguments(problem, field, place, home, home.queue, tracked)
