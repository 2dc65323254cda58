"""MkDocs hooks that bring the README and the examples into the site.

The pages' links are written for the repository, where those files lie above docs/.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    names = {"index.md": "README.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "LICENSE": "LICENSE"}
    for path in ROOT.glob("examples/**/*.*"):
        name = path.relative_to(ROOT).as_posix()
        names[name] = name
    for name, source in names.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((docs/|\.\./)", "](", markdown).replace("](README.md", "](index.md")
