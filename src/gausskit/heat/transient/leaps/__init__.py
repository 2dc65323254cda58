"""Runs to a given accuracy, in leaps of any length."""
