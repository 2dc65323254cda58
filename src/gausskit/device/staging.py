"""Move large arrays between pageable memory and a GPU faster than its driver does.

A driver copies pageable memory through a buffer of its own on one core, which manages a fraction of
the bus's speed, and less still into pages that were never touched. Here several cores copy one
piece through pinned memory while the piece before it is on the bus.
"""

import os
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.device.array import Array

PIECE_BYTES = 16 << 20
_MOST_COPIERS = 8
# Handing a thread less than this takes longer than copying it.
_LEAST_SHARE_BYTES = 2 << 20

Host = NDArray[Any]


class Copiers:
    """Threads that share a copy within host memory."""

    def __init__(self) -> None:
        self._count = min(os.cpu_count() or 1, _MOST_COPIERS)
        self._pool: futures.Executor | None = None

    def copy(self, target: Host, origin: Host) -> None:
        shares = min(self._count, target.nbytes // _LEAST_SHARE_BYTES)
        if shares < 2:
            np.copyto(target, origin)
            return
        axis = next((axis for axis, extent in enumerate(target.shape) if extent > 1), 0)
        pieces = (np.array_split(array, shares, axis) for array in (target, origin))
        try:
            self._pool = self._pool or futures.ThreadPoolExecutor(self._count)
            list(self._pool.map(np.copyto, *pieces))
        except RuntimeError:
            # Once the main thread has ended, executors can be neither imported nor used.
            self.close()
            np.copyto(target, origin)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()


def upload(
    target: Array,
    host: Host,
    halves: Sequence[Host],
    start: Callable[[Array, Host], None],
    finish: Callable[[], None],
) -> None:
    """``halves`` are two pinned vectors. ``start`` queues a transfer, and ``finish`` waits."""
    try:
        with closing(Copiers()) as copiers:
            for on_device, on_host, pinned in _pieces(target, host, halves):
                copiers.copy(pinned, on_host)
                finish()
                start(on_device, pinned)
    finally:
        finish()


def download(
    host: Host,
    origin: Array,
    halves: Sequence[Host],
    start: Callable[[Host, Array], None],
    finish: Callable[[], None],
) -> None:
    try:
        with closing(Copiers()) as copiers:
            landed = None
            for on_device, on_host, pinned in _pieces(origin, host, halves):
                start(pinned, on_device)
                if landed:
                    copiers.copy(*landed)
                finish()
                landed = on_host, pinned
            if landed:
                copiers.copy(*landed)
    finally:
        finish()


def _pieces(array: Array, host: Host, halves: Sequence[Host]) -> list[tuple[Array, Host, Host]]:
    array, host, step = array.reshape(array.size), host.reshape(-1), len(halves[0])
    parts = [slice(first, first + step) for first in range(0, host.size, step)]
    return [
        (array[part], host[part], halves[number % 2][: len(host[part])])
        for number, part in enumerate(parts)
    ]
