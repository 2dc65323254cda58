"""`gausskit devices`."""

import dataclasses
import json
import os
import subprocess
import sys

import gausskit
from gausskit.cli import main
from gausskit.device import selection


def test_lists_what_the_library_does(capsys):
    listed = gausskit.devices()
    assert main(["devices"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["device", *(info.id for info in listed)]
    assert main(["devices", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["devices"] == list(map(dataclasses.asdict, listed))


def test_says_what_to_install_without_a_driver(tmp_path):
    environment = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path)}
    environment.pop("OCL_ICD_FILENAMES", None)
    command = [sys.executable, "-m", "gausskit", "devices"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("host")
    for remedy in ("pocl-opencl-icd", "opencl-cpu", "NVIDIA", "AMD", "Intel"):
        assert remedy in done.stderr


def test_points_the_owner_of_an_nvidia_card_to_cuda(monkeypatch, capsys):
    host = selection.host_info()
    card = dataclasses.replace(host, id="opencl:0:0", backend="opencl", vendor="NVIDIA Corporation")
    monkeypatch.setattr(selection, "devices", lambda: [card, host])
    assert main(["devices"]) == 0
    advice = capsys.readouterr().err
    assert "cuda13" in advice
    assert "No OpenCL" not in advice
