"""Turn the output of `gausskit bench --json` into Markdown tables and a chart.

gausskit bench --json > run.json
python benchmarks/render.py run.json --chart docs/speed.png --targets
"""

import argparse
import json
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from gausskit.bench.runner import fastest_peer, outcomes_of
from gausskit.cli.bench import chart, table

TARGETS = Path(__file__).with_name("targets.toml")
TITLES = {"cuda": "CUDA", "opencl": "OpenCL", "auto": "`auto`"}


def markdown(document, *, with_targets=False):
    """A list of what was measured on, then a table for each kind of work."""
    hardware = "gpu" if document["devices"][0]["is_gpu"] else "cpu"
    targets = tomllib.loads(TARGETS.read_text())[hardware] if with_targets else {}
    sections = {}
    for outcome in outcomes_of(document):
        sections.setdefault(chart.section(outcome.row), []).append(outcome)
    facts = table.preamble(document).items()
    blocks = ["\n".join(f"- {name.capitalize()}: {text}" for name, text in facts)]
    for title, outcomes in sections.items():
        blocks += [f"### {title}", section_table(outcomes, targets)]
    return "\n\n".join(blocks)


def section_table(outcomes, targets):
    rows = [cells(outcome, targets) for outcome in outcomes]
    # The fullest row has the columns in their natural order.
    names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    last = ("Textbook", "Note")
    header = [name for name in names if name not in last] + [name for name in last if name in names]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1)]
    lines += [[row.get(name, "") for name in header] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cells(outcome, targets):
    """One row of a table, by column."""
    row = outcome.row
    found = {"Row": f"`{row.name}`"}
    if peer := fastest_peer(outcome):
        found["Fastest peer"] = f"{table.figure(row, peer)} ({peer.name})"
    target = next((goal for glob, goal in targets.items() if fnmatchcase(row.name, glob)), {})
    for entry in outcome.entries:
        if entry.role == "textbook":
            found["Textbook"] = table.figure(row, entry)
        elif entry.role == "gausskit":
            title = TITLES[entry.backend]
            found[title] = table.figure(row, entry)
            if entry.speedup:
                found[f"{title} vs peer"] = table.speedup(entry)
            if entry.ceiling_share:
                found[f"{title} of ceiling"] = table.share(entry)
            if entry.seconds and (verdict := judge(outcome, entry, target)):
                found[f"{title} target"] = verdict
    failed = [entry.name for entry in outcome.entries if entry.role == "peer" and entry.failure]
    if outcome.skipped or failed:
        found["Note"] = outcome.skipped or f"{', '.join(failed)} failed"
    return found


def judge(outcome, entry, target):
    """The entry's target and whether it is met, or None if it has none that can be judged."""
    if goal := target.get("step", {}).get(entry.backend):
        text, met = f"{goal * 1e6:g} µs", entry.seconds <= goal
    elif goal := target.get("ceiling", {}).get(entry.backend):
        text, met = f"{goal:.0%}", (entry.ceiling_share or 0) >= goal
    elif (goal := target.get("speedup", {}).get(entry.backend)) and entry.speedup:
        text, speedup = f"{goal:g}×", entry.speedup
        if "peer" in target:
            times = {other.name: other.seconds for other in outcome.entries}
            if not times.get(target["peer"]):
                return None
            speedup = times[target["peer"]] / entry.seconds
            text += f" {target['peer']} ({speedup:.2f}×)"
        met = speedup >= goal and not (target.get("fastest") and entry.speedup < 1)
    else:
        return None
    return f"{text} {'met' if met else '**missed**'}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the JSON of one run")
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups into this file")
    parser.add_argument("--targets", action="store_true", help=f"judge rows by {TARGETS.name}")
    arguments = parser.parse_args(argv)
    document = json.loads(arguments.run.read_text())
    print(markdown(document, with_targets=arguments.targets))
    if arguments.chart:
        chart.draw(arguments.chart, document["devices"][0]["name"], outcomes_of(document))


if __name__ == "__main__":
    main()
