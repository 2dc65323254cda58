"""A laser spot crosses a thin steel sheet. The result is checked against the Green's function."""

import numpy as np
from scipy.integrate import quad_vec

import gausskit as gk

CONDUCTIVITY, CAPACITY = 20.0, 4e6  # W/(m K), J/(m³ K)
POWER, RADIUS, SPEED = 2e4, 6e-4, 0.01  # W per metre of thickness, m (one deviation), m/s
CELL, TIME = 1.5e-4, 0.8

x, y = np.ix_((np.arange(160) + 0.5) * CELL - 0.008, (np.arange(60) + 0.5) * CELL)


def spot(t, variance=RADIUS**2):
    """The spot runs along y = 0, a plane of symmetry."""
    return POWER / (2 * np.pi * variance) * np.exp(-((x - SPEED * t) ** 2 + y**2) / (2 * variance))


run = gk.heat.evolve(
    np.zeros((x.size, y.size)),
    time=TIME,
    accuracy=0.05,
    dx=CELL,
    conductivity=CONDUCTIVITY,
    capacity=CAPACITY,
    source=spot,
    boundary="insulated",
)

# In an endless sheet, the heat of each instant spreads as a Gaussian.
spreading = 2 * CONDUCTIVITY / CAPACITY
exact = quad_vec(lambda t: spot(t, RADIUS**2 + spreading * (TIME - t)) / CAPACITY, 0, TIME)[0]
print(f"the hottest point rose by {run.u.max():.1f} K, in {run.steps} steps")
print(f"the field is within {np.abs(run.u - exact).max():.2f} K of the Green's function")
