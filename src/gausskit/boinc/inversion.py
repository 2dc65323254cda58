"""The workunit of BOINC's samples: invert one matrix over and over."""

from __future__ import annotations

import logging
import os
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.boinc import samples
from gausskit.boinc.app import App, Exit
from gausskit.boinc.gpu import cpu_device
from gausskit.boinc.paced import forget_checkpoints
from gausskit.errors import CheckpointError
from gausskit.formats.reading import load
from gausskit.linalg.keywords import assuming
from gausskit.linalg.repeat import Inversions, Inverter, Verdicts, repeat, tuned_inverter
from gausskit.linalg.report import Progress
from gausskit.linalg.results import Result
from gausskit.linalg.verdicts import announce_worst

CHECKPOINT = "matrix_inversion_state"
_TEXT_CHECKPOINT = f"{CHECKPOINT}.text"
_BURN_CHECKPOINT = "cpu_time_state"
_DEFAULT_ORDER = 10
_EARLY_END_AFTER = 30
_EARLY_EXIT_STATUS = -10
# Six decimals and no pivoting leave the samples' state only roughly right.
_LOOSE_MATCH = 0.1
# Of the output's last decimal, in a number that keeps three digits.
_FEWEST_UNITS = 100

log = logging.getLogger("gausskit.boinc")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The command line's options of the same names."""

    iterations: int
    generate: int | None
    dtype: str
    textbook: bool
    verify: bool
    run_slow: bool
    cpu_time: float
    early_exit: bool
    early_crash: bool
    early_sleep: bool


def run(app: App, device: str | None, settings: Settings) -> None:
    """Turn ``input`` into ``output``."""
    a = _read_input(app, settings)
    count, output = settings.iterations, app.resolve("output")
    share = 0.5 if settings.cpu_time else 1.0
    inverter = _textbook(device) if settings.textbook else tuned_inverter(a, count, device)
    log.info("inverting %d x %d in %s on %s", *a.shape, a.dtype, inverter.device_name)
    result = repeat(
        _Watched(inverter, app, settings, len(a)),
        a,
        count,
        "textbook" if settings.textbook else None,
        start=_adopt_text_checkpoint(app, a),
        checkpoint=app.checkpoint(CHECKPOINT),
        progress=lambda fraction: app.progress(share * fraction),
    )
    announce_worst(result.status, result.rcond, assuming("inv"))
    if (largest := abs(result.value).max()) < _FEWEST_UNITS * samples.RESOLUTION:
        warnings.warn(
            f"the result's largest entry is {largest:.1e}, so the output's six decimals keep under "
            "three digits of it; scale the input, or use `gausskit inv --repeat`",
            RuntimeWarning,
            stacklevel=1,
        )
    samples.write_output(output, a, result.value, count, pause=lambda: app.progress(share))
    if settings.cpu_time:
        _burn(app, settings.cpu_time)
    forget_checkpoints(app, CHECKPOINT, _TEXT_CHECKPOINT, _BURN_CHECKPOINT)


def _read_input(app: App, settings: Settings) -> NDArray[Any]:
    path = app.resolve("input")
    if not path.exists() and (settings.generate or app.standalone):
        samples.generate_input(path, settings.generate or _DEFAULT_ORDER)
        log.info("wrote a random matrix to %s", path.name)
    elif settings.generate:
        log.info("%s exists, and is used instead of a generated matrix", path.name)
    values = load(path)
    values = values.reshape(1, 1) if values.size == 1 else values
    if values.ndim != 2 or values.shape[0] != values.shape[1] or values.dtype.kind == "c":
        raise ValueError(
            f"{path} must hold one real, square matrix, not {values.dtype} of shape "
            f"{values.shape}; a stack of matrices needs --batch"
        )
    with np.errstate(over="ignore"):
        a = values.astype(settings.dtype)
    if not np.isfinite(a).all():
        raise ValueError(f"{path} holds NaN, infinity or a value too large for {a.dtype}")
    return a


