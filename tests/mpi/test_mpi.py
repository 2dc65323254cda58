import json
import pickle
import signal
import time
import warnings
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from heat_command.vti import read_vti
from mpi import scenarios
from mpi.launcher import finish, needs_mpi, start
from numpy.testing import assert_allclose, assert_array_equal

import gausskit as gk
from gausskit.cli import main
from gausskit.device import selection
from gausskit.device.info import DeviceInfo
from gausskit.heat import evolve, slab
from gausskit.heat.transient.mpi import own_device

pytestmark = needs_mpi

DEVICES = sorted({d.backend for d in gk.devices() if selection.is_real(d)} | {"host"})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def played(folder):
    """For each scenario, the list of its ranks' outcomes."""
    np.save(folder / "k.npy", [1.0] * 7 + [-1.0])
    (folder / "void.toml").write_text(
        "version = 1\ngrid = { shape = [9] }\nprobe = [{ name = 'gap', at = [7] }]\n"
        "box = [{ from = [5.5], to = [7.5], conductivity = 0, power = 1 }]"
    )
    status, _, errors = finish(start(4, scenarios.__file__, folder, *DEVICES))
    assert status == 0, errors
    ranks = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(4)]
    return {name: [rank[name] for rank in ranks if name in rank] for name in ranks[0]}


def alone(name, **options):
    u, arguments = scenarios.problem(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return evolve(u, **arguments, **options)


@pytest.mark.parametrize(("name", "where", "ranks"), list(scenarios.cases(DEVICES)))
def test_ranks_give_the_one_process_field_and_step(played, name, where, ranks):
    runs, expected = played[name, where, ranks], alone(name, device=where)
    assert len(runs) == ranks
    for run in runs:
        if isinstance(run, Exception):
            raise run
        assert run.device.startswith(where)
        assert (run.steps, run.dt, run.converged) == (
            expected.steps,
            expected.dt,
            expected.converged,
        )
        assert run.max_change == expected.max_change
        assert (run.distance or 0) == pytest.approx(expected.distance or 0, rel=0.1)
    assert expected.steps > 20
    assert_array_equal(np.concatenate([run.u for run in runs]), expected.u)


def test_ctrl_c_on_one_rank_saves_and_another_count_resumes(played):
    assert [type(error) for error in played["interrupt"]] == [KeyboardInterrupt] * 3
    runs, first_steps = zip(*played["resume"], strict=True)
    assert first_steps == (21,) * 4
    assert_array_equal(np.concatenate([run.u for run in runs]), alone("ring", device="host").u)


def test_ranks_follow_varying_inputs(played):
    runs, expected = played["varying"], scenarios.varying()
    assert_array_equal(np.concatenate([run.u for run in runs]), expected.u)
    assert runs[1].flows == pytest.approx(expected.flows)
    with pytest.raises(ValueError, match="does not work under MPI"):
        _ = runs[0].heat


def test_all_ranks_warn_of_rounding_on_one(played):
    first, second = played["drift"]
    assert first == second
    assert "float32 ran out of precision" in first[0]


def test_one_process_resumes_what_ranks_saved(played, folder):
    assert [run.steps for run in played["stop"]] == [10, 10]
    assert [type(error) for error in played["another job"]] == [gk.CheckpointError] * 2
    seen = []
    watch = {"every": 1, "callback": lambda now: seen.append(now.steps)}
    run = alone("ring", checkpoint=gk.Checkpoint(folder / "b.ckpt"), **watch, device="host")
    assert seen[0] == 11
    assert_array_equal(run.u, alone("ring", device="host").u)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("bare interrupt", KeyboardInterrupt, ""),
        ("callback", ZeroDivisionError, "on rank 1: division by zero"),
        ("sweep", gk.DeviceError, "on rank 2: the card fell off the bus"),
        ("coefficient", ValueError, "on rank 2: capacity"),
        ("unlike", ValueError, "tol is 0.1 on rank 0 but 0.2 on rank 1"),
        ("unstable", ValueError, "the limit for this grid and material is 0.125"),
        ("accuracy", ValueError, "accuracy= (--accuracy) does not work under MPI"),
        ("function", ValueError, "the source is a function that gives an array"),
        ("nan", ValueError, "u must be finite"),
        ("empty", ValueError, "each of the 4 ranks needs at least one row"),
    ],
)
def test_an_error_on_one_rank_ends_all(played, name, kind, message):
    assert {type(error) for error in played[name]} == {kind}
    assert message in str(played[name][0])


def assert_same_summary(ours, expected):
    """Sums over ranks round differently, and the rest is exact."""
    assert ours.pop("probes") == pytest.approx(expected.pop("probes"), rel=1e-14)
    for name in ("flows", "power", "balance"):
        assert ours.pop(name) == pytest.approx(expected.pop(name), rel=1e-12, abs=1e-11)
    for name in ("surfaces", "boxes"):
        assert ours.pop(name) == {n: pytest.approx(t) for n, t in expected.pop(name).items()}
    assert ours == expected


def test_the_command_runs_a_fitted_grid_with_regions(played, capsys):
    status, output, errors = played["fitted command"][0]
    assert status == 0, errors
    path = scenarios.CHIP.with_name("published") / "iso10211-4.toml"
    assert main(["heat", str(path), "--steps", "3", "--device", "host", "--json"]) == 0
    assert_same_summary(json.loads(output), json.loads(capsys.readouterr().out) | {"ranks": 4})


