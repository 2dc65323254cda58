"""Solving for a balance of heat: conjugate gradients, multigrid and islands."""
