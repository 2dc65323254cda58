"""What the benchmark times. A row's name is ``TASK/SIZE/TYPE``, perhaps with ``/VARIANT``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import ceil, pi, prod

import numpy as np

_NAME = re.compile(
    r"(?P<task>inv|solve|batch-inv|batch-solve|heat)/(?P<size>[1-9]\d*(x[1-9]\d*){0,2})"
    r"/(?P<type>float32|float64)(/(?P<variant>numpy|tensor|mixed|materials))?"
)
# By the number of dimensions: enough that a call's fixed costs are small beside its steps.
_HEAT_STEPS = (2048, 1024, 256)
_SMALL_GRID = 1 << 16
_SMALL_GRID_STEPS = 20000

_BOTH = ("float32", "float64")
_SINGLE = ("float32",)
_LARGE = ("inv", "solve")
_BATCH = ("batch-inv", "batch-solve")


@dataclass(frozen=True)
class Row:
    """One piece of work. `shape` is (count, n, n) for matrices, and the grid for heat."""

    name: str
    task: str
    shape: tuple[int, ...]
    dtype: str
    # numpy: from and to the host. tensor, mixed: that precision. materials: per cell.
    variant: str | None
    steps: int = 1

    @property
    def operation(self) -> str:
        return self.task.removeprefix("batch-")

    @property
    def nbytes(self) -> int:
        """Of the matrices, or of the field."""
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_small_grid(self) -> bool:
        """Whether the time of a step is latency, so that a rate would mislead."""
        return self.task == "heat" and prod(self.shape) < _SMALL_GRID

    def least_work(self) -> tuple[float, float]:
        """The operations and the bytes of traffic in one call, or in one unfused step of heat."""
        if self.task == "heat":
            return 0, self.nbytes * (4 if self.variant == "materials" else 2)
        count, n, _ = self.shape
        if self.operation == "inv":
            return count * 2 * n**3, 2 * self.nbytes
        return count * (2 * n**3 / 3 + 2 * n**2), self.nbytes * (1 + 2 / n)


def parse(name: str, *, gpu: bool) -> Row:
    """The row of that name. A batch holds 2²⁶ elements on a GPU, and 2²² on a CPU."""
    match = _NAME.fullmatch(name)
    if not match:
        raise ValueError(
            f"{name!r} matches no row and is no row's name. Try inv/3000/float64, "
            "batch-solve/6/float32, heat/500x500/float32 or 'heat/*'; --list shows the usual ones."
        )
    task, dtype, variant = match["task"], match["type"], match["variant"]
    sizes = tuple(map(int, match["size"].split("x")))
    variants = {"heat": "materials", "inv": "tensor", "solve": "tensor mixed"}.get(task, "")
    if variant not in (None, "numpy", *variants.split()):
        raise ValueError(f"{name}: {task} has no variant {variant}")
    if (variant, dtype) in (("tensor", "float64"), ("mixed", "float32")):
        raise ValueError(f"{name}: {variant} precision is not for {dtype}")
    if task == "heat":
        if min(sizes) < 3:
            raise ValueError(f"{name}: a grid needs 3 cells or more along each axis")
        steps = _SMALL_GRID_STEPS if prod(sizes) < _SMALL_GRID else _HEAT_STEPS[len(sizes) - 1]
        steps = min(steps // (2 if variant == "materials" else 1), _steps_to_settle(sizes))
        return Row(name, task, sizes, dtype, variant, steps)
    if len(sizes) > 1:
        raise ValueError(f"{name}: a matrix's size is one number, its order")
    elements = 1 << (22 if not gpu else 24 if variant == "numpy" else 26)
    count = max(elements // sizes[0] ** 2, 1) if task in _BATCH else 1
    return Row(name, task, (count, *sizes, *sizes), dtype, variant)


def _steps_to_settle(sizes: Sequence[int]) -> int:
    """About when the slowest mode has fallen by e. Much later the stopping test would end a run."""
    return ceil(2 * len(sizes) / sum((pi / (size - 1)) ** 2 for size in sizes))


def _names(
    tasks: Sequence[str], sizes: Sequence[int | str], dtypes: Sequence[str], variant: str = ""
) -> list[str]:
    return [
        f"{task}/{size}/{dtype}/{variant}".rstrip("/")
        for task in tasks
        for dtype in dtypes
        for size in sizes
    ]


GPU_ROWS = (
    *_names(_LARGE, (1024, 4096, 16384), _BOTH),
    *_names(["inv"], [8192], _SINGLE),
    *_names(_LARGE, (1000, 4001, 16001), _SINGLE),
    *_names(_LARGE, [16384], _SINGLE, "tensor"),
    *_names(["solve"], [16384], ["float64"], "mixed"),
    *_names(_BATCH, (4, 8, 16, 32, 64, 128), _BOTH),
    *_names(_BATCH, (3, 6, 25, 100), _SINGLE),
    *_names(["heat"], (1 << 26, "8192x8192", "512x512x512", 1000), _SINGLE),
    *_names(["heat"], ("8001x8001", "501x501x501"), _SINGLE),
    *_names(["heat"], ["8192x8192"], ["float64"]),
    *_names(["heat"], (1 << 26, "8192x8192", "512x512x512"), _SINGLE, "materials"),
    *_names(_LARGE, [4096], ["float64"], "numpy"),
    *_names(_BATCH, [8], _SINGLE, "numpy"),
    *_names(["heat"], ["2048x2048"], _SINGLE, "numpy"),
)
CPU_ROWS = (
    *_names(_LARGE, [2048], _BOTH),
    *_names(_LARGE, [2001], ["float64"]),
    *_names(_BATCH, (4, 8, 16), _BOTH),
    *_names(_BATCH, (3, 6), ["float64"]),
    *_names(["heat"], ("2048x2048", "2001x2001", 1000), _SINGLE),
    *_names(["heat"], ["2048x2048"], _SINGLE, "materials"),
    *_names(_LARGE, [2048], ["float64"], "numpy"),
    *_names(_BATCH, [8], ["float64"], "numpy"),
    *_names(["heat"], ["2048x2048"], _SINGLE, "numpy"),
)


def select(patterns: Sequence[str], *, gpu: bool) -> list[Row]:
    """The usual rows that match a glob or a name's first parts, and any row named in full."""
    usual = GPU_ROWS if gpu else CPU_ROWS
    chosen: list[str] = []
    for pattern in patterns or ["*"]:
        globs = [pattern] if _NAME.fullmatch(pattern) else [pattern, f"{pattern.rstrip('/')}/*"]
        matches = [name for name in usual if any(fnmatchcase(name, glob) for glob in globs)]
        chosen += matches or [pattern]
    return [parse(name, gpu=gpu) for name in dict.fromkeys(chosen)]
