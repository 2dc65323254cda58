"""What the benchmark times. A row's name is ``TASK/SIZE/TYPE``, perhaps with ``/VARIANT``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import ceil, pi, prod

import numpy as np

_NAME = re.compile(
    r"(?P<task>(batch-)?((pos-)?(inv|solve)|slogdet|cholesky|tri-solve|lstsq)|heat)"
    r"/(?P<size>[1-9]\d*(x[1-9]\d*){0,2})/(?P<type>float32|float64|complex64|complex128)"
    r"(/(?P<variant>numpy|tensor|mixed|materials|sides|transposed))?"
)
# Those besides numpy, which every task has.
_VARIANTS = {
    "heat": ("materials",),
    **dict.fromkeys(("inv", "pos-inv", "cholesky"), ("tensor", "transposed")),
    **dict.fromkeys(("solve", "pos-solve"), ("tensor", "mixed", "sides", "transposed")),
    "tri-solve": ("sides", "transposed"),
}
# By the number of dimensions: enough that a call's fixed costs are small beside its steps.
_HEAT_STEPS = (2048, 1024, 256)
_SMALL_GRID = 1 << 16
_SMALL_GRID_STEPS = 20000

_BOTH = ("float32", "float64")
_SINGLE = ("float32",)
_COMPLEX = ("complex64", "complex128")
_LARGE = ("inv", "solve")
_BATCH = ("batch-inv", "batch-solve")
_LARGE_DEFINITE = ("cholesky", "pos-solve")
_BATCH_STRUCTURED = ("batch-cholesky", "batch-pos-solve", "batch-tri-solve")


@dataclass(frozen=True)
class Row:
    """One piece of work. `shape` is (count, m, n) for matrices, and the grid for heat."""

    name: str
    task: str
    shape: tuple[int, ...]
    dtype: str
    # numpy: from and to the host. tensor, mixed: that precision. materials: per cell.
    # sides: n right-hand sides. transposed: the matrices are column-major.
    variant: str | None
    steps: int = 1

    @property
    def operation(self) -> str:
        return self.task.rpartition("-")[2]

    @property
    def structure(self) -> str | None:
        """Of the matrices: pos for positive definite, tri for lower triangular, or else None."""
        if self.operation == "cholesky":
            return "pos"
        return self.task.removeprefix("batch-").rpartition("-")[0] or None

    @property
    def real_dtype(self) -> str:
        return np.finfo(np.dtype(self.dtype)).dtype.name

    @property
    def nbytes(self) -> int:
        """Of the matrices, or of the field."""
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_small_grid(self) -> bool:
        """Whether the time of a step is latency, so that a rate would mislead."""
        return self.task == "heat" and prod(self.shape) < _SMALL_GRID

    def least_work(self) -> tuple[float, float]:
        """The real operations and bytes of traffic in a call, or in an unfused step of heat."""
        if self.task == "heat":
            return 0, self.nbytes * (4 if self.variant == "materials" else 2)
        count, m, n = self.shape
        weight = count * (4 if self.dtype in _COMPLEX else 1)
        if self.operation == "lstsq":
            return weight * 2 * n * n * (m - n / 3), self.nbytes * (1 + 1 / n)
        # With a structure, only a triangle has to be read.
        share = (n + 1) / (2 * n) if self.structure else 1
        factoring = {None: 2 * n**3 / 3, "pos": n**3 / 3, "tri": 0}[self.structure]
        if self.operation == "slogdet":
            return weight * factoring, self.nbytes
        if self.operation == "solve":
            sweeps = 1 if self.structure == "tri" else 2
            k = n if self.variant == "sides" else 1
            return weight * (factoring + sweeps * k * n**2), self.nbytes * (share + 2 * k / n)
        return weight * factoring * (3 if self.operation == "inv" else 1), self.nbytes * (share + 1)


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
    if variant not in (None, "numpy", *_VARIANTS.get(task.removeprefix("batch-"), ())):
        raise ValueError(f"{name}: {task} has no variant {variant}")
    if dtype != {"tensor": "float32", "mixed": "float64"}.get(variant, dtype):
        raise ValueError(f"{name}: {variant} precision is not for {dtype}")
    if task == "heat":
        if dtype in _COMPLEX:
            raise ValueError(f"{name}: a temperature is float32 or float64")
        if min(sizes) < 3:
            raise ValueError(f"{name}: a grid needs 3 cells or more along each axis")
        steps = _SMALL_GRID_STEPS if prod(sizes) < _SMALL_GRID else _HEAT_STEPS[len(sizes) - 1]
        steps = min(steps // (2 if variant == "materials" else 1), _steps_to_settle(sizes))
        return Row(name, task, sizes, dtype, variant, steps)
    if task.endswith("lstsq"):
        if len(sizes) != 2 or sizes[0] < sizes[1]:
            raise ValueError(f"{name}: a fit's size is rows x columns of a tall matrix, as in 64x7")
    elif len(sizes) > 1:
        raise ValueError(f"{name}: a matrix's size is one number, its order")
    m, n = sizes[0], sizes[-1]
    elements = 1 << (22 if not gpu else 24 if variant == "numpy" else 26)
    count = max(elements // (m * n), 1) if task.startswith("batch-") else 1
    return Row(name, task, (count, m, n), dtype, variant)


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
    *_names(_LARGE_DEFINITE, (1024, 4096, 16384), _BOTH),
    *_names(["pos-inv"], (4096, 16384), _BOTH),
    *_names([*_LARGE_DEFINITE, "pos-inv"], [4001], _SINGLE),
    *_names([*_LARGE_DEFINITE, "pos-inv"], [4096], _COMPLEX),
    *_names(["cholesky"], [16384], _SINGLE, "tensor"),
    *_names(_BATCH, (4, 8, 16, 32, 64, 128), _BOTH),
    *_names(_BATCH, (3, 6, 25, 100), _SINGLE),
    *_names(["batch-solve"], (120, 140, 250, 1024), _BOTH),
    *_names(["batch-solve"], (8, 32, 64, 100, 140), _COMPLEX),
    *_names(_BATCH_STRUCTURED, (4, 8, 16, 32, 64, 128), _BOTH),
    *_names(["batch-cholesky"], [512], _BOTH),
    *_names(_BATCH_STRUCTURED, (7, 100), _SINGLE),
    *_names(_BATCH_STRUCTURED, (8, 64), _COMPLEX),
    *_names(["batch-lstsq"], ("16x4", "64x7", "64x16", "128x32"), _BOTH),
    *_names(["batch-lstsq"], ("17x5", "65x15"), _SINGLE),
    *_names(["lstsq"], ("1048576x64", "16384x4096"), _BOTH),
    *_names(["lstsq"], ("1000001x63", "16001x4001"), _SINGLE),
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
    *_names(["batch-cholesky"], (4, 8, 16), _BOTH),
    *_names(["batch-cholesky"], [7], ["float64"]),
    *_names(["batch-lstsq"], ("16x4", "64x7", "64x16"), _BOTH),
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
