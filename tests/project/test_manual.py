"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import gausskit

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks_of(page):
    return PYTHON_BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for block in blocks_of(page):
        exec(compile(block, page.name, "exec"), names)
    assert "gausskit" in "".join(blocks_of(page))


def test_readme_shell_example_runs(tmp_path, monkeypatch):
    from gausskit.cli import main

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^gausskit (.*?)(?: +#.*)?$", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert commands
    assert [main(command.split()) for command in commands] == [0] * len(commands)


def test_docstring_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for module in (gausskit, gausskit.heat):
        names = {name: getattr(module, name) for name in module.__all__}
        context = {"np": np, "gk": gausskit, **names}
        for name, value in names.items():
            for test in doctest.DocTestFinder().find(value, name, module=False, globs=context):
                runner.run(test)
    assert runner.tries
    assert not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, link
