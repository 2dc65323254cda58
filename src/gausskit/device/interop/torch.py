"""PyTorch's tensors, on the CPU or a CUDA card."""

from math import prod
from typing import Any

import numpy as np
import torch

from gausskit.device import selection
from gausskit.device.array import Array, packed_strides
from gausskit.device.contract import Device
from gausskit.device.interop import ALIGNMENT, Foreign, FrameworkHome, Home, Operand, Result

_NAMES = "bool uint8 int8 int16 int32 int64 float32 float64 complex64 complex128"
_TYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_TORCH_TYPES = {ours: theirs for theirs, ours in _TYPES.items()}


class CpuHome(Home):
    kind = "PyTorch"

    def _view(self, value: Any) -> Operand:
        return np.asarray(_plain(value).detach().numpy())

    def _wrap(self, result: Any, device: Any) -> Any:
        return torch.from_numpy(result)


class CudaHome(FrameworkHome):
    """Work goes to PyTorch's current stream, so its allocator needs no telling."""

    kind = "PyTorch"

    def __init__(self, device: Device, place: Any) -> None:
        self.device, self._place, self._index = device, place, place.index

    @property
    def queue(self) -> Any:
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
        return Array(Result(tensor.data_ptr(), tensor), dtype, shape, packed_strides(shape))

    def _view(self, value: Any) -> Operand:
        value = _plain(value)
        address, dtype = value.data_ptr(), _TYPES[value.dtype]
        excess = address % ALIGNMENT
        buffer = Foreign(address - excess, value)
        return Array(buffer, dtype, tuple(value.shape), value.stride(), excess // dtype.itemsize)

    def _wrap(self, result: Any, device: Any) -> Any:
        return result


_CPU = CpuHome()


def torch_home(tensor: Any) -> Home:
    if tensor.is_cuda and not torch.version.hip:
        device = selection.open_device(f"cuda:{tensor.get_device()}")
        return device.cached(CudaHome, lambda: CudaHome(device, tensor.device))
    if tensor.is_cpu:
        return _CPU
    raise TypeError(
        f"a tensor on {tensor.device} cannot be used in place: only the CPU and NVIDIA's "
        "CUDA can. Pass tensor.cpu(), with device='opencl' to compute on that GPU."
    )


def _plain(tensor: Any) -> Any:
    """The tensor with its values, and nothing more, in its memory."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "the tensor requires gradients, which gausskit does not compute. Pass "
            "tensor.detach(), or use torch.linalg where gradients must flow."
        )
    if tensor.layout is not torch.strided:
        raise TypeError("gausskit works on dense tensors. Convert with .to_dense().")
    if tensor.dtype not in _TYPES:
        raise TypeError(f"{tensor.dtype} is not supported. Convert with .float().")
    # Conjugation and negation are flags on a tensor, which its memory knows nothing of.
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor
