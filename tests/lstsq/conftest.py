"""The ``place`` parameter and the rule on stray warnings are those of the LU tests."""

from linalg.conftest import _no_stray_warnings, pytest_generate_tests

__all__ = ["_no_stray_warnings", "pytest_generate_tests"]
