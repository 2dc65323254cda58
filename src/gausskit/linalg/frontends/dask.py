"""Dask arrays in and out: one ordinary call for each chunk of the batch.

A worker's devices and kernels belong to its process, so they stay from one task to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from gausskit.device import selection
from gausskit.linalg.run import call as dispatch
from gausskit.linalg.run.call import Call
from gausskit.linalg.run.tasks import Task


def run(kind: type[Task], values: Sequence[Any], call: Call) -> tuple[list[Any], str]:
    for option, instead in (("out", "dask.array.store"), ("progress", "Dask's diagnostics")):
        if getattr(call, option) is not None:
            raise TypeError(f"{option}= does not apply to Dask arrays. Use {instead}.")
    if call.checkpoint is not None:
        raise TypeError(
            "checkpoint= does not apply to Dask arrays. Dask repeats lost chunks itself."
        )
    arrays = [_chunked(value, name) for value, name in zip(values, "ab", strict=False)]
    stand_ins = [np.broadcast_to(np.zeros((), array.dtype), array.shape) for array in arrays]
    task = kind(stand_ins, call.precision)
    # Only the name travels, and each worker opens a device of its own.
    device = selection.requested(call.device)
    name = device if isinstance(device, str) else device.info.id
    call = call._replace(device=None if call.device is None and name == "auto" else name)

    batch = tuple(f"batch{axis}" for axis in range(len(task.batch)))
    arguments: list[Any] = []
    for array, core in zip(arrays, (("row", "column"), ("row", "side")), strict=False):
        axes = batch[len(batch) + 2 - array.ndim :] + core if array.ndim > 1 else core[:1]
        arguments += (array, axes)
    sizes, unified = da.unify_chunks(*arguments)
    arguments[::2] = unified
    for axis in batch:
        starts = np.cumsum((0, *sizes[axis][:-1]))
        arguments += (da.from_array(starts, chunks=1), (axis,))
    # The inputs are aligned already, and the starts have one entry for each chunk.
    together = da.blockwise(
        partial(_run_chunk, kind, call, len(arrays)),
        batch,
        *arguments,
        align_arrays=False,
        adjust_chunks={axis: sizes[axis] for axis in batch},
        concatenate=True,
        token=f"gausskit-{task.name}",
        meta=np.empty((0,) * len(batch), object),
    )

    like = next(value for value in values if dispatch.is_lazy(value))
    outputs = []
    for number, (output, (shape, dtype)) in enumerate(task.outputs.items()):
        if call.strict and output == "status":
            break
        new_axes = dict(zip(("row", "column"), shape, strict=False))
        meta = np.empty_like(meta_from_array(like), dtype, shape=(0,) * len(batch + shape))
        axes = (*batch, *new_axes)
        options = {"new_axes": new_axes, "meta": meta, "token": f"gausskit-{output}"}
        outputs.append(da.blockwise(getitem, axes, together, batch, number, None, **options))
    return outputs, name


def _run_chunk(kind: type[Task], call: Call, operands: int, *blocks: Any) -> list[Any]:
    origin = tuple(int(start[0]) for start in blocks[operands:])
    return dispatch.run(kind, blocks[:operands], call._replace(origin=origin))[0]


def _chunked(value: Any, name: str) -> Any:
    if not dispatch.is_lazy(value):
        value = value if hasattr(value, "shape") else np.asarray(value)
        # Cut finely here, it would make the Dask operand's chunks fine too.
        return da.from_array(value, chunks=-1)
    if np.isnan(value.shape).any():
        raise ValueError(f"the sizes of {name}'s chunks are unknown. Call .compute_chunk_sizes().")
    core = range(max(value.ndim - 2, 0), value.ndim)
    if any(value.numblocks[axis] > 1 for axis in core):
        mended = {**dict.fromkeys(range(core.start), "auto"), **dict.fromkeys(core, -1)}
        raise ValueError(
            f"each matrix must lie in one chunk, but those of {name} are split into "
            f"{' x '.join(str(value.numblocks[axis]) for axis in core)}. "
            f"Pass {name}.rechunk({mended})."
        )
    return value
