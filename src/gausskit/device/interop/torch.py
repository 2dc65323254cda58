"""PyTorch's tensors, on the CPU or a CUDA card."""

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
)

_NAMES = "bool uint8 int8 int16 int32 int64 float32 float64 complex64 complex128"
_TYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_TORCH_TYPES = {ours: theirs for theirs, ours in _TYPES.items()}
_PYTHON = torch._C.DispatchKey.Python
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor


class TorchCpuHome(Home):
    kind = "PyTorch"

    def view(self, value: Any) -> Operand:
        if not isinstance(value, torch.Tensor):
            return super().view(value)
        return np.asarray(_plain(value).detach().numpy())

    def _wrap(self, result: Any, device: Any) -> Any:
        return torch.from_numpy(result)


class TorchCudaHome(FrameworkHome):
    """Work goes to PyTorch's current stream, so its allocator needs no telling."""

    kind = "PyTorch"

    def __init__(self, device: Device, place: Any) -> None:
        self.device, self._place, self._index = device, place, place.index

    @property
    def queue(self) -> Any:
        # Kept factors come here with no tensor, and a trace would hold only their `torch.empty`.
        _refuse_tracing()
        # What PyTorch's own compiler calls. A Stream object takes longer to make than a launch.
        return torch._C._cuda_getCurrentRawStream(self._index)

    def empty(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        try:
            tensor = torch.empty(shape, dtype=_TORCH_TYPES[dtype], device=self._place)
        except torch.cuda.OutOfMemoryError:
            device.release_memory()
            try:
                tensor = torch.empty(shape, dtype=_TORCH_TYPES[dtype], device=self._place)
            except torch.cuda.OutOfMemoryError as error:
                raise device.too_large("the result", prod(shape) * dtype.itemsize) from error
        return Array(ResultMemory(tensor.data_ptr(), tensor), dtype, shape, packed_strides(shape))

    def view(self, value: Any) -> Operand:
        if not isinstance(value, torch.Tensor):
            return super().view(value)
        value = _plain(value)
        address, dtype = value.data_ptr(), _TYPES[value.dtype]
        excess = address % ALIGNMENT
        buffer = Foreign(address - excess, value)
        return Array(buffer, dtype, tuple(value.shape), value.stride(), excess // dtype.itemsize)

    def _wrap(self, result: Any, device: Any) -> Any:
        return result


_CPU = TorchCpuHome()


def torch_home(tensor: Any) -> Home:
    _refuse_tracing()
    if type(tensor) is not torch.Tensor and torch._C._dispatch_keys(tensor).has(_PYTHON):
        raise TypeError(
            f"a {type(tensor).__name__} does not keep its values in its own memory, so gausskit "
            "cannot read it. Pass a plain tensor, or use torch.linalg."
        )
    if tensor.is_cuda and not torch.version.hip:
        device = selection.open_device(f"cuda:{tensor.get_device()}")
        return device.cached(TorchCudaHome, lambda: TorchCudaHome(device, tensor.device))
    if tensor.is_cpu:
        return _CPU
    raise TypeError(
        f"a tensor on {tensor.device} cannot be used in place: only the CPU and NVIDIA's "
        "CUDA can. Pass tensor.cpu(), with device='opencl' to compute on that GPU."
    )


def _refuse_tracing() -> None:
    """A trace cannot see our kernels, and would replay one result whatever its input."""
    is_traced = torch._C._is_tracing()
    if is_in_torch_dispatch_mode():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        # Modes that only watch, such as a counter of operations, do no harm.
        is_traced = is_traced or get_proxy_mode() or torch._guards.active_fake_mode()
    if is_traced:
        raise TypeError(
            "gausskit cannot be traced by torch.jit.trace, torch.export, make_fx or fake tensors. "
            "Call it outside the traced code, or use torch.linalg there."
        )
    # Under most transforms even a new tensor is a wrapper with no memory.
    if torch._C._are_functorch_transforms_active() and _is_transformed(torch.empty(0)):
        raise _no_transforms()


def _no_transforms() -> TypeError:
    return TypeError(
        "gausskit cannot run under torch.func's grad, jvp, vmap or other transforms. Call it "
        "outside them (it takes batches as they are), or use torch.linalg there."
    )


def _plain(tensor: Any) -> Any:
    """The tensor with its values, and nothing more, in its memory."""
    if _is_transformed(tensor):
        raise _no_transforms()
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(
            "the tensor has a forward-mode tangent, which gausskit does not compute. Pass "
            "tensor.detach(), or use torch.linalg where derivatives must flow."
        )
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "the tensor requires gradients, which gausskit does not compute. Pass "
            "tensor.detach(), or use torch.linalg where gradients must flow."
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("gausskit works on dense tensors. Convert with .to_dense().")
    if tensor.dtype not in _TYPES:
        raise TypeError(f"{tensor.dtype} is not supported. Convert with .float().")
    # These are flags on a tensor, which its memory knows nothing of.
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        return tensor.clone()
    return tensor
