"""LU of matrices that stay on chip: each is read once, and its verdict comes in the same launch."""

from collections.abc import Sequence

from gausskit.device.array import Array
from gausskit.linalg.blas import batched, stacks, strips
from gausskit.linalg.blas.batched import Job, Option, Variant
from gausskit.linalg.blas.trsm import UNIT_LOWER, UPPER
from gausskit.linalg.determinants import Pivots, Swaps
from gausskit.linalg.factorisation import Factorisation, Factors, Goal, Launch
from gausskit.linalg.lu import crout
from gausskit.linalg.lu.layout import choose
from gausskit.linalg.places import OnDevice
from gausskit.linalg.report import Progress, Report

_IN_STRIPS = strips.encode((UNIT_LOWER, UPPER), reordered=True)


class BatchedLU(Factorisation):
    place: OnDevice

    def factor(self, a: Array, progress: Progress | None, *, estimate: bool = True) -> Factors:
        return _BatchedFactors(self.place, a, estimate)

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        if crout.suits(self.place.device, self.dtype, goal, count, self.n, sides):
            return crout.workspace_bytes(self.place.device, self.dtype, count, self.n)
        return count * self.n * (self.n * self.dtype.itemsize + 4) if goal == "factor" else 0

    def fuses(self, goal: Goal, count: int, sides: int) -> bool:
        """Few matrices with many right-hand sides fill the device only if those are dealt out."""
        device, n = self.place.device, self.n
        if goal == "solve" and strips.beats_fusing(device, self.dtype, n, sides):
            return False
        mapped = choose(device, self.dtype, n, Variant(Job.SUBSTITUTE, several_sides=True))
        return goal == "invert" or batched.shares_of(device, mapped, count, n, sides) == 1

    def solve(
        self, goal: Goal, operands: Sequence[Array], out: Array, report: Report
    ) -> Launch | None:
        a, b = operands[0], operands[-1]
        if crout.suits(self.place.device, self.dtype, goal, *b.shape):
            return crout.solve(self.place.device, operands, out, report)
        job = Job.SOLVE if goal == "solve" else Job.INVERT
        return batched.launch(self.place.device, choose, job, (a, b, out, a), report)

    def determinants(self, a: Array, values: Sequence[Array], report: Report) -> Launch | None:
        device = self.place.device
        if device.limits.cpu_kernels:
            return super().determinants(a, values, report)
        arrays = a, a, values[0], values[-1].reshape(a.shape[0])
        options = Option.DETERMINANT | Option.LOGARITHM * (len(values) - 1)
        return batched.launch(device, choose, Job.FACTOR, arrays, report, options)


class _BatchedFactors(Factors):
    """``order`` holds, for each row of ``lu``, the number of the row of A that it came from."""

    place: OnDevice

    def __init__(self, place: OnDevice, a: Array, estimate: bool) -> None:
        super().__init__(place, a.shape[0], a.dtype)
        self.lu = place.device.empty(a.shape, a.dtype)
        self.order = place.device.empty(a.shape[:2], "int32")
        self._report = Report.of_each(self.status, self.rcond)
        arrays, options = (a, a, self.lu, self.order), Option.ESTIMATES * estimate
        batched.launch(place.device, choose, Job.FACTOR, arrays, self._report, options)

    def solve(self, b: Array, out: Array, *, adjoint: bool = False) -> None:
        device, arrays = self.place.device, (self.lu, b, out, self.order)
        if not adjoint and strips.suits(device, self.dtype, b.shape[1], b.shape[2]):
            strips.solve(device, _IN_STRIPS, arrays, self._report._replace(wants=0))
        else:
            options = Option.ADJOINT * adjoint
            batched.launch(device, choose, Job.SUBSTITUTE, arrays, self._report, options)

    def pivots(self) -> Pivots:
        return Pivots(stacks.diagonals(self.lu), (Swaps.ORDER, self.order))
