"""Put tasks through their lives under BOINC's own client, and print what was seen as JSON.

    real_client.py CLIENT_ROOT DATA_FOLDER

The client calls outside hosts, so this refuses to run where more than loopback is up. The folder
is prepared by test_real_client.py.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

PROJECT = "http://127.0.0.1:1/"
PORT = "31999"
root, folder = map(Path, sys.argv[1:])
environment = os.environ | {"LD_LIBRARY_PATH": str(next(root.glob("usr/lib/*-linux-gnu")))}
environment.pop("DISPLAY", None)


def command(*words):
    program = [root / "usr/bin/boinccmd", "--host", f"127.0.0.1:{PORT}", "--passwd", "pw"]
    return subprocess.run(
        [*program, *words], env=environment, capture_output=True, text=True, timeout=30
    ).stdout


def task(name):
    for block in command("--get_tasks").split(") -----------")[1:]:
        fields = dict(line.strip().split(": ", 1) for line in block.splitlines() if ": " in line)
        if fields["name"] == name:
            return fields
    return {}


def wait_for(name, condition):
    deadline = time.monotonic() + 120
    while not ((fields := task(name)) and condition(fields)):
        if time.monotonic() > deadline or fields.get("state") == "compute error":
            sys.exit(f"gave up waiting for {name}: {fields}")
        time.sleep(0.25)
    return fields


def fraction(fields):
    return float(fields.get("fraction done", 0))


def progress_beyond(done):
    return fraction(wait_for("long", lambda fields: fraction(fields) > done))


@contextmanager
def client():
    options = ["--dir", folder, "--allow_multiple_clients", "--no_gpus", "--gui_rpc_port", PORT]
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(
            [root / "usr/bin/boinc", *options], env=environment, stdout=log, stderr=log
        )
    try:
        yield
    finally:
        process.terminate()  # on which it asks its tasks to quit, as for boinccmd --quit
        process.wait(90)


def main():
    links = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True)
    if [line.split(": ")[1] for line in links.splitlines()] != ["lo"]:
        sys.exit("this is not a loopback-only network namespace")
    seen = {}
    with client():
        seen["rising"] = [progress_beyond(0)]
        for _ in range(2):
            seen["rising"].append(progress_beyond(seen["rising"][-1]))
        wait_for("doomed", fraction)
        command("--task", PROJECT, "doomed", "abort")

        command("--task", PROJECT, "long", "suspend")
        wait_for("long", lambda fields: fields["active_task_state"] == "SUSPENDED")
        time.sleep(4)  # as long as four inversions take
        seen["suspended"] = fraction(task("long"))
        command("--task", PROJECT, "long", "resume")
        seen["resumed"] = progress_beyond(seen["suspended"])
        seen["checkpoint_cpu_time"] = float(task("long")["CPU time at last checkpoint"])
        seen["doomed"] = wait_for("doomed", lambda fields: fields["state"] == "aborted")
    # The task was slow only so that it could be watched.
    state = folder / "client_state.xml"
    state.write_text(state.read_text().replace("-run_slow", ""))
    with client():
        for name in ("long", "heat"):
            seen[name] = wait_for(name, lambda fields: fields["state"] == "uploaded")
    print(json.dumps(seen))


main()