def _adopt_text_checkpoint(app: App, a: NDArray[Any]) -> tuple[int, NDArray[Any]] | None:
    """Where the C program got to. Its file is moved aside, since ours takes that name."""
    ours, aside = app.resolve(CHECKPOINT), app.resolve(_TEXT_CHECKPOINT)
    path = ours if samples.is_text_checkpoint(ours) else aside
    if path == aside and (ours.exists() or not aside.exists()):
        return None
    try:
        done, matrix = samples.read_text_checkpoint(path)
    except ValueError as fault:
        warnings.warn(f"{path} is damaged: {fault}; starting again", RuntimeWarning, stacklevel=1)
        path.replace(aside)
        return None
    if matrix.shape != a.shape or not _follows_from(a, matrix, done):
        raise CheckpointError(
            f"{path} is the checkpoint of another input. It is kept; delete it to start again"
        )
    path.replace(aside)
    log.info("resuming from the samples' text checkpoint at inversion %d", done)
    return done, matrix.astype(a.dtype)


def _follows_from(a: NDArray[Any], matrix: NDArray[Any], done: int) -> bool:
    """The text has no fingerprint, but it must be near `a` or its inverse, by turns."""
    probe = np.random.default_rng(0).standard_normal(len(a))
    expected = probe if done % 2 else a @ probe
    found = matrix @ (a @ probe if done % 2 else probe)
    return bool(np.linalg.norm(found - expected) <= _LOOSE_MATCH * np.linalg.norm(expected))


def _textbook(choice: str | None) -> Inverter:
    from gausskit.classic.inversion import invert
    from gausskit.classic.launching import choose_device

    # A CPU task may use OpenCL's CPU runtime, but no GPU.
    device = choose_device(cpu_device("opencl") if choice == "host" else choice)

    def function(a: NDArray[Any], progress: Progress) -> Result:
        inverse = invert(a, device, progress=progress)
        # The method has no verdict of its own, but with the inverse at hand one is cheap.
        rcond = 1 / np.linalg.norm(a, 1) / np.linalg.norm(inverse, 1)
        return Result(inverse, np.int8(not rcond >= np.finfo(a.dtype).eps), rcond, device.info.id)

    return Inversions(function, device.info.id)


class _Watched:
    """An inverter with the samples' report of each inversion, and their flags for testing BOINC."""

    def __init__(self, inner: Inverter, app: App, settings: Settings, n: int) -> None:
        self._inner, self._app, self._settings, self._n = inner, app, settings, n
        self.device_name = inner.device_name

    def load(self, a: NDArray[Any]) -> None:
        self._inner.load(a)

    def fetch(self) -> NDArray[Any]:
        return self._inner.fetch()

    def invert(self, number: int, progress: Progress) -> Verdicts:
        if number > _EARLY_END_AFTER:
            self._end_early(progress)
        before = self.fetch() if self._settings.verify else None
        began = time.perf_counter()
        verdicts = self._inner.invert(number, progress)
        seconds = time.perf_counter() - began
        line = f"n = {self._n} {seconds * 1e3:9.3f} ms {2e-9 * self._n**3 / seconds:9.2f} GFLOP/s"
        if before is not None:
            residual = self.fetch().astype(float) @ before - np.eye(self._n)
            line += f" {np.sum(residual**2):9.2e} SSE"
        log.info("inversion %d: %s", number, line)
        if self._settings.run_slow:
            time.sleep(1)
        return verdicts

    def _end_early(self, progress: Progress) -> None:
        if self._settings.early_exit:
            raise Exit(_EARLY_EXIT_STATUS)
        if self._settings.early_crash:
            os.abort()
        while self._settings.early_sleep:
            time.sleep(0.1)
            progress(0.0)


def _burn(app: App, seconds: float) -> None:
    """Use that much CPU time over all of the task's runs, as the second half of its progress."""
    with app.checkpoint(_BURN_CHECKPOINT).open({"kind": "cpu time"}) as session:
        burnt = session.restored.values["seconds"] if session.restored else 0.0
        began = time.process_time() - burnt
        while (burnt := time.process_time() - began) < seconds:
            sum(range(100_000))
            app.progress(0.5 + 0.5 * burnt / seconds)
            if session.due():
                session.save({"seconds": burnt}, {}, note=f"{burnt:.1f} of {seconds:g} CPU seconds")
