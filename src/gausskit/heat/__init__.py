"""Heat conduction on grids of one, two or three dimensions."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from gausskit.heat.api import evolve, steady
from gausskit.heat.problem.conditions import Convective, Fixed, Flux, Radiative
from gausskit.heat.problem.signals import Series
from gausskit.heat.problem.statement import Anisotropic
from gausskit.heat.results import Run, Snapshot, SteadyState
from gausskit.heat.transient.mpi import slab

__all__ = [
    "Anisotropic",
    "Convective",
    "Fixed",
    "Flux",
    "Radiative",
    "Run",
    "Series",
    "Snapshot",
    "SteadyState",
    "evolve",
    "load_problem",
    "load_voxels",
    "plot",
    "plot_probes",
    "slab",
    "steady",
]

# These are a layer above this package, and load on first use.
_HOMES = {"load_problem": "reading", "load_voxels": "voxels", "plot": "plot", "plot_probes": "plot"}

if TYPE_CHECKING:
    from gausskit.problems.plot import plot, plot_probes
    from gausskit.problems.reading import load_problem
    from gausskit.problems.voxels import load_voxels
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'gausskit.heat' has no attribute {name!r}")
        return getattr(_import_module(f"gausskit.problems.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
