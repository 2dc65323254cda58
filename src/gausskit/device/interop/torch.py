"""PyTorch's tensors, on the CPU or a CUDA card."""

from typing import Any

import numpy as np
import torch

from gausskit.device import selection
from gausskit.device.interop import Home, Operand

_NAMES = "bool uint8 int8 int16 int32 int64 float32 float64 complex64 complex128"
_TYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}


class TorchHome(Home):
    """Work goes to PyTorch's current stream, so its allocator needs no telling."""

    kind = "PyTorch"

    def __init__(self, tensor: Any) -> None:
        self._place = tensor.device
        if self._place.type == "cuda" and not torch.version.hip:
            self.device = selection.open_device(f"cuda:{self._place.index}")
        elif self._place.type != "cpu":
            raise TypeError(
                f"a tensor on {self._place} cannot be used in place: only the CPU and NVIDIA's "
                "CUDA can. Pass tensor.cpu(), with device='opencl' to compute on that GPU."
            )

    @property
    def queue(self) -> Any:
        return self.device and torch.cuda.current_stream(self._place).cuda_stream

    def _view(self, value: Any) -> Operand:
        if value.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                "the tensor requires gradients, which gausskit does not compute. Pass "
                "tensor.detach(), or use torch.linalg where gradients must flow."
            )
        if value.layout != torch.strided:
            raise TypeError("gausskit works on dense tensors. Convert with .to_dense().")
        if value.dtype not in _TYPES:
            raise TypeError(f"{value.dtype} is not supported. Convert with .float().")
        # Conjugation and negation are flags on a tensor, which its memory knows nothing of.
        value = value.detach().resolve_conj().resolve_neg()
        if self.device is None:
            return np.asarray(value.numpy())
        from gausskit.device.interop.cupy import from_address

        layout = _TYPES[value.dtype], tuple(value.shape), value.stride()
        return from_address(value.data_ptr(), *layout, owner=value, ordinal=self._place.index)

    def _wrap(self, result: Any, device: Any) -> Any:
        if self.device is None:
            return torch.from_numpy(result)
        if not result.size:
            return torch.from_numpy(np.empty(result.shape, result.dtype)).to(self._place)
        from gausskit.device.interop.cupy import to_cupy

        return torch.from_dlpack(to_cupy(result))
