"""Copies of a stack that read only part of it or scale it, on the host and on a device.

``scales`` are exponents of two, (count, 2, n): for the rows, and then for the columns.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg.blas.host import Stack, exponents_of, times_power_of_two
from gausskit.linalg.blas.launching import groups_for, stack

_SOURCE = Path(__file__).parent.with_name("kernels") / "transform.cl"

# As in form.cl and transform.cl.
MIRRORED, HERMITIAN, UNIT, CONJUGATE = 1, 2, 4, 8
_SCALES_ROWS, _SCALES_COLUMNS = 1, 2
ALL = 1 << 40
_NO_EXPONENT = -(1 << 20)


class Form(NamedTuple):
    """How many diagonals are read below and above the main one, and what becomes of the rest."""

    below: int = ALL
    above: int = ALL
    how: int = 0

    def arguments(self, a: Array) -> tuple[Argument, ...]:
        """For a kernel's FORM_PARAMETERS."""
        return a, *a.strides, *self


WHOLE, CONJUGATED = Form(), Form(how=CONJUGATE)


def triangle(lower: bool, how: int = 0) -> Form:
    return Form(ALL * lower, ALL * (not lower), how)


def on_host(
    target: Stack,
    origin: Stack,
    form: Form,
    scales: NDArray[np.int32] | None = None,
    *,
    rows_only: bool = False,
) -> None:
    """With ``rows_only``, only ``scales[:, 0]`` is used."""
    _, rows, columns = origin.shape
    if form[:2] != (ALL, ALL):
        stored = np.tri(rows, columns, min(form.above, columns), bool)
        stored &= ~np.tri(rows, columns, -min(form.below, rows) - 1, bool)
        mirror = origin.swapaxes(1, 2) if form.how & MIRRORED else np.zeros((), origin.dtype)
        origin = np.where(stored, origin, mirror.conj() if form.how & HERMITIAN else mirror)
        diagonal = np.einsum("bii->bi", origin)
        if form.how & (UNIT | HERMITIAN):
            diagonal[...] = 1 if form.how & UNIT else diagonal.real
    if scales is not None:
        exponents = scales[:, 0, :, None] + (0 if rows_only else scales[:, 1, None, :])
        with np.errstate(all="ignore"):
            origin = times_power_of_two(origin, exponents)
    target[...] = origin.conj() if form.how & CONJUGATE else origin


def on_device(
    device: Device,
    target: Array,
    origin: Array,
    form: Form,
    scales: Array | None = None,
    *,
    rows_only: bool = False,
) -> None:
    """A larger ``target`` is padded with the identity."""
    scaling = _SCALES_ROWS + _SCALES_COLUMNS * (not rows_only) if scales else 0
    extras = scales or target, scaling
    shape: tuple[Argument, ...] = *stack(target)[::2], target.strides[1], *target.shape
    given = *form.arguments(origin), *origin.shape[1:]
    _launch(device, "transform", target.dtype, target.size, *shape, *given, *extras)


def scales_on_host(a: Stack) -> NDArray[np.int32]:
    """Those that bring the largest entry of each row, and then of each column, into [1/2, 1)."""
    exponents = np.where(a == 0, _NO_EXPONENT, exponents_of(a))
    scales = np.zeros((len(a), 2, a.shape[1]), np.int32)
    for axis in (2, 1):
        largest = (exponents + scales[:, 0, :, None]).max(axis=axis)
        scales[:, 2 - axis] = np.where(largest < _NO_EXPONENT // 2, 0, -largest)
    return scales


def scales_on_device(device: Device, a: Array) -> Array:
    (count, n, _), (step, down, across) = a.shape, a.strides
    scales = device.empty((count, 2, n), np.int32)
    for of_columns, strides in enumerate([(down, across), (across, down)]):
        given = a, step, *strides
        _launch(device, "find_scales", a.dtype, count * n, scales, *given, count, n, of_columns)
    return scales


def _launch(
    device: Device, name: str, dtype: np.dtype[Any], items: int, *arguments: Argument
) -> None:
    group = min(256, device.limits.max_group)
    device.kernel(_SOURCE, name, dtype=dtype, group=group)((groups_for(items, group),), *arguments)
