"""A row's random inputs, and the check of a result, both on the device.

Everything here runs in the caller's session.
"""

from abc import ABC, abstractmethod
from functools import partial
from itertools import count
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.bench import KERNELS
from gausskit.bench.rows import Row
from gausskit.classic.launching import groups_for, paced
from gausskit.device import copying
from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device

# Never met, so that every step pays for the stopping test and none is left out.
HEAT_TOLERANCE = 1e-30

_PARTIAL_MAXIMA = 1 << 18
_CELLS_PER_CPU_ITEM = 4096
_ROWS_IN_SUM = 1024
_SAMPLED_ELEMENTS = 1 << 18


def time_step(row: Row) -> float:
    """Nine tenths of the stable limit. Per-cell conductivities and capacities lie in [1, 2)."""
    return 0.9 / (2 * len(row.shape)) / (2 if row.variant == "materials" else 1)


class Workload(ABC):
    inputs: list[Array]

    def __init__(self, device: Device, row: Row, seed: int) -> None:
        self.device = device
        self.row = row
        self._dtype = self.result_dtype = np.dtype(row.dtype)
        self._real = np.dtype(row.real_dtype)
        self._seeds = count(seed << 8)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.inputs[-1].shape

    @abstractmethod
    def error(self, result: Array, steps: int) -> float:
        """A packed result's error, as a share of the most that passes. NaN does not pass."""

    def _run(self, file: str, name: str, out: Array, *arguments: Argument) -> Array:
        """Launch a work-item for each element of `out`."""
        group = min(256, self.device.limits.max_group)
        kernel = self.device.kernel(KERNELS / file, name, dtype=self._dtype, group=group)
        kernel((groups_for(out.size, group),), out, out.size, *arguments)
        return out

    def _new(self, *shape: int) -> Array:
        return self.device.empty(shape, self._dtype)

    def _uniform(self, shape: tuple[int, ...], low: float = -1, high: float = 1) -> Array:
        bounds = map(self._real.type, (low, high))
        return self._run("random.cl", "uniform", self._new(*shape), next(self._seeds), *bounds)


class MatrixWorkload(Workload):
    """Entries are uniform in [-1, 1), so a large batch holds some ill-conditioned matrices.

    For a method without `pivoting`, which takes one matrix, the diagonal is made heavy. So it is
    for positive definite and triangular matrices, which are therefore well conditioned.
    """

    def __init__(self, device: Device, row: Row, seed: int, *, pivoting: bool = True) -> None:
        super().__init__(device, row, seed)
        matrices, n, _ = row.shape
        self._a = self._uniform(row.shape)
        self._b = self._uniform((matrices, n, 1))
        if row.structure:
            # A row's other entries sum to less than n, and their spectrum ends near 1.2 √n.
            weight = self._real.type(min(n, 3 * sqrt(n)) * (1.5 if self._dtype.kind == "c" else 1))
            hermitian = int(row.structure == "pos")
            self._run("random.cl", "impose_structure", self._a, n, weight, hermitian)
        elif not pivoting:
            self._run("random.cl", "add_to_diagonal", self._a[0, 0], self._dtype.type(2 * sqrt(n)))
        given = self._a
        if row.variant == "transposed":
            # Each contestant transposes it back, as a view.
            given = copying.packed(device, self._a.transpose(0, 2, 1))
        self._sides = self._uniform(row.shape) if row.variant == "sides" else self._b
        inputs = [given, self._sides] if row.operation == "solve" else [given]
        self.inputs = inputs if matrices > 1 else [array[0] for array in inputs]

    def error(self, result: Array, steps: int) -> float:
        """By LAPACK's residual ratios, for the worst matrix."""
        n = self.row.shape[1]
        roundoff = float(np.finfo(self._dtype).eps) / 2
        if self.row.operation == "cholesky":
            # Leaving out a triangle of only one of the two factors shows anything that is in it.
            got = self._times(result, self._times(result, self._b, adjoint=True, upper=True))
            residuals = self._residuals(got, self._times(self._a, self._b), self._b, 1)
            return float(residuals.max()) / roundoff / 30
        if self.row.variant == "sides":
            x, b = self._times(result, self._b), self._times(self._sides, self._b)
            residuals = self._residuals(self._times(self._a, x), b, result, n)
            return float(residuals.max()) / roundoff / (30 * sqrt(n))
        if self.row.operation == "solve":
            residuals = self._residuals(self._times(self._a, result), self._b, result, 1)
            # LAPACK's own ratio on such matrices is about n / 250, and five times that passes.
            return float(residuals.max()) / roundoff / max(30, n / 50)
        # Applied to a random vector, I - A X is about √n times its 1-norm, so this is stricter than
        # LAPACK's test, which a wrong float32 inverse of order 16,384 can pass.
        right = self._times(self._a, self._times(result, self._b))
        left = self._times(self._a, self._times(result, self._b, adjoint=True), adjoint=True)
        residuals = np.minimum(*(self._residuals(got, self._b, result, n) for got in (right, left)))
        return float(residuals.max()) / roundoff / (30 * n)

    def _times(
        self, matrix: Array, vector: Array, *, adjoint: bool = False, upper: bool = False
    ) -> Array:
        matrices, n, _ = self.row.shape
        flags = int(adjoint), int(upper)
        product = self._new(matrices, n)
        return self._run("verify.cl", "multiply_vector", product, matrix, vector, n, *flags)

    def _residuals(self, got: Array, wanted: Array, x: Array, width: int) -> NDArray[Any]:
        matrices, n, _ = self.row.shape
        reals = partial(self.device.empty, dtype=self._real)
        sums = [
            self._run("verify.cl", "column_sums", reals((matrices, columns)), array, n, columns)
            for array, columns in ((self._a, n), (x, width))
        ]
        residuals = reals((matrices,))
        self._run("verify.cl", "scaled_residual", residuals, got, wanted, *sums, n, width)
        return self.device.to_host(residuals)


