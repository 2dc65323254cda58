"""Make any Python program a BOINC application, with no C library. Start at `App`."""

from gausskit.boinc.app import App, Exit
from gausskit.boinc.task import Task

__all__ = ["App", "Exit", "Task"]
