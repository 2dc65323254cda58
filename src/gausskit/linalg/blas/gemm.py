"""C -= A B: cuBLAS on CUDA, and our own kernels on OpenCL GPUs and CPUs."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import tensor
from gausskit.linalg.blas.launching import (
    KERNELS,
    UNIT,
    cpu_vector_bytes,
    cpu_vector_reals,
    groups_for,
    round_up,
    stack,
)

_GPU_SOURCE = KERNELS / "gemm.cl"
_MMA_SOURCE = KERNELS / "gemm_mma.cl"
_CPU_SOURCE = KERNELS / "gemm_cpu.cl"

# Real multiply-adds in one launch, at most, for each compute unit. That is a third of a second on a
# core or in a consumer card's float64: inside a desktop's watchdog, and Ctrl-C's second.
_LONGEST_PER_UNIT = 1 << 30

_BAND = 8


class Products:
    def __init__(self, device: Device, dtype: np.dtype[Any]) -> None:
        self._device = device
        self._dtype = dtype
        self._sizes = device.tuning("blocked", dtype)
        per_unit = _LONGEST_PER_UNIT // (4 if dtype.kind == "c" else 1)
        self.longest = device.limits.compute_units * per_unit
        limits = device.limits
        self._on_opencl = self._on_cpu if limits.cpu_kernels else self._on_gpu
        if limits.matrix_units and self._sizes["mma_down"]:
            self._on_opencl = self._on_matrix_units
        # Is told the multiply-adds of each launch.
        self.on_launch: Callable[[int], None] | None = None
        # Scratch for split operands, which allows tensor cores.
        self.tensor_room: Array | None = None

    def subtract(self, c: Array, a: Array, b: Array) -> None:
        count, rows, columns = c.shape
        inner = a.shape[2]
        work = count * rows * columns * inner
        if not work:
            return
        side = max(rows, columns, inner)
        if work > self.longest and side > UNIT:
            cut = round_up(side // 2, 128 if side > 256 else UNIT)
            for part in (slice(cut), slice(cut, None)):
                if side == inner:
                    self.subtract(c, a[:, :, part], b[:, part])
                elif side == rows:
                    self.subtract(c[:, part], a[:, part], b)
                else:
                    self.subtract(c[:, :, part], a, b[:, :, part])
            return
        if self._device.info.backend == "cuda":
            self._on_cuda(c, a, b)
        else:
            self._on_opencl(c, a, b)
        if self.on_launch:
            self.on_launch(work)

    def subtract_upper(self, c: Array, a: Array, b: Array) -> None:
        """On and above the diagonal of a square or wide ``c``, where ``a`` is the adjoint of the
        first columns of ``b``. What lies below may change too.
        """
        (count, rows, columns), device = c.shape, self._device
        work = count * rows * (2 * columns - rows) // 2 * a.shape[2]
        if rows <= UNIT or not work:
            self.subtract(c, a, b)
            return
        if work > self.longest:
            cut = round_up(rows // 2, 128 if rows > 256 else UNIT)
            self.subtract_upper(c[:, :cut, :cut], a[:, :cut], b[:, :, :cut])
            self.subtract(c[:, :cut, cut:], a[:, :cut], b[:, :, cut:])
            self.subtract_upper(c[:, cut:, cut:], a[:, cut:], b[:, :, cut:])
            return
        # cuBLAS has a slow kernel for the triangles that its tiles do not divide.
        suits_herk = 0 < self._sizes["least_herk"] <= rows and rows % 128 == 0
        if device.info.backend != "cuda":
            self._on_opencl(c, a, b, True)
        elif count == 1 and not self.tensor_room and suits_herk:
            cast(Any, device).cublas.subtract_square(c[:, :, :rows], b[:, :, :rows])
            self.subtract(c[:, :, rows:], a, b[:, :, rows:])
        else:
            # Short strips waste less below the diagonal, and a small triangle needs no more.
            strip = self._sizes["herk_rows"]
            is_small = rows <= 4 * strip and self._dtype.char in "dD"
            self._on_cuda(c, a, b, strip // (1 + is_small))
        if self.on_launch:
            self.on_launch(work)

    def _on_cuda(self, c: Array, a: Array, b: Array, strip: int = 0) -> None:
        """With ``strip``, so many rows at a time, each time from the diagonal on."""
        device, rows = self._device, c.shape[1]
        cublas = cast(Any, device).cublas

        def subtract(a: Array, b: Array) -> None:
            if not 0 < strip < rows:
                cublas.subtract_product(c, a, b)
                return
            for top in range(0, rows, strip):
                part = slice(top, top + strip)
                cublas.subtract_product(c[:, part, top:], a[:, part], b[:, :, top:])

        if self.tensor_room and tensor.pays(device, c, a.shape[2]):
            tensor.subtract(device, c, a, b, self.tensor_room, bool(strip), subtract)
        else:
            subtract(a, b)

    def _on_matrix_units(self, c: Array, a: Array, b: Array, upper_only: bool = False) -> None:
        (count, rows, columns), sizes = c.shape, self._sizes
        down, across, height = sizes["mma_down"], sizes["mma_across"], sizes["mma_height"]
        tiles = count * (rows // (16 * down * height)) * (columns // (32 * across))
        if tiles < 2 * self._device.limits.compute_units:
            down, across, height = 2, 2, 2
        band = min(_BAND, groups_for(rows, 16 * down * height))
        shape: dict[str, Any] = {"DOWN": down, "ACROSS": across, "HEIGHT": height, "WIDTH": 4}
        kernel = self._device.kernel(
            _MMA_SOURCE, "subtract_product", dtype=self._dtype, group=32 * down * across, **shape
        )
        bands = groups_for(rows, 16 * down * height * band)
        groups = band * groups_for(columns, 32 * across), bands, count
        numbers = rows, columns, a.shape[2], upper_only, band
        kernel(groups, *stack(c), *stack(a), *stack(b), *numbers)

    def _on_gpu(self, c: Array, a: Array, b: Array, upper_only: bool = False) -> None:
        count, rows, columns = c.shape
        limits = self._device.limits
        side = self._sizes["product_side"] if limits.max_group >= 256 else 8
        each, depth = self._sizes["product_each"], self._sizes["product_depth"]
        tiles = count * groups_for(rows, side * each) * groups_for(columns, side * each)
        if each > 4 and (tiles < limits.compute_units or min(rows, columns) < side * each):
            each, depth = 4, 64 // self._dtype.itemsize
        kernel = self._device.kernel(
            _GPU_SOURCE,
            "subtract_product",
            dtype=self._dtype,
            group=side * side,
            SIDE=side,
            EACH=each,
            DEPTH=depth,
        )
        groups = groups_for(columns, side * each), groups_for(rows, side * each), count
        kernel(groups, *stack(c), *stack(a), *stack(b), rows, columns, a.shape[2], upper_only)

    def _on_cpu(self, c: Array, a: Array, b: Array, upper_only: bool = False) -> None:
        count, rows, columns = c.shape
        vector_bytes = cpu_vector_bytes(self._device)
        block_rows = self._sizes["product_rows"]
        kernel = self._device.kernel(
            _CPU_SOURCE,
            "subtract_product",
            dtype=self._dtype,
            group=1,
            VECTOR_REALS=cpu_vector_reals(self._device, self._dtype),
            # Twice this many sums must fit in registers: 32 of them come with 64-byte vectors.
            HEIGHT=8 if vector_bytes == 64 else 4,
            BLOCK_ROWS=block_rows,
            DEPTH=self._sizes["product_depth"],
        )
        strips = columns * self._dtype.itemsize // (2 * vector_bytes)
        groups = strips, groups_for(rows, block_rows), count
        kernel(groups, *stack(c), *stack(a), *stack(b), rows, columns, a.shape[2], upper_only)
