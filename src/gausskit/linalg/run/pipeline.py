"""Stream chunks through a GPU, with both transfers overlapping the work.

While the device computes one chunk, the host stages the next into page-locked memory and copies
the previous one's results out of it. Each transfer has a queue of its own, and each staging area
has two halves that take turns.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.staging import Copiers
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.run.chunks import Chunk, ChunkRunner

# Clear of the lanes that factorisations use.
_UPLOADS, _DOWNLOADS = 8, 9


class Pipeline:
    """Used in the device's session. No chunk may be larger than ``largest``."""

    def __init__(
        self,
        device: Device,
        runner: ChunkRunner,
        dtype: np.dtype[Any],
        largest: Chunk,
        results: Sequence[Stack],
    ) -> None:
        self._device, self._runner, self._results = device, runner, results
        self._copiers = Copiers()
        self._inlets = [
            [
                (device.pinned((view.size,), dtype), device.empty((view.size,), dtype))
                for _ in range(2)
            ]
            for view in largest.operands
        ]
        size = largest.stop - largest.start
        self._outlets = [
            [device.pinned((size, *result.shape[1:]), result.dtype) for result in results]
            for _ in range(2)
        ]

    def run(self, chunks: Iterable[Chunk]) -> Generator[Chunk, None, None]:
        """Yield each chunk once its results are in place. The caller closes the iterator."""
        device = self._device
        # The pool's memory may still be in use by earlier work.
        device.finish()
        under_way: list[tuple[Chunk, list[Stack], Any, Sequence[Array]]] = []
        try:
            for chunk in chunks:
                outputs = self._runner.run(chunk, self._upload(chunk))
                under_way.append((chunk, *self._download(outputs), outputs))
                if len(under_way) == 2:
                    # The outputs stay out of the pool until they have been downloaded.
                    done = self._collect(*under_way[0][:3])
                    del under_way[0]
                    yield done
            for chunk, landed, event, _ in under_way:
                yield self._collect(chunk, landed, event)
        finally:
            self._copiers.close()
            for lane in (_UPLOADS, 0, _DOWNLOADS):
                with device.lane(lane):
                    device.finish()

    def _upload(self, chunk: Chunk) -> list[Any]:
        device, targets = self._device, list[Any](chunk.operands)
        with device.lane(_UPLOADS):
            for number, view in enumerate(chunk.operands):
                if self._runner.repeats(chunk, number):
                    continue
                self._inlets[number].reverse()
                staging, buffer = self._inlets[number][0]
                staging = staging[: view.size].reshape(view.shape)
                target = buffer[: view.size].reshape(*view.shape)
                self._copiers.copy(staging, view)
                device.upload(target, staging, wait=False)
                targets[number] = target
            uploaded = device.mark()
        device.wait(uploaded)
        return targets

    def _download(self, outputs: Sequence[Array]) -> tuple[list[Stack], Any]:
        device = self._device
        self._outlets.reverse()
        landing = [outlet[: outputs[0].shape[0]] for outlet in self._outlets[0]]
        computed = device.mark()
        with device.lane(_DOWNLOADS):
            device.wait(computed)
            for staging, output in zip(landing, outputs, strict=True):
                device.download(staging, output, wait=False)
            return landing, device.mark()

    def _collect(self, chunk: Chunk, landed: Sequence[Stack], event: Any) -> Chunk:
        self._device.finish(event)
        for result, staging in zip(self._results, landed, strict=True):
            self._copiers.copy(result[chunk.start : chunk.stop], staging)
        return chunk
