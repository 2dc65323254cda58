"""Runs that version 0.1 left half done still resume: their jobs' and values' names are stored too.

Never write the files in version1/ again. If one is refused, so are users' checkpoints.
"""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import gausskit as gk
from gausskit.linalg.repeat import invert_repeatedly

STACK = np.arange(1.0, 7)[:, None, None] * [[3, 1], [5, 2]]


def heat(**options):
    cells = np.arange(12.0).reshape(3, 4)
    boundary = [("fixed", gk.heat.Flux(0.5)), (gk.heat.Convective(h=2.0, ambient=1.0), "insulated")]
    physics = {"conductivity": 1 + cells / 8, "source": 0.25, "boundary": boundary}
    return gk.heat.evolve(cells, steps=6, dt=1 / 16, tol=1e-9, **physics, **options).u


def repeat(**options):
    return invert_repeatedly(STACK[0], 5, **options).value


def inv(**options):
    return gk.inv(STACK, **options)


def solve(**options):
    return gk.solve(STACK, np.ones(2), **options)


@pytest.mark.parametrize(
    ("work", "place"),
    [
        (heat, "step 2 of 6"),
        (repeat, "inversion 2 of 5"),
        (inv, "matrix 2 of 6"),
        (solve, "matrix 2 of 6"),
    ],
)
def test_a_stored_run_resumes(work, place, tmp_path, caplog):
    shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "kept")
    checkpoint = gk.Checkpoint(tmp_path / "kept" / f"{work.__name__}.ckpt")
    with caplog.at_level(logging.INFO):
        resumed = work(device="host", checkpoint=checkpoint)
    assert f"resuming from {checkpoint.path.resolve()} at {place}" in caplog.text
    np.testing.assert_allclose(resumed, work(device="host"), rtol=1e-12)
