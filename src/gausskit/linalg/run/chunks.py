"""Cut a broadcast batch into pieces that are each consecutive in its row-major order."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gausskit.linalg.blas.host import Stack
from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress, Report
from gausskit.linalg.run.plan import plan_for
from gausskit.linalg.run.work import Work, work_of
from gausskit.linalg.shapes import runs_of


@dataclass(slots=True)
class Chunk:
    start: int
    stop: int
    # Views. Where one repeats from the chunk before, by broadcasting, it is the same object.
    operands: Sequence[Stack]

    def nbytes(self, work: Work) -> int:
        """In and out."""
        inputs = sum(operand.size for operand in self.operands) * work.dtype.itemsize
        return inputs + (self.stop - self.start) * work.output_bytes


class ChunkRunner:
    """Runs the plan of each chunk. Chunks that share their matrices share the factors."""

    def __init__(self, place: Place, work: Work) -> None:
        self._place, self._work = place, work
        self._views: list[Any] = [None] * len(work.operands)
        self._arrays: list[Any] = [None] * len(work.operands)

    def repeats(self, chunk: Chunk, number: int) -> bool:
        """Whether that operand is at the place already."""
        return chunk.operands[number] is self._views[number]

    def run(
        self, chunk: Chunk, operands: Sequence[Any], progress: Progress | None = None
    ) -> list[Any]:
        """``operands`` are the chunk's, or copies at the place. Returns all the outputs, there."""
        plan = plan_for(self._place, work_of(self._work.operation, chunk.operands))
        for number, operand in enumerate(operands):
            if not self.repeats(chunk, number):
                self._arrays[number] = operand
        self._arrays, self._views = list(plan.upload(self._arrays)), list(chunk.operands)
        if self._work.systems.is_shared:
            self._arrays[0] = plan.factor(self._arrays[0], progress)
        count, values = chunk.stop - chunk.start, plan.work.values
        outputs = [
            self._place.empty((count, *core), to) for core, to in self._work.outputs.values()
        ]
        report = Report.of_each(outputs[values], outputs[-1], progress)
        plan.run(self._arrays, outputs[:values], report)
        return outputs


def chunk_size(work: Work, operands: Sequence[Stack], budget: int) -> int:
    """How many systems take at most ``budget`` bytes more than the first, in and out."""

    def nbytes(size: int) -> int:
        return next(chunks_of(work, operands, size)).nbytes(work)

    return bisect_right(range(1, work.count + 1), nbytes(1) + budget, key=nbytes)


def chunks_of(work: Work, operands: Sequence[Stack], size: int, start: int = 0) -> Iterator[Chunk]:
    """Chunks of at most ``size`` systems, from number ``start`` on."""
    batch = work.batch or (1,)
    wholes = [operand[(None,) * (len(batch) + 2 - operand.ndim)] for operand in operands]
    keys: list[object] = [None] * len(wholes)
    views = list(wholes)
    for first, stop, ranges in runs_of(batch, size, start):
        for number, whole in enumerate(wholes):
            parts = zip(ranges, whole.shape, strict=False)
            key = tuple(slice(None) if extent == 1 else part for part, extent in parts)
            if key != keys[number]:
                keys[number], views[number] = key, whole[key]
        yield Chunk(first, stop, list(views))
