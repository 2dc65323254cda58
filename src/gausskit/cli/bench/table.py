"""The benchmark as text, a row at a time, since a whole run takes minutes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from gausskit.bench.rows import Row
from gausskit.bench.runner import Entry, Outcome


def preamble(document: dict[str, Any]) -> dict[str, str]:
    """The hardware, the peers and the ceilings of a run."""
    devices, ceilings = document["devices"], document["ceilings"]
    backends = ", ".join(f"{info['id']} ({info['driver']})" for info in devices)
    limits = [f"copy {rounded(ceilings['bytes_per_second'] / 1e9)} GB/s"]
    limits += [f"{name} {rounded(rate / 1e12)} TFLOP/s" for name, rate in ceilings["flops"].items()]
    return {
        "device": f"{devices[0]['name']}, as {backends}",
        "peers": ", ".join(map(" ".join, document["peers"].items())) or "none",
        "ceilings": ", ".join(limits),
    }


def rounded(value: float) -> str:
    """Three digits or more, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def figure(row: Row, entry: Entry) -> str:
    """A time, or for a large grid a rate."""
    if entry.seconds is None:
        return "FAILED"
    if row.is_small_grid:
        return f"{rounded(entry.seconds * 1e6)} µs/step"
    if row.task == "heat":
        return f"{rounded(prod(row.shape) / entry.seconds / 1e9)} Gcell/s"
    return f"{rounded(entry.seconds * 1e3)} ms"


def speedup(entry: Entry) -> str:
    return "" if entry.speedup is None else f"{entry.speedup:.2f}×"


def share(entry: Entry) -> str:
    return "" if entry.ceiling_share is None else f"{entry.ceiling_share:.0%}"


class Scoreboard:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._width = max(len(row.name) for row in rows)
        self.header = self._line("row", "device", "gausskit", "vs peer", "ceiling", "others")

    def format(self, outcome: Outcome) -> str:
        """One line for each of gausskit's devices. The first also has the others, fastest first."""
        row = outcome.row
        ours = [entry for entry in outcome.entries if entry.role == "gausskit"]
        if not ours:
            return f"{row.name:{self._width}}  skipped: {outcome.skipped or 'it needs CUDA'}"
        rest = [entry for entry in outcome.entries if entry.role != "gausskit"]
        rest.sort(key=lambda entry: entry.seconds or float("inf"))
        others = ", ".join(f"{entry.name} {figure(row, entry)}" for entry in rest)
        lines: list[str] = []
        for entry in ours:
            cells = entry.name, figure(row, entry), speedup(entry), share(entry)
            lines.append(self._line(row.name, *cells, "" if lines else others))
        return "\n".join(lines)

    def _line(self, row: str, device: str, time: str, ratio: str, part: str, others: str) -> str:
        line = f"{row:{self._width}}  {device:10}  {time:>14}  {ratio:>7}  {part:>7}  {others}"
        return line.rstrip()
