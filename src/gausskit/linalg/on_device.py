"""Run the device engines: choose one, check memory, and allocate what it fills.

Everything here is called in the device's session and returns without waiting. Operands have any
batch axes, strides and types. Answers have one batch axis and are packed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.device.copying import packed
from gausskit.linalg.factorisation import Engine, Factors, Verdicts
from gausskit.linalg.shapes import Systems, real_type
from gausskit.linalg.stacks import as_stack, broadcast, merged
from gausskit.linalg.summary import summaries_of

KERNELS = Path(__file__).with_name("kernels")

Progress = Callable[[float], None]
# The value, the status and rcond.
Answer = tuple[Array, Array, Array]

_VERDICTS = KERNELS / "verdicts.cl"
_STATUS = np.dtype(np.int8)


@dataclass(slots=True)
class Options:
    summary: Array | None = None  # a cleared one, for a caller who will read it
    tensor: bool = False
    progress: Progress | None = None


@dataclass(slots=True)
class DeviceFactors:
    """One engine's factors of a stack, with the matrices' verdicts."""

    device: Device
    engine: Engine
    factors: Factors
    rcond: Array

    @property
    def status(self) -> Array:
        return self.factors.status

    def solve(self, b: Array) -> Answer:
        """Columns are independent, and the verdicts are those of the matrices alone."""
        x = self.device.empty(b.shape, b.dtype)
        if b.size:
            self.engine.solve_factored(self.device, self.factors, b, x)
        return x, self.status, self.rcond

    def repeated_solver(self, k: int) -> Callable[[Array, Array], Array] | None:
        """Takes a stack of k columns and a summary, which it marks if the answer is not finite."""
        device, (count, n, _), dtype = self.device, self.factors.lu.shape, self.factors.lu.dtype
        substitute = self.engine.prepare_factored(device, self.factors, k)
        if substitute is None:
            return None
        group, size = min(256, device.limits.max_group), count * n * k
        kernel = device.kernel(_VERDICTS, "screen", dtype=dtype, group=group, TEAM=1)
        screen = kernel.prepare((-(-size // group),), None, size, None)

        def solve(b: Array, summary: Array) -> Array:
            x = device.empty(b.shape, dtype)
            substitute(b, x)
            screen(x, summary)
            return x

        return solve

    def diagonal(self, matrix: int) -> Array:
        lu = self.factors.lu[matrix]
        view = Array(lu.buffer, lu.dtype, lu.shape[:1], (sum(lu.strides),), lu.offset)
        return packed(self.device, view)


def invert(device: Device, a: Array, dtype: np.dtype[Any], options: Options) -> Answer:
    engine, extras = _prepare(device, a.shape, 0, dtype, options)
    a = as_stack(device, a, dtype)
    out = device.empty(a.shape, dtype)
    verdicts = _verdicts(device, a.shape[0], dtype, options)
    engine.invert(device, a, out, verdicts, **extras)
    return out, verdicts.status, verdicts.rcond


def solve(device: Device, a: Array, b: Array, dtype: np.dtype[Any], options: Options) -> Answer:
    """For one right-hand side to each matrix, which may repeat along the batch."""
    engine, extras = _prepare(device, a.shape, b.shape[-1], dtype, options)
    a = as_stack(device, a, dtype)
    b = as_stack(device, b, dtype)
    out = device.empty(b.shape, dtype)
    verdicts = _verdicts(device, a.shape[0], dtype, options)
    engine.solve(device, a, b, out, verdicts, **extras)
    return out, verdicts.status, verdicts.rcond


def factor(
    device: Device, a: Array, dtype: np.dtype[Any], options: Options, *, estimate: bool = True
) -> DeviceFactors:
    engine, extras = _prepare(device, a.shape, 0, dtype, options)
    a = as_stack(device, a, dtype)
    verdicts = _verdicts(device, a.shape[0], dtype, options)
    factors = engine.factor(device, a, verdicts, estimate=estimate, **extras)
    return DeviceFactors(device, engine, factors, verdicts.rcond)


def solve_systems(
    device: Device,
    systems: Systems,
    b: Array,
    dtype: np.dtype[Any],
    options: Options,
    solve_columns: Callable[[Array], Answer],
) -> Answer:
    """Fold the right-hand sides for ``solve_columns``, and give each system its own verdict."""
    count, (n, k) = prod(systems.batch), systems.shape[-2:]
    nbytes = count * n * k * dtype.itemsize
    device.require((1 + systems.is_shared) * nbytes, f"a solution of shape {systems.shape}")
    b = broadcast(b, systems.shape)
    x, *per_matrix = solve_columns(
        merged(device, b.transpose(*systems.order), systems.groups, dtype)
    )
    x = x.reshape(*systems.transposed).transpose(*systems.restoring_order)
    x, b = packed(device, x).reshape(count, n, k), as_stack(device, b, dtype)

    per_system: list[Argument] = []
    for verdict in per_matrix:
        spread = broadcast(verdict.reshape(*systems.matrices), systems.batch)
        spread = merged(device, spread, (len(systems.batch),), verdict.dtype)
        per_system += (spread, spread.strides[0])
    findings = device.empty((count,), np.uint32)
    device.zero(findings)
    verdicts = _verdicts(device, count, dtype, options)
    outputs = verdicts.status, verdicts.rcond, verdicts.summary
    launch_each(device, _VERDICTS, "inspect", x.size, x, b, *b.strides, findings, count, n, k)
    items = max(x.size, count)
    launch_each(device, _VERDICTS, "judge", items, x, findings, *per_system, *outputs, count, n * k)
    return x, verdicts.status, verdicts.rcond


def determinant(factored: DeviceFactors, options: Options, *, logarithm: bool) -> list[Array]:
    """The determinants, or their signs and logarithms; then ILL_CONDITIONED where out of range."""
    device, count, dtype = factored.device, factored.status.size, factored.factors.lu.dtype
    sign = device.empty((count,), dtype)
    verdicts = _verdicts(device, count, dtype, options)
    size = verdicts.rcond
    factored.engine.slogdet(device, factored.factors, sign, size)
    arrays = sign, size, factored.status, verdicts.status, verdicts.summary
    launch_each(device, _VERDICTS, "judge_determinants", count, *arrays, count, int(not logarithm))
    return [sign, size, verdicts.status] if logarithm else [sign, verdicts.status]


def launch_each(
    device: Device,
    path: Path,
    name: str,
    items: int,
    first: Array,
    *arguments: Argument,
    team: int = 1,
    **defines: int,
) -> None:
    """Give each item a work-item, or a group of ``team``, built for the first array's type."""
    group = team if team > 1 else min(256, device.limits.max_group)
    kernel = device.kernel(path, name, dtype=first.dtype, group=group, TEAM=team, **defines)
    kernel((-(-items * team // group),), first, *arguments)


def _verdicts(device: Device, count: int, dtype: np.dtype[Any], options: Options) -> Verdicts:
    summary = options.summary or summaries_of(device).ignored
    return Verdicts(
        device.empty((count,), _STATUS), device.empty((count,), real_type(dtype)), summary
    )


def engine_for(device: Device, dtype: np.dtype[Any], n: int) -> Engine:
    batched = _engine("batched")
    return batched if batched.supports(device, dtype, n) else _engine("blocked")


def fitting_engine(
    device: Device, shape: tuple[int, ...], k: int, dtype: np.dtype[Any], *, uploads: int = 0
) -> Engine:
    """The engine for matrices of that shape, or a refusal if they and ``uploads`` bytes cannot fit.

    ``k`` is 0 for an inverse or factors.
    """
    count, n = prod(shape[:-2]), shape[-1]
    engine = engine_for(device, dtype, n)
    output = count * n * (k or n) * dtype.itemsize
    needed = uploads + output + engine.workspace_bytes(device, dtype, count, n, k)
    device.require(needed, _describe(shape, dtype), largest=output)
    return engine


def _prepare(
    device: Device, shape: tuple[int, ...], k: int, dtype: np.dtype[Any], options: Options
) -> tuple[Engine, dict[str, Any]]:
    """The engine, and the keywords that only it takes."""
    engine = fitting_engine(device, shape, k, dtype)
    if engine is _engine("batched"):
        return engine, {}
    return engine, {"tensor": options.tensor, "progress": options.progress}


@lru_cache(maxsize=64)
def _describe(shape: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    """Cached because NumPy takes microseconds to spell a type."""
    return f"work on a {dtype} array of shape {shape}"


@cache
def _engine(name: str) -> Engine:
    engine: Engine = import_module(f"gausskit.linalg.lu.{name}")
    return engine
