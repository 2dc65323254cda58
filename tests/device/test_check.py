"""`gausskit devices --check`."""

import json
import os
import subprocess
import sys

import pytest

import gausskit as gk
from gausskit import selfcheck
from gausskit.cli import main

# One quick check, in a new process, under a compiler that changes the source as it is told.
MISCOMPILING = """
import sys, pyopencl as cl
from gausskit import selfcheck
from gausskit.cli import main

program, (right, wrong) = cl._Program, sys.argv[1:3]
spoilt = lambda part: part.replace(right, wrong) if isinstance(part, str) else part
cl._Program = lambda *parts: program(*map(spoilt, parts))
selfcheck.CHECKS = [check for check in selfcheck.CHECKS if "small" in check.name][:1]
sys.exit(main(["devices", "--check", "--device", "opencl", *sys.argv[3:]]))
"""


@pytest.fixture
def miscompiled(tmp_path):
    if not any(info.backend == "opencl" for info in gk.devices()):
        pytest.skip("needs an OpenCL device")
    command = [sys.executable, "-c", MISCOMPILING]
    environment = os.environ | {"GAUSSKIT_CACHE_DIR": str(tmp_path)}
    return lambda *words: subprocess.run(
        [*command, *words], env=environment, capture_output=True, text=True
    )


def test_a_sound_device_gets_a_report_for_a_bug(miscompiled):
    done = miscompiled("", "")
    assert done.returncode == 0, done.stderr
    for words in (gk.__version__, "driver=", "local_memory=", "evolve, small", "1 of 1 checks"):
        assert words in done.stdout


def test_a_planted_wrong_kernel_fails(miscompiled):
    slightly_wrong = "#undef fma\n#define fma(a, b, c) ((a) * (b) * 1.01f + (c))\n#define PACKET "
    done = miscompiled("#define PACKET ", slightly_wrong, "--json")
    (finding,) = json.loads(done.stdout)["checks"]
    assert (done.returncode, finding["failure"]) == (3, "a wrong answer")
    assert finding["error"] > selfcheck.LIMIT
    assert "do not trust it" in done.stderr


def test_a_kernel_that_does_not_build_is_reported_with_the_log(miscompiled):
    done = miscompiled("#define PACKET ", "misspelt;;(\n#define PACKET ")
    assert done.returncode == 3
    for words in ("FAILED: DeviceError", "misspelt", "0 of 1 checks"):
        assert words in done.stdout


def test_bad_usage(capsys):
    assert main(["devices", "--check", "--device", "host"]) == 2
    assert main(["devices", "--device", "opencl"]) == 2
    assert main(["devices", "--check", "--device", "opencl:9:9"]) == 3
    assert "--check" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_gpu_passes(each_runtime, capsys):
    assert main(["devices", "--check", "--device", each_runtime.info.id]) == 0, capsys.readouterr()
