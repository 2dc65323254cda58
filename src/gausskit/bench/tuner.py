"""Search the sizes that the tuning tables offer, and save those that are faster on a device.

The search changes one size at a time, nearest values first, and keeps a change that is faster
twice over and gives right answers.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, log
from statistics import geometric_mean

import numpy as np

from gausskit.bench.contestants import Gausskit
from gausskit.bench.problems import Workload, make_problem
from gausskit.bench.rows import parse
from gausskit.device.contract import Device
from gausskit.errors import DeviceError

Sizes = dict[str, int]

# A smaller gain is as likely to be noise.
_WORTHWHILE = 0.97
_BUDGET = 0.03
_MOST_BATCH_BYTES = 1 << 26
_CHECKED_STEPS = 37


@dataclass(frozen=True)
class Search:
    """The keys of a table that begin with `prefix`, and the rows that depend on them.

    A row's name has ``{}`` for the type. Those in `checks` are not timed, but a winner must get
    them right too: they have ragged edges, or take another path through the same sizes.
    """

    name: str
    topic: str
    prefix: str
    gpu_rows: tuple[str, ...]
    cpu_rows: tuple[str, ...]
    checks: tuple[str, ...]
    steps: int = 1


SEARCHES = (
    Search(
        "large",
        "blocked",
        "",
        ("inv/4096/{}", "solve/2048/{}"),
        ("inv/1024/{}", "solve/1024/{}"),
        ("inv/701/{}",),
    ),
    Search(
        "batches",
        "batched",
        "",
        ("batch-solve/8/{}", "batch-inv/16/{}", "batch-inv/64/{}"),
        ("batch-solve/8/{}", "batch-inv/16/{}"),
        ("batch-inv/29/{}", "batch-solve/101/{}"),
    ),
    Search(
        "cholesky",
        "cholesky",
        "",
        ("cholesky/4096/{}", "batch-pos-solve/16/{}", "batch-cholesky/64/{}"),
        ("cholesky/1024/{}",),
        ("pos-inv/701/{}", "batch-pos-solve/29/{}"),
    ),
    Search(
        "lstsq",
        "qr",
        "",
        ("lstsq/8192x2048/{}", "batch-lstsq/64x7/{}", "batch-lstsq/128x32/{}"),
        ("lstsq/2048x1536/{}",),
        ("lstsq/701x301/{}", "batch-lstsq/37x5/{}"),
    ),
    Search(
        "heat-1d",
        "heat",
        "rod",
        ("heat/16777216/{}",),
        ("heat/2097152/{}",),
        ("heat/100003/{}/materials",),
        steps=512,
    ),
    Search(
        "heat-2d",
        "heat",
        "plane",
        ("heat/6144x6144/{}",),
        ("heat/2048x2048/{}",),
        ("heat/301x1103/{}/materials",),
        steps=96,
    ),
    Search(
        "heat-3d",
        "heat",
        "volume",
        ("heat/320x320x320/{}",),
        ("heat/160x160x160/{}",),
        ("heat/53x71x139/{}/materials",),
        steps=48,
    ),
)


@dataclass
class Finding:
    search: str
    sizes: Sizes  # those that differ from the built-in table
    speedup: float  # over the sizes in use before
    tried: int
    rejected: int  # of those, for not running or for a wrong result
    untried: int


def tune(
    device: Device,
    dtype: str,
    searches: Sequence[Search],
    seconds: float,
    progress: Callable[[float], None] | None = None,
) -> Iterator[Finding]:
    """Run each search in its share of the time left, and save its result before the next."""
    start = time.monotonic()

    def tick() -> None:
        if progress:
            progress(min((time.monotonic() - start) / seconds, 1))

    for done, search in enumerate(searches):
        now = time.monotonic()
        deadline = now + (start + seconds - now) / (len(searches) - done)
        yield _Searcher(device, dtype, search).run(deadline, tick)


class _Searcher:
    def __init__(self, device: Device, dtype: str, search: Search) -> None:
        self._device, self._dtype, self._search = device, dtype, search
        self._contestant = Gausskit(device)
        self._failure = ""

    @cached_property
    def _timed(self) -> list[Workload]:
        search = self._search
        names = search.gpu_rows if self._device.info.is_gpu else search.cpu_rows
        return [self._problem(name, search.steps, _MOST_BATCH_BYTES) for name in names]

    @cached_property
    def _checked(self) -> list[Workload]:
        return [self._problem(name, _CHECKED_STEPS, 1 << 20) for name in self._search.checks]

    def run(self, deadline: float, tick: Callable[[], None]) -> Finding:
        tuning, search = self._device.tuning, self._search
        built_in = tuning.built_in(search.topic, np.dtype(self._dtype))
        best = dict(tuning(search.topic, np.dtype(self._dtype)))
        best_seconds = inf
        # Even the sizes in use take seconds to compile, so a part with no time left does not start.
        if time.monotonic() < deadline:
            best = self._first_that_works(best, built_in)
            # Timed again, now that the device has left its idle clock rate.
            best_seconds = self._time(best)

        waiting = _changes(tuning.candidates(search.topic), best, search.prefix)
        speedup, tried, rejected = 1.0, 0, 0
        while waiting and time.monotonic() < deadline:
            key, value = waiting.pop(0)
            candidate = {**best, key: value}
            seconds = self._time(candidate)
            if seconds < _WORTHWHILE * best_seconds:
                best_seconds = min(best_seconds, self._time(best))
                seconds = max(seconds, self._time(candidate))
            if seconds < _WORTHWHILE * best_seconds:
                if self._time(candidate, checking=True) == inf:
                    seconds = inf
                else:
                    speedup *= best_seconds / seconds
                    best, best_seconds = candidate, seconds
            tried += 1
            rejected += seconds == inf
            tick()

        changed = {key: value for key, value in best.items() if value != built_in.get(key)}
        tuning.save({search.topic: {self._dtype: changed}})
        own = {key: value for key, value in changed.items() if key.startswith(search.prefix)}
        return Finding(search.name, own, speedup, tried, rejected, len(waiting))

    def _first_that_works(self, saved: Sizes, built_in: Sizes) -> Sizes:
        prefix = self._search.prefix
        restored = saved | {key: value for key, value in built_in.items() if key.startswith(prefix)}
        for sizes in (saved, restored):
            if self._time(sizes) < inf:
                return sizes
        raise DeviceError(
            f"the built-in sizes for {self._search.name} fail on {self._device}: {self._failure}"
        )

    def _problem(self, name: str, steps: int, batch_bytes: int) -> Workload:
        row = parse(name.format(self._dtype), gpu=self._device.info.is_gpu)
        if row.task == "heat":
            row = replace(row, steps=steps)
        elif row.shape[0] > 1 and row.nbytes > batch_bytes:
            row = replace(row, shape=(row.shape[0] * batch_bytes // row.nbytes, *row.shape[1:]))
        with self._device.session():
            return make_problem(self._device, row, seed=0)

    def _time(self, sizes: Sizes, *, checking: bool = False) -> float:
        """The rows' mean time with these sizes, or infinity if one fails or is wrong."""
        times = []
        with (
            self._device.tuning.trying(self._search.topic, sizes),
            warnings.catch_warnings(action="ignore"),
        ):
            for problem in self._checked if checking else self._timed:
                routine = self._contestant.routine(problem.row)
                assert routine is not None
                try:
                    budget = 0 if checking else _BUDGET
                    seconds, error = self._contestant.measure(routine, problem, budget)
                except (DeviceError, ValueError) as failure:
                    self._failure = str(failure)
                    return inf
                if not error <= 1:
                    self._failure = "they give wrong answers. Update the driver."
                    return inf
                times.append(seconds)
        return geometric_mean(times)


def _changes(offered: Mapping[str, list[int]], sizes: Sizes, prefix: str) -> list[tuple[str, int]]:
    """Every other value on offer. Each key's nearest is first, so a short search sees all keys."""
    ranked = []
    for key, values in offered.items():
        if key.startswith(prefix):
            current = sizes.get(key, 0)
            distances = {value: abs(log((1 + value) / (1 + current))) for value in values}
            others = sorted(set(values) - {current}, key=distances.__getitem__)
            ranked += [(rank, key, value) for rank, value in enumerate(others)]
    return [(key, value) for _, key, value in sorted(ranked, key=lambda change: change[0])]
