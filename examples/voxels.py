"""A diffusion tensor for each of a million voxels, with a verdict on each.

In diffusion MRI, the logarithm of a voxel's signal is linear in seven unknowns: the tensor's six
entries, and the signal without diffusion. A weak signal has a noisy logarithm, so each row is
weighted by its signal, and every voxel has a matrix of its own. The columns' units differ by a
factor of a billion, which matters neither to the answer nor to the verdict. A few voxels are blank.

    python examples/voxels.py [VOXELS] [DEVICE]
"""

import sys

import numpy as np

import gausskit as gk

DIRECTIONS, UNWEIGHTED = 30, 2
B_VALUE = 1e9  # s/m²


def design(rng):
    """A row for each measurement: 1, and the factors of Dxx, Dyy, Dzz, Dxy, Dxz and Dyz."""
    directions = rng.standard_normal((3, DIRECTIONS))
    x, y, z = np.pad(directions / np.linalg.norm(directions, axis=0), [(0, 0), (UNWEIGHTED, 0)])
    terms = np.stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z], axis=1)
    return np.column_stack([np.ones(len(terms)), -B_VALUE * terms]).astype(np.float32)


def main(voxels=1_000_000, device=None):
    voxels, rng = int(voxels), np.random.default_rng(0)
    rows = design(rng)

    # Fibres in random directions, along which water diffuses four times as fast, in m²/s.
    fibres = rng.standard_normal((voxels, 3), np.float32)
    fibres /= np.linalg.norm(fibres, axis=1, keepdims=True)
    across = rng.uniform(0.3e-9, 0.5e-9, (voxels, 1)).astype(np.float32)
    tensors = 3 * across * fibres[:, [0, 1, 2, 0, 0, 1]] * fibres[:, [0, 1, 2, 1, 2, 2]]
    tensors[:, :3] += across
    signals = 1000 * np.exp(tensors @ rows[:, 1:].T)
    signals = np.abs(signals + 20 * rng.standard_normal(signals.shape, np.float32))
    signals[::1000] = 0

    weights = signals[:, :, None]
    fit = gk.lstsq_ex(weights * rows, weights * np.log(np.maximum(weights, 1)), device=device)

    usable = fit.status == gk.Status.OK
    found, true = fit.value[usable, 1:4, 0].mean(axis=1), tensors[usable, :3].mean(axis=1)
    print(f"fitted {voxels:,} voxels on {fit.device}")
    print(f"blank: {np.count_nonzero(~signals.any(axis=1))}")
    print(f"rank lost: {np.count_nonzero(fit.status == gk.Status.SINGULAR)}")
    print(f"median error of the mean diffusivity, %: {100 * np.median(abs(found / true - 1)):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
