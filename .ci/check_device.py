"""``check_device.py DEVICE PATTERN``: the part of `gausskit devices --check` that matches."""

import re
import sys

from gausskit import selfcheck
from gausskit.cli import main

device, pattern = sys.argv[1:]
selfcheck.CHECKS = [c for c in selfcheck.CHECKS if re.search(pattern, f"{c.name}, {c.dtype}")]
if not selfcheck.CHECKS:
    sys.exit(f"no check matches {pattern}")
sys.exit(main(["devices", "--check", "--device", device]))
