"""Matrices and fields in files."""
