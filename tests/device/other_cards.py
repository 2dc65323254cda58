"""CuPy and NVIDIA's driver, as they behave on machines that we lack. For a process of its own."""

import ctypes
import struct
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, call

CUDA_12 = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90)
CUDA_13 = (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)


def install(*archs, compiler=CUDA_13, rocm=False, cluster=16):
    """Returns the machine's state: its current card, and the cards that have a context."""
    cupy = MagicMock()
    runtime, nvrtc, driver = cupy.cuda.runtime, cupy.cuda.nvrtc, cupy.cuda.driver
    state = SimpleNamespace(current=0, contexts=set(), cupy=cupy)

    def set_device(ordinal):
        state.current = ordinal
        state.contexts.add(ordinal)

    def properties(ordinal):
        return {
            "name": b"Card",
            "major": archs[ordinal] // 10,
            "minor": archs[ordinal] % 10,
            "totalGlobalMem": 1 << 33,
            "multiProcessorCount": 40,
            "textureAlignment": 512,
            "maxThreadsPerBlock": 1024,
            "sharedMemPerBlock": 48 << 10,
            "sharedMemPerBlockOptin": 99 << 10,
        }

    runtime.is_hip, runtime.getDeviceCount = rocm, lambda: len(archs)
    runtime.getDevice, runtime.setDevice = lambda: state.current, set_device
    runtime.getDeviceProperties, runtime.driverGetVersion = properties, lambda: 13000
    runtime.CUDARuntimeError = driver.CUDADriverError = type("DriverError", (RuntimeError,), {})
    runtime.streamIsCapturing.return_value = False
    cupy.cuda.get_current_stream().ptr = 0
    nvrtc.getSupportedArchs = lambda: compiler
    nvrtc.getVersion = lambda: (13 if compiler is CUDA_13 else 12, 0)
    nvrtc.getCUBIN, nvrtc.getPTX = lambda program: b"cubin", lambda program: b"ptx"
    driver.moduleGetFunction.return_value = driver.funcGetAttribute.return_value = 1
    sys.modules.update({"cupy": cupy, "cupy.cuda": cupy.cuda, "cuda.pathfinder": MagicMock()})

    def answer(pointer, value):
        pointer._obj.value = value
        return 0

    def largest_cluster(size, function, config):
        assert struct.unpack_from("7I", config)[6] == 99 << 10, "a block fills a multiprocessor"
        allows_large = call(function.value, 14, 1) in driver.funcSetAttribute.mock_calls
        return answer(size, cluster if allows_large else min(cluster, 8))

    libcuda = SimpleNamespace(
        cuDeviceGet=answer,
        cuDevicePrimaryCtxGetState=lambda card, _, on: answer(on, card.value in state.contexts),
        cuOccupancyMaxPotentialClusterSize=largest_cluster,
    )
    load = ctypes.CDLL

    class Library(load):
        def __new__(cls, name, *rest, **options):
            is_driver = name in ("libcuda.so.1", "nvcuda.dll")
            return libcuda if is_driver else load(name, *rest, **options)

    ctypes.CDLL = Library
    return state
