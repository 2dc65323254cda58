"""Workunits with binary results: a heat problem, and a batch of inversions."""

import logging

import numpy as np

from gausskit.atomic import atomic_output
from gausskit.boinc.app import App
from gausskit.boinc.paced import forget_checkpoints
from gausskit.formats.reading import load
from gausskit.heat.results import Snapshot
from gausskit.linalg.api import stable_result
from gausskit.linalg.keywords import assuming
from gausskit.problems.reading import read_case

_CHECKPOINT = "checkpoint"

log = logging.getLogger("gausskit.boinc")


def run_batch(app: App, device: str | None) -> None:
    """Invert the stack in ``input``. A matrix with no inverse is a finding, and no failure."""
    a = load(app.resolve("input"), mmap=True)
    if a.ndim < 3:
        raise ValueError(f"--batch needs a stack of matrices, but the input has shape {a.shape}")
    result = stable_result(
        assuming("inv"),
        a,
        device=device,
        progress=app.progress,
        checkpoint=app.checkpoint(_CHECKPOINT),
    )
    flagged = np.count_nonzero(result.status)
    log.info("inverted %d matrices on %s; %d flagged", result.status.size, result.device, flagged)
    with atomic_output(app.resolve("output")) as file:
        np.savez(file, value=result.value, status=result.status, rcond=result.rcond)
    forget_checkpoints(app, _CHECKPOINT)


def run_heat(app: App, device: str | None) -> bool:
    """Write the final field to ``output``, and say whether it met its tolerance, if it has one."""

    def report(now: Snapshot) -> None:
        # A run that only a tolerance ends has no known length; the client then makes a guess.
        done = now.steps / now.total_steps if now.total_steps else 0.0
        app.progress(now.time / case.stopping["time"] if "accuracy" in case.stopping else done)

    case = read_case(app.resolve("input"), locate=app.resolve)
    if case.steady:
        result = case.run(device=device, progress=app.progress)
    else:
        result = case.run(device=device, callback=report, checkpoint=app.checkpoint(_CHECKPOINT))
    log.info("computed a field of shape %s on %s", result.u.shape, result.device)
    with atomic_output(app.resolve("output")) as file:
        np.save(file, result.u)
    forget_checkpoints(app, _CHECKPOINT)
    return bool(result.converged) or not (case.steady or "tol" in case.stopping)
