"""SciPy's LAPACK routines, in a form that Ctrl-C can interrupt.

Python sees a signal only between calls. So a long one runs in another thread, and an interrupted
caller leaves it to finish there. It writes only to arrays that the caller has not handed out.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Smaller matrices take a few hundredths of a second to factor.
_LONG_FROM_ORDER = 1024
_LONG = {"getrf", "getri", "getrs", "geqrf", "ormqr", "trtrs", "potrf", "potri"}
# On Windows a signal does not end a wait.
_POLL_SECONDS = 0.1


def routines(like: NDArray[Any], *names: str) -> list[Any]:
    """For a stack of that type and order. ``getri`` is only for use in place."""
    from scipy.linalg import get_lapack_funcs

    found = dict(zip(names, get_lapack_funcs(names, dtype=like.dtype), strict=True))
    # Only the main thread gets signals, and once it has ended no executor takes work.
    main = threading.main_thread()
    gets_signals = threading.current_thread() is main and main.is_alive()
    if gets_signals and like.shape[-1] >= _LONG_FROM_ORDER:
        if "getri" in found:
            found["getri"] = partial(_unlocked_getri, found["getri"].typecode)
        for name in found.keys() & _LONG:
            found[name] = partial(_aside, found[name])
    return list(found.values())


def _aside(routine: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    worker = futures.ThreadPoolExecutor(1, thread_name_prefix="lapack")
    try:
        outcome = worker.submit(routine, *arguments, **options)
    finally:
        worker.shutdown(wait=False)
    while not outcome.done():
        futures.wait([outcome], _POLL_SECONDS)
    return outcome.result()


def _unlocked_getri(
    prefix: str, lu: NDArray[Any], pivots: NDArray[Any], room: int, *, overwrite_lu: Literal[True]
) -> None:
    """SciPy's wrapper holds the interpreter's lock, so this calls the routine behind it."""
    from scipy import LowLevelCallable
    from scipy.linalg import cython_lapack

    exported, n = LowLevelCallable.from_cython(cython_lapack, f"{prefix}getri"), len(lu)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = exported.function, exported.signature.encode()
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(*capsule)
    order, length, info = (np.array(value, np.intc) for value in (n, room, 0))
    from_one, work = (pivots + 1).astype(np.intc), np.empty(room, lu.dtype)
    arrays = order, lu, order, from_one, work, length, info
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)
    routine(*(array.ctypes.data for array in arrays))
