"""The text files of BOINC's OpenCL and CUDA inversion samples."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.atomic import atomic_output

_FIRST_BANNER = "\n----------------- Before being inversed ----------------\n\n"
_LAST_BANNER = "\n\n----------------- Final inversion #{} ----------------\n\n"
# We write the OpenCL sample's banners. The CUDA sample has no blank after the number.
_OUTPUT = re.compile(
    re.escape(_FIRST_BANNER)
    + "(.*)"
    + re.escape(_LAST_BANNER).replace(re.escape("{} "), r"(\d+) ?")
    + "(.*\n)",
    re.DOTALL,
)
_TEXT_CHECKPOINT = re.compile(rb"\s*\d+\s+\d+\s")
# The output has six decimals.
RESOLUTION = 1e-6


def generate_input(path: Path, n: int) -> None:
    """Write a well-conditioned random matrix, the same one for each `n` on every computer."""
    # A bit generator's own stream, unlike a distribution's, is fixed across NumPy's versions.
    uniform = (np.random.PCG64(n).random_raw((n, n)) >> 11) * 2.0**-53
    matrix = 2 * uniform - 1 + math.sqrt(n) * np.eye(n)
    with atomic_output(path) as file:
        file.writelines(_lines(matrix, "%15f"))


def write_output(
    path: Path, first: NDArray[Any], last: NDArray[Any], count: int, pause: Callable[[], None]
) -> None:
    """Write both matrices under their banners. `pause` is called between rows."""
    with atomic_output(path) as file:
        for banner, matrix in ((_FIRST_BANNER, first), (_LAST_BANNER.format(count), last)):
            file.write(banner.encode())
            for line in _lines(matrix, "%15f    "):
                file.write(line)
                pause()


def _lines(matrix: NDArray[Any], cell: str) -> Iterator[bytes]:
    layout = (cell * len(matrix) + "\n").encode()
    return (layout % tuple(row.tolist()) for row in matrix)


def read_output(path: Path) -> tuple[NDArray[Any], NDArray[Any], int]:
    """The first matrix, the last, and the number of inversions between them."""
    match = _OUTPUT.fullmatch(path.read_text("ascii", errors="replace"))
    if match is None or not (match[1].strip() and match[3].strip()):
        raise ValueError("it is not a whole output of gausskit boinc")
    first, last = (np.loadtxt(match[group].splitlines(), ndmin=2) for group in (1, 3))
    if not first.shape == last.shape == last.shape[::-1]:
        raise ValueError("its matrices are not square and of one size")
    return first, last, int(match[2])


def is_text_checkpoint(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _TEXT_CHECKPOINT.match(file.read(64)) is not None


def read_text_checkpoint(path: Path) -> tuple[int, NDArray[Any]]:
    """The number of inversions done, and their result. ValueError if the file is damaged."""
    done, n, *values = path.read_bytes().split()
    # The last value has all its six decimals unless the file was cut short.
    if len(values) != int(n) ** 2 or not values or len(values[-1].partition(b".")[2]) != 6:
        raise ValueError(f"it does not hold all of its {int(n)} x {int(n)} values")
    matrix = np.array(values, float).reshape(int(n), int(n))
    if not np.isfinite(matrix).all():
        raise ValueError("it holds NaN or infinity")
    return int(done), matrix
