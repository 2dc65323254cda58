"""The parallel loop that a user of Numba would write for a uniform plate."""

from typing import Any

import numba
import numpy as np

from gausskit.bench.problems import HEAT_TOLERANCE


def _step(following: Any, u: Any, dt: Any, keep: Any, tolerance: Any) -> int:
    # Counting the cells that still move vectorises, where taking their maximum would not.
    moving = 0
    for i in numba.prange(1, u.shape[0] - 1):
        above, row, below, out = u[i - 1], u[i], u[i + 1], following[i]
        count = 0
        for j in range(u.shape[1] - 2):
            value = keep * row[j + 1] + dt * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])
            out[j + 1] = value
            count += abs(value - row[j + 1]) >= tolerance
        moving += count
    return moving


_compiled_step = numba.njit(parallel=True)(_step)


def step_plate(steps: int, dt: float, initial: Any) -> Any:
    u, following = initial.copy(), initial.copy()
    constants = np.array([dt, 1 - 4 * dt, HEAT_TOLERANCE], u.dtype)
    for _ in range(steps):
        moving = _compiled_step(following, u, *constants)
        u, following = following, u
        if not moving:
            break
    return u
