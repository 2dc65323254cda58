"""Every operation, type, size and batch count beside the fastest peer, drawn as one map.

    python benchmarks/sweep.py run.json --map docs/map.png [--orders 8 100] [--types float64]

The run is saved after every order, and --draw-only draws a saved one. The worst cells are printed.
"""

import argparse
import json
import multiprocessing
import warnings
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from gausskit.bench import contestants, peers, problems, rows, runner
from gausskit.formats.figures import new_figure, save_figure

TASKS = (
    *("solve", "solve/sides", "solve/transposed", "inv", "inv/transposed", "slogdet", "lstsq"),
    *("cholesky", "pos-solve", "pos-solve/sides", "pos-inv", "tri-solve", "tri-solve/sides"),
)
TYPES = ("float32", "float64", "complex64", "complex128")
ORDERS = (2, 3, 8, 16, 25, 32, 64, 100, 128, 140, 200, 256, 512, 1024)
BATCHES = ("one matrix", "middling batch", "full batch")
PEERS = [peer.name.lower() for peer in peers.PEERS]


def cell(task, dtype, order, batch, gpu):
    """A full batch is the benchmark's, and a middling one has the square root of its count.

    A fit has four times as many rows as columns.
    """
    operation, _, variant = task.partition("/")
    size = f"{4 * order}x{order}" if operation == "lstsq" else order
    prefix = "" if batch == BATCHES[0] else "batch-"
    row = rows.parse(f"{prefix}{operation}/{size}/{dtype}/{variant}".rstrip("/"), gpu=gpu)
    count = round(row.shape[0] ** (BATCHES.index(batch) / 2))
    return replace(row, name=f"{task} {dtype} {order} {batch}", shape=(count, *row.shape[1:]))


def build_kernels(device, cells):
    """Run each cell once, so that the timed run finds its kernels on disk."""
    warnings.simplefilter("ignore")
    ours = contestants.Gausskit(runner.choose_device(device))
    for row in cells:
        with ours.device.session():
            inputs = ours.inputs(problems.make_problem(ours.device, row, 0))
        ours.routine(row)(*inputs)
    ours.tidy()


def speedups(document):
    """By cell. One where gausskit failed has 0, and one with no peer is left out."""
    return {
        outcome.row.name: entry.speedup or 0
        for outcome in runner.outcomes_of(document)
        for entry in outcome.entries
        if entry.role == "gausskit" and (entry.speedup or entry.failure)
    }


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
    device = runner.choose_device(arguments.device)
    kinds = list(product(arguments.tasks, arguments.types))

    def cells(kinds, order):
        gpu = device.info.is_gpu
        return [cell(*kind, order, batch, gpu) for kind in kinds for batch in arguments.batches]

    jobs = [(device.info.id, cells([kind], n)) for n in arguments.orders for kind in kinds]
    if arguments.workers:
        with multiprocessing.get_context("spawn").Pool(arguments.workers) as pool:
            pool.starmap(build_kernels, jobs, chunksize=1)
    benchmark = runner.Benchmark(device, both_backends=False, others=arguments.peers, budget=0.002)
    outcomes = []
    for order in arguments.orders:
        outcomes += map(benchmark.run, cells(kinds, order))
        arguments.run.write_text(json.dumps(benchmark.document(outcomes)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the JSON file for the results")
    parser.add_argument("--map", type=Path)
    parser.add_argument("--draw-only", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int, default=8, help="processes that build kernels")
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
