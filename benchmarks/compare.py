"""Has any of the benchmark's rows become slower than in another checkout?

    git worktree add ../before COMMIT
    python benchmarks/compare.py ../before/src --devices cuda opencl [--rows 'batch-*']

Each checkout runs in a process of its own. They take turns at every row, so that both meet the
same load, and the ratio is the median of the turns' ratios. Results are verified. Rows that the
other checkout does not have are left out.
"""

import argparse
import multiprocessing
import os
import secrets
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from statistics import median

ALLOWED = 1.05
# Long calls take only the turns that fit in this time, but enough to outvote a disturbed one.
ROW_SECONDS, FEWEST_TURNS = 0.2, 4
# A row that is over the limit, or this near it, takes so many times the turns. All of them count.
NEAR, MORE_TURNS = 0.02, 4


def serve(source, pipe):
    sys.path.insert(0, source)
    from gausskit.bench import clock, contestants, problems, rows, runner

    warnings.simplefilter("ignore")
    known, cores = [], os.sched_getaffinity(0)
    for name in pipe.recv():
        with suppress(ValueError):
            known.append(rows.parse(name, gpu=True).name)
    pipe.send(known)
    for name, device_name, seed in iter(pipe.recv, None):
        device = runner.choose_device(device_name)
        row, ours = rows.parse(name, gpu=device.info.is_gpu), contestants.Gausskit(device)
        routine = ours.routine(row)
        if routine is None:
            pipe.send(None)
            continue
        with device.session():
            problem = problems.make_problem(device, row, seed)
            inputs = [ours.take(array, row) for array in problem.inputs]
        pipe.send(ours.measure(routine, problem, 0)[1])

        def call(routine=routine, inputs=inputs, ours=ours):
            ours.wait(routine(*inputs))

        # Cores differ by more than the checkouts do, so both use one where they can.
        is_threaded = row.variant == "numpy" or not device.info.is_gpu
        os.sched_setaffinity(0, cores if is_threaded else {max(cores)})
        for budget in iter(pipe.recv, None):
            pipe.send(clock.wall_time(call, budget, warm_ups=0)[0])
        os.sched_setaffinity(0, cores)
        del problem, inputs, call
        ours.tidy()


def compare(pipes, name, device, turns):
    """Both times and their ratio, or None if the device sits this row out."""
    seed = secrets.randbits(32)
    for pipe in pipes:
        pipe.send((name, device, seed))
    errors = [pipe.recv() for pipe in pipes]
    if None in errors:
        return None
    if not all(error <= 1 for error in errors):
        raise SystemExit(f"{name} on {device}: a result is wrong")
    times = [], []

    def ratio_after(total):
        for turn in range(len(times[0]), total):
            # Each goes first as often as the other, since the second finds a warmer card.
            for side in turn % 2, 1 - turn % 2:
                pipes[side].send(0.002)
                times[side].append(pipes[side].recv())
        return median(after / before for before, after in zip(*times, strict=True))

    ratio_after(1)
    turns = min(turns, max(FEWEST_TURNS, int(ROW_SECONDS / times[0][0])))
    turns += turns % 2
    if (ratio := ratio_after(turns)) > ALLOWED - NEAR:
        ratio = ratio_after(MORE_TURNS * turns)
    for pipe in pipes:
        pipe.send(None)
    return *map(median, times), ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("before", help="the other checkout's src folder")
    parser.add_argument("--devices", nargs="+", default=["auto"])
    parser.add_argument("--rows", nargs="+", default=[])
    parser.add_argument("--turns", type=int, default=31)
    arguments = parser.parse_args()
    from gausskit.bench import rows, runner

    gpu = runner.choose_device(arguments.devices[0]).info.is_gpu
    context, pipes = multiprocessing.get_context("spawn"), []
    for source in (arguments.before, Path(__file__).parents[1] / "src"):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(str(source), theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    names = [row.name for row in rows.select(arguments.rows, gpu=gpu)]
    for pipe in pipes:
        pipe.send(names)
        names = pipe.recv()
    if not names:
        return "the other checkout has none of these rows"
    print(f"{'ms before, after; ratio':34}", *(f"{device:>26}" for device in arguments.devices))
    slower = 0
    for name in names:
        cells = []
        for device in arguments.devices:
            if times := compare(pipes, name, device, arguments.turns):
                before, after, ratio = times
                slower += ratio > ALLOWED
                mark = "!" if ratio > ALLOWED else " "
                cells.append(f"{before * 1e3:9.3f}{after * 1e3:9.3f}{ratio:7.3f}{mark}")
        print(f"{name:34}", *cells, flush=True)
    return f"{slower} are over {ALLOWED - 1:.0%} slower" if slower else 0


if __name__ == "__main__":
    sys.exit(main())
