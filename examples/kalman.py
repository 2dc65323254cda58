"""A million Kalman updates at once, with a verdict on each.

Every track has a position and a velocity in the plane, and one measurement of its position. A few
sensors report NaN for their noise. Their tracks keep the prediction, and the rest go on.

    python examples/kalman.py [TRACKS] [DEVICE]
"""

import sys

import numpy as np

import gausskit as gk


def update(state, covariance, measured, noise, device):
    """The new states and covariances, and the result that has each track's status."""
    # The measurement picks the first two components, so H P is two rows of P.
    observed = covariance[:, :2]
    result = gk.solve_ex(observed[:, :, :2] + noise, observed, device=device)
    usable = result.status == gk.Status.OK
    gain = np.where(usable[:, None, None], result.value, 0).mT
    return state + gain @ (measured - state[:, :2]), covariance - gain @ observed, result


def main(tracks=1_000_000, device=None):
    tracks, rng = int(tracks), np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal((tracks, *shape), np.float32)

    # Truths and measurements are drawn with exactly the errors that the filter is told of.
    spread = np.eye(4, dtype=np.float32) + 0.1 * normal(4, 4)
    state, covariance = 100 * normal(4, 1), spread @ spread.mT
    truth = state + spread @ normal(4, 1)
    deviation = rng.uniform(0.1, 0.5, (tracks, 2, 1)).astype(np.float32)
    measured = truth[:, :2] + deviation * normal(2, 1)
    noise = deviation**2 * np.eye(2, dtype=np.float32)
    noise[::100_000] = np.nan

    updated, covariance, result = update(state, covariance, measured, noise, device)

    # For a consistent filter, the squared error in units of its own covariance averages 4.
    error = updated - truth
    consistency = np.mean(error.mT @ gk.solve(covariance, error, device=device))
    print(f"updated {tracks:,} tracks on {result.device}")
    print(f"skipped: {np.count_nonzero(result.status)}")
    print(f"rms position error before: {np.sqrt(np.mean((state - truth)[:, :2] ** 2)):.3f}")
    print(f"rms position error after: {np.sqrt(np.mean(error[:, :2] ** 2)):.3f}")
    print(f"mean normalised squared error: {consistency:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
