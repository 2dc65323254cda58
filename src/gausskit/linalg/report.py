"""Where verdicts go: to arrays with one for each matrix, or to a summary of a few words.

kernels/status.cl has the summary's layout.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.linalg.results import Status

Progress = Callable[[float], None]

# What a report wants.
EACH, SUMMARY = 1, 2

_NAMED = 5
_UNSTABLE, _RCOND, _TALLIES = 0, 1, 2
_WORDS = _TALLIES + 3 * (1 + _NAMED)
_ALL_BITS = 2**32 - 1
# Millions of random matrices always hold a bad one, and a clearing for each call would show.
_CLEARED_AT_ONCE = 64


class Report(NamedTuple):
    """Where work reports on its matrices, and on its progress. An unwanted array is a stand-in."""

    status: Any
    rcond: Any
    summary: Any
    # The number of the first matrix, in the batch that the summary is about.
    first: int
    wants: int
    progress: Progress | None = None

    @staticmethod
    def of_each(status: Any, rcond: Any, progress: Progress | None = None) -> Report:
        return Report(status, rcond, status, 0, EACH, progress)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """For a kernel's REPORT_PARAMETERS."""
        return self[:5]

    def part(self, start: int, stop: int, count: int) -> Report:
        """For some of the ``count`` matrices."""
        if stop - start == count:
            return self
        status, rcond = self.status, self.rcond
        if self.wants & EACH:
            status, rcond = (array.reshape(count)[start:stop] for array in (status, rcond))
        progress = share_of(self.progress, start, stop, count)
        return Report(status, rcond, self.summary, self.first + start, self.wants, progress)


def share_of(progress: Progress | None, start: int, stop: int, count: int) -> Progress | None:
    return progress and (lambda done: progress((start + done * (stop - start)) / count))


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
    if worst > Status.NOT_FINITE and (status == Status.NOT_FINITE).any():
        worst = Status.NOT_FINITE
    places = np.flatnonzero(status == worst)
    lowest = 0.0 if rcond is None else float(np.ravel(rcond)[places].min())
    return Trouble(worst, len(places), places[:_NAMED].tolist(), lowest)


class Summaries:
    """One device's summaries, used in its session.

    A kernel that finds trouble also sets an alarm in the host's memory, if it can reach that. So a
    call with none saves the download, which is a sixth of a short one.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._clean: list[Array] = []
        self._landing, alarm = (device.pinned((size,), np.uint32) for size in (_WORDS, 1))
        address = device.address_of(alarm)
        self._alarm, self._is_heard = alarm.data, bool(address)
        self._alarm[0] = not address
        self._blank = np.zeros((_CLEARED_AT_ONCE, _WORDS + 2), np.uint32)
        self._blank.view(np.uint64)[:, -1] = address
        # The alarm may be any of theirs. That of an interrupted call is never read.
        self._unread = 0

    def take(self) -> Array:
        """A summary that holds zeros."""
        if not self._clean:
            stock = self._device.empty(self._blank.shape, np.uint32)
            self._device.upload(stock, self._blank, wait=False)
            self._clean = [stock[number, :_WORDS] for number in range(_CLEARED_AT_ONCE)]
        self._unread += 1
        return self._clean.pop()

    def words(self, summary: Array) -> list[int]:
        """Wait for the device and read a summary, which the caller gives up."""
        self._device.download(self._landing, summary)
        self._unread -= 1
        words: list[int] = self._landing.tolist()
        if not any(words):
            self._clean.append(summary)
            if self._is_heard and not self._unread:
                self._alarm[0] = 0
        return words

    def trouble(self, summary: Array, dtype: np.dtype[Any]) -> Trouble | None:
        """As ``words``, for matrices of that type. Unstable ones are neither counted nor named."""
        # The alarm outlasts its trouble by a call, so each of a run of bad batches waits once.
        if not self._alarm[0]:
            self._device.finish()
            if not self._alarm[0]:
                self._unread -= 1
                self._clean.append(summary)
                return None
        words = self.words(summary)
        if not any(words):
            return None
        if words[_UNSTABLE]:
            return Trouble(Status.UNSTABLE, 0, [], 0.0)
        status, tally = 3, _WORDS - (1 + _NAMED)
        while not words[tally]:
            status, tally = status - 1, tally - (1 + _NAMED)
        matrices, *keys = words[tally : tally + 1 + _NAMED]
        bits = (words[_RCOND] ^ _ALL_BITS).to_bytes(4, "big")
        lowest = struct.unpack_from(">d" if dtype.char in "dD" else ">f", bits + bytes(4))[0]
        return Trouble(status, matrices, [key ^ _ALL_BITS for key in keys[:matrices]], lowest)


def summaries_of(device: Device) -> Summaries:
    return device.cached(Summaries, lambda: Summaries(device))
