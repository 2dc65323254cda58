"""A device's arrays as the kind that its users would hold."""

from typing import Any

from gausskit.device.array import Array
from gausskit.device.contract import Device


def native(device: Device, array: Array) -> Any:
    """A packed array's memory as a CuPy or PyOpenCL array."""
    from gausskit.device.backends.opencl import OpenCLDevice

    if not isinstance(device, OpenCLDevice):
        from gausskit.device.interop.cupy import to_cupy

        return to_cupy(array)
    import pyopencl.array

    start = array.offset * array.dtype.itemsize
    return pyopencl.array.Array(
        device.default_queue, array.shape, array.dtype, data=array.buffer, offset=start
    )
