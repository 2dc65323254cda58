"""Heat conduction on regular grids of one, two or three dimensions."""

from gausskit.heat.api import evolve
from gausskit.heat.elliptic.solve import SteadyState, steady
from gausskit.heat.problem.conditions import Convective, Flux
from gausskit.heat.results import Run, Snapshot
from gausskit.heat.transient.mpi import slab

__all__ = [
    "Convective",
    "Flux",
    "Run",
    "Snapshot",
    "SteadyState",
    "evolve",
    "slab",
    "steady",
]
