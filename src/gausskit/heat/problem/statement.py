"""A conduction problem on a regular grid, and the discretisation that every solver shares.

The equation ``capacity * du/dt = div(conductivity * grad u) + source`` is taken by finite volumes.
Cell i exchanges heat with its neighbour j along an axis of spacing dx through the conductance

    g = 2 / (1/k[i] + 1/k[j]) / dx²         (the harmonic mean; 0 if either k is 0)

so that its net inflow per unit volume is ``flow[i] = source[i] + Σ g * (u[j] - u[i])``. A step is
``u[i] += dt * flow[i] / capacity[i]``, and the steady state has ``flow = 0``. At a face:

fixed       The outermost layer never changes, whatever other faces it lies on. The boundary thus
            passes through the centres of those cells: n cells span (n - 1) dx between two.
insulated   No exchange. This and the following faces lie half a cell beyond the outermost centres.
Flux        As insulated, and the outermost layer gains ``inflow / dx`` as a source.
Convective  A neighbour held at `ambient`, behind the film and half a cell in series:
            ``g = 1 / (1/h + dx / (2 k[i])) / dx``. That is the formula above with a neighbour whose
            ``1/k`` is ``2 / (h dx)``.
periodic    The neighbour is the outermost cell of the opposite face.

A step is stable while ``dt <= capacity[i] / Σ g`` in every cell that may change. Each new value
is then a weighted mean of old ones, plus the source, so no step overshoots.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import packed
from gausskit.heat.problem.conditions import Boundary, Faces, finite_number, parse_boundary


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array of any strides and real type, with the device and the queue that it belongs to."""

    device: Device
    array: Array
    queue: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def size(self) -> int:
        return self.array.size

    def to_host(self) -> NDArray[Any]:
        with self.device.session(self.queue):
            return self.device.to_host(packed(self.device, self.array))


Field: TypeAlias = NDArray[Any] | DeviceArray
"""One value per cell. On the host, it is in C order and of the problem's type."""

Coefficient: TypeAlias = float | Field
COEFFICIENTS = ("conductivity", "capacity", "source")


@dataclass(frozen=True, eq=False)
class Problem:
    """The grid, its materials and its faces. `make_problem` builds one from a user's arguments."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    spacing: tuple[float, ...]
    faces: Faces
    conductivity: Coefficient
    capacity: Coefficient
    source: Coefficient

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def per_cell(self) -> dict[str, Field]:
        """The coefficients that are arrays, by name."""
        values = {name: getattr(self, name) for name in COEFFICIENTS}
        return {name: value for name, value in values.items() if not isinstance(value, float)}

    def on_host(self) -> Problem:
        """This problem with any coefficients that live on a device fetched and checked."""
        fetched: dict[str, Any] = {}
        for name, value in self.per_cell().items():
            if not isinstance(value, np.ndarray):
                fetched[name] = _coefficient(name, value.to_host(), self.shape, self.dtype)
        return replace(self, **fetched)


def make_problem(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    *,
    dx: Any = 1.0,
    conductivity: Any = 1.0,
    capacity: Any = 1.0,
    source: Any = 0.0,
    boundary: Boundary = "fixed",
) -> Problem:
    """Check a user's arguments for a field of `shape` and of `dtype`, as `field_dtype` gives it.

    A coefficient may be a `DeviceArray`. Its values are then left for whoever reads it on the
    device to pass to `check_values`, or for `Problem.on_host`.
    """
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"u must have 1, 2 or 3 dimensions, but its shape is {shape}")
    if 0 in shape:
        raise ValueError(f"u must have at least one cell along each axis, but its shape is {shape}")
    return Problem(
        shape=shape,
        dtype=dtype,
        spacing=_spacing(dx, len(shape)),
        faces=parse_boundary(boundary, len(shape)),
        conductivity=_coefficient("conductivity", conductivity, shape, dtype),
        capacity=_coefficient("capacity", capacity, shape, dtype),
        source=_coefficient("source", source, shape, dtype),
    )


def field_dtype(dtype: np.dtype[Any], name: str = "u") -> np.dtype[Any]:
    """The type in which a field given as `dtype` is computed."""
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    if dtype.kind == "f" and dtype.itemsize <= 8:
        return np.promote_types(dtype.newbyteorder("="), np.float32)
    raise TypeError(f"{name} must hold real numbers, float32 or float64, not {dtype}")


def check_values(name: str, lowest: float, highest: float, dtype: np.dtype[Any]) -> None:
    """Refuse the field or coefficient `name` by its extremes, which are NaN if any value is."""
    largest = float(np.finfo(dtype).max)
    if not (-largest <= lowest and highest <= largest):
        raise ValueError(
            f"{name} must be finite in {dtype}, but holds NaN, infinity or a value beyond "
            f"{largest:.3g}"
        )
    if name == "conductivity" and lowest < 0:
        raise ValueError(
            f"conductivity must not be negative, but is {lowest:g}; 0 is a perfect insulator"
        )
    if name == "capacity" and lowest <= 0:
        raise ValueError(
            f"capacity (density times specific heat) must be positive, but is {lowest:g}"
        )


def positive_number(name: str, value: Any) -> float:
    """`value` as a float above zero, or an error that names it."""
    number = finite_number(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be positive, not {number:g}")
    return number


def _spacing(dx: Any, ndim: int) -> tuple[float, ...]:
    values = [dx] * ndim if isinstance(dx, float) or np.ndim(dx) == 0 else list(dx)
    if len(values) != ndim:
        raise ValueError(
            f"dx has {len(values)} entries but the grid has {ndim} axes; "
            "give one spacing, or one per axis"
        )
    return tuple(positive_number("dx", value) for value in values)


def _coefficient(
    name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Coefficient:
    if type(value) is float:
        check_values(name, value, value, dtype)
        return value
    if not isinstance(value, DeviceArray):
        value = np.asarray(value)
    elif not value.shape:
        value = value.to_host()
    field_dtype(value.dtype, name)
    if value.shape not in ((), shape):
        raise ValueError(
            f"{name} has shape {value.shape} but u has shape {shape}; give one number, or one "
            "value per cell (numpy.broadcast_to repeats an array along other axes)"
        )
    if isinstance(value, DeviceArray):
        return value
    check_values(name, float(value.min()), float(value.max()), dtype)
    if value.ndim == 0:
        return float(value)
    rounded = np.ascontiguousarray(value, dtype)
    if rounded.dtype != value.dtype:
        check_values(name, float(rounded.min()), float(rounded.max()), dtype)
    return rounded
