"""Kill checkpointed runs at random moments, resume them, and print what happened as JSON.

    kills.py DEVICE KILLS KILLS_PER_RUN FOLDER

Each run is a forked child, which spares it the imports. So this process never starts a driver.
"""

import json
import os
import random
import signal
import sys
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.linalg  # noqa: F401

import gausskit as gk
from gausskit.heat import evolve
from gausskit.linalg.repeat import invert_repeatedly
from gausskit.linalg.run import streaming

device, folder = sys.argv[1], Path(sys.argv[4])
wanted_kills, kills_per_run = map(int, sys.argv[2:4])
if device == "opencl":
    import pyopencl  # noqa: F401
elif device == "cuda":
    import cupy  # noqa: F401
streaming.CPU_CHUNK = streaming.GPU_CHUNK = 120_000
stack = np.random.default_rng(0).standard_normal((5000, 4, 4))
field = np.random.default_rng(1).random((100, 100))


def inversions(checkpoint):
    return invert_repeatedly(stack[:500], 12, device=device, checkpoint=checkpoint).value


def heat(checkpoint):
    options = {"steps": 100, "every": 8, "callback": lambda _: None}
    return evolve(field, **options, device=device, checkpoint=checkpoint).u


def batch(checkpoint):
    return gk.inv_ex(stack, device=device, checkpoint=checkpoint).value


class Announcing(gk.Checkpoint):
    """Saves all the time, and tells the parent when start-up and compiling are over."""

    def __init__(self, path, pipe):
        super().__init__(path, every=0)
        self.pipe = pipe

    @contextmanager
    def open(self, job, *, ranks=None):
        with super().open(job, ranks=ranks) as session:
            due = session.due

            def first_due():
                os.write(self.pipe, b"r" if session.restored else b"-")
                session.due = due
                return due()

            session.due = first_due
            yield session


def run(work, place, *, saving=True, kill_after=None):
    """Whether the child was killed, whether it had resumed, and for how long it worked."""
    place.mkdir(exist_ok=True)
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            # A kill must never leave damage that the next run has to fall back from.
            warnings.filterwarnings("error", module="gausskit.checkpoint")
            np.save(place / "result", work(Announcing(place / "c", writer) if saving else None))
            os.close(writer)  # now, for a driver may take long to let the process end
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    resumed = os.read(reader, 1) == b"r"
    began = time.monotonic()
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    os.read(reader, 1)
    seconds = time.monotonic() - began
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(reader)
    assert status in (0, -signal.SIGKILL)
    return status != 0, resumed, seconds


def torment(work, tally, quota):
    places = (folder / f"{work.__name__}-{number}" for number in range(10_000))
    run(work, unbroken := next(places), saving=False)
    *_, seconds = run(work, next(places))
    for place in places:
        for _ in range(min(kills_per_run, quota - tally["kills"])):
            delay = random.uniform(0, seconds / (0.5 + kills_per_run / 2))
            killed, resumed, _ = run(work, place, kill_after=delay)
            tally["resumed"] += resumed
            if not killed:
                seconds *= 0.8
                break
            tally["kills"] += 1
            tally["during_writes"] += (place / "c.new").exists()
        else:
            tally["resumed"] += run(work, place)[1]
        results = {(where / "result.npy").read_bytes() for where in (unbroken, place)}
        tally["identical" if len(results) == 1 else "different"] += 1
        if tally["kills"] == quota:
            return


random.seed(5)
tally = dict.fromkeys(("kills", "during_writes", "resumed", "identical", "different"), 0)
works = [inversions, heat, batch]
for number, work in enumerate(works, 1):
    torment(work, tally, wanted_kills * number // len(works))
print(json.dumps(tally))
