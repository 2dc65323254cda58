"""Where work is done. The host and a device offer the same operations, on their own arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.host_memory import require_host_memory
from gausskit.linalg import determinants, judge
from gausskit.linalg.blas import forms, stacks
from gausskit.linalg.shapes import Shape, real_type

Call = Callable[..., Any]
Numbers = NDArray[np.intp]

_MOST_PLANS = 256
_REMEDY = "Use a smaller type, or a machine with more memory."


class Place:
    """This base class is the host. ``helper`` is a device with no float64, which can only help."""

    # The device that holds the arrays, if one does.
    device: Device | None = None

    def __init__(self, helper: Device | None = None) -> None:
        self._helper = helper
        self._plans: dict[Hashable, Any] = {}
        # As ``device=`` would name it.
        self.name = helper.info.id if helper else "host"
        self.session: Call = helper.session if helper else nullcontext
        self.cached: Call = self._cached
        self.require: Call = lambda nbytes, what, largest: require_host_memory(
            nbytes, what, _REMEDY
        )
        self.empty: Call = np.empty
        self.copy: Call = np.copyto
        self.broadcast: Call = np.broadcast_to
        self.transform: Call = forms.on_host
        self.find_scales: Call = forms.scales_on_host
        self.judge: Call = judge.on_host
        self.determinants: Call = determinants.on_host

    def __reduce__(self) -> tuple[Any, ...]:
        """Factors on the host can be pickled, though the plans here cannot."""
        return place_of, (self.device or self._helper,)

    @property
    def single(self) -> Place:
        """Where mixed precision does its single-precision work."""
        return place_of(self._helper) if self._helper else self

    def upload(self, operand: Any, dtype: np.dtype[Any]) -> Any:
        """The operand at this place. It gets that type if it has to be copied."""
        return operand

    def download(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def merged(self, array: Any, groups: Shape, dtype: np.dtype[Any]) -> Any:
        """Join runs of that many axes into one each: a view where it can be, or else a copy."""
        axes = iter(array.shape)
        shape = [prod(next(axes) for _ in range(length)) for length in groups]
        return array.astype(dtype, copy=False).reshape(shape)

    def stack(self, array: Any, dtype: np.dtype[Any]) -> Any:
        """(..., rows, columns) as (count, rows, columns)."""
        return self.merged(array, (len(array.shape) - 2, 1, 1), dtype)

    def as_reals(self, stack: Any) -> Any:
        """A complex stack with two real columns for each of its own: a view, if it is packed."""
        return np.ascontiguousarray(stack).view(real_type(stack.dtype))

    def gather(self, array: Any, numbers: Numbers) -> Any:
        """A stack of some of the matrices, which are numbered through the flattened batch."""
        return array[None][np.unravel_index(numbers, (1, *array.shape[:-2]))]

    def scatter(self, array: Any, numbers: Numbers, part: Any) -> None:
        """Put ``part`` in those places of a packed array, whose items have the size of its own."""
        rows = part.reshape(len(numbers), -1)
        array.reshape(-1, rows.shape[1])[numbers] = rows

    def _cached(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if len(self._plans) > _MOST_PLANS:
            self._plans = {}
        return self._plans.get(key) or self._plans.setdefault(key, make())


class OnDevice(Place):
    device: Device

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.name = device, device.info.id
        self.session, self.empty, self.broadcast = device.session, device.empty, stacks.broadcast
        self.cached, self.require = device.cached, device.require
        self.copy = partial(copying.copy, device)
        self.transform = partial(forms.on_device, device)
        self.find_scales = partial(forms.scales_on_device, device)
        self.judge = partial(judge.on_device, device)
        self.determinants = partial(determinants.on_device, device)

    def upload(self, operand: Any, dtype: np.dtype[Any]) -> Any:
        if not isinstance(operand, np.ndarray):
            return operand
        if operand.ndim == 2 and operand.flags.f_contiguous:
            # The host is slow at transposing, and kernels take any strides.
            return self.device.to_device(operand.T.astype(dtype, copy=False)).transpose(1, 0)
        return self.device.to_device(operand.astype(dtype, order="C", copy=False))

    def download(self, array: Array) -> NDArray[Any]:
        return self.device.to_host(copying.packed(self.device, array))

    def merged(self, array: Array, groups: Shape, dtype: np.dtype[Any]) -> Array:
        return stacks.merged(self.device, array, groups, dtype)

    def stack(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return stacks.merged(self.device, array, (len(array.shape) - 2, 1, 1), dtype)

    def as_reals(self, stack: Array) -> Array:
        stack, (count, n, k) = copying.packed(self.device, stack), stack.shape
        layout = (count, n, 2 * k), (2 * n * k, 2 * k, 1), 2 * stack.offset
        return Array(stack.buffer, real_type(stack.dtype), *layout)

    def gather(self, array: Array, numbers: Numbers) -> Array:
        part = self.device.empty((len(numbers), *array.shape[-2:]), array.dtype)
        stacks.gather(self.device, part, self.stack(array, array.dtype), numbers, scatters=False)
        return part

    def scatter(self, array: Array, numbers: Numbers, part: Array) -> None:
        size = part.size // len(numbers)
        part, whole = (rows.reshape(rows.size // size, 1, size) for rows in (part, array))
        stacks.gather(self.device, part, whole, numbers, scatters=True)


HOST = Place()


def place_of(device: Device | None) -> Place:
    return HOST if device is None else device.cached(OnDevice, lambda: OnDevice(device))
