"""The frozen application's entry point: `gausskit boinc` with the workunit's arguments."""

import sys

from gausskit.cli import main

sys.exit(main(["boinc", *sys.argv[1:]]))
