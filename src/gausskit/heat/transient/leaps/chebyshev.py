"""One leap over a span of time, by the Chebyshev series of the exponential.

Let the network's rates of decay lie between 0 and r, and let ``f(u, t)`` be each cell's rate of
warming. The polynomials' three-term recurrence is then the leapfrog scheme for a wave,

    v[k + 1] = v[k] + (4 / r) f(w[k]),    w[k + 1] = w[k] + v[k + 1],    w[0] = u,

whose first step is half as long. The field after a span h is the mean of the ``w[k]`` under the
weights ``2 exp(-z) I_k(z)``, with z = r h / 2 (and half that for k = 0). Those fall off like a
Gaussian of width √z. So about 6 √z sweeps replace z explicit steps, every mode decays as it should,
and all that is left out is the weights' tail. The mean is summed as ``u + Σ q[k] v[k]``, where q is
the sum of the weights from k on.

An input that is a polynomial in time is exact too: each power of t follows the same recurrence.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from gausskit.heat.problem.discretisation import Discretisation
from gausskit.heat.problem.fields import Field, HostArray
from gausskit.heat.problem.inputs import Inputs

MOST_POWERS = 6
PLAN_WIDTH = 2 + MOST_POWERS
# Sweeps come in multiples of this.
BATCH = 16
# The powers of t grow as those of 1 / z, and would overflow. Any higher bound on the rates will do.
_LEAST_Z = 0.125


class Leap(NamedTuple):
    span: float
    coefficients: HostArray
    """For each power of ``t / span``, a row of the signals."""
    plan: HostArray
    """For each sweep: its dt, its q, and what stands for each power."""
    done: int = 0
    """So many of the sweeps were made by the last try, whose series this one only lengthens."""


class Leaper(Protocol):
    """What a stepper has besides, if it can leap."""

    is_exact: bool
    """Whether it needs no plan, and leaves no tail."""
    discretisation: Discretisation
    inputs: Inputs

    def current(self) -> Field:
        """The field itself, uncopied."""

    def set_ground(self, tangents: Discretisation) -> None:
        """Take those conductances to ground, for the same surfaces."""

    def leap(self, leap: Leap, poll: Callable[[], None]) -> float:
        """Write the spare field, calling `poll` now and then. Returns the largest last v."""


@lru_cache(maxsize=4)
def make_plan(span: float, rate: float, decades: int) -> tuple[HostArray, float]:
    """A plan that leaves out a sum of q under ``10 ** -decades``, and that sum."""
    from scipy.special import ive

    z = max(rate * span / 2, _LEAST_Z)
    orders = np.arange(math.ceil(math.sqrt(5 * (decades + 12) * z)) + 4 * decades + 2 * BATCH)
    if z < 1e8:
        weights = ive(orders, z)
    else:
        # Beyond the range of that function, the first terms of its expansion are exact enough.
        x = orders**2 / z
        weights = np.exp(-x / 2) * (1 + (x * x - 6 * x + 3) / (24 * z)) / math.sqrt(2 * math.pi * z)
    q = 2 * np.cumsum(weights[:0:-1])[::-1]
    tails = np.cumsum(q[::-1])[::-1]
    count = BATCH * max(math.ceil(np.argmax(tails <= 10.0**-decades) / BATCH), 1)
    plan = np.ones((count, PLAN_WIDTH))
    plan[:, 0], plan[:, 1] = 2 * span / z, q[:count]
    plan[0, 0] /= 2
    for power in range(1, MOST_POWERS):
        forces = plan[:-1, 0] / span * power * plan[:-1, 1 + power]
        plan[:, 2 + power] = np.append(0, np.cumsum(np.cumsum(forces)))
    return plan, float(tails[count])
