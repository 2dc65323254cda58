"""Blocked Householder QR, in place in a padded working matrix [A | B].

A block of reflections is Q = I - V inv(S) V', where S is the upper triangle of V' V with a unit
diagonal. So to apply it takes two products and a triangular solve. Each leaf updates the rest of
its block in that way, and each block all that lies beyond it.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.linalg.blas import copies
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.blas.launching import (
    UNIT,
    cpu_vector_reals,
    groups_for,
    pitch_for,
    power_of_two_within,
    round_up,
    stack,
)
from gausskit.linalg.blas.trsm import UNIT_LOWER, Triangle, Triangles
from gausskit.linalg.qr.layout import KERNELS

COPIES = KERNELS / "copies.cl"

_UNIT_UPPER = Triangle(is_upper=True, is_unit=True)
# A product's slices take at most this fraction of the matrix's memory.
_SLICES_FRACTION = 16
_LEAST_SLICE = 512
_SHORT = 1024
# The products take multiples of this.
_DEPTH = 16


class Blocking(NamedTuple):
    """A working matrix's sizes. The first ``size`` of its columns are factored."""

    matrices: int
    rows: int
    size: int
    columns: int
    block: int
    slices: int

    @staticmethod
    def of(device: Device, dtype: np.dtype[Any], count: int, m: int, n: int, k: int) -> "Blocking":
        sizes, size = device.tuning("qr", dtype), round_up(n)
        slices = min(sizes["slices"], power_of_two_within(m // _LEAST_SLICE or 1))
        slices = slices if count == 1 else 1
        rows = round_up(m, max(_DEPTH * slices, UNIT))
        block = min(sizes["block"], rows * size // (rows + size) // sizes["block_fraction"])
        block = max(block - block % (128 if block >= 128 else UNIT), UNIT)
        return Blocking(count, rows, size, size + round_up(k), block, slices)

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        return self.matrices, self.rows, pitch_for(self.columns)

    @property
    def terms(self) -> int:
        """Room for the slices of a product."""
        whole = self.block * self.columns
        return max(min(self.slices * whole, self.rows * self.size // _SLICES_FRACTION), whole)

    @property
    def elements(self) -> int:
        scratch = self.block * (2 * self.rows + self.columns + UNIT) + self.terms + self.size
        return prod(self.stored_shape) + self.matrices * scratch


class Reflections:
    """For a matrix whose first ``n`` columns are no padding."""

    def __init__(self, device: Device, dtype: np.dtype[Any], blocking: Blocking, n: int) -> None:
        count, rows, size, columns, block, _ = self._blocking = blocking
        self._device, self._n = device, n
        self.work = device.empty(blocking.stored_shape, dtype)[:, :, :columns]
        self.products = Products(device, dtype)
        self.triangles = Triangles(device, dtype, self.products)
        self._blocks = [range(left, min(left + block, size)) for left in range(0, size, block)]
        self._heads = device.empty((count, size), dtype)
        self._vectors = device.empty((count, rows, block), dtype)
        self._adjoints = device.empty((count, block, rows + UNIT), dtype)
        self._sums = device.empty((count, block, columns), dtype)
        self._terms = device.empty((count * blocking.terms,), dtype)
        self._factor_leaf = self._leaf_launcher()

    def factor(self, stop: int) -> None:
        """The columns up to ``stop`` are carried along."""
        self._device.zero(self._terms)
        for block in self._blocks:
            for left in block[::UNIT]:
                leaf = range(left, left + UNIT)
                self._factor_leaf(left)
                self._take(leaf, block)
                self._reflect(leaf, block, block.stop)
            self._reflect(block, block, stop)

    def multiply_sides(self) -> None:
        """B becomes Q B."""
        for block in reversed(self._blocks):
            self._take(block, block)
            sides, sums = self.work[:, :, self._blocking.size :], self._sums[:, : len(block)]
            vectors, square = self._vectors[:, :, : len(block)], sums[:, :, : len(block)]
            amounts = sums[:, :, self._blocking.size :]
            self._project(square, block, block, vectors)
            self._project(amounts, block, block, sides)
            self.triangles.solve(square, amounts, _UNIT_UPPER)
            self.products.subtract(sides[:, block.start :], vectors[:, block.start :], amounts)

    def _reflect(self, done: range, block: range, stop: int) -> None:
        """Apply the reflections of some of a block's columns to the later ones, up to ``stop``."""
        if stop == done.stop:
            return
        top, width = done.start, len(done)
        sums = self._sums[:, :width, : stop - top]
        # The working matrix has R for V's zeros, which does not reach the lower triangle of V' V.
        self._project(sums, done, block, self.work[:, :, top:stop])
        self.triangles.solve(sums[:, :, :width], sums[:, :, width:], UNIT_LOWER)
        vectors = self._vectors[:, top:, _within(done, block)]
        self.products.subtract(self.work[:, top:, done.stop : stop], vectors, sums[:, :, width:])

    def _first_row(self, top: int) -> int:
        """From where the rows divide evenly into any number of slices."""
        return top - top % (_DEPTH * self._blocking.slices)

    def _take(self, done: range, block: range) -> None:
        first, own = self._first_row(block.start), _within(done, block)
        columns = self.work[:, first:, done.start : done.stop]
        kernel, groups = copies.walker(self._device, COPIES, "take_vectors", columns)
        kernel(
            groups,
            *(*stack(self._vectors[:, first:, own]), *stack(self._adjoints[:, own, first:])),
            *(*stack(columns), self._heads[:, done.start :], self._heads.strides[0]),
            *(*columns.shape[1:], done.start - first),
        )

    def _project(self, sums: Array, done: range, block: range, columns: Array) -> None:
        """``sums`` = V' ``columns``. It is too small to fill a device, so its sums are sliced."""
        count, height, width = sums.shape
        first, blocking = self._first_row(done.start), self._blocking
        slices = min(blocking.slices, power_of_two_within(blocking.terms // (height * width)))
        terms = self._terms[: count * slices * height * width].reshape(
            count * slices, height, width
        )
        adjoints = self._adjoints[:, _within(done, block), first : blocking.rows]
        self.products.subtract(
            terms, _sliced(adjoints, 2, slices), _sliced(columns[:, first:], 1, slices)
        )
        kernel, groups = copies.walker(self._device, COPIES, "collect", sums, height)
        kernel(groups, *stack(sums), terms, slices, height, width)

    def _leaf_launcher(self) -> Callable[[int], None]:
        device, work, (count, rows, *_) = self._device, self.work, self._blocking
        limits, sizes, dtype = device.limits, device.tuning("qr", work.dtype), work.dtype
        steps: list[tuple[Any, ...]] = [()]
        groups, defines = 1, dict[str, Any]()
        if limits.cpu_kernels:
            source, group = "panel_cpu.cl", 1
            defines["VECTOR_REALS"] = cpu_vector_reals(device, dtype)
        else:
            source, each = "panel.cl", 4 * sizes["panel_registers"] // dtype.itemsize
            group = min(sizes["panel_group"], power_of_two_within(limits.max_group))
            # A lone short leaf of the widest type is quicker in smaller groups.
            is_short = sizes["relayed"] and count == 1 and dtype.itemsize == 16 and rows <= _SHORT
            if is_short or rows - UNIT <= group // 2 // UNIT * each:
                group //= 2
            groups = groups_for(rows - UNIT, group // UNIT * each) or 1
            relayed = sizes["relayed"] and groups > 1 and groups * count <= limits.compute_units
            defines |= {"ROWS": each, "RELAYED": int(relayed)}
            entries = UNIT * (UNIT * groups * 2 if relayed else 2 * (groups + UNIT))
            mail = device.empty((count, 1 + entries * dtype.itemsize // 8), np.uint64)
            device.zero(mail)
            step = UNIT + 1 if relayed or groups == 1 else 1
            steps = [(mail, first, first + step) for first in range(-1, UNIT, step)]
        kernel = device.kernel(KERNELS / source, "factor_leaf", dtype=dtype, group=group, **defines)

        def factor_leaf(top: int) -> None:
            leaf, heads = stack(work[:, top:, top:]), (self._heads[:, top:], self._heads.strides[0])
            for own in steps:
                kernel((groups, 1, count), *leaf, rows - top, self._n - top, *heads, *own)

        return factor_leaf


def _within(done: range, block: range) -> slice:
    return slice(done.start - block.start, done.stop - block.start)


def _sliced(matrices: Array, axis: int, slices: int) -> Array:
    """A stack of one matrix, as a stack of its equal slices along an axis."""
    if slices == 1:
        return matrices
    shape = [slices, *matrices.shape[1:]]
    shape[axis] //= slices
    strides = shape[axis] * matrices.strides[axis], *matrices.strides[1:]
    return Array(matrices.buffer, matrices.dtype, tuple(shape), strides, matrices.offset)
