"""A problem's statement as the arguments of faces.cl, from which a kernel finds any cell face."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gausskit.device.array import packed_strides
from gausskit.device.contract import Argument
from gausskit.heat.problem.conditions import Convective, Fixed, Flux, Patched, Radiative
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import DeviceArray, HostArray, on_device
from gausskit.heat.problem.signals import split
from gausskit.heat.problem.surfaces import STEFAN_BOLTZMANN

# As in faces.cl. Each entry has the value that holds where a condition gives none.
_KINDS = {"halo": 0, "fixed": 2, "periodic": 3}
_LINEAR, _RADIATING = 1, 4
_ENTRIES = {"film": math.inf} | dict.fromkeys(
    ("ambient", "inflow", "patch", "grey", "convection", "fluid", "offset"), 0.0
)


def pack_cells(
    shape: tuple[int, ...], periodic: Sequence[bool] = (), strides: Sequence[int] = ()
) -> bytes:
    """The ``Cells`` struct of cells.cl."""
    unused = [1] * (3 - len(shape))
    bits = sum(flag << axis for axis, flag in enumerate(periodic))
    strides = strides or packed_strides(shape)
    return struct.pack("8q", *shape, *unused, *strides, *unused, math.prod(shape), bits)


class _Numbers:
    """Numbers and arrays, end to end."""

    def __init__(self) -> None:
        self._parts, self._size = list[HostArray](), 0

    def add(self, values: Any) -> tuple[int, int]:
        """Where they start, and the step between them."""
        self._parts.append(flat := np.ravel(values))
        self._size += flat.size
        return self._size - flat.size, int(flat.size > 1)

    def whole(self, dtype: np.dtype[Any]) -> HostArray:
        return np.concatenate(self._parts, dtype=dtype)


@np.errstate(divide="ignore", over="ignore")
def statement_arguments(
    units: Discretisation,
    u: DeviceArray,
    real: np.dtype[Any],
    joins: Mapping[int, int] | None = None,
) -> tuple[Argument, ...]:
    """For a kernel that computes in `real`. Call it in a session.

    `u` is packed. `joins` has the rows of a slab that are periodic faces of the whole, by side.
    """
    problem, device, joins = units.problem, u.device, joins or {}
    numbers, rows = _Numbers(), list[list[int]]()
    per_area = units.length / units.conductivity_unit

    def add_row(condition: Any, patch: Any = 0.0) -> None:
        kind = _RADIATING if isinstance(condition, Radiative) else _LINEAR
        kind = _KINDS.get(condition, kind) if isinstance(condition, str) else kind
        entries = _ENTRIES | _entries(condition, per_area) | {"patch": patch}
        rows.append([kind, *(n for values in entries.values() for n in numbers.add(values))])

    layers, face_rows = [-1] * 6, [0] * 6
    for number, face in enumerate(face for pair in problem.faces for face in pair):
        free, face_rows[number] = problem.free[number // 2], len(rows)
        layers[number] = joins.get(number, free[-(number % 2)] if free else -1)
        if isinstance(face, Patched):
            add_row(face.condition, sum(n * p.mask for n, p in enumerate(face.patches, 1)))
            for patch in face.patches:
                add_row(patch.condition)
        else:
            add_row("periodic" if number in joins else face)
    region_row = len(rows)
    for condition in problem.regions.values():
        add_row(condition)

    axes, free_cells = (problem.axes * 3)[:3], (problem.free * 3)[:3]
    starts, steps = zip(*(numbers.add(axis.spacing / units.length) for axis in axes), strict=True)
    values = [*(problem.conductivity * 3)[:3], problem.capacity, problem.source]
    distinct = {id(v): v for v in values if not isinstance(v, float)}
    arrays = {key: on_device(v, device, problem.dtype) for key, v in distinct.items()}
    labels = np.zeros(1, np.uint8) if problem.labels is None else problem.labels
    integers = [
        *(cells.start for cells in free_cells),
        *(cells.stop for cells in free_cells),
        *starts,
        *steps,
        *(id(v) in arrays for v in values),
        *layers,
        *face_rows,
        region_row,
        0 if problem.labels is None else labels.itemsize,
    ]
    reals = [v if isinstance(v, float) else 0.0 for v in values]
    reals += [units.conductivity_unit, units.per_volume, 0.0]
    return (
        pack_cells(problem.shape, problem.periodic)
        + np.array(integers, np.int64).tobytes()
        + np.array(reals).astype(real).tobytes(),
        *(arrays.get(id(v), u.array) for v in values),
        u.array,
        device.to_device(labels.reshape(-1).view(np.uint8)),
        device.to_device(np.array(rows, np.int64)),
        device.to_device(numbers.whole(real)),
    )


def _entries(c: Any, per_area: float) -> dict[str, Any]:
    """`per_area` turns a flux or a heat transfer coefficient into the discretisation's units."""
    if isinstance(c, Fixed):
        return {"film": 0.0, "ambient": split(c.temperature)[0]}
    if isinstance(c, Flux):
        return {"inflow": split(c.inflow)[0] * per_area}
    if isinstance(c, Convective):
        return {"film": np.divide(1, c.h * per_area), "ambient": split(c.ambient)[0]}
    if isinstance(c, Radiative):
        return {
            "grey": STEFAN_BOLTZMANN * c.emissivity * per_area,
            "convection": c.h * per_area,
            "ambient": split(c.ambient)[0],
            "fluid": split(c.fluid)[0],
            "offset": c.offset,
        }
    return {}
