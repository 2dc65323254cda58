"""A conduction problem: its grid, its conditions and its discretisation."""
