import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_wheel_holds_everything_and_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    sources = [
        path for path in (ROOT / "src").rglob("*.*") if path.suffix in (".py", ".cl", ".toml")
    ]
    assert {path.relative_to(ROOT / "src").as_posix() for path in sources} <= packed
    assert "gausskit/py.typed" in packed

    code = """
import gausskit as gk, numpy as np
a = np.eye(200) + np.ones((200, 200))
assert np.allclose(gk.inv(a, device=gk.devices()[0].id) @ a, np.eye(200))
print(gk.__file__)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ran.stdout.startswith(str(tmp_path)), ran.stderr
