"""The commonest differentiated call, with the least Python: small solves under plain autograd.

A solve waits for its verdicts, so the GPU idles through all the Python from there to the backward
pass's launch, and by the usual route for nearly as long as it works. Here both launches are made
ready once for each shape, autograd's node is made while the GPU works, and the forward kernel keeps
its factors. Whatever is unusual, in either pass, takes the usual route.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gausskit.device import selection
from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device, DeviceSession, end_interrupted_session
from gausskit.device.interop import uncompiled
from gausskit.device.interop.home import Foreign
from gausskit.device.interop.torch import TORCH_TYPES, raw_stream, torch_home
from gausskit.device.selection import DeviceChoice
from gausskit.linalg import gradients, verdicts
from gausskit.linalg.frontends.derivatives import PLAIN_SOLVE, StepRequest
from gausskit.linalg.frontends.torch import FRAMEWORK
from gausskit.linalg.report import summaries_of
from gausskit.linalg.results import Status
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.streaming import CPU_CHUNK

Tensors = tuple[Any, ...]

# Under gradients.SMALLEST_KEPT the kernels lose a little, but less than the Python that is saved.
_SMALLEST_ORDER = 12
_keys_of, _guards = torch._C._dispatch_keys, torch._C._dynamo.guards
_hooks_on_saving = torch._C._autograd._top_saved_tensors_default_hooks
_CLASSES = torch.Tensor, torch.nn.Parameter
_TYPES = {TORCH_TYPES[dtype]: dtype for dtype in map(np.dtype, "fdFD")}


def _keys_on(backend: str) -> int:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
    for kind in ("", "Autograd", "Autocast"):
        keys = keys.add(getattr(torch._C.DispatchKey, kind + backend))
    return int(keys.raw_repr())


# Any other layout, any wrapper and any lazy flag has dispatch keys of its own.
_PLAIN_KEYS = _keys_on("CPU"), *[_keys_on("CUDA")] * (not torch.version.hip)


def solve(a: Any, b: Any, options: Options) -> Any:
    """The answer, or None if the usual route must give it. ``a`` requires gradients."""
    strict, choice, out, progress, checkpoint = options[:5]
    if not (strict and out is None and progress is None and checkpoint is None):
        return None
    if not (torch.is_grad_enabled() and _is_plain(a) and _is_plain(b) and _is_unwatched()):
        return None
    # A checkpoint must save the same tensors when it runs again, perhaps in another mode or layout.
    if _hooks_on_saving(True):
        return None
    index, wanted = a.get_device(), selection.requested(choice)
    if index < 0 and wanted in ("auto", "host"):
        return None
    gpu = selection.open_device(wanted if index < 0 else f"cuda:{index}")
    key = a.shape, b.shape, a.dtype, b.dtype, index, b.get_device(), wanted
    passes = gpu.cached(key, lambda: _passes_for(a, b, choice))
    return passes and passes.forward(a, b)


def _is_plain(x: Any) -> bool:
    """Whether a tensor is packed, and no more than its memory."""
    return type(x) in _CLASSES and _keys_of(x).raw_repr() in _PLAIN_KEYS and x.is_contiguous()


def _is_unwatched() -> bool:
    """By anything but autograd."""
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
    )


def _passes_for(a: Any, b: Any, choice: DeviceChoice) -> _Passes | None:
    if not (
        a.ndim > 1
        and _SMALLEST_ORDER <= a.shape[-1] == a.shape[-2] <= gradients.LARGEST_ORDER
        and (b.shape, b.dtype, b.device) == ((*a.shape[:-1], 1), a.dtype, a.device)
        and a.dtype in _TYPES
        # A large batch in the host's memory is streamed.
        and 0 < a.nbytes <= (CPU_CHUNK if a.is_cpu else math.inf)
    ):
        return None
    gpu = gradients.gpu_for(choice, torch_home(a))
    return _Passes(gpu, a, choice) if gpu else None


class _Passes:
    """For tensors of one shape and type, in one place."""

    def __init__(self, gpu: Device, a: Any, choice: DeviceChoice) -> None:
        self.request = StepRequest(PLAIN_SOLVE, Options(True, choice))
        self._gpu, self._index, self._dtype = gpu, a.get_device(), _TYPES[a.dtype]
        self._batch = tuple(a.shape[:-2])
        self._solves = gradients.KeptSolves(gpu, tuple(a.shape), self._dtype, masks=False)
        # What PyTorch's own compiler calls. A session has set the card.
        empty = _guards._empty_strided_cuda if a.is_cuda else _guards._empty_strided_cpu
        self._new_columns, self._new_matrices, self._new_order = (
            partial(empty, shape, packed_strides(shape), TORCH_TYPES[dtype])
            for shape, dtype in self._solves.outputs
        )
        # A launch reads only an array's address, and these kernels need no special alignment.
        self._slots = [Array(Foreign(0, None), self._dtype, (), ()) for _ in range(6)]

    def forward(self, a: Any, b: Any) -> Any:
        if not (session := self._session()):
            return None
        try:
            with session:
                outputs = self._new_columns(), self._new_matrices(), self._new_order()
                summaries = summaries_of(self._gpu)
                summary = summaries.take()
                self._launch(self._solves.solve, (a, b), outputs, summary, summary, summary)
                answer = _Solved.apply(self, outputs, a, b)
                trouble = summaries.trouble(summary, self._dtype)
        except torch.cuda.OutOfMemoryError:
            return None
        except KeyboardInterrupt as interrupt:
            end_interrupted_session(interrupt)
            raise
        if trouble:
            if trouble.status != Status.ILL_CONDITIONED:
                return None
            verdicts.announce(verdicts.Subject(trouble, self._batch), self._dtype, PLAIN_SOLVE)
        return answer

    def backward(self, lu: Any, order: Any, x: Any, given: Any) -> tuple[Any, Any] | None:
        if not (session := self._session()):
            return None
        try:
            with session:
                outputs = self._new_matrices(), self._new_columns()
                self._launch(self._solves.pull, (lu, order, x, given), outputs)
        except torch.cuda.OutOfMemoryError:
            return None
        return outputs

    def _session(self) -> DeviceSession | None:
        """None in a graph's capture, which the default stream is never in."""
        stream = raw_stream(self._index) if self._index >= 0 else None
        is_captured = stream and torch.cuda.is_current_stream_capturing()
        return None if is_captured else self._gpu.session(stream)

    def _launch(
        self, kernel: Callable[..., None], inputs: Tensors, outputs: Tensors, *rest: Array
    ) -> None:
        if self._index >= 0:
            tensors = inputs + outputs
            for slot, tensor in zip(self._slots, tensors, strict=False):
                slot.buffer.ptr = tensor.data_ptr()
            kernel(*self._slots[: len(tensors)], *rest)
            return
        hosts = [np.from_dlpack(tensor.detach()) for tensor in inputs + outputs]
        arrays = [*map(self._gpu.to_device, hosts)]
        kernel(*arrays, *rest)
        for index in range(len(inputs), len(hosts)):
            self._gpu.download(hosts[index], arrays[index])


class _Solved(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, passes: _Passes, outputs: Tensors, a: Any, _: Any) -> Any:
        context.passes = passes
        context.save_for_backward(a, *outputs)
        return outputs[0]

    @staticmethod
    @uncompiled
    def backward(context: Any, given: Any) -> tuple[Any, ...]:
        (a, x, lu, order), passes, given = context.saved_tensors, context.passes, given.contiguous()
        both = None
        # A hook on saved tensors may have given back other types and layouts.
        is_as_saved = lu.dtype is x.dtype is given.dtype and order.dtype is torch.int32
        if is_as_saved and not torch.is_grad_enabled() and _is_plain(given) and _is_unwatched():
            both = passes.backward(lu.contiguous(), order.contiguous(), x.contiguous(), given)
        both = both or FRAMEWORK.gradients(passes.request, (a, None), [x], [given], True)
        return None, None, *both
