"""The one word in which a device sums up a whole batch's verdicts."""

from functools import cache

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device


class Summaries:
    """One device's words, used in its session. Those that read zero are reused with no clearing."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._clean: list[Array] = []
        self._landing = device.pinned((1,), np.uint32)
        # For kernels whose summary nobody will read.
        self.ignored = self.take()

    def take(self) -> Array:
        """A word that holds zero."""
        if self._clean:
            return self._clean.pop()
        word = self._device.empty((1,), np.uint32)
        self._device.zero(word)
        return word

    def redeem(self, word: Array) -> int:
        """Wait for the device and read a word, which the caller gives up."""
        self._device.download(self._landing, word)
        bits: int = self._landing.item()
        if not bits:
            self._clean.append(word)
        return bits


summaries_of = cache(Summaries)
