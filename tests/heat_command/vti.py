"""A reader of VTK image data with raw appended arrays."""

from xml.etree import ElementTree

import numpy as np


def read_vti(path):
    """The cells as an array of three axes, the corner, and the spacing."""
    head, data = path.read_bytes().split(b'<AppendedData encoding="raw">_', 1)
    assert data.endswith(b"</AppendedData>\n</VTKFile>\n")
    image = ElementTree.fromstring(head + b"</VTKFile>").find("ImageData")
    slabs = []
    for piece in image:
        extent = np.array(piece.get("Extent").split(), int).reshape(3, 2)
        assert extent[0, 0] == sum(map(len, slabs))
        array = piece.find("CellData/DataArray")
        start = int(array.get("offset")) + 8
        size = int.from_bytes(data[start - 8 : start], "little")
        values = np.frombuffer(data[start : start + size], array.get("type").lower())
        slabs.append(values.reshape(np.maximum(extent[:, 1] - extent[:, 0], 1), order="F"))
    corner, spacing = (np.array(image.get(key).split(), float) for key in ("Origin", "Spacing"))
    return np.concatenate(slabs), corner, spacing
