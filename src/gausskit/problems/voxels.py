"""Scanned samples: an array of labels, each of which stands for a material."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.formats.arrays.tiff import is_tiff, read_tiff_stack
from gausskit.formats.reading import load
from gausskit.heat.problem.fields import HostArray, fetch
from gausskit.heat.problem.signals import finite_number


def load_voxels(labels: str | os.PathLike[str] | Any, values: Mapping[int, float]) -> HostArray:
    """Give each voxel of a sample the value of its label, such as a conductivity.

    Parameters
    ----------
    labels : path or array
        Whole numbers: a TIFF stack, whose pages, rows and columns become the axes x, y and z, any
        file that `gausskit.load` reads, or an array.
    values : dict of label: float
        It must have every label that occurs.

    Examples
    --------
    >>> load_voxels([0, 255, 255], {0: 0.026, 255: 1.4})
    array([0.026, 1.4  , 1.4  ])
    """
    if isinstance(labels, str | os.PathLike):
        labels = read_tiff_stack(Path(labels)) if is_tiff(Path(labels)) else load(labels)
    labels = fetch(labels)
    check_labels(labels, values, "the sample")
    keys = sorted(values)
    table = np.array([finite_number(f"the value of label {key}", values[key]) for key in keys])
    return np.asarray(table[np.searchsorted(keys, labels)])


def check_labels(labels: HostArray, known: Iterable[float], where: str) -> None:
    if (unknown := np.unique(labels[~np.isin(labels, list(known))])).size:
        shown = ", ".join(f"{label:g}" for label in unknown[:5]) + ", ..." * (unknown.size > 5)
        remedy = "segment a grey-scale image first" if unknown.size > 50 else "give each a material"
        raise ValueError(f"{where} has labels that are given no material: {shown}; {remedy}")
