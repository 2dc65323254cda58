"""Who is timed, and how: gausskit's public calls and the textbook methods. Peers are next door."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gausskit
from gausskit.bench import clock
from gausskit.bench.problems import HEAT_TOLERANCE, Workload, time_step
from gausskit.bench.rows import Row
from gausskit.classic import inversion, rod
from gausskit.device import copying, interop
from gausskit.device.array import Array
from gausskit.device.contract import Device
from gausskit.device.interop.native import native

Routine = Callable[..., Any]


def plain_call(module: Any, row: Row) -> Routine:
    """The function that has the name of the row's operation. A determinant's sign is left out."""
    function: Routine = getattr(module, row.operation)
    if row.operation == "slogdet":
        return lambda a, **options: function(a, **options)[1]
    return function


def scipy_style_call(module: Any, row: Row) -> Routine:
    """The function for a row of matrices, from a module that has SciPy's names and keywords."""
    if row.operation == "lstsq":
        return lambda a, b, **options: module.lstsq(a, b, **options)[0]
    if row.structure == "tri":
        return partial(module.solve_triangular, lower=True)
    if row.operation == "cholesky":
        return partial(module.cholesky, lower=True)
    return partial(plain_call(module, row), **({"assume_a": "pos"} if row.structure else {}))


class Contestant(ABC):
    """One way of doing a row. Its data is made and its results are judged on `device`."""

    name: str
    role: str
    pivots = True
    # The calls that cost more than later ones, and do not count.
    warm_ups = 1

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def routine(self, row: Row) -> Routine | None:
        """What takes the row's inputs and returns its result; None to sit this row out."""

    def ways(self, row: Row) -> dict[str, Routine]:
        """Each routine that may be its fastest, by a name that is empty for the plain one."""
        routine = self.routine(row)
        return {"": routine} if routine else {}

    def steps(self, row: Row) -> int:
        """Heat is compared per step, so those with one pass per step may take fewer."""
        return max(row.steps // 32, min(row.steps, 8))

    def take(self, array: Array, row: Row) -> Any:
        """An input in the form that the routine wants. Not timed."""
        return self.device.to_host(array)

    def inputs(self, problem: Workload) -> list[Any]:
        a, *others = (self.take(array, problem.row) for array in problem.inputs)
        if problem.row.variant == "transposed":
            a = a.mT if hasattr(a, "mT") else a.transpose((0, 2, 1) if a.ndim == 3 else (1, 0))
        return [a, *others]

    def wait(self, result: Any) -> None:
        """Block until `result` is complete."""
        with self.device.session():
            self.device.finish()

    def view(self, result: Any) -> interop.Operand:
        return interop.home_of(result).view(result)

    def tidy(self) -> None:
        """Give back the memory that the last row took."""
        with self.device.session():
            self.device.release_memory()

    def measure(self, routine: Routine, problem: Workload, budget: float) -> tuple[float, float]:
        """The seconds per call or per step, and the error of the last timed result."""
        device, row = self.device, problem.row
        with device.session():
            inputs = self.inputs(problem)
            device.finish()

        def call() -> Any:
            result = routine(*inputs)
            self.wait(result)
            return result

        seconds, result = clock.wall_time(call, budget, warm_ups=self.warm_ups)
        viewed = self.view(result)
        if (viewed.shape, viewed.dtype) != (problem.result_shape, problem.result_dtype):
            raise ValueError(f"the result is {viewed.dtype} of shape {viewed.shape}")
        with device.session():
            array = viewed if isinstance(viewed, Array) else device.to_device(viewed)
            error = problem.error(copying.packed(device, array), self.steps(row))
        return seconds / self.steps(row), error


class Gausskit(Contestant):
    """The public functions, with their default checks, on arrays of the device's own kind."""

    role = "gausskit"
    # The first builds kernels, and the second may record their launches.
    warm_ups = 2

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.name = device.info.id
        self._choice: Any = device

    def routine(self, row: Row) -> Routine | None:
        if row.task == "heat":
            return partial(self._evolve, row)
        if row.variant == "tensor" and self.device.info.backend != "cuda":
            return None
        precision = {"precision": row.variant} if row.variant in ("tensor", "mixed") else {}
        return partial(scipy_style_call(gausskit, row), device=self._choice, **precision)

    def steps(self, row: Row) -> int:
        return row.steps

    def take(self, array: Array, row: Row) -> Any:
        return super().take(array, row) if row.variant == "numpy" else native(self.device, array)

    def _evolve(self, row: Row, u: Any, conductivity: Any = 1.0, capacity: Any = 1.0) -> Any:
        from gausskit.heat import evolve

        run = evolve(
            u,
            steps=row.steps,
            dt=time_step(row),
            conductivity=conductivity,
            capacity=capacity,
            tol=HEAT_TOLERANCE,
            device=self._choice,
        )
        if run.steps != row.steps:
            raise ValueError(f"the field came to rest after {run.steps} of {row.steps} steps")
        return run.u


class Automatic(Gausskit):
    """What a caller with NumPy arrays gets without naming a device."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.name = self._choice = "auto"

    def routine(self, row: Row) -> Routine | None:
        return super().routine(row) if row.variant == "numpy" else None


class Textbook(Contestant):
    """The classic programs' inverse and rod, at sizes that they finish in seconds."""

    name = role = "textbook"
    pivots = False
    warm_ups = 0

    def routine(self, row: Row) -> Routine | None:
        if row.dtype != "float32" or row.variant:
            return None
        orders = (1024, 4096) if self.device.info.is_gpu else (256,)
        if row.task == "inv" and row.shape[1] in orders:
            inversion.invert(np.eye(2, dtype=np.float32), self.device)
            return self._invert
        if row.is_small_grid and len(row.shape) == 1:
            self._diffuse(row, 1, rod.cold_rod(1))
            return partial(self._diffuse, row, self.steps(row))
        return None

    def take(self, array: Array, row: Row) -> Any:
        return super().take(array, row) if row.task == "heat" else array

    def view(self, result: interop.Operand) -> interop.Operand:
        return result

    def _invert(self, a: Array) -> Array:
        with self.device.session():
            return inversion.eliminate(self.device, a)[0]

    def _diffuse(self, row: Row, steps: int, u: Any) -> Any:
        run = rod.diffuse(
            self.device,
            u,
            max_steps=steps,
            threshold=HEAT_TOLERANCE,
            work_items=1024,
            group_factor=1,
            ratio=time_step(row),
        )
        return run.values
