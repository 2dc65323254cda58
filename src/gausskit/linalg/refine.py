"""Factor in single precision and refine to double, as LAPACK's dsgesv does, round any method.

A matrix is solved again in double precision if its single-precision factors are of no use, or if
refinement does not meet the stopping rule in time.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.array import Array
from gausskit.device.contract import Argument, Device
from gausskit.device.copying import copy, packed
from gausskit.linalg.blas.host import Stack
from gausskit.linalg.blas.launching import groups_for
from gausskit.linalg.factorisation import Factorisation, Factors, Goal
from gausskit.linalg.places import Numbers
from gausskit.linalg.report import Progress, summaries_of
from gausskit.linalg.results import Status

MOST_STEPS = 30

_SOURCE = Path(__file__).with_name("kernels") / "refine.cl"
_COLUMNS = 4  # of the residual, for each pass over the matrix
_TEAM = 64
_CONVERGED, _PENDING = -1, 0
# Large random matrices are ill conditioned for single precision, and yet refine in a few steps.
_LEAST_DOUBTFUL_ORDER = 256
_LEAST_DOUBTFUL_RCOND = 1e-10
_MOST_DOUBTFUL_STEPS = 12


def pays(n: int, k: int) -> bool:
    """With more right-hand sides, the residuals alone cost more than factoring in double."""
    return k <= max(_COLUMNS, n // 16)


class MixedPrecision(Factorisation):
    def __init__(self, double: Factorisation, single: Factorisation) -> None:
        super().__init__(double.place, double.dtype, double.n, double.operation)
        self._double, self._single = double, single

    def factor(self, a: Any, progress: Progress | None, *, estimate: bool = True) -> Factors:
        place, dtype = self._single.place, self._single.dtype
        with np.errstate(over="ignore"):
            narrowed = place.stack(place.upload(a, dtype), dtype)
        return _Refined(self._double, a, self._single.factor(narrowed, progress))

    def workspace_bytes(self, goal: Goal, count: int, sides: int) -> int:
        return self._single.workspace_bytes(goal, count, sides)


class _Refined(Factors):
    """Each solve sets the verdicts, since it decides which matrices need double precision."""

    def __init__(self, double: Factorisation, a: Any, single: Factors) -> None:
        super().__init__(double.place, a.shape[0], a.dtype)
        self._double, self._a, self._single = double, a, single

    def solve(self, b: Any, out: Any, *, adjoint: bool = False) -> None:
        place, x = self.place, out.reshape(*b.shape)
        with np.errstate(all="ignore"):
            failed = self._on_device(place.device, b, x) if place.device else self._on_host(b, x)
        if not failed.size:
            return
        is_all = len(failed) == b.shape[0]
        a, b = (whole if is_all else place.gather(whole, failed) for whole in (self._a, b))
        factors, again = self._double.factor(a, None), place.empty(b.shape, b.dtype)
        factors.solve(b, again)
        place.scatter(x, failed, again)
        place.scatter(self.status, failed, factors.status)
        place.scatter(self.rcond, failed, factors.rcond)

    def _on_device(self, device: Device, b: Array, x: Array) -> Numbers:
        single, (count, n, k) = self._single, b.shape
        if n < _LEAST_DOUBTFUL_ORDER:
            return self._refine(device, b, x, single.status, MOST_STEPS)
        status, rcond = map(device.to_host, (single.status, single.rcond))
        doubtful = (status == Status.ILL_CONDITIONED) & (rcond >= _LEAST_DOUBTFUL_RCOND)
        if not doubtful.any():
            return self._refine(device, b, x, single.status, MOST_STEPS)
        # A singular matrix can converge for some right-hand sides, but not for a random one too.
        sides, answers = (device.empty((count, n, k + 1), b.dtype) for _ in range(2))
        probe = np.random.default_rng(0).standard_normal((count, n, 1))
        copy(device, sides[:, :, :k], b)
        copy(device, sides[:, :, k:], device.to_device(probe))
        status[doubtful] = _PENDING
        failed = self._refine(
            device, sides, answers, device.to_device(status), _MOST_DOUBTFUL_STEPS
        )
        copy(device, x, answers[:, :, :k])
        return failed

    def _refine(self, device: Device, b: Array, x: Array, status: Array, steps: int) -> Numbers:
        a, single, (count, n, k) = self._a, self._single, b.shape
        r, correction = device.empty(b.shape, b.dtype), device.empty(b.shape, single.dtype)
        row_sums, state = device.empty((count, n), np.float64), device.empty((count,), np.int8)
        device.zero(x)
        device.zero(self.status)
        for target, origin in ((r, b), (state, status), (self.rcond, single.rcond)):
            copy(device, target, origin)

        def launch(name: str, items: int, team: int, *arguments: Argument) -> None:
            group = team if team > 1 else min(256, device.limits.max_group)
            defines: dict[str, Any] = {"TEAM": team, "COLUMNS": _COLUMNS}
            kernel = device.kernel(_SOURCE, name, dtype=b.dtype, group=group, **defines)
            kernel((groups_for(items * team, group),), *arguments)

        wide = n >= _TEAM and not device.limits.cpu_kernels and device.limits.max_group >= _TEAM
        team, summaries = _TEAM if wide else 1, summaries_of(device)
        for step in range(1 + steps):
            single.solve(packed(device, r, single.dtype), correction)
            launch("advance", x.nbytes // 8, 1, x, correction, state, count, n * k)
            for first in range(0, k, _COLUMNS):
                operands: tuple[Argument, ...] = a, *a.strides, b, *b.strides, x, state
                sizes = count, n, k, first, int(step == first == 0)
                launch("residual", count * n, team, r, row_sums, *operands, *sizes)
            word = summaries.take()
            launch("assess", count, team, r, row_sums, x, state, word, count, n, k)
            unfinished = summaries.words(word)[0]
            if not unfinished & 1 << _PENDING:
                break
        return np.flatnonzero(device.to_host(state) != _CONVERGED if unfinished else [])

    def _on_host(self, b: Stack, x: Stack) -> Numbers:
        a, single, place = self._a, self._single, self._single.place
        allowed = np.abs(a).sum(axis=2).max(axis=1)[:, None] * np.sqrt(a.shape[-1]) * 2.0**-53
        x[...], self.status[:], self.rcond[:] = 0, Status.OK, place.download(single.rcond)
        failed = place.download(single.status) != Status.OK
        pending, r, correction = ~failed, b, place.empty(b.shape, single.dtype)
        for _ in range(1 + MOST_STEPS):
            single.solve(place.upload(r.astype(single.dtype), single.dtype), correction)
            x[pending] += place.download(correction)[pending]
            r, x_norms = b - a @ x, _rough_norms(x)
            failed |= ~np.isfinite(x_norms).all(axis=1)
            pending &= ~failed & ~(_rough_norms(r) <= allowed * x_norms).all(axis=1)
            if not pending.any():
                break
        return np.flatnonzero(failed | pending)


def _rough_norms(stack: Stack) -> Stack:
    norms: Stack = (np.abs(stack.real) + np.abs(stack.imag)).max(axis=1)
    return norms
