"""The heat step as a user of an array library would write it, with slices."""

from collections.abc import Callable
from typing import Any

from gausskit.bench.problems import HEAT_TOLERANCE


def interior(ndim: int, axis: int = 0, along: slice = slice(1, -1)) -> tuple[slice, ...]:
    """An index that leaves out the fixed faces, but for taking `along` on one axis."""
    return tuple(along if other == axis else slice(1, -1) for other in range(ndim))


def change_rule(dt: float, *materials: Any) -> Callable[[Any], Any]:
    """A function from a field to one step's change of its interior."""
    return _per_cell_rule(dt, *materials) if materials else lambda u: _uniform_change(dt, u)


def _uniform_change(dt: float, u: Any) -> Any:
    total = -2 * u.ndim * u[interior(u.ndim)]
    for axis in range(u.ndim):
        for side in (slice(None, -2), slice(2, None)):
            total += u[interior(u.ndim, axis, side)]
    total *= dt
    return total


def _per_cell_rule(dt: float, k: Any, capacity: Any) -> Callable[[Any], Any]:
    ndim = k.ndim
    lower, upper = slice(None, -1), slice(1, None)
    pairs = [(interior(ndim, axis, lower), interior(ndim, axis, upper)) for axis in range(ndim)]
    conductances = [2 * k[low] * k[high] / (k[low] + k[high]) for low, high in pairs]
    gain = dt / capacity[interior(ndim)]

    def change(u: Any) -> Any:
        total = 0
        for axis, (low, high) in enumerate(pairs):
            flow = conductances[axis] * (u[high] - u[low])
            before = (slice(None),) * axis
            total += flow[(*before, upper)] - flow[(*before, lower)]
        return gain * total

    return change


def step_in_place(steps: int, dt: float, initial: Any, *materials: Any) -> Any:
    """For NumPy, CuPy and PyTorch."""
    change_of = change_rule(dt, *materials)
    u = initial + 0
    inside = u[interior(u.ndim)]
    for _ in range(steps):
        change = change_of(u)
        inside += change
        if abs(change).max() < HEAT_TOLERANCE:
            break
    return u
