"""What every --plot shares. Matplotlib is optional, and is imported only to draw."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gausskit.atomic import atomic_path, check_writable

STILL = (".png", ".svg", ".pdf")


def check_plot(path: Path | None, suffixes: Sequence[str] = STILL) -> None:
    """Refuse, before a long run, a picture that could not be drawn after it."""
    if path and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: a plot's name must end in {', '.join(suffixes)}")
    if find_spec("matplotlib") is None:
        raise ImportError("a plot needs Matplotlib: pip install matplotlib")
    if path:
        check_writable(path)


def new_figure(width: float, height: float) -> Any:
    """A figure of so many inches that needs no screen."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    with atomic_path(path) as scratch:
        figure.savefig(scratch)
