"""A million Kalman updates at once, with a verdict on each.

Every track has a position and a velocity in the plane. A radar at the origin measures its range in
metres and its bearing in radians, whose variances differ by more than float32 has digits. Such
units matter neither to Cholesky's answer nor to its verdict. A few measurements have NaN for their
noise. Their tracks keep the prediction, and the rest go on.

    python examples/kalman.py [TRACKS] [DEVICE]
"""

import sys

import numpy as np

import gausskit as gk


def observe(state):
    """Each track's range and bearing."""
    x, y = state[:, 0], state[:, 1]
    return np.stack([np.hypot(x, y), np.arctan2(y, x)], axis=1)


def update(state, covariance, measured, noise, device):
    """The new states and covariances, and the result that has each track's status."""
    expected = observe(state)
    innovation = measured - expected
    innovation[:, 1] = (innovation[:, 1] + np.pi) % (2 * np.pi) - np.pi

    # The measurement depends on the position alone, so the Jacobian H needs only two columns.
    distance = expected[:, 0]
    along = state[:, :2, 0] / distance
    jacobian = np.stack([along, along[:, ::-1] / distance * np.float32([-1, 1])], axis=1)
    observed = jacobian @ covariance[:, :2]
    variance = observed[:, :, :2] @ jacobian.mT + noise

    result = gk.solve_ex(variance, observed, assume_a="pos", device=device)
    usable = result.status == gk.Status.OK
    gain = np.where(usable[:, None, None], result.value, 0).mT
    return state + gain @ innovation, covariance - gain @ observed, result


def main(tracks=1_000_000, device=None):
    tracks, rng = int(tracks), np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal((tracks, *shape), np.float32)

    def uniform(low, high):
        return rng.uniform(low, high, (tracks, 1)).astype(np.float32)

    # Tracks are 20 to 50 km away, and known to about 100 m and 10 m/s.
    distance, bearing = uniform(20e3, 50e3), uniform(-np.pi, np.pi)
    position = distance * np.cos(bearing), distance * np.sin(bearing)
    state = np.stack([*position, uniform(-200, 200), uniform(-200, 200)], axis=1)
    spread = np.float32([[100], [100], [10], [10]]) * (np.eye(4, dtype="f") + 0.1 * normal(4, 4))
    covariance = spread @ spread.mT

    # Truths and measurements are drawn with exactly the errors that the filter is told of.
    truth = state + spread @ normal(4, 1)
    deviation = np.stack([uniform(10, 50), uniform(2e-4, 1e-3)], axis=1)
    measured = observe(truth) + deviation * normal(2, 1)
    noise = deviation**2 * np.eye(2, dtype=np.float32)
    noise[::100_000] = np.nan

    updated, covariance, result = update(state, covariance, measured, noise, device)

    # For a consistent filter, the error whitened by its own covariance has a mean square of 4.
    error, factor = updated - truth, gk.cholesky(covariance, device=device)
    whitened = gk.solve_triangular(factor, error, lower=True, device=device)
    consistency = np.mean(whitened.mT @ whitened)
    print(f"updated {tracks:,} tracks on {result.device}")
    print(f"skipped: {np.count_nonzero(result.status)}")
    print(f"rms position error before: {np.sqrt(np.mean((state - truth)[:, :2] ** 2)):.3f}")
    print(f"rms position error after: {np.sqrt(np.mean(error[:, :2] ** 2)):.3f}")
    print(f"mean normalised squared error: {consistency:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
