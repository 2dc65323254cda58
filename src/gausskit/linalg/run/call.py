"""Take a call from the caller's arrays to a task's outputs, wherever they live."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from gausskit.device.contract import Device
from gausskit.device.interop import NUMPY, Home, home_of
from gausskit.device.selection import DeviceChoice, open_device
from gausskit.errors import DeviceMemoryError
from gausskit.linalg import shortcut, stacks
from gausskit.linalg.lu.host import Stack
from gausskit.linalg.on_device import Progress
from gausskit.linalg.results import Status
from gausskit.linalg.run import cost as placement
from gausskit.linalg.run import streaming
from gausskit.linalg.run.tasks import Inverse, Solution, Task
from gausskit.linalg.shapes import real_type
from gausskit.linalg.summary import (
    LARGEST_BATCH,
    Trouble,
    summaries_of,
    trouble_in,
    trouble_in_summary,
)
from gausskit.linalg.verdicts import Culprits, Index, warn_of_conditioning
from gausskit.resume import Checkpointer


class Call(NamedTuple):
    """The options of a public function."""

    # Raise and warn, and leave out the verdicts.
    strict: bool
    device: DeviceChoice
    precision: str | None = None
    out: Stack | None = None
    progress: Progress | None = None
    checkpoint: Checkpointer | None = None
    # Where these matrices start in a Dask array.
    origin: Index = ()

    @property
    def is_plain(self) -> bool:
        extras = self.precision, self.progress, self.checkpoint
        return self.strict and self.out is None and extras == (None, None, None)


def run(kind: type[Task], values: Sequence[Any], call: Call) -> tuple[list[Any], str]:
    """The outputs as the caller's kind of array, and the name of the device that made them."""
    if any(map(is_lazy, values)):
        from gausskit.linalg.frontends import dask as lazy

        return lazy.run(kind, values, call)
    home = home_of(*values)
    operands = [home.view(value) for value in values]
    if home.device is not None and kind in (Inverse, Solution) and call.is_plain:
        chosen = cast(Device, home.choose(call.device))
        if launch := shortcut.find(chosen, operands):
            return [_run_shortcut(launch, kind, operands, home, call)], chosen.info.id
    task = kind(operands, call.precision)
    if call.out is not None:
        _check_out(call.out, home, task)
    if call.checkpoint is not None and home.device is not None:
        raise TypeError(f"checkpoint= is for NumPy input, but this is {home.kind}'s, on a device")
    how = run_whole if home.device is not None or task.is_empty else _run_streamed
    outputs, device = place_and_run(how, home, task, call)
    if call.out is not None:
        outputs[0] = call.out
    return outputs, name_of(device)


def is_lazy(value: Any) -> bool:
    return type(value).__module__.startswith("dask.array")


def name_of(device: Device | None) -> str:
    return "host" if device is None else device.info.id


def place_and_run(
    how: Callable[[Home, Task, Device | None, Call], list[Any]], home: Home, task: Task, call: Call
) -> tuple[list[Any], Device | None]:
    """The outputs, and the device that was chosen for them, None being the host."""
    wanted = home.choose(call.device)
    if wanted == "auto" and task.precision == "tensor":
        wanted = open_device("cuda")
    device = wanted if isinstance(wanted, Device) else None
    if wanted == "auto":
        matrices = prod(task.operands[0].shape[:-2])
        columns = task.k * prod(task.batch) // max(matrices, 1)
        device = placement.choose_automatically(task.dtype, matrices, task.n, columns)
    placement.check_suits(device, task.dtype, task.precision, from_host=home.device is None)
    try:
        outputs = how(home, task, device, call)
    except DeviceMemoryError:
        if device is None or wanted != "auto":
            raise
        outputs, device = how(home, task, None, call), None
    if call.progress:
        call.progress(1.0)
    return outputs, device


def session_of(device: Device | None, home: Home) -> AbstractContextManager[None]:
    return nullcontext() if device is None else device.session(home.queue)


def run_whole(home: Home, task: Task, device: Device | None, call: Call) -> list[Any]:
    """All at once, leaving on a device whatever the caller does not ask for."""
    given = _given(task, call)
    with session_of(device, home):
        if task.is_empty:
            return [home.give(device, array) for array in task.empty_outputs()[:given]]
        if device is None:
            return _conclude(home, task, None, call, task.on_host(cast(Any, task.operands)))
        summaries = summaries_of(device)
        summary = summaries.take() if call.strict else None
        operands = [stacks.on_device(device, operand, task.dtype) for operand in task.operands]
        arrays = task.on_device(device, operands, task.options(summary, call.progress))
        # Done before the wait below, so that it passes while the device works.
        shaped = zip(arrays[:given], task.output_shapes(), strict=False)
        outputs = [home.give(device, array.reshape(*shape)) for array, shape in shaped]
        if summary is None:
            return outputs
        trouble = trouble_in_summary(summaries.redeem(summary), task.dtype)
        if arrays[given].size > LARGEST_BATCH:
            trouble = trouble_in(*map(device.to_host, arrays[given:]))
        if trouble:
            _complain(task, home, device, trouble, call)
    return outputs


def _run_shortcut(
    launch: shortcut.Shortcut, kind: type[Task], operands: Sequence[Any], home: Home, call: Call
) -> Any:
    a = operands[0]
    answer, trouble = launch(home, a, operands[-1])
    # Millions of random matrices always warn, and that needs neither a task nor the device.
    if trouble and trouble.status == Status.ILL_CONDITIONED:
        warn_of_conditioning(Culprits(trouble, a.shape[:-2], call.origin), real_type(a.dtype))
    elif trouble:
        _complain(kind(operands, None), home, launch.device, trouble, call)
    return answer


def _run_streamed(home: Home, task: Task, device: Device | None, call: Call) -> list[Any]:
    with session_of(device, home):
        arrays = streaming.compute(
            task, device, out=call.out, progress=call.progress, checkpoint=call.checkpoint
        )
        judge = None if placement.lacks_float64(device, task.dtype) else device
        return _conclude(home, task, judge, call, arrays)


def _conclude(
    home: Home, task: Task, device: Device | None, call: Call, stacked: Sequence[Stack]
) -> list[Any]:
    """From outputs that are all on the host."""
    given = _given(task, call)
    arrays = [
        array.reshape(shape) for array, shape in zip(stacked, task.output_shapes(), strict=True)
    ]
    if call.strict and arrays[given].any() and (trouble := trouble_in(*arrays[given:])):
        task.complain(device, Culprits(trouble, task.batch, call.origin))
    return [home.give(None, array) for array in arrays[:given]]


def _complain(task: Task, home: Home, device: Device, trouble: Trouble, call: Call) -> None:
    with device.session(home.queue):
        task.complain(device, Culprits(trouble, task.batch, call.origin))


def _given(task: Task, call: Call) -> int:
    """How many of the outputs the caller gets."""
    return list(task.outputs).index("status") if call.strict else len(task.outputs)


def _check_out(out: Any, home: Home, task: Task) -> None:
    if home is not NUMPY or not isinstance(out, np.ndarray):
        raise TypeError("out= must be a NumPy array, memory-mapped or not, and so must the input")
    core, dtype = task.outputs["value"]
    shape = (*task.batch, *core)
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
    if not (out.flags.writeable and out.flags.c_contiguous):
        raise ValueError("out must be writable and C-contiguous. Open a file with mode 'w+'.")
    if any(np.may_share_memory(out, cast(Stack, operand)) for operand in task.operands):
        raise ValueError("out overlaps an input, and inputs are never changed. Give a new array.")
