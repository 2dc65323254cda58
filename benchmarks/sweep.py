"""Every operation, type, size and batch count beside the fastest peer, drawn as one map.

    python benchmarks/sweep.py run.json --map docs/map.png [--orders 8 100] [--types float64]

--draw-only draws a saved run. --earlier saves most of the time of a second one: it leaves out the
peers' ways that were far behind their fastest. The worst cells are printed.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from gausskit.bench import peers, rows, runner
from gausskit.formats.figures import new_figure, save_figure

TASKS = (
    *("solve", "solve/sides", "solve/transposed", "inv", "inv/transposed", "slogdet", "lstsq"),
    *("cholesky", "pos-solve", "pos-solve/sides", "pos-inv", "tri-solve", "tri-solve/sides"),
)
TYPES = ("float32", "float64", "complex64", "complex128")
ORDERS = (2, 5, 16, 25, 64, 100, 140, 256, 512, 1024)
BATCHES = ("one matrix", "middling batch", "full batch")
SECONDS = 0.002  # for each contestant in each cell, which gets three calls at least
# A short call's time wanders with the host's load, so a cell under this is a median of turns.
CLOSE, TURNS = 1.3, 5
PEERS = [peer.name.lower() for peer in peers.PEERS]


def cell(task, dtype, order, batch, gpu):
    """A full batch is a quarter of the benchmark's, and a middling one has the root of its count.

    A fit has four times as many rows as columns.
    """
    operation, _, variant = task.partition("/")
    size = f"{4 * order}x{order}" if operation == "lstsq" else order
    prefix = "" if batch == BATCHES[0] else "batch-"
    row = rows.parse(f"{prefix}{operation}/{size}/{dtype}/{variant}".rstrip("/"), gpu=gpu)
    count = round(max(row.shape[0] // 4, 1) ** (BATCHES.index(batch) / 2))
    return replace(row, name=f"{task} {dtype} {order} {batch}", shape=(count, *row.shape[1:]))


@cache
def benchmark_on(device, others):
    return runner.Benchmark(
        runner.choose_device(device), both_backends=False, others=others, budget=0
    )


def run_cells(setting, ceilings, budget, cells):
    benchmark, outcomes = benchmark_on(*setting), []
    benchmark.ceilings, benchmark.budget = ceilings, budget
    for row, left_out in cells:
        turns = [benchmark.run(row, left_out=left_out)]
        if budget and 0 < (speedup_of(turns[0]) or 0) < CLOSE:
            left_out = {*left_out, *far_behind(turns[0])}
            turns += [benchmark.run(row, left_out=left_out) for _ in range(TURNS - 1)]
            turns.sort(key=speedup_of)
        # A failure in any turn stands.
        outcomes.append(turns[len(turns) // 2 if speedup_of(turns[0]) else 0])
    return outcomes


def far_behind(outcome):
    """The names of the peers' ways that trail their fastest by more than noise could explain."""
    timed = [entry for entry in outcome.entries if entry.role == "peer" and entry.seconds]
    fastest = min((entry.seconds for entry in timed), default=0)
    return {entry.name for entry in timed if entry.seconds > 1.2 * fastest + 40e-6}


def speedup_of(outcome):
    """0 where gausskit failed, and None where it has no peer."""
    ours = next((entry for entry in outcome.entries if entry.role == "gausskit"), None)
    return ours and (0 if ours.failure else ours.speedup)


def speedups(document):
    found = {outcome.row.name: speedup_of(outcome) for outcome in runner.outcomes_of(document)}
    return {name: speedup for name, speedup in found.items() if speedup is not None}


def draw(path, document):
    found = speedups(document)
    tasks, types, orders, batches = (
        list(dict.fromkeys(name.split(" ", 3)[part] for name in found)) for part in range(4)
    )
    figure = new_figure(
        2 + 0.45 * len(orders) * len(batches), 1 + len(types) * (0.5 + 0.22 * len(tasks))
    )
    grid = figure.subplots(len(types), len(batches), sharex=True, sharey=True, squeeze=False)
    for axes, (dtype, batch) in zip(grid.flat, product(types, batches), strict=True):
        table = np.array(
            [[found.get(f"{task} {dtype} {n} {batch}", np.nan) for n in orders] for task in tasks]
        )
        axes.imshow(np.log2(table.clip(1e-3)), cmap="RdBu", vmin=-5, vmax=5, aspect="auto")
        for (down, across), value in np.ndenumerate(table):
            text = "" if np.isnan(value) else f"{value:.{2 if value < 100 else 3}g}"
            colour = "black" if 1 / 8 < value < 8 else "white"
            axes.text(across, down, text, ha="center", va="center", fontsize=7, color=colour)
        axes.set_title(f"{dtype}, {batch}", fontsize=9)
        axes.set_xticks(range(len(orders)), orders, fontsize=8)
        axes.set_yticks(range(len(tasks)), tasks, fontsize=8)
    device = document["devices"][0]
    figure.suptitle(f"Times the speed of the fastest peer: {device['name']}, {device['id']}")
    figure.supxlabel("order of the matrices", fontsize=9)
    save_figure(figure, path)


def sweep(arguments):
    """Processes compile their cells side by side, for the peers too, and then time them in turn."""
    setting = arguments.device, tuple(arguments.peers)
    context = multiprocessing.get_context("spawn")
    workers = [ProcessPoolExecutor(1, context) for _ in range(arguments.workers)]
    benchmark, free = benchmark_on(*setting), SimpleQueue()
    gpu, run = benchmark.devices[0].info.is_gpu, partial(run_cells, setting, benchmark.ceilings)
    for worker in workers:
        free.put(worker)
    earlier = arguments.earlier and runner.outcomes_of(json.loads(arguments.earlier.read_text()))
    behind = {outcome.row.name: far_behind(outcome) for outcome in earlier or ()}

    def rehearse(kind):
        own, worker = [cell(*kind, batch, gpu) for batch in arguments.batches], free.get()
        cells = [(row, behind.get(row.name, ())) for row in own]
        try:
            worker.submit(run, 0, cells).result()
        finally:
            free.put(worker)
        return worker, cells

    kinds = product(arguments.tasks, arguments.types, arguments.orders)
    with ThreadPoolExecutor(len(workers)) as threads:
        jobs = list(threads.map(rehearse, kinds))
    outcomes = []
    try:
        for worker, cells in jobs:
            outcomes += worker.submit(run, SECONDS, cells).result()
    finally:
        arguments.run.write_text(json.dumps(benchmark.document(outcomes)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the JSON file for the results")
    parser.add_argument("--map", type=Path)
    parser.add_argument("--earlier", type=Path, help="another run's JSON file, from this card")
    parser.add_argument("--draw-only", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--workers", type=int, default=8, help="processes that compile side by side"
    )
    parser.add_argument("--orders", type=int, nargs="+", default=ORDERS)
    for name, choices in (("tasks", TASKS), ("types", TYPES), ("batches", BATCHES)):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    if not arguments.draw_only:
        sweep(arguments)
    document = json.loads(arguments.run.read_text())
    for name, speedup in sorted(speedups(document).items(), key=lambda cell: cell[1])[:20]:
        print(f"{speedup:6.2f}  {name}")
    if arguments.map:
        draw(arguments.map, document)


if __name__ == "__main__":
    main()
