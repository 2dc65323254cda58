"""MATLAB's .mat files up to v7, and the naming of variables that v7.3 shares."""

import math
from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.memory import densify, require_array
from gausskit.formats.messages import choose
from gausskit.formats.source import Source
from gausskit.formats.table import NUMERIC_KINDS, Contents, Hints

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
NUMERIC_CLASSES = {"double", "single", "logical", "sparse", *_INTEGERS}


def recognise(source: Source) -> bool:
    """Version 4 has no signature, so there the extension decides."""
    has_signature = source.head[124:128] in (b"\0\1IM", b"\1\0MI")
    is_old = source.shown.lower().endswith(".mat") and source.head[:20].count(0) > 10
    return has_signature or is_old


def read_variable(
    source: Source, shapes: Mapping[str, tuple[int, ...]], fetch: Callable[[str], NDArray[Any]]
) -> Contents:
    """Fetch the variable asked for. A SuiteSparse ``Problem`` stands for its A, with its b."""
    name = source.name
    if "Problem.A" in shapes:
        only_problem = all(key.startswith("Problem.") for key in shapes)
        if name == "Problem" or (name is None and only_problem):
            name = "Problem.A"
        elif name not in shapes and f"Problem.{name}" in shapes:
            name = f"Problem.{name}"
    name = choose(source.shown, name, shapes)
    right_side = fetch("Problem.b") if name == "Problem.A" and "Problem.b" in shapes else None
    return Contents(fetch(name), right_side=right_side, from_matlab=True)


def read(source: Source, hints: Hints) -> Contents:
    from scipy.io import loadmat, whosmat

    # New versions of SciPy warn unless this is given, and old ones do not know it.
    options = {"spmatrix": False} if "spmatrix" in signature(loadmat).parameters else {}
    with source.open(".mat file") as stream:
        shapes: dict[str, tuple[int, ...]] = {}
        classes: dict[str, str] = {}
        fields: dict[str, Any] = {}

        def load(name: str) -> Any:
            stream.seek(0)
            return loadmat(stream, variable_names=[name], **options)[name]

        for name, shape, matlab_class in whosmat(stream):
            if matlab_class in NUMERIC_CLASSES and not name.startswith("__"):
                shapes[name], classes[name] = shape, matlab_class
            elif matlab_class == "struct" and math.prod(shape) == 1:
                fields.update(_numeric_fields(name, load(name)))
        shapes.update({name: value.shape for name, value in fields.items()})

        def fetch(name: str) -> NDArray[Any]:
            matlab_class = classes.get(name)
            require_array(shapes[name], 4 if matlab_class == "single" else 8)
            value = fields[name] if name in fields else load(name)
            array: NDArray[Any] = value if isinstance(value, np.ndarray) else densify(value)
            # MATLAB stores whole numbers in the smallest type that holds them. SciPy's own cure,
            # mat_dtype=True, throws imaginary parts away.
            if array.dtype.kind not in "fc" and matlab_class not in _INTEGERS:
                return array.astype(np.float32 if matlab_class == "single" else np.float64)
            return array

        return read_variable(source, shapes, fetch)


def _numeric_fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    dtype = getattr(value, "dtype", np.dtype(object))
    if dtype.kind in NUMERIC_KINDS:
        yield name, value
    elif dtype.names and value.size == 1:
        for field in dtype.names:
            yield from _numeric_fields(f"{name}.{field}", value[field].item())
