"""Sums over the surfaces and over boxes of cells, made where the field is.

From a device only the totals cross. Its sums are in float64 if it has that type, as the host's are.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from gausskit.device.contract import Argument
from gausskit.heat.problem.device_problem import pack_cells, statement_arguments
from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import CellKernels, DeviceArray, Field, HostArray, on_host, take
from gausskit.heat.problem.grid import GridAxis, integral
from gausskit.heat.problem.statement import Problem
from gausskit.heat.problem.surfaces import find_surfaces

_KERNELS = Path(__file__).with_name("kernels") / "tallies.cl"
# A smaller field is fetched, which is quicker than compiling a kernel for it.
_SUMMED_ON_DEVICE_FROM = 1 << 16


class Tally(NamedTuple):
    """Of a surface or a box: its area or volume, its temperatures, and the heat that enters."""

    size: float = 0.0
    integral: float = 0.0
    lowest: float = math.inf
    highest: float = -math.inf
    flow: float = 0.0


def joined(tallies: Iterable[Tally]) -> Tally:
    sizes, integrals, lows, highs, flows = zip(Tally(), *tallies, strict=True)
    return Tally(*map(float, (sum(sizes), sum(integrals), min(lows), max(highs), sum(flows))))


def sum_surfaces(
    problem: Problem, u: Field, rows: range, joins: Mapping[int, int]
) -> dict[str, Tally]:
    """Of those `rows` of the packed field, by name. `joins` is as for `find_surfaces`."""
    names = problem.surface_names()
    totals = dict.fromkeys(names, Tally())
    first, end = (row * math.prod(problem.shape[1:]) for row in (rows.start, rows.stop))
    if _stays(u):
        units = Discretisation(replace(problem, capacity=1.0, source=0.0), [])
        launcher, area = _Launcher(u), units.length ** (problem.ndim - 1)
        with u.device.session(u.queue):
            arguments = statement_arguments(units, u, launcher.real, joins)
            found = launcher.tally("sum_surfaces", len(names), u.array.size, *arguments, first, end)
        found *= [area, area, 1, 1, units.conductance_unit]
        # Patches may share a name, with each other or with their face.
        for name, tally in zip(names, found, strict=True):
            totals[name] = joined([totals[name], Tally(*tally)])
        return totals
    u = on_host(u)
    for s in find_surfaces(problem, u, idle=True, joins=joins):
        if (own := (s.cells >= first) & (s.cells < end)).any():
            flux, at = s.balance(take(u, s.cells))
            at, areas = np.asarray(s.ambient if s.condition == "fixed" else at)[own], s.area[own]
            tally = Tally._make([areas.sum(), areas @ at, at.min(), at.max(), areas @ flux[own]])
            totals[s.name] = joined([totals[s.name], tally])
    return totals


def sum_box(
    values: Field,
    index: tuple[slice, ...],
    axes: Sequence[GridAxis],
    box: Sequence[range],
    inside: HostArray | None = None,
) -> Tally:
    """Over ``values[index]``, which are the cells of `box`, or over those that are `inside`."""
    if not all(box):
        return Tally()
    if _stays(values):
        launcher, device, own = _Launcher(values), values.device, values.array[index]
        widths = [a.widths(slice(r.start, r.stop)) for a, r in zip(axes, box, strict=True)]
        units = [axis.typical_width for axis in axes]
        scaled = np.concatenate([w / unit for w, unit in zip(widths, units, strict=True)])
        with device.session(values.queue):
            mask = device.to_device(np.ones(1, bool) if inside is None else inside)
            arguments = (pack_cells(own.shape, strides=own.strides), own, mask, int(mask.size > 1))
            table = device.to_device(scaled.astype(launcher.real))
            (found,) = launcher.tally("sum_box", 1, own.size, *arguments, table)
        found[:2] *= math.prod(units)
        return Tally(*found.tolist())
    cells = on_host(values)[index]
    where = np.broadcast_to(True, cells.shape) if inside is None else inside
    return Tally(
        integral(where, axes, box),
        integral(cells if inside is None else np.where(inside, cells, 0), axes, box),
        float(cells.min(where=where, initial=math.inf)),
        float(cells.max(where=where, initial=-math.inf)),
    )


def _stays(field: Field) -> TypeGuard[DeviceArray]:
    return isinstance(field, DeviceArray) and field.array.size >= _SUMMED_ON_DEVICE_FROM


class _Launcher:
    def __init__(self, field: DeviceArray) -> None:
        self._device, self._ndim = field.device, len(field.shape)
        self.real = np.dtype(np.float64) if field.device.info.float64 else field.dtype
        self._stored = "double" if field.dtype.itemsize == 8 else "float"

    def tally(self, name: str, count: int, cells: int, *arguments: Argument) -> HostArray:
        """So many tallies, each of at most so many `cells`."""
        device, kernels = self._device, CellKernels(self._device, self.real)
        groups = min(8 * device.limits.compute_units, -(-cells // 1024))
        parts = kernels.empty((count, groups, len(Tally._fields)))
        totals = kernels.empty((count, len(Tally._fields)))
        defines = {"NDIM": self._ndim, "RUN": 1, "STORED": self._stored}
        gather, finish = (
            device.kernel(_KERNELS, kernel, dtype=self.real, group=kernels.group, **defines)  # type: ignore[arg-type]
            for kernel in (name, "finish")
        )
        gather((groups, count), *arguments, parts)
        finish((count,), groups, parts, totals)
        return device.to_host(totals).astype(np.float64)
