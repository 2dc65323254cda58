"""Time every contestant on every row, on one piece of hardware."""

import secrets
import time
import warnings
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from gausskit import __version__
from gausskit.bench import ceilings, peers
from gausskit.bench.contestants import Automatic, Contestant, Gausskit, Routine, Textbook
from gausskit.bench.problems import Workload, make_problem
from gausskit.bench.rows import Row
from gausskit.device import selection
from gausskit.device.contract import Device
from gausskit.errors import DeviceError

FORMAT_VERSION = 1

# Inputs, results and workspaces of several libraries, as a multiple of a row's main array.
_ROOM = 8
# On slower hardware heat takes fewer steps, and larger matrices are left out unless named.
_LONGEST_FLOOR = 1.0
# The threads of BLAS and OpenMP spin for about this long after a call, and would slow the next.
_SETTLING_SECONDS = 0.2


@dataclass
class Entry:
    """One contestant's outcome. It has `seconds` only if its result passed."""

    name: str
    role: str
    seconds: float | None = None  # per call, or per step of heat
    error: float | None = None  # as a share of the most that passes
    failure: str | None = None
    speedup: float | None = None  # gausskit's, over the fastest peer
    ceiling_share: float | None = None

    @property
    def backend(self) -> str:
        """Of one of gausskit's entries: cuda, opencl or auto."""
        return self.name.partition(":")[0]


@dataclass
class Outcome:
    row: Row
    entries: list[Entry] = field(default_factory=list)
    skipped: str | None = None


def choose_device(choice: selection.DeviceChoice) -> Device:
    """The device of that name, or the best one."""
    name = selection.requested(choice)
    if name == "host":
        raise ValueError("this measures an OpenCL or CUDA device; `gausskit devices` lists them")
    device = selection.best_device() if name == "auto" else selection.open_device(name)
    if device is None:
        raise DeviceError(f"there is no device to measure. {selection.INSTALL_OPENCL}")
    return device


def _other_backend(device: Device) -> list[Device]:
    """The same card through the other backend, if that is there."""
    own = device.info
    for info in selection.devices():
        if own.is_gpu and info.name == own.name and info.backend != own.backend:
            return [selection.open_device(info.id)]
    return []


class Benchmark:
    """The contestants on a device. `both_backends` times its card through CUDA and OpenCL."""

    def __init__(
        self, device: Device, *, both_backends: bool, others: Sequence[str], budget: float
    ) -> None:
        card = [device, *_other_backend(device)]
        self.devices = card if both_backends else [device]
        # Peers share a CUDA device's memory, where there is one.
        stage = min(card, key=lambda device: device.info.backend != "cuda")
        wanted = [kind for kind in peers.PEERS if kind.name.lower() in others]
        self.peers = peers.installed(stage, wanted)
        self.contestants: list[Contestant] = [*map(Gausskit, self.devices), Automatic(stage)]
        self.contestants += self.peers
        if Textbook.name in others:
            self.contestants.append(Textbook(device))
        self.budget = budget
        self._stage = stage
        self._seed = secrets.randbits(32)

    @cached_property
    def ceilings(self) -> ceilings.Ceilings:
        multipliers = peers.installed(self._stage, [peers.CuPy, peers.NumPy])
        return ceilings.measure(self.devices, [*multipliers, *self.peers])

    def run(self, row: Row, *, insist: bool = False, left_out: Container[str] = ()) -> Outcome:
        """Time a row, but for the entries `left_out`. With `insist`, even one that takes long."""
        device = self.devices[0]
        if row.real_dtype == "float64" and not device.info.float64:
            return Outcome(row, skipped="the device has no float64")
        if row.nbytes * _ROOM > device.info.memory or row.nbytes > device.limits.max_allocation:
            return Outcome(row, skipped="too large for the device's memory")
        floor = self.ceilings.floor(row)
        while row.steps > 1 and floor * row.steps > _LONGEST_FLOOR:
            row = replace(row, steps=row.steps // 2)
        if floor > _LONGEST_FLOOR and not insist:
            return Outcome(row, skipped=f"over {floor:.1f} s a call; name it in full to run it")

        problems: dict[tuple[Device, bool], Workload] = {}
        outcome = Outcome(row)
        for contestant in self.contestants:
            outcome.entries += self._enter(contestant, row, problems, left_out)
        problems.clear()
        for contestant in self.contestants:
            contestant.tidy()
        _compare(outcome, floor)
        return outcome

    def document(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        """All that was measured, ready for JSON."""
        return {
            "version": FORMAT_VERSION,
            "gausskit": __version__,
            "devices": [asdict(device.info) for device in self.devices],
            "peers": {peer.name: peer.version for peer in self.peers},
            "ceilings": asdict(self.ceilings),
            "seed": self._seed,
            "rows": [asdict(outcome) for outcome in outcomes],
        }

    def _enter(
        self,
        contestant: Contestant,
        row: Row,
        problems: dict[tuple[Device, bool], Workload],
        left_out: Container[str],
    ) -> list[Entry]:
        """An entry for each of the contestant's ways."""
        try:
            ways = contestant.ways(row)
        except Exception as error:
            return [Entry(contestant.name, contestant.role, failure=_describe(error))]
        named = {f"{contestant.name} {way}".rstrip(): routine for way, routine in ways.items()}
        chosen = [way for way in named.items() if way[0] not in left_out]
        return [self._time(contestant, *way, row, problems) for way in chosen]

    def _time(
        self,
        contestant: Contestant,
        name: str,
        routine: Routine,
        row: Row,
        problems: dict[tuple[Device, bool], Workload],
    ) -> Entry:
        entry = Entry(name, contestant.role)
        device = contestant.device
        try:
            key = device, contestant.pivots or row.task == "heat"
            if key not in problems:
                with device.session():
                    problems[key] = make_problem(device, row, self._seed, pivoting=key[1])
            if not device.info.is_gpu:
                time.sleep(min(_SETTLING_SECONDS, self.budget))
            # Some random matrices are ill conditioned, and several libraries say so.
            with warnings.catch_warnings(action="ignore"):
                seconds, entry.error = contestant.measure(routine, problems[key], self.budget)
        except Exception as error:
            # One library's trouble should not cost the rest of the table.
            entry.failure = _describe(error)
            return entry
        if entry.error <= 1:
            entry.seconds = seconds
        else:
            entry.failure = f"wrong result: {entry.error:.3g} times the error allowed"
        return entry


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def fastest_peer(outcome: Outcome) -> Entry | None:
    timed = [entry for entry in outcome.entries if entry.role == "peer" and entry.seconds]
    return min(timed, key=lambda entry: entry.seconds or 0, default=None)


def _compare(outcome: Outcome, floor: float) -> None:
    peer, row = fastest_peer(outcome), outcome.row
    for entry in outcome.entries:
        if entry.role != "gausskit" or not entry.seconds:
            continue
        if peer and peer.seconds:
            entry.speedup = peer.seconds / entry.seconds
        if row.variant != "numpy" and not row.is_small_grid:
            entry.ceiling_share = floor / entry.seconds


def outcomes_of(document: dict[str, Any]) -> list[Outcome]:
    """Read back the rows of `Benchmark.document`."""
    if document.get("version") != FORMAT_VERSION:
        raise ValueError(f"this is not version {FORMAT_VERSION} of `gausskit bench --json`")
    return [
        Outcome(
            Row(**{**stored["row"], "shape": tuple(stored["row"]["shape"])}),
            [Entry(**entry) for entry in stored["entries"]],
            stored["skipped"],
        )
        for stored in document["rows"]
    ]
