"""Work on arrays in host memory: whole if that is little, or else a chunk at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from math import prod
from typing import cast

import numpy as np

from gausskit.device import timing
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.host_memory import require_host_memory
from gausskit.linalg import stacks
from gausskit.linalg.lu.host import Stack
from gausskit.linalg.on_device import Progress, fitting_engine
from gausskit.linalg.run.chunks import Chunk, chunk_bytes, chunk_size, chunks_of, output_bytes
from gausskit.linalg.run.cost import lacks_float64
from gausskit.linalg.run.tasks import Task
from gausskit.linalg.shapes import single_type
from gausskit.resume import Checkpointer, Rows, Session, open_session

# Bytes in and out for one chunk. A CPU's stay in its cache. A GPU's hide a launch, and hold enough
# large matrices for the blocked engine to take many at a time.
CPU_CHUNK = 4 << 20
GPU_CHUNK = 64 << 20
_LARGE_MATRIX_FACTOR = 8
_LARGE_MATRIX = 128
# Two chunks are under way at once, each with the engine's copies and workspace.
_CHUNKS_IN_MEMORY = 16


def compute(
    task: Task,
    device: Device | None,
    *,
    out: Stack | None,
    progress: Progress | None,
    checkpoint: Checkpointer | None,
) -> Sequence[Stack]:
    """The task's outputs, with one batch axis. Called in the session of ``device``, if any."""
    count = prod(task.batch)
    operands = cast(Sequence[Stack], task.operands)
    in_all = chunk_bytes(task, Chunk(0, count, list(operands)))
    if out is None:
        remedy = "Pass a memory-mapped array as out=, or split the batch."
        require_host_memory(count * output_bytes(task), "the result", remedy)
        if checkpoint is None and (count == 1 or in_all <= CPU_CHUNK):
            return _compute_whole(task, device, operands, progress)

    results = [
        out.reshape(count, *shape)
        if out is not None and name == "value"
        else np.empty((count, *shape), dtype)
        for name, (shape, dtype) in task.outputs.items()
    ]
    job: dict[str, object] = {
        "kind": task.name,
        "operands": list(operands),
        "precision": task.precision,
    }
    job["shape"] = results[0].shape
    budget = _budget(task, device)
    size = chunk_size(task, budget)
    with open_session(checkpoint, job) as session:
        saved = _restore(session, task, results, size)
        chunks = chunks_of(task, size, saved)
        largest = next(chunks_of(task, size))
        if size < count and _overlaps(task, device) and chunk_bytes(task, largest) <= 2 * budget:
            from gausskit.linalg.run.pipeline import Pipeline

            assert device is not None
            finished = Pipeline(device, task, largest, results).run(chunks)
        else:
            finished = _in_turn(task, device, chunks, results, progress)
        with closing(finished):
            for chunk in finished:
                if session.due():
                    rows = {
                        name: Rows(result[saved : chunk.stop], saved)
                        for name, result in zip(task.outputs, results, strict=True)
                    }
                    saved, note = chunk.stop, f"matrix {chunk.stop:,} of {count:,}"
                    session.save({"done": saved}, rows, note=note, append=True)
                if progress and chunk.stop < count:
                    progress(chunk.stop / count)
    return results


def _compute_whole(
    task: Task, device: Device | None, operands: Sequence[Stack], progress: Progress | None
) -> Sequence[Stack]:
    if device is None or lacks_float64(device, task.dtype):
        return task.on_host(operands, device)
    arrays = _upload(task, device, operands, {})
    outputs = task.on_device(device, arrays, task.options(progress=progress))
    return [device.to_host(output) for output in outputs]


def _in_turn(
    task: Task,
    device: Device | None,
    chunks: Iterable[Chunk],
    results: Sequence[Stack],
    progress: Progress | None,
) -> Generator[Chunk, None, None]:
    """Upload, compute and download each chunk before the next."""
    uploaded: dict[int, tuple[Stack, Array]] = {}
    for chunk in chunks:
        targets = [result[chunk.start : chunk.stop] for result in results]
        if device is None or lacks_float64(device, task.dtype):
            for target, output in zip(targets, task.on_host(chunk.operands, device), strict=True):
                target[...] = output.reshape(target.shape)
        else:
            options = task.options(progress=_share(progress, chunk, len(results[0])))
            outputs = task.on_device(
                device, _upload(task, device, chunk.operands, uploaded), options
            )
            for target, array in zip(targets, outputs, strict=True):
                device.download(target, array)
            del outputs, array
        yield chunk


def _upload(
    task: Task, device: Device, views: Sequence[Stack], uploaded: dict[int, tuple[Stack, Array]]
) -> list[Array]:
    """``uploaded`` holds each operand's last view and its copy, which serves again if it can."""
    if not uploaded:
        # Before a long upload, not after it.
        dtype = single_type(task.dtype) if task.precision == "mixed" else task.dtype
        uploads = sum(view.size for view in views) * task.dtype.itemsize
        fitting_engine(device, views[0].shape, task.k, dtype, uploads=uploads)
    for number, view in enumerate(views):
        if number not in uploaded or uploaded[number][0] is not view:
            uploaded.pop(number, None)
            uploaded[number] = view, stacks.on_device(device, view, task.dtype)
    return [uploaded[number][1] for number in range(len(views))]


def _share(progress: Progress | None, chunk: Chunk, count: int) -> Progress | None:
    if progress is None:
        return None
    return lambda part: progress((chunk.start + part * (chunk.stop - chunk.start)) / count)


def _budget(task: Task, device: Device | None) -> int:
    on_gpu = device is not None and device.info.is_gpu
    budget = GPU_CHUNK if on_gpu else CPU_CHUNK
    if task.n > _LARGE_MATRIX:
        budget *= _LARGE_MATRIX_FACTOR
    if device is None:
        return budget
    room = min(device.available_bytes() // _CHUNKS_IN_MEMORY, device.limits.max_allocation // 4)
    return min(budget, room)


def _overlaps(task: Task, device: Device | None) -> bool:
    """A CPU has nothing to overlap with, and a timing record wants its phases apart."""
    return (
        device is not None
        and not device.limits.cpu_kernels
        and not lacks_float64(device, task.dtype)
        and timing.current.get() is None
    )


def _restore(session: Session, task: Task, results: Sequence[Stack], size: int) -> int:
    """Fill in what an earlier run finished, and return how many systems that is."""
    if session.restored is None:
        return 0
    done: int = session.restored.values["done"]
    for name, result in zip(task.outputs, results, strict=True):
        for start in range(0, done, size):
            stop = min(start + size, done)
            result[start:stop] = session.restored.read(name, start, stop)
    return done
