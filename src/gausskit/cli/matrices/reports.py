"""Time the work, and say where it ran and how good its answer is."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.cli.console import print_json, report
from gausskit.cli.matrices import Request
from gausskit.cli.matrices.residuals import Residual
from gausskit.device import selection, timing
from gausskit.linalg.results import Result, Status


@dataclass(frozen=True)
class Fitted(Result):
    """Least squares. A matrix that has lost rank is SINGULAR, and yet has its answer."""

    residual_norms: NDArray[Any]
    rank: NDArray[Any]
    # Of the angle between b and the fit, by which the condition number's square counts.
    tangents: NDArray[Any]


@dataclass
class Clock:
    """Seconds spent in each phase."""

    seconds: dict[str, float] = field(default_factory=dict)
    operations: float | None = None

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start

    @contextmanager
    def computing(self, request: Request) -> Iterator[None]:
        if request.timing:
            import_module("scipy.linalg")  # so that loading it is not taken for the host's work
        # Recording keeps transfers from overlapping work, so it is done only when asked for.
        with timing.record() if request.timing else nullcontext() as events, self.phase("compute"):
            yield
        if events is not None and events.kernel:
            self.seconds.update(asdict(events))

    @property
    def gflops(self) -> float | None:
        busy = self.seconds.get("kernel", self.seconds["compute"])
        return self.operations / busy / 1e9 if self.operations and busy else None


def count_operations(real_operations: float, a: NDArray[Any]) -> float:
    """For the whole stack, from the count for one real matrix."""
    return real_operations * math.prod(a.shape[:-2]) * (4 if a.dtype.kind == "c" else 1)


def trusted_digits(rcond: float, dtype: np.dtype[Any], residual: Residual | None) -> int:
    """The usual rule: an error is at most the relative residual times the condition number."""
    if not rcond > 0:
        return 0
    error = float(np.finfo(dtype).eps) / rcond
    if residual:
        error = np.maximum(error, residual.value / (1 if residual.is_error else rcond))
    return int(-math.log10(error)) if error < 1 else 0


def conclude(
    request: Request,
    a: NDArray[Any],
    result: Result,
    residual: Residual | None,
    clock: Clock,
    answer: Mapping[str, object],
    least_loss: float = 1.0,
) -> None:
    """Print the report, or with --json everything that is not in the output file.

    Rounding errors, or the residual if that is larger, grow by the condition number, or by
    `least_loss` if that is more.
    """
    status, rconds = np.asarray(result.status), np.asarray(result.rcond)
    answered = status <= Status.ILL_CONDITIONED
    rcond = float(np.min(rconds, where=answered, initial=1.0)) if answered.any() else 0.0
    condition = 1 / rcond if rcond else math.inf
    fields: dict[str, Any] = {}
    fit_lines: dict[str, Any] = {}
    if isinstance(result, Fitted):
        fields, fit_lines = _describe_fit(result, a)
        with np.errstate(all="ignore"):
            losses = (1 + result.tangents / rconds) / rconds
        least_loss = float(np.max(losses, where=answered, initial=1.0))
    digits = trusted_digits(min(rcond, 1 / least_loss), a.dtype, residual)
    if request.as_json:
        times = {"timing": {**clock.seconds, "gflops": clock.gflops}} if request.timing else {}
        print_json(
            {
                "device": result.device,
                "dtype": a.dtype.name,
                "n": a.shape[-1],
                **fields,
                "status": status,
                "rcond": rconds,
                "condition": condition,
                "trusted_digits": digits,
                **({"residual": residual.value} if residual else {}),
                **times,
                "output": request.file,
                **answer,
            }
        )
        return
    (m, n), worst = a.shape[-2:], ", at worst" if status.size > 1 else ""
    counts = {verdict: np.count_nonzero(status == verdict) for verdict in Status}
    tally = ", ".join(
        f"{count:,} {verdict.name.lower().replace('_', ' ')}"
        for verdict, count in counts.items()
        if count
    )
    trusted = f"about {digits} digit{'s' * (digits > 1)}" if digits else "no digit"
    estimate = f"about {condition:.1e}" if rcond else "infinite"
    if rcond and (request.assume or request.equilibrate or fields):
        estimate += " after scaling"
    lines = {
        "device": _describe_device(result.device),
        "matrix": f"{m} x {n}, {a.dtype}",
        "stack": (tally or "empty") if status.ndim else None,
        "residual": residual
        and f"{residual.value:.1e} = {residual.formula}{worst}{', sampled' * residual.sampled}",
        **fit_lines,
        "condition": estimate + worst if status.size else None,
        "trusted": trusted + worst if answered.any() else None,
    }
    report({**({} if request.quiet else lines), **(_timing_lines(clock) if request.timing else {})})


def _describe_fit(fit: Fitted, a: NDArray[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """For JSON, and as lines of the report."""
    has_answer = np.asarray(fit.status) != Status.NOT_FINITE
    norms = np.where(has_answer[..., np.newaxis], fit.residual_norms, np.nan)
    fields = {"m": a.shape[-2], "rank": np.where(has_answer, fit.rank, 0), "residual_norm": norms}
    ranks, norms = np.asarray(fit.rank)[has_answer], norms[has_answer]
    if not norms.size:
        return fields, {}
    return fields, {
        "residual": f"{norms.max():.6g} = |b - A x|{', at worst' * (norms.size > 1)}",
        "rank": f"{ranks.min()} of {min(a.shape[-2:])}{', at worst' * (ranks.size > 1)}",
    }


def _describe_device(name: str) -> str:
    if name == "host":
        return f"host ({selection.host_info().driver})"
    return f"{name} ({selection.open_device(name).info.name})"


def _timing_lines(clock: Clock) -> dict[str, str | None]:
    order = ("read", "compute", "upload", "kernel", "download", "write")
    lines: dict[str, str | None] = {
        name: f"{clock.seconds[name] * 1e3:,.3f} ms" for name in order if name in clock.seconds
    }
    if "kernel" in lines:
        lines["compute"] = f"{lines['compute']}, with starting the device and building kernels"
    return {**lines, "speed": f"{clock.gflops:,.4g} GFLOP/s" if clock.gflops else None}
