"""The manual's examples run, and its links lead somewhere."""

import doctest
import os
import re
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gausskit

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = ("torch", "jax")


def blocks_of(page, language="python"):
    pattern = rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def save_problem_file(page):
    """As the page tells its reader to."""
    for name in re.findall(r"Save this as `(.+?)`", page.read_text(encoding="utf-8")):
        Path(name).write_text(blocks_of(page, "toml")[0], encoding="utf-8")


def run_shell_examples(page):
    save_problem_file(page)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = ["sh", "-ec", "".join(blocks_of(page, "sh"))]
    ran = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "warning" not in ran.stderr
    return ran.stdout


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
def test_python_examples_run(page):
    code = "".join(blocks_of(page))
    assert "gausskit" in code
    save_problem_file(page)
    frameworks = [name for name in FRAMEWORKS if f"import {name}" in code]
    if not frameworks:
        exec(compile(code, page.name, "exec"), {"__name__": "manual"})
        return
    missing = [name for name in frameworks if not find_spec(name)]
    if missing and not os.environ.get("GAUSSKIT_REQUIRE_FRAMEWORKS"):
        pytest.skip(f"needs {' and '.join(missing)}")
    # Apart, because JAX's settings and threads would stay with the other tests.
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_readme_shell_example_runs():
    from gausskit.cli import main

    Path("examples").symlink_to(ROOT / "examples")
    script = "".join(blocks_of(ROOT / "README.md", "sh"))
    commands = re.findall(r"^gausskit (.*?)(?: +#.*)?$", script, re.MULTILINE)
    assert commands
    assert [main(command.split()) for command in commands] == [0] * len(commands)


def test_first_page_for_the_shell_gives_its_prices():
    lines = run_shell_examples(ROOT / "docs/start-shell.md").splitlines()
    assert lines[1:3] == ['"apples" 1.0', '"pears" 2.0']


def test_first_page_for_heat_draws_its_pictures():
    run_shell_examples(ROOT / "docs/start-heat.md")
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("early.png", "bar.png"))


def test_reference_lists_every_public_name():
    members = re.search(r"members: \[(.*?)\]", (ROOT / "docs/reference.md").read_text(), re.DOTALL)
    assert sorted(re.findall(r"\w+", members[1])) == sorted(gausskit.__all__)


def test_docstring_examples_give_what_they_show():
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
