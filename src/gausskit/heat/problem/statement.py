"""A conduction problem as its user stated it, checked. `discretisation` gives it a meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gausskit.heat.problem.conditions import Boundary, Faces, finite_number, parse_boundary
from gausskit.heat.problem.fields import DeviceArray, Field, as_type, extremes, on_host

Coefficient: TypeAlias = float | Field
"""An array is in C order and of the problem's type."""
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
    conductivity_range: tuple[float, float]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def periodic(self) -> list[bool]:
        return [low == "periodic" for low, _ in self.faces]

    @property
    def free(self) -> list[range]:
        """Along each axis, the cells that are in no fixed face."""
        pairs = zip(self.shape, self.faces, strict=True)
        return [range(low == "fixed", count - (high == "fixed")) for count, (low, high) in pairs]

    def per_cell(self) -> dict[str, Field]:
        """The coefficients that are arrays, by name."""
        values = {name: getattr(self, name) for name in COEFFICIENTS}
        return {name: value for name, value in values.items() if not isinstance(value, float)}

    def mapped(self, change: Callable[[Any], Field], **others: Any) -> Problem:
        """This problem with each of those arrays changed."""
        arrays: dict[str, Any] = {name: change(array) for name, array in self.per_cell().items()}
        return replace(self, **arrays, **others)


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
    """Check a user's arguments for a field of `shape` and of `dtype`, as `field_dtype` gives it."""
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"u must have 1, 2 or 3 dimensions, but its shape is {shape}")
    if 0 in shape:
        raise ValueError(f"u must have at least one cell along each axis, but its shape is {shape}")
    spacing, faces = _spacing(dx, len(shape)), parse_boundary(boundary, len(shape))
    k, k_range = _coefficient("conductivity", conductivity, shape, dtype)
    rate = (k_range[1] or 1.0) / spacing[0] / spacing[0]
    if not (0 < rate < math.inf and max(spacing) < 1e15 * min(spacing)):
        raise ValueError(f"conductivity / dx² is out of range with dx = {spacing}; change units")
    return Problem(
        shape=shape,
        dtype=dtype,
        spacing=spacing,
        faces=faces,
        conductivity=k,
        capacity=_coefficient("capacity", capacity, shape, dtype)[0],
        source=_coefficient("source", source, shape, dtype)[0],
        conductivity_range=k_range,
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
) -> tuple[Coefficient, tuple[float, float]]:
    """The coefficient, and its extremes."""
    if type(value) is not float:
        value = value if isinstance(value, DeviceArray) else np.asarray(value)
        field_dtype(value.dtype, name)
        if value.shape not in ((), shape):
            raise ValueError(
                f"{name} has shape {value.shape} but u has shape {shape}; give one number, or one "
                "value per cell (numpy.broadcast_to repeats an array along other axes)"
            )
        value = as_type(value, dtype) if value.shape else float(on_host(value))
    lowest, highest = (value, value) if isinstance(value, float) else extremes(value)
    check_values(name, lowest, highest, dtype)
    return value, (lowest, highest)
