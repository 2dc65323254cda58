"""Solves, inverses and determinants. ``api`` has the public functions."""
