"""What the client leaves in a task's slot: ``init_data.xml``, and links to the task's files."""

import html
import math
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Other people's text is pasted into these blocks raw, so the file need not be well-formed XML, and
# they may hold tags with the same names as the task's.
_FOREIGN_BLOCK = re.compile(
    r"<(project_preferences|host_info|proxy_info|global_preferences)>.*</\1>", re.DOTALL
)
_SOFT_LINK = re.compile(rb"<soft_link>(.+)</soft_link>")
_SOFT_LINK_BYTES = 511


@dataclass(frozen=True, kw_only=True)
class Task:
    """The client's description of this task. Each field is the tag of that name in init_data.xml.

    The defaults are what a standalone run sees. Times are in seconds and sizes in bytes. The
    volunteer's account key and proxy settings are never parsed, so a `Task` is safe to log.
    """

    app_name: str = ""
    wu_name: str = ""
    result_name: str = ""
    project_dir: str = ""
    slot: int = 0
    client_pid: int = 0
    checkpoint_period: float = 300.0
    wu_cpu_time: float = 0.0
    starting_elapsed_time: float = 0.0
    fraction_done_start: float = 0.0
    fraction_done_end: float = 1.0
    ncpus: float = 0.0
    gpu_type: str = ""
    gpu_device_num: int = -1
    gpu_opencl_dev_index: int = -1
    gpu_usage: float = 0.0
    rsc_fpops_est: float = 0.0
    rsc_fpops_bound: float = 0.0
    rsc_memory_bound: float = 0.0
    rsc_disk_bound: float = 0.0
    computation_deadline: float = 0.0


class InitData:
    """The tags of ``init_data.xml``; none if the file is missing or unreadable."""

    def __init__(self, slot: Path) -> None:
        try:
            text = (slot / "init_data.xml").read_text("utf-8", errors="replace")
        except OSError:
            text = ""
        self.found = "<app_init_data>" in text
        self._text = _FOREIGN_BLOCK.sub("", text)

    def get(self, tag: str, default: T) -> T:
        """The value of `tag` in the type of `default`, or else `default`."""
        match = re.search(f"<{tag}>([^<]*)</{tag}>", self._text)
        if match is None:
            return default
        kind: Any = type(default)
        try:
            value: T = kind(html.unescape(match[1].strip()))
        except ValueError:
            return default
        return default if isinstance(value, float) and not math.isfinite(value) else value

    def task(self) -> Task:
        values: dict[str, Any] = {f.name: self.get(f.name, f.default) for f in fields(Task)}
        if values["checkpoint_period"] <= 0:
            del values["checkpoint_period"]
        return Task(**values)

    def client_version(self) -> tuple[int, ...]:
        return tuple(self.get(tag, 0) for tag in ("major_version", "minor_version", "release"))


def resolve(slot: Path, name: str | os.PathLike[str]) -> Path:
    """The real file behind a logical name, which need not exist yet."""
    path = slot / name
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            link = _SOFT_LINK.search(file.readline(_SOFT_LINK_BYTES))
        if link:
            path = slot / html.unescape(os.fsdecode(link[1].strip()))
    return Path(os.path.realpath(path))
