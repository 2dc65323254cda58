"""A problem as kernels/grid.cl takes it: the defines, and the ``Grid`` struct."""

from __future__ import annotations

import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gausskit.heat.problem.conditions import Condition, Convective, Flux
from gausskit.heat.problem.statement import Problem
from gausskit.heat.transient.scheme import Axis, Face, Scheme
from gausskit.heat.transient.stepper import moving_threshold

KERNELS = Path(__file__).with_name("kernels")

# Which of the kernels' axes (Z, Y, X) each axis of the array is, by the number of dimensions.
_KERNEL_AXES = {1: (0,), 2: (0, 2), 3: (0, 1, 2)}
_NO_FACE = Face(fixed=False, ambient=0.0, contact=0.0, inflow=0.0)
_NO_AXIS = Axis(weight=0.0, periodic=False, low=_NO_FACE, high=_NO_FACE)


def three_sizes(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The sizes along Z, Y and X."""
    sizes = dict(zip(_KERNEL_AXES[len(shape)], shape, strict=True))
    return sizes[0], sizes.get(1, 1), sizes.get(2, 1)


def grid_defines(problem: Problem, scheme: Scheme) -> dict[str, int]:
    """What kernels are specialised by. No size or value is among it, so builds are reused."""

    def axes_with(test: Callable[[Condition], bool]) -> int:
        pairs = zip(_KERNEL_AXES[problem.ndim], problem.faces, strict=True)
        return sum(1 << axis for axis, pair in pairs if any(map(test, pair)))

    per_cell = problem.per_cell()
    flux_axes = axes_with(lambda face: isinstance(face, Flux))
    return {
        "NDIM": problem.ndim,
        "PER_CELL_K": "conductivity" in per_cell,
        "PER_CELL_C": "capacity" in per_cell,
        "PER_CELL_S": "source" in per_cell,
        "HAS_SOURCE": bool(scheme.source or flux_axes),
        "UNIT_WEIGHT": scheme.axes[0].weight == 1,
        "WRAPPED_AXES": axes_with(lambda face: face == "periodic"),
        "OPEN_AXES": axes_with(lambda face: face not in ("fixed", "periodic")),
        "FLUX_AXES": flux_axes,
        "COOLED_AXES": axes_with(lambda face: isinstance(face, Convective)),
    }


def pack_grid(
    problem: Problem, scheme: Scheme, pitch: int, dt: float = 0.0, tol: float | None = None
) -> bytes:
    """The ``Grid`` struct, for lines of cells `pitch` apart."""
    given = dict(zip(_KERNEL_AXES[problem.ndim], scheme.axes, strict=True))
    axes = [given.get(axis, _NO_AXIS) for axis in range(3)]
    faces = [face for axis in axes for face in (axis.low, axis.high)]
    sizes = three_sizes(problem.shape)
    integers = struct.pack(
        "10q",
        *sizes,
        *(axis.low.fixed for axis in axes),
        *(size - axis.high.fixed for size, axis in zip(sizes, axes, strict=True)),
        pitch,
    )
    reals = [
        *(axis.weight for axis in axes),
        *(face.ambient for face in faces),
        *(face.contact for face in faces),
        *(face.inflow for face in faces),
        dt * scheme.rate,
        scheme.source,
        moving_threshold(tol, problem.dtype),
    ]
    # What overflows here overflows the field, which the run loop reports.
    with np.errstate(over="ignore"):
        return integers + np.array(reals).astype(problem.dtype).tobytes()
