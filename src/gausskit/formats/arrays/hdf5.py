"""HDF5 files, and the MATLAB v7.3 files that are built on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.arrays.matlab import NUMERIC_CLASSES, read_variable
from gausskit.formats.memory import densify, require_array
from gausskit.formats.messages import choose, import_extra
from gausskit.formats.source import Source
from gausskit.formats.table import NUMERIC_KINDS, Contents, FormatError, Hints

_MAGIC = b"\x89HDF\r\n\x1a\n"
_PART_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"))


def recognise(source: Source) -> bool:
    return any(source.head.startswith(_MAGIC, offset) for offset in (0, 512, 1024, 2048))


def read(source: Source, hints: Hints) -> Contents:
    h5py = import_extra("h5py", "HDF5 and MATLAB v7.3 files")
    with source.open("HDF5 file") as stream, h5py.File(stream, "r") as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        if any("MATLAB_class" in node.attrs for node in nodes.values()):
            nodes = {key.replace("/", "."): node for key, node in nodes.items() if key[0] != "#"}
            shapes = {key: _matlab_shape(node) for key, node in nodes.items() if _is_variable(node)}
            return read_variable(source, shapes, lambda key: _read_matlab(nodes[key]))
        shapes = {key: node.shape for key, node in nodes.items() if _is_numeric(node)}
        name = choose(source.shown, source.name and source.name.lstrip("/"), shapes)
        return Contents(_read_dataset(nodes[name]))


def _is_numeric(node: Any) -> bool:
    if getattr(node, "shape", None) is None:
        return False
    return node.dtype.kind in NUMERIC_KINDS or node.dtype.names in _PART_NAMES


def _read_dataset(dataset: Any) -> NDArray[Any]:
    if dataset.external or dataset.is_virtual:
        raise FormatError(
            f"{dataset.name} keeps its values in other files; copy them into this one"
        )
    if {"scale_factor", "add_offset"} & dataset.attrs.keys():
        raise FormatError(f"{dataset.name} is packed with a scale or an offset; save it unpacked")
    require_array(dataset.shape, dataset.dtype.itemsize)
    values = np.asarray(dataset[()])
    if values.dtype.names:
        real, imag = (values[part] for part in values.dtype.names)
        values = real.astype(np.result_type(real, np.complex64))
        values.imag = imag
    return values


def _is_variable(node: Any) -> bool:
    matlab_class = np.asarray(node.attrs.get("MATLAB_class", ""), str).item()
    return matlab_class in NUMERIC_CLASSES and ("MATLAB_sparse" in node.attrs or _is_numeric(node))


def _matlab_shape(node: Any) -> tuple[int, ...]:
    if "MATLAB_sparse" in node.attrs:
        return int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
    if node.attrs.get("MATLAB_empty"):
        return tuple(_read_dataset(node).tolist())
    return tuple(reversed(node.shape))


def _read_matlab(node: Any) -> NDArray[Any]:
    """MATLAB stores by columns, so HDF5 shows every array transposed."""
    if "MATLAB_sparse" in node.attrs and "data" in node:
        from scipy.sparse import csc_array

        parts = tuple(_read_dataset(node[part]) for part in ("data", "ir", "jc"))
        return densify(csc_array(parts, shape=_matlab_shape(node)))
    if "MATLAB_sparse" in node.attrs or node.attrs.get("MATLAB_empty"):
        require_array(_matlab_shape(node), 8)
        return np.zeros(_matlab_shape(node))
    return _read_dataset(node).T
