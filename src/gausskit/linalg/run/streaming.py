"""Work on a batch in host memory a chunk at a time, with checkpoints."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from gausskit.device import timing
from gausskit.host_memory import require_host_memory
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.factorisation import Factors, Operation
from gausskit.linalg.places import Place
from gausskit.linalg.report import Progress, share_of
from gausskit.linalg.run.chunks import Chunk, ChunkRunner, chunk_size, chunks_of
from gausskit.linalg.run.pipeline import Pipeline
from gausskit.linalg.run.work import Work
from gausskit.resume import Checkpointer, Rows, Session, open_session

# Bytes in and out for one chunk. A CPU's stay in its cache. A GPU's hide a launch, and hold enough
# large matrices for a blocked factorisation to take many at a time.
CPU_CHUNK = 4 << 20
GPU_CHUNK = 64 << 20
_LARGE_MATRIX_FACTOR = 8
_LARGE_MATRIX = 128
# Two chunks are under way at once, each with its copies and workspace.
_CHUNKS_IN_MEMORY = 16


def is_needed(
    work: Work, operands: Sequence[Any], out: Stack | None, checkpoint: Checkpointer | None
) -> bool:
    """Factors are made and kept whole, and little work is done at once."""
    if not work.values or isinstance(operands[0], Factors):
        return False
    is_large = work.count > 1 and Chunk(0, work.count, operands).nbytes(work) > CPU_CHUNK
    return is_large or out is not None or checkpoint is not None


def compute(
    place: Place,
    work: Work,
    operands: Sequence[Stack],
    out: Stack | None,
    progress: Progress | None,
    checkpoint: Checkpointer | None,
) -> list[Stack]:
    """All the work's outputs, on the host. Called in the place's session."""
    count, device = work.count, place.device
    if out is None:
        remedy = "Pass a memory-mapped array as out=, or split the batch."
        require_host_memory(count * work.output_bytes, "the result", remedy)
    results = [
        out.reshape(count, *core)
        if out is not None and name == "value"
        else np.empty((count, *core), dtype)
        for name, (core, dtype) in work.outputs.items()
    ]
    # Stored checkpoints hold these keys.
    job: dict[str, Any] = {
        "kind": work.operation.name,
        "operands": list(operands),
        "precision": work.operation.precision,
        "shape": results[0].shape,
    }
    operation = work.operation
    # Only where they are used, so that a checkpoint from before these options still fits its job.
    for option in ("structure", "lower", "unit", "trans", "equilibrate"):
        if getattr(operation, option) != Operation._field_defaults[option]:
            job[option] = getattr(operation, option)
    if operation.method.reads_triangle:
        job["method"] = "cholesky" if operation.method.flops else "triangular"
    budget = _budget(place, work)
    size = chunk_size(work, operands, budget)
    with open_session(checkpoint, job, device=place.name) as session:
        saved = _restore(session, work, results, size)
        chunks = chunks_of(work, operands, size, saved)
        largest, runner = next(chunks_of(work, operands, size)), ChunkRunner(place, work)
        # A CPU has nothing to overlap with, and a timing record wants its phases apart.
        overlaps = size < count and largest.nbytes(work) <= 2 * budget and not timing.current.get()
        if overlaps and device and not device.limits.cpu_kernels:
            finished = Pipeline(device, runner, work.dtype, largest, results).run(chunks)
        else:
            finished = _in_turn(place, runner, chunks, results, progress)
        with closing(finished):
            for chunk in finished:
                if session.due():
                    rows = {
                        name: Rows(result[saved : chunk.stop], saved)
                        for name, result in zip(work.outputs, results, strict=True)
                    }
                    saved, note = chunk.stop, f"matrix {chunk.stop:,} of {count:,}"
                    session.save({"done": saved}, rows, note=note, append=True)
                if progress and chunk.stop < count:
                    progress(chunk.stop / count)
    return [array.reshape(shape) for array, (shape, _) in zip(results, work.results, strict=True)]


def _in_turn(
    place: Place,
    runner: ChunkRunner,
    chunks: Iterable[Chunk],
    results: Sequence[Stack],
    progress: Progress | None,
) -> Generator[Chunk, None, None]:
    """Upload, compute and download each chunk before the next."""
    download = place.device.download if place.device else np.copyto
    for chunk in chunks:
        share = share_of(progress, chunk.start, chunk.stop, len(results[0]))
        for result, output in zip(results, runner.run(chunk, chunk.operands, share), strict=True):
            download(result[chunk.start : chunk.stop], output)
        yield chunk


def _budget(place: Place, work: Work) -> int:
    device = place.device
    budget = GPU_CHUNK if device and device.info.is_gpu else CPU_CHUNK
    if work.n > _LARGE_MATRIX:
        budget *= _LARGE_MATRIX_FACTOR
    if device is None:
        return budget
    room = min(device.available_bytes() // _CHUNKS_IN_MEMORY, device.limits.max_allocation // 4)
    return min(budget, room)


def _restore(session: Session, work: Work, results: Sequence[Stack], size: int) -> int:
    """Fill in what an earlier run finished, and return how many systems that is."""
    if session.restored is None:
        return 0
    done: int = session.restored.values["done"]
    for name, result in zip(work.outputs, results, strict=True):
        for start in range(0, done, size):
            stop = min(start + size, done)
            result[start:stop] = session.restored.read(name, start, stop)
    return done
