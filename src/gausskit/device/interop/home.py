"""Where a call's arrays live, and how results get there."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gausskit.device import selection
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.copying import copy, packed
from gausskit.labels import split_labels

Operand: TypeAlias = NDArray[Any] | Array

# Kernels judge alignment by an array's offset, so a CUDA buffer must start on such a boundary.
ALIGNMENT = 256


class TransformedError(TypeError):
    """An array is more than its memory: ``library`` is differentiating, mapping or tracing it.

    Callers that can follow the transform catch this, so plain arrays pay nothing for them.
    """

    def __init__(self, message: str, library: str = "torch") -> None:
        super().__init__(message)
        self.library = library


class Home:
    """Where a call's arrays live. This base class is NumPy's; those mix with any other kind."""

    kind = "NumPy"
    device: Device | None = None
    # The caller's queue or stream, as ``Device.session`` takes it. Read afresh for each session.
    queue: Any = None

    def choose(self, choice: selection.DeviceChoice) -> str | Device:
        """Where to compute. "auto" and "host" come back only for arrays in host memory."""
        own = self.device
        if own is not None and choice is own:
            return own
        wanted = selection.requested(choice)
        if own is None:
            return wanted if wanted in ("auto", "host") else selection.open_device(wanted)
        if wanted in ("auto", own.info.backend, own.info.id):
            return own
        if isinstance(wanted, Device):
            if self._is_reached_by(wanted):
                return wanted
        elif wanted != "host" and selection.open_device(wanted).info.id == own.info.id:
            return own
        raise ValueError(
            f"the {self.kind} input lives on {own}, but {wanted} was asked for"
            f"{' by GAUSSKIT_DEVICE' if choice is None else ''}. Pass device='auto' to compute "
            "where it lives, or pass a NumPy array."
        )

    def view(self, value: Any) -> Operand:
        """The same memory, to be read only. Needs no session."""
        if type(value) is np.ndarray:
            return value
        if type(value) is Viewed:
            return value.operand
        if isinstance(value, np.ndarray) and np.ma.is_masked(value):
            raise ValueError("the array has masked entries. Give them values with .filled().")
        if type(value).__module__.startswith("scipy.sparse"):
            raise TypeError("gausskit works on dense arrays. Convert with .toarray().")
        if type(value).__module__.startswith("torch.fx"):
            raise TypeError("gausskit cannot be traced by torch.fx. Call it outside the trace.")
        return np.asarray(split_labels(value)[0])

    def empty(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Packed memory for one result, which ``give`` hands over uncopied. Called in a session."""
        return device.empty(shape, dtype)

    def give(self, device: Device | None, result: Operand) -> Any:
        """A result as the caller's kind of array, which takes over its memory.

        Called in the session of ``device``, which is None for work done on the host.
        """
        if isinstance(result, Array):
            assert device is not None
            result = packed(device, result)
            return self._wrap(device.to_host(result) if self.device is None else result, device)
        if self.device is None:
            return self._wrap(result, device)
        assert device is not None
        return self._wrap(device.to_device(result), device)

    def _wrap(self, result: Any, device: Any) -> Any:
        """``result`` is packed, and lies where the caller's arrays do."""
        return result if result.ndim else result[()]

    def _is_reached_by(self, device: Device) -> bool:
        return device is self.device


NUMPY = Home()


class Viewed(NamedTuple):
    """Stands for an array that a front end has found under a transform, and viewed already."""

    home: Home
    operand: Operand


class Foreign:
    """CUDA memory that is another library's: a buffer that keeps its ``owner`` alive."""

    __slots__ = ("owner", "ptr")

    def __init__(self, ptr: int, owner: Any) -> None:
        self.ptr = ptr
        self.owner = owner


class ResultMemory(Foreign):
    """The memory of a framework's new array, which nobody else has seen yet."""

    __slots__ = ()


class FrameworkHome(Home):
    """A framework on a CUDA card. Only its own allocator knows when its streams have done with an
    array, so results lie in memory from there.
    """

    def give(self, device: Device | None, result: Operand) -> Any:
        assert device is not None
        if isinstance(result, Array) and type(result.buffer) is ResultMemory and not result.offset:
            owner, shape = result.buffer.owner, result.shape
            if result.is_packed and owner.shape == shape:
                return self._wrap(owner, device)
            if result.is_packed and prod(owner.shape) == result.size:
                return self._wrap(owner, device).reshape(shape)
            if result.is_packed and len(owner.shape) == 1:  # A result with a workspace behind it.
                return self._wrap(owner, device)[: result.size].reshape(shape)
        own = self.empty(device, result.shape, result.dtype)
        if isinstance(result, Array):
            copy(device, own, result)
        else:
            device.upload(own, np.asarray(result, order="C"))
        return self._wrap(own.buffer.owner, device)


@lru_cache(maxsize=64)
def in_elements(
    strides: tuple[int, ...], offset: int, itemsize: int
) -> tuple[tuple[int, ...], int]:
    """Strides and an offset in bytes, as ``Array`` takes them."""
    if any(count % itemsize for count in (offset, *strides)):
        raise ValueError("the array's elements are not aligned in memory. Pass a copy of it.")
    return tuple(stride // itemsize for stride in strides), offset // itemsize
