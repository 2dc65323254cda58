"""Starting MPI jobs on this machine alone."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

_SEARCH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
MPIEXEC = shutil.which("mpiexec", path=_SEARCH)
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")), reason="needs MPI: pip install mpi4py mpich"
)

_ENVIRONMENT = {
    "HYDRA_IFACE": "lo" if sys.platform == "linux" else "lo0",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
    "OMPI_MCA_btl": "self,vader",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OPENBLAS_NUM_THREADS": "1",
}


def start(ranks, *python_arguments, **options):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))
    return subprocess.Popen(
        [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, python_arguments)],
        env=os.environ | _ENVIRONMENT | {"PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(job, timeout=180):
    """The exit status and both outputs. A job that hangs is ended, and fails the test."""
    try:
        output, errors = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        job.terminate()
        pytest.fail(f"the job hung: {job.communicate()}")
    return job.returncode, output, errors
