"""Measurements on the user's own machine: bandwidth, the benchmark and the tuning search.

Every result that is timed is also verified, on the device that computed it.
"""

from pathlib import Path

KERNELS = Path(__file__).with_name("kernels")
