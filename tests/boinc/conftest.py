"""A slot as the client prepares it, with the test playing the client."""

import mmap
import os
import re
import time

import pytest

from gausskit.boinc import app, link

ACCOUNT_KEY = "c0ffee-account-key"


class Slot:
    """Written from the protocol's offsets, so that it shares no mistake with the code."""

    def __init__(self, root):
        self.project, self.path = root / "projects" / "example.org", root / "slots" / "2"
        self.project.mkdir(parents=True)
        self.path.mkdir(parents=True)
        (self.path / "boinc_mmap_file").write_bytes(bytes(8192))
        with (self.path / "boinc_mmap_file").open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 8192)
        self.account_key = ACCOUNT_KEY
        self.describe()

    def describe(self, **tags):
        usual = {"major_version": 7, "minor_version": 20, "slot": 2, "shm_key": -1}
        usual |= {"client_pid": os.getpid(), "checkpoint_period": "60.000000"}
        lines = "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in (usual | tags).items())
        (self.path / "init_data.xml").write_text(
            "<app_init_data>\n<project_preferences>\nR & D <slot>9</slot> <b>\n"
            f"</project_preferences>\n<authenticator>{ACCOUNT_KEY}</authenticator>\n{lines}"
            "<global_preferences><ncpus>64</ncpus></global_preferences>\n</app_init_data>\n"
        )

    def link(self, name):
        target = f"../../projects/example.org/wu_{name}"
        (self.path / name).write_text(f"<soft_link>{target}</soft_link>\n")
        return self.project / f"wu_{name}"

    def post(self, text, offset=0):
        """Send a message, and wait until the task has dealt with it."""
        for message in (text, " "):
            self.leave(message, offset)
            self.wait_for(lambda: not self.memory[offset])

    def leave(self, text, offset=0):
        self.memory[offset + 1 : offset + 2 + len(text)] = text.encode() + b"\0"
        self.memory[offset] = 1

    def take(self, offset):
        self.wait_for(lambda: self.memory[offset])
        text = self.memory[offset + 1 : offset + 1024].split(b"\0")[0].decode()
        self.memory[offset] = 0
        return text

    def status(self):
        """The next status that the task writes."""
        self.take(5120)
        return {tag: float(text) for tag, text in re.findall(r"<(\w+)>(.*)</", self.take(5120))}

    @property
    def finished(self):
        return (self.path / "boinc_finish_called").exists()

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "waited a minute in vain"
            time.sleep(0.002)


@pytest.fixture
def slot(tmp_path, monkeypatch):
    slot = Slot(tmp_path)
    monkeypatch.chdir(slot.path)
    for module in (app, link):
        monkeypatch.setattr(module, "TICK_SECONDS", 0.002)
    yield slot
    slot.memory.close()
