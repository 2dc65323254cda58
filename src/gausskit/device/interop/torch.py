"""PyTorch's tensors, on the CPU or a CUDA card."""

from functools import cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gausskit.device import selection
from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device
from gausskit.device.interop.home import (
    ALIGNMENT,
    Foreign,
    FrameworkHome,
    Home,
    Operand,
    ResultMemory,
    TransformedError,
    Viewed,
)

_NAMES = "bool uint8 int8 int16 int32 int64 float32 float64 complex64 complex128"
_TYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
TORCH_TYPES = {ours: theirs for theirs, ours in _TYPES.items()}
_PYTHON = torch._C.DispatchKey.Python
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor
# What PyTorch's own compiler calls, in a third of torch.empty's time. A session has set the card.
_empty_on_card = torch._C._dynamo.guards._empty_strided_cuda


class LinAlgError(np.linalg.LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc]
    """PyTorch's is not NumPy's, and a caller with tensors may catch either."""


class TorchCpuHome(Home):
    kind = "PyTorch"

    def view(self, value: Any) -> Operand:
        return _on_host(_plain(value)) if isinstance(value, torch.Tensor) else super().view(value)

    def _wrap(self, result: Any, device: Any) -> Any:
        return torch.from_numpy(result)


class BareCudaHome(FrameworkHome):
    """Work goes to PyTorch's current stream, so its allocator needs no telling."""

    kind = "PyTorch"

    def __init__(self, device: Device, place: Any) -> None:
        self.device, self._index = device, place.index

    @property
    def queue(self) -> Any:
        return raw_stream(self._index)

    def empty(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        strides = packed_strides(shape)
        try:
            tensor = _empty_on_card(shape, strides, TORCH_TYPES[dtype])
        except torch.cuda.OutOfMemoryError:
            device.release_memory()
            try:
                tensor = _empty_on_card(shape, strides, TORCH_TYPES[dtype])
            except torch.cuda.OutOfMemoryError as error:
                raise device.too_large("the result", prod(shape) * dtype.itemsize) from error
        return Array(ResultMemory(tensor.data_ptr(), tensor), dtype, shape, strides)

    def _wrap(self, result: Any, device: Any) -> Any:
        return result


class TorchCudaHome(BareCudaHome):
    """For callers' own tensors, which may be more than their memory."""

    @property
    def queue(self) -> Any:
        # Kept factors come here with no tensor, and a trace would hold only their `torch.empty`.
        _refuse_tracing()
        stream = raw_stream(self._index)
        # The default stream cannot be captured.
        if stream and torch.cuda.is_current_stream_capturing():
            raise TransformedError(
                "this gausskit call cannot be captured in a CUDA graph, whose replays would use "
                "memory that has been freed. Call it outside the capture."
            )
        return stream

    def view(self, value: Any) -> Operand:
        return _on_card(_plain(value)) if isinstance(value, torch.Tensor) else super().view(value)


_CPU = TorchCpuHome()


def raw_stream(index: int) -> Any:
    # What PyTorch's own compiler calls. A Stream object takes longer to make than a launch.
    return torch._C._cuda_getCurrentRawStream(index)


def _on_host(tensor: Any) -> Operand:
    # After ``.numpy()`` a tensor could never be resized.
    return np.from_dlpack(tensor.detach())


def _on_card(tensor: Any) -> Operand:
    address, dtype = tensor.data_ptr(), _TYPES[tensor.dtype]
    excess = address % ALIGNMENT
    buffer = Foreign(address - excess, tensor)
    return Array(buffer, dtype, tuple(tensor.shape), tensor.stride(), excess // dtype.itemsize)


def is_captured(tensor: Any) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def viewed(tensor: Any) -> Viewed:
    """For a front end, which has taken care of every transform."""
    _refuse_foreign(tensor)
    if torch._C._functorch.is_legacy_batchedtensor(tensor):
        raise TypeError(
            "gausskit cannot run under is_grads_batched=True or vectorize=True. Leave that out, "
            "or use torch.func's vmap, jacrev or hessian."
        )
    tensor = _resolved(tensor)
    if tensor.is_cpu:
        return Viewed(_CPU, _on_host(tensor))
    card, place = selection.open_device(f"cuda:{tensor.get_device()}"), tensor.device
    device = _capturing(card, place) if is_captured(tensor) else card
    return Viewed(
        device.cached(BareCudaHome, lambda: BareCudaHome(device, place)), _on_card(tensor)
    )


@cache
def _capturing(card: Any, place: Any) -> Device:
    from gausskit.device.backends.cuda_capture import CapturingDevice

    def allocate(nbytes: int) -> Foreign:
        memory = torch.empty(nbytes, dtype=torch.uint8, device=place)
        return Foreign(memory.data_ptr(), memory)

    return CapturingDevice(card, allocate)


def torch_home(tensor: Any) -> Home:
    _refuse_tracing()
    _refuse_foreign(tensor)
    if tensor.is_cpu:
        return _CPU
    device = selection.open_device(f"cuda:{tensor.get_device()}")
    return device.cached(TorchCudaHome, lambda: TorchCudaHome(device, tensor.device))


def _refuse_foreign(tensor: Any) -> None:
    if type(tensor) is not torch.Tensor and torch._C._dispatch_keys(tensor).has(_PYTHON):
        raise TypeError(
            f"a {type(tensor).__name__} does not keep its values in its own memory, so gausskit "
            "cannot read it. Pass a plain tensor, or use torch.linalg."
        )
    if not (tensor.is_cuda and not torch.version.hip) and not tensor.is_cpu:
        raise TypeError(
            f"a tensor on {tensor.device} cannot be used in place: only the CPU and NVIDIA's "
            "CUDA can. Pass tensor.cpu(), with device='opencl' to compute on that GPU."
        )


def is_traced() -> bool:
    if not is_in_torch_dispatch_mode():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    # Modes that only watch, such as a counter of operations, do no harm.
    return bool(get_proxy_mode() or torch._guards.active_fake_mode())


def _refuse_tracing() -> None:
    """A trace cannot see our kernels, and would replay one result whatever its input."""
    if torch._C._is_tracing() or is_traced():
        raise (TypeError if torch._C._is_tracing() else TransformedError)(
            "this gausskit call cannot be traced by torch.jit.trace, torch.export, make_fx or fake "
            "tensors. Call it outside the traced code, or use torch.linalg there."
        )
    # Under most transforms even a new tensor is a wrapper with no memory.
    if torch._C._are_functorch_transforms_active() and _is_transformed(torch.empty(0)):
        raise _no_transforms()


def _no_transforms() -> TypeError:
    return TransformedError(
        "this gausskit call cannot run under torch.func's grad, jvp, vmap or other transforms. "
        "Call it outside them, or use torch.linalg there."
    )


def dtype_of(tensor: Any) -> np.dtype[Any]:
    """Refuses the tensors that gausskit has no use for."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("gausskit works on dense tensors. Convert with .to_dense().")
    if tensor.dtype not in _TYPES:
        raise TypeError(f"{tensor.dtype} is not supported. Convert with .float().")
    return _TYPES[tensor.dtype]


def _plain(tensor: Any) -> Any:
    """The tensor with its values, and nothing more, in its memory."""
    if _is_transformed(tensor):
        raise _no_transforms()
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise TransformedError(
            "the tensor has a forward-mode tangent, which this gausskit call does not compute. "
            "Pass tensor.detach(), or use torch.linalg where derivatives must flow."
        )
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TransformedError(
            "the tensor requires gradients, which this gausskit call does not compute. Pass "
            "tensor.detach(), or use torch.linalg where gradients must flow."
        )
    dtype_of(tensor)
    return _resolved(tensor)


def _resolved(tensor: Any) -> Any:
    # These are flags on a tensor, which its memory knows nothing of.
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        return tensor.clone()
    return tensor
