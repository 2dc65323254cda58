from pathlib import Path

import pytest

from gausskit.cli import main


@pytest.fixture
def heat(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder; returns its standard output and error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAUSSKIT_DEVICE", "host")

    def run(line, *more, problem=None, status=0):
        if problem is not None:
            Path("p.toml").write_text(problem, encoding="utf-8")
            more = ("p.toml", *more)
        got = main(["heat", *line.split(), *map(str, more)])
        output, errors = capsys.readouterr()
        assert got == status, errors
        return output, errors

    return run
