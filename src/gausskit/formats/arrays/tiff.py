"""TIFF stacks of voxels."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.messages import import_extra
from gausskit.formats.table import FormatError


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff")


def read_tiff_stack(path: Path) -> NDArray[Any]:
    """The pages, rows and columns of an image with one value to a pixel."""
    tifffile = import_extra("tifffile", "TIFF files")
    try:
        with tifffile.TiffFile(path) as file:
            series = file.series
            is_colour = series[0].keyframe.samplesperpixel > 1 and series[0].axes.endswith("S")
            # Pages that were written one by one are a series each.
            values: NDArray[Any] = (
                np.stack([part.asarray() for part in series])
                if len(series) > 1
                else series[0].asarray()
            )
    except OSError:
        raise
    except Exception as error:
        raise FormatError(f"{path} cannot be read as a TIFF stack: {error}") from None
    if is_colour:
        raise FormatError(f"{path} is a colour image; save it in grey, with one label to a voxel")
    return values
