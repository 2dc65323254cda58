"""TOML, within limits that keep `tomllib` from running out of stack, memory or time."""

import re
import tomllib
from pathlib import Path
from typing import Any

from gausskit.formats.encoding import decode

_MOST_MIB = 16
_DEEPEST = 32
# tomllib's memory grows with the square of a key's parts, so these are counted beforehand.
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_PART}){{{_DEEPEST}}}", re.MULTILINE)


def read_toml(path: Path) -> dict[str, Any]:
    """The document, or a `ValueError` that gives the cause without the file's name."""
    with path.open("rb") as file:
        data = file.read((_MOST_MIB << 20) + 1)
    if len(data) > _MOST_MIB << 20:
        raise ValueError(f"it is over the limit of {_MOST_MIB} MiB; keep arrays in their own files")
    text = decode(data)
    too_deep = ValueError(f"its keys or brackets nest deeper than the limit of {_DEEPEST} levels")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [document]
    for _ in range(_DEEPEST + 1):
        groups = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return document
