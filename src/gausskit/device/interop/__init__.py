"""Callers' own arrays: NumPy, CuPy, PyTorch, JAX and PyOpenCL, in and out without a host copy.

    home = home_of(u, conductivity)        # the kind of array, and the device that it lives on
    place = home.choose(device)            # "auto", "host" or an open Device
    field = home.view(u)                   # an ndarray, or an Array over the caller's memory
    with place.session(home.queue):
        result = home.empty(place, shape, dtype)
        ...
        return home.give(place, result)    # the caller's kind again

Work in that session comes after what the caller has queued, and before what they queue next.
"""

import sys
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from gausskit.device.interop.compiling import uncompiled
from gausskit.device.interop.home import NUMPY, Home, Operand, TransformedError, Viewed

__all__ = ["NUMPY", "Home", "Operand", "TransformedError", "Viewed", "home_of", "uncompiled"]


def home_of(*values: Any) -> Home:
    """The home of the values that are not NumPy's, which must all share one."""
    home = NUMPY
    for value in values:
        find = _finder(type(value))  # type: ignore[arg-type]
        if find is None:
            continue
        found = find(value)
        if home is NUMPY:
            home = found
        elif found.kind != home.kind or found.device is not home.device:
            raise TypeError(
                f"one array is {_describe(home)} and another is {_describe(found)}. Convert them "
                "to one kind, on one device; only NumPy arrays mix with the others."
            )
    return home


def _describe(home: Home) -> str:
    return f"{home.kind}'s on {home.device or 'the host'}"


@cache
def _finder(kind: Any) -> Callable[[Any], Home] | None:
    """Nobody can hold a library's array without having imported it, so none is imported here."""

    def is_a(module: str, name: str) -> bool:
        base = getattr(sys.modules.get(module), name, None)
        return base is not None and base in kind.__mro__

    if kind is Viewed:
        return attrgetter("home")
    if is_a("pyopencl.array", "Array"):
        from gausskit.device.interop.pyopencl import OpenCLHome

        return OpenCLHome
    if is_a("cupy", "ndarray"):
        from gausskit.device.interop.cupy import cupy_home

        return cupy_home
    if is_a("torch", "Tensor"):
        from gausskit.device.interop.torch import torch_home

        return torch_home
    if is_a("jax", "Array") or is_a("jax.core", "Tracer"):
        from gausskit.device.interop.jax import jax_home

        return jax_home
    return None
