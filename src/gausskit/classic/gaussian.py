"""Rodinia's ``gaussian``: elimination on the device, then back substitution on the host."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular, toeplitz

from gausskit.classic import launching
from gausskit.classic.launching import groups_for
from gausskit.device.contract import Device
from gausskit.device.timing import Timing

Floats = NDArray[np.float32]

_SOURCE = launching.KERNELS / "gaussian.cl"
_DEFAULT_GROUP = 256


@dataclass(frozen=True)
class EliminatedSystem:
    multipliers: Floats
    reduced_a: Floats
    reduced_b: Floats
    solution: Floats
    timing: Timing


def generate_system(n: int) -> tuple[Floats, Floats]:
    """The system that Rodinia makes for ``-s N``."""
    first_row = (10 * np.exp(-0.01 * np.arange(n))).astype(np.float32)
    return np.asarray(toeplitz(first_row), np.float32), np.ones(n, np.float32)


def require_memory(device: Device, n: int) -> None:
    with device.session():
        device.require(4 * n * (2 * n + 1), f"a system of {n} equations", largest=4 * n * n)


def eliminate(
    device: Device,
    a: Floats,
    b: Floats,
    *,
    column_group: int | None = None,
    update_group: tuple[int | None, int | None] = (None, None),
    progress: Callable[[float], None] | None = None,
) -> EliminatedSystem:
    """Solve ``a @ x = b``. The groups are those of the first kernel and of the second."""
    n = len(b)
    launching.check_finite(a, "the matrix")
    launching.check_finite(b, "the right-hand side")
    require_memory(device, n)
    with device.session():
        find_multipliers = device.kernel(_SOURCE, "find_multipliers")
        subtract_pivot_row = device.kernel(_SOURCE, "subtract_pivot_row")
        line = column_group or min(_DEFAULT_GROUP, find_multipliers.max_group)
        side = isqrt(min(_DEFAULT_GROUP, subtract_pivot_row.max_group))
        width, height = (size or side for size in update_group)
        launching.check_group(device, find_multipliers, (line,), "Lower --wg-size-0.")
        launching.check_group(device, subtract_pivot_row, (width, height), "Lower --wg-size-1.")

        # Rodinia uploads its zeroed multipliers too, and counts them in the timing table.
        on_host = np.array(a, order="C"), np.array(b), np.zeros((n, n), np.float32)
        arrays = [device.empty(host.shape, np.float32) for host in on_host]
        matrix, vector, multipliers = arrays

        def clear_column(pivot: int) -> None:
            rows = max(n - 1 - pivot, 1)
            find_multipliers(
                (groups_for(rows, line),), multipliers, matrix, n, pivot, group=(line,)
            )
            grid = groups_for(n - pivot, width), groups_for(rows, height)
            subtract_pivot_row(grid, matrix, vector, multipliers, n, pivot, group=(width, height))

        # Some drivers compile at the first launch. Nothing lies below the last pivot.
        clear_column(n - 1)
        with device.stopwatch() as writing:
            for array, host in zip(arrays, on_host, strict=True):
                device.upload(array, host)
        with device.stopwatch() as computing:
            for pivot in launching.paced(device, range(n - 1), progress):
                clear_column(pivot)
        with device.stopwatch() as reading:
            for array, host in zip(arrays, on_host, strict=True):
                device.download(host, array)

    upper, reduced_b, factors = on_host
    pivots, remedy = upper.diagonal(), "Use `gausskit solve`, which does."
    launching.check_elimination(pivots, remedy, upper, reduced_b)
    solution = np.asarray(solve_triangular(upper, reduced_b, check_finite=False), np.float32)
    launching.check_elimination(pivots, remedy, solution)
    timing = Timing(writing.seconds, computing.seconds, reading.seconds)
    return EliminatedSystem(factors, upper, reduced_b, solution, timing)


def backward_error(a: Floats, b: Floats, x: Floats) -> float:
    """The relative change of `a`, in the 1-norm, for which `x` would be exact."""
    residual = np.abs(b - np.einsum("ij,j", a, x, dtype=np.float64)).sum()
    scale = np.abs(a).sum(axis=0, dtype=np.float64).max() * np.abs(x).sum(dtype=np.float64)
    with np.errstate(divide="ignore"):
        return float(residual and residual / scale)
