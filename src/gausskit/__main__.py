"""``python -m gausskit``."""

from gausskit.cli import main

raise SystemExit(main())
