"""A right-looking factorisation's order of work, block by block, in a padded matrix [A | B].

With look-ahead three queues run at once. The urgent one factors the next block, the session's
updates what lies beyond it, and a third works on the finished columns to the left.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gausskit.device.array import Array
from gausskit.device.contract import URGENT_LANE, Device
from gausskit.linalg.blas.gemm import Products
from gausskit.linalg.blas.launching import UNIT, fills
from gausskit.linalg.blas.tensor import DEPTH
from gausskit.linalg.blas.trsm import Triangles

_LEFT_LANE = URGENT_LANE + 1
_MOST_SCRATCH_ROWS = 1024


def scratch_rows(size: int) -> int:
    """Rows of scratch for an inverse: a twelfth of a large matrix keeps LU's within 2.2 n²."""
    rows = min(size // 12, _MOST_SCRATCH_ROWS)
    return max(rows - rows % (128 if rows >= 128 else UNIT), 2 * UNIT)


def tensor_room(count: int, size: int, columns: int, per_line: int) -> tuple[int, int]:
    """The shape of the scratch for split operands: a row for each queue."""
    return _LEFT_LANE + 1, count * (size + columns) * per_line


def in_scratch(scratch: Array, rows: int, columns: int) -> Array:
    """A packed matrix at the start of each row of ``scratch``."""
    shape, strides = (scratch.shape[0], rows, columns), (scratch.strides[0], columns, 1)
    return Array(scratch.buffer, scratch.dtype, shape, strides, scratch.offset)


class BlockSteps:
    def __init__(
        self, device: Device, work: Array, topic: str, *, invert: bool, tensor: int
    ) -> None:
        count, size, columns = work.shape
        self._sizes = sizes = dict(device.tuning(topic, work.dtype))
        if fills(device, count):
            # A batch has no use for short steps, and its products are best when they are deep.
            sizes |= {key[6:]: value for key, value in sizes.items() if key.startswith("batch_")}
        self._device, self._work = device, work
        self.products = Products(device, work.dtype)
        self.triangles = Triangles(device, work.dtype, self.products)
        block = min(sizes["block"], max(size // sizes["block_fraction"], sizes["least_block"]))
        block = max(block - block % (128 if block >= 128 else UNIT), UNIT)
        if tensor:
            block = min(block, DEPTH)
        if invert:
            block = min(block, scratch_rows(size))
        self._blocks = [range(top, min(top + block, size)) for top in range(0, size, block)]
        # A batch fills the device without it.
        self._looks_ahead = sizes["look_ahead"] and 4 * count < device.limits.compute_units + 4
        self._rooms = (
            device.empty(tensor_room(count, size, columns, tensor), work.dtype) if tensor else None
        )
        self.products.tensor_room = self._rooms and self._rooms[0]

    def forward(self) -> None:
        if self._looks_ahead:
            self._forward_looking_ahead()
            return
        for block in self._blocks:
            self._factor(block)
            self._update(block, range(block.stop, self._work.shape[2]))
            self._update_left(block)

    def _forward_looking_ahead(self) -> None:
        device, (_, size, columns) = self._device, self._work.shape
        updated = device.mark()
        with self._lane(URGENT_LANE):
            device.wait(updated)
            self._factor(self._blocks[0])
        for block, following in zip(
            self._blocks, [*self._blocks[1:], range(size, size)], strict=True
        ):
            with self._lane(URGENT_LANE):
                factored = device.mark()
                device.wait(updated)
                self._update(block, following)
                passed_on = device.mark()
                self._factor(following)
            device.wait(factored)
            self._update(block, range(following.stop, columns))
            updated = device.mark()
            # The left side overwrites the L that both other queues have been reading.
            with self._lane(_LEFT_LANE):
                device.wait(passed_on)
                device.wait(updated)
                self._update_left(block)
                finished = device.mark()
        device.wait(finished)

    @contextmanager
    def _lane(self, number: int) -> Iterator[None]:
        self.products.tensor_room = self._rooms and self._rooms[number]
        try:
            with self._device.lane(number):
                yield
        finally:
            self.products.tensor_room = self._rooms and self._rooms[0]

    def _factor(self, block: range) -> None:
        raise NotImplementedError

    def _update(self, block: range, later: range) -> None:
        """Bring some later columns, or rows, up to date with a factored block."""
        raise NotImplementedError

    def _update_left(self, block: range) -> None:
        """Whatever the finished columns need."""
