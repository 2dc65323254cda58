"""A CUDA card as it is used while a caller captures a graph.

A graph replays addresses, so it must hold nothing that the card's pool or workspaces may reuse.
This second face of the card shares its compiled kernels, keeps no workspace, and takes all memory
from the caller, whose allocator reserves it for the graph. It never waits or transfers.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NoReturn, cast

from cupy.cuda import runtime

from gausskit.device.backends.cublas import _WORKSPACE_BYTES, Cublas
from gausskit.device.backends.cuda import CudaDevice, CudaKernel
from gausskit.device.contract import Kept, Kernel


class CapturingDevice(CudaDevice):
    def __init__(self, card: CudaDevice, allocate: Callable[[int], Any]) -> None:
        super().__init__(card.ordinal)
        self._card, self._callers_allocate = card, allocate
        self.tuning, self._lock = card.tuning, card._lock
        self._cached_revision = self.tuning.revision
        # Launches in a graph are never timed.
        self._recording = True

    @cached_property
    def cublas(self) -> Cublas:
        """For one session: the card's handle, which a capture cannot make, on other memory."""
        if "cublas" not in vars(self._card):
            raise TypeError(
                "cuBLAS cannot start while a CUDA graph is captured. Make this call once before."
            )
        products = copy.copy(self._card.cublas)
        products._stream, products._lane = self.launch_stream, lambda: self._lane
        products._workspaces = _OnDemand(lambda: self._allocate(_WORKSPACE_BYTES))
        products._bound = self._card.cublas._bound = None
        return products

    @cached_property
    def largest_cluster(self) -> int:
        return vars(self._card).get("largest_cluster") or super().largest_cluster

    def kernel(self, *arguments: Any, **options: Any) -> Kernel:
        kernel = copy.copy(cast(CudaKernel, self._card.kernel(*arguments, **options)))
        kernel._device = self
        return kernel

    def require(self, nbytes: int, what: str, *, largest: int = 0) -> None:
        """The caller's allocator reports for itself."""

    def keep(self, key: Hashable, nbytes: int, make: Callable[[], Kept]) -> Kept:
        return make()

    def record(self, commands: Callable[[], None]) -> Callable[[], None]:
        return commands

    def finish(self, event: Any = None) -> None:
        """Waiting for an event only paces the launches, and these have yet to run."""
        if event is None:
            self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "this gausskit call needs the host, so it cannot be captured in a CUDA graph. Leave "
            "out precision='mixed' and equilibrate=True, or call it outside the capture."
        )

    _upload = _download = _refuse

    def _begin(self, queue: Any) -> None:
        self._callers_ordinal = runtime.getDevice()
        runtime.setDevice(self.ordinal)
        self._lanes[0] = queue

    def _end(self) -> None:
        vars(self).pop("cublas", None)
        if self._callers_ordinal != self.ordinal:
            self._restore_ordinal()

    def _allocate(self, nbytes: int) -> Any:
        return self._callers_allocate(nbytes)


class _OnDemand(dict[int, Any]):
    """A workspace for any lane."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __contains__(self, lane: object) -> bool:
        return True

    def __missing__(self, lane: int) -> Any:
        return self.setdefault(lane, self._make())
