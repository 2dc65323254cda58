"""What share of a run do its checkpoints cost?

    python benchmarks/checkpoint_cost.py --device cuda --size 8192

Each kind of run is made without a checkpoint and with one, and the results must be identical.
"held up" is the share of the second run that was spent in checkpoint calls and in fetching the
state for them. "writing" is the share of all cores' time that went into checksums and files, which
a batch spends in the background. "slower" compares the two wall times, and needs a quiet machine.
The verdict goes by the largest of the three, and there is none for a run that ended within its
first period, as a batch that fits in memory may.
"""

import argparse
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter, thread_time

import numpy as np

import gausskit as gk
from gausskit.host_memory import available_memory
from gausskit.linalg.repeat import invert_repeatedly

TARGET = 0.02


class Metered(gk.Checkpoint):
    """Stands between a run and its session, with a clock."""

    seconds = writing = 0.0
    saves = periods = 0

    @contextmanager
    def open(self, job, *, ranks=None):
        began = perf_counter()
        with super().open(job, ranks=ranks) as self._session:
            self.restored = self._session.restored
            self.seconds += perf_counter() - began
            self._became_due = None
            store = self._session._store
            store.prepare = partial(self._count_writing, store.prepare)
            yield self
            began = perf_counter()
        self.seconds += perf_counter() - began

    def _count_writing(self, prepare, *state):
        began = thread_time()
        try:
            return prepare(*state)
        finally:
            self.writing += thread_time() - began

    def due(self):
        began = perf_counter()
        due = self._session.due()
        self.seconds += perf_counter() - began
        self._became_due = perf_counter() if due else None
        self.periods += due
        return due

    def save(self, *state, **options):
        began, self._became_due = self._became_due or perf_counter(), None
        self._session.save(*state, **options)
        self.seconds += perf_counter() - began
        self.saves += 1


def heat(size, rng):
    u = rng.random((size, size), np.float32)
    return lambda steps, **options: gk.heat.evolve(u, steps=steps, **options).u


def inversion(size, rng):
    a = rng.standard_normal((size, size), np.float32) + 2 * size**0.5 * np.eye(size, dtype="f4")
    return lambda count, **options: invert_repeatedly(a, count, **options).value


def batch(size, rng):
    """One matrix in memory stands for all. Each is still inverted, checksummed and written."""
    a = rng.standard_normal((size, size))
    return lambda count, **options: (
        gk.inv_ex(np.broadcast_to(a, (count, size, size)), **options).value
    )


def timed(run, amount, **options):
    began = perf_counter()
    return run(amount, **options), perf_counter() - began


def amount_for(run, seconds, device):
    """How many steps or matrices take about that long."""
    run(2, device=device)  # compiles
    amount, shorter = 1, 0.0
    while (took := timed(run, amount, device=device)[1]) - shorter < min(seconds / 16, 2):
        amount, shorter = 2 * amount, took
    return max(1, round(seconds * (amount - amount // 2) / (took - shorter)))


def main():
    kinds = {kind.__name__: kind for kind in (heat, inversion, batch)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=list(kinds))
    parser.add_argument("--device")
    parser.add_argument("--size", type=int, default=2048, help="the side of the grid or matrix")
    parser.add_argument("--seconds", type=float, default=130, help="about how long a run lasts")
    parser.add_argument("--every", type=float, help="a period other than the default")
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    args = parser.parse_args()

    print(
        "kind       state MB  plain s  checkpointed s  saves  s per save  held up  writing  "
        " slower  verdict"
    )
    for name in args.kinds:
        run = kinds[name](args.size, np.random.default_rng())
        amount = amount_for(run, args.seconds, args.device)
        if name == "batch":  # both outputs must fit in memory, which may make for a shorter run
            amount = min(amount, available_memory() // (4 * 8 * args.size**2))
        expected, plain = timed(run, amount, device=args.device)
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            meter = Metered(Path(folder, "run.ckpt"), every=args.every)
            result, total = timed(run, amount, device=args.device, checkpoint=meter)
        if not np.array_equal(result, expected):
            raise SystemExit(f"{name}: the checkpointed run gave another result")
        held_up, slower = meter.seconds / total, total / plain - 1
        writing = meter.writing / total / os.cpu_count()
        verdict = f"{'under' if max(held_up, writing, slower) < TARGET else 'OVER'} {TARGET:.0%}"
        print(
            f"{name:10} {result.nbytes / 1e6:8.0f} {plain:8.2f} {total:15.2f} {meter.saves:6} "
            f"{meter.seconds / max(meter.saves, 1):11.3f} {held_up:8.2%} {writing:8.2%} "
            f"{slower:8.2%} ",
            verdict if meter.periods else "none: shorter than a period",
            flush=True,
        )
        del result, expected


if __name__ == "__main__":
    main()
