"""A second preconditioner, for materials that defeat `multigrid`.

Thousands of good conductors in a poor one, or a winding path, get lost on a regular coarse grid.
PyAMG coarsens along the strong links, wherever they lie. That takes sparse matrices on the host and
many times the memory, so it is only a fallback.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gausskit.heat.elliptic.multigrid import Network, V

BYTES_PER_CELL = 900


def algebraic_cycle(network: Network[V]) -> Callable[[V], V]:
    from pyamg import ruge_stuben_solver

    matrix = network.on_host().matrix()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.intc), matrix.indptr.astype(np.intc)
    # The second pass gives every two strongly linked fine cells a coarse one in common.
    solver = ruge_stuben_solver(matrix, CF=("RS", {"second_pass": True}), coarse_solver="splu")
    cycle = solver.aspreconditioner()
    return lambda b: network.from_host(cycle @ network.to_host(b).astype(np.float64).ravel())
