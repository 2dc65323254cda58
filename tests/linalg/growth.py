"""Well-conditioned matrices on which partial pivoting grows exponentially."""

import numpy as np
import scipy.linalg


def wilkinson(n):
    a = np.eye(n) - np.tri(n, k=-1)
    a[:, -1] = 1
    return a


def wright(n, h=0.3):
    """Multiple shooting for x' = M x with x(0) + x(end) given (Wright, 1993), of an even order."""
    n += n % 2
    step = scipy.linalg.expm(h * np.array([[-1 / 6, 1], [1, -1 / 6]]))
    return np.eye(n) - np.kron(np.eye(n // 2, k=-1), step) + np.eye(n, k=n - 2)


def foster(n, kh=2 / 3, c=6):
    """A Volterra equation of population growth, by the trapezoidal rule (Foster, 1994)."""
    a = np.eye(n) * (1 - kh / 2) - kh * np.tri(n, k=-1)
    a[:, 0] = -kh / 2
    a[0, 0] = 1
    a[:, -1] -= 1 / c
    return a


def embedded(n, rng):
    """A little growth, which a dense remainder then carries through many steps."""
    m = rng.integers(3, min(n, 16))
    a = rng.normal(size=(n, n)) / n
    a[:m] = 0
    a[:, :m] = np.eye(n, m) - np.tril(rng.uniform(0.9, 1, (n, m)), -1)
    a[:, :m] /= n
    a[:, rng.choice([m, n - 1])] = np.eye(n)[0]
    return a


def hidden(n, rng):
    """Growth that never reaches a pivot, which only an ill-conditioned matrix can have."""
    m = rng.integers(3, min(n, 14))
    a = np.eye(n)
    a[:m, :m] -= np.tril(rng.uniform(0.9, 1, (m, m)), -1)
    a[:m, m] = rng.uniform(0.5, 1, m)
    return a


def family(n, dtype, rng):
    """Each kind, as it is and perturbed. ``n`` is even."""
    plain = [wilkinson(n), wright(n), wright(n, rng.uniform(0.05, 0.3)), foster(n)]
    plain += [foster(n, rng.uniform(0.02, 0.6)), embedded(n, rng), hidden(n, rng)]
    nudged = [a * (1 - rng.uniform(0, 1e-3, a.shape) * (1 - np.eye(n))) for a in plain]
    noisy = [a + rng.normal(size=a.shape) * 10 ** rng.uniform(-14, -5) for a in plain[:4]]
    a = np.array(plain + nudged + noisy) * 2.0 ** rng.integers(-20, 20, (18, 1, 1))
    if np.dtype(dtype).kind == "c":
        a = a * np.exp(2j * np.pi * rng.random((len(a), 1, n)))
    return a.astype(dtype)
