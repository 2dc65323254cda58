"""Windows neither renames, replaces nor deletes a file that is open or mapped.

An audit hook makes that the rule on Linux. It cannot be removed, so it gets a process of its own.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

WINDOWS = """
import json, os, sys
import psutil
from gausskit.cli import main
from gausskit.cli.matrices import operands

def refuse_busy(event, arguments):
    if event in ("os.rename", "os.remove"):
        folder = arguments[-1]
        base = os.readlink(f"/proc/self/fd/{folder}") if folder not in (-1, None) else ""
        names = arguments[: 2 if event == "os.rename" else 1]
        paths = {os.path.realpath(os.path.join(base, os.fsdecode(name))) for name in names}
        me = psutil.Process()
        if busy := paths & {file.path for file in (*me.open_files(), *me.memory_maps())}:
            raise PermissionError(13, "The file is in use", busy.pop())

operands.LARGE_BYTES = 100
os.environ["TMPDIR"] = "."
import tempfile; tempfile.gettempdir()
sys.addaudithook(refuse_busy)
with open("probe", "w"):
    try:
        os.remove("probe")
    except PermissionError:
        pass
os.remove("probe")  # which fails unless the hook kept it
print(json.dumps([main(line.split()) for line in sys.argv[1:]]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_no_file_is_renamed_or_deleted_while_open(tmp_path):
    stack = np.random.default_rng(0).normal(size=(9, 3, 3)) + 5 * np.eye(3)
    inputs = {"stack": stack, "own": np.asfortranarray(stack), "one": stack[0], "bad": 0 * stack}
    for name, array in inputs.items():
        np.save(tmp_path / name, array)
    statuses = {
        "inv stack.npy -o large.npy": 0,
        "inv own.npy -o own.npy": 0,
        "inv one.npy -o one.npy": 0,
        "inv - -o piped.npy": 0,
        "inv bad.npy -o never.npy": 1,
        "inv stack.npy -o saved.npy --checkpoint c --checkpoint-every 0": 0,
        "inv one.npy -o x.xlsx --repeat 3 --checkpoint r --checkpoint-every 0": 0,
        "heat --initial one.npy --steps 2 -o field.vti --checkpoint h": 0,
    }
    with (tmp_path / "stack.npy").open("rb") as piped:
        done = subprocess.run(
            [sys.executable, "-c", WINDOWS, *(f"{line} -q --device host" for line in statuses)],
            cwd=tmp_path,
            stdin=piped,
            capture_output=True,
            text=True,
            timeout=100,
        )
    assert json.loads(done.stdout or "[]") == [*statuses.values()], done.stderr
    for name in ("large", "own", "piped", "saved"):
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), np.linalg.inv(stack))
    np.testing.assert_allclose(np.load(tmp_path / "one.npy"), np.linalg.inv(stack[0]))
    left = [name for name in os.listdir(tmp_path) if name.startswith((".", "gausskit-", "never"))]
    assert [*left, *tmp_path.glob("*.lock")] == []
