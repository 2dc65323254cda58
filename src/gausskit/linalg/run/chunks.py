"""Cut a broadcast batch into pieces that are each consecutive in its row-major order."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import cast

import numpy as np

from gausskit.linalg.lu.host import Stack
from gausskit.linalg.run.tasks import Task


@dataclass(slots=True)
class Chunk:
    start: int
    stop: int
    # Views. Where one repeats from the chunk before, by broadcasting, it is the same object.
    operands: list[Stack]


def chunk_size(task: Task, budget: int) -> int:
    """How many systems take at most ``budget`` bytes more than the first, in and out."""
    count = prod(task.batch)

    def nbytes(size: int) -> int:
        return chunk_bytes(task, next(chunks_of(task, size)))

    return bisect_right(range(1, count + 1), nbytes(1) + budget, key=nbytes)


def chunk_bytes(task: Task, chunk: Chunk) -> int:
    inputs = sum(operand.size for operand in chunk.operands) * task.dtype.itemsize
    return inputs + (chunk.stop - chunk.start) * output_bytes(task)


def output_bytes(task: Task) -> int:
    """For each system."""
    return sum(prod(shape) * dtype.itemsize for shape, dtype in task.outputs.values())


def chunks_of(task: Task, size: int, start: int = 0) -> Iterator[Chunk]:
    """Chunks of at most ``size`` systems, from number ``start`` on."""
    batch = task.batch or (1,)
    wholes = [
        cast(Stack, operand)[(None,) * (len(batch) + 2 - len(operand.shape))]
        for operand in task.operands
    ]
    keys: list[object] = [None] * len(wholes)
    views = list(wholes)
    while start < prod(batch):
        for axis in range(len(batch)):
            inner = prod(batch[axis + 1 :])
            if inner <= size and start % inner == 0:
                break
        *outer, first = map(int, np.unravel_index(start, batch)[: axis + 1])
        steps = min(size // inner, batch[axis] - first)
        ranges = [*(slice(place, place + 1) for place in outer), slice(first, first + steps)]
        for number, whole in enumerate(wholes):
            parts = zip(ranges, whole.shape, strict=False)
            key = tuple(slice(None) if extent == 1 else part for part, extent in parts)
            if key != keys[number]:
                keys[number], views[number] = key, whole[key]
        yield Chunk(start, start + steps * inner, list(views))
        start += steps * inner
