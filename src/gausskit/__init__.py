"""Dense solves, matrix inverses and heat diffusion on any GPU, through OpenCL and CUDA."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names load on first use, so that the command's --help does not wait for NumPy.
_HOMES = {
    "Checkpoint": "checkpoint.session",
    "CheckpointError": "errors",
    "CholeskyFactors": "linalg.factors",
    "DeviceError": "errors",
    "FormatError": "formats.table",
    "LUFactors": "linalg.factors",
    "Result": "linalg.results",
    "Status": "linalg.results",
    "Table": "formats.table",
    "cho_factor": "linalg.definite",
    "cho_factor_ex": "linalg.definite",
    "cho_solve": "linalg.definite",
    "cholesky": "linalg.definite",
    "cholesky_ex": "linalg.definite",
    "det": "linalg.api",
    "devices": "device.selection",
    "inv": "linalg.api",
    "inv_ex": "linalg.api",
    "load": "formats.reading",
    "load_table": "formats.reading",
    "lstsq": "linalg.fitting",
    "lstsq_ex": "linalg.fitting",
    "lu_factor": "linalg.api",
    "lu_factor_ex": "linalg.api",
    "release_memory": "device.selection",
    "save": "formats.writing",
    "slogdet": "linalg.api",
    "solve": "linalg.api",
    "solve_ex": "linalg.api",
    "solve_triangular": "linalg.definite",
}
_SUBPACKAGES = ("boinc", "heat")
# Not listed by dir(), because it imports PyTorch.
_SWITCH = "torch"

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CholeskyFactors",
    "DeviceError",
    "FormatError",
    "LUFactors",
    "Result",
    "Status",
    "Table",
    "cho_factor",
    "cho_factor_ex",
    "cho_solve",
    "cholesky",
    "cholesky_ex",
    "det",
    "devices",
    "inv",
    "inv_ex",
    "load",
    "load_table",
    "lstsq",
    "lstsq_ex",
    "lu_factor",
    "lu_factor_ex",
    "release_memory",
    "save",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
]

if TYPE_CHECKING:
    from gausskit import boinc as boinc
    from gausskit import heat as heat
    from gausskit.checkpoint.session import Checkpoint
    from gausskit.device.selection import devices, release_memory
    from gausskit.errors import CheckpointError, DeviceError
    from gausskit.formats.reading import load, load_table
    from gausskit.formats.table import FormatError, Table
    from gausskit.formats.writing import save
    from gausskit.linalg.api import (
        det,
        inv,
        inv_ex,
        lu_factor,
        lu_factor_ex,
        slogdet,
        solve,
        solve_ex,
    )
    from gausskit.linalg.definite import (
        cho_factor,
        cho_factor_ex,
        cho_solve,
        cholesky,
        cholesky_ex,
        solve_triangular,
    )
    from gausskit.linalg.factors import CholeskyFactors, LUFactors
    from gausskit.linalg.fitting import lstsq, lstsq_ex
    from gausskit.linalg.results import Result, Status
else:

    def __getattr__(name):
        if name in (*_SUBPACKAGES, _SWITCH):
            return _import_module(f"gausskit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'gausskit' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"gausskit.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return sorted({*__all__, *_SUBPACKAGES, "__version__"})