@pytest.mark.parametrize(("seed", "where"), list(enumerate(DEVICES * 3)))
def test_ranks_give_a_part_its_one_process_field_and_flows(played, seed, where):
    u, arguments = scenarios.part(seed)
    runs, expected = played["part", seed], evolve(u, **arguments, device=where)
    for run in runs:
        if isinstance(run, Exception):
            raise run
        assert run.flows == pytest.approx(expected.flows)
        assert run.power == pytest.approx(expected.power)
        assert run.surfaces == {name: pytest.approx(t) for name, t in expected.surfaces.items()}
    assert_array_equal(np.concatenate([run.u for run in runs]), expected.u)
    points = np.random.default_rng(0).uniform(0, [3, 1, 1][: u.ndim], (40, u.ndim))
    for point in points:
        # Exactly one rank has a point that is in the solid.
        found = []
        for run in (expected, *runs):
            with suppress(ValueError):
                found.append(run.at(point))
        assert not found or found[1:] == [pytest.approx(found[0])]


def test_one_process_takes_up_a_part_that_ranks_saved(played, folder):
    u, arguments = scenarios.part(1)
    saved = {"checkpoint": gk.Checkpoint(folder / "p.ckpt"), "callback": pytest.fail}
    run = evolve(u, **arguments, **saved, device="host")
    assert_array_equal(run.u, np.concatenate([slab.u for slab in played["saved part"]]))


def test_the_command_writes_the_files_of_one_process(played, folder, tmp_path, capsys):
    (status, output, errors), *others = played["command"]
    assert (status, others) == (0, [(0, "", "")] * 3), errors
    files = [f"--output={tmp_path}/chip.{suffix}" for suffix in ("npy", "csv")]
    files += [f"--probes={tmp_path}/probes.csv", f"--plot={tmp_path}/chip.png"]
    assert main(["heat", str(scenarios.CHIP), *scenarios.CHIP_FLAGS, *files, "--json"]) == 0
    ours, expected = json.loads(output), json.loads(capsys.readouterr().out)
    assert_same_summary(ours, expected | {"ranks": 4})
    for name in ("chip.npy", "chip.csv", "chip.png"):
        assert (folder / name).read_bytes() == (tmp_path / name).read_bytes()
    histories = [
        np.loadtxt(f / "probes.csv", delimiter=",", skiprows=1) for f in (folder, tmp_path)
    ]
    assert_allclose(*histories, rtol=1e-14)
    assert_array_equal(read_vti(folder / "chip.vti")[0], np.load(tmp_path / "chip.npy"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("too many", "each of the 4 ranks needs at least one row, and the grid's first axis has 3"),
        ("bad flag", "--stepz"),
        ("bad slab", "on rank 3: --conductivity: conductivity must not be negative"),
    ],
)
def test_the_command_fails_with_one_message(played, name, message):
    (status, _, errors), *others = played[name]
    assert (status, others) == (2, [(2, "", "")] * 3)
    assert errors.count(message) == 1


def test_the_command_warns_of_what_only_a_later_rank_sees(played):
    status, _, errors = played["void"][0]
    assert (status, errors.count("a perfect insulator")) == (0, 2)


def test_ctrl_c_at_the_launcher_saves_and_ends_the_job(tmp_path):
    flags = ["--shape", "40", "--source", "1", "--steps", "1000000000", "--device", "host"]
    saves = ["--checkpoint", tmp_path / "run.ckpt", "--checkpoint-every", "0.1"]
    job = start(2, "-m", "gausskit", "heat", "--mpi", *flags, *saves)
    while not (tmp_path / "run.ckpt").exists() and job.poll() is None:
        time.sleep(0.05)
    job.send_signal(signal.SIGINT)
    status, _, errors = finish(job, timeout=30)
    assert status == 130
    assert errors.count("run again to resume") == 1


def test_even_slabs_cover_the_grid():
    parts = [slab(10, SimpleNamespace(rank=rank, size=4)) for rank in range(4)]
    assert [(part.start, part.stop) for part in parts] == [(0, 2), (2, 5), (5, 7), (7, 10)]
    assert slab(10, None) == slice(0, 10)


def test_ranks_of_a_node_take_its_cards_in_turn(monkeypatch):
    def listed(name, driver, is_gpu=True):
        facts = {"name": "", "vendor": "", "memory": 0, "float64": True}
        return DeviceInfo(
            id=name, backend=name.split(":")[0], driver=driver, is_gpu=is_gpu, **facts
        )

    found = [listed(f"cuda:{index}", "a") for index in range(3)]
    found += [
        listed("opencl:1:0", "b"),
        listed("opencl:1:1", "b"),
        listed("opencl:0:0", "c", False),
    ]
    monkeypatch.setattr(selection, "devices", lambda: found)

    def chosen(name):
        teams = [SimpleNamespace(rank_on_node=n, allgather=lambda x: [x]) for n in range(4)]
        return [own_device(team, name, np.ones(3)) for team in teams]

    assert chosen("cuda") == ["cuda:0", "cuda:1", "cuda:2", "cuda:0"]
    assert chosen("opencl") == ["opencl:1:0", "opencl:1:1"] * 2
    assert chosen("cuda:2") == ["cuda:2"] * 4
