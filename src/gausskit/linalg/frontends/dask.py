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
from gausskit.labels import split_labels
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends import is_lazy
from gausskit.linalg.run import call
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.work import work_of


def run(operation: Operation, values: Sequence[Any], options: Options) -> tuple[list[Any], str]:
    """The outputs, and the name of the device that they will be made on."""
    for option, instead in (("out", "dask.array.store"), ("progress", "Dask's diagnostics")):
        if getattr(options, option) is not None:
            raise TypeError(f"{option}= does not apply to Dask arrays. Use {instead}.")
    if options.checkpoint is not None:
        raise TypeError(
            "checkpoint= does not apply to Dask arrays. Dask repeats lost chunks itself."
        )
    arrays = [_chunked(value, name) for value, name in zip(values, "ab", strict=False)]
    work = work_of(operation, arrays)
    # Only the name travels, and each worker opens a device of its own.
    device = selection.requested(options.device)
    name = device if isinstance(device, str) else device.info.id
    options = options._replace(device=None if options.device is None and name == "auto" else name)

    batch = tuple(f"batch{axis}" for axis in range(len(work.batch)))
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
        partial(_run_chunk, operation, options, len(arrays)),
        batch,
        *arguments,
        align_arrays=False,
        adjust_chunks={axis: sizes[axis] for axis in batch},
        concatenate=True,
        token=f"gausskit-{operation.name}",
        meta=np.empty((0,) * len(batch), object),
    )

    like = next(value for value in values if is_lazy(value))
    outputs = []
    for number, (output, (shape, dtype)) in enumerate(work.outputs.items()):
        if options.strict and output == "status":
            break
        new_axes = dict(zip(("row", "column"), shape, strict=False))
        meta = np.empty_like(meta_from_array(like), dtype, shape=(0,) * len(batch + shape))
        axes = (*batch, *new_axes)
        extras = {"new_axes": new_axes, "meta": meta, "token": f"gausskit-{output}"}
        outputs.append(da.blockwise(getitem, axes, together, batch, number, None, **extras))
    return outputs, name


def _run_chunk(operation: Operation, options: Options, operands: int, *blocks: Any) -> list[Any]:
    origin = tuple(int(start[0]) for start in blocks[operands:])
    return call.run(operation, blocks[:operands], options._replace(origin=origin))[0]


def _chunked(value: Any, name: str) -> Any:
    if not is_lazy(value):
        value = split_labels(value)[0]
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
