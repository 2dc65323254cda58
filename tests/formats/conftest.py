import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from gausskit.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside a copy of inputs/, and of `text` as given.csv."""
    shutil.copytree(Path(__file__).with_name("inputs"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, text=None):
        if text is not None:
            Path("given.csv").write_text(text, "utf-8")
        found = main(line.split())
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return run
