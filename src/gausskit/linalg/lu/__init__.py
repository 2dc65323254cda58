"""LU with partial pivoting."""
