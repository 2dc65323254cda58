"""Heat conduction on grids of one, two or three dimensions."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from gausskit.heat.api import evolve, steady
from gausskit.heat.problem.conditions import Convective, Flux
from gausskit.heat.results import Run, Snapshot, SteadyState
from gausskit.heat.transient.mpi import slab

__all__ = [
    "Convective",
    "Flux",
    "Run",
    "Snapshot",
    "SteadyState",
    "evolve",
    "load_problem",
    "slab",
    "steady",
]

# The problem file is a layer above this package, and loads on first use.
if TYPE_CHECKING:
    from gausskit.problems.case import load_problem
else:

    def __getattr__(name):
        if name != "load_problem":
            raise AttributeError(f"module 'gausskit.heat' has no attribute {name!r}")
        return _import_module("gausskit.problems.case").load_problem

    def __dir__():
        return __all__
