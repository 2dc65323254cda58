"""What all commands share: help, exit statuses, JSON, warnings and the progress bar."""

import errno
import io
import json
import logging
import subprocess
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

import gausskit
from gausskit import cli
from gausskit.cli import console
from gausskit.cli.exits import NoAnswer
from gausskit.cli.options import QuietOption, new_app
from gausskit.errors import DeviceError

EVERY_HELP = [
    [],
    *([name] for name in cli.COMMANDS),
    *(["classic", name] for name in ("gaussian", "heat", "matinit")),
]


@pytest.fixture
def run_with(monkeypatch):
    """Run a command that does nothing but call the given function."""

    def run(action, *flags):
        app = new_app()

        @app.command()
        def trial(quiet: QuietOption = False):
            action()

        monkeypatch.setitem(cli.COMMANDS, "trial", "")
        monkeypatch.setitem(sys.modules, "gausskit.cli.trial", types.SimpleNamespace(app=app))
        return cli.main(["trial", *flags])

    return run


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize("words", EVERY_HELP, ids=" ".join)
def test_every_help_has_an_example(words, capsys):
    assert cli.main([*words, "--help"]) == 0
    _, examples = capsys.readouterr().out.split("Example", 1)
    assert " ".join(["gausskit", *words]) in examples


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from gausskit.cli import main\n"
        f"for words in {EVERY_HELP}:\n"
        "    main([*words, '--help'])\n"
        "    heavy = {'numpy', 'scipy', 'pyopencl', 'cupy', 'rich'} & set(sys.modules)\n"
        "    assert not heavy, (words, heavy)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_python_dash_m_gives_the_version_and_the_status():
    command = [sys.executable, "-m", "gausskit"]
    version = subprocess.run([*command, "--version"], capture_output=True, text=True)
    assert (version.returncode, version.stdout) == (0, f"gausskit {gausskit.__version__}\n")
    typo = subprocess.run([*command, "solv"], capture_output=True, text=True)
    assert (typo.returncode, typo.stdout) == (2, "")
    assert "solv" in typo.stderr


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (np.linalg.LinAlgError("singular"), 1, "singular"),
        (NoAnswer("not converged"), 1, "not converged"),
        (ValueError("not square"), 2, "not square"),
        (FileNotFoundError(2, "No such file", "a.mtx"), 2, "a.mtx: No such file"),
        (ImportError("needs h5py"), 2, "needs h5py"),
        (DeviceError("no driver"), 3, "no driver"),
        (MemoryError(), 3, "out of host memory."),
    ],
)
def test_an_error_is_one_line_and_a_status(run_with, capsys, error, status, message):
    assert run_with(raising(error)) == status
    assert capsys.readouterr() == ("", f"error: {message}\n")


def test_an_interrupt_exits_130(run_with):
    assert run_with(raising(KeyboardInterrupt())) == 130


def test_a_closed_pipe_does_not_pass_for_no_answer(run_with, monkeypatch):
    for name in ("stdout", "stderr"):  # Typer replaces them.
        monkeypatch.setattr(sys, name, io.StringIO())
    assert run_with(raising(BrokenPipeError(errno.EPIPE, "Broken pipe"))) == 141


def test_a_bug_keeps_its_traceback_and_so_does_anything_on_request(run_with, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        run_with(raising(ZeroDivisionError()))
    monkeypatch.setenv("GAUSSKIT_TRACEBACK", "1")
    with pytest.raises(DeviceError):
        run_with(raising(DeviceError()))


@pytest.mark.parametrize(("flags", "log"), [([], "resuming\n"), (["--quiet"], "")])
def test_quiet_hides_the_log_but_never_a_warning(run_with, capsys, flags, log):
    def action():
        logging.getLogger("gausskit.checkpoint").info("resuming")
        warnings.warn("ill conditioned", RuntimeWarning, stacklevel=1)

    assert run_with(action, *flags) == 0
    assert capsys.readouterr() == ("", f"{log}warning: ill conditioned\n")


def test_json_is_strict_and_reads_back_exactly(capsys):
    console.print_json(
        {"x": np.array([0.1, np.nan, -np.inf]), "z": np.complex64(1 - 2j), "file": Path("a.npy")}
    )
    expected = {"x": [0.1, None, None], "z": [1.0, -2.0], "file": "a.npy"}
    assert json.loads(capsys.readouterr().out) == expected


@pytest.mark.parametrize(("terminal", "quiet"), [(True, False), (True, True), (False, False)])
def test_the_progress_bar_is_only_for_terminals(monkeypatch, capsys, terminal, quiet):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with console.progress_bar("solving", quiet=quiet) as progress:
        print("result")
        if progress:
            progress(0.5)
    assert ("solving" in stream.getvalue()) == (terminal and not quiet)
    assert ("50%" in stream.getvalue()) == (terminal and not quiet)
    assert capsys.readouterr().out == "result\n"
