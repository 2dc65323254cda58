"""Train a batch of Gaussian processes in PyTorch, each with its own length scale and noise.

Every step factors all the covariance matrices at once, and the gradients flow back through the
factors. It runs on CUDA if PyTorch has that.

    python examples/train_processes.py [PROCESSES] [STEPS]
"""

import sys

import torch

import gausskit as gk

POINTS, NOISE = 32, 0.1


def covariance(x, length, noise):
    gaps = (x - x.mT) / length
    return torch.exp(-0.5 * gaps**2) + noise**2 * torch.eye(POINTS, device=x.device)


def negative_log_likelihood(matrices, y):
    """Of each process, less a constant."""
    low = gk.cholesky(matrices)
    whitened = gk.solve_triangular(low, y, lower=True)
    return 0.5 * whitened.square().sum((1, 2)) + low.diagonal(0, 1, 2).log().sum(1)


def main(processes=2000, steps=100):
    torch.manual_seed(0)
    count, place = int(processes), "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.rand(count, POINTS, 1, device=place)
    lengths = 0.05 + 0.25 * torch.rand(count, 1, 1, device=place)
    y = gk.cholesky(covariance(x, lengths, NOISE)) @ torch.randn_like(x)

    # The logarithms of the length scales and of the noise.
    logarithms = torch.full((2, count, 1, 1), -1.0, device=place, requires_grad=True)
    optimiser, losses = torch.optim.Adam([logarithms], lr=0.1), []
    for _ in range(int(steps)):
        optimiser.zero_grad()
        loss = negative_log_likelihood(covariance(x, *logarithms.exp()), y).mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())

    length, noise = logarithms.detach().exp()
    print(f"{count:,} processes of {POINTS} points on {place}")
    print(f"first loss: {losses[0]:.2f}")
    print(f"last loss: {losses[-1]:.2f}")
    print(
        f"median error of the length scales, %: {100 * (length / lengths - 1).abs().median():.1f}"
    )
    print(f"median noise: {noise.median():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
