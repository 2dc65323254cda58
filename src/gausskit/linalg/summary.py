"""A batch's worst verdict in a few numbers, from the host's arrays or from a device's summary.

kernels/status.cl has the summary's layout.
"""

import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.results import Status

# A summary counts and names matrices in 32 bits.
LARGEST_BATCH = 2**32 - 1

_NAMED = 5
_RCOND, _TALLIES = 1, 2
_WORDS = _TALLIES + 3 * (1 + _NAMED)
_ALL_BITS = 2**32 - 1
# Millions of random matrices always hold a bad one, and a clearing for each call would show.
_CLEARED_AT_ONCE = 64


class Trouble(NamedTuple):
    """The worst status of a batch, and the matrices that have it."""

    status: int
    matrices: int
    # The first few, counted through the flattened batch.
    first: list[int]
    # Has a meaning only if they are ill conditioned.
    lowest_rcond: float


def trouble_in(status: ArrayLike, rcond: ArrayLike | None = None) -> Trouble | None:
    status = np.asarray(status).ravel()
    worst = int(status.max(initial=Status.OK))
    if worst == Status.OK:
        return None
    places = np.flatnonzero(status == worst)
    lowest = 0.0 if rcond is None else float(np.ravel(rcond)[places].min())
    return Trouble(worst, len(places), places[:_NAMED].tolist(), lowest)


def trouble_in_summary(words: list[int], dtype: np.dtype[Any]) -> Trouble | None:
    """``dtype`` is the matrices'."""
    if not any(words):
        return None
    for status in (3, 2, 1):
        start = _TALLIES + (status - 1) * (1 + _NAMED)
        if matrices := words[start]:
            keys = words[start + 1 : start + 1 + min(matrices, _NAMED)]
            bits = (words[_RCOND] ^ _ALL_BITS).to_bytes(4, "big")
            lowest = struct.unpack_from(">d" if dtype.char in "dD" else ">f", bits + bytes(4))[0]
            return Trouble(status, matrices, [key ^ _ALL_BITS for key in keys], lowest)
    return None


class Summaries:
    """One device's summaries, used in its session."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._clean: list[Array] = []
        self._landing = device.pinned((_WORDS,), np.uint32)
        # For kernels whose summary nobody will read.
        self.ignored = device.to_device(np.ones(_WORDS, np.uint32))

    def take(self) -> Array:
        """A summary that holds zeros."""
        if not self._clean:
            stock = self._device.empty((_CLEARED_AT_ONCE, _WORDS), np.uint32)
            self._device.zero(stock)
            self._clean = [stock[number] for number in range(_CLEARED_AT_ONCE)]
        return self._clean.pop()

    def redeem(self, summary: Array) -> list[int]:
        """Wait for the device and read a summary, which the caller gives up."""
        self._device.download(self._landing, summary)
        words: list[int] = self._landing.tolist()
        if not any(words):
            self._clean.append(summary)
        return words


summaries_of = cache(Summaries)