class DeterminantWorkload(Workload):
    """Entries are uniform in [-1, 1). The result is the logarithm of the determinant's size."""

    def __init__(self, device: Device, row: Row, seed: int) -> None:
        super().__init__(device, row, seed)
        self._a, self.result_dtype = self._uniform(row.shape), self._real
        self.inputs = [self._a if row.shape[0] > 1 else self._a[0]]

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.inputs[0].shape[:-2]

    def error(self, result: Array, steps: int) -> float:
        """A determinant has no residual, so a sample is held to LAPACK in double precision."""
        matrices, n, _ = self.row.shape
        # Odd, so as to meet every place in a work-group, and ending on the last matrix.
        stride = self._a.size // _SAMPLED_ELEMENTS | 1
        sample = slice((matrices - 1) % stride, None, stride)
        a = self.device.to_host(copying.packed(self.device, self._a[sample]))
        a = a.astype(np.result_type(a, float))
        wanted, got = np.linalg.slogdet(a)[1], self.device.to_host(result).ravel()[sample]
        # An error of ε in each entry moves it by about ε times the condition number.
        allowed = 30 * np.finfo(self._dtype).eps / 2 * (np.linalg.cond(a, "fro") + abs(wanted) + n)
        return float((abs(np.expm1(got - wanted)) / allowed).max())


class FitWorkload(Workload):
    """Entries are uniform in [-1, 1), so most of b is residual."""

    def __init__(self, device: Device, row: Row, seed: int) -> None:
        super().__init__(device, row, seed)
        self._a, self._b = self._uniform(row.shape), self._uniform((*row.shape[:2], 1))
        self.inputs = [array if row.shape[0] > 1 else array[0] for array in (self._a, self._b)]

    @property
    def result_shape(self) -> tuple[int, ...]:
        return *self.inputs[0].shape[:-2], self.row.shape[2], 1

    def error(self, result: Array, steps: int) -> float:
        """The residual is orthogonal to each column. In 2-norms this is stricter than LAPACK."""
        matrices, m, n = self.row.shape
        left = self._new(matrices, m, 1)
        self._run("verify.cl", "fit_residual", left, self._a, result, self._b, m, n)
        lengths, side = (np.sqrt(self._products(array, array).real) for array in (self._a, self._b))
        x = self.device.to_host(result).reshape(matrices, n)
        scale = side + np.linalg.norm(lengths * x, axis=1, keepdims=True)
        cosines = np.abs(self._products(self._a, left)) / lengths / scale
        return float(cosines.max()) / (float(np.finfo(self._dtype).eps) / 2) / 30

    def _products(self, a: Array, other: Array) -> NDArray[Any]:
        """Of each column with the same one of `other`, or with its only one."""
        matrices, m, n = a.shape
        sums = self._new(matrices, groups_for(m, _ROWS_IN_SUM), n)
        self._run(
            "verify.cl", "column_products", sums, a, other, m, n, other.shape[2], _ROWS_IN_SUM
        )
        return np.asarray(self.device.to_host(sums).sum(axis=1))


class HeatWorkload(Workload):
    """A field uniform in [-1, 1) between fixed faces."""

    def __init__(self, device: Device, row: Row, seed: int) -> None:
        super().__init__(device, row, seed)
        self.inputs = [self._uniform(row.shape)]
        if row.variant == "materials":
            self.inputs += [self._uniform(row.shape, 1, 2) for _ in ("conductivity", "capacity")]
        self._references: dict[int, Array] = {}

    def error(self, result: Array, steps: int) -> float:
        """Against one plain step per launch, in every cell. Rounding adds up as a random walk."""
        if steps not in self._references:
            self._references[steps] = self._step_plainly(steps)
        largest = self._new(min(result.size, _PARTIAL_MAXIMA))
        reference = self._references[steps]
        self._run("verify.cl", "largest_difference", largest, result, reference, result.size)
        allowed = 2 * sqrt(steps) * float(np.finfo(self._dtype).eps)
        return float(self.device.to_host(largest).max()) / allowed

    def _step_plainly(self, steps: int) -> Array:
        device, shape = self.device, self.row.shape
        initial, *materials = self.inputs
        on_cpu = device.limits.cpu_kernels
        run, group = (_CELLS_PER_CPU_ITEM, 1) if on_cpu else (1, min(256, device.limits.max_group))
        x, y, z = (*shape[::-1], 1, 1)[:3]
        step_heat = device.kernel(
            KERNELS / "reference_heat.cl",
            "step_heat",
            dtype=self._dtype,
            group=group,
            RUN=run,
            NDIM=len(shape),
            SIZE_X=x,
            SIZE_Y=y,
            SIZE_Z=z,
            MATERIALS=len(materials),
        )
        groups = groups_for(groups_for(x - 2, run) * y * z, group)
        arguments = *(materials or (initial, initial)), self._dtype.type(time_step(self.row))
        now, following = self._new(*shape), self._new(*shape)
        for field in (now, following):
            copying.copy(device, field, initial)
        for _ in paced(device, range(steps)):
            step_heat((groups,), following, now, *arguments)
            now, following = following, now
        return now


def make_problem(device: Device, row: Row, seed: int, *, pivoting: bool = True) -> Workload:
    if row.task == "heat":
        return HeatWorkload(device, row, seed)
    if row.operation == "lstsq":
        return FitWorkload(device, row, seed)
    if row.operation == "slogdet":
        return DeterminantWorkload(device, row, seed)
    return MatrixWorkload(device, row, seed, pivoting=pivoting)
