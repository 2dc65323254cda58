"""Formats that state their own shape."""
