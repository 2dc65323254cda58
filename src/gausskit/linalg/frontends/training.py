"""The commonest differentiated call, with the least Python: small solves under plain autograd.

A solve waits for its verdicts, so the GPU idles through all the Python from there to the backward
pass's launch, and by the usual route for nearly as long as it works. Here both launches are made
ready once for each shape, autograd's node is made while the GPU works, and the forward kernel keeps
its factors, whose memory the gradient takes over. Whatever is unusual, in either pass, takes the
usual route.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gausskit.device import selection
from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device, DeviceSession, end_interrupted_session
from gausskit.device.interop import uncompiled
from gausskit.device.interop.torch import TORCH_TYPES, raw_stream, torch_home
from gausskit.device.selection import DeviceChoice
from gausskit.linalg import gradients, verdicts
from gausskit.linalg.frontends.derivatives import PLAIN_SOLVE, StepRequest
from gausskit.linalg.frontends.torch import FRAMEWORK
from gausskit.linalg.report import summaries_of
from gausskit.linalg.results import Status
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.streaming import CPU_CHUNK

Tensors = Sequence[Any]

_address = torch.Tensor.data_ptr
_graph_is_kept = torch._C._autograd._get_current_graph_task_keep_graph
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
# A call is most often like the last that asked for the same device, whose cache owns these.
_latest: WeakValueDictionary[str | Device, _Passes] = WeakValueDictionary()


def solve(a: Any, b: Any, options: Options) -> Any:
    """The answer, or None if the usual route must give it. ``a`` requires gradients."""
    strict, choice, out, progress, checkpoint = options[:5]
    if not (strict and out is None and progress is None and checkpoint is None):
        return None
    # A checkpoint must save the same tensors when it runs again, perhaps in another mode or layout.
    if not (torch.is_grad_enabled() and _is_unwatched()) or _hooks_on_saving(True):
        return None
    wanted = selection.requested(choice)
    if (latest := _latest.get(wanted)) and latest.suits(a, b):
        return latest.forward(a, b)
    if not (_is_plain(a) and _is_plain(b)):
        return None
    index = a.get_device()
    if index < 0 and wanted in ("auto", "host"):
        return None
    gpu = selection.open_device(wanted if index < 0 else f"cuda:{index}")
    key = a.shape, b.shape, a.dtype, b.dtype, index, b.get_device(), wanted
    if not (passes := gpu.cached(key, lambda: _passes_for(a, b, choice))):
        return None
    _latest[wanted] = passes
    return passes.forward(a, b)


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
        and gradients.SMALLEST_KEPT <= a.shape[-1] == a.shape[-2] <= gradients.LARGEST_ORDER
        and (b.shape, b.dtype, b.device) == ((*a.shape[:-1], 1), a.dtype, a.device)
        and a.dtype in _TYPES
        # A large batch in the host's memory is streamed.
        and 0 < a.nbytes <= (CPU_CHUNK if a.is_cpu else math.inf)
    ):
        return None
    gpu = gradients.gpu_for(choice, torch_home(a))
    return _Passes(gpu, a, b, choice) if gpu else None


class _Passes:
    """For tensors of one shape and type, in one place."""

    def __init__(self, gpu: Device, a: Any, b: Any, choice: DeviceChoice) -> None:
        self.request = StepRequest(PLAIN_SOLVE, Options(True, choice))
        self._gpu, self._index, self._dtype = gpu, a.get_device(), _TYPES[a.dtype]
        self._batch, shape = tuple(a.shape[:-2]), tuple(a.shape)
        self._solves = gradients.KeptSolves(gpu, shape, self._dtype, masks=False, bare=a.is_cuda)
        # What PyTorch's own compiler calls. A session has set the card.
        empty = _guards._empty_strided_cuda if a.is_cuda else _guards._empty_strided_cpu
        self._new_columns, self._new_matrices, self._new_order = (
            partial(empty, shape, packed_strides(shape), TORCH_TYPES[dtype])
            for shape, dtype in self._solves.outputs
        )
        self._on_default_stream = gpu.session(0 if a.is_cuda else None)
        guards = _guards.TensorGuards(a, b, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._are_as_first, self._revision = guards.check, gpu.tuning.revision

    def suits(self, a: Any, b: Any) -> bool:
        """Whether they are like the first in class, keys, type, place, shape and strides."""
        return self._are_as_first(a, b) and self._revision == self._gpu.tuning.revision

    def forward(self, a: Any, b: Any) -> Any:
        if not (session := self._session()):
            return None
        try:
            with session:
                x, lu, order = self._new_columns(), self._new_matrices(), self._new_order()
                summaries, tensors = summaries_of(self._gpu), (lu, a, b, x, order)
                summary = summaries.take()
                if self._index >= 0:
                    at = summary.buffer.ptr + summary.offset * summary.dtype.itemsize
                    self._solves.solve(*map(_address, tensors), at, at, at)
                else:
                    self._from_host(self._solves.solve, tensors, (0, 3, 4), *[summary] * 3)
                answer = _Solved.apply(self, (x, lu, order, self._new_columns()), a, b)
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

    def backward(self, given: Any, kept: Tensors, is_last: bool) -> tuple[Any, Any] | None:
        """The last pass puts the matrix's gradient in the place of its factors."""
        x, lu, order, spare = kept
        if not (session := self._session()):
            return None
        try:
            with session:
                of_a, of_b = (lu, spare) if is_last else (self._new_matrices(), self._new_columns())
                tensors = given, x, lu, order, of_b, of_a
                if self._index >= 0:
                    self._solves.pull(*map(_address, tensors))
                else:
                    self._from_host(self._solves.pull, tensors, (4, 5))
        except torch.cuda.OutOfMemoryError:
            return None
        return of_a, of_b

    def _session(self) -> DeviceSession | None:
        """None in a graph's capture, which the default stream is never in."""
        if self._index < 0 or not (stream := raw_stream(self._index)):
            return self._on_default_stream
        return None if torch.cuda.is_current_stream_capturing() else self._gpu.session(stream)

    def _from_host(
        self, kernel: Callable[..., None], tensors: Tensors, written: Sequence[int], *rest: Array
    ) -> None:
        hosts = [np.from_dlpack(tensor.detach()) for tensor in tensors]
        arrays = [*map(self._gpu.to_device, hosts)]
        kernel(*arrays, *rest)
        for index in written:
            self._gpu.download(hosts[index], arrays[index])


class _Solved(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, passes: _Passes, outputs: Tensors, a: Any, _: Any) -> Any:
        x, *rest = outputs
        context.save_for_backward(a, x)
        # Those take long to unpack, so they serve only the usual route. It also raises if either
        # has been changed, or if the graph has been freed.
        context.passes = passes
        context.kept = [a.detach(), a._version, x._version, x.detach(), *rest]
        return x

    @staticmethod
    @uncompiled
    def backward(context: Any, given: Any) -> tuple[Any, ...]:
        passes, given, is_last = context.passes, given.contiguous(), not _graph_is_kept()
        if held := [*context.kept]:
            if is_last:
                context.kept.clear()
            a, a_version, x_version, *kept = held
            x = kept[0]
            is_as_saved = a._version == a_version and x._version == x_version
            fits = given.dtype is x.dtype and given.shape == x.shape and _is_plain(given)
            is_usual = is_as_saved and fits and not torch.is_grad_enabled() and _is_unwatched()
            if is_usual and (both := passes.backward(given, kept, is_last)):
                return None, None, *both
        a, x = context.saved_tensors
        return None, None, *FRAMEWORK.gradients(passes.request, (a, None), [x], [given], True)
