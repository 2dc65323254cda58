"""The application under BOINC's own client, with the operator's app_info.xml and no server.

GAUSSKIT_BOINC_ROOT names a folder into which Debian's boinc-client and libboinc7 are unpacked.
GAUSSKIT_BOINC_PROGRAM may name a frozen application to try in place of this checkout.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from gausskit.boinc import samples

KIT = Path(__file__).parents[2] / "packaging" / "boinc"
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
ACCOUNT_KEY = "c0ffee-account-key"
ITERATIONS = 201
MATRIX = "0 2 0\n4 0 0\n1 0 8\n"  # with no pivoting, its first step divides by zero
ROD = """version = 1
[grid]
shape = [5]
[[box]]
from = [1.5]
to = [2.5]
initial = 16.0
[run]
steps = 1
dt = 0.25
"""
WORKUNITS = {
    "long": (MATRIX, f"-run_slow --iterations {ITERATIONS}"),
    "doomed": (MATRIX, "-run_slow"),
    "heat": (ROD, "--heat"),
}

# The client reads its files line by line, so the breaks matter.
SETTINGS = {
    "cc_config.xml": """<cc_config><options>
<no_info_fetch>1</no_info_fetch><dont_contact_ref_site>1</dont_contact_ref_site>
<skip_cpu_benchmarks>1</skip_cpu_benchmarks><no_priority_change>1</no_priority_change>
<ncpus>3</ncpus>
</options></cc_config>
""",
    "global_prefs_override.xml": """<global_preferences>
<run_if_user_active>1</run_if_user_active><run_on_batteries>1</run_on_batteries>
<suspend_cpu_usage>0</suspend_cpu_usage><disk_interval>1</disk_interval>
<leave_apps_in_memory>1</leave_apps_in_memory>
</global_preferences>
""",
    "gui_rpc_auth.cfg": "pw\n",
    "account_127.0.0.1_1.xml": f"""<account>
<master_url>http://127.0.0.1:1/</master_url>
<authenticator>{ACCOUNT_KEY}</authenticator>
</account>
""",
}
FILES = """<file><name>{name}_in</name><nbytes>{size}</nbytes><status>1</status></file>
<file><name>{name}_out</name><max_nbytes>1e8</max_nbytes><status>0</status><sticky/></file>
"""
TASK = """<workunit><name>{name}_wu</name><app_name>gausskit</app_name>
<version_num>100</version_num>
<rsc_fpops_est>1e10</rsc_fpops_est><rsc_fpops_bound>1e16</rsc_fpops_bound>
<rsc_memory_bound>5e8</rsc_memory_bound><rsc_disk_bound>1e9</rsc_disk_bound>
<command_line>
{arguments}
</command_line>
<file_ref><file_name>{name}_in</file_name><open_name>input</open_name></file_ref></workunit>
<result><name>{name}</name><wu_name>{name}_wu</wu_name><platform>{platform}</platform>
<version_num>100</version_num><state>2</state><report_deadline>{deadline}</report_deadline>
<file_ref><file_name>{name}_out</file_name><open_name>output</open_name></file_ref></result>
"""
STATE = """<client_state>
<project><master_url>http://127.0.0.1:1/</master_url><dont_request_more_work/></project>
{}<user_run_request>1</user_run_request><user_network_request>3</user_network_request>
</client_state>
"""


@pytest.fixture
def client_root():
    def missing(reason):
        (pytest.fail if os.environ.get("GAUSSKIT_REQUIRE_BOINC") else pytest.skip)(reason)

    root = Path(os.environ.get("GAUSSKIT_BOINC_ROOT", "")).absolute()
    if not (root / "usr/bin/boinc").exists():
        missing("needs BOINC's client unpacked in GAUSSKIT_BOINC_ROOT: see CONTRIBUTING.md")
    if not shutil.which("unshare"):
        missing("needs unshare, to keep BOINC's client off the network")
    trial = subprocess.run([*ISOLATED, "true"], capture_output=True, text=True)
    if trial.returncode:
        missing(f"needs a network namespace to keep BOINC's client in: {trial.stderr.strip()}")
    return root


def prepare(folder):
    project = folder / "projects" / "127.0.0.1_1"
    project.mkdir(parents=True)
    for name, text in SETTINGS.items():
        (folder / name).write_text(text)
    shutil.copy(KIT / "app_info.xml", project)
    program = project / re.search("<file_name>(.*)<", (KIT / "app_info.xml").read_text())[1]
    if frozen := os.environ.get("GAUSSKIT_BOINC_PROGRAM"):
        shutil.copy(frozen, program)
    else:
        words = shlex.join([sys.executable, str(KIT / "main.py")])
        program.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    program.chmod(0o755)
    machine = os.uname().machine
    platform = f"{machine}-{'pc' if machine == 'x86_64' else 'unknown'}-linux-gnu"
    entries = ""
    for name, (text, arguments) in WORKUNITS.items():
        entries += FILES.format(name=name, size=(project / f"{name}_in").write_text(text))
        entries += TASK.format(
            name=name, arguments=arguments, platform=platform, deadline=time.time() + 86_400
        )
    (folder / "client_state.xml").write_text(STATE.format(entries))
    return project


def test_tasks_under_the_real_client(client_root, tmp_path):
    project = prepare(tmp_path)
    script = [sys.executable, Path(__file__).with_name("real_client.py"), client_root, tmp_path]
    with subprocess.Popen([*ISOLATED, *script], stdout=subprocess.PIPE, process_group=0) as run:
        try:
            printed, _ = run.communicate(timeout=400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    state = (tmp_path / "client_state.xml").read_text()
    logs = dict(re.findall(r"<result>\s*<name>(\w+)<(.*?)</result>", state, re.DOTALL))
    print((tmp_path / "log").read_text(), *logs.values(), printed)
    assert run.returncode == 0
    seen = json.loads(printed)

    first, second, third = seen["rising"]
    assert 0 < first < second < third <= seen["suspended"] < seen["resumed"] < 1
    while_suspended = re.search("<suspend/>(.*)<resume/>", logs["long"], re.DOTALL)[1]
    assert while_suspended.count("inversion") <= 1  # the one under way
    assert seen["checkpoint_cpu_time"] > 0
    assert re.findall(r"<(\w+)/>", logs["long"].partition("<stderr_txt>")[2])[:3] == [
        "suspend",
        "resume",
        "quit",
    ]
    # It went on from its checkpoint: no inversion was lost, and none was done twice.
    assert "resuming from" in logs["long"]
    done = re.findall(r"^inversion (\d+):", logs["long"], re.MULTILINE)
    assert list(map(int, done)) == list(range(1, ITERATIONS + 1))
    assert seen["long"]["exit_status"] == seen["heat"]["exit_status"] == "0"
    _, last, count = samples.read_output(project / "long_out")
    assert count == ITERATIONS
    assert last.tolist() == [[0, 0.25, 0], [0.5, 0, 0], [0, -0.03125, 0.125]]
    assert np.load(project / "heat_out").tolist() == [0, 4, 8, 4, 0]

    assert seen["doomed"]["exit_status"] == "203"
    assert "<abort/>" in logs["doomed"]
    assert not (project / "doomed_out").exists()
    assert not any(ACCOUNT_KEY in log for log in logs.values())
